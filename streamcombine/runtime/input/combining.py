"""Lets a reader of files combine rows on the thread that has just decoded them, while they are in its cache.

It is offered only where no row can be late and no result depends on a record's number. So a share needs to
know nothing of the rows before it.
"""

from collections.abc import Callable
from typing import Any

from streamcombine.arrow.streams import batches
from streamcombine.core.interface import Intake
from streamcombine.core.scan import Scanned
from streamcombine.core.spec import BEGIN
from streamcombine.runtime.input.columns import ColumnRecords
from streamcombine.runtime.input.feed import FeedHost, SplitPlan
from streamcombine.stages.shares import Division, GrowingShare, share_intakes


class Combining:
    """Any thread may use it. A share, once finished, can stand as the records of a Batch."""

    def __init__(
        self, pump: FeedHost, plan: SplitPlan, judges: list[Intake], declare: Callable[[dict[str, Any]], None]
    ) -> None:
        self._jobs, self._plan, self._declare = pump.jobs, plan, declare
        # Copies, since the feed's own change meanwhile. A time past their horizon is left to the feed.
        self._now = pump.clock.now()
        self._judges = self._intakes_like(judges)[-len(judges) :]
        self._most_rows, self._most_keys = Division(pump.jobs, pump.batching.share_rows).next_shares(0)
        self._unfinished: set[GrowingShare] = set()
        self._is_stopped = False

    def _intakes_like(self, judges: list[Intake]) -> list[Intake]:
        return share_intakes(self._plan.reading, self._plan.start.split, judges, BEGIN, self._now)

    def begin(self) -> GrowingShare:
        intakes = self._intakes_like(self._judges)
        share = GrowingShare(self._jobs, intakes, self._most_rows, self._most_keys, self._unfinished.discard)
        self._unfinished.add(share)
        share.is_full |= self._is_stopped
        return share

    def fold(self, share: GrowingShare, records: Any) -> int:
        """Combine leading rows of a Scanned or an Arrow table, and give their number."""
        reading, before, opened = self._plan.reading, share.taken, None
        declare = None if self._plan.is_text else self._declare
        for batch in (
            [records] if type(records) is Scanned else batches(records, reading.first_format, declare)
        ):
            opened = opened or ColumnRecords(reading, batch)
            if not (opened.has_columns and share.fold(opened.open_columns(batch), len(batch))):
                break
        return share.taken - before

    def stop(self) -> None:
        """Have every share end within milliseconds."""
        self._is_stopped = True
        for share in self._unfinished.copy():
            share.is_full = True

"""Lets a reader of files combine rows on the thread that has just decoded them, while they are in its cache.

It is offered only where no row can be late and no result depends on a record's number. So a share needs to
know nothing of the rows before it.
"""

from collections.abc import Callable
from typing import Any

from streamcombine.arrow.records import ArrowRecords
from streamcombine.arrow.streams import batches
from streamcombine.core.interface import Intake
from streamcombine.core.scan import Scanned
from streamcombine.runtime.input.feed import FeedHost, SplitPlan
from streamcombine.runtime.input.scanned import ScannedRecords
from streamcombine.stages.shares import Division, GrowingShare, share_intake


class Combining:
    """Any thread may use it. A share, once finished, can stand as the records of a Batch."""

    def __init__(
        self, pump: FeedHost, plan: SplitPlan, intake: Intake, declare: Callable[[dict[str, Any]], None]
    ) -> None:
        self._job, self._plan, self._declare = pump.job, plan, declare
        # A copy, since the feed's own changes meanwhile. A time past its horizon is left to the feed.
        self._now = pump.clock.now()
        self._intake = share_intake(plan.records, plan.start.split, intake, self._now)
        self._most_rows, self._most_keys = Division(pump.job, pump.batching.share_rows).next_shares(0)
        self._unfinished: set[GrowingShare] = set()
        self._is_stopped = False

    def begin(self) -> GrowingShare:
        intake = share_intake(self._plan.records, self._plan.start.split, self._intake, self._now)
        share = GrowingShare(self._job, intake, self._most_rows, self._most_keys, self._unfinished.discard)
        self._unfinished.add(share)
        share.is_full |= self._is_stopped
        return share

    def fold(self, share: GrowingShare, records: Any) -> int:
        """Combine leading rows of a Scanned or an Arrow table, and give their number."""
        plan, before = self._plan.records, share.taken
        if type(records) is Scanned:
            share.fold(ScannedRecords(plan, records).open_columns(records), len(records))
            return share.taken - before
        opened = None
        for batch in batches(records, plan.first_format, None if self._plan.is_text else self._declare):
            opened = opened or ArrowRecords(plan, batch)
            if not (opened.has_columns and share.fold(opened.open_columns(batch), len(batch))):
                break
        return share.taken - before

    def stop(self) -> None:
        """Have every share end within milliseconds."""
        self._is_stopped = True
        for share in self._unfinished.copy():
            share.is_full = True

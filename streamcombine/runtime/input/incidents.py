"""Telling the user of late and rejected records: through their callbacks, or else in the log."""

import math
from time import monotonic
from typing import Any

from streamcombine.errors import RecordError
from streamcombine.model.results import Stats
from streamcombine.plan.plan import Aggregation, InputPlan
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.wording import log

_LATE_LOG_SECONDS = 10


class Incidents:
    def __init__(self, plan: InputPlan, aggregation: Aggregation, callbacks: Callbacks) -> None:
        self._on_error, self._on_late, self._callbacks = plan.on_error, aggregation.on_late, callbacks
        self._late_logged_at = -math.inf
        self._first_rejection: str | None = None
        self.has_judged_rejections = False

    async def tell(self, record: Any, error: RecordError | None) -> None:
        if error is None and self._on_late:
            await self._callbacks.call("on_late", self._on_late, record)
        elif error is not None and self._on_error:
            self._first_rejection = self._first_rejection or str(error)
            await self._callbacks.call("on_error", self._on_error, record, error)

    def note_late(self, name: str, count: int) -> None:
        if self._on_late is None and monotonic() - self._late_logged_at > _LATE_LOG_SECONDS:
            self._late_logged_at = monotonic()
            log.warning(
                "%s has had %d late records, which are in no result; "
                "raise max_delay=, or pass on_late= to get them",
                name,
                count,
            )

    def warn_if_all_rejected(self, stats: Stats) -> None:
        if self._first_rejection is None or self.has_judged_rejections:
            return
        self.has_judged_rejections = True
        if not (stats.combined or stats.late):
            log.warning(
                "no record has been combined: all %s that were %s were rejected. The first: %s",
                f"{stats.rejected:,}",
                "not filtered out" if stats.filtered else "read",
                self._first_rejection,
            )

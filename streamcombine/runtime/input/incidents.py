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
    def __init__(self, plan: InputPlan, callbacks: Callbacks) -> None:
        self._on_error, self._callbacks = plan.on_error, callbacks
        self._late_logged_at: dict[str, float] = {}  # by view
        self._first_rejection: str | None = None
        self.has_judged_rejections = False

    async def tell(self, view: Aggregation, record: Any, error: RecordError | None) -> None:
        if error is None and view.on_late:
            await self._callbacks.call("on_late", view.on_late, record)
        elif error is not None and self._on_error:
            self._first_rejection = self._first_rejection or str(error)
            await self._callbacks.call("on_error", self._on_error, record, error)
        elif error is not None:
            raise error

    def note_late(self, view: Aggregation, name: str, count: int) -> None:
        since = monotonic() - self._late_logged_at.get(view.name, -math.inf)
        if view.on_late is None and since > _LATE_LOG_SECONDS:
            self._late_logged_at[view.name] = monotonic()
            log.warning(
                "%s has had %d late records, which are in no result%s; "
                "raise max_delay=, or pass on_late= to get them",
                name,
                count,
                view.name and f" of the view {view.name!r}",
            )

    @property
    def has_rejections(self) -> bool:
        return self._first_rejection is not None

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

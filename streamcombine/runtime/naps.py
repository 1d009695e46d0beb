"""How long a run may sleep before its clock could have ended a window. Times are in microseconds."""

from streamcombine.core.instants import SECOND
from streamcombine.core.spec import END
from streamcombine.model.protocols import Clock
from streamcombine.plan.options import SystemClock
from streamcombine.windows.rules import WindowRule

_SHORTEST = SECOND // 200
_WATCHFUL = SECOND // 10  # for a user's own clock, which may run at any pace
_LONGEST = 15 * SECOND  # the system's clock may be set, or jump when the machine wakes
_LOOKS_PER_PERIOD, _LOOKS_PER_LONG_PERIOD = 20, 500


class Naps:
    """The ends of tumbling and sliding windows are known ahead. For all else, the clock is polled."""

    def __init__(
        self, clock: Clock, window: WindowRule, has_arrival_time: bool, idle_timeout: int | None
    ) -> None:
        is_steady = isinstance(clock, SystemClock)
        self.longest = _LONGEST if is_steady else _WATCHFUL
        self._grid = window.new_grid() if has_arrival_time else None
        follows_clock = has_arrival_time or window.counts_arrivals()
        is_foreseen = is_steady and self._grid is not None
        period = window.period() if follows_clock and not is_foreseen else END
        if idle_timeout:  # once all sources are idle, event time moves with the clock
            period = min(window.period(), idle_timeout)
        if period == END:  # all that is left is to warn of a quiet source
            self._usual = max(self.longest, SECOND)
        else:
            nap = max(min(period // _LOOKS_PER_PERIOD, _WATCHFUL), period // _LOOKS_PER_LONG_PERIOD)
            self._usual = max(min(nap, self.longest), _SHORTEST)

    def after(self, looked: int, was_held_up: bool) -> int:
        """The time from a look at the clock to the next. A look that was held up has closed nothing."""
        usual = min(self._usual, _WATCHFUL) if was_held_up else self._usual
        return usual if self._grid is None else min(usual, max(self._grid.first_end(looked) - looked, 1000))

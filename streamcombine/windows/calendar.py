"""Windows that follow the wall clock of a time zone."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from streamcombine.core.instants import DAY, EARLIEST, LATEST, MICROSECOND, NAIVE_EPOCH, to_datetime

FIRST_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Calendar:
    """Cuts wall time every `months` months, or else every `size` microseconds, from `offset`."""

    zone: tzinfo
    size: int
    months: int
    offset: int

    def locate(self, time: int) -> tuple[int, int]:
        return self._by_date(time) if self.months or self.size % DAY == 0 else self._by_clock(time)

    def _utc_offset(self, time: int) -> int:
        return (to_datetime(time, self.zone).utcoffset() or timedelta()) // MICROSECOND

    def _by_date(self, time: int) -> tuple[int, int]:
        wall = time + self._utc_offset(time) - self.offset
        if self.months:
            day = to_datetime(wall)
            number = ((day.year - 1970) * 12 + day.month - 1) // self.months
        else:
            number = wall // self.size
        while self._start(number) > time:
            number -= 1
        while self._start(number + 1) <= time:
            number += 1
        return self._start(number), self._start(number + 1)

    def _start(self, number: int) -> int:
        """When window `number` starts.

        A wall time that occurs twice means its first occurrence. One that the clocks skip moves forward
        by the length of the skip.
        """
        if self.months:
            years, month = divmod(number * self.months, 12)
            if not 1 <= 1970 + years <= 9999:
                return years * 366 * DAY
            wall = (datetime(1970 + years, month + 1, 1) - NAIVE_EPOCH) // MICROSECOND + self.offset
        else:
            wall = number * self.size + self.offset
        shown = NAIVE_EPOCH + timedelta(0, 0, min(max(wall, EARLIEST), LATEST))
        return wall - (shown.replace(tzinfo=self.zone).utcoffset() or timedelta()) // MICROSECOND

    def _by_clock(self, time: int) -> tuple[int, int]:
        """Cuts wherever the wall clock shows a multiple of the size, so a repeated hour is two windows."""
        cuts = [
            cut
            for shift in {self._utc_offset(time + step * self.size) for step in range(-2, 3)}
            for step in range(-3, 5)
            if self._utc_offset(cut := time - (time + shift - self.offset) % self.size + step * self.size)
            == shift
        ]
        return max(cut for cut in cuts if cut <= time), min(cut for cut in cuts if cut > time)

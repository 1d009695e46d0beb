"""When each id was seen, and so whether a record is a duplicate."""

from streamcombine.core import interface
from streamcombine.core.pure.columns import Ints
from streamcombine.core.spec import BEGIN


class Sightings:
    def __init__(self) -> None:
        self.times = Ints()

    def _cover(self, rows: interface.Ints) -> None:
        self.times += [BEGIN] * (max(rows, default=-1) + 1 - len(self.times))

    def note(self, rows: interface.Ints, times: interface.Ints) -> None:
        self._cover(rows)
        for row, time in zip(rows, times, strict=True):
            self.times[row] = max(self.times[row], time)

    def admit(self, rows: interface.Ints, times: interface.Ints, within: int, now: int) -> tuple[Ints, int]:
        self._cover(rows)
        held, firsts = self.times, Ints()
        for at, (row, time) in enumerate(zip(rows, times, strict=True)):
            now = max(now, time)
            if held[row] + within <= now:
                held[row] = max(held[row], time)
                firsts.append(at)
        return firsts, now

"""Which slice of time a record falls in."""

from streamcombine.core import interface
from streamcombine.core.interface import Span
from streamcombine.core.pure.columns import Ints
from streamcombine.core.spec import GridSpec


class Grid:
    def __init__(self, grid: GridSpec) -> None:
        self._spec = grid
        self._recent: Span = (0, 0)

    def slice_at(self, time: int) -> Span:
        if not self._recent[0] <= time < self._recent[1]:
            self._recent = self._find(time)
        return self._recent

    def _find(self, time: int) -> Span:
        size, every, offset, locate = self._spec
        if locate is not None:
            return locate(time)
        start = time - (time - offset) % every
        cut = start + size % every
        return (start, cut) if time < cut else (cut, start + every)

    def first_end(self, time: int) -> int:
        size, every, offset, locate = self._spec
        return self.slice_at(time)[1] if locate else time - (time - offset - size) % every + every

    def slice_starts(self, times: interface.Ints) -> Ints:
        return Ints([self.slice_at(time)[0] for time in times])

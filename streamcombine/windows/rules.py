"""The questions that the engine asks about windows, and each kind's answers. Times are in microseconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo

from streamcombine import core
from streamcombine.core.interface import Grid
from streamcombine.core.pieces import Span
from streamcombine.core.sessions import SessionTable
from streamcombine.core.spec import END, GridSpec, Slot
from streamcombine.core.table import Table


class WindowRule:
    """The answers for a run with no window: one table, which the end of the input closes."""

    def has_spans(self) -> bool:
        """Whether a window is a span of time, so that results show it and a record can be late for it."""
        return False

    def is_per_key(self) -> bool:
        """Whether each key has windows of its own, which its later records may extend or join."""
        return False

    def counts_arrivals(self) -> bool:
        """Whether windows go by the order in which records arrive, and time out by the clock."""
        return False

    def zone(self) -> tzinfo | None:
        """The time zone for naive timestamps and for the ends of results' windows. None is UTC."""
        return None

    def period(self) -> int:
        """The usual time from one window's closing to the next. It only paces the checks for closed ones."""
        return END

    def has_period(self) -> bool:
        return self.period() < END

    def closes_early(self) -> bool:
        """Whether it gives finals before the input ends."""
        return self.has_spans() or self.counts_arrivals()

    def overlap_size(self) -> int:
        """The size of windows that overlap, and so share slices; 0 if none do."""
        return 0

    def grid_spec(self) -> GridSpec | None:
        """Where time is cut, if that is alike for all keys."""
        return None

    def present_window(self, grid: Grid | None, now: int) -> Span | None:
        """The window that holds `now`, or of several the one that ends next; None if keys have their own."""
        if grid is None:
            return None
        size = self.overlap_size()
        return ((end := grid.first_end(now)) - size, end) if size else grid.slice_at(now)

    def new_grid(self) -> Grid | None:
        spec = self.grid_spec()
        return spec and core.backend.Grid(spec)

    def new_table(self, slots: Sequence[Slot], span: Span | None = None) -> Table:
        return Table(slots, span)

    def new_change_table(self) -> Table:
        """For noting which keys, or which windows of a key, have had records."""
        return Table(())


@dataclass(frozen=True)
class GridRule(WindowRule):
    spec: GridSpec
    tz: tzinfo | None = None

    def has_spans(self) -> bool:
        return True

    def zone(self) -> tzinfo | None:
        return self.tz

    def period(self) -> int:
        return self.spec.every

    def overlap_size(self) -> int:
        return self.spec.size if self.spec.every < self.spec.size else 0

    def grid_spec(self) -> GridSpec:
        return self.spec


@dataclass(frozen=True)
class SessionRule(WindowRule):
    gap: int

    def has_spans(self) -> bool:
        return True

    def is_per_key(self) -> bool:
        return True

    def period(self) -> int:
        return self.gap

    def new_table(self, slots: Sequence[Slot], span: Span | None = None) -> Table:
        return SessionTable(slots, self.gap)

    def new_change_table(self) -> Table:
        return self.new_table(())


@dataclass(frozen=True)
class CountRule(WindowRule):
    count: int
    timeout: int

    def is_per_key(self) -> bool:
        return True

    def counts_arrivals(self) -> bool:
        return True

    def period(self) -> int:
        return self.timeout

    def new_table(self, slots: Sequence[Slot], span: Span | None = None) -> Table:
        return SessionTable(slots, self.timeout, self.count)

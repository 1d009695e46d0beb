"""State for windows that are the same for all keys: tumbling, sliding, or the one without end."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from streamcombine.core.pieces import Partial, Piece, Span, by_slice
from streamcombine.core.spec import BEGIN, END
from streamcombine.core.table import Table
from streamcombine.plan.job import Job
from streamcombine.stages.pane import Bucket, Pane
from streamcombine.stages.store import Store
from streamcombine.state.spill import Spill

ALL_TIME = (BEGIN, END)


class WindowStore(Store):
    """One pane for each window, dropped whole; but sliding windows share a pane for each slice.

    Sliding windows that a checkpoint held closed come back as whole windows, and go out first.
    """

    def __init__(self, job: Job, spill: Spill) -> None:
        super().__init__(job, spill)
        self._grid = job.window.new_grid()
        self._sliding_size = job.window.overlap_size()
        self._panes: dict[Span, Pane] = {}
        self._whole: list[Span] = []  # the spans of panes that are whole windows, in order
        self._slices: list[Span] = []  # and of those that are slices
        self._closed_through = job.resumed_at
        self._changed: dict[Span, Table] = {}
        self._rows = self._nbytes = 0

    def panes(self) -> Iterable[Pane]:
        return self._panes.values()

    @property
    def rows(self) -> int:
        return self._rows

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def _count(self, pane: Pane, sign: int) -> None:
        self._rows += sign * len(pane)
        self._nbytes += sign * pane.nbytes

    def _recount(self, panes: Iterable[Pane], steps: Iterator[Partial | None]) -> Iterator[Partial | None]:
        """Run steps that may spill these panes."""
        for pane in panes:
            self._count(pane, -1)
        yield from steps
        for pane in panes:
            self._count(pane, +1)

    def _spill_pane(self, pane: Pane) -> Iterator[None]:
        self._count(pane, -1)
        yield from pane.spill()
        self._count(pane, +1)

    def add(self, piece: Piece) -> Iterator[None]:
        for given, part in by_slice(piece, self._grid):
            span = given or ALL_TIME
            pane = self._panes.get(span)
            if pane is None:
                pane = self._panes[span] = Pane(self.job, self.spill, given)
                insort(self._slices if span[1] - span[0] < self._sliding_size else self._whole, span)
            self._count(pane, -1)
            pane.add(part)
            self._count(pane, +1)
            if self.job.tracks_changes:
                self._changed.setdefault(span, Table(())).add(part)
            yield None

    def _windows(self) -> Iterator[tuple[Span, list[Span]]]:
        """Each window that holds anything, in order, with the spans of its panes."""
        for span in self._whole:
            yield span, [span]
        after = self._closed_through
        while self._grid and (first := self._first_needed(after)) < len(self._slices):
            after = self._grid.first_end(max(after, self._slices[first][0]))
            yield (
                (after - self._sliding_size, after),
                self._slices[first : bisect_left(self._slices, (after,))],
            )

    def _first_needed(self, after: int) -> int:
        """The index of the first slice that is in a window ending after `after`."""
        if self._grid is None or not self._slices:
            return 0
        return bisect_left(self._slices, (self._grid.first_end(after) - self._sliding_size,))

    def is_due(self) -> bool:
        first = next(self._windows(), None)
        return first is not None and first[0][1] <= self.watermark

    def close_next(self) -> Iterator[Partial | Bucket | None]:
        window, spans = next(self._windows())
        if self._whole:
            yield from self._drop(self._whole.pop(0)).closed()
            return
        yield from self._read(window, spans, None)
        self._closed_through = window[1]
        finished = self._first_needed(window[1])
        for span in self._slices[:finished]:
            self._drop(span)
        del self._slices[:finished]

    def _drop(self, span: Span) -> Pane:
        self._changed.pop(span, None)
        self._count(self._panes[span], -1)
        return self._panes.pop(span)

    def _read(self, window: Span, spans: list[Span], probe: Partial | None) -> Iterator[Partial | None]:
        panes = [self._panes[span] for span in spans]
        return self._recount(panes, self._copies(panes, None if window == ALL_TIME else window, probe))

    def view(self, probe: Partial | None) -> Iterator[Partial | None]:
        for window, spans in self._windows():
            yield from self._read(window, spans, probe)

    def changes(self) -> Iterator[Partial | None]:
        changed = {span: table.drain() for span, table in self._changed.items()}
        self._changed = {}
        for window, spans in self._windows() if changed else ():
            probe = Table(())
            for span in changed.keys() & spans:
                probe.add(changed[span])
            if len(probe) and window[1] > self.watermark:
                yield from self._read(window, spans, probe.drain())

    def save(self) -> Iterator[Piece | None]:
        # On resuming, slices make only the windows that end after the watermark.
        for window, spans in self._windows():
            if window[1] > self.watermark:
                break
            if spans != [window]:
                yield from self._read(window, spans, None)
        yield from super().save()

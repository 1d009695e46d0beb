"""State for windows that are the same for all keys: tumbling, sliding, or the one without end."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from streamcombine import core
from streamcombine.core.pieces import Partial, Piece, Span, by_slice
from streamcombine.core.spec import BEGIN, END
from streamcombine.core.table import Table, new_states
from streamcombine.plan.job import Job
from streamcombine.stages.pane import Bucket, Pane
from streamcombine.stages.slider import Slider, Steps
from streamcombine.stages.store import Store
from streamcombine.state.spill import Spill

ALL_TIME = (BEGIN, END)
_FEW_SLICES = 6  # a window with no more is quicker to merge from nothing
_FEW_KEYS = 64  # a snapshot of no more keys copies them out of every slice, even under a memory limit
_SLIDER_GROWTH = 4  # how many times the slices' memory they may take together with a slider


class _SlidingWindow(NamedTuple):
    """A sliding window, and where its slices lie among the store's."""

    span: Span
    first: int
    stop: int


class _Present(NamedTuple):
    window: Span | None
    spans: list[Span]
    tables: list[Any] | None  # None unless each is a plain table that holds all of its pane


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
        self._closed_through = job.closed_through
        self._changed: dict[Span, Table] | None = {}  # the keys of each pane; None if all have
        self._rows = self._nbytes = self._spilled_panes = self._changed_bytes = 0
        self._slider: Slider | None = None  # for windows as they close
        self._present: _Present | None = None  # kept until a pane gets another table, or comes or goes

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
        self._spilled_panes += sign * bool(pane.buckets)

    def _recount(self, panes: Iterable[Pane], steps: Iterator[Partial | None]) -> Iterator[Partial | None]:
        """Run steps that may spill these panes."""
        for pane in panes:
            self._count(pane, -1)
        yield from steps
        self._present = None
        for pane in panes:
            self._count(pane, +1)

    def _spill_pane(self, pane: Pane) -> Iterator[None]:
        self._slider = self._present = None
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
                self._present = None
            self._count(pane, -1)
            table = pane.table
            pane.add(part)
            self._count(pane, +1)
            if pane.table is not table:
                self._present = None
            if self.job.tracks_changes:
                self._note_changed(span, part)
            if self._slider and span[0] < self._slider.read_until:
                self._slider = None
            yield None

    def _note_changed(self, span: Span, piece: Piece) -> None:
        if self._changed is not None:
            keys = self._changed.setdefault(span, Table(()))
            self._changed_bytes -= keys.nbytes() if keys else 0
            keys.add(piece)
            self._changed_bytes += keys.nbytes()
            if not self._has_room_for_changes(self._changed_bytes):
                self._changed = None

    def _sliding_windows(self) -> Iterator[_SlidingWindow]:
        """Each window that holds a slice, in order."""
        after = self._closed_through
        while self._grid and (first := self._first_needed(after)) < len(self._slices):
            after = self._grid.first_end(max(after, self._slices[first][0]))
            yield _SlidingWindow(
                (after - self._sliding_size, after), first, bisect_left(self._slices, (after,))
            )

    def _first_needed(self, after: int) -> int:
        """The index of the first slice that is in a window ending after `after`."""
        if self._grid is None or not self._slices:
            return 0
        return bisect_left(self._slices, (self._grid.first_end(after) - self._sliding_size,))

    def is_due(self) -> bool:
        if self._whole:
            return self._whole[0][1] <= self.watermark
        first = next(self._sliding_windows(), None)
        return first is not None and first.span[1] <= self.watermark

    def close_next(self) -> Iterator[Partial | Bucket | None]:
        if self._whole:
            yield from self._drop(self._whole.pop(0)).closed()
            return
        window = next(self._sliding_windows())
        self._slider = (self._slider or self._new_slider(None)) if self._may_slide(window) else None
        if self._slider:
            yield (yield from self._slid(window, self._slider)).drain()
        else:
            yield from self._read(window.span, self._slices[window.first : window.stop], None)
        self._closed_through = window.span[1]
        finished = self._first_needed(window.span[1])
        for span in self._slices[:finished]:
            self._drop(span)
        del self._slices[:finished]
        if not self._slices:
            self._slider = None

    def _drop(self, span: Span) -> Pane:
        if self._changed and (keys := self._changed.pop(span, None)):
            self._changed_bytes -= keys.nbytes()
        self._count(self._panes[span], -1)
        self._present = None
        return self._panes.pop(span)

    def _read(self, window: Span, spans: list[Span], probe: Partial | None) -> Iterator[Partial | None]:
        panes = [self._panes[span] for span in spans]
        return self._recount(panes, self._copies(panes, None if window == ALL_TIME else window, probe))

    def _may_slide(self, window: _SlidingWindow) -> bool:
        """A slider's tables are never spilled, so under a memory limit there must be room to spare."""
        has_room = not self._spilled_panes and _SLIDER_GROWTH * self._nbytes <= self.job.stage_budget
        return has_room and window.stop - window.first > _FEW_SLICES

    def _new_slider(self, probe: Partial | None) -> Slider:
        job, panes = self.job, self._panes

        @cache
        def picked(span: Span) -> Table:
            assert probe is not None
            table = job.new_table()
            for piece in panes[span].copies_of(probe):
                table.adopt(piece)
            return table

        return Slider(job, job.slots, (lambda span: panes[span].table) if probe is None else picked)

    def _slid(self, window: _SlidingWindow, slider: Slider) -> Steps:
        table = yield from slider.merged(self._slices, window.first, window.stop)
        table.span = window.span
        return table

    def _read_windows(
        self, windows: Iterable[_SlidingWindow], probe: Partial | None, changed: Slider | None = None
    ) -> Iterator[Partial | None]:
        """`changed` narrows the probe to the keys that have changed in each window."""
        slider, is_narrow = self._new_slider(probe), probe is not None and len(probe) <= _FEW_KEYS
        for window in windows:
            if changed is not None:
                probe = (yield from changed.merged(self._slices, window.first, window.stop)).drain()
            if probe is not None and not len(probe):
                continue
            if is_narrow or self._may_slide(window):
                table = yield from self._slid(window, slider)
                yield from table.pieces(probe, self.job.chunk_rows, self.job.chunk_items)
            else:
                yield from self._read(window.span, self._slices[window.first : window.stop], probe)

    def view(self, probe: Partial | None) -> Iterator[Partial | None]:
        for span in self._whole:
            yield from self._read(span, [span], probe)
        yield from self._read_windows(self._sliding_windows(), probe)

    def present(self, key: Partial, now: int) -> Iterator[Partial | None]:
        window = self.job.window.present_window(self._grid, now)
        if self._present is None or self._present.window != window:
            self._present = self._panes_of(window)
        _, spans, tables = self._present
        if tables is None:
            yield from self._read(window or ALL_TIME, spans, key)
            return
        columns = [new_states(slot.kernel) for slot in self.job.slots]
        for column in columns:
            column.resize(1)
        if core.backend.merge_key(key.keys, tables, columns):
            yield Partial(key.keys, columns, window)

    def _panes_of(self, window: Span | None) -> _Present:
        start, end = window or ALL_TIME
        if self._sliding_size:
            spans = self._slices[bisect_left(self._slices, (start,)) : bisect_left(self._slices, (end,))]
        else:
            spans = [(start, end)] * ((start, end) in self._panes)
        panes = [self._panes[span] for span in spans]
        are_plain = all(type(pane.table) is Table and not pane.buckets for pane in panes)
        return _Present(window, spans, [pane.table for pane in panes] if are_plain else None)

    def changes(self) -> Iterator[Partial | None]:
        changed, self._changed, self._changed_bytes = self._changed, {}, 0
        for span in self._whole if changed is None else sorted(changed.keys() - set(self._slices)):
            if span[1] > self.watermark:
                yield from self._read(span, [span], None if changed is None else changed.pop(span).drain())
        windows = (window for window in self._sliding_windows() if window.span[1] > self.watermark)
        if changed is None:
            yield from self._read_windows(windows, None)
        elif changed and self._slices:
            in_any, none = Table(()), Table(())
            for keys in changed.values():
                in_any.add(Partial(keys.index.keys, []))
            by_window = Slider(self.job, (), lambda span: changed.get(span, none))
            yield from self._read_windows(windows, in_any.drain(), by_window)

    def save(self) -> Iterator[Piece | None]:
        # On resuming, slices make only the windows that end after the watermark.
        closed = takewhile(lambda window: window.span[1] <= self.watermark, self._sliding_windows())
        yield from self._read_windows(closed, None)
        yield from super().save()

"""The partition worker: combines records into bounded tables, and flushes them to the merge stages.

Each method yields `(stage, piece)` pairs to send. What was yielded plus what is held is the total.
"""

import heapq
from collections.abc import Iterator
from typing import TypeAlias

from streamcombine.core.pieces import Block, Partial, Piece, Span, by_slice, divide, ranges
from streamcombine.core.spec import BEGIN, END
from streamcombine.core.table import STEP, Table
from streamcombine.plan.job import Job

Routed: TypeAlias = Iterator[tuple[int, Piece]]

_LEAST_REDUCTION, _PASSED_TABLES = 2, 16


class PartitionWorker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._combines = job.map_side_combine and not job.needs_records
        self._grid = job.window.new_grid()
        self._tables: dict[Span | None, Table] = {}
        self._due: list[tuple[int, Span]] = []  # a heap of slices, by when their first window ends
        self._taken = 0  # records since the last flush
        self._passing = 0  # records still to send on as they are, since combining hardly shrank the last
        self.held = 0

    def add(self, piece: Piece) -> Routed:
        if not self._combines or self._passing > 0:
            self._passing -= len(piece)
            yield from self.route(piece)
            return
        self._taken, fills_quickly = self._taken + len(piece), False
        for span, part in by_slice(piece, self._grid):
            done = 0
            while done < len(part):
                table = self._table(span)
                before = len(table)
                done = table.add(part, done, self._job.max_keys - self.held)
                self.held += len(table) - before
                if done < len(part) and self._is_full():
                    fills_quickly = fills_quickly or self._taken < _LEAST_REDUCTION * self.held
                    yield from self.flush()
        if isinstance(piece, Partial):
            piece.use_up()
        if fills_quickly and self._job.is_unboxed and isinstance(piece, Block):
            yield from self.flush()
            self._passing = _PASSED_TABLES * self._job.max_keys
        elif (
            self._job.memory_limit
            and sum(t.nbytes() for t in self._tables.values()) > self._job.worker_budget
        ):
            yield from self.flush()

    def _is_full(self) -> bool:
        """A table of sessions takes only as many records at once as it has room for, so it flushes early."""
        return not self._job.window.is_per_key() or 4 * self.held >= 3 * self._job.max_keys

    def _table(self, span: Span | None) -> Table:
        if span not in self._tables:
            self._tables[span] = self._job.new_table(span)
            if span and self._grid:
                heapq.heappush(self._due, (self._grid.first_end(span[0]), span))
        return self._tables[span]

    def advance(self, watermark: int) -> Routed:
        """Flush what the merge stages need before they can act on `watermark`."""
        if watermark == END or self._job.window.is_per_key():  # any open session may extend one that is due
            yield from self.flush()
        while self._due and self._due[0][0] <= watermark:
            yield from self._flush_table(heapq.heappop(self._due)[1])

    def present(self, key: Partial, now: int) -> Iterator[Partial]:
        """Copies of one key's rows, in order, that belong to the window which is current at `now`."""
        window = self._job.window.present_window(self._grid, now)
        for span in sorted(self._tables, key=lambda span: span or (BEGIN, END)):
            if window is None or (span and window[0] <= span[0] < window[1]):
                yield from (piece.detached() for piece in self._tables[span].pieces(key, STEP))

    def flush(self) -> Routed:
        self._due.clear()
        self._taken = 0
        for span in list(self._tables):
            yield from self._flush_table(span)

    def _flush_table(self, span: Span | None) -> Routed:
        partial = self._tables.pop(span).drain()
        self.held -= len(partial)
        for rows in ranges(0, len(partial), STEP):
            yield from self.route(partial if len(partial) <= STEP else partial.take(rows))

    def route(self, piece: Piece) -> Routed:
        job = self._job
        if job.stages == 1 and job.partitioner is None:
            yield 0, piece
        else:
            yield from divide(piece, job.partitions_of(piece.keys).modulo(job.stages))

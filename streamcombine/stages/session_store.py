"""State for windows that differ from key to key: sessions and count windows."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.sessions import SessionTable
from streamcombine.core.spec import BEGIN, END
from streamcombine.core.table import STEP, UNBOUNDED, Table
from streamcombine.plan.job import Job
from streamcombine.stages.end_order import EndOrder
from streamcombine.stages.messages import Chunk
from streamcombine.stages.pane import Pane
from streamcombine.stages.store import Store
from streamcombine.state.spill import Extent, Spill

_RUNS_AT_ONCE = 32  # merging sorted runs holds a piece of each in memory


class SessionStore(Store):
    def __init__(self, job: Job, spill: Spill) -> None:
        super().__init__(job, spill)
        self._pane = Pane(job, spill, None)
        self._changed: Table | None = job.window.new_change_table()  # None if all have
        self._first_spilled_end = END

    def panes(self) -> Iterable[Pane]:
        return [self._pane]

    @property
    def rows(self) -> int:
        return len(self._pane)

    @property
    def nbytes(self) -> int:
        return self._pane.nbytes

    @property
    def _table(self) -> SessionTable:
        assert isinstance(self._pane.table, SessionTable)
        return self._pane.table

    def add(self, piece: Piece) -> Iterator[None]:
        self._pane.add(piece)
        if self._pane.buckets:  # a snapshot may spill these rows, so their ends are noted now
            first_end = BEGIN if self.job.needs_records else self._table.next_end()
            self._first_spilled_end = min(self._first_spilled_end, first_end)
        if self.job.tracks_changes and self._changed is not None:
            self._changed.add(piece)
            if self.job.memory_limit and not self._has_room_for_changes(self._changed.nbytes()):
                self._changed = None
        yield None

    def _spill_pane(self, pane: Pane) -> Iterator[None]:
        self._first_spilled_end = min(self._first_spilled_end, self._table.next_end())
        return pane.spill()

    def is_due(self) -> bool:
        first_end = min(self._first_spilled_end, self._table.next_end())
        return len(self._pane) > 0 and self.watermark > BEGIN and first_end <= self.watermark

    def close_next(self) -> Iterator[Partial | None]:
        if self._pane.buckets:
            yield from self._close_spilled()
            return
        yield self._table.close(self.watermark, self.job.chunk_rows)
        if self.job.memory_limit:
            self._pane.measure()

    def _close_spilled(self) -> Iterator[Partial | None]:
        """One pass over every bucket. What closes makes a sorted run for each; the rest makes a new pane."""
        spilled, self._pane = self._pane, Pane(self.job, self.spill, None)
        self._first_spilled_end = END
        runs: list[deque[Extent]] = []
        for table in spilled.merged_with((), None):
            if isinstance(table, SessionTable):
                runs.append(deque())
                while closed := table.close(self.watermark, self.job.chunk_rows // 4):
                    runs[-1].append(self.spill.write(closed))
                self._first_spilled_end = min(self._first_spilled_end, table.next_end())
                for piece in table.pieces(None, STEP):
                    self._pane.add(piece)
                if self._pane.nbytes > self.job.stage_budget // 2:
                    yield from self._pane.spill()
            yield None
        if not self._pane.buckets:
            self._first_spilled_end = END
        waiting = deque(filter(None, runs))
        while len(waiting) > _RUNS_AT_ONCE:
            waiting.append(longer := deque[Extent]())
            for piece in self._in_order([waiting.popleft() for _ in range(_RUNS_AT_ONCE)]):
                longer.extend(map(self.spill.write, piece.chunks(self.job.chunk_rows // 4, UNBOUNDED)))
                yield None
        yield from self._in_order(list(waiting))

    def _in_order(self, runs: list[deque[Extent]]) -> Iterator[Partial]:
        order = EndOrder(self.job, len(runs))
        while runs and order.frontier < END:
            if chunk := order.pop():
                yield chunk.piece
            elif run := runs[lane := order.slowest_lane]:
                piece = self.spill.read(run.popleft())
                assert isinstance(piece, Partial)
                order.put(lane, Chunk(piece, final=True))
            else:
                order.put(lane, END)

    def view(self, probe: Partial | None) -> Iterator[Partial | None]:
        return self._copies([self._pane], None, probe)

    def changes(self) -> Iterator[Partial | None]:
        changed, self._changed = self._changed, self.job.window.new_change_table()
        if changed is None:
            return self.view(None)
        return self.view(changed.drain()) if changed else iter(())

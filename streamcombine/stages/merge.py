"""The merge stage: merges the partials of its partitions, and closes windows on the lowest watermark.

It never waits for a consumer. Closed state stays here until there is credit to send it, so a
barrier always gets through, and finds that state in one place.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from streamcombine import core
from streamcombine.core.pieces import Partial, index_of, ranges, with_keys
from streamcombine.plan.job import Job
from streamcombine.stages.messages import Action, Barrier, Chunk, Copy, Data, Message, StageStatus, Watermark
from streamcombine.stages.pane import Bucket
from streamcombine.stages.session_store import SessionStore
from streamcombine.stages.store import Store
from streamcombine.stages.window_store import WindowStore
from streamcombine.state.spill import Extent, Spill

CHUNKS_IN_FLIGHT = 4
ALL_RESULTS = 1 << 60  # the credit from a consumer that keeps them all
_BULK_ITEMS = 1 << 20
_HEAVY_ROWS = 32_768
_LARGE_STORE = 50_000  # past the processor's cache, where each row costs several times more
_MANY_VALUES = 100_000  # copying, rehashing or freeing so many takes several milliseconds


def cost(job: Job, chunk: Chunk) -> int:
    """The credit that a chunk uses up. One with few rows costs more, for its overhead or its values."""
    return max(len(chunk.piece), job.chunk_rows // (64 if job.is_unboxed else 16))


def only_keys(piece: Partial, probe: Partial | None) -> Partial:
    """A copy of the rows of `piece` that have the keys of `probe`, or of all."""
    return piece.copy() if probe is None else with_keys(piece, index_of(probe.keys)).detached()


@dataclass(slots=True)
class _Ready:
    rows: Partial | Extent | Bucket
    final: bool
    sent: int = 0


class MergeStage:
    def __init__(self, job: Job, number: int) -> None:
        self._job = job
        self._number = number
        self._spill = Spill(job.spill_dir, job.codec())
        self._store: Store = (SessionStore if job.window.is_per_key() else WindowStore)(job, self._spill)
        self._watermarks = [job.resumed_at] * job.workers
        self._ready: deque[_Ready] = deque()
        self._shuffled_records = self._shuffled_bytes = 0
        self._values_added = 0  # since the store was last empty
        self._frontier = StageStatus(number).frontier
        self._started = False
        self._may_overlap = core.backend.RELEASES_GIL and job.is_builtin
        self.credit = CHUNKS_IN_FLIGHT * job.chunk_rows

    @property
    def watermark(self) -> int:
        return self._store.watermark

    @property
    def uses_disk(self) -> bool:
        return self._spill.in_use or self.over_budget

    def close(self) -> None:
        self._spill.close()

    @property
    def over_budget(self) -> bool:
        return self._store.nbytes > self._job.stage_budget

    @property
    def has_output(self) -> bool:
        return bool(self._ready) or self._is_due()

    @property
    def closing_reads_everything(self) -> bool:
        return isinstance(self._store, SessionStore) and self._spill.in_use and not self._ready

    def _is_due(self) -> bool:
        """Nothing closes before the first watermark, which follows the last restored piece."""
        return self._started and self._store.is_due()

    def status(self) -> StageStatus:
        waiting = self.has_output
        if self._started and not waiting:
            self._frontier = self.watermark
        return StageStatus(
            self._number,
            self._frontier,
            waiting and self.credit <= 0,
            self._store.rows,
            self._shuffled_records,
            self._shuffled_bytes,
            self._spill.bytes_written,
        )

    @property
    def keeps_many_values(self) -> bool:
        """Whether any step on its state may take too long for the event loop."""
        return self._may_overlap and not self._job.is_unboxed and self._values_added >= _MANY_VALUES

    def is_heavy(self, message: Message) -> bool:
        """Whether this is data whose compiled work outweighs a trip to another thread.

        There it overlaps with reading, and a large table can grow without holding up the event loop.
        """
        if not (self._may_overlap and isinstance(message, Data)):
            return False
        piece, is_small = message.piece, self._store.rows < _LARGE_STORE and not self.keeps_many_values
        if isinstance(piece, Partial) and not self._job.is_unboxed:  # a few rows may keep many values
            return len(piece) >= _HEAVY_ROWS // 8 or piece.nbytes() >= 8 * _HEAVY_ROWS
        return len(piece) >= (_HEAVY_ROWS if is_small else _HEAVY_ROWS // 8)

    def add(self, data: Data) -> Iterator[None]:
        if not (self._job.fused or data.restored):
            self._shuffled_records += len(data.piece)
            self._shuffled_bytes += data.size or data.piece.nbytes()
        if not self._job.is_unboxed:
            values = data.piece.nbytes() // 8 if isinstance(data.piece, Partial) else len(data.piece)
            self._values_added = values + (self._values_added if self._store.rows or self._ready else 0)
        return self._store.add(data.piece)

    def relieve(self) -> Iterator[None]:
        return self._store.relieve()

    def advance(self, watermark: Watermark) -> None:
        self._started = self._started or watermark.sender == 0  # worker 0 passes on what is restored
        self._watermarks[watermark.sender] = watermark.time
        self._store.watermark = min(self._watermarks)

    def emit(self) -> Iterator[Chunk | None]:
        """Results, while there is credit for them."""
        while self.credit > 0 and self.has_output:
            if not self._ready:
                yield from self._queue(self._store.close_next(), self._store.nbytes, final=True)
                continue
            head = self._ready[0]
            if isinstance(head.rows, Bucket):
                self._ready.popleft()
                behind = len(self._ready)
                yield from self._queue(head.rows.merged(), 0, final=True)
                self._ready.rotate(-behind)
                continue
            whole = head.rows = self._loaded(head)
            stop = whole.reach(head.sent, *self._chunk_size())
            piece = whole.between(head.sent, stop)
            head.sent = stop
            if stop == len(whole):
                self._ready.popleft()
            chunk = Chunk(piece, head.final, self._number)
            self.credit -= cost(self._job, chunk)
            yield chunk

    def _chunk_size(self) -> tuple[int, int]:
        """In rows, and in the values that they keep."""
        if self.credit > ALL_RESULTS // 2 and self._job.finishes_in_bulk:
            return ALL_RESULTS, _BULK_ITEMS
        return self._job.chunk_rows, self._job.chunk_items

    def _queue(self, pieces: Iterator[Partial | Bucket | None], held: int, final: bool) -> Iterator[None]:
        """Pieces go to disk once they and the bytes already `held` pass half of the budget."""
        for piece in pieces:
            if isinstance(piece, Bucket):
                self._ready.append(_Ready(piece, final))
            elif piece:
                held += piece.nbytes() if self._spill.in_use else 0
                is_next = not self._ready and len(piece) <= self._job.chunk_rows  # so it leaves at once
                if self._spill.in_use and held > self._job.stage_budget // 2 and not is_next:
                    for rows in ranges(0, len(piece), 8 * self._job.chunk_rows):
                        self._ready.append(_Ready(self._spill.write(piece.take(rows)), final))
                else:
                    self._ready.append(_Ready(piece, final))
            yield None

    def _loaded(self, ready: _Ready) -> Partial:
        piece = self._spill.read(ready.rows) if isinstance(ready.rows, Extent) else ready.rows
        assert isinstance(piece, Partial)
        return piece

    def _unsent_finals(self) -> Iterator[Partial]:
        for ready in self._ready:
            if not ready.final:
                continue
            wholes = ready.rows.merged() if isinstance(ready.rows, Bucket) else [self._loaded(ready)]
            for whole in filter(None, wholes):
                yield from map(whole.take, ranges(ready.sent, len(whole), self._job.chunk_rows))

    def present(self, key: Partial, now: int) -> Iterator[Partial | None]:
        return self._store.present(key, now)

    def act(self, barrier: Barrier) -> Iterator[Copy | None]:
        if barrier.action == Action.PROVISIONAL and not self.has_output:
            yield from self._queue(self._store.changes(), self._store.nbytes, final=False)
        elif barrier.action == Action.SNAPSHOT:
            yield from (Copy(only_keys(piece, barrier.piece)) for piece in self._unsent_finals())
            yield from (Copy(piece) if piece else None for piece in self._store.view(barrier.piece))
        elif barrier.action == Action.READ and barrier.piece:
            yield from (Copy(piece) if piece else None for piece in self.present(barrier.piece, barrier.now))
        elif barrier.action == Action.SAVE:
            yield from map(Copy, self._unsent_finals())
            yield from (Copy(piece) if piece else None for piece in self._store.save())

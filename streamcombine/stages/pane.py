"""The state of one slice of time, in memory and on disk, and how to read it back merged.

Generators here and in the stores yield None between steps, so that their driver can pause.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from streamcombine.core.hashing import within_process
from streamcombine.core.interface import Ints
from streamcombine.core.pieces import Block, Partial, Piece, Span, divide, index_of, with_keys
from streamcombine.core.shards import ShardedTable
from streamcombine.core.table import STEP, Table
from streamcombine.plan.job import Job
from streamcombine.state.spill import Extent, Spill

AnyTable: TypeAlias = Table | ShardedTable

BUCKETS = 32
MAX_DEPTH = 4
# Splitting a bucket that is smaller than this would cost more than it saves.
LEAST_BUCKET_BYTES = 1 << 20
_EMPTY_TABLE_BYTES = 1000
_UNDIVIDED = -1  # the one bucket of a pane that has spilled so little that dividing it would not pay
_MOST_UNDIVIDED_BYTES = 64 << 10


class Pane:
    """A key's state is its pieces in `buckets`, in order, followed by what is in memory."""

    def __init__(self, job: Job, spill: Spill, span: Span | None, depth: int = 0) -> None:
        self._job = job
        self._spill = spill
        self._depth = depth
        self.span = span
        self.table: AnyTable = job.new_table(span)
        self.buckets: dict[int, list[Extent]] = {}
        self._uncombined: list[Piece] = []
        self._added = self._added_when_measured = self._spilled_rows = self._spilled_bytes = 0
        self._may_shard = True
        self.nbytes = 0

    def __len__(self) -> int:
        """A key counts once for each time that it was spilled."""
        return len(self.table) + self._spilled_rows

    def add(self, piece: Piece) -> None:
        if self.buckets and self._job.needs_records:
            self._uncombined.append(piece)
            self.nbytes += piece.nbytes()
            return
        self._suit_table_to(piece)
        self.table.adopt(piece)
        if isinstance(piece, Partial):
            piece.use_up()
        self._added += len(piece)
        if self._job.memory_limit and self._added > self._added_when_measured * 1.03:
            self.measure()

    def _suit_table_to(self, piece: Piece) -> None:
        old = self.table
        if isinstance(old, ShardedTable) and not old.can_take(piece):
            self.table, self._may_shard = self._job.new_table(self.span), False
            for part in old.drained():
                self.table.add(part)
        elif isinstance(old, Table) and isinstance(piece, Block) and piece.shard_starts and self._may_shard:
            sharded = ShardedTable(old, self._job.crew, self._job.keeps_order)
            held = Partial(old.index.keys, old.columns)
            self._may_shard = sharded.can_take(held) and sharded.can_take(piece)
            if self._may_shard:
                sharded.adopt(held)
                self.table = sharded

    def measure(self) -> None:
        self.nbytes = self.table.nbytes() + _EMPTY_TABLE_BYTES
        self._added_when_measured = self._added = min(self._added, 32 * STEP)

    def in_memory(self, rows: int, only_read: bool = False) -> Iterator[Piece]:
        """The pieces that are not on disk. They share the pane's boxed state; or all, if `only_read`."""
        table = self.table
        if type(table) is Table and 0 < len(table) <= rows and only_read:
            yield Partial(table.index.keys, table.columns, self.span)
        else:
            yield from table.pieces(None, rows)
        yield from self._uncombined

    def on_disk(self) -> Iterator[Piece]:
        for extents in self.buckets.values():
            yield from map(self._spill.read, extents)

    def spill(self, divided: bool = False) -> Iterator[None]:
        self._spilled_bytes += self.nbytes
        divided = divided or self._is_divided or self._spilled_bytes > _MOST_UNDIVIDED_BYTES
        for extent in self.buckets.pop(_UNDIVIDED, ()) if divided else ():
            self._write(self._spill.read(extent), divided)
        for piece in self.in_memory(4 * STEP, only_read=True):
            self._write(piece, divided)
            self._spilled_rows += len(piece)
            yield None
        self.table = self._job.new_table(self.span)
        self._uncombined = []
        self.nbytes = self._added = self._added_when_measured = 0

    @property
    def _is_divided(self) -> bool:
        return bool(self.buckets) and _UNDIVIDED not in self.buckets

    def _buckets_of(self, piece: Piece) -> Ints:
        return piece.keys.places(BUCKETS, 1 + self._depth, within_process)

    def _write(self, piece: Piece, divided: bool) -> None:
        for bucket, part in divide(piece, self._buckets_of(piece)) if divided else [(_UNDIVIDED, piece)]:
            self.buckets.setdefault(bucket, []).append(self._spill.write(part))

    def copies_of(self, probe: Partial) -> Iterator[Piece]:
        """The state of the keys in `probe`, in order. It reads no bucket that holds none of them."""
        if self.buckets:
            wanted = index_of(probe.keys)
            for bucket in self.buckets.keys() & {_UNDIVIDED, *self._buckets_of(probe).tolist()}:
                yield from (with_keys(self._spill.read(extent), wanted) for extent in self.buckets[bucket])
            # A session on disk may join two in memory, so all sessions of these keys are needed.
            probe = Partial(wanted.keys, [])
        for held in self.table.pieces(probe, self._job.chunk_rows, self._job.chunk_items):
            yield held.detached()
        for piece in self._uncombined:
            picked = with_keys(piece, wanted)
            yield picked.detached() if isinstance(picked, Partial) else picked

    def merged_with(self, later: Sequence[Pane], span: Span | None) -> Iterator[AnyTable | None]:
        """Tables with disjoint keys that together hold these panes' state, leaving it in the panes.

        A table is a copy, unless it is this pane's own.
        """
        panes = [self, *later]
        if any(pane.buckets for pane in panes):
            for pane in panes:
                yield from pane.spill()
            for pane in panes if any(pane._is_divided for pane in panes) else ():
                yield from pane.spill(divided=True)
            for bucket in sorted({bucket for pane in panes for bucket in pane.buckets}):
                yield from self._load(
                    [extent for pane in panes for extent in pane.buckets.get(bucket, ())], span
                )
        elif not later:
            yield self.table
        else:
            table = self._job.new_table(span)
            for pane in panes:
                for piece in pane.table.pieces(None, self._job.chunk_rows, self._job.chunk_items):
                    table.adopt(piece.detached())
                    yield None
            yield table

    def closed(self) -> Iterator[Partial | Bucket | None]:
        """All the state, for good. What is on disk stays there until it is wanted."""
        if not self.buckets:
            yield from self.table.drained()
            return
        if not self._is_divided and self.nbytes <= _MOST_UNDIVIDED_BYTES:
            yield self._joined([*self.on_disk(), *self.in_memory(STEP)])
            return
        yield from self.spill()
        while self.buckets:
            yield Bucket(self, self.buckets.popitem()[1])

    def _joined(self, pieces: list[Piece]) -> Partial:
        if len(pieces) == 1 and isinstance(pieces[0], Partial):
            return pieces[0]
        table = self._job.new_table(self.span)
        for piece in pieces:
            table.adopt(piece)
        return table.drain()

    def _load(self, extents: list[Extent], span: Span | None) -> Iterator[AnyTable | None]:
        """A bucket that is too large spills in its turn, by other bits of the hash."""
        bucket = Pane(self._job, self._spill, span, self._depth + 1)
        budget = max(self._job.stage_budget // 2, LEAST_BUCKET_BYTES)
        for extent in extents:
            bucket.add(self._spill.read(extent))
            can_split = bucket.buckets or not isinstance(bucket.table, Table) or bucket.table.key_count > 1
            if bucket.nbytes > budget and can_split and self._depth < MAX_DEPTH:
                yield from bucket.spill(divided=True)
            yield None
        yield from bucket.merged_with((), span)


@dataclass(frozen=True)
class Bucket:
    """The spilled pieces of some keys of a closed window."""

    pane: Pane
    extents: list[Extent]

    def merged(self) -> Iterator[Partial | None]:
        for table in self.pane._load(self.extents, self.pane.span):
            yield from [None] if table is None else table.drained()

"""A table of many keys, as SHARDS tables that each own a part of the hash space.

A shard fits the processor's cache while its part of a large block is folded, and threads fold different
shards at once. Each key's values are folded by one thread and in their order, as they would be in one table.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from streamcombine import core
from streamcombine.core.crew import Crew
from streamcombine.core.interface import Block, Ints
from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import SHARDS
from streamcombine.core.table import UNBOUNDED, Table, new_states

LEAST_SORTED_ROWS = 65_536  # fewer are not worth the calls for each shard, or another thread


class ShardedTable:
    """With `keeps_order`, it gives all its rows in the order first seen; else, shard by shard."""

    def __init__(self, table: Table, crew: Crew, keeps_order: bool) -> None:
        """It starts empty, with the slots and span of `table`."""
        self.slots, self.span, self._crew, self._keeps_order = table.slots, table.span, crew, keeps_order
        self._shards = [Table(self.slots, self.span) for _ in range(SHARDS)]
        self._firsts: list[list[Ints]] = [[] for _ in range(SHARDS)]  # of each row, its first record's number
        self._added = 0
        self._seen = core.backend.KeyIndex()  # it holds no keys, but knows their types

    def __len__(self) -> int:
        return sum(map(len, self._shards))

    def nbytes(self) -> int:
        return sum(shard.nbytes() for shard in self._shards)

    def can_take(self, piece: Piece) -> bool:
        """False once equal keys, such as 1 and 1.0, might go to different shards."""
        return self._seen.note_for_shards(piece.keys)

    def adopt(self, piece: Piece) -> None:
        if isinstance(piece, Block) and piece.shard_starts is None:
            piece = core.backend.sorted_by_shard(piece, self._keeps_order)
        if isinstance(piece, Block) and piece.shard_starts is not None:
            starts, origins = piece.shard_starts, piece.origins
        else:
            shards = core.backend.shards_of(piece.keys)
            origins = shards.order()
            piece, ordered = piece.take(origins), shards.take(origins)
            starts = [bisect_left(ordered, shard, hi=len(ordered)) for shard in range(SHARDS + 1)]
        fold = partial(self._fold, piece, starts, origins)
        used = [shard for shard in range(SHARDS) if starts[shard] < starts[shard + 1]]
        if len(piece) >= LEAST_SORTED_ROWS // 2:
            self._crew.map(fold, used)
        else:
            list(map(fold, used))
        self._added += len(piece)

    def _fold(self, piece: Piece, starts: list[int], origins: Ints | None, shard: int) -> None:
        table, start = self._shards[shard], starts[shard]
        before = len(table)
        rows = table.add_between(piece, start, starts[shard + 1])
        if self._keeps_order and origins is not None and len(table) > before:
            self._firsts[shard].append(origins.take(rows.first_places(before).plus(start)).plus(self._added))

    def _in_order(self) -> Partial:
        """A copy, which shares boxed state."""
        columns, start = [new_states(slot.kernel) for slot in self.slots], 0
        order = core.backend.Ints.joined(part for parts in self._firsts for part in parts).order()
        keys = core.backend.Keys.joined(shard.index.keys for shard in self._shards).take(order)
        targets = order.order()
        for shard in self._shards:
            rows = targets.take(core.backend.Ints.range(start, start := start + len(shard)))
            for column, states in zip(columns, shard.columns, strict=True):
                column.resize(len(keys))
                column.merge(rows, states, shard.rows(), keys.__getitem__)
        return Partial(keys, columns, self.span)

    def pieces(self, probe: Partial | None, rows: int, items: int = UNBOUNDED) -> Iterator[Partial]:
        """As for a Table."""
        if self._keeps_order and probe is None:
            return self._in_order().chunks(rows, items)
        return (piece for shard in self._shards for piece in shard.pieces(probe, rows, items))

    def drained(self) -> Iterator[Partial]:
        """Hand over every row. The table is not used again."""
        if self._keeps_order:
            yield self._in_order()
        else:
            yield from filter(None, map(Table.drain, self._shards))

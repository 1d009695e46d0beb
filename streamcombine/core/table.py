"""Tables of combined state: an index from keys to rows, and one column of states for each kernel."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from streamcombine import core
from streamcombine.core.interface import Ints, States, take_optional
from streamcombine.core.pieces import Block, Partial, Piece, Span
from streamcombine.core.spec import Kernel, Slot

UNBOUNDED = sys.maxsize
# Rows are worked through in steps that keep their scratch arrays in the processor's cache.
STEP = 32_768
_FOLD_STEP = 65_536  # a whole Arrow block, since each step has to get the GIL back


def new_states(kernel: Kernel) -> States:
    return (kernel.new_states or core.backend.new_states)(kernel)


class Table:
    """One row for each key, in the order first seen."""

    def __init__(self, slots: Sequence[Slot], span: Span | None = None) -> None:
        self.slots = slots
        self.span = span
        self._reset()

    def _reset(self) -> None:
        self.index = core.backend.KeyIndex()
        self.columns = [new_states(slot.kernel) for slot in self.slots]

    def __len__(self) -> int:
        return len(self.index.keys)

    @property
    def key_count(self) -> int:
        return len(self.index.keys)

    def nbytes(self) -> int:
        return self.index.nbytes() + sum(column.nbytes() for column in self.columns)

    def add(self, piece: Piece, start: int = 0, room: int = UNBOUNDED) -> int:
        """Fold in `piece` from `start`, adding at most `room` rows. Returns where it stopped."""
        limit = min(len(self) + room, UNBOUNDED)
        while start < len(piece):
            stop = min(start + _FOLD_STEP, len(piece))
            start += len(self.add_between(piece, start, stop, limit))
            if start < stop:
                break
        return start

    def adopt(self, piece: Piece) -> None:
        """As `add`, but an empty table takes a partial's columns as its own, which copies no value."""
        if self or isinstance(piece, Block) or piece.starts is not None:
            self.add(piece)
            return
        if piece.index is not None:
            self.index, self.columns = piece.index, piece.columns
            return
        rows = self.index.lookup(piece.keys, 0, len(piece), UNBOUNDED)
        if len(self) == len(piece):
            self.columns = piece.columns
        else:
            self._fold(rows, len(self), piece, 0)

    def add_between(self, piece: Piece, start: int, stop: int, limit: int = UNBOUNDED) -> Ints:
        """Fold in a stretch of `piece`, up to a key that would exceed `limit` rows. Gives the row of each."""
        rows = self.index.lookup(piece.keys, start, stop, limit)
        self._fold(rows, len(self), piece, start)
        return rows

    def _fold(self, rows: Ints, size: int, piece: Piece, start: int) -> None:
        for number, (slot, states) in enumerate(zip(self.slots, self.columns, strict=True)):
            states.resize(size)
            if isinstance(piece, Block):
                self._update(states, slot, rows, piece, start)
            else:
                picks = core.backend.Ints.range(start, start + len(rows))
                states.merge(rows, piece.columns[number], picks, self._key_at)

    def _update(self, states: States, slot: Slot, rows: Ints, block: Block, start: int) -> None:
        values, seconds = (None if at is None else block.columns[at] for at in (slot.column, slot.second))
        if slot.gate is not None:
            passed = block.columns[slot.gate].present(start, start + len(rows))
            picks = core.backend.Ints.range(start, start + len(rows)).take(passed)
            values, seconds, times, places = (
                take_optional(values, picks),
                take_optional(seconds, picks),
                take_optional(block.times, picks),
                take_optional(block.places, picks),
            )
            rows, block, start = rows.take(passed), Block(block.keys, [], times, places), 0
        states.update(rows, values, block, start, self._key_at, seconds)

    def _key_at(self, row: int) -> Any:
        return self.index.keys[row]

    def rows(self) -> Ints:
        return core.backend.Ints.range(0, len(self))

    def matching(self, probe: Partial) -> Ints:
        """The rows of the keys in `probe`, which are distinct."""
        return self.index.find(probe.keys).found()

    def take(self, rows: Ints) -> Partial:
        """The given rows, sharing boxed state with the table."""
        return Partial(self.index.keys, self.columns, self.span).take(rows)

    def pieces(self, probe: Partial | None, rows: int, items: int = UNBOUNDED) -> Iterator[Partial]:
        """All rows, or those that match `probe`, in chunks. They share boxed state with the table."""
        if probe is not None:
            return self._chunks(self.matching(probe), rows, items)
        return Partial(self.index.keys, self.columns, self.span).chunks(rows, items)

    def _chunks(self, picked: Ints, rows: int, items: int) -> Iterator[Partial]:
        """The first chunks are small, until one shows how many values the rows keep."""
        start, size = 0, rows if items == UNBOUNDED else 1
        while start < len(picked):
            piece = self.take(picked.take(core.backend.Ints.range(start, min(start + size, len(picked)))))
            start, fitting = start + size, piece.reach(0, size, items)
            size = min(2 * size, rows) if fitting == size else fitting
            yield piece

    def drained(self) -> Iterator[Partial]:
        """As `drain`, in the form that a ShardedTable has too."""
        yield self.drain()

    def drain(self) -> Partial:
        """Hand over every row, and start empty."""
        drained = Partial(self.index.keys, self.columns, self.span)
        self._reset()
        return drained

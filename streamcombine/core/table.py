"""Tables of combined state: an index from keys to rows, and one column of states for each kernel."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from streamcombine import core
from streamcombine.core.crew import Crew
from streamcombine.core.interface import Ints, States, Values, take_optional
from streamcombine.core.pieces import Block, Partial, Piece, Span
from streamcombine.core.spec import Kernel, Slot

UNBOUNDED = sys.maxsize
# Rows are worked through in steps that keep their scratch arrays in the processor's cache.
STEP = 32_768
_FOLD_STEP = 65_536  # a whole Arrow block, since each step has to get the GIL back
LEAST_ROWS_PER_THREAD = 16_384
LEAST_DIVIDED_KEYS = 256  # the rows of fewer share cache lines, for which the threads would fight


def new_states(kernel: Kernel) -> States:
    return (kernel.new_states or core.backend.new_states)(kernel)


def _inputs(slot: Slot, block: Block) -> tuple[Values | None, Values | None]:
    first, second = (None if at is None else block.columns[at] for at in (slot.column, slot.second))
    return first, second


class Table:
    """One row for each key, in the order first seen. The threads of a `crew` fold large blocks together."""

    crew: Crew | None = None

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
            if (
                isinstance(piece, Block)
                and len(self) + len(piece) <= limit
                and self._add_together(piece, start)
            ):
                return len(piece)
            stop = min(start + _FOLD_STEP, len(piece))
            rows = self.index.lookup(piece.keys, start, stop, limit)
            self._fold(rows, len(self), piece, start)
            start += len(rows)
            if start < stop:
                break
        return start

    def _add_together(self, block: Block, start: int) -> bool:
        """Each key's values are folded by one thread and in their order, so the result is that of `_fold`."""
        crew, count = self.crew, len(block) - start
        threads = min(crew.size, count // LEAST_ROWS_PER_THREAD) if crew else 1
        if not (
            crew and threads > 1 and len(self) >= LEAST_DIVIDED_KEYS and self.index.can_divide(block.keys)
        ):
            return False
        rows, edges = core.backend.Ints.zeros(len(block)), range(threads + 1)
        cuts = [start + count * edge // threads for edge in edges]
        divided = crew.map(
            lambda at: self.index.divide(block.keys, cuts[at], cuts[at + 1], threads, rows), edges[:-1]
        )
        *owned, new = zip(*divided, strict=True)
        new_picks = core.backend.Ints.joined(new)
        # New keys change only the index, and known ones only the states, so the two overlap.
        work: list[Callable[[], Any]] = [partial(self.index.lookup_picked, block.keys, new_picks, rows)]
        work += [partial(self._fold_unboxed, block, rows, parts) for parts in owned]
        _, *left = crew.map(lambda call: call(), work)
        for states in self.columns:
            states.resize(len(self))
        for rests in (*left, self._fold_unboxed(block, rows, [new_picks])):
            for states, slot, picks in rests:
                self._update(states, slot, rows.take(picks), block.take(picks), 0)
        return True

    def _fold_unboxed(
        self, block: Block, rows: Ints, parts: Sequence[Ints]
    ) -> list[tuple[States, Slot, Ints]]:
        """Fold the records at these positions. Gives, for each column, those that are left to `_update`."""
        picks, left = core.backend.Ints.joined(parts), []
        for slot, states in zip(self.slots, self.columns, strict=True):
            done = core.backend.fold_picked(states, rows, picks, *_inputs(slot, block), block)
            if done < len(picks):
                left.append((states, slot, picks.take(core.backend.Ints.range(done, len(picks)))))
        return left

    def _fold(self, rows: Ints, size: int, piece: Piece, start: int) -> None:
        for number, (slot, states) in enumerate(zip(self.slots, self.columns, strict=True)):
            states.resize(size)
            if isinstance(piece, Block):
                self._update(states, slot, rows, piece, start)
            else:
                picks = core.backend.Ints.range(start, start + len(rows))
                states.merge(rows, piece.columns[number], picks, self._key_at)

    def _update(self, states: States, slot: Slot, rows: Ints, block: Block, start: int) -> None:
        values, seconds = _inputs(slot, block)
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

    def drain(self) -> Partial:
        """Hand over every row, and start empty."""
        drained = Partial(self.index.keys, self.columns, self.span)
        self._reset()
        return drained

"""The two things that travel between stages: a Block of records, and a Partial of combined rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, cast

from streamcombine import core
from streamcombine.core.interface import Block, Grid, Ints, KeyIndex, Keys, Span, States, take_optional

__all__ = [
    "Block",
    "Partial",
    "Piece",
    "Span",
    "by_slice",
    "divide",
    "index_of",
    "joined_blocks",
    "ranges",
    "with_keys",
]


@dataclass(slots=True)
class Partial:
    """Rows of combined state. Merging a partial may mutate its states, so each is used only once.

    All rows share `span`, a window or slice; or each has its own, in `starts` and `ends`.
    """

    keys: Keys
    columns: list[States]
    span: Span | None = None
    starts: Ints | None = None
    ends: Ints | None = None
    index: KeyIndex | None = None  # of `keys`, if a table that adopts them may have it too

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, picks: Ints) -> Partial:
        """The picked rows. Boxed state is shared with this partial until `detached`."""
        columns = [column.take(picks) for column in self.columns]
        starts, ends = take_optional(self.starts, picks), take_optional(self.ends, picks)
        return Partial(self.keys.take(picks), columns, self.span, starts, ends)

    def reach(self, start: int, rows: int, items: int) -> int:
        """The end of a chunk from `start` that has at most so many rows, and about so many values."""
        stop = min(start + rows, len(self))
        for column in self.columns:
            stop = column.reach(start, stop, items)
        return stop

    def between(self, start: int, stop: int) -> Partial:
        return self if stop - start == len(self) else self.take(core.backend.Ints.range(start, stop))

    def chunks(self, rows: int, items: int) -> Iterator[Partial]:
        """New partials, which share only boxed state with this one."""
        stop = 0
        while (start := stop) < len(self):
            stop = self.reach(start, rows, items)
            yield self.take(core.backend.Ints.range(start, stop))

    def use_up(self) -> None:
        """Let go of its states, so that the thread that merged them frees them, and not the event loop."""
        self.columns, self.index = [], None

    def detached(self) -> Partial:
        for column in self.columns:
            column.detach()
        return self

    def copy(self, start: int = 0) -> Partial:
        return self.take(core.backend.Ints.range(start, len(self))).detached()

    def nbytes(self) -> int:
        return self.keys.nbytes() + sum(column.nbytes() for column in self.columns)


Piece: TypeAlias = Block | Partial
P = TypeVar("P", bound=Piece)


def ranges(start: int, stop: int, step: int) -> Iterator[Ints]:
    for first in range(start, stop, step):
        yield core.backend.Ints.range(first, min(first + step, stop))


def joined_blocks(blocks: Sequence[Block]) -> Block:
    """Blocks of one plan, one after another."""
    if len(blocks) == 1:
        return blocks[0]
    columns = [core.backend.Values.joined(parts) for parts in zip(*(b.columns for b in blocks), strict=True)]
    times, places = (
        None if parts[0] is None else core.backend.Ints.joined(filter(None, parts))
        for parts in ([block.times for block in blocks], [block.places for block in blocks])
    )
    return Block(core.backend.Keys.joined(block.keys for block in blocks), columns, times, places)


def divide(piece: Piece, labels: Ints) -> Iterator[tuple[int, Piece]]:
    """The rows of each label, in their order."""
    for label, picks in labels.groups():
        yield label, piece if picks is None else piece.take(picks)


def with_keys(piece: P, wanted: KeyIndex) -> P:
    """The rows whose keys are in `wanted`, in their order."""
    return cast(P, piece.take(wanted.find(piece.keys).found_at()))


def index_of(keys: Keys) -> KeyIndex:
    index = core.backend.KeyIndex()
    index.lookup(keys, 0, len(keys), len(keys))
    return index


def by_slice(piece: Piece, grid: Grid | None) -> Iterator[tuple[Span | None, Piece]]:
    """The parts of `piece` that belong in the table of each slice of time."""
    if not isinstance(piece, Block):
        yield piece.span, piece
    elif grid is None or piece.times is None:
        yield None, piece
    else:
        for start, part in divide(piece, grid.slice_starts(piece.times)):
            yield grid.slice_at(start), part

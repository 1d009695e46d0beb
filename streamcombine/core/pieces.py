"""The two things that travel between stages: records in columns, and combined rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from streamcombine import core

if TYPE_CHECKING:
    from streamcombine.core.pure import Grid, Ints, Keys, States, Values

Span: TypeAlias = tuple[int, int]


def _pick(column: Ints | None, picks: Ints) -> Ints | None:
    return None if column is None else column.take(picks)


@dataclass(slots=True)
class Block:
    """Validated records. `places` orders them across sources, for First and Last.

    `arrived` is the clock's time when the block was sent on, for the timeout of a CountWindow.
    """

    keys: Keys
    columns: list[Values]
    times: Ints | None = None
    places: Ints | None = None
    arrived: int = 0

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, picks: Ints) -> Block:
        columns = [column.take(picks) for column in self.columns]
        times, places = _pick(self.times, picks), _pick(self.places, picks)
        return Block(self.keys.take(picks), columns, times, places, self.arrived)

    def nbytes(self) -> int:
        return self.keys.nbytes() + sum(column.nbytes() for column in self.columns)


@dataclass(slots=True)
class Partial:
    """Rows of combined state. Whoever holds one may merge it away, so it is used only once.

    All rows share `span`, a window or slice; or each has its own, in `starts` and `ends`.
    """

    keys: Keys
    columns: list[States]
    span: Span | None = None
    starts: Ints | None = None
    ends: Ints | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, picks: Ints) -> Partial:
        """The picked rows. Boxed state is shared with this partial until `detached`."""
        columns = [column.take(picks) for column in self.columns]
        return Partial(
            self.keys.take(picks), columns, self.span, _pick(self.starts, picks), _pick(self.ends, picks)
        )

    def detached(self) -> Partial:
        for column in self.columns:
            column.detach()
        return self

    def copy(self, start: int = 0) -> Partial:
        return self.take(core.backend.Ints.range(start, len(self))).detached()

    def nbytes(self) -> int:
        return self.keys.nbytes() + sum(column.nbytes() for column in self.columns)


Piece: TypeAlias = Block | Partial


def ranges(start: int, stop: int, step: int) -> Iterator[Ints]:
    for first in range(start, stop, step):
        yield core.backend.Ints.range(first, min(first + step, stop))


def divide(piece: Piece, labels: Ints) -> Iterator[tuple[int, Piece]]:
    """The rows of each label, in their order."""
    for label, picks in labels.groups():
        yield label, piece if picks is None else piece.take(picks)


def by_slice(piece: Piece, grid: Grid | None) -> Iterator[tuple[Span | None, Piece]]:
    """The parts of `piece` that belong in the table of each slice of time."""
    if not isinstance(piece, Block):
        yield piece.span, piece
    elif grid is None or piece.times is None:
        yield None, piece
    else:
        for start, part in divide(piece, grid.slice_starts(piece.times)):
            yield grid.slice_at(start), part

"""The table into which one thread folds its share of the rows, for all slices of time at once."""

from collections.abc import Iterator, Sequence
from typing import Any

from streamcombine import core
from streamcombine.core.interface import Grid
from streamcombine.core.pieces import Partial, Piece, divide
from streamcombine.core.spec import Slot
from streamcombine.core.table import new_states


class ShareTable:
    """`Intake.read_unboxed` fills it. Without a grid, each key of `index` has a row.

    With one, each pair of a key and a slice has: `owners` holds its row in `index`, and `starts` its slice.
    """

    def __init__(self, slots: Sequence[Slot], grid: Grid | None) -> None:
        self.slots, self._grid = slots, grid
        self.index = core.backend.KeyIndex()
        self.pairs = None if grid is None else core.backend.KeyIndex()
        self.owners, self.starts = core.backend.Ints.of([]), core.backend.Ints.of([])
        self.folding: Any = None  # what the intake keeps from one call to the next
        self.columns = [new_states(slot.kernel) for slot in slots]

    def __len__(self) -> int:
        return len(self.index.keys if self._grid is None else self.owners)

    def key_at(self, row: int) -> Any:
        return self.index.keys[row if self._grid is None else self.owners[row]]

    def close(self) -> None:
        """No more rows will come. `folding` refers to this table, so both would wait for the collector."""
        self.folding = None

    def partials(self) -> Iterator[Piece]:
        """One for each slice, with its keys in the order first seen."""
        if self._grid is None:
            yield from [Partial(self.index.keys, self.columns, index=self.index)] if self else []
            return
        for start, part in divide(Partial(self.index.keys.take(self.owners), self.columns), self.starts):
            assert isinstance(part, Partial)
            part.span = self._grid.slice_at(start)
            yield part

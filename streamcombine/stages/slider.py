"""Merges the slices of one sliding window after another, with a constant number of merges for each result.

A window is its `head`, the slices up to the end of its first block, followed by its `body`, all the rest.
The head of each later window in that block is merged beforehand, and the body only gains slices. When the
head runs out, the body is made anew from whole blocks, which are kept merged. A block has about the square
root of a window's slices, so that costs one merge for each window, and all this is about as large as the
slices themselves. Every merge puts the earlier slice on the left.
"""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

from streamcombine.core.pieces import Span
from streamcombine.core.spec import BEGIN, Slot
from streamcombine.core.table import Table
from streamcombine.plan.job import Job
from streamcombine.stages.pane import AnyTable

Steps = Generator[None, None, Table]


class _MergedBlock(NamedTuple):
    size: int  # in slices
    table: Table


class Slider:
    """`table_of` gives the state of a slice, which is only read. It must not change once it is."""

    def __init__(self, job: Job, slots: Sequence[Slot], table_of: Callable[[Span], AnyTable]) -> None:
        self._job, self._slots, self._table_of = job, slots, table_of
        self._heads: list[tuple[Span, Table]] = []  # each with its first slice; the longest is last
        self._blocks: dict[Span, _MergedBlock] = {}  # by first slice
        self._body = Table(self._slots)
        self.read_until = BEGIN

    def merged(self, slices: Sequence[Span], first: int, stop: int) -> Steps:
        """A new table of `slices[first:stop]`. Neither end may be earlier than it was in the last call."""
        while self._heads and self._heads[-1][0] < slices[first]:
            self._heads.pop()
        if self._heads:
            fresh = slices[bisect_left(slices, (self.read_until,), first, stop) : stop]
            yield from self._add(self._body, map(self._table_of, fresh))
        else:
            yield from self._divide(slices[first:stop])
        self.read_until = slices[stop - 1][1]
        return (yield from self._joined([self._heads[-1][1], self._body]))

    def _divide(self, slices: Sequence[Span]) -> Iterator[None]:
        tables = list(map(self._table_of, slices))
        rows = [max(len(table), 1) for table in tables]
        known, self._blocks, self._body = self._blocks, {}, Table(self._slots)
        start, most_rows = 0, sum(rows)
        while start < len(slices):
            block = known.pop(slices[start], None)
            stop = start + block.size if block else _end_of_block(rows, start, most_rows)
            if not block:
                stop = next((at for at in range(start + 1, stop) if slices[at] in known), stop)
            if start == 0:
                for at in reversed(range(stop)):
                    later = [head for _, head in self._heads[-1:]]
                    self._heads.append((slices[at], (yield from self._joined([tables[at], *later]))))
            elif block or stop < len(slices):
                block = block or _MergedBlock(stop - start, (yield from self._joined(tables[start:stop])))
                self._blocks[slices[start]] = block
                yield from self._add(self._body, [block.table])
            else:  # this block may still grow
                yield from self._add(self._body, tables[start:])
            start = stop

    def _joined(self, tables: Iterable[AnyTable]) -> Steps:
        yield from self._add(joined := Table(self._slots), tables)
        return joined

    def _add(self, target: Table, tables: Iterable[AnyTable]) -> Iterator[None]:
        for table in tables:
            for piece in table.pieces(None, self._job.chunk_rows, self._job.chunk_items):
                target.adopt(piece.detached())
                yield None


def _end_of_block(rows: Sequence[int], start: int, most_rows: int) -> int:
    """So that the block's heads hold at most `most_rows`, even if no two of its slices share a key."""
    for at in range(start, len(rows)):
        most_rows -= (at - start + 1) * rows[at]
        if most_rows < 0:
            return max(at, start + 1)
    return len(rows)

"""States for `combiner.where`, around a kernel that would take a None as a value. For either backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from streamcombine import core
from streamcombine.core.interface import Block, Ints, KeyAt, States, Values
from streamcombine.core.spec import Kernel, Stored


class GatedStates:
    """Only a row that has had a value has a state in `inner`. The result of any other is None."""

    def __init__(self, new_inner: Callable[[], States], kernel: Kernel) -> None:
        self.kernel, self.inner = kernel, new_inner()
        self._new_inner, self._length = new_inner, 0
        self._index = core.backend.KeyIndex()  # from a row's number to its row in `inner`

    def __len__(self) -> int:
        return self._length

    def nbytes(self) -> int:
        return self._index.nbytes() + self.inner.nbytes()

    def resize(self, length: int) -> None:
        self._length = max(self._length, length)

    def _inner_rows(self, rows: Ints) -> Ints:
        found = self._index.lookup(rows.as_keys(), 0, len(rows), self._length)
        self.inner.resize(len(self._index.keys))
        return found

    def _inner_key_at(self, key_at: KeyAt) -> KeyAt:
        return lambda row: key_at(self._index.keys[row])

    def update(
        self,
        rows: Ints,
        values: Values | None,
        block: Block,
        start: int,
        key_at: KeyAt,
        seconds: Values | None = None,
    ) -> None:
        self.inner.update(self._inner_rows(rows), values, block, start, self._inner_key_at(key_at), seconds)

    def merge(self, rows: Ints, other: GatedStates, picks: Ints, key_at: KeyAt) -> None:
        sources = other._index.find(picks.as_keys())
        targets = self._inner_rows(rows.take(sources.found_at()))
        self.inner.merge(targets, other.inner, sources.found(), self._inner_key_at(key_at))

    def take(self, picks: Ints) -> GatedStates:
        taken, sources = GatedStates(self._new_inner, self.kernel), self._index.find(picks.as_keys())
        taken.resize(len(picks))
        taken._inner_rows(sources.found_at())
        taken.inner = self.inner.take(sources.found())
        return taken

    def release(self, rows: Ints) -> None:
        self.inner.release(self._index.find(rows.as_keys()).found())

    def reach(self, start: int, stop: int, items: int) -> int:
        """An estimate, from as many inner rows in a row."""
        sources = self._index.find(core.backend.Ints.range(start, stop).as_keys())
        inner = sources.found()
        if not inner:
            return stop
        first = min(inner[0], len(self.inner) - len(inner))
        taken = self.inner.reach(first, first + len(inner), items) - first
        return stop if taken == len(inner) else start + sources.found_at()[taken]

    def detach(self) -> None:
        self.inner.detach()

    def spread(self, items: list[Any], absent: Any) -> Values:
        """For each row its item, given one for each row of `inner`; or else `absent`."""
        sources = self._index.find(core.backend.Ints.range(0, self._length).as_keys())
        return core.backend.Values.of([*items, absent]).take(sources.modulo(len(items) + 1))

    def finish(self, key_at: KeyAt) -> Values:
        return self.spread(self.inner.finish(self._inner_key_at(key_at)).tolist(), None)

    def store(self) -> Stored:
        buffers, objects = self.inner.store()
        return [core.backend.Ints.of([self._length, *self._index.keys.tolist()]).tobytes(), *buffers], objects

    def load(self, stored: Stored) -> None:
        (numbers, *buffers), objects = stored
        self._length, *rows = core.backend.Ints.frombytes(numbers).tolist()
        self._index = core.backend.KeyIndex()
        self._inner_rows(core.backend.Ints.of(rows))
        self.inner.load((buffers, objects))
        if not len(rows) == len(self._index.keys) == len(self.inner):
            raise ValueError("the states of a `where` differ in length from their rows")

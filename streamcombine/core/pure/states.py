"""A column of states, one for each row of a table."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterable
from itertools import repeat
from types import NoneType
from typing import Any

from streamcombine.core import encoding, interface
from streamcombine.core.interface import Block, KeyAt
from streamcombine.core.pure.columns import Ints, Values, between
from streamcombine.core.records import kernel_failure
from streamcombine.core.sizing import sampled_size, values_held
from streamcombine.core.spec import CELL_WORDS, Kernel, Kind, Stored
from streamcombine.core.totals import FloatTotal

_EMPTY: Any = object()
_WAITING_PER_ROW, _MOST_WAITING = 256, 1 << 18


class States:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._states: list[Any] = []

    def __len__(self) -> int:
        return len(self._states)

    def nbytes(self) -> int:
        return sys.getsizeof(self._states) + sampled_size(self._states)

    def resize(self, length: int) -> None:
        self._states += [_EMPTY] * (length - len(self._states))

    def update(
        self,
        rows: interface.Ints,
        values: interface.Values | None,
        block: Block,
        start: int,
        key_at: KeyAt,
        seconds: interface.Values | None = None,
    ) -> None:
        stop = start + len(rows)
        inputs: Iterable[Any] = repeat(1) if values is None else between(values, start, stop)
        if seconds is not None:
            inputs = zip(inputs, between(seconds, start, stop), strict=False)
        if self.kernel.kind in (Kind.FIRST, Kind.LAST):
            assert block.places is not None
            times = repeat(0) if block.times is None else between(block.times, start, stop)
            inputs = zip(times, between(block.places, start, stop), inputs, strict=False)
        pairs = zip(rows, inputs, strict=False)
        if self.kernel.kind == Kind.COUNT:
            self._update_sums(pairs, key_at)
        else:
            self._update(pairs, key_at)

    def _update(self, pairs: Iterable[tuple[int, Any]], key_at: KeyAt) -> None:
        states, create, merge_value = self._states, self.kernel.create, self.kernel.merge_value
        for row, value in pairs:
            state = states[row]
            try:
                states[row] = create(value) if state is _EMPTY else merge_value(state, value)
            except Exception as error:
                step = "create" if state is _EMPTY else "merge_value"
                raise kernel_failure(error, self.kernel, step, key_at(row))  # noqa: B904

    def _update_sums(self, pairs: Iterable[tuple[int, Any]], key_at: KeyAt) -> None:
        """Add with no call for each record. An empty state or a None raises, and goes to `_update`."""
        states = self._states
        for row, value in pairs:
            try:
                states[row] = states[row] + value
                continue
            except Exception:
                pass
            self._update([(row, value)], key_at)

    def merge(self, rows: interface.Ints, other: States, picks: interface.Ints, key_at: KeyAt) -> None:
        states = self._states
        for row, pick in zip(rows, picks, strict=True):
            state, incoming = states[row], other._states[pick]
            try:
                states[row] = incoming if state is _EMPTY else self.kernel.merge_combiners(state, incoming)
            except Exception as error:
                raise kernel_failure(error, self.kernel, "merge_combiners", key_at(row))  # noqa: B904

    def take(self, picks: interface.Ints) -> States:
        taken = States(self.kernel)
        taken._states = [self._states[pick] for pick in picks]
        return taken

    def release(self, rows: interface.Ints) -> None:
        states = self._states
        for row in rows:
            states[row] = _EMPTY

    def reach(self, start: int, stop: int, items: int) -> int:
        states = self._states
        for row in range(start, start if self.kernel.kind in CELL_WORDS else stop):
            if (items := items - values_held(self.kernel.kind, states[row])) < 0:
                return max(row, start + 1)
        return stop

    def detach(self) -> None:
        self._states = [self.kernel.copy(state) for state in self._states]

    def finish(self, key_at: KeyAt) -> Values:
        if self.kernel.finish is None:
            return Values(self._states)
        finished = Values()
        try:
            for state in self._states:
                finished.append(self.kernel.finish(state))
        except Exception as error:
            raise kernel_failure(error, self.kernel, "finish", key_at(len(finished)))  # noqa: B904
        return finished

    def store(self) -> Stored:
        return encoding.store_states(self.kernel.kind, self._states)

    def load(self, stored: Stored) -> None:
        self._states = encoding.load_states(self.kernel.kind, stored)


class BulkTotalStates(States):
    """Sum and Mean, without a call for each record.

    Once a row's total is a float, its further floats wait in an array, to be added in bulk. Reading `_states`
    adds them all.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._waiting: dict[int, array[float]] = {}
        self._waiting_count = 0
        self._is_mean = kernel.kind == Kind.MEAN
        super().__init__(kernel)

    def _add_waiting(self) -> list[Any]:
        states = self._settled
        for row, numbers in self._waiting.items():
            if self._is_mean:
                states[row] = [states[row][0].plus_all(numbers.tolist()), states[row][1] + len(numbers)]
            else:
                states[row] = states[row].plus_all(numbers.tolist())
        self._waiting, self._waiting_count = {}, 0
        return states

    @property
    def _states(self) -> list[Any]:
        return self._add_waiting()

    @_states.setter
    def _states(self, states: list[Any]) -> None:
        self._settled = states

    def resize(self, length: int) -> None:
        self._settled += [_EMPTY] * (length - len(self._settled))

    def update(
        self,
        rows: interface.Ints,
        values: interface.Values | None,
        block: Block,
        start: int,
        key_at: KeyAt,
        seconds: interface.Values | None = None,
    ) -> None:
        assert values is not None
        inputs = between(values, start, start + len(rows))
        kinds, pairs = set(map(type, inputs)), zip(rows, inputs, strict=False)
        if float not in kinds:
            (self._update_means if self._is_mean else self._update_sums)(pairs, key_at)
        elif kinds <= {float, NoneType}:
            self._update_floats(pairs, key_at)
            self._waiting_count += len(rows)
            if self._waiting_count > min(_WAITING_PER_ROW * len(self._waiting), _MOST_WAITING):
                self._add_waiting()
        else:
            self._update(pairs, key_at)

    def _update_means(self, pairs: Iterable[tuple[int, Any]], key_at: KeyAt) -> None:
        states = self._states
        for row, value in pairs:
            state = states[row]
            try:
                state[0] += value
                state[1] += 1
                continue
            except Exception:
                pass
            self._update([(row, value)], key_at)

    def _update_floats(self, pairs: Iterable[tuple[int, Any]], key_at: KeyAt) -> None:
        waiting, states, others = self._waiting, self._settled, States(self.kernel)
        others._states = states
        for row, value in pairs:
            try:
                waiting[row].append(value)
                continue
            except (KeyError, TypeError):  # the row has no float yet, or the value is None
                pass
            others._update([(row, value)], key_at)
            if type(states[row][0] if self._is_mean else states[row]) is FloatTotal:
                waiting.setdefault(row, array("d"))


def new_states(kernel: Kernel) -> States:
    return BulkTotalStates(kernel) if kernel.kind in encoding.TOTALS else States(kernel)


def merge_key(key: interface.Keys, tables: list[Any], columns: list[interface.States]) -> bool:
    first, is_found = Ints([0]), False
    for table in tables:
        if (rows := table.index.find(key))[0] >= 0:
            is_found = True
            for target, states in zip(columns, table.columns, strict=True):
                (copy := states.take(rows)).detach()
                target.merge(first, copy, first, key.__getitem__)
    return is_found

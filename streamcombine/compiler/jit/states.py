"""The column of states of a `jit` combiner, for either backend. It meets `interface.States`."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcombine import core
from streamcombine.compiler.jit.loops import JitLoops
from streamcombine.core.interface import Block, Ints, KeyAt, Values
from streamcombine.core.records import kernel_failure
from streamcombine.core.spec import Kernel, Stored, Tag


def _array(numbers: Ints) -> Any:
    return np.frombuffer(numbers.tobytes(), np.int64)


class JitStates:
    def __init__(self, program: JitLoops, kernel: Kernel) -> None:
        self.kernel = kernel
        self._program = program
        self._hold(np.zeros(0, np.int64))

    def _hold(self, memory: Any, size: int | None = None) -> None:
        self._memory = memory  # zero past the rows in use
        self._words = memory[:size]
        self._reals = self._words.view(np.float64)

    def __len__(self) -> int:
        return len(self._words) // self._program.width

    def nbytes(self) -> int:
        return 8 * len(self._words)

    def resize(self, length: int) -> None:
        needed, memory = length * self._program.width, self._memory
        if needed > len(memory):
            memory = np.zeros(max(needed, 2 * len(memory)), np.int64)
            memory[: len(self._words)] = self._words
        if needed > len(self._words):
            self._hold(memory, needed)

    def update(
        self,
        rows: Ints,
        values: Values | None,
        block: Block,
        start: int,
        key_at: KeyAt,
        seconds: Values | None = None,
    ) -> None:
        assert values is not None
        raw_tags, raw_words = values.numbers()
        tags = np.frombuffer(raw_tags, np.uint8, len(rows), start)
        words = np.frombuffer(raw_words, np.int64, len(rows), 8 * start)
        reached = np.zeros(1, np.int64)
        try:
            self._program.fold(self._words, self._reals, _array(rows), tags, words, words.view("d"), reached)
        except Exception as error:
            row = rows[int(reached[0])]
            step = "merge_value" if self._words[row * self._program.width] else "create"
            raise kernel_failure(error, self.kernel, step, key_at(row))  # noqa: B904

    def merge(self, rows: Ints, other: JitStates, picks: Ints, key_at: KeyAt) -> None:
        reached = np.zeros(1, np.int64)
        try:
            self._program.merge(
                self._words, self._reals, _array(rows), other._words, other._reals, _array(picks), reached
            )
        except Exception as error:
            raise kernel_failure(error, self.kernel, "merge_combiners", key_at(rows[int(reached[0])]))  # noqa: B904

    def take(self, picks: Ints) -> JitStates:
        taken = JitStates(self._program, self.kernel)
        taken._hold(self._words.reshape(-1, self._program.width).take(_array(picks), axis=0).ravel())
        return taken

    def release(self, rows: Ints) -> None:
        """A row holds nothing but its words."""

    def reach(self, start: int, stop: int, items: int) -> int:
        return stop

    def detach(self) -> None:
        """Taking rows copies them."""

    def finish(self, key_at: KeyAt) -> Values:
        finish, width = self.kernel.finish, self._program.width
        readers = {tag: (kind.layout().unpack_from, kind.boxed) for tag, kind in self._program.states.items()}
        raw = self._words.tobytes()
        results: list[Any] = [None] * len(self)
        for row, tag in enumerate(self._words[::width].tolist()):
            if tag != Tag.NONE:
                unpack, boxed = readers[tag]
                state = boxed(unpack(raw, 8 * (row * width + 1)))
                try:
                    results[row] = state if finish is None else finish(state)
                except Exception as error:
                    raise kernel_failure(error, self.kernel, "finish", key_at(row))  # noqa: B904
        return core.backend.Values.of(results)

    def store(self) -> Stored:
        return [self._program.signature, self._words.tobytes()], []

    def load(self, stored: Stored) -> None:
        (signature, data), _ = stored
        if signature != self._program.signature:
            raise ValueError("the stored state has other types than these jit functions keep")
        cells = np.frombuffer(data, np.int64).reshape(-1, self._program.width)
        if not set(cells[:, 0].tolist()) <= {Tag.NONE, *self._program.states}:
            raise ValueError("a stored jit state has an unknown tag")
        self._hold(cells.flatten())

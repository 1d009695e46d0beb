"""The results of a join. A key has one for each pair of its values, so they are made as they are read."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, product, repeat, starmap
from typing import Any

from streamcombine import core
from streamcombine.core.interface import Finished, Ints, Keys
from streamcombine.core.pieces import Partial
from streamcombine.model.results import Result
from streamcombine.plan.plan import Aggregation
from streamcombine.plan.result_types import ResultTypes
from streamcombine.runtime.output.results import ResultBatch


class _Countdown:
    """An iterator that says how many items are left, as the outbox needs."""

    def __init__(self, items: Iterator[Any], count: int) -> None:
        self._items, self._left = items, count

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        item = next(self._items)
        self._left -= 1
        return item

    def __length_hint__(self) -> int:
        return self._left


def _paired(both: Result[Any, Any]) -> Iterator[Result[Any, Any]]:
    return map(Result, repeat(both.key), product(*both.value), *map(repeat, both[2:]))


class JoinBatch(ResultBatch[Any, Any]):
    """The finished value of each row of the piece is its two lists."""

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(left) * len(right) for left, right in self._value_list()]

    @cached_property
    def _rows(self) -> Ints:
        """The row of the piece behind each result."""
        return core.backend.Ints.of(chain.from_iterable(starmap(repeat, enumerate(self._sizes))))

    @cached_property
    def _count(self) -> int:
        return sum(self._sizes)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Result[Any, Any]]:
        return _Countdown(chain.from_iterable(map(_paired, super().__iter__())), len(self))

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(zip(repeat(key), product(*sides)) for key, sides in super().pairs())

    def key_column(self) -> Keys:
        return super().key_column().take(self._rows)

    def window_ends(self) -> list[Ints]:
        return [ends.take(self._rows) for ends in super().window_ends()]

    def value_columns(self) -> Sequence[Finished]:
        return [core.backend.Values.of(chain.from_iterable(starmap(product, self._value_list())))]

    def state_from(self, start: int) -> Partial:
        return super().state_from(bisect_right(list(accumulate(self._sizes)), start))


def batch_of(
    aggregation: Aggregation, piece: Partial, final: bool, types: ResultTypes | None = None
) -> ResultBatch[Any, Any]:
    return (JoinBatch if aggregation.flattens else ResultBatch)(aggregation, piece, final, types)

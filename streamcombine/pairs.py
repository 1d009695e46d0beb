"""Spark's other operations on pairs, each made of `combine_by_key`."""

from collections.abc import Callable
from itertools import product
from typing import Any, Literal, TypeAlias, TypeVar, Unpack

from streamcombine.api import combine_by_key
from streamcombine.combiners.builtin import Collect, Count, Sides
from streamcombine.combiners.composed import Aggregate, Fold, Reduce
from streamcombine.errors import OptionError
from streamcombine.plan.options import Options
from streamcombine.plan.plan import plan_of
from streamcombine.plan.sources import sided
from streamcombine.runtime.run import Run

V = TypeVar("V")
C = TypeVar("C")

How: TypeAlias = Literal["inner", "left", "right", "full"]
# What stands in for a left and for a right side that has no values.
_ABSENT: dict[str, tuple[list[None], list[None]]] = {
    "inner": ([], []),
    "left": ([], [None]),
    "right": ([None], []),
    "full": ([None], [None]),
}


def _ungrouped(options: Options) -> Options:
    """Lists do not shrink by being combined early, so by default they are not."""
    return options if options.get("map_side_combine") is not None else {**options, "map_side_combine": False}


async def group_by_key(source: object, /, **options: Unpack[Options]) -> dict[Any, list[Any]]:
    """A list of the values of each key."""
    return await combine_by_key(source, Collect(), **_ungrouped(options))


async def count_by_key(source: object, /, **options: Unpack[Options]) -> dict[Any, int]:
    """The number of records of each key."""
    return await combine_by_key(source, Count(), **options)


async def reduce_by_key(source: object, f: Callable[[V, V], V], **options: Unpack[Options]) -> dict[Any, V]:
    """The values of each key, merged by an associative function."""
    return await combine_by_key(source, Reduce(f), **options)


async def fold_by_key(
    source: object, zero: V, f: Callable[[V, V], V], **options: Unpack[Options]
) -> dict[Any, V]:
    """As `reduce_by_key`, starting from a copy of the neutral value `zero`."""
    return await combine_by_key(source, Fold(zero, f), **options)


async def aggregate_by_key(
    source: object, zero: C, seq: Callable[[C, V], C], comb: Callable[[C, C], C], **options: Unpack[Options]
) -> dict[Any, C]:
    """From a copy of the neutral `zero`, `seq` adds each value, and `comb` merges two states."""
    return await combine_by_key(source, Aggregate(zero, seq, comb), **options)


async def cogroup(*sources: object, **options: Unpack[Options]) -> dict[Any, tuple[list[Any], ...]]:
    """For each key, a list of its values from each source."""
    return await combine_by_key(sided(sources), Sides(len(sources)), **_ungrouped(options))


def _pairing(how: How) -> Callable[[tuple[list[Any], ...]], list[tuple[Any, Any]]]:
    if not isinstance(how, str) or how not in _ABSENT:
        raise OptionError(f"how must be one of {', '.join(map(repr, _ABSENT))}; not {how!r:.80}")
    no_left, no_right = _ABSENT[how]
    return lambda sides: list(product(sides[0] or no_left, sides[1] or no_right))


async def join(
    a: object, b: object, how: How = "inner", **options: Unpack[Options]
) -> list[tuple[Any, tuple[Any, Any]]]:
    """`(key, (value of a, value of b))` for every two values that share a key; None for a missing side."""
    joined = await combine_by_key(sided([a, b]), Sides(2).map(_pairing(how)), **_ungrouped(options))
    return [(key, pair) for key, pairs in joined.items() for pair in pairs]


def stream_join(
    a: object, b: object, how: How = "inner", **options: Unpack[Options]
) -> Run[Any, tuple[Any, Any]]:
    """`join` within each window. Every pair of values is a result of its own."""
    return Run(plan_of(sided([a, b]), Sides(2).map(_pairing(how)), _ungrouped(options), flattens=True))

"""Spark's other operations on pairs, each made of `combine_by_key`."""

from collections.abc import Callable
from itertools import product
from typing import Any, Literal, TypeAlias, TypeVar, Unpack, get_args

from streamcombine.api import combine_by_key
from streamcombine.combiners.base import Combiner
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


def _for_lists(options: Options) -> Options:
    """Turn `map_side_combine` off by default: combining values into lists does not shrink the shuffle."""
    return options if options.get("map_side_combine") is not None else {**options, "map_side_combine": False}


async def group_by_key(source: object, /, **options: Unpack[Options]) -> dict[Any, list[Any]]:
    """Collect the values of each key.

    Args:
        source: As for `combine_by_key`.
        **options: See `Options`.

    Returns:
        A dict from each key to a list of its values.

    Example:
        >>> await stc.group_by_key([("a", 1), ("a", 2)])
        {'a': [1, 2]}
    """
    return await combine_by_key(source, Collect(), **_for_lists(options))


async def count_by_key(source: object, /, **options: Unpack[Options]) -> dict[Any, int]:
    """Count the records of each key.

    Args:
        source: As for `combine_by_key`.
        **options: See `Options`.

    Returns:
        A dict from each key to its count.

    Example:
        >>> await stc.count_by_key([("a", 5), ("a", 7)])
        {'a': 2}
    """
    return await combine_by_key(source, Count(), **options)


async def reduce_by_key(source: object, f: Callable[[V, V], V], **options: Unpack[Options]) -> dict[Any, V]:
    """Merge the values of each key with one function.

    Args:
        source: As for `combine_by_key`.
        f: An associative function that merges two values into one.
        **options: See `Options`.

    Returns:
        A dict from each key to its merged value.

    Example:
        >>> await stc.reduce_by_key([("a", 5), ("a", 7)], max)
        {'a': 7}
    """
    return await combine_by_key(source, Reduce(f), **options)


async def fold_by_key(
    source: object, zero: V, f: Callable[[V, V], V], **options: Unpack[Options]
) -> dict[Any, V]:
    """Merge the values of each key with one function, starting from `zero`.

    Args:
        source: As for `combine_by_key`.
        zero: The starting state. It is deep-copied for each use, and must be neutral, since a key may use it
            more than once.
        f: An associative function that merges two values into one.
        **options: See `Options`.

    Returns:
        A dict from each key to its merged value.

    Example:
        >>> await stc.fold_by_key([("a", 5), ("a", 7)], 1, lambda x, y: x * y)
        {'a': 35}
    """
    return await combine_by_key(source, Fold(zero, f), **options)


async def aggregate_by_key(
    source: object, zero: C, seq: Callable[[C, V], C], comb: Callable[[C, C], C], **options: Unpack[Options]
) -> dict[Any, C]:
    """Add the values of each key to a state, which may be of another type.

    Args:
        source: As for `combine_by_key`.
        zero: The starting state. It is deep-copied for each use, and must be neutral, since a key may use it
            more than once.
        seq: Takes a state and a value, and gives the new state.
        comb: Merges two states.
        **options: See `Options`.

    Returns:
        A dict from each key to its state.

    Example:
        >>> await stc.aggregate_by_key([("a", "xy"), ("a", "z")], 0, lambda n, s: n + len(s), int.__add__)
        {'a': 3}
    """
    return await combine_by_key(source, Aggregate(zero, seq, comb), **options)


async def cogroup(*sources: object, **options: Unpack[Options]) -> dict[Any, tuple[list[Any], ...]]:
    """Group several sources by key.

    Args:
        *sources: Each as for `combine_by_key`.
        **options: See `Options`.

    Returns:
        A dict from each key to a tuple that has a list of values for each source.

    Example:
        >>> await stc.cogroup([("a", 1), ("a", 2)], [("a", "x")])
        {'a': ([1, 2], ['x'])}
    """
    return await combine_by_key(sided(sources), Sides(len(sources)), **_for_lists(options))


def _sides_to_pair(how: How) -> Combiner[Any, Any, tuple[list[Any], list[Any]]]:
    if not isinstance(how, str) or how not in get_args(How):
        raise OptionError(f"how must be one of {', '.join(map(repr, get_args(How)))}; not {how!r:.80}")
    # What stands in for a side that has no values. An empty list leaves the key out.
    no_left = [None] if how in ("right", "full") else []
    no_right = [None] if how in ("left", "full") else []
    return Sides(2).map(lambda sides: (sides[0] or no_left, sides[1] or no_right))


async def join(
    a: object, b: object, how: How = "inner", **options: Unpack[Options]
) -> list[tuple[Any, tuple[Any, Any]]]:
    """Pair every two values that share a key.

    Args:
        a, b: The left and right sources, each as for `combine_by_key`.
        how: "inner", "left", "right" or "full". None stands in for a missing side.
        **options: See `Options`.

    Returns:
        A list of `(key, (value of a, value of b))`.

    Example:
        >>> sorted(await stc.join([("a", 1), ("b", 2)], [("a", "x")], how="left"))
        [('a', (1, 'x')), ('b', (2, None))]
    """
    joined = await combine_by_key(sided([a, b]), _sides_to_pair(how), **_for_lists(options))
    return [(key, pair) for key, sides in joined.items() for pair in product(*sides)]


def stream_join(
    a: object, b: object, how: How = "inner", **options: Unpack[Options]
) -> Run[Any, tuple[Any, Any]]:
    """Pair every two values that share a key and a window.

    Args:
        a, b: The left and right sources, each as for `combine_by_key`.
        how: "inner", "left", "right" or "full". None stands in for a missing side.
        **options: See `Options`.

    Returns:
        A `Run` with one result for each `(value of a, value of b)`.

    Example:
        >>> views, clicks = [("ad", "view", 5)], [("ad", "click", 9), ("ad", "click", 70)]
        >>> minutes = stc.Tumbling("1m")
        >>> async with stc.stream_join(views, clicks, key=0, value=1, timestamp=2, window=minutes) as run:
        ...     print([result.value async for result in run])
        [('view', 'click')]
    """
    return Run(plan_of(sided([a, b]), _sides_to_pair(how), _for_lists(options), flattens=True))

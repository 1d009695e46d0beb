"""The two entry points: `stream` for results as they come, `combine_by_key` for all of them at once."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from streamcombine.combiners.base import Combiner, as_combiner
from streamcombine.combiners.builtin import Mean, Sum
from streamcombine.errors import OptionError
from streamcombine.plan.options import Options, document_options
from streamcombine.plan.plan import plan_of
from streamcombine.runtime import direct
from streamcombine.runtime.run import Run

K = TypeVar("K")
V = TypeVar("V")
C = TypeVar("C")
R = TypeVar("R")
N = TypeVar("N", float, Decimal, Fraction, timedelta)

Pairs: TypeAlias = Mapping[K, V] | Iterable[tuple[K, V]] | AsyncIterable[tuple[K, V]]


# The first two overloads of each function give a Sum or Mean with no field the type of the source's values.
# They overlap because mypy takes an int for a float.
@overload
def stream(  # type: ignore[overload-overlap]
    source: Pairs[K, int], combiner: Sum[None], /, **options: Unpack[Options]
) -> Run[K, int]: ...
@overload
def stream(
    source: Pairs[K, N], combiner: Sum[None] | Mean[None], /, **options: Unpack[Options]
) -> Run[K, N]: ...
@overload
def stream(
    source: Pairs[K, V], combiner: Combiner[V, Any, R], /, **options: Unpack[Options]
) -> Run[K, R]: ...
@overload
def stream(source: object, combiner: Combiner[Any, Any, R], /, **options: Unpack[Options]) -> Run[Any, R]: ...
@overload
def stream(
    source: Pairs[K, V],
    create_combiner: Callable[[V], C],
    merge_value: Callable[[C, V], C],
    merge_combiners: Callable[[C, C], C],
    /,
    **options: Unpack[Options],
) -> Run[K, C]: ...
@overload
def stream(
    source: object,
    create_combiner: Callable[[Any], C],
    merge_value: Callable[[C, Any], C],
    merge_combiners: Callable[[C, C], C],
    /,
    **options: Unpack[Options],
) -> Run[Any, C]: ...
def stream(source: object, /, *combiner: Any, **options: Unpack[Options]) -> Run[Any, Any]:
    """Combine the values of each key, by window if one is given, and give results as they come.

    Args:
        source: An iterable or async iterable of records, a mapping, Arrow data, an `Inlet`, a `Source` such
            as a connector, or another run. Records are `(key, value)` pairs unless `key` is given.
        *combiner: One `Combiner`, or Spark's `create_combiner, merge_value, merge_combiners`.
        **options: Listed below.

    Returns:
        A `Run`. It starts when it is entered with `async with`.

    Example:
        >>> pairs = [("a", 1), ("a", 2), ("a", 4)]
        >>> async with stc.stream(pairs, stc.Sum(), window=stc.CountWindow(2)) as run:
        ...     print([result.value async for result in run])
        [3, 4]
    """
    return Run(plan_of(source, as_combiner(combiner), options))


@overload
async def combine_by_key(  # type: ignore[overload-overlap]
    source: Pairs[K, int], combiner: Sum[None], /, **options: Unpack[Options]
) -> dict[K, int]: ...
@overload
async def combine_by_key(
    source: Pairs[K, N], combiner: Sum[None] | Mean[None], /, **options: Unpack[Options]
) -> dict[K, N]: ...
@overload
async def combine_by_key(
    source: Pairs[K, V], combiner: Combiner[V, Any, R], /, **options: Unpack[Options]
) -> dict[K, R]: ...
@overload
async def combine_by_key(
    source: object, combiner: Combiner[Any, Any, R], /, **options: Unpack[Options]
) -> dict[Any, R]: ...
@overload
async def combine_by_key(
    source: Pairs[K, V],
    create_combiner: Callable[[V], C],
    merge_value: Callable[[C, V], C],
    merge_combiners: Callable[[C, C], C],
    /,
    **options: Unpack[Options],
) -> dict[K, C]: ...
@overload
async def combine_by_key(
    source: object,
    create_combiner: Callable[[Any], C],
    merge_value: Callable[[C, Any], C],
    merge_combiners: Callable[[C, C], C],
    /,
    **options: Unpack[Options],
) -> dict[Any, C]: ...
async def combine_by_key(source: object, /, *combiner: Any, **options: Unpack[Options]) -> dict[Any, Any]:
    """Read the source to its end, and give the combined value of each key.

    Args:
        source: As for `stream`. Records are `(key, value)` pairs unless `key` is given.
        *combiner: One `Combiner`, or Spark's `create_combiner, merge_value, merge_combiners`.
        **options: Listed below. `window`, `emit_every` and `sink` are only for `stream`.

    Returns:
        A dict from each key to its result.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("b", 5), ("a", 2)], stc.Sum())
        {'a': 3, 'b': 5}
    """
    for name in ("window", "emit_every", "sink"):
        if options.get(name) is not None:
            raise OptionError(
                f"{name}= needs stream(); this function gives one value for each key, at the end"
            )
    combined: dict[Any, Any] = {}
    size = direct.direct_size(source, options)
    is_tiny = size is not None and size < direct.FEWEST_TO_TRANSLATE and not options.get("compile")
    plan = plan_of(source, as_combiner(combiner), options, returns_all=True, has_programs=not is_tiny)
    if size is not None:
        for batch in await direct.run_directly(plan):
            batch.put_in(combined)
        return combined
    async with Run[Any, Any](plan) as run:
        async for batch in run.batches():
            batch.put_in(combined)
    return combined


document_options(stream, combine_by_key)

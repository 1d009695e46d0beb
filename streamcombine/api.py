"""The two entry points: `stream` for results as they come, `combine_by_key` for all of them at once."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from streamcombine.combiners.base import Combiner, as_combiner
from streamcombine.errors import OptionError
from streamcombine.plan.options import Options
from streamcombine.plan.plan import plan_of
from streamcombine.runtime.run import Run

K = TypeVar("K")
V = TypeVar("V")
C = TypeVar("C")
R = TypeVar("R")

Pairs: TypeAlias = Mapping[K, V] | Iterable[tuple[K, V]] | AsyncIterable[tuple[K, V]]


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
    """Combine the values of each key, by window if one is given. Use the run in `async with`.

    After the source comes one Combiner, or Spark's three functions in Spark's order.
    """
    return Run(plan_of(source, as_combiner(combiner), options))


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

    After the source comes one Combiner, or Spark's three functions in Spark's order.
    """
    for name in ("window", "emit_every", "sink"):
        if options.get(name) is not None:
            raise OptionError(
                f"{name}= needs stream(); this function gives one value for each key, at the end"
            )
    combined: dict[Any, Any] = {}
    run: Run[Any, Any] = Run(plan_of(source, as_combiner(combiner), options, returns_all=True))
    async with run:
        async for batch in run.batches():
            combined.update(batch.pairs())
    return combined

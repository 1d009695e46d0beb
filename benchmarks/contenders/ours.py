"""streamcombine, through its public API and with its defaults unless a workload says otherwise."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import streamcombine as stc

from ..checking import unique_dict
from ..model import OURS, Contender
from ..references import WindowShape, WindowTotals
from .loops import MEAN_FUNCTIONS, Batches


async def mean(batches: Batches) -> dict[Any, float]:
    return await stc.combine_by_key(stc.from_batches(batches), stc.Mean())


async def mean_by_functions(batches: Batches) -> dict[Any, float]:
    return await stc.combine_by_key(stc.from_batches(batches), stc.Combiner(*MEAN_FUNCTIONS))


async def count_mean_max(key_field: str, value_field: str, batches: Batches) -> dict[Any, dict[str, float]]:
    summary = stc.Multi(count=stc.Count(), mean=stc.Mean(value_field), max=stc.Max(value_field))
    return await stc.combine_by_key(stc.from_batches(batches), summary, key=key_field)


async def to_arrow(run: stc.Run[Any, Any]) -> Any:
    import pyarrow as pa

    return pa.table(await run.collect())


async def arrow_mean(table: Any, **options: Any) -> Any:
    return await to_arrow(stc.stream(table, stc.Mean(), key="key", value="value", **options))


def window_of(shape: WindowShape) -> Any:
    if shape.every is None:
        return stc.Session(shape.size)
    return stc.Tumbling(shape.size) if shape.every == shape.size else stc.Sliding(shape.size, shape.every)


async def windowed(batches: Batches, combiner: Any, shape: WindowShape, **fields: Any) -> list[Any]:
    results: list[Any] = []
    source = stc.from_batches(batches)
    async with stc.stream(source, combiner, window=window_of(shape), max_delay=0, **fields) as run:
        async for batch in run.batches():
            results.extend(batch)
    return results


async def windowed_sum(shape: WindowShape, batches: Batches) -> list[Any]:
    return await windowed(batches, stc.Sum(), shape, key=0, value=1, timestamp=2)


def millis(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def window_totals(results: Iterable[Any]) -> WindowTotals:
    return unique_dict(((result.key, millis(result.window.start)), result.value) for result in results)


MEAN = Contender(OURS, mean)
FUNCTIONS = Contender(OURS, mean_by_functions)

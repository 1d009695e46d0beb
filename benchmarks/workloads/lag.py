"""The host loop's lag beside each built-in combiner, with few keys and with many."""

from functools import partial, reduce
from typing import Any

import numpy as np

import streamcombine as stc

from ..datasets import ARROW_BATCH, SEED, scaled
from ..model import OURS, Contender, Dataset, Target, Workload
from .service import beside_heartbeat

ROWS = 2_000_000
BUILT_INS = {
    "Count": stc.Count(),
    "Sum": stc.Sum("x"),
    "Mean": stc.Mean("x"),
    "Min": stc.Min("word"),
    "Max": stc.Max("word", by="x"),
    "Variance": stc.Variance("x"),
    "StdDev": stc.StdDev("x"),
    "Correlation": stc.Correlation("x", "y"),
    "First": stc.First("word"),
    "Last": stc.Last("x"),
    "Collect": stc.Collect("word"),
    "Distinct": stc.Distinct("word"),
    "Largest": stc.Largest(3, "x"),
    "MostCommon": stc.MostCommon(3, "word"),
    "Quantile": stc.Quantile(0.5, "x"),
    "exact Quantile": stc.Quantile(0.5, "x", exact=True),
    "ApproxDistinct": stc.ApproxDistinct("word"),
}


def table_of(keys: int, scale: float) -> Any:
    import pyarrow as pa

    random, rows = np.random.default_rng(SEED), scaled(ROWS, scale)
    words = pa.array([f"word-{number}" for number in range(10_000)]).take(random.integers(10_000, size=rows))
    columns = {"key": random.integers(keys, size=rows), "word": words}
    columns |= {name: random.integers(102_400, size=rows) / 1024 for name in "xy"}
    return pa.Table.from_batches(pa.table(columns).to_batches(ARROW_BATCH))


def dataset(name: str, keys: int, scale: float) -> Dataset:
    """The answer is the number of results, and that of the first row's key by the combiner's own methods."""
    table, combiner = table_of(keys, scale), BUILT_INS[name]

    def expected() -> dict[str, Any]:
        numbers = table["key"].to_numpy()
        first, *rest = table.filter(numbers == numbers[0]).to_pylist()
        state = reduce(combiner.merge_value, rest, combiner.create_combiner(first))
        return {"results": len(np.unique(numbers)), "first key": combiner.finish(state)}

    return Dataset(len(table), table, expected)


async def read_all(name: str, table: Any) -> dict[str, Any]:
    found, first_key = {"results": 0}, table["key"][0].as_py()
    async with stc.stream(table, BUILT_INS[name], key="key") as run:
        async for result in run:
            found["results"] += 1
            if result.key == first_key:
                found["first key"] = result.value
    return found


def lag_beside_built_ins(size: str, keys: int) -> Workload:
    contenders = [
        Contender(
            f"{OURS}, {name}",
            partial(beside_heartbeat, partial(read_all, name)),
            dataset=partial(dataset, name, keys),
        )
        for name in BUILT_INS
    ]
    return Workload(
        f"loop-lag-{size.lower()}",
        f"A 1 ms heartbeat beside each built-in over Arrow, {size} keys",
        contenders[0].dataset,
        contenders,
        [
            Target("limit", bound, of=contender.name, figure=figure, statistic=statistic)
            for contender in contenders
            for bound, figure, statistic in ((10, "lag_p99_ms", "median"), (50, "lag_max_ms", "max"))
        ],
        needs=("pyarrow",),
        repeats=3,
    )


WORKLOADS = [lag_beside_built_ins("100", 100), lag_beside_built_ins("500k", 500_000)]

"""Python records without windows, against the loops they replace and against PySpark."""

from dataclasses import replace
from functools import partial
from typing import Any

import streamcombine as stc

from ..contenders import loops, ours, spark
from ..contenders.loops import Batches
from ..datasets import FEW_KEYS, MANY_KEYS, Standard
from ..model import OURS, Contender, Workload, speedup

LONG_PREFIX = "https://shop.example/catalogue/garden/furniture/benches/item?id="
OUR_FUNCTIONS = replace(ours.FUNCTIONS, name=f"{OURS}, Python functions")


async def sum_one_by_one(batches: Batches) -> dict[Any, float]:
    return await stc.combine_by_key(loops.one_by_one(batches), stc.Sum())


def mean_race(
    name: str, about: str, recipe: Standard, at_least: float | None = None, **more: Any
) -> Workload:
    targets = [speedup(loops.MEAN, at_least=at_least)]
    return Workload(name, about, recipe.pairs, [ours.MEAN, loops.MEAN], targets, **more)


WORKLOADS = [
    mean_race("mean-1k", "Mean of batched pairs, 1k keys", FEW_KEYS, at_least=4),
    mean_race("mean-1m", "Mean of batched pairs, 1M keys", MANY_KEYS, at_least=8, weigh=True),
    mean_race("mean-zipf", "Mean of batched pairs, 1M Zipf keys", Standard(2_000_000, 1_000_000, zipf=True)),
    mean_race(
        "mean-long-keys", "Mean of batched pairs, 1k URLs as keys", Standard(2_000_000, prefix=LONG_PREFIX)
    ),
    mean_race(
        "mean-fallback",
        "Mean of batched pairs, 1k keys, pure Python",
        FEW_KEYS,
        at_least=0.5,
        environment={"STREAMCOMBINE_NO_EXTENSIONS": "1", "STREAMCOMBINE_REQUIRE_EXTENSIONS": ""},
    ),
    Workload(
        "sum-async",
        "Sum, one record per async for step, 1k keys",
        FEW_KEYS.pairs_to_sum,
        [Contender(OURS, sum_one_by_one), loops.ASYNC_FOR],
        [speedup(loops.ASYNC_FOR, at_least=1.3)],
    ),
    Workload(
        "multi-dicts",
        "Count, mean and max of dict records, 1k keys",
        FEW_KEYS.dicts,
        [
            Contender(OURS, partial(ours.count_mean_max, "user", "ms")),
            Contender(loops.DICT_LOOP, partial(loops.count_mean_max, "user", "ms")),
        ],
        [speedup(loops.DICT_LOOP, at_least=4)],
    ),
    Workload(
        "pyspark",
        "Mean of pairs against combineByKey, 1k keys",
        Standard(1_000_000).pairs,
        [ours.MEAN, OUR_FUNCTIONS, spark.MEAN],
        [speedup(spark.MEAN, at_least=15), speedup(spark.MEAN, at_least=3, of=OUR_FUNCTIONS.name)],
    ),
]

"""Jobs under a memory limit. Results are reduced to a few totals as they arrive, and those are checked."""

from functools import partial
from typing import Any

import numpy as np

import streamcombine as stc

from ..datasets import KEY_PREFIX, SEED, arrow_table, scaled
from ..model import OURS, Contender, Dataset, Observed, Target, Workload

UNLIMITED = f"{OURS}, no limit"


def checksum(keys: np.ndarray, values: np.ndarray) -> int:
    """Ties each value to its key, and adds up over batches in any order."""
    return int(((keys + 1) * values.astype(np.int64)).sum())


def table_of(keys: np.ndarray, has_text_keys: bool = False, times: np.ndarray | None = None) -> Dataset:
    import pyarrow as pa
    import pyarrow.compute as pc

    values = np.random.default_rng(SEED).integers(1, 1000, len(keys)).astype(float)
    totals = {"results": len(keys), "checksum": checksum(keys, values)}
    texts = has_text_keys and pc.binary_join_element_wise(KEY_PREFIX, pa.array(keys).cast(pa.string()), "")
    table = arrow_table(texts or keys, values)
    return Dataset(
        len(keys), table if times is None else table.append_column("time", [times]), lambda: totals
    )


def keys_once_each(count: int, has_text_keys: bool, scale: float) -> Dataset:
    return table_of(np.random.default_rng(SEED).permutation(scaled(count, scale)), has_text_keys)


def timed_keys(scale: float) -> Dataset:
    keys = np.arange(scaled(3_000_000, scale))
    return table_of(keys, times=keys / 1000)


def small_windows(scale: float) -> Dataset:
    places = np.arange(10 * scaled(5000, scale))
    return table_of(places % 10, times=places // 10)


async def mean(table: Any, **options: Any) -> Observed:
    import pyarrow as pa
    import pyarrow.compute as pc

    totals = {"results": 0, "checksum": 0}
    async with stc.stream(table, stc.Mean(), key="key", value="value", **options) as run:
        async for batch in run.batches():
            keys, values = map(pa.table(batch).column, ("key", "value"))
            if not pa.types.is_integer(keys.type):
                keys = pc.utf8_slice_codeunits(keys, len(KEY_PREFIX)).cast(pa.int64())
            totals["results"] += len(keys)
            totals["checksum"] += checksum(keys.to_numpy(), values.to_numpy())
    return Observed(totals, {"spilled_mb": run.stats.spilled_bytes / 1e6})


async def mean_by_second(table: Any, **options: Any) -> dict[str, int]:
    """Reads results one by one, since making a table of each small window would take most of the time."""
    run = stc.stream(
        table, stc.Mean(), key="key", value="value", timestamp="time", window=stc.Tumbling(1), **options
    )
    async with run:
        terms = [(result.key + 1) * int(result.value) async for result in run]
    return {"results": len(terms), "checksum": sum(terms)}


def many_keys(name: str, kind: str) -> Workload:
    return Workload(
        name,
        f"Mean of 10M {kind} keys from Arrow, under a memory limit of 100 MB",
        partial(keys_once_each, 10_000_000, kind == "text"),
        [Contender(OURS, partial(mean, memory_limit="100MB")), Contender(UNLIMITED, mean)],
        [Target("limit", 130, figure="peak_mb", statistic="max"), Target("ratio", 3, against=(UNLIMITED,))],
        needs=("pyarrow",),
        repeats=2,
        isolated=True,
    )


WITH_MORE_STATE = {
    OURS: {},
    f"{OURS}, emit_every": {"emit_every": "1h"},
    f"{OURS}, sessions": {"window": stc.Session("1h"), "timestamp": "time", "max_delay": 0},
}

WORKLOADS = [
    many_keys("spill", "integer"),
    many_keys("spill-text", "text"),
    Workload(
        "spill-tight",
        "Mean of 3M keys under a memory limit of 10 MB: plain, with emit_every, and as sessions",
        timed_keys,
        [
            Contender(name, partial(mean, memory_limit="10MB", **more))
            for name, more in WITH_MORE_STATE.items()
        ],
        [Target("limit", 45, of=name, figure="peak_mb", statistic="max") for name in WITH_MORE_STATE],
        needs=("pyarrow",),
        repeats=1,
        isolated=True,
    ),
    Workload(
        "spill-small",
        "5,000 open windows of 10 keys, under a memory limit of 5 MB",
        small_windows,
        [Contender(OURS, partial(mean_by_second, memory_limit="5MB")), Contender(UNLIMITED, mean_by_second)],
        [Target("ratio", 3, against=(UNLIMITED,))],
        needs=("pyarrow",),
    ),
]

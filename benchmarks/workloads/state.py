"""Memory: the size of the state, and that it stays flat on an endless stream.

Keeping these results would outweigh the state. The long runs reduce them to a few totals as they arrive, and
those are checked.
"""

import asyncio
from collections.abc import Iterator
from functools import partial
from itertools import repeat

import numpy as np

import streamcombine as stc

from ..contenders import loops, ours
from ..datasets import BATCH, KEY_PREFIX, START_MS, scaled
from ..memory import resident_mb
from ..model import OURS, Contender, Dataset, Observed, Target, Workload
from ..references import WindowShape

RECORDS_PER_KEY = 25
# What counts as flat: allocators wander by a few MB, while 8 bytes leaked per key would show.
FLAT_MB = 10
STALL_SECONDS = 1.0


def distinct_keys(scale: float) -> Dataset:
    keys = scaled(1_000_000, scale)
    return Dataset(keys, keys, lambda: {f"{KEY_PREFIX}{code}": code / 2 for code in range(keys)})


def weighing_source(keys: int, figures: dict[str, float]) -> Iterator[list[tuple[str, float]]]:
    """Makes records on demand, so that whoever keeps a key pays for it. Weighs before any result exists."""
    before = resident_mb()
    for start in range(0, keys, BATCH):
        yield [(f"{KEY_PREFIX}{code}", code / 2) for code in range(start, min(start + BATCH, keys))]
    figures["state_mb"] = resident_mb() - before


async def our_state(keys: int) -> Observed:
    figures: dict[str, float] = {}
    return Observed(await ours.mean(weighing_source(keys, figures)), figures)


def loop_state(keys: int) -> Observed:
    figures: dict[str, float] = {}
    return Observed(loops.mean(weighing_source(keys, figures)), figures)


def ever_new_keys(records: int, shape: WindowShape, scale: float) -> Dataset:
    """Each key has a burst of records, which no window boundary divides, and never comes again."""
    keys = scaled(records // RECORDS_PER_KEY, scale)
    windows_per_key = round(shape.size / shape.every) if shape.every else 1
    totals = {
        "results": keys * windows_per_key,
        "weighted_sum": keys * (keys + 1) // 2 * RECORDS_PER_KEY * windows_per_key,
    }
    return Dataset(keys * RECORDS_PER_KEY, keys * RECORDS_PER_KEY, lambda: totals)


def bursts(records: int, levels: list[float]) -> Iterator[list[tuple[int, int, int]]]:
    """Gives (key, 1, epoch ms), and notes the memory in use now and then."""
    for start in range(0, records, BATCH):
        if start % (16 * BATCH) == 0:
            levels.append(resident_mb())
        stop = min(start + BATCH, records)
        keys = (np.arange(start, stop) // RECORDS_PER_KEY + 1).tolist()
        yield list(zip(keys, repeat(1), range(START_MS + start, START_MS + stop)))


async def growth_while_stalled() -> float:
    await asyncio.sleep(STALL_SECONDS / 2)  # The bounded buffers may fill first.
    before = resident_mb()
    await asyncio.sleep(STALL_SECONDS)
    return resident_mb() - before


async def endless_run(shape: WindowShape, stall: bool, records: int) -> Observed:
    levels: list[float] = []
    figures: dict[str, float] = {}
    results = weighted_sum = 0
    source = stc.from_batches(bursts(records, levels))
    fields = {"key": 0, "value": 1, "timestamp": 2, "timestamp_unit": "ms"}
    async with stc.stream(source, stc.Sum(), window=ours.window_of(shape), max_delay=0, **fields) as run:
        async for batch in run.batches():
            if stall and not figures:
                figures["stalled_growth_mb"] = await growth_while_stalled()
            results += len(batch)
            weighted_sum += sum(result.key * result.value for result in batch)
    first_fifth = levels[: len(levels) // 5 + 1]
    figures["drift_mb"] = max(levels) - max(first_fifth)
    return Observed({"results": results, "weighted_sum": weighted_sum}, figures)


def flat_memory(name: str, about: str, shape: WindowShape, stall: bool = False) -> Workload:
    return Workload(
        f"flat-{name}",
        f"Memory with ever-new keys, {about}",
        partial(ever_new_keys, 20_000_000 if stall else 50_000_000, shape),
        [Contender(OURS, partial(endless_run, shape, stall))],
        [Target("limit", FLAT_MB, figure="stalled_growth_mb" if stall else "drift_mb")],
        repeats=1,
        isolated=True,
    )


WORKLOADS = [
    Workload(
        "state-1m",
        "The state of a Mean over 1M keys, before there are results",
        distinct_keys,
        [Contender(OURS, our_state), Contender(loops.DICT_LOOP, loop_state)],
        [Target("ratio", 0.5, against=(loops.DICT_LOOP,), figure="state_mb")],
        repeats=1,
        isolated=True,
    ),
    flat_memory("tumbling", "tumbling windows", WindowShape(60, every=60)),
    flat_memory("sliding", "sliding windows", WindowShape(60, every=30)),
    flat_memory("session", "sessions", WindowShape(2)),
    flat_memory("stalled", "while the consumer stalls", WindowShape(60, every=60), stall=True),
]

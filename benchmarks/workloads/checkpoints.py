"""What checkpoints cost with a million open keys."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import streamcombine as stc

from ..checking import unique_dict
from ..contenders.loops import Batches
from ..datasets import MANY_KEYS, scaled
from ..model import OURS, Contender, Dataset, Observed, Target, Workload
from .service import beside_heartbeat

# Enough passes over the input for several saves at the default interval. They leave each mean as it is.
PASSES = 100
UNSAVED = f"{OURS}, no checkpoint"


async def means_of(run: stc.Run) -> Any:
    keys, means = [], []
    async for batch in run.batches():
        columns = batch.columns()
        keys += columns["key"]
        means += columns["value"]
    return zip(keys, means, strict=True)


async def save_and_restore(batches: Batches) -> tuple[Any, dict[str, float]]:
    """Reads the input once, and again while it saves. The pause is the longest gap between two reads."""
    reads: list[float] = []
    is_full, has_read_all = asyncio.Event(), asyncio.Event()

    async def twice() -> AsyncIterator[list[Any]]:
        for batch in batches:
            yield batch
        is_full.set()
        for batch in batches:
            reads.append(time.perf_counter())
            yield batch
        reads.append(time.perf_counter())
        has_read_all.set()
        await asyncio.Event().wait()

    with TemporaryDirectory(dir=Path.cwd()) as directory:
        async with stc.stream(stc.from_batches(twice()), stc.Mean(), checkpoint=directory) as run:
            await is_full.wait()
            await run.checkpoint()
            await has_read_all.wait()
        figures = {"pause_s": max(later - earlier for earlier, later in pairwise(reads))}
        began = time.perf_counter()
        async with stc.stream(stc.Inlet(), stc.Mean(), checkpoint=directory) as run:
            await run.snapshot(keys=[])  # returns once all the state has reached its table
            figures["restore_s"] = time.perf_counter() - began
            await run.drain()
            return await means_of(run), figures


async def observed_save(batches: Batches) -> Observed:
    observed = await beside_heartbeat(save_and_restore, batches)
    means, figures = observed.answer
    return Observed(means, {**figures, **observed.figures})


def many_passes(scale: float) -> Dataset:
    dataset, passes = MANY_KEYS.pairs(scale), scaled(PASSES, scale)
    return replace(dataset, records=dataset.records * passes, data=dataset.data * passes)


async def long_run(saves: bool, batches: Batches) -> Any:
    with TemporaryDirectory(dir=Path.cwd()) as directory:
        checkpoint = directory if saves else None
        async with stc.stream(stc.from_batches(batches), stc.Mean(), checkpoint=checkpoint) as run:
            return await means_of(run)


WORKLOADS = [
    Workload(
        "checkpoint",
        "Saving and restoring a Mean of 1M keys, beside a 1 ms heartbeat",
        MANY_KEYS.pairs,
        [Contender(OURS, observed_save, unique_dict)],
        [
            Target("limit", 0.5, figure="pause_s", statistic="max"),
            Target("limit", 1, figure="restore_s", statistic="max"),
            Target("limit", 10, figure="lag_p99_ms"),
            Target("limit", 50, figure="lag_max_ms", statistic="max"),
        ],
        repeats=3,
    ),
    Workload(
        "checkpoint-rate",
        "A long Mean of 1M keys, saved at the default interval",
        many_passes,
        [
            Contender(OURS, partial(long_run, True), unique_dict),
            Contender(UNSAVED, partial(long_run, False), unique_dict),
        ],
        [Target("speedup", 0.95, against=(UNSAVED,))],
    ),
]

"""How the work grows and divides: more processes, map-side combining, more records and more keys."""

import timeit
from dataclasses import replace
from functools import partial
from typing import Any

import streamcombine as stc

from ..checking import unique_dict
from ..contenders import ours
from ..contenders.loops import Batches
from ..datasets import FEW_KEYS, MANY_KEYS, Standard
from ..model import CORES, OURS, Contender, Dataset, Observed, Target, Workload, speedup

SECONDS_PER_RECORD = 20e-6
NOT_COMBINING = f"{OURS}, map_side_combine=False"


def pairs_and_effort(scale: float) -> Dataset:
    """Adds how many numbers this machine sums in the time that a record should cost.

    A function that waited on the clock instead would speed up without a second core.
    """
    trial_effort, calls = 1000, 100
    seconds = min(timeit.repeat(lambda: sum(range(trial_effort)), number=calls, repeat=20)) / calls
    dataset = Standard(200_000).pairs_to_sum(scale)
    return replace(dataset, data=(dataset.data, round(trial_effort * SECONDS_PER_RECORD / seconds)))


async def costly_sum(executor: str, workers: int, data: tuple[Batches, int]) -> dict[Any, float]:
    batches, effort = data

    # Local functions travel by value, so a worker's start-up does not include importing the benchmarks.
    def costly(value: float) -> float:
        sum(range(effort))
        return value

    return await stc.combine_by_key(
        stc.from_batches(batches),
        costly,
        lambda total, value: total + costly(value),
        lambda left, right: left + right,
        workers=workers,
        executor=executor,
    )


async def shuffled_mean(map_side_combine: bool, batches: Batches) -> Observed:
    placement = {"workers": CORES, "executor": "process", "map_side_combine": map_side_combine}
    async with stc.stream(stc.from_batches(batches), stc.Mean(), **placement) as run:
        means = [(result.key, result.value) async for batch in run.batches() for result in batch]
    stats = run.stats
    return Observed(
        means, {"shuffled_records": stats.shuffled_records, "shuffled_bytes": stats.shuffled_bytes}
    )


def shuffle(distribution: str, recipe: Standard) -> Workload:
    return Workload(
        f"shuffle-{distribution.lower()}",
        f"What two processes shuffle with and without map-side combining, 100k {distribution} keys",
        recipe.pairs,
        [
            Contender(OURS, partial(shuffled_mean, True), unique_dict, out_of_process=True),
            Contender(NOT_COMBINING, partial(shuffled_mean, False), unique_dict, out_of_process=True),
        ],
        [
            Target("ratio", against=(NOT_COMBINING,), figure=figure)
            for figure in ("shuffled_records", "shuffled_bytes")
        ],
        repeats=1,
    )


def tenfold(what: str, whole: Standard, tenth: Standard, at_most: float | None = None) -> Workload:
    smaller = replace(ours.MEAN, name=f"{OURS}, a tenth of the {what}", dataset=tenth.pairs)
    return Workload(
        f"tenfold-{what}",
        f"The time of a Mean with ten times the {what}",
        whole.pairs,
        [ours.MEAN, smaller],
        [Target("ratio", at_most, against=(smaller.name,))],
    )


ONE_PROCESS = Contender(f"{OURS}, 1 process", partial(costly_sum, "process", 1), out_of_process=True)
TWO_PROCESSES = Contender(f"{OURS}, 2 processes", partial(costly_sum, "process", 2), out_of_process=True)
ONE_THREAD = Contender(f"{OURS}, 1 thread", partial(costly_sum, "thread", 1))
TWO_THREADS = Contender(f"{OURS}, 2 threads", partial(costly_sum, "thread", 2))

WORKLOADS = [
    Workload(
        "processes",
        "Python functions that cost 20 microseconds a record, start-up included",
        pairs_and_effort,
        [TWO_PROCESSES, ONE_PROCESS],
        [speedup(ONE_PROCESS, at_least=1.6, of=TWO_PROCESSES.name)],
    ),
    Workload(
        "threads",
        "The same functions on threads, which help only on free-threaded Python",
        pairs_and_effort,
        [TWO_THREADS, ONE_THREAD],
        [speedup(ONE_THREAD, of=TWO_THREADS.name)],
    ),
    shuffle("uniform", Standard(1_000_000, 100_000)),
    shuffle("Zipf", Standard(1_000_000, 100_000, zipf=True)),
    tenfold("records", FEW_KEYS, Standard(400_000), at_most=11),
    tenfold("keys", MANY_KEYS, Standard(keys=100_000)),
]

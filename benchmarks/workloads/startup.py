"""What a job costs before any work: in a fresh interpreter, in each small call, and while it is idle."""

import asyncio
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import streamcombine as stc

from ..datasets import scaled
from ..model import OURS, Contender, Dataset, Observed, Target, Workload

IDLE_RUNS, IDLE_SECONDS = 1000, 30  # long enough for each run to wake twice
SCRIPT = """
from time import perf_counter
began = perf_counter()
import streamcombine as stc
totals = stc.run_sync(stc.combine_by_key([("a", 3), ("a", 4)], stc.Sum()))
print(perf_counter() - began, totals["a"])
"""


def start_afresh(script: str) -> Observed:
    answered, total = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    return Observed({"a": total}, {"first_answer_ms": 1000 * answered})


async def call_often(calls: int) -> Observed:
    total, began = 0, time.perf_counter()
    for number in range(calls):
        total += (await stc.combine_by_key([("a", number), ("a", 1)], stc.Sum()))["a"]
    return Observed({"total": total}, {"call_ms": 1000 * (time.perf_counter() - began) / calls})


def small_calls(scale: float) -> Dataset:
    calls = scaled(2000, scale)
    return Dataset(2 * calls, calls, lambda: {"total": calls * (calls + 1) // 2})


async def stay_idle(runs: int) -> Observed:
    results: list[stc.Result[str, int]] = []
    async with AsyncExitStack() as entered:
        for _ in range(runs):
            run = stc.stream(inlet := stc.Inlet(), stc.Sum(), window=stc.Tumbling("1h"), sink=results.extend)
            await entered.enter_async_context(run)
            await inlet.send(("a", 1))
        await asyncio.sleep(1)
        began, seconds = time.process_time(), IDLE_SECONDS * runs / IDLE_RUNS
        await asyncio.sleep(seconds)
        busy = (time.process_time() - began) / seconds
    return Observed({"total": sum(result.value for result in results)}, {"percent_of_a_core": 100 * busy})


def idle_runs(scale: float) -> Dataset:
    runs = scaled(IDLE_RUNS, scale)
    return Dataset(runs, runs, lambda: {"total": runs})


WORKLOADS = [
    Workload(
        "first-answer",
        "From before the import to the answer of a first small job, in a fresh interpreter",
        lambda scale: Dataset(2, SCRIPT, lambda: {"a": 7}),
        [Contender(OURS, start_afresh, out_of_process=True)],
        [Target("limit", figure="first_answer_ms")],
    ),
    Workload(
        "small-call",
        "One call with two records",
        small_calls,
        [Contender(OURS, call_often)],
        [Target("limit", 0.2, figure="call_ms")],
        repeats=9,
    ),
    Workload(
        "idle",
        "1,000 runs that wait for the end of an hourly window",
        idle_runs,
        [Contender(OURS, stay_idle)],
        [Target("limit", 2, figure="percent_of_a_core")],
        repeats=1,
    ),
]

"""Life inside an async service: the host loop's lag, the delay of a result, and pushing records in."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import streamcombine as stc

from ..checking import unique_dict
from ..contenders import loops, ours
from ..contenders.loops import Batches
from ..datasets import MANY_KEYS, START_MS, Standard
from ..model import OURS, Contender, Dataset, Observed, Target, Workload, speedup
from ..references import WindowShape, window_totals

BEAT_SECONDS = 0.001
RECORDS_PER_MS = 100
WINDOW_MS = 50
PACED = Standard(500_000)
PACED_WINDOW = WindowShape(WINDOW_MS / 1000, every=WINDOW_MS / 1000)
OURS_STREAMED = f"{OURS}, stream"


def tail_figures(name: str, seconds: Iterable[float]) -> dict[str, float]:
    millis = np.fromiter(seconds, float) * 1000
    p99 = np.percentile(millis, 99, method="higher")
    return {f"{name}_p99_ms": float(p99), f"{name}_max_ms": float(millis.max())}


async def beside_heartbeat(work: Callable[[Any], Awaitable[Any]], data: Any) -> Observed:
    lags: list[float] = []
    working = True

    async def beat() -> None:
        while working:
            due = time.perf_counter() + BEAT_SECONDS
            await asyncio.sleep(BEAT_SECONDS)
            lags.append(max(0.0, time.perf_counter() - due))

    heartbeat = asyncio.create_task(beat())
    await asyncio.sleep(0)
    try:
        answer = await work(data)
    finally:
        # The pending beat is awaited, not cancelled: it has seen the work's last step.
        working = False
        await heartbeat
    return Observed(answer, tail_figures("lag", lags))


async def streamed_mean(batches: Batches) -> Iterable[tuple[Any, float]]:
    # Keeping the Results, or growing a dict, would add pauses of the consumer's own.
    keys, means = [], []
    async with stc.stream(stc.from_batches(batches), stc.Mean()) as run:
        async for result in run:
            keys.append(result.key)
            means.append(result.value)
    return zip(keys, means, strict=True)


async def inlet_sum(batches: Batches) -> dict[Any, float]:
    inlet = stc.Inlet()

    async def produce() -> None:
        for batch in batches:
            for record in batch:
                await inlet.send(record)
        inlet.close()

    sums, _ = await asyncio.gather(stc.combine_by_key(inlet, stc.Sum()), produce())
    return sums


def paced_records(scale: float) -> Dataset:
    """A list of records for each millisecond, and enough of them to close a window at any scale."""
    codes, values = PACED.columns(max(scale, 2 * WINDOW_MS * RECORDS_PER_MS / PACED.records))
    millis = START_MS + np.arange(len(codes)) // RECORDS_PER_MS
    records = list(zip(map(PACED.key_of, codes.tolist()), values.tolist(), millis.tolist(), strict=True))
    ticks = [records[start : start + RECORDS_PER_MS] for start in range(0, len(records), RECORDS_PER_MS)]
    return Dataset(
        len(records), ticks, partial(window_totals, codes, values, millis, PACED_WINDOW, PACED.key_of)
    )


async def close_latency(ticks: Batches) -> Observed:
    """Times each result from the sending of the record that closed its window."""
    inlet = stc.Inlet()
    sent_at: dict[int, float] = {}

    async def produce() -> None:
        began = time.perf_counter()
        for tick, records in enumerate(ticks):
            await asyncio.sleep(max(0.0, began + tick / 1000 - time.perf_counter()))
            sent_at[START_MS + tick] = time.perf_counter()
            for record in records:
                await inlet.send(record)
        inlet.close()

    keys, sums, windows, arrivals = [], [], [], []
    fields = {"key": 0, "value": 1, "timestamp": 2, "timestamp_unit": "ms"}
    async with stc.stream(
        inlet, stc.Sum(), window=ours.window_of(PACED_WINDOW), max_delay=0, **fields
    ) as run:
        producer = asyncio.create_task(produce())
        async for result in run:
            arrivals.append(time.perf_counter())
            keys.append(result.key)
            sums.append(result.value)
            windows.append(result.window)
        await producer

    starts = [ours.millis(window.start) for window in windows]
    # The last window is closed by the end of input, not by a record.
    delays = (
        arrival - sent_at[start + WINDOW_MS]
        for start, arrival in zip(starts, arrivals, strict=True)
        if start + WINDOW_MS in sent_at
    )
    return Observed(zip(zip(keys, starts, strict=True), sums, strict=True), tail_figures("latency", delays))


WORKLOADS = [
    Workload(
        "loop-lag",
        "A 1 ms heartbeat beside a Mean of 1M keys whose source never suspends",
        MANY_KEYS.pairs,
        [
            Contender(OURS, partial(beside_heartbeat, ours.mean)),
            Contender(OURS_STREAMED, partial(beside_heartbeat, streamed_mean), unique_dict),
        ],
        [
            target
            for name in (OURS, OURS_STREAMED)
            for target in (
                Target("limit", 10, of=name, figure="lag_p99_ms"),
                Target("limit", 50, of=name, figure="lag_max_ms", statistic="max"),
            )
        ],
        repeats=3,
    ),
    Workload(
        "close-latency",
        "From the record that closes a window to its result, 100k records a second, 1k keys",
        paced_records,
        [Contender(OURS, close_latency, unique_dict)],
        [Target("limit", 10, figure="latency_p99_ms")],
        repeats=1,
    ),
    Workload(
        "inlet",
        "Sum, one await per record sent, 1k keys",
        Standard(1_000_000).pairs_to_sum,
        [Contender(OURS, inlet_sum), loops.QUEUE],
        [speedup(loops.QUEUE, at_least=2)],
    ),
]

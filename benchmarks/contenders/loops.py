"""What a Python programmer writes without a library."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any

from ..model import Contender

Batches = Iterable[list[Any]]
SumAndCount = tuple[float, int]

QUEUE_SIZE = 4096


def create_combiner(value: float) -> SumAndCount:
    return value, 1


def merge_value(combiner: SumAndCount, value: float) -> SumAndCount:
    return combiner[0] + value, combiner[1] + 1


def merge_combiners(left: SumAndCount, right: SumAndCount) -> SumAndCount:
    return left[0] + right[0], left[1] + right[1]


def finish(combiner: SumAndCount) -> float:
    return combiner[0] / combiner[1]


MEAN_FUNCTIONS = (create_combiner, merge_value, merge_combiners, finish)


def mean(batches: Batches) -> dict[Any, float]:
    states: dict[Any, list[Any]] = {}
    for batch in batches:
        for key, value in batch:
            state = states.get(key)
            if state is None:
                states[key] = [value, 1]
            else:
                state[0] += value
                state[1] += 1
    return {key: total / count for key, (total, count) in states.items()}


def mean_by_functions(batches: Batches) -> dict[Any, float]:
    combiners: dict[Any, SumAndCount] = {}
    for batch in batches:
        for key, value in batch:
            combiner = combiners.get(key)
            combiners[key] = create_combiner(value) if combiner is None else merge_value(combiner, value)
    return {key: finish(combiner) for key, combiner in combiners.items()}


def count_mean_max(key_field: str, value_field: str, batches: Batches) -> dict[Any, dict[str, float]]:
    states: dict[Any, list[Any]] = {}
    for batch in batches:
        for record in batch:
            key, value = record[key_field], record[value_field]
            state = states.get(key)
            if state is None:
                states[key] = [1, value, value]
            else:
                state[0] += 1
                state[1] += value
                if value > state[2]:
                    state[2] = value
    return {
        key: {"count": count, "mean": total / count, "max": highest}
        for key, (count, total, highest) in states.items()
    }


def tumbling_sum(size: float, batches: Batches) -> list[tuple[Any, float, float]]:
    """Gives (key, window start, sum). Like streamcombine, it is right for records in any order."""
    sums: defaultdict[tuple[Any, float], float] = defaultdict(float)
    for batch in batches:
        for key, value, seconds in batch:
            sums[key, seconds // size] += value
    return [(key, number * size, total) for (key, number), total in sums.items()]


def tumbling_sum_in_order(size: float, batches: Batches) -> list[tuple[Any, float, float]]:
    """The same for records that are known to be in time order, so that one window is open at a time."""
    results: list[tuple[Any, float, float]] = []
    sums: defaultdict[Any, float] = defaultdict(float)
    start = end = float("-inf")
    for batch in batches:
        for key, value, seconds in batch:
            if seconds >= end:
                results += [(closed, start, total) for closed, total in sums.items()]
                sums.clear()
                start = seconds // size * size
                end = start + size
            sums[key] += value
    return results + [(key, start, total) for key, total in sums.items()]


async def one_by_one(batches: Batches) -> AsyncIterator[Any]:
    for batch in batches:
        for record in batch:
            yield record


async def async_for_sum(batches: Batches) -> dict[Any, float]:
    sums: defaultdict[Any, float] = defaultdict(float)
    async for key, value in one_by_one(batches):
        sums[key] += value
    return sums


async def queue_sum(batches: Batches) -> dict[Any, float]:
    queue: asyncio.Queue[Any] = asyncio.Queue(QUEUE_SIZE)

    async def produce() -> None:
        for batch in batches:
            for record in batch:
                await queue.put(record)
        await queue.put(None)

    producer = asyncio.create_task(produce())
    sums: defaultdict[Any, float] = defaultdict(float)
    while (record := await queue.get()) is not None:
        key, value = record
        sums[key] += value
    await producer
    return sums


DICT_LOOP = "dict loop"
MEAN = Contender(DICT_LOOP, mean)
FUNCTIONS = Contender("loop calling the functions", mean_by_functions)
ASYNC_FOR = Contender("async for into a dict", async_for_sum)
QUEUE = Contender("asyncio.Queue into a dict", queue_sum)

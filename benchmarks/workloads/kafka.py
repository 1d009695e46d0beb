"""Reading Kafka: its speed, and the cost of many partitions. The broker is a mock, in another process."""

import asyncio
import json
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import streamcombine as stc
from streamcombine.connectors import kafka_source

from ..contenders import ours
from ..datasets import KEY_PREFIX, SEED, START_MS, scaled
from ..mock_kafka import Cluster
from ..model import OURS, Contender, Dataset, Observed, Target, Workload, speedup

JSON_LOOP, BARE_READING = "confluent-kafka, json.loads", "confluent-kafka, reading only"
TOPIC, MINUTE_MS, SHOPS, IDLE_SECONDS = "orders", 60_000, 1000, 10
FIELDS: dict[str, Any] = {"key": "shop", "timestamp": "at", "timestamp_unit": "ms", "max_delay": "5s"}


def orders(count: int) -> Iterator[dict[str, Any]]:
    """A millisecond apart."""
    chance = np.random.default_rng(SEED)
    shops, cents = chance.integers(SHOPS, size=count).tolist(), chance.integers(9999, size=count).tolist()
    for number, (shop, price) in enumerate(zip(shops, cents, strict=True)):
        yield {
            "id": number,
            "shop": f"{KEY_PREFIX}{shop}",
            "cents": price,
            "at": START_MS + number,
            "paid": True,
        }


def totals_of(count: int) -> dict[tuple[str, int], int]:
    totals: Counter[tuple[str, int]] = Counter()
    for order in orders(count):
        totals[order["shop"], order["at"] - order["at"] % MINUTE_MS] += order["cents"]
    return dict(totals)


def topic_of(count: int, partitions: int, scale: float) -> Dataset:
    count = scaled(count, scale)
    return Dataset(count, (count, partitions), partial(totals_of, count))


def serve(count: int, partitions: int, caller: Connection) -> None:
    """The mock keeps 5 MB of each partition."""
    with closing(Cluster()) as cluster:
        cluster.create(TOPIC, partitions)
        messages = list(map(json.dumps, orders(count)))
        for partition in range(partitions):
            cluster.send(TOPIC, messages[partition::partitions], partition)
        caller.send((cluster.servers, cluster.config))
        caller.recv()


_brokers: dict[tuple[int, int], dict[str, Any]] = {}


@contextmanager
def with_broker(size: tuple[int, int]) -> Iterator[dict[str, Any]]:
    """The contenders of a race share one."""
    if size in _brokers:
        yield _brokers[size]
        return
    here, there = multiprocessing.Pipe()
    (broker := multiprocessing.get_context("spawn").Process(target=serve, args=(*size, there))).start()
    there.close()
    try:
        servers, config = here.recv()
        _brokers[size] = {"servers": servers, "config": config, "size": size}
        yield _brokers[size]
    finally:
        _brokers.pop(size, None)
        broker.kill()
        broker.join()


def our_run(broker: dict[str, Any], follow: bool, results: list[Any]) -> stc.Run[Any, Any]:
    source = kafka_source(TOPIC, servers=broker["servers"], config=broker["config"], follow=follow)
    window = stc.Tumbling("1m")
    return stc.stream(
        source, stc.Sum("cents"), window=window, sink=results.extend, idle_timeout="1m", **FIELDS
    )


def by_shop_and_minute(results: list[Any]) -> dict[tuple[str, int], int]:
    return {(result.key, ours.millis(result.window.start)): result.value for result in results}


async def our_totals(broker: dict[str, Any]) -> list[Any]:
    async with our_run(broker, False, results := []) as run:
        await run.wait()
    return results


def fetched(broker: dict[str, Any]) -> Iterator[list[Any]]:
    """With the one setting without which a full queue stops the fetching for a second at a time."""
    from confluent_kafka import Consumer, TopicPartition

    left, partitions = broker["size"]
    settings = {"bootstrap.servers": broker["servers"], "group.id": "race", "enable.auto.commit": False}
    with closing(Consumer(settings | broker["config"] | {"fetch.queue.backoff.ms": 10})) as consumer:
        consumer.assign([TopicPartition(TOPIC, number, 0) for number in range(partitions)])
        while left:
            left -= len(messages := consumer.consume(min(left, 8192), 1))
            yield messages


def loop_totals(broker: dict[str, Any]) -> dict[tuple[str, int], int]:
    totals: dict[tuple[str, int], int] = {}
    for messages in fetched(broker):
        for message in messages:
            order = json.loads(message.value())
            key = order["shop"], order["at"] - order["at"] % MINUTE_MS
            totals[key] = totals.get(key, 0) + order["cents"]
    return totals


def only_read(broker: dict[str, Any]) -> dict[str, int]:
    return {"messages": sum(map(len, fetched(broker)))}


def only_counted(count: int, partitions: int, scale: float) -> Dataset:
    count = scaled(count, scale)
    return Dataset(count, (count, partitions), lambda: {"messages": count})


async def stay_idle(broker: dict[str, Any]) -> Observed:
    import psutil

    process = psutil.Process()
    async with our_run(broker, True, results := []) as run:
        await run.catch_up()
        began = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        busy = (time.process_time() - began) / IDLE_SECONDS
        figures = {
            "percent_of_a_core": 100 * busy,
            "threads": process.num_threads(),
            "descriptors": process.num_fds(),
        }
    return Observed(results, figures)


def reading_race(partitions: int) -> Workload:
    size = 1_000_000, partitions
    return Workload(
        f"kafka-{partitions}",
        f"JSON messages in {partitions} partitions to a sum for each minute, 1k keys",
        partial(topic_of, *size),
        [
            Contender(OURS, our_totals, by_shop_and_minute, with_broker),
            Contender(JSON_LOOP, loop_totals, setup=with_broker),
            Contender(BARE_READING, only_read, setup=with_broker, dataset=partial(only_counted, *size)),
        ],
        [speedup(JSON_LOOP, at_least=3), speedup(BARE_READING)],
        needs=("confluent_kafka",),
    )


WORKLOADS = [
    reading_race(32),
    reading_race(200),
    Workload(
        "kafka-idle",
        "The whole process, while it follows 200 quiet partitions",
        partial(topic_of, 10_000, 200),
        [Contender(OURS, stay_idle, by_shop_and_minute, with_broker)],
        [
            Target("limit", 30, figure="threads"),
            Target("limit", 100, figure="descriptors"),
            Target("limit", 5, figure="percent_of_a_core"),
        ],
        needs=("confluent_kafka", "psutil"),
        repeats=1,
    ),
]

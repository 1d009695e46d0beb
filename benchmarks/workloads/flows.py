"""A service on one input: counting as it is asked, acknowledging durably, several views, and duplicates."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import streamcombine as stc
from streamcombine.connectors import read_jsonl

from ..datasets import BATCH, KEY_PREFIX, SEED, START_MS, scaled
from ..file_data import FAILING, order_views
from ..memory import resident_mb
from ..model import OURS, Contender, Dataset, Observed, Target, Workload, speedup
from ..servers import redis_socket
from .state import FLAT_MB

REDIS, SQLITE, THREE_RUNS = "redis.asyncio INCR", "SQLite upsert", f"{OURS}, three runs"
USERS, SLICES, SENDERS = 1000, 300, 100
PER_CALL = "call_us"


def keys_drawn(count: int, keys: int) -> list[str]:
    return [f"{KEY_PREFIX}{code}" for code in np.random.default_rng(SEED).integers(keys, size=count).tolist()]


@contextmanager
def timing(calls: int, figures: dict[str, float]) -> Iterator[None]:
    """Each race first fills its state, which is no part of the figure."""
    began = time.perf_counter()
    yield
    figures[PER_CALL] = (time.perf_counter() - began) / calls * 1e6


# One count for each request


def requests(scale: float) -> Dataset:
    """The answer is the count that each request is told, less its user's count at the start."""
    users = keys_drawn(scaled(20_000, scale), USERS)

    def expected() -> dict[int, int]:
        counts: Counter[str] = Counter()
        return {at: counts.update([user]) or counts[user] for at, user in enumerate(users)}

    return Dataset(len(users), users, expected)


class StoppedClock:
    """No window may end in the middle of a race, or the counts could not be checked."""

    seconds = 0

    def now(self) -> float:
        return self.seconds


async def our_counts(window: Any, slices: int, users: list[str]) -> Observed:
    """Every user has a record in each of `slices` seconds beforehand."""
    clock, inlet, figures = StoppedClock(), stc.Inlet(), {}
    everyone = [{"user": f"{KEY_PREFIX}{code}"} for code in range(USERS)]
    options: dict[str, Any] = {"key": "user", "window": window, "clock": clock, "sink": lambda results: None}
    async with stc.stream(inlet, stc.Count(), **options) as run:
        for clock.seconds in range(slices):
            for record in everyone:
                await inlet.send(record)
        await run.get(users[0])
        with timing(len(users), figures):
            counts = [await run.send_and_get({"user": user}) for user in users]
        inlet.close()
    return Observed({at: count - slices for at, count in enumerate(counts)}, figures)


@contextmanager
def with_redis(users: list[str]) -> Iterator[tuple[str, list[str]]]:
    with redis_socket() as path:
        yield path, users


async def redis_counts(given: tuple[str, list[str]]) -> Observed:
    from redis.asyncio import Redis

    (path, users), figures = given, {}
    async with Redis(unix_socket_path=path, single_connection_client=True) as client:
        await client.flushall()
        with timing(len(users), figures):
            counts = [await client.incr(user) for user in users]
    return Observed(dict(enumerate(counts)), figures)


def counting_race(name: str, about: str, window: Any, slices: int, at_least: float) -> Workload:
    return Workload(
        f"send-and-get-{name}",
        f"One awaited count for each request, 1k users, {about}",
        requests,
        [
            Contender(OURS, partial(our_counts, window, slices)),
            Contender(REDIS, redis_counts, setup=with_redis, needs=("redis",)),
        ],
        [Target("speedup", at_least, (REDIS,), figure=PER_CALL)],
    )


# Durable sends


def acknowledged(keys: int, scale: float) -> Dataset:
    """Every key has a total of 1 beforehand. The answer is the totals of those that are sent to."""
    keys = scaled(keys, scale)
    sent = keys_drawn(scaled(20_000, scale), keys)
    return Dataset(len(sent), (keys, sent), lambda: {key: 1 + count for key, count in Counter(sent).items()})


async def from_many_tasks(send: Any, sent: list[str]) -> None:
    async def sender(own: list[str]) -> None:
        for key in own:
            await send(key)

    await asyncio.gather(*(sender(sent[number::SENDERS]) for number in range(SENDERS)))


@asynccontextmanager
async def filled_run(keys: int, directory: str) -> AsyncIterator[tuple[stc.Inlet, stc.Run]]:
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), checkpoint=directory):
        for code in range(keys):
            await inlet.send((f"{KEY_PREFIX}{code}", 1))
    async with stc.stream(inlet := stc.Inlet(durable=True), stc.Sum(), checkpoint=directory) as run:
        await run.snapshot(keys=[])
        yield inlet, run


async def our_sends(given: tuple[int, list[str]]) -> Observed:
    (keys, sent), figures = given, {}
    with TemporaryDirectory(dir=Path.cwd()) as directory:
        async with filled_run(keys, directory) as (inlet, run):
            with timing(len(sent), figures):
                await from_many_tasks(lambda key: inlet.send((key, 1)), sent)
            return Observed({result.key: result.value for result in await run.snapshot(keys=sent)}, figures)


async def sqlite_sends(given: tuple[int, list[str]]) -> Observed:
    """On the event loop itself, which is its quickest way, though it blocks every other task."""
    (keys, sent), figures = given, {}
    with (
        TemporaryDirectory(dir=Path.cwd()) as directory,
        closing(sqlite3.connect(Path(directory, "totals"), isolation_level=None)) as database,
    ):
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
            "CREATE TABLE totals (key TEXT PRIMARY KEY, total) WITHOUT ROWID; BEGIN"
        )
        database.executemany(f"INSERT INTO totals VALUES ('{KEY_PREFIX}' || ?, 1)", zip(range(keys)))
        database.commit()
        database.execute("PRAGMA wal_checkpoint(RESTART)")

        async def upsert(key: str) -> None:
            database.execute(
                "INSERT INTO totals VALUES (?, 1) ON CONFLICT DO UPDATE SET total = total + 1", [key]
            )

        with timing(len(sent), figures):
            await from_many_tasks(upsert, sent)
        return Observed(dict(database.execute("SELECT * FROM totals WHERE total > 1")), figures)


def durable_race(name: str, keys: int) -> Workload:
    return Workload(
        f"durable-{name}",
        f"Sends from {SENDERS} tasks, each on disk when it returns, {keys:,} keys",
        partial(acknowledged, keys),
        [Contender(OURS, our_sends), Contender(SQLITE, sqlite_sends)],
        [Target("speedup", 8, (SQLITE,), figure=PER_CALL)],
        repeats=3,
    )


# Several views


def three_views() -> dict[str, tuple[Any, dict[str, Any]]]:
    return {
        "prices": (stc.Mean("price"), {"key": "shop"}),
        "sold": (stc.Sum("qty"), {"key": "item"}),
        "failures": (stc.Count(), {"key": "shop", "where": stc.expr(f"status >= {FAILING}")}),
    }


async def one_flow(path: Path) -> dict[Any, Any]:
    flow = stc.Flow(read_jsonl(path))
    views = {
        name: flow.combine(name, combiner, **options) for name, (combiner, options) in three_views().items()
    }
    async with flow:
        return {(name, result.key): result.value for name, view in views.items() async for result in view}


async def three_runs(path: Path) -> dict[Any, Any]:
    return {
        (name, key): value
        for name, (combiner, options) in three_views().items()
        for key, value in (await stc.combine_by_key(read_jsonl(path), combiner, **options)).items()
    }


# Duplicates

REPEATED = 10  # one record in so many is sent again


def ever_new_ids(scale: float) -> Dataset:
    batches = scaled(50_000_000 // BATCH, scale)
    totals = {"combined": batches * BATCH, "duplicates": batches * len(range(0, BATCH, REPEATED))}
    return Dataset(sum(totals.values()), batches, lambda: totals)


def with_retries(batches: int, levels: list[float]) -> Iterator[list[tuple[str, int, int, int]]]:
    """Gives (key, 1, epoch ms, id), and notes the memory in use now and then."""
    for number in range(batches):
        if number % 16 == 0:
            levels.append(resident_mb())
        times = range(START_MS + number * BATCH, START_MS + (number + 1) * BATCH)
        batch = list(zip(repeat("all"), repeat(1), times, (np.array(times) * 7919).tolist()))
        yield batch + batch[::REPEATED]


async def deduplicated(batches: int) -> Observed:
    levels: list[float] = []
    source, dedupe = stc.from_batches(with_retries(batches, levels)), stc.Dedupe(3, within="5m")
    async with stc.stream(source, stc.Sum(), timestamp=2, timestamp_unit="ms", dedupe=dedupe) as run:
        (total,) = [result.value async for result in run]
    drift = max(levels) - max(levels[: len(levels) // 5 + 1])
    return Observed({"combined": total, "duplicates": run.stats.duplicates}, {"drift_mb": drift})


WORKLOADS = [
    counting_race("tumbling", "a tumbling window", stc.Tumbling("1h"), 1, at_least=2),
    counting_race(
        "sliding", f"each in all {SLICES} slices of a window", stc.Sliding("5m", "1s"), SLICES, at_least=1
    ),
    durable_race("1k", 1000),
    durable_race("1m", 1_000_000),
    Workload(
        "three-views",
        "Three aggregations of one JSON Lines file",
        partial(order_views, 5_000_000),
        [Contender(OURS, one_flow), Contender(THREE_RUNS, three_runs)],
        [speedup(THREE_RUNS, at_least=1.8)],
        needs=("pyarrow",),
    ),
    Workload(
        "flat-ids",
        "Memory with ever-new ids, each held for five minutes",
        ever_new_ids,
        [Contender(OURS, deduplicated)],
        [Target("limit", FLAT_MB, figure="drift_mb")],
        repeats=1,
        isolated=True,
    ),
]

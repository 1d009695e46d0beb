"""Writing results to PostgreSQL."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

import streamcombine as stc
from streamcombine.connectors import postgres_sink

from ..datasets import KEY_PREFIX, SEED, START_MS, scaled
from ..model import OURS, Contender, Dataset, Workload, speedup
from ..servers import postgres_server

BARE_COPY, MINUTE_MS = "psycopg COPY", 60_000


def one_record_for_each_row(keys: int, scale: float) -> Dataset:
    """Columns of (key, value, epoch ms). The answer is the count and total of the rows of each minute."""
    count = scaled(1_000_000, scale)
    values, numbers = np.random.default_rng(SEED).random(count) * 100, np.arange(count)
    columns = {
        "shop": [f"{KEY_PREFIX}{code}" for code in (numbers % keys).tolist()],
        "price": values,
        "at": (START_MS // MINUTE_MS + numbers // keys) * MINUTE_MS,
    }

    def expected() -> dict[int, dict[str, float]]:
        parts = {at: values[at : at + keys] for at in range(0, count, keys)}
        return {
            int(columns["at"][at]): {"orders": len(part), "total": float(part.sum())}
            for at, part in parts.items()
        }

    return Dataset(count, columns, expected)


@contextmanager
def with_table(columns: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    import pyarrow

    with postgres_server() as server:
        yield server.url, pyarrow.table(columns)


@contextmanager
def with_rows(columns: dict[str, Any]) -> Iterator[tuple[str, list[tuple[Any, ...]]]]:
    times = columns["at"].tolist()
    ends = {at: [datetime.fromtimestamp(ms / 1000, UTC) for ms in (at, at + MINUTE_MS)] for at in set(times)}
    rows = zip(columns["shop"], times, columns["price"].tolist(), strict=True)
    with postgres_server() as server:
        yield server.url, [(shop, *ends[at], 1, price) for shop, at, price in rows]


def new_table() -> str:
    return f"results_{time.monotonic_ns()}"


async def our_rows(given: tuple[str, Any]) -> tuple[str, str]:
    """It also has to aggregate, which the rival is spared."""
    (url, records), table = given, new_table()
    timing = {"timestamp": "at", "timestamp_unit": "ms", "window": stc.Tumbling("1m"), "max_delay": 0}
    combiner = stc.Multi(orders=stc.Count(), total=stc.Sum("price"))
    async with stc.stream(records, combiner, key="shop", sink=postgres_sink(url, table), **timing) as run:
        await run.wait()
    return url, table


def bare_copy(given: tuple[str, list[tuple[Any, ...]]]) -> tuple[str, str]:
    import psycopg

    (url, rows), table = given, new_table()
    columns = "shop text, window_start timestamptz, window_end timestamptz, orders bigint, total float8"
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE TABLE {table} ({columns})")
        with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    return url, table


def stored_minutes(place: tuple[str, str]) -> dict[int, dict[str, float]]:
    import psycopg

    url, table = place
    start = "(extract(epoch FROM window_start) * 1000)::bigint"
    with psycopg.connect(url, autocommit=True) as connection:
        rows = connection.execute(f"SELECT {start}, sum(orders)::int, sum(total) FROM {table} GROUP BY 1")
        minutes = {at: {"orders": orders, "total": total} for at, orders, total in rows}
        connection.execute(
            f"DROP TABLE {table}; CHECKPOINT"
        )  # or the server's own would fall in a later turn
    return minutes


def copy_race(name: str, keys: int) -> Workload:
    return Workload(
        f"postgres-{name}",
        f"Results into PostgreSQL, {keys:,} in each window",
        partial(one_record_for_each_row, keys),
        [
            Contender(OURS, our_rows, stored_minutes, with_table),
            Contender(BARE_COPY, bare_copy, stored_minutes, with_rows),
        ],
        [speedup(BARE_COPY, at_least=0.7)],
        needs=("psycopg", "pyarrow"),
        repeats=3,
    )


WORKLOADS = [copy_race("large", 50_000), copy_race("small", 100)]

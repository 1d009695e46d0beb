"""The job of the crash tests, and the output that it must end with.

python -m tests.crash_job DIRECTORY SINK WORKERS EXECUTOR COUNT
"""

import asyncio
import csv
import json
import math
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import streamcombine as stc
from streamcombine import connectors

SINKS = ["jsonl", "csv", "sqlite", "parquet", "function"]


def event(number):
    return f"key-{number * number % 13}", number, number // 10 - number % 4


@dataclass
class Events:
    """A source with positions, whose record of each number below `count` is `make(number)`."""

    count: int
    pause: float
    make: Callable = event
    batch: int = 50
    falls_silent_at: float = math.inf
    name = "events"
    finite = True

    async def splits(self, needs):
        return [self]

    async def read(self, position):
        yield stc.Batch([], position or 0)
        for start in range(position or 0, self.count, self.batch):
            if start >= self.falls_silent_at:
                await asyncio.Event().wait()
            yield stc.Batch(list(map(self.make, range(start, start + self.batch))), start + self.batch)
            await asyncio.sleep(self.pause)


def job(directory, sink, count, pause=0, **options):
    def append(results):
        with (directory / "out").open("a") as file:
            # The line end comes first, so that a torn write cannot spoil the next.
            file.write("\n" + json.dumps([[r.key, r.window.start.timestamp(), r.value] for r in results]))

    return stc.stream(
        Events(count, pause),
        stc.Sum(),
        timestamp=2,
        window=stc.Tumbling(10),
        max_delay=5,
        sink=append if sink == "function" else getattr(connectors, f"{sink}_sink")(directory / "out"),
        checkpoint=directory / "state",
        **options,
    )


def expected(count):
    totals = Counter()
    for key, value, at in map(event, range(count)):
        totals[key, at - at % 10] += value
    return sorted((*group, total) for group, total in totals.items())


def written(directory, sink):
    """Sorted (key, start, total). Only of a function sink are identical repeats dropped."""
    path = directory / "out"
    if sink == "function":
        lines = [line for line in path.read_text().splitlines() if line.endswith("]]")]
        return sorted({tuple(row) for line in lines for row in json.loads(line)})
    if sink == "parquet":
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(path).to_pylist()
    elif sink == "sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.row_factory = sqlite3.Row
            rows = database.execute("SELECT * FROM results").fetchall()
    else:
        lines = path.read_text().splitlines()
        rows = csv.DictReader(lines) if sink == "csv" else map(json.loads, lines)
    return sorted(
        (row["key"], datetime.fromisoformat(str(row["window_start"])).timestamp(), int(row["value"]))
        for row in rows
    )


async def main(directory, sink, workers, executor, count):
    placement = {"workers": int(workers), "executor": executor}
    async with job(Path(directory), sink, int(count), 0.002, checkpoint_every="20ms", **placement) as run:
        print("started", flush=True)
        await run.wait()


if __name__ == "__main__":
    stc.run_sync(main(*sys.argv[1:]))

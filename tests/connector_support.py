"""Drives sources and sinks by hand, as a run would."""

import sqlite3
import time
from contextlib import asynccontextmanager, closing

from streamcombine.model.results import Result
from tests.support import PATIENCE_SECONDS


class Rows:
    """Results without a window, from their columns. The first column is the key."""

    def __init__(self, final=True, **columns):
        self.final = final
        self._columns = columns
        self._keys = next(iter(columns.values()))

    def __len__(self):
        return len(self._keys)

    def __iter__(self):
        return (Result(key, None, None, self.final, 0) for key in self._keys)

    def columns(self):
        return self._columns


@asynccontextmanager
async def opened(sink, position=None, columns=("key", "value")):
    try:
        await sink.open(columns, position)
        yield sink
    finally:
        await sink.close()


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def take(batches, count):
    """The next `count` records of a split that is being read, and the position after them."""
    records, deadline = [], time.monotonic() + PATIENCE_SECONDS
    while len(records) < count:
        assert time.monotonic() < deadline, f"only {records} arrived"
        batch = next(batches)
        records += batch.records
    return records, batch.position


def read_all(split, position=None):
    return [record for batch in split.read(position) for record in batch.records]

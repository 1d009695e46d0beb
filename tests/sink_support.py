"""Writes and reads back the output of each sink that stores rows."""

import csv
import gzip
import json

from streamcombine.connectors import csv_sink, jsonl_sink, parquet_sink, sqlite_sink
from tests.connector_support import Rows, opened, query
from tests.support import need


def lines_of(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode().splitlines(keepends=True)


def from_jsonl(path):
    return [tuple(json.loads(line).values()) for line in lines_of(path)]


def from_csv(path):
    return [(*row[:-1], int(row[-1])) for row in list(csv.reader(lines_of(path)))[1:]]


def from_parquet(path):
    return [tuple(row.values()) for row in need("pyarrow.parquet").read_table(path).to_pylist()]


def from_sqlite(path):
    return query(path, "SELECT * FROM results")


FORMATS = {
    "jsonl": (jsonl_sink, from_jsonl),
    "jsonl.gz": (jsonl_sink, from_jsonl),
    "csv": (csv_sink, from_csv),
    "parquet": (parquet_sink, from_parquet),
    "db": (sqlite_sink, from_sqlite),
}
PLAIN_FORMATS = ["jsonl", "csv", "parquet", "db"]


class Output:
    def __init__(self, directory, suffix):
        if suffix == "parquet":
            need("pyarrow")
        self.path = directory / f"out.{suffix}"
        self.make, self.reader = FORMATS[suffix]

    def sink(self, **options):
        return self.make(self.path, **options)

    def rows(self):
        return self.reader(self.path)

    async def run(self, *keys, position=None, **options):
        async with opened(self.sink(**options), position) as sink:
            for key in keys:
                await sink.write(Rows(key=[key], value=[1]))
            return await sink.commit()

"""What the tests of the file sources share."""

import csv
import io
import json
import random
from collections import Counter

import pytest

import streamcombine as stc
from streamcombine import core
from streamcombine.connectors import read_csv, read_jsonl, read_parquet
from streamcombine.connectors.files import shared, spans, text
from streamcombine.connectors.files.csv import source as csv_source
from streamcombine.connectors.files.jsonl import source as jsonl
from streamcombine.connectors.files.logs import source as logs
from streamcombine.connectors.files.parquet import source as parquet
from tests.support import need

READERS = {"csv": read_csv, "jsonl": read_jsonl, "parquet": read_parquet}
FIELDS = {"key": "k", "value": "v"}


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode())


def shrink(monkeypatch, chunk=256, split=2048):
    """Makes a small file many blocks and several splits."""
    monkeypatch.setattr(csv_source, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(jsonl, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(logs, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(text, "SCANNED_BYTES", chunk)
    monkeypatch.setattr(spans, "PIECE_BYTES", chunk)
    monkeypatch.setattr(spans, "SHORTEST_SPAN", 2 * chunk)
    monkeypatch.setattr(shared, "SPLIT_BYTES", split)
    monkeypatch.setattr(parquet, "STREAMED_ROWS", 16)
    monkeypatch.setattr(parquet, "JOINED_ROWS", 100)


def without_scanner(monkeypatch):
    """Leaves every row to the general reader."""
    monkeypatch.setattr(core.backend, "new_scanner", lambda plan: None)


@pytest.fixture(params=["scanned", "by row"])
def either_way(request, monkeypatch):
    if request.param == "by row":
        without_scanner(monkeypatch)


def keep_all(row):
    return True


def sample_rows(count=600, seed=1):
    """One key has a line end and quotes in it, so that not every line end is a place to cut."""
    choose = random.Random(seed)
    keys = ["a", "b", "007", 'two\n"lines", é']
    return [{"k": choose.choice(keys), "v": choose.randrange(1000), "at": at} for at in range(count)]


def sums_of(rows):
    sums = Counter()
    for row in rows:
        sums[row["k"]] += row["v"]
    return dict(sums)


def as_text(kind, rows, header=True):
    if kind == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows)
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([*[list(rows[0])] * header, *map(dict.values, rows)])
    return out.getvalue()


def write(kind, path, rows):
    if kind != "parquet":
        return saved(path, as_text(kind, rows))
    need("pyarrow.parquet").write_table(need("pyarrow").Table.from_pylist(rows), path, row_group_size=50)
    return path


async def total(source, **options):
    return await stc.combine_by_key(source, stc.Sum(), **FIELDS, **options)


async def total_and_errors(source, **options):
    errors = []
    sums = await total(source, on_error=lambda _, error: errors.append(error), **options)
    return sums, errors


async def times_of(source):
    """The second in which each record's `at` falls."""
    async with stc.stream(source, stc.Count(), key=(), timestamp="at", window=stc.Tumbling(1)) as run:
        return [result.window.start.replace(tzinfo=None).isoformat(" ") async for result in run]

"""The SQLite sink finds its own rows after they are renumbered, and every sink goes on from format 1."""

import random
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest

import streamcombine as stc
from streamcombine.connectors import sqlite_sink
from streamcombine.connectors.databases import row_checksums
from tests import crash_job
from tests.connector_support import Rows, opened, query
from tests.sink_support import Output
from tests.support import ROOT, need

pytestmark = pytest.mark.once


def vacuum(path):
    query(path, "VACUUM")


def dump_and_restore(path):
    with closing(sqlite3.connect(path)) as database:
        script = "\n".join(database.iterdump())
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture(params=[vacuum, dump_and_restore])
def renumber(request):
    return request.param


@pytest.fixture
def output(tmp_path):
    output = Output(tmp_path, "db")
    query(output.path, "CREATE TABLE results (key, value)")
    return output


def insert(output, *keys):
    query(output.path, "INSERT INTO results (key, value) VALUES " + ", ".join(f"('{k}', 1)" for k in keys))


def keys(output):
    return "".join(row[0] for row in output.rows())


async def write(output, *batches, position=None):
    async with opened(output.sink(), position) as sink:
        for batch in batches:
            await sink.write(Rows(key=list(batch), value=[1] * len(batch)))
        return await sink.commit()


@pytest.mark.parametrize("seed", range(5))
async def test_own_rows_are_found_however_the_table_was_renumbered(output, renumber, seed):
    chance, position = random.Random(seed), None
    for _ in range(4):
        insert(output, *chance.choices("XYab", k=chance.randint(1, 30)))
        before = sorted(keys(output))
        saved = "".join(chance.choices("abc", k=25))
        position = await write(output, saved, position=position)
        await write(output, *(chance.choices("abc", k=9) for _ in range(3)), position=position)
        insert(output, "Y")
        query(output.path, "DELETE FROM results WHERE key = 'X'")
        renumber(output.path)
        await write(output, position=position)
        assert sorted(keys(output)) == sorted("".join(before).replace("X", "") + saved + "Y")


async def test_a_fresh_run_after_renumbering_gives_each_row_once(output, renumber, caplog):
    insert(output, *"X" * 300, "Y")
    await write(output, "ab" * 50, "cd" * 50)
    insert(output, "a")
    query(output.path, "DELETE FROM results WHERE key = 'X'")
    renumber(output.path)
    await write(output, "e" * 200)
    assert (keys(output), caplog.messages) == ("Ya" + "e" * 200, [])


async def test_old_rows_may_be_pruned_and_columns_added(output, renumber):
    insert(output, "Y")
    await write(output, "abc", "def")
    insert(output, *"ZZZZ")
    query(output.path, "DELETE FROM results WHERE key IN ('a', 'b', 'c', 'e')")
    query(output.path, "ALTER TABLE results ADD COLUMN note DEFAULT 'none'")
    renumber(output.path)
    await write(output, "g")
    assert keys(output) == "YZZZZg"


async def test_another_writers_twin_of_a_deleted_row_stays(output):
    insert(output, "a")
    await write(output, "a")
    query(output.path, "DELETE FROM results WHERE rowid = 2")
    await write(output, "b")
    assert keys(output) == "ab"


async def test_an_edited_row_is_named_and_the_advice_works(output, renumber):
    insert(output, "X")
    await write(output, "abc")
    query(output.path, "DELETE FROM results WHERE key = 'X'")
    query(output.path, "UPDATE results SET value = 2 WHERE key = 'b'")
    renumber(output.path)
    with pytest.raises(stc.ConnectorError, match=r"edited.*rowid 2 to 2"):
        await write(output, "d")
    assert keys(output) == "abc"
    query(output.path, "DELETE FROM results WHERE rowid = 2")
    await write(output, "d")
    assert keys(output) == "d"


async def test_a_table_that_never_reuses_ids(tmp_path):
    output = Output(tmp_path, "db")
    query(output.path, "CREATE TABLE results (key, value, id INTEGER PRIMARY KEY AUTOINCREMENT)")
    for batch in ("ab", "cd", "ef"):
        await write(output, batch)
    assert output.rows() == [("e", 1, 5), ("f", 1, 6)]


def test_a_format_1_search_tries_each_place_about_once(monkeypatch):
    def checksum(rows):
        return zlib.crc32(ascii(rows).encode())

    rows = [(f"é{n}", n * n / 7, None) for n in range(3000)]
    present = {start: checksum(rows[start : start + 10]) for start in range(1000, 2000, 10)}
    absent = [checksum([(n,)] * 10) for n in range(100)]
    tries, product = [], row_checksums.ChecksumSearch._checksum
    monkeypatch.setattr(row_checksums.ChecksumSearch, "_checksum", lambda *a: tries.append(1) or product(*a))
    search = row_checksums.ChecksumSearch(enumerate(rows), {*present.values(), *absent})
    for start, gone in zip(reversed(present), absent, strict=True):
        assert search.take(10, gone, len(rows)) == []
        assert search.take(10, present[start], len(rows)) == list(range(start, start + 10))
    assert len(tries) < 2 * len(rows)


def format_1(sink, tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1-sinks" / sink, tmp_path / sink)


async def finish(directory, sink):
    async with crash_job.job(directory, sink, 1000) as run:
        await run.wait()


@pytest.mark.parametrize("sink", ["csv", "jsonl", "parquet", "sqlite"])
async def test_a_format_1_job_resumes(sink, tmp_path, caplog):
    if sink == "parquet":
        need("pyarrow")
    directory = format_1(sink, tmp_path)
    await finish(directory, sink)
    if sink == "sqlite":
        assert len(query(directory / "out", "DELETE FROM results WHERE key = 'theirs' RETURNING 1")) == 20
    assert (crash_job.written(directory, sink), caplog.messages) == (crash_job.expected(1000), [])


@pytest.mark.parametrize("steps", ["resume", "start", "resume, start"])
@pytest.mark.parametrize("deleted", [3, 20])
async def test_a_format_1_ledger_survives_renumbering(renumber, steps, deleted, tmp_path):
    directory = format_1("sqlite", tmp_path)
    path = directory / "out"
    query(path, "INSERT INTO results VALUES ('theirs', 0, 0, 20)")
    query(path, f"DELETE FROM results WHERE key = 'theirs' AND value < {deleted}")
    renumber(path)
    if "resume" in steps:
        await finish(directory, "sqlite")
    if "start" in steps:
        async with opened(sqlite_sink(path)):
            pass
    theirs = query(path, "DELETE FROM results WHERE key = 'theirs' RETURNING value")
    assert sorted(theirs) == list(zip(range(deleted, 21)))
    assert crash_job.written(directory, "sqlite") == ([] if "start" in steps else crash_job.expected(1000))

"""The file and SQLite sinks: what they write, and how they go back to a position."""

import asyncio
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import streamcombine as stc
from streamcombine.connectors import sqlite_sink
from streamcombine.errors import ConnectorError, OptionError
from tests.connector_support import Rows, opened, query
from tests.sink_support import FORMATS, PLAIN_FORMATS, Output
from tests.support import EVENT_TIME, PATIENCE_SECONDS, eventually, python_environment

pytestmark = pytest.mark.once


@pytest.fixture(params=FORMATS)
def output(request, tmp_path):
    return Output(tmp_path, request.param)


async def test_a_run_writes_finals_only_and_leaves_one_file(output):
    events = [("a", 1, 1), ("a", 2, 2), ("b", 4, 15)]
    options = {"window": stc.Tumbling(10), "emit_every": 1, **EVENT_TIME}
    async with stc.stream(events, stc.Sum(), sink=output.sink(), **options) as run:
        await run.wait()
    assert os.listdir(output.path.parent) == [output.path.name]
    assert [(key, str(end)[11:19], total) for key, _, end, total in output.rows()] == [
        ("a", "00:00:10", 3),
        ("b", "00:00:20", 4),
    ]


async def test_provisional_and_empty_results_are_skipped(output):
    async with opened(output.sink()) as sink:
        await sink.write(Rows(key=["a"], value=[1], final=False))
        await sink.write(Rows(key=[], value=[]))
        await sink.commit()
    assert output.rows() == []


async def test_starting_afresh_replaces_an_earlier_run(output):
    await output.run("a", "b")
    await output.run("c")
    assert output.rows() == [("c", 1)]


async def test_resuming_discards_what_came_after_the_position(output):
    async with opened(output.sink()) as sink:
        empty = await sink.commit()
        await sink.write(Rows(key=["a"], value=[1]))
        position = await sink.commit()
        await sink.write(Rows(key=["unsaved"], value=[1]))
        await sink.commit()
        await sink.write(Rows(key=["uncommitted"], value=[1]))
    end = await output.run("b", position=json.loads(json.dumps(position)))
    assert output.rows() == [("a", 1), ("b", 1)]
    assert await output.run(position=end) == end
    assert output.rows() == [("a", 1), ("b", 1)]
    await output.run(position=empty)
    assert output.rows() == []


async def test_a_removed_output_is_an_error_and_is_not_made_again(output):
    position = await output.run("a")
    output.path.unlink()
    with pytest.raises(ConnectorError, match="removed"):
        await output.run(position=position)
    assert os.listdir(output.path.parent) == []


async def test_a_replaced_output_is_an_error_and_is_left_alone(output):
    position = await output.run("a")
    await output.run("x", "y")
    with pytest.raises(ConnectorError, match="replaced"):
        await output.run(position=position)
    assert output.rows() == [("x", 1), ("y", 1)]


async def test_an_older_copy_of_the_output_is_an_error(output, tmp_path):
    first = await output.run("a")
    shutil.copy(output.path, tmp_path / "backup")
    second = await output.run("b", position=first)
    shutil.copy(tmp_path / "backup", output.path)
    with pytest.raises(ConnectorError, match="since this job wrote to it"):
        await output.run(position=second)


async def test_the_position_of_another_kind_of_sink_is_an_error(output):
    await output.run("a")
    with pytest.raises(ConnectorError, match="replaced"):
        await output.run(position={"topic": "totals"})
    assert output.rows() == [("a", 1)]


@pytest.mark.skipif(os.name != "posix", reason="removes open files")
async def test_an_output_removed_during_the_run_fails_the_commit(output):
    with pytest.raises(ConnectorError, match="since this job wrote to it"):
        async with opened(output.sink()) as sink:
            for path in output.path.parent.iterdir():
                path.unlink()
            await sink.commit()


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "csv", "db"])
async def test_readers_see_results_before_a_commit(suffix, tmp_path):
    output = Output(tmp_path, suffix)
    async with opened(output.sink()) as sink:
        await sink.write(Rows(key=["a"], value=[1]))
        assert output.rows() == [("a", 1)]


async def test_close_waits_for_a_cancelled_write_without_blocking_the_loop(output):
    started, release = threading.Event(), threading.Event()

    class SlowRows(Rows):
        def columns(self):
            started.set()
            assert release.wait(PATIENCE_SECONDS)
            return super().columns()

    sink = output.sink()
    await sink.open(["key", "value"], None)
    write = asyncio.create_task(sink.write(SlowRows(key=["a"], value=[1])))
    await eventually(started.is_set)
    write.cancel()
    closed = asyncio.create_task(sink.close())
    assert not (await asyncio.wait([closed], timeout=0.02))[0]
    release.set()
    await closed
    assert output.rows() == [("a", 1)]


async def test_a_sink_serves_one_run_at_a_time(output):
    async with opened(output.sink()) as sink:
        with pytest.raises(ConnectorError, match="in use"):
            await sink.open(["key", "value"], None)
    async with opened(sink):
        await sink.write(Rows(key=["again"], value=[1]))
    assert output.rows() == [("again", 1)]


async def test_bad_paths_are_named(output, tmp_path):
    with pytest.raises(OptionError, match="path"):
        output.make(None)
    for path, cause in [(tmp_path, "is a directory"), (tmp_path / "missing" / "out", "no directory")]:
        with pytest.raises(ConnectorError, match=cause):
            async with opened(output.make(path)):
                pass


async def test_half_a_write_after_the_position_is_dropped(output, tmp_path):
    crashed = tmp_path / "crashed"
    (tmp_path / "live").mkdir()
    live = Output(tmp_path / "live", output.path.name.removeprefix("out."))
    async with opened(live.sink()) as sink:
        await sink.write(Rows(key=["a"], value=[1]))
        position = await sink.commit()
        await sink.write(Rows(key=["torn"], value=[1]))
        shutil.copytree(live.path.parent, crashed, ignore=shutil.ignore_patterns("*-shm"))
    written_last = max(crashed.iterdir(), key=lambda path: len(path.name))
    os.truncate(written_last, written_last.stat().st_size - 3)
    output.path = crashed / output.path.name
    await output.run("b", position=position)
    assert output.rows() == [("a", 1), ("b", 1)]


KILLED_JOB = """
import asyncio, sys
import streamcombine as stc
from streamcombine import connectors

async def main(make, path, checkpoint):
    events = [(f"k{n % 5}", n, n) for n in range(20_000)]
    async with stc.stream(
        events, stc.Sum(), timestamp=2, max_delay=0, window=stc.Tumbling(20), batch_size=100,
        sink=getattr(connectors, make)(path), checkpoint=checkpoint, checkpoint_every="5ms",
    ) as run:
        print(flush=True)
        await run.wait()

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("suffix", PLAIN_FORMATS)
@pytest.mark.slow
async def test_a_killed_job_gives_each_final_exactly_once(suffix, tmp_path):
    output = Output(tmp_path, suffix)
    command = [sys.executable, "-c", KILLED_JOB, output.make.__name__, output.path, tmp_path / "checkpoint"]
    moments = random.Random(suffix)
    for _ in range(3):
        with subprocess.Popen(command, env=python_environment(), stdout=subprocess.PIPE) as job:
            assert job.stdout.readline()
            await asyncio.sleep(moments.uniform(0.01, 0.06))
            job.kill()
    for _ in range(2):
        subprocess.run(command, env=python_environment(), stdout=subprocess.DEVNULL, check=True)
        assert sorted((row[0], row[-1]) for row in output.rows()) == sorted(
            (f"k{key}", sum(range(start + key, start + 20, 5)))
            for start in range(0, 20_000, 20)
            for key in range(5)
        )


@pytest.fixture
def database(tmp_path):
    return Output(tmp_path, "db")


async def test_sqlite_keeps_rows_that_are_not_its_own(database):
    query(database.path, "CREATE TABLE results (Key TEXT, value REAL)")
    query(database.path, "INSERT INTO results VALUES ('before', 0)")
    position = await database.run("a")
    query(database.path, "INSERT INTO results VALUES ('between', 0)")
    await database.run("unsaved", position=position)
    query(database.path, "INSERT INTO results VALUES ('after', 0)")
    await database.run(position=position)
    assert [key for key, _ in database.rows()] == ["before", "a", "between", "after"]
    await database.run("afresh")
    assert [key for key, _ in database.rows()] == ["before", "between", "after", "afresh"]


async def test_sqlite_keeps_a_row_that_took_the_id_of_one_of_its_own(database):
    await database.run("a")
    query(database.path, "DELETE FROM results")
    query(database.path, "INSERT INTO results VALUES ('theirs', 0)")
    with pytest.raises(ConnectorError, match="edited"):
        await database.run("b")
    assert database.rows() == [("theirs", 0)]
    query(database.path, "DROP TABLE results")
    await database.run("b")
    assert database.rows() == [("b", 1)]


async def test_sqlite_lets_a_consumer_delete_committed_rows(database):
    position = await database.run("a", "b")
    query(database.path, "DELETE FROM results")
    await database.run("unsaved", position=position)
    await database.run("c", position=position)
    assert database.rows() == [("c", 1)]
    await database.run("afresh")
    assert database.rows() == [("afresh", 1)]


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ("(key, amount)", r"lacks the columns \['value'\]"),
        ("(key PRIMARY KEY, value) WITHOUT ROWID", "WITHOUT ROWID"),
        ("(key, value INTEGER PRIMARY KEY)", "INTEGER PRIMARY KEY"),
        ("(key UNIQUE ON CONFLICT REPLACE, value)", "UNIQUE"),
    ],
)
async def test_sqlite_leaves_an_unsuitable_table_as_it_was(database, definition, cause):
    query(database.path, f"CREATE TABLE results {definition}")
    query(database.path, "INSERT INTO results VALUES ('a', 5)")
    with pytest.raises(ConnectorError, match=cause):
        await database.run("a")
    assert database.rows() == [("a", 5)]


async def test_sqlite_notices_a_dropped_table(database):
    position = await database.run("a")
    query(database.path, "DROP TABLE results")
    with pytest.raises(ConnectorError, match="removed"):
        await database.run(position=position)


async def test_sqlite_leaves_a_file_that_is_no_database(database):
    database.path.write_text("someone's notes, which are longer than a header" * 9)
    with pytest.raises(ConnectorError, match="not a database"):
        await database.run("a")
    assert database.path.read_text().startswith("someone's notes")


async def test_sqlite_jobs_share_a_file_and_a_reader_holds_up_neither(database):
    async with opened(database.sink()) as one, opened(sqlite_sink(database.path, "other")) as other:
        with closing(sqlite3.connect(database.path)) as reader:
            reader.execute("BEGIN")
            assert reader.execute("SELECT * FROM results").fetchall() == []
            await one.write(Rows(key=["a"], value=[1]))
            await other.write(Rows(key=["b"], value=[2]))
    assert database.rows() + query(database.path, "SELECT * FROM other") == [("a", 1), ("b", 2)]

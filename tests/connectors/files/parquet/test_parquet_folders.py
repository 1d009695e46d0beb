"""Parquet as Hive folders, for endless jobs."""

import errno
import itertools
import os
import shutil
from contextlib import suppress
from uuid import uuid4

import pytest

import streamcombine as stc
from streamcombine.connectors import parquet_sink, read_parquet
from tests import crash_job
from tests.support import EVENT_TIME, need, send_all

pytestmark = pytest.mark.one_loop


@pytest.fixture(autouse=True)
def has_pyarrow():
    need("pyarrow")


class Crash(Exception):
    pass


def files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*.parquet"))


def values(directory):
    table = need("pyarrow.dataset").dataset(directory, partitioning="hive").to_table()
    return sorted(table["value"].to_pylist(), key=repr) if len(table) else []


def service(place, state, by="day", window=None, **options):
    inlet, sink = stc.Inlet(), parquet_sink(place, partition_by=by, **options)
    timing = {"window": window or stc.Tumbling(10), "checkpoint_every": "1d", **EVENT_TIME}
    return inlet, stc.stream(inlet, stc.Sum(), sink=sink, checkpoint=state, **timing)


async def write(place, pairs, by="key", **options):
    async with stc.stream(pairs, stc.Sum(), sink=parquet_sink(place, partition_by=by, **options)) as run:
        await run.wait()


async def test_files_appear_at_each_checkpoint_and_are_never_written_again(tmp_path):
    inlet, run = service(out := tmp_path / "out", tmp_path / "state", "hour")
    async with run:
        await send_all(inlet, [("a", 1, 5), ("a", 2, 90_000), ("a", 4, 90_010)])
        await run.catch_up()
        assert files(out) == []
        await run.checkpoint()
        assert [os.path.dirname(path) for path in files(out)] == [
            "day=1970-01-01/hour=00",
            "day=1970-01-02/hour=01",
        ]
        first = {path: (out / path).stat() for path in files(out)}
    inlet, run = service(out, tmp_path / "state", "hour")
    async with run:
        await run.drain()
    assert values(out) == [1, 2, 4]
    assert all(os.path.samestat((out / path).stat(), status) for path, status in first.items())
    assert need("duckdb").sql(f"SELECT sum(value), max(hour)::int FROM '{out}/**/*.parquet'").fetchall() == [
        (7, 1)
    ]
    assert need("polars").read_parquet(out)["value"].sum() == 7


async def test_a_day_is_that_of_the_windows_zone(tmp_path):
    inlet, run = service(tmp_path / "out", tmp_path / "state", window=stc.Tumbling("1d", tz="Asia/Tokyo"))
    async with run:
        await inlet.send(("a", 1, 20 * 3600))
        await run.drain()
    assert files(tmp_path / "out")[0].startswith("day=1970-01-02/")


async def test_any_key_names_one_folder_and_is_read_back(tmp_path):
    keys = ["../up", "a/b=c", "100%", "é ?*", None, ".", "_x"]
    await write(tmp_path / "out", [(key, 1) for key in keys])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert await stc.count_by_key(read_parquet(tmp_path / "out"), key="key") == dict.fromkeys(keys, 1)
    assert set(need("pyarrow.parquet").read_table(tmp_path / "out")["key"].to_pylist()) == set(keys)


async def test_each_step_of_publishing_fails_in_turn(tmp_path, monkeypatch):
    async def run_job(directory):
        options = {
            "timestamp": 2,
            "window": stc.Tumbling(10),
            "max_delay": 5,
            "checkpoint": directory / "state",
        }
        sink = parquet_sink(directory / "out", partition_by="day")
        async with stc.stream(
            crash_job.Events(400, 0), stc.Sum(), sink=sink, batch_size=20, **options
        ) as run:
            while not run.stats.results_out:
                await run.checkpoint()
            await run.wait()

    def failing(real, steps, number, directory):
        def step(*arguments, **options):
            if next(steps) == number:
                shutil.copytree(directory, directory.with_suffix(".frozen"))  # as a crash would leave it
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **options)

        return step

    for number in itertools.count():
        (directory := tmp_path / str(number)).mkdir()
        with monkeypatch.context() as patched, suppress(stc.CheckpointError, stc.ConnectorError):
            steps = itertools.count()
            for name in ("fsync", "replace", "remove"):
                patched.setattr(os, name, failing(getattr(os, name), steps, number, directory))
            await run_job(directory)
        if not (frozen := directory.with_suffix(".frozen")).exists():
            break
        published = files(frozen / "out")
        await run_job(frozen)
        assert values(frozen / "out") == sorted((total for *_, total in crash_job.expected(400)), key=repr)
        assert set(published) <= set(files(frozen / "out"))
        assert len(list((frozen / "out/_streamcombine").iterdir())) == 1
    assert number > 15


async def test_going_back_to_the_older_checkpoint_takes_back_the_later_files(tmp_path):
    for at in (0, 20):
        inlet, run = service(tmp_path / "out", tmp_path / "state")
        async with run:
            await send_all(inlet, [("a", 1, at), ("a", 2, at + 10)])
            await run.catch_up()
    max((tmp_path / "state").glob("checkpoint-*")).unlink()
    async with service(tmp_path / "out", tmp_path / "state")[1]:
        assert values(tmp_path / "out") == [1]


async def test_earlier_output_and_the_files_of_others(tmp_path, caplog):
    await write(out := tmp_path / "out", [("a", 1)])
    shutil.copy(out / files(out)[0], out / "key=a/theirs.parquet")
    with pytest.raises(stc.ConnectorError, match="already holds data"):
        await write(out, [], if_exists="error")
    await write(out, [("b", 2)], if_exists="append")
    assert values(out) == [1, 1, 2]
    await write(out, [("c", 3)])
    assert values(out) == [1, 3]
    async with service(out, tmp_path / "state", "key")[1]:
        assert (files(out), values(tmp_path / "out.1")) == (["key=a/theirs.parquet"], [3])
    assert f"moved to {out}.1" in caplog.text
    await write(out, [], if_exists="append")
    with pytest.raises(stc.ConnectorError, match="taken over by another job"):
        await service(out, tmp_path / "state", "key")[1].__aenter__()
    with pytest.raises(stc.ConnectorError, match="cannot append"):
        await service(out, tmp_path / "other", if_exists="append")[1].__aenter__()


@pytest.mark.parametrize("later", [2, 2.5])
async def test_a_first_file_of_nulls_leaves_the_folder_readable(tmp_path, later):
    inlet, run = service(tmp_path / "out", tmp_path / "state")
    async with run:
        await send_all(inlet, [("a", None, 0), ("a", later, 10)])
        await run.catch_up()
        await run.checkpoint()
        await run.drain()
    assert values(tmp_path / "out") == [later, None]


async def test_a_type_that_widens_is_warned_of_and_kept_through_a_resume(tmp_path, caplog):
    for number, value in enumerate([1, 1.5, 2]):
        inlet, run = service(tmp_path / "out", tmp_path / "state")
        async with run:
            await send_all(inlet, [("a", value, 10 * number), ("a", 0, 10 * number + 10)])
            await run.catch_up()
    schemas = (
        need("pyarrow.parquet").read_schema(tmp_path / "out" / path) for path in files(tmp_path / "out")
    )
    assert [str(schema.field("value").type) for schema in schemas] == ["int64", "double", "double"]
    assert caplog.text.count("has been int64") == 1


async def test_a_url(tmp_path):
    url = f"memory://{uuid4().hex}/out"
    for at, crashes in [(0, False), (20, True), (20, False)]:
        inlet, run = service(url, tmp_path)
        with suppress(Crash):
            async with run:
                await send_all(inlet, [("a", 1, at), ("a", 2, at + 10)])
                await run.catch_up()
                if crashes:
                    raise Crash
    assert await stc.combine_by_key(read_parquet(url), stc.Sum("value"), key="day") == {"1970-01-01": 4}


async def test_mistakes_are_refused_before_anything_is_written(tmp_path):
    (tmp_path / "file").touch()
    for reason, place, by in [
        ("needs window=", "out", "day"),
        ("'key'", "out", "shop"),
        ("a file", "file", "key"),
    ]:
        with pytest.raises(stc.StreamCombineError, match=reason):
            await write(tmp_path / place, [("a", 1)], by)
    with pytest.raises(stc.OptionError, match="add partition_by="):
        parquet_sink("memory://out.parquet")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


async def test_the_files_of_a_sink_in_a_subdirectory_are_not_its_own(tmp_path):
    await write(tmp_path / "out/inner", [("a", 1)])
    await write(tmp_path / "out", [("b", 1)])
    assert len(files(tmp_path / "out")) == 2


async def test_what_a_failed_run_without_a_checkpoint_has_staged_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(need("streamcombine.connectors.files.parquet.folder_sink"), "_HELD_BYTES", 1)
    inlet, sink = stc.Inlet(), parquet_sink(tmp_path, partition_by="key")
    with suppress(Crash):
        async with stc.stream(inlet, stc.Sum(), window=stc.Tumbling(10), sink=sink, **EVENT_TIME) as run:
            await send_all(inlet, [("a", 1, 0), ("a", 1, 10)])
            await run.catch_up()
            raise Crash
    assert list(tmp_path.rglob("*.staged"))
    await write(tmp_path, [("a", 2)], if_exists="append")
    assert values(tmp_path) == [2]

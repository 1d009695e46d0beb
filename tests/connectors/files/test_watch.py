"""Watched places: each file once, whatever arrives, goes or is rotated."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import nullcontext

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv, read_jsonl, read_log
from streamcombine.connectors.files import chunks, followed_files, watch
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.state.checkpoints import latest
from tests.command import command, json_rows, started
from tests.read_support import FIELDS, READERS, append, as_text, saved, shrink, write
from tests.support import eventually

pytestmark = pytest.mark.one_loop


@pytest.fixture
def landing(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(watch, "LOCAL_SECONDS", 0.002)
    (tmp_path / "landing").mkdir()
    return tmp_path / "landing"


def land(path, *values, kind="jsonl"):
    rows = [{"k": "a", "v": value} for value in values]
    return write(kind, path.with_name(".partial"), rows).rename(path)


def lines(*values):
    return as_text("jsonl", [{"k": "a", "v": value} for value in values])


async def values_so_far(run):
    await run.catch_up()
    return [int(value) for result in await run.snapshot() for value in result.value]


def collecting(source, **options):
    return stc.stream(source, stc.Collect(), **FIELDS, **options)


async def cron(source, landing):
    async with collecting(source, checkpoint=landing.parent / "state") as run:
        return await values_so_far(run)


@pytest.mark.parametrize("kind", READERS)
async def test_files_are_read_once_in_name_order_as_they_appear(landing, kind):
    async with collecting(READERS[kind](landing, watch=True)) as run:
        assert await values_so_far(run) == []
        land(landing / "m", 1, 2, kind=kind)
        assert await values_so_far(run) == [1, 2]
        (landing / ".new").mkdir()
        land(landing / ".new" / "z", 4, kind=kind)
        land(landing / ".new" / "a", 3, kind=kind)
        (landing / ".new").rename(landing / "earlier")
        (landing / "m").unlink()
        assert await values_so_far(run) == [1, 2, 3, 4]


@pytest.mark.parametrize("executor", ["inline", "thread", "process"])
async def test_a_cron_job_adds_the_windows_that_close_under_one_watermark(landing, executor):
    written = []
    options = {"timestamp": "v", "window": stc.Tumbling(10), "max_delay": 0, "sink": written.extend}
    for name, values, closed in [
        ("a", [1, 2], []),
        ("b", [3, 11], [[1, 2, 3]]),
        ("c", [4, 25], [[1, 2, 3], [11]]),
    ]:
        land(landing / name, *values)
        source = read_jsonl(landing / "*", watch=True)
        async with collecting(
            source, checkpoint=landing.parent / "state", executor=executor, **options
        ) as run:
            await run.catch_up()
            assert [result.value for result in written] == closed
    assert run.stats.late == 1


async def test_a_file_that_changes_is_an_error_and_one_that_is_touched_is_not(landing):
    path = land(landing / "a", 1)
    assert await cron(read_jsonl(landing, watch=True), landing) == [1]
    os.utime(path, (5, 5))
    assert await cron(read_jsonl(landing, watch=True), landing) == [1]
    for text in (lines(2), lines(1, 2)):
        saved(path, text)
        with pytest.raises(ConnectorError, match="a changed after it was read"):
            await cron(read_jsonl(landing, watch=True), landing)
    path.unlink()
    land(landing / "b", 3)
    assert await cron(read_jsonl(landing, watch=True), landing) == [1, 3]


@pytest.mark.parametrize("follow", [False, True])
async def test_a_file_that_is_moved_is_read_once_and_a_likeness_of_it_is_new(landing, follow):
    source, path = read_jsonl(landing, watch=True, follow=follow), land(landing / "a", 1)
    assert await cron(source, landing) == [1]
    grown = [2] * follow
    if follow:
        append(path, lines(*grown))
    (landing / "done").mkdir()
    path = path.rename(landing / "done" / "a")
    assert await cron(source, landing) == await cron(source, landing) == [1, *grown]
    shutil.copy2(path, landing / "b")
    path.unlink()
    assert await cron(source, landing) == [1, *grown] * 2


@pytest.mark.parametrize("follow", [False, True])
async def test_packing_a_file_that_was_read_never_passes_in_silence(landing, follow, caplog):
    source, path = read_jsonl(landing, watch=True, follow=follow), land(landing / "a", 1)
    assert await cron(source, landing) == [1]
    saved(landing / "a.gz", gzip.compress(lines(1, 2).encode()))
    path.unlink()
    with nullcontext() if follow else pytest.raises(ConnectorError, match="may be a packed copy"):
        assert await cron(source, landing) == [1]
        assert "any lines after line 1 that it held are in no result" in caplog.text


async def test_a_file_that_is_passed_over_for_its_name_is_named_once(landing, caplog):
    for name in ("worker", "worker-2"):
        land(landing / name, 1)
    for _ in range(2):
        assert await cron(read_jsonl(landing, watch=True, follow=True), landing) == [1]
    assert caplog.text.count("worker-2 is named as a rotated copy") == 1


@pytest.mark.once
def test_incremental_files_that_have_only_begun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "-a sum:v --incremental --checkpoint state"
    saved(tmp_path / "sales.csv", "k,v\na,1")
    assert "sales.csv, line 2 has no line end" in command(f"run sales.csv {flags}").stderr
    saved(tmp_path / "sales.csv", "k,v\na,1\n")
    assert "would be read as input" in command(f"run '*.csv' {flags} -o out.csv", status=2).stderr
    saved(tmp_path / "new.csv", "k,v\n")
    command(f"run sales.csv new.csv {flags}")
    saved(tmp_path / "new-2024.csv", "k,v\na,10\n")
    assert json_rows(command(f"run sales.csv new.csv new-2024.csv {flags}").stdout) == [{"sum_v": 11}]


@pytest.mark.once
async def test_the_checkpoint_does_not_grow_with_files_that_are_gone(landing, monkeypatch):
    monkeypatch.setattr(watch, "_MOST_RECENT", 7)
    sizes = []
    for day in range(4):
        for path in landing.iterdir():
            path.unlink()
        for number in range(30):
            land(landing / f"{day}-{number}", 1)
        options = {"checkpoint": landing.parent / "state", **FIELDS}
        async with stc.stream(read_jsonl(landing, watch=True), stc.Sum(), **options) as run:
            await run.catch_up()
            assert [result.value for result in await run.snapshot()] == [30 * (day + 1)]
        sizes.append(latest(landing.parent / "state").size)
    assert max(sizes) - min(sizes) < 10


async def stop_within(path, landing):
    """Suspends a run when it has read a part of the file."""
    seen = []
    options = {"checkpoint": landing.parent / "state", "where": lambda record: not seen.append(record)}
    async with collecting(read_jsonl(landing, watch=True), **options) as run:
        await eventually(lambda: seen)
    assert 0 < run.stats.records_in < path.read_text().count("\n")
    return run.stats.records_in


@pytest.mark.parametrize("name", ["m", "renamed"])
async def test_a_file_that_is_partly_read_is_finished_before_an_earlier_name(landing, name, monkeypatch):
    shrink(monkeypatch, chunk=64)
    await stop_within(path := land(landing / "m", *range(3000)), landing)
    path.rename(landing / name)
    land(landing / "a", -1)
    assert await cron(read_jsonl(landing, watch=True), landing) == [*range(3000), -1]


async def test_removing_a_file_that_is_partly_read_is_reported(landing, monkeypatch, caplog):
    shrink(monkeypatch, chunk=64)
    count = await stop_within(path := land(landing / "m", *range(3000)), landing)
    path.unlink()
    land(landing / "z", -1)
    assert await cron(read_jsonl(landing, watch=True), landing) == [*range(count), -1]
    assert "m was removed when only a part of it had been read" in caplog.text


@pytest.mark.once
async def test_a_directory_that_is_missing_is_not_taken_for_an_empty_one(landing):
    land(landing / "a", 1)
    await cron(read_jsonl(landing, watch=True), landing)
    away = landing.rename(landing.with_name("away"))
    for pattern in (landing, landing / "*"):
        with pytest.raises(ConnectorError, match="no file"):
            await cron(read_jsonl(pattern, watch=True), landing)
    away.rename(landing)
    assert await cron(read_jsonl(landing, watch=True), landing) == [1]


@pytest.mark.once
async def test_what_cannot_be_watched_is_refused(landing):
    with pytest.raises(OptionError, match="is a pipe"):
        await cron(read_csv("-", watch=True), landing)
    with pytest.raises(OptionError, match="max_delay"):
        collecting(read_csv(landing, watch=True), timestamp="v", window=stc.Tumbling(1))


def by_rename(log, name):
    log.rename(log.with_name(name))


def by_copy(log, name):
    shutil.copy(log, log.with_name(name))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("rotate", "names"),
    [
        (by_rename, ["app.log.1", "app.log.2"]),
        (by_copy, ["app.log-20240301", "app.log-20240302"]),
        (by_rename, ["app-2024-03-01.log", "app-2024-03-02.log"]),
    ],
)
async def test_new_logs_are_followed_but_never_a_rotated_copy(landing, rotate, names, restarts):
    log = saved(landing / "app.log", lines(1))
    saved(landing / "app.log.9.gz", gzip.compress(lines(-1).encode()))

    def changes():
        yield
        append(log, lines(2))
        rotate(log, names[0])
        saved(log, lines(3))
        yield
        saved(landing / "other.log", lines(4))
        yield
        append(landing / "other.log", lines(5))
        yield
        rotate(log, names[1])
        saved(log, lines(6, 7))
        (landing / "other.log").unlink()
        yield

    source = read_jsonl(landing, watch=True, follow=True)
    if restarts:
        found = [await cron(source, landing) for _ in changes()]
        assert list(
            latest(landing.parent / "state").manifest.sources["0:watched files"].position["followed"]
        ) == [str(log)]
    else:
        async with collecting(source) as run:
            found = [await values_so_far(run) for _ in changes()]
    assert found == [list(range(1, count + 1)) for count in (1, 3, 4, 5, 7)]


@pytest.mark.once
async def test_more_logs_are_followed_than_are_held_open(landing, monkeypatch):
    monkeypatch.setattr(followed_files, "MOST_OPEN_LOGS", 2)
    logs = [saved(landing / f"host{number}.log", "k=a v=1\nk=a v=") for number in range(6)]
    async with collecting(read_log(landing, "logfmt", follow=True, watch=True)) as run:
        assert await values_so_far(run) == [1] * 6
        for log in logs:
            append(log, "2\n")
        assert await values_so_far(run) == [1] * 6 + [2] * 6


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_cron_job_killed_at_random_counts_each_file_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (landing := tmp_path / "landing").mkdir()
    dice, expected, kills = random.Random(0), {}, 0
    job = "run landing --key file --incremental --checkpoint state --checkpoint-every 0.005 --quiet"
    began = time.monotonic()
    command(job)
    start_seconds = time.monotonic() - began

    def arrive():
        name, count = f"f{dice.getrandbits(40):x}", dice.choice([1, 50, 5000, 250_000])
        data = (json.dumps({"file": name}) + "\n").encode() * count
        is_packed, expected[name] = dice.random() < 0.5, count
        saved(landing / ".partial", gzip.compress(data, 1) if is_packed else data)
        (landing / ".partial").rename(landing / f"{name}.jsonl{'.gz' * is_packed}")

    for _ in range(45):
        for _ in range(4):
            arrive()
        before = list(landing.iterdir())
        with started(job, stdout=subprocess.DEVNULL) as process:
            time.sleep(start_seconds * dice.uniform(0.7, 1.6))
            arrive()
            process.kill()
            assert process.wait() in (0, -signal.SIGKILL), process.stderr.read()
        kills += process.returncode != 0
        if process.returncode != 0 and dice.random() < 0.8:
            continue
        command(job)
        for path in dice.sample(before, len(before) * 3 // 4):
            path.unlink()
    assert {row["file"]: row["count"] for row in json_rows(command(job).stdout)} == expected
    assert kills > 10

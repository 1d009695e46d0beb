"""A run that fails, stalls or does nothing useful says so, in words that the user can act on."""

import asyncio
import logging
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.runtime import backlog
from streamcombine.testing import ManualClock
from tests.state.test_checkpoints import sitting
from tests.support import EVENT_TIME, eventually, need, send_all, spin

pytestmark = pytest.mark.one_loop


def said(caplog, level=logging.WARNING):
    return [record.getMessage() for record in caplog.records if record.levelno == level]


def failing_sink(results):
    raise OSError("the disk is gone")


async def test_a_run_that_nobody_awaits_logs_its_error_at_once(caplog):
    run = stc.stream(inlet := stc.Inlet(), stc.Sum(), window=stc.CountWindow(1), sink=failing_sink)
    with pytest.raises(OSError, match="the disk is gone") as raised:
        async with run:
            assert run.error is None
            await inlet.send(("a", 1))
            await eventually(lambda: run.error)
            (line,) = said(caplog, logging.ERROR)
            assert "the disk is gone" in line
    assert run.error is raised.value


async def test_an_error_that_reaches_the_caller_is_not_logged_too(caplog):
    with pytest.raises(stc.RecordError):
        await stc.combine_by_key([("a", "text")], stc.Sum())
    with pytest.raises(OSError, match="the disk is gone"):
        async with stc.stream([("a", 1)], stc.Sum(), sink=failing_sink) as run:
            await run.wait()
    assert not caplog.records


@pytest.mark.parametrize("reads_one", [False, True])
async def test_a_run_whose_results_nobody_takes_names_the_cure(caplog, monkeypatch, reads_one):
    monkeypatch.setattr(backlog, "_UNTAKEN_SECONDS", 0 if reads_one else 1000)
    async with stc.stream(inlet := stc.Inlet(64), stc.Sum(), window=stc.Tumbling(1), **EVENT_TIME) as run:
        sending = asyncio.create_task(send_all(inlet, (("a", 1, at) for at in range(10**6))))
        if reads_one:
            await anext(run)
        await eventually(lambda: caplog.records)
        sending.cancel()
    (line,) = said(caplog)
    assert "sink=" in line
    assert "snapshot" in line


async def test_a_finished_job_tells_a_sender_why_and_how_to_shut_down(tmp_path):
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), checkpoint=tmp_path, sink=[].extend) as run:
        inlet.close()
        await run.wait()
    with pytest.raises(stc.InletClosed, match=r"has finished.*inlet was closed.*suspend\(\)"):
        await sitting(tmp_path, [("a", 1)])


@pytest.mark.parametrize("options", [{}, {"workers": 2, "executor": "process"}], ids=["inline", "processes"])
async def test_counting_a_condition_warns_once(tmp_path, caplog, options):
    need("msgspec")
    for name in "ab":
        (tmp_path / name).write_text('{"status": 200}\n{"status": 500}\n')
    counting = stc.Count(lambda event: event["status"] >= 500)
    assert await stc.combine_by_key(read_jsonl(tmp_path / "*"), counting, key=(), **options) == {(): 4}
    (line,) = said(caplog)
    assert "Sum(" in line


async def test_counting_values_does_not_warn(caplog):
    assert await stc.combine_by_key([("a", 0), ("a", None)], stc.Count(lambda v: v)) == {"a": 1}
    assert not caplog.records


@pytest.mark.parametrize(
    "window", [stc.Sliding("5m", "1s"), stc.Session("1m"), stc.CountWindow(9, "1m")], ids=repr
)
async def test_windows_that_ended_while_the_job_was_down_are_not_open(tmp_path, window):
    await sitting(tmp_path, [("a", 1)], window=window, clock=ManualClock(0))
    closed, options = [], {"window": window, "clock": ManualClock(86_400), "checkpoint": tmp_path}
    async with stc.stream(stc.Inlet(), stc.Sum(), sink=closed.extend, **options) as run:
        assert await run.snapshot() == []
    assert {result.value for result in closed} == {1}


async def test_slow_saves_take_at_most_half_of_the_time(tmp_path):
    class SlowToCommit:
        saving = 0

        async def commit(self):
            self.saving += 3
            clock.seconds += 3
            return "position"

        async def open(self, *arguments):
            pass

        write = close = open

    sink, clock = SlowToCommit(), SimpleNamespace(seconds=0, now=lambda: clock.seconds)
    options = {"checkpoint": tmp_path, "checkpoint_every": 0.1, "clock": clock, "sink": sink}
    async with stc.stream(stc.Inlet(), stc.Sum(), **options) as run:
        for _ in range(60):
            clock.seconds += 0.5
            await run._supervisor.command(lambda driver: driver.periodic[0].do_if_due())
        assert 15 < sink.saving <= 30 + 6


@pytest.mark.parametrize("count", [3, 3000])
async def test_a_run_that_rejects_every_record_says_so(caplog, count):
    records = iter([{"shop": "a", "amount": 1}] * count)
    assert await stc.combine_by_key(records, stc.Sum("amuont"), key="shop", on_error=lambda *_: None) == {}
    (line,) = said(caplog)
    assert "no record has been combined" in line
    assert "did you mean 'amount'?" in line


async def test_a_run_that_rejects_some_does_not(caplog):
    await stc.combine_by_key([("a", "x"), ("a", 1)], stc.Sum(), on_error=lambda *_: None)
    await spin()
    assert not caplog.records


async def test_a_misspelt_attribute_gets_the_near_names():
    with pytest.raises(stc.RecordError, match=r"did you mean 'amount'\?"):
        await stc.combine_by_key([SimpleNamespace(amount=1)], stc.Sum("amuont"), key=())


@pytest.mark.parametrize(
    ("window", "shown"),
    [
        (stc.Tumbling("1h"), 'Tumbling("1h")'),
        (stc.Tumbling("1mo", "-90m", "Etc/GMT+5"), 'Tumbling("1mo", offset="-1h30m", tz="Etc/GMT+5")'),
        (stc.Sliding(0.25, "1ms"), 'Sliding("250ms", "1ms")'),
        (stc.CountWindow(60, 60), 'CountWindow(60, "1m")'),
    ],
)
async def test_another_window_is_shown_as_it_is_written(tmp_path, window, shown):
    await sitting(tmp_path, [], window=window)
    with pytest.raises(stc.CheckpointError, match="keep this one") as raised:
        await sitting(tmp_path, [], window=stc.Session("1d"))
    assert f'its window is {shown}, not Session("1d")' in str(raised.value)

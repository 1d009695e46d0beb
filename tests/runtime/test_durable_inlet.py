"""A durable inlet and its journal."""

import asyncio
import errno
import os
import shutil
from contextlib import asynccontextmanager, suppress

import pytest

import streamcombine as stc
from streamcombine.state import journal
from streamcombine.testing import ManualClock
from tests.command import command
from tests.support import by_key, rows, send_all, spin

pytestmark = pytest.mark.one_loop


class Crash(Exception):
    pass


@asynccontextmanager
async def crashing(directory, durable=True, **options):
    """A run that ends without a save."""
    inlet = stc.Inlet(durable=durable)
    with suppress(Crash):
        async with stc.stream(
            inlet, stc.Sum(), checkpoint=directory, checkpoint_every="1d", **options
        ) as run:
            yield inlet, run
            raise Crash


async def totals(directory, **options):
    async with crashing(directory, **options) as (_, run):
        return by_key(await run.snapshot())


def segments(directory):
    return sorted(directory.glob("journal-*"))


async def three_writes(directory):
    """Gives the journal's file, and its size after each."""
    sizes = []
    async with crashing(directory) as (inlet, _):
        for value in (1, 10, 100):
            await inlet.send(("a", value))
            sizes.append(segments(directory)[0].stat().st_size)
    return segments(directory)[0], sizes


async def test_a_replay_keeps_the_first_times_of_arrival(tmp_path):
    clock, closed = ManualClock(), []
    options = {"window": stc.Tumbling("1m"), "clock": clock, "sink": closed.extend}
    async with crashing(tmp_path, **options) as (inlet, _):
        await inlet.send(("a", 1))
        await clock.advance(30)
        await inlet.send(("a", 2))
    await clock.advance("1h")
    async with crashing(tmp_path, **options) as (inlet, run):
        await clock.advance(0)
        assert (rows(closed), run.stats.late) == ([("a", 0, 60, 3)], 0)


async def test_sends_that_wait_together_share_a_sync(tmp_path, monkeypatch):
    syncs = []
    async with crashing(tmp_path) as (inlet, run):
        monkeypatch.setattr(journal, "sync_file", syncs.append)
        await asyncio.gather(*(inlet.send(("a", 1)) for _ in range(100)))
        assert (len(syncs), await run.get("a")) == (1, 100)


async def test_a_torn_last_write_is_dropped_wherever_it_is_cut(tmp_path, caplog):
    path, sizes = await three_writes(tmp_path / "whole")
    for size in range(sizes[1] + 1, sizes[2], 5):
        shutil.copytree(path.parent, torn := tmp_path / str(size))
        os.truncate(torn / path.name, size)
        async with crashing(torn) as (inlet, _):
            await inlet.send(("a", 1000))
        assert await totals(torn) == {"a": 1011}
    assert "cut short" in caplog.text


async def test_damage_before_the_last_write_is_an_error_that_changes_nothing(tmp_path):
    path, sizes = await three_writes(tmp_path)
    whole = path.read_bytes()
    for at in range(0, sizes[1], 3):
        path.write_bytes(damaged := whole[:at] + bytes([whole[at] ^ 64]) + whole[at + 1 :])
        with pytest.raises(stc.CheckpointError, match=f"{path.name} is damaged"):
            await totals(tmp_path)
        assert path.read_bytes() == damaged
    path.write_bytes(whole)
    assert await totals(tmp_path) == {"a": 111}


async def test_a_missing_file_of_the_journal_is_an_error(tmp_path):
    for _ in range(2):
        await three_writes(tmp_path)
    segments(tmp_path)[0].unlink()
    with pytest.raises(stc.CheckpointError, match="3 records before it are missing"):
        await totals(tmp_path)


async def test_a_full_disk_fails_the_sends_that_were_not_stored_and_no_others(tmp_path, monkeypatch):
    failures = [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))]

    def sync(descriptor):
        if failures:
            raise failures.pop()

    async with crashing(tmp_path) as (inlet, run):
        await inlet.send(("a", 1))
        monkeypatch.setattr(journal, "sync_file", sync)
        errors = await asyncio.gather(
            inlet.send(("a", 10)), run.send_and_get(("a", 10)), return_exceptions=True
        )
        assert [type(error) for error in errors] == [stc.CheckpointError] * 2
        assert os.strerror(errno.ENOSPC) in str(errors[0])
        assert await run.send_and_get(("a", 100)) == 101
    assert await totals(tmp_path) == {"a": 101}


async def test_checkpoints_trim_the_journal_and_the_older_one_can_still_be_used(tmp_path):
    async with crashing(tmp_path) as (inlet, run):
        for _ in range(10):
            await inlet.send(("a", 1))
            await run.checkpoint()
            assert len(segments(tmp_path)) == 1
    max(tmp_path.glob("checkpoint-*")).unlink()
    assert await totals(tmp_path) == {"a": 10}


async def test_a_record_that_cannot_count_raises_in_its_sender(tmp_path):
    async with crashing(tmp_path) as (inlet, run):
        with pytest.raises(stc.RecordError):
            await inlet.send(("a", "two"))
        with pytest.raises(stc.SerializationError):
            await inlet.send((object(), 1))
        await inlet.send(("a", 1))
        assert (run.error, run.stats.rejected) == (None, 1)
    assert await totals(tmp_path) == {"a": 1}


async def test_a_send_from_a_thread_waits_for_the_disk(tmp_path):
    async with crashing(tmp_path) as (inlet, _):
        await asyncio.gather(*(asyncio.to_thread(inlet.send_threadsafe, ("a", 1)) for _ in range(8)))
    assert await totals(tmp_path) == {"a": 8}


async def test_sends_beyond_the_capacity_wait_their_turn(tmp_path):
    async with stc.stream(inlet := stc.Inlet(3, durable=True), stc.Sum(), checkpoint=tmp_path) as run:
        await asyncio.gather(*(send_all(inlet, [("a", 1)] * 3) for _ in range(20)))
        assert await run.get("a") == 60


async def test_a_send_that_meets_a_suspend_counts_if_it_returned(tmp_path):
    stored = 0

    async def keep_sending():
        nonlocal stored
        with suppress(stc.InletClosed):
            while True:
                await inlet.send(("a", 1))
                stored += 1

    for _ in range(5):
        async with stc.stream(inlet := stc.Inlet(durable=True), stc.Sum(), checkpoint=tmp_path):
            senders = asyncio.gather(*(keep_sending() for _ in range(5)))
            await inlet.send(("b", 1))
        await senders
    assert await totals(tmp_path) == {"a": stored, "b": 5}


async def test_an_inlet_that_is_no_longer_durable_still_replays(tmp_path):
    await three_writes(tmp_path)
    assert await totals(tmp_path, durable=False) == {"a": 111}


async def test_what_cannot_be_durable_is_refused(tmp_path):
    with pytest.raises(stc.OptionError, match="checkpoint="):
        stc.stream(stc.Inlet(durable=True), stc.Sum())
    async with crashing(tmp_path) as (inlet, _):
        for send in (inlet.send_nowait, inlet.send_threadsafe):
            with pytest.raises(stc.RunStateError, match=r"await inlet\.send"):
                send(("a", 1))


@pytest.mark.once
async def test_inspect_shows_the_views_and_the_journal(tmp_path):
    flow = stc.Flow(inlet := stc.Inlet(durable=True), checkpoint=tmp_path, dedupe=stc.Dedupe(1, within=60))
    flow.combine("minutes", stc.Sum(), window=stc.Tumbling("1m")).combine("ever", stc.Sum())
    async with flow:
        await send_all(inlet, [("a", 1), ("a", 2)])
        lines = [" ".join(line.split()) for line in command(f"inspect {tmp_path}").stdout.splitlines()]
    assert {"view minutes", "view ever", "dedupe by 1; 0 duplicates dropped"} <= set(lines)
    assert any(line.startswith("journal 0 2 records to replay") for line in lines)


async def test_a_record_on_which_a_combiner_fails_can_be_left_out_of_the_replay(tmp_path):
    def job(inlet, **options):
        return stc.stream(inlet, stc.Max(), checkpoint=tmp_path, **options)

    with pytest.raises(TypeError):
        async with job(inlet := stc.Inlet(durable=True)) as run:
            await send_all(inlet, [("a", 1), ("a", "text")])
            await run.wait()
    with pytest.raises(TypeError, match=r"replaying the journal .* a function as where="):
        await job(stc.Inlet(durable=True)).__aenter__()
    async with job(stc.Inlet(durable=True), where=lambda pair: pair[1] != "text") as run:
        assert await run.get("a") == 1


async def test_an_upgrade_takes_no_acknowledged_record_from_a_view(tmp_path):
    await three_writes(tmp_path)
    flow = stc.Flow(stc.Inlet(durable=True), checkpoint=tmp_path, upgrade=True, on_error=lambda *_: None)
    flow.combine("old", stc.Sum())
    flow.combine("new", stc.Count(), key="absent")
    with pytest.raises(stc.CheckpointError, match="Start the job once as it was"):
        await flow.__aenter__()
    assert await totals(tmp_path) == {"a": 111}


@pytest.mark.parametrize("turns", range(6))
async def test_a_request_is_refused_only_if_its_record_does_not_count(tmp_path, turns):
    async with crashing(tmp_path) as (_, run):
        requests = asyncio.gather(*(run.send_and_get(("a", 1)) for _ in range(5)), return_exceptions=True)
        await spin(1 + turns)
    refused = sum(isinstance(outcome, stc.InletClosed) for outcome in await requests)
    assert (await totals(tmp_path)).get("a", 0) == 5 - refused

"""What the clock drives: idleness, arrival time and provisional results."""

import asyncio
import contextlib
import logging

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests.support import (
    EVENT_TIME,
    assert_accounted,
    by_key,
    rows,
    run_to_end,
    send_all,
    spin,
    tick,
    trickle,
    until_stalled,
)

TENS = {**EVENT_TIME, "window": stc.Tumbling(10)}
PLACEMENTS = {"fused": {}, "workers": {"workers": 3}, "threads": {"workers": 2, "executor": "thread"}}


@pytest.fixture(params=PLACEMENTS)
def clocked(request):
    """Opens a run on a manual clock. Gives `after(seconds)`, which returns the new results."""

    @contextlib.asynccontextmanager
    async def clocked(source, combiner, **options):
        clock, written = ManualClock(), []
        options |= {"clock": clock, "sink": written.extend, **PLACEMENTS[request.param]}

        async def after(seconds):
            await tick(run, clock, seconds)
            fresh = list(written)
            written.clear()
            return fresh

        async with stc.stream(source, combiner, **options) as run:
            yield after

    return clocked


async def test_manual_clock_moves_only_when_told():
    clock = ManualClock(start=3)
    assert (ManualClock().now(), clock.now()) == (0, 3)
    await clock.advance(1.5)
    assert clock.now() == 4.5


async def test_idleness_closes_the_last_window_once(clocked):
    inlet = stc.Inlet()
    async with clocked(inlet, stc.Sum(), idle_timeout=5, **TENS) as after:
        await send_all(inlet, [("a", 1, 1), ("a", 2, 2)])
        assert rows(await after(20)) == [("a", 0, 10, 3)]
        assert await after(100) == []


async def test_event_time_follows_the_clock_from_the_moment_of_idleness(clocked):
    inlet = stc.Inlet()
    async with clocked(inlet, stc.Sum(), idle_timeout=5, **TENS) as after:
        await inlet.send(("a", 1, 2))
        assert await after(12) == []
        assert rows(await after(2)) == [("a", 0, 10, 1)]


async def test_silent_source_goes_idle_and_is_late_when_it_returns(clocked):
    talking, silent, late = stc.Inlet(), stc.Inlet(), []
    source = stc.merge(talking, silent)
    async with clocked(source, stc.Sum(), idle_timeout=5, on_late=late.append, **TENS) as after:
        await send_all(talking, [("a", 1, 1), ("a", 1, 25)])
        assert await after(4) == []
        assert rows(await after(2)) == [("a", 0, 10, 1)]
        await silent.send(("a", 1, 2))
        assert await after(0) == []
        assert late == [("a", 1, 2)]
        assert rows(await after(100)) == [("a", 20, 30, 1)]


async def test_source_that_returns_holds_the_watermark_again(clocked):
    steady, returning = stc.Inlet(), stc.Inlet()
    async with clocked(stc.merge(steady, returning), stc.Sum(), idle_timeout=5, **TENS) as after:
        assert await after(4) == []
        await send_all(steady, [("a", 1, 1), ("a", 1, 11)])
        assert rows(await after(2)) == [("a", 0, 10, 1)]
        await returning.send(("a", 1, 12))
        assert await after(0) == []
        await steady.send(("a", 1, 50))
        assert await after(1) == []


async def test_record_that_is_ready_is_read_before_its_source_is_called_idle():
    ahead, behind, clock, written = stc.Inlet(), stc.Inlet(), ManualClock(), []
    options = {"idle_timeout": 5, "clock": clock, "sink": written.extend, **TENS}
    async with stc.stream(stc.merge(ahead, behind), stc.Sum(), **options) as run:
        await send_all(ahead, [("a", 1, 1), ("a", 1, 25)])
        await tick(run, clock)
        behind.send_nowait(("b", 1, 2))
        await clock.advance(60)
    assert rows(written) == [("a", 0, 10, 1), ("b", 0, 10, 1), ("a", 20, 30, 1)]
    assert run.stats.late == 0


@pytest.mark.one_loop
async def test_backpressure_is_not_idleness():
    clock, released, written, produced = ManualClock(), asyncio.Event(), [], 0

    async def stalling_sink(results):
        await released.wait()
        written.extend(results)

    async def always_ready():
        # Closes a window with each record, to fill every buffer up to the sink.
        nonlocal produced
        while not released.is_set():
            produced += 1
            yield ("filler", 1, 10 * produced - 10**9)
        yield ("filler", 1, 10 * (produced + 1) - 10**9)
        yield ("b", 1, 2)

    source = stc.merge(trickle([("a", 1, 1), ("a", 1, 25)]), always_ready())
    options = {"idle_timeout": 5, "clock": clock, "sink": stalling_sink, "batch_size": 16, **TENS}
    async with stc.stream(source, stc.Sum(), **options) as run:
        await until_stalled(lambda: produced)
        advancing = asyncio.create_task(clock.advance(60))
        await spin()
        released.set()
        await advancing
        await run.wait()
    assert ("b", 0, 10, 1) in rows(written)
    assert run.stats.late == 0


async def test_source_that_stalls_the_watermark_is_reported(clocked, caplog):
    talking, silent = stc.Inlet(), stc.Inlet()
    with caplog.at_level(logging.WARNING):
        async with clocked(stc.merge(talking, silent), stc.Sum(), **TENS) as after:
            for at in (1, 3600, 7200):
                await talking.send(("a", 1, at))
                assert await after(3600) == []
    assert "source" in caplog.text.lower()
    assert "idle_timeout" in caplog.text


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (stc.Tumbling(10), [("a", 0, 10, 3)]),
        (stc.Sliding(10, 5), [("a", -5, 5, 1), ("a", 0, 10, 3), ("a", 5, 15, 2)]),
        (stc.Session(7), [("a", 0, 13, 3)]),
    ],
    ids=["tumbling", "sliding", "session"],
)
async def test_arrival_windows_close_on_a_timer(clocked, window, expected):
    inlet = stc.Inlet()
    async with clocked(inlet, stc.Sum(), window=window) as after:
        await inlet.send(("a", 1))
        early = await after(6)
        assert rows(early) == [row for row in expected if row[2] <= 6]
        await inlet.send(("a", 2))
        assert rows(early + await after(9)) == expected


async def test_arrival_time_is_the_time_of_the_send():
    class SettableClock(ManualClock):
        seconds = 0

        def now(self):
            return self.seconds

    inlet, clock, written = stc.Inlet(), SettableClock(), []
    async with stc.stream(inlet, stc.Sum(), window=stc.Tumbling(10), clock=clock, sink=written.extend):
        # Nothing suspends here, so the run reads both records after the last change.
        clock.seconds = 9
        inlet.send_nowait(("a", 1))
        clock.seconds = 11
        inlet.send_nowait(("a", 2))
        clock.seconds = 25
    assert rows(written) == [("a", 0, 10, 1), ("a", 10, 20, 2)]


@pytest.mark.parametrize("window", [stc.Tumbling(10), stc.Tumbling(0.000002), stc.Session(0.000002)])
@pytest.mark.parametrize("wrap", [list, trickle])
async def test_clock_that_gains_on_every_read_makes_nothing_late(window, wrap):
    class GainingClock(ManualClock):
        reads = 0

        def now(self):
            self.reads += 1
            return 9.99999 + self.reads / 1e6

    results, stats = await run_to_end(
        wrap([("a", 1)] * 10), stc.Sum(), window=window, clock=GainingClock(), batch_size=1
    )
    assert sum(result.value for result in results) == 10
    assert (stats.combined, stats.late) == (10, 0)
    assert_accounted(stats, 10)


async def test_running_totals_cover_only_what_changed(clocked):
    inlet = stc.Inlet()
    async with clocked(inlet, stc.Sum(), emit_every=5) as after:
        await send_all(inlet, [("a", 1), ("b", 2)])
        assert await after(4) == []
        first = await after(1)
        assert by_key(first) == {"a": 1, "b": 2}
        assert not any(result.final for result in first)
        assert await after(5) == []
        await inlet.send(("a", 3))
        assert by_key(await after(5)) == {"a": 4}


async def test_every_key_gets_a_final_after_its_running_totals():
    inlet, clock, written = stc.Inlet(), ManualClock(), []
    async with stc.stream(inlet, stc.Sum(), emit_every=5, clock=clock, sink=written.extend) as run:
        await inlet.send(("a", 1))
        await tick(run, clock, 5)
    assert [(result.value, result.final) for result in written] == [(1, False), (1, True)]


@pytest.mark.parametrize(
    "make_combiner",
    [stc.Collect, lambda: stc.Aggregate([], lambda held, n: held.append(n) or held, list.__iadd__)],
    ids=["built-in", "custom"],
)
async def test_straggler_revises_an_early_answer_without_changing_it(clocked, make_combiner):
    inlet = stc.Inlet()
    async with clocked(inlet, make_combiner(), emit_every=1, **{**TENS, "max_delay": 100}) as after:
        await inlet.send(("a", 1, 5))
        [early] = await after(1)
        await inlet.send(("a", 2, 3))
        [revised] = await after(1)
        await inlet.send(("b", 0, 110))
        [final] = await after(0)
    answers = [(sorted(result.value), result.final) for result in (early, revised, final)]
    assert answers == [([1], False), ([1, 2], False), ([1, 2], True)]
    assert early.window == revised.window == final.window


async def test_provisional_sliding_results_cover_each_window_of_a_record(clocked):
    inlet = stc.Inlet()
    async with clocked(inlet, stc.Sum(), emit_every=1, window=stc.Sliding(10, 5), **EVENT_TIME) as after:
        await inlet.send(("a", 1, 6))
        assert rows(await after(1)) == [("a", 0, 10, 1), ("a", 5, 15, 1)]
        assert await after(1) == []


async def test_provisional_sessions_are_absorbed_by_a_larger_one(clocked):
    inlet = stc.Inlet()
    options = {"timestamp": 2, "window": stc.Session(5), "max_delay": 100, "emit_every": 1}
    async with clocked(inlet, stc.Sum(), **options) as after:
        await send_all(inlet, [("a", 1, 0), ("a", 2, 8)])
        assert rows(await after(1)) == [("a", 0, 5, 1), ("a", 8, 13, 2)]
        await send_all(inlet, [("a", 4, 4), ("b", 0, 200)])
        finals = await after(0)
        assert rows(finals) == [("a", 0, 13, 7)]
        assert finals[0].final

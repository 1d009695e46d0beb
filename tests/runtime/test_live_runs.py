"""Reading and steering a run in flight: snapshots, sinks, draining, backpressure and chains."""

import asyncio

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests.support import (
    EVENT_TIME,
    Endless,
    by_key,
    rows,
    send_all,
    spin,
    tick,
    trickle,
    until_stalled,
    windows_of,
)

TENS = {**EVENT_TIME, "window": stc.Tumbling(10)}
PLACEMENTS = {
    "fused": {},
    "workers": {"workers": 3, "max_keys": 2},
    "threads": {"workers": 2, "executor": "thread"},
}


@pytest.fixture(params=PLACEMENTS)
def placement(request):
    return PLACEMENTS[request.param]


def a_window_per_record():
    return Endless(lambda n: ("a", 1, 10 * n))


async def test_snapshot_covers_every_send_that_returned(placement):
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum(), **placement) as run:
        assert await run.snapshot() == []
        for total in range(1, 10):
            await send_all(inlet, [(key, 1) for key in "abc"])
            snapshot = await run.snapshot()
            assert by_key(snapshot) == dict.fromkeys("abc", total)
            assert not any(result.final for result in snapshot)


async def test_snapshot_of_chosen_keys(placement):
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Mean().map(str), **placement) as run:
        await send_all(inlet, [("a", 1), ("b", 2), (1, 3), (None, 4)])
        assert by_key(await run.snapshot(keys=["a", 1.0, None, "unseen"])) == {
            "a": "1.0",
            1: "3.0",
            None: "4.0",
        }
        assert await run.snapshot(keys=[]) == []


async def test_snapshot_and_state_do_not_change_each_other(placement):
    inlet, written = stc.Inlet(), []
    combiner = stc.Aggregate([], lambda held, n: held.append(n) or held, list.__iadd__)
    async with stc.stream(inlet, combiner, sink=written.extend, **placement) as run:
        await inlet.send(("a", 1))
        [kept], [changed] = await asyncio.gather(run.snapshot(), run.snapshot())
        changed.value.append(100)
        await inlet.send(("a", 2))
    assert kept.value == [1]
    assert sorted(written[0].value) == [1, 2]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (stc.Sliding(10, 5), [("a", -5, 5, 1), ("a", 0, 10, 3), ("a", 5, 15, 2)]),
        (stc.Session(7), [("a", 1, 13, 3)]),
    ],
    ids=["sliding", "session"],
)
async def test_snapshot_shows_whole_windows(window, expected, placement):
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum(), timestamp=2, max_delay=60, window=window, **placement) as run:
        await send_all(inlet, [("a", 1, 1), ("a", 2, 6)])
        assert rows(await run.snapshot()) == expected


async def test_snapshot_holds_a_closed_window_until_it_is_delivered(placement):
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum(), **TENS, **placement) as run:
        await send_all(inlet, [("a", 1, 1), ("a", 2, 11), ("a", 4, 21)])
        expected = [("a", 0, 10, 1), ("a", 10, 20, 2), ("a", 20, 30, 4)]
        assert rows(await run.snapshot()) == expected
        assert rows([await anext(run)]) == expected[:1]
        assert rows(await run.snapshot()) == expected[1:]


@pytest.mark.one_loop
async def test_snapshot_and_drain_inside_the_loop_with_full_buffers(placement):
    source, results = a_window_per_record(), []
    async with stc.stream(source, stc.Sum(), batch_size=16, **TENS, **placement) as run:
        async for result in run:
            results.append(result)
            if len(results) == 1:
                await until_stalled(lambda: source.produced)
                assert rows(await run.snapshot())[0] == ("a", 10, 20, 1)
                await run.drain()
    assert rows(results) == [("a", 10 * n, 10 * n + 10, 1) for n in range(source.produced)]
    assert source.closed


@pytest.mark.one_loop
async def test_snapshot_reaches_sends_held_up_by_a_stalled_consumer(placement):
    inlet, sent = stc.Inlet(capacity=4), 0

    async def send_until_closed():
        nonlocal sent
        with pytest.raises(stc.InletClosed):
            while True:
                await inlet.send(("a", 1, 10 * sent))
                sent += 1

    async with stc.stream(inlet, stc.Sum(), **TENS, **placement) as run:
        sending = asyncio.create_task(send_until_closed())
        await until_stalled(lambda: sent)
        sent_before = sent
        assert len(await run.snapshot()) >= sent_before
        await run.drain()
        await sending
        assert len([result async for result in run]) == sent


@pytest.mark.one_loop
async def test_stalled_consumer_stops_the_source_until_it_reads_again():
    source = a_window_per_record()
    async with stc.stream(source, stc.Sum(), batch_size=16, workers=2, **TENS) as run:
        await until_stalled(lambda: source.produced)
        stalled_at = source.produced
        assert stalled_at < 200_000
        for _ in range(stalled_at + 1):
            await anext(run)
        assert source.produced > stalled_at


async def test_sink_gets_lists_one_call_at_a_time(placement):
    written, calls_open = [], 0

    async def sink(results):
        nonlocal calls_open
        calls_open += 1
        await spin(5)
        assert (calls_open, type(results)) == (1, list)
        written.extend(results)
        calls_open -= 1

    events = [(n % 5, 1, 10 * n) for n in range(50)]
    async with stc.stream(trickle(events), stc.Sum(), sink=sink, batch_size=2, **TENS, **placement) as run:
        await run.wait()
        assert rows(written) == [(key, at, at + 10, 1) for key, _, at in events]
        assert run.stats.results_out == 50


async def test_drain_writes_every_open_window_and_may_be_repeated(placement):
    inlet, written = stc.Inlet(), []

    async def sink(results):
        await spin(5)
        written.extend(results)

    async with stc.stream(inlet, stc.Sum(), sink=sink, **TENS, **placement) as run:
        await send_all(inlet, [("a", 1, 1), ("b", 2, 11)])
        await run.drain()
        assert rows(written) == [("a", 0, 10, 1), ("b", 10, 20, 2)]
        with pytest.raises(stc.InletClosed):
            await inlet.send(("a", 1, 12))
        await run.drain()
        await run.wait()
    assert [result.final for result in written] == [True, True]


async def test_drain_does_not_wait_for_a_silent_source():
    waiting = asyncio.Event()

    async def one_then_silence():
        yield ("a", 1)
        waiting.set()
        await asyncio.Event().wait()

    async with stc.stream(one_then_silence(), stc.Sum()) as run:
        await waiting.wait()
        await run.drain()
        assert by_key([result async for result in run]) == {"a": 1}


@pytest.mark.parametrize("method", ["snapshot", "drain"])
@pytest.mark.parametrize("callback", ["sink", "on_late", "on_error"])
async def test_call_from_the_runs_own_callback_is_refused(method, callback):
    async def call_back_in(*_):
        await getattr(run, method)()

    inlet = stc.Inlet()
    options = {"sink": lambda results: None, "on_error": lambda *_: None, callback: call_back_in}
    with pytest.raises(stc.RunStateError):
        async with stc.stream(inlet, stc.Sum(), **TENS, **options) as run:
            for record in [("a", 1, 1), ("a", 1, 11), ("a", 1, 2), "malformed"]:
                inlet.send_nowait(record)
            await run.wait()


async def test_chained_run_stamps_results_just_inside_their_window():
    events = [("a", 1, 1), ("a", 2, 15), ("a", 4, 25)]
    upstream = stc.stream(trickle(events), stc.Sum(), **TENS)
    assert await windows_of(upstream, stc.Collect(), window=stc.Tumbling(20)) == [
        ("a", 0, 20, [1, 2]),
        ("a", 20, 40, [4]),
    ]
    upstream = stc.stream(events[:1], stc.Sum(), **TENS)
    assert await windows_of(upstream, stc.Sum(), window=stc.Session(1)) == [("a", 9.999999, 10.999999, 1)]


async def test_chained_run_passes_on_its_watermark_and_is_closed_with_the_chain():
    inlet = stc.Inlet()
    upstream = stc.stream(inlet, stc.Sum(), **TENS)
    async with stc.stream(upstream, stc.Sum(), window=stc.Tumbling(60)) as run:
        # No upstream result lies past 60, so only the watermark can close the minute.
        await send_all(inlet, [("a", 1, 1), ("a", 2, 11), ("a", 4, 65)])
        assert rows([await anext(run)]) == [("a", 0, 60, 3)]
    with pytest.raises(stc.InletClosed):
        await inlet.send(("a", 1, 66))


async def test_chained_run_passes_on_finals_only():
    inlet, clock, written = stc.Inlet(), ManualClock(), []
    upstream = stc.stream(inlet, stc.Sum(), emit_every=1, clock=clock)
    async with stc.stream(upstream, stc.Collect(), sink=written.extend) as run:
        await inlet.send(("a", 1))
        await tick(run, clock, 1)
        await inlet.send(("a", 2))
        inlet.close()
        await run.wait()
    assert by_key(written) == {"a": [3]}


async def test_leaving_a_chain_with_a_sink_drains_all_of_it():
    inlet, written = stc.Inlet(), []
    upstream = stc.stream(inlet, stc.Sum(), **TENS)
    async with stc.stream(upstream, stc.Sum(), window=stc.Tumbling(60), sink=written.extend):
        await send_all(inlet, [("a", 1, 1), ("a", 2, 11)])
    assert rows(written) == [("a", 0, 60, 3)]


async def test_upstream_error_reaches_the_end_of_the_chain():
    with pytest.raises(stc.RecordError):
        await stc.combine_by_key(stc.stream([("a", "text")], stc.Sum()), stc.Sum())

"""Pushing records into a run."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.runtime.input.staging import Staging
from tests.support import EVENT_TIME, by_key, rows, send_all, spin


async def test_records_sent_before_the_run_starts_are_kept():
    inlet = stc.Inlet()
    await inlet.send(("a", 1))
    inlet.send_nowait(("a", 2))
    inlet.close()
    assert await stc.combine_by_key(inlet, stc.Collect()) == {"a": [1, 2]}


async def test_send_nowait_refuses_when_full():
    inlet = stc.Inlet(capacity=2)
    inlet.send_nowait(("a", 1))
    inlet.send_nowait(("a", 2))
    with pytest.raises(stc.InletFull):
        inlet.send_nowait(("a", 4))
    inlet.close()
    assert await stc.combine_by_key(inlet, stc.Sum()) == {"a": 3}


async def test_sender_waits_for_a_slow_consumer_and_nothing_is_dropped():
    inlet, written = stc.Inlet(capacity=2), []

    async def slow_sink(results):
        await spin(10)
        written.extend(results)

    sending = asyncio.create_task(send_all(inlet, [("a", 1, at) for at in range(100)]))
    await spin()
    assert not sending.done()
    async with stc.stream(inlet, stc.Sum(), window=stc.Tumbling(1), sink=slow_sink, **EVENT_TIME):
        await sending
    assert rows(written) == [("a", at, at + 1, 1) for at in range(100)]


async def test_many_senders_each_keep_their_order():
    inlet, written = stc.Inlet(capacity=3), []
    async with stc.stream(inlet, stc.Collect(), sink=written.extend):
        await asyncio.gather(*(send_all(inlet, [(key, n) for n in range(50)]) for key in range(10)))
    assert by_key(written) == {key: list(range(50)) for key in range(10)}


async def test_cancelled_send_adds_nothing_and_blocks_nobody():
    inlet, written = stc.Inlet(capacity=1), []
    await inlet.send(("a", 1))
    cancelled, waiting = (asyncio.create_task(inlet.send(("a", n))) for n in (100, 2))
    await spin()
    cancelled.cancel()
    async with stc.stream(inlet, stc.Sum(), sink=written.extend):
        await waiting
    assert cancelled.cancelled()
    assert by_key(written) == {"a": 3}


async def test_threads_send_through_a_small_buffer():
    inlet, written = stc.Inlet(capacity=4), []

    def send_from_thread(key):
        for n in range(200):
            inlet.send_threadsafe((key, n))

    async with stc.stream(inlet, stc.Collect(), sink=written.extend):
        await asyncio.gather(*(asyncio.to_thread(send_from_thread, key) for key in "abc"))
    assert by_key(written) == {key: list(range(200)) for key in "abc"}


async def test_sender_may_reuse_its_dict():
    inlet, record = stc.Inlet(), {}
    async with stc.stream(inlet, stc.Sum("n"), key="user") as run:
        for record["user"], record["n"] in [("a", 1), ("b", 2), ("a", 4)]:
            await inlet.send(record)
        assert by_key(await run.snapshot()) == {"a": 5, "b": 2}


async def test_closed_inlet_refuses_every_kind_of_send():
    inlet = stc.Inlet()
    inlet.close()
    inlet.close()
    with pytest.raises(stc.InletClosed):
        await inlet.send(("a", 1))
    with pytest.raises(stc.InletClosed):
        inlet.send_nowait(("a", 1))
    with pytest.raises(stc.InletClosed):
        await asyncio.to_thread(inlet.send_threadsafe, ("a", 1))


async def test_send_after_the_block_is_refused():
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum()):
        await inlet.send(("a", 1))
    with pytest.raises(stc.InletClosed):
        await inlet.send(("a", 1))


async def test_bad_record_fails_the_run_and_later_sends_say_why():
    inlet = stc.Inlet()
    with pytest.raises(stc.RecordError) as failure:
        async with stc.stream(inlet, stc.Sum()) as run:
            inlet.send_nowait(("a", 1))
            inlet.send_nowait(("a", "text"))
            await anext(run)
    assert failure.value.position == 1
    with pytest.raises(stc.InletClosed) as refusal:
        await inlet.send(("a", 1))
    assert refusal.value.__cause__ is failure.value


@pytest.mark.parametrize("from_thread", [False, True])
async def test_waiting_sender_is_released_when_the_run_fails(from_thread):
    inlet = stc.Inlet(capacity=1)
    inlet.send_nowait(("a", "text"))

    async def keep_sending():
        while True:
            await inlet.send(("a", 1))

    def keep_sending_from_thread():
        while True:
            inlet.send_threadsafe(("a", 1))

    sending = asyncio.create_task(
        asyncio.to_thread(keep_sending_from_thread) if from_thread else keep_sending()
    )
    await spin()
    with pytest.raises(stc.RecordError) as failure:
        await stc.combine_by_key(inlet, stc.Sum())
    with pytest.raises(stc.InletClosed) as refusal:
        await sending
    assert refusal.value.__cause__ is failure.value


async def test_drain_counts_exactly_the_sends_that_returned():
    inlet, written, accepted = stc.Inlet(capacity=2), [], 0

    async def send_until_closed():
        nonlocal accepted
        with pytest.raises(stc.InletClosed):
            while True:
                await inlet.send(("a", 1))
                accepted += 1

    async with stc.stream(inlet, stc.Sum(), sink=written.extend) as run:
        senders = asyncio.gather(*(send_until_closed() for _ in range(5)))
        await spin()
        await run.drain()
        await senders
    assert by_key(written) == {"a": accepted}


async def test_a_send_waits_when_a_thread_takes_its_room():
    inlet, interval = stc.Inlet(capacity=2), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        async with stc.stream(inlet, stc.Sum()) as run:
            from_thread = asyncio.to_thread(list, map(inlet.send_threadsafe, [("a", 1)] * 500))
            await asyncio.gather(from_thread, *(inlet.send(("a", 1)) for _ in range(500)))
            assert await run.get("a") == 1000
    finally:
        sys.setswitchinterval(interval)


async def test_a_send_that_gave_the_feed_a_turn_takes_the_direct_way_if_that_has_opened():
    staging, added = Staging(capacity=10, is_durable=False), []
    staging.reader = SimpleNamespace(held=0)
    asyncio.get_running_loop().call_soon(setattr, staging, "add", added.append)
    await staging.send("record")
    assert (added, list(staging.staged)) == (["record"], [])

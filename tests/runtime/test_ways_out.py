"""Every way out of a run closes its source and leaves nothing running.

The check for stray tasks is in conftest.py and follows each test.
"""

import asyncio
import itertools
import operator
import threading

import pytest

import streamcombine as stc
from tests.support import EVENT_TIME, Endless, by_key, eventually, rows, send_all, spin, until_stalled

TENS = {**EVENT_TIME, "window": stc.Tumbling(10)}
PLACEMENTS = {"fused": {}, "workers": {"workers": 3}, "threads": {"workers": 2, "executor": "thread"}}


class PlannedError(Exception):
    pass


def fail(*_):
    raise PlannedError


@pytest.fixture(params=PLACEMENTS)
def placement(request):
    return {"batch_size": 16, **PLACEMENTS[request.param]}


@pytest.mark.parametrize("method", ["snapshot", "drain", "wait", "__anext__"])
async def test_run_must_be_entered_first(method):
    with pytest.raises(stc.RunStateError, match="async with"):
        await getattr(stc.stream([], stc.Sum()), method)()


async def test_run_is_entered_once():
    async with stc.stream([], stc.Sum()) as run:
        assert [result async for result in run] == []
    with pytest.raises(stc.RunStateError):
        await run.__aenter__()


@pytest.mark.parametrize("kind", ["async", "sync", "batches"])
async def test_source_that_never_suspends_lets_other_tasks_run_and_cancel(kind, placement):
    produced = 0

    def record(_):
        nonlocal produced
        produced += 1
        return ("a", 1)

    source = {
        "async": Endless(record),
        "sync": map(record, itertools.count()),
        "batches": stc.from_batches(Endless(lambda n: [record(n)])),
    }[kind]
    combining = asyncio.create_task(stc.combine_by_key(source, stc.Sum(), **placement))
    await eventually(lambda: produced > 100)
    combining.cancel()
    with pytest.raises(asyncio.CancelledError):
        await combining


async def test_endless_empty_batches_do_not_starve_the_loop():
    batches = Endless(lambda n: [])
    async with stc.stream(stc.from_batches(batches), stc.Sum()):
        await eventually(lambda: batches.produced > 10)
    assert batches.closed


async def test_break_closes_an_async_generator(placement):
    closed = []

    async def events():
        try:
            for at in itertools.count():
                yield ("a", 1, at)
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    source = events()
    async with stc.stream(source, stc.Sum(), **TENS, **placement) as run:
        async for result in run:
            assert rows([result]) == [("a", 0, 10, 10)]
            break
    assert closed == [True]


async def test_leaving_closes_a_plain_generator():
    source = (("a", 1, at) for at in itertools.count())
    async with stc.stream(source, stc.Sum(), **TENS) as run:
        await anext(run)
    assert next(source, "closed") == "closed"


async def test_leaving_with_a_sink_drains(placement):
    inlet, written = stc.Inlet(), []
    async with stc.stream(inlet, stc.Sum(), sink=written.extend, **TENS, **placement):
        await send_all(inlet, [("a", 1, 1), ("a", 2, 2)])
    assert rows(written) == [("a", 0, 10, 3)]


async def test_leaving_without_a_sink_finishes_no_window(placement):
    inlet, finished = stc.Inlet(), []
    async with stc.stream(inlet, stc.Sum().map(finished.append), **TENS, **placement) as run:
        await inlet.send(("a", 1, 1))
    assert (finished, run.stats.results_out) == ([], 0)


async def test_error_in_the_block_writes_no_partial_window(placement):
    inlet, written = stc.Inlet(), []
    with pytest.raises(PlannedError):
        async with stc.stream(inlet, stc.Sum(), sink=written.extend, **TENS, **placement) as run:
            await inlet.send(("a", 1, 1))
            await run.snapshot()
            fail()
    assert written == []


async def test_failing_source_writes_no_partial_window(placement):
    async def breaking():
        yield ("a", 1, 1)
        await spin()
        fail()

    written = []
    with pytest.raises(PlannedError):
        async with stc.stream(breaking(), stc.Sum(), sink=written.extend, **TENS, **placement) as run:
            await run.wait()
    assert written == []


STAGES = {
    "merge_value": {"combiner": stc.Combiner(int, fail, operator.add)},
    "merge_combiners": {"combiner": stc.Combiner(int, operator.add, fail), "max_keys": 1},
    "finish": {"combiner": stc.Sum().map(fail)},
    "partitioner": {"partitioner": fail, "num_partitions": 2},
    "sink": {"sink": fail},
    "on_late": {"on_late": fail},
    "on_error": {"on_error": fail},
}


@pytest.mark.parametrize("stage", STAGES)
async def test_error_at_any_stage_arrives_unwrapped_and_closes_the_sources(stage, placement):
    opening = [("a", 1, 10), ("a", 1, 0), "malformed"]
    source = Endless(lambda n: opening[n] if n < len(opening) else (n % 2, 1, 10 + n))
    ignore = {name: lambda *_: None for name in ("sink", "on_late", "on_error")}
    options = {"combiner": stc.Sum(), **ignore, **TENS, **placement, **STAGES[stage]}
    threads_before = set(threading.enumerate())
    with pytest.raises(PlannedError):
        async with stc.stream(source, options.pop("combiner"), **options) as run:
            await run.wait()
    assert source.closed
    assert asyncio.current_task().cancelling() == 0
    started = set(threading.enumerate()) - threads_before
    await eventually(lambda: not any(t.is_alive() and not t.name.startswith("asyncio") for t in started))


async def test_failing_on_stats_ends_the_run():
    with pytest.raises(PlannedError):
        await stc.combine_by_key([("a", 1)], stc.Sum(), on_stats=fail)


async def test_one_failing_source_closes_the_others():
    endless = Endless(lambda n: ("a", 1))
    with pytest.raises(PlannedError):
        await stc.combine_by_key(stc.merge(endless, map(fail, [0])), stc.Sum())
    assert endless.closed


async def test_unseen_error_is_raised_on_leaving_and_never_cancels_the_caller():
    source, reached_the_end = Endless(fail), False
    with pytest.raises(PlannedError):
        async with stc.stream(source, stc.Sum()):
            await eventually(lambda: source.closed)
            await spin()
            reached_the_end = True
    assert reached_the_end


async def test_error_already_seen_is_not_raised_again_on_leaving():
    async with stc.stream(Endless(fail), stc.Sum()) as run:
        with pytest.raises(PlannedError):
            await anext(run)


async def test_undelivered_results_are_dropped_after_an_error():
    source = Endless(lambda n: ("a", 1, 10 * n) if n < 3 else fail())
    async with stc.stream(source, stc.Sum(), batch_size=1, **TENS) as run:
        await eventually(lambda: source.closed)
        await spin()
        with pytest.raises(PlannedError):
            await anext(run)


async def test_timed_out_read_loses_nothing(placement):
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum(), **placement) as run:
        await inlet.send(("a", 1))
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(run), 0.001)
        await inlet.send(("a", 2))
        inlet.close()
        assert by_key([result async for result in run]) == {"a": 3}


async def test_read_cancelled_at_any_moment_loses_nothing():
    inlet, results = stc.Inlet(), []

    async def read_one():
        results.append(await anext(run))

    async with stc.stream(inlet, stc.Sum(), batch_size=1, **TENS) as run:
        for turns in range(20):
            reading = asyncio.create_task(read_one())
            await inlet.send(("a", 1, 10 * turns))
            await spin(turns)
            reading.cancel()
            await asyncio.wait([reading])
        inlet.close()
        results += [result async for result in run]
    assert rows(results) == [("a", 10 * n, 10 * n + 10, 1) for n in range(20)]


@pytest.mark.parametrize("again", [False, True], ids=["once", "repeatedly"])
async def test_cancellation_at_any_moment(placement, again):
    async def consume(source, written):
        async with stc.stream(source, stc.Sum(), sink=written.extend, **TENS, **placement) as run:
            await run.wait()

    for turns in range(1, 12):
        source, written = Endless(lambda n: ("a", 1, n)), []
        consuming = asyncio.create_task(consume(source, written))
        await spin(turns)
        consuming.cancel()
        for _ in range(5 if again else 0):
            await spin(1)
            consuming.cancel()
        with pytest.raises(asyncio.CancelledError):
            await consuming
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert source.closed
        assert all(result.value == 10 for result in written)


@pytest.mark.one_loop
@pytest.mark.parametrize("while_leaving", [False, True])
async def test_cancellation_with_a_stuck_sink_and_full_buffers(placement, while_leaving):
    source, leave = Endless(lambda n: ("a", 1, 10 * n)), asyncio.Event()

    async def stuck_sink(results):
        await asyncio.Event().wait()

    async def consume():
        async with stc.stream(source, stc.Sum(), sink=stuck_sink, **TENS, **placement):
            await leave.wait()

    consuming = asyncio.create_task(consume())
    await until_stalled(lambda: source.produced)
    if while_leaving:
        leave.set()
        await spin()
    consuming.cancel()
    with pytest.raises(asyncio.CancelledError):
        await consuming
    assert source.closed

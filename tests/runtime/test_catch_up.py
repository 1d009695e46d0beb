"""`catch_up` waits for what each kind of source held, and for what that closes."""

import asyncio
import threading
import time

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from tests.read_support import FIELDS, append, as_text, saved
from tests.support import EVENT_TIME

pytestmark = pytest.mark.one_loop


async def totals(run):
    await run.catch_up()
    return {result.key: result.value for result in await run.snapshot()}


async def test_finite_input_is_read_to_its_end():
    written = []
    async with stc.stream([("a", 1)] * 100_000, stc.Sum(), sink=written.extend) as run:
        await run.catch_up()
        assert [result.value for result in written] == [100_000]


async def test_an_inlet_and_an_async_iterable_give_what_they_have():
    async def some_then_none():
        for _ in range(50_000):
            yield "b", 1
        await asyncio.Event().wait()

    async with stc.stream(stc.merge(inlet := stc.Inlet(), some_then_none()), stc.Sum()) as run:
        await inlet.send(("a", 2))
        assert await totals(run) == {"a": 2, "b": 50_000}


async def test_a_slow_sink_has_every_window_that_closed():
    written = []

    async def sink(results):
        await asyncio.sleep(0.0001)
        written.extend(results)

    async with stc.stream(
        inlet := stc.Inlet(), stc.Sum(), window=stc.Tumbling(1), sink=sink, **EVENT_TIME
    ) as run:
        for second in range(200):
            await inlet.send(("a", 1, second))
        await run.catch_up()
        assert len(written) == 199


async def test_results_that_nothing_takes_do_not_hold_it_up():
    records = [(second, 1, second) for second in range(3000) for _ in range(2)]
    records += [(key, 1, 3000) for key in range(100_000)] + [(0, 1, 4000 + at) for at in range(100_000)]
    async with stc.stream(records, stc.Sum(), window=stc.Tumbling(1000), **EVENT_TIME) as run:
        await run.catch_up()
        assert run.stats.records_in == len(records)
        assert sum([result.value async for result in run]) == len(records)


async def test_a_chained_run_catches_up_with_the_first():
    minutes = stc.stream(inlet := stc.Inlet(), stc.Sum(), window=stc.Tumbling(60), **EVENT_TIME)
    async with stc.stream(minutes, stc.Sum()) as run:
        for second in (1, 61, 121):
            await inlet.send(("a", 1, second))
        assert await totals(run) == {"a": 2}


@pytest.mark.parametrize("executor", ["inline", "process"])
async def test_a_log_that_never_stops_growing(tmp_path, executor):
    line, stop, count = as_text("jsonl", [{"k": "a", "v": 1}]), threading.Event(), 20_000
    log = saved(tmp_path / "app.log", line * count)

    def write():
        nonlocal count
        while not stop.wait(0.0005):
            append(log, line)
            count += 1

    (writer := threading.Thread(target=write)).start()
    try:
        async with stc.stream(read_jsonl(log, follow=True), stc.Sum(), **FIELDS, executor=executor) as run:
            for _ in range(3):
                held = count
                assert (await totals(run))["a"] >= held
    finally:
        stop.set()
        writer.join()


async def test_a_users_source_is_caught_up_when_it_has_nothing_to_give():
    waiting = []

    class Queue:
        finite, name = False, "queue"

        async def splits(self, needs):
            return [self]

        def read(self, position):
            while True:
                time.sleep(0.001)
                yield stc.Batch([waiting.pop()] if waiting else [])

    async with stc.stream(Queue(), stc.Sum()) as run:
        for count in (20, 40):
            waiting += [("a", 1)] * 20
            assert await totals(run) == {"a": count}


async def test_it_raises_the_runs_error():
    with pytest.raises(stc.RecordError):
        async with stc.stream([("a", 1)] * 50_000 + [("a", "x")], stc.Sum()) as run:
            await run.catch_up()

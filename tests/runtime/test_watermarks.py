"""When windows close in event time, and which records come too late."""

import asyncio
import logging
import math
from datetime import UTC, datetime

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests.support import (
    EVENT_TIME,
    assert_accounted,
    rows,
    run_to_end,
    send_all,
    tick,
    trickle,
    windows_of,
)

TENS = {**EVENT_TIME, "window": stc.Tumbling(10)}


@pytest.mark.parametrize("workers", [1, 3])
async def test_window_closes_when_the_watermark_reaches_its_end(workers):
    inlet, clock, written = stc.Inlet(), ManualClock(), []
    options = {**TENS, "max_delay": 5, "workers": workers}
    async with stc.stream(inlet, stc.Sum(), clock=clock, sink=written.extend, **options) as run:
        await send_all(inlet, [("a", 1, 1), ("b", 1, 14.999999), ("a", 2, 2)])
        await tick(run, clock, 1000)
        assert written == []
        await inlet.send(("b", 1, 15))
        await tick(run, clock)
        assert rows(written) == [("a", 0, 10, 3)]
        assert run.stats.watermark == datetime.fromtimestamp(10, UTC)


async def test_partial_batch_does_not_wait_for_more_records():
    async def two_then_silence():
        yield ("a", 1, 1)
        yield ("a", 1, 10)
        await asyncio.Event().wait()

    async with stc.stream(two_then_silence(), stc.Sum(), batch_size=10_000, **TENS) as run:
        assert rows([await anext(run)]) == [("a", 0, 10, 1)]


async def test_flushing_a_partial_batch_does_not_interrupt_the_source():
    resume = asyncio.Event()

    async def pausing():
        yield ("a", 1, 1)
        yield ("a", 2, 10)
        await resume.wait()
        yield ("a", 4, 11)

    async with stc.stream(pausing(), stc.Sum(), linger="1ms", **TENS) as run:
        assert rows([await anext(run)]) == [("a", 0, 10, 1)]
        resume.set()
        assert rows([result async for result in run]) == [("a", 10, 20, 6)]


async def test_slowest_source_holds_the_watermark_until_it_ends():
    fast, slow, clock, written = stc.Inlet(), stc.Inlet(), ManualClock(), []
    async with stc.stream(stc.merge(fast, slow), stc.Sum(), clock=clock, sink=written.extend, **TENS) as run:
        await send_all(fast, [("a", 1, 1), ("a", 1, 11), ("a", 1, 100)])
        await slow.send(("a", 2, 2))
        await tick(run, clock)
        assert written == []
        await slow.send(("a", 2, 12))
        await tick(run, clock)
        assert rows(written) == [("a", 0, 10, 3)]
        slow.close()
        await tick(run, clock)
        assert rows(written) == [("a", 0, 10, 3), ("a", 10, 20, 3)]
    assert run.stats.late == 0


async def test_silent_source_does_not_keep_the_others_from_being_read():
    silent, busy = stc.Inlet(), stc.Inlet(capacity=2)
    async with stc.stream(stc.merge(silent, busy), stc.Sum(), **TENS) as run:
        await send_all(busy, [("a", 1, 5)] * 100)
        assert rows(await run.snapshot()) == [("a", 0, 10, 100)]


async def test_source_that_is_behind_is_read_first():
    dense = [("dense", 1, n / 10) for n in range(5000)]
    sparse = [("sparse", 1, n * 10) for n in range(5000)]
    read = []

    def noting(events):
        for event in events:
            read.append(event[0])
            yield event

    await run_to_end(stc.merge(noting(sparse), noting(dense)), stc.Sum(), batch_size=10, **TENS)
    dense_ended = len(read) - read[::-1].index("dense")
    assert read[:dense_ended].count("sparse") < 2500


async def test_lateness_is_judged_by_the_source_of_the_record():
    late = []
    source = stc.merge([("a", 1, 50), ("a", 10, 1)], trickle([("a", 100, 1)]))
    assert await windows_of(source, stc.Sum(), on_late=late.append, **TENS) == [
        ("a", 0, 10, 100),
        ("a", 50, 60, 1),
    ]
    assert late == [("a", 10, 1)]


async def test_record_behind_the_watermark_is_on_time_while_its_window_is_open():
    results, stats = await run_to_end(
        [("a", 1, 9), ("a", 2, 0), ("a", 4, 10), ("a", 8, 9)], stc.Sum(), **TENS
    )
    assert rows(results) == [("a", 0, 10, 3), ("a", 10, 20, 4)]
    assert stats.late == 1


async def test_sliding_record_is_in_all_of_its_windows_or_in_none():
    results, stats = await run_to_end(
        [("a", 1, 10), ("a", 100, 9)], stc.Sum(), window=stc.Sliding(10, 5), **EVENT_TIME
    )
    assert rows(results) == [("a", 5, 15, 1), ("a", 10, 20, 1)]
    assert stats.late == 1


@pytest.mark.parametrize("is_async", [False, True])
async def test_late_session_record_is_handed_over(is_async):
    late = []

    async def remember(record):
        await asyncio.sleep(0)
        late.append(record)

    results, stats = await run_to_end(
        [("a", 1, 1), ("a", 1, 100), ("a", 1, 2)],
        stc.Sum(),
        window=stc.Session(5),
        on_late=remember if is_async else late.append,
        **EVENT_TIME,
    )
    assert rows(results) == [("a", 1, 6, 1), ("a", 100, 105, 1)]
    assert (late, stats.late) == ([("a", 1, 2)], 1)
    assert_accounted(stats, 3)


async def test_session_record_at_the_watermark_is_on_time():
    events = [("a", 1, 10), ("a", 2, 10), ("a", 4, 9.999999)]
    assert await windows_of(events, stc.Sum(), window=stc.Session(5), **EVENT_TIME) == [("a", 10, 15, 3)]


async def test_late_records_are_counted_and_logged_sparingly(caplog):
    with caplog.at_level(logging.WARNING):
        _, stats = await run_to_end([("a", 1, 100)] + [("a", 1, 1)] * 500, stc.Sum(), batch_size=5, **TENS)
    assert stats.late == 500
    assert 1 <= sum("late" in message for message in caplog.messages) <= 5


async def test_filtered_record_moves_no_watermark():
    events = [("a", 1, 1), ("skip", 1, 100), ("a", 2, 2)]
    windows = await windows_of(events, stc.Sum(), where=lambda event: event[0] == "a", **TENS)
    assert windows == [("a", 0, 10, 3)]


@pytest.mark.parametrize(("wrap", "options"), [(list, {}), (tuple, {}), (trickle, {"max_delay": math.inf})])
async def test_nothing_is_late_when_the_run_waits_for_the_end(wrap, options):
    events = wrap([("a", 1, 10**9), ("a", 2, 1)])
    windows = await windows_of(
        events, stc.Sum(), timestamp=2, window=stc.Tumbling(10), batch_size=1, **options
    )
    assert windows == [("a", 0, 10, 2), ("a", 10**9, 10**9 + 10, 1)]


async def test_one_future_timestamp_does_not_make_the_rest_late():
    rejected = []
    results, stats = await run_to_end(
        [("a", 1, 1), ("x", 1, 86400), ("a", 1, 2), ("a", 1, 3)],
        stc.Sum(),
        clock=ManualClock(3),
        max_future=60,
        on_error=lambda record, error: rejected.append(record),
        **TENS,
    )
    assert rows(results) == [("a", 0, 10, 3)]
    assert (rejected, stats.rejected, stats.late) == ([("x", 1, 86400)], 1, 0)


async def test_max_future_allows_exactly_its_bound():
    with pytest.raises(stc.RecordError, match="max_future") as caught:
        await run_to_end([("a", 1, 63), ("a", 1, 64)], stc.Sum(), clock=ManualClock(3), max_future=60, **TENS)
    assert caught.value.position == 1

"""`get` and `send_and_get`."""

import asyncio
import random
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.runtime.traffic import Traffic
from streamcombine.testing import ManualClock
from tests import oracle
from tests.support import assert_accounted, send_all

pytestmark = pytest.mark.one_loop

PLACEMENTS = {
    "inline": {},
    "three workers": {"workers": 3},
    "threads": {"workers": 2, "executor": "thread"},
    "spilled": {"memory_limit": 2000},
    "processes": {"workers": 2, "executor": "process"},
}
placements = pytest.mark.parametrize("placed", PLACEMENTS.values(), ids=PLACEMENTS)


def discard(results):
    pass


@placements
@pytest.mark.parametrize("durable", [False, True])
async def test_50_requests_at_once_against_a_limit_of_10_admit_exactly_10(tmp_path, placed, durable):
    inlet, options = stc.Inlet(durable=durable), {"clock": ManualClock(), "checkpoint": tmp_path, **placed}
    async with stc.stream(inlet, stc.Count(), window=stc.Sliding("1m", "1s"), sink=discard, **options) as run:
        counts = await asyncio.gather(*(run.send_and_get((user, 1)) for _ in range(50) for user in "ab"))
    assert sorted(counts) == sorted([*range(1, 51)] * 2)
    assert sum(count <= 10 for count in counts[::2]) == 10


def present_values(events, key, window, max_delay):
    """The values that a read of this key covers, after these events."""
    kept = oracle.split_late([events], window, max_delay)[0] if window else events
    if window is None:
        return [value for other, value, _ in kept if other == key]
    now, groups = max(at for _, _, at in events), oracle.group_by_window(kept, window)
    if isinstance(window, oracle.Session):
        still_open = [span for span in groups if span[0] == key and span[2] > now - max_delay]
        return groups[max(still_open)] if still_open else []
    return groups.get((key, *window.spans(now, [])[0]), [])


@pytest.mark.parametrize("placed", [*PLACEMENTS.values()][:4], ids=[*PLACEMENTS][:4])
@pytest.mark.parametrize(
    "window",
    [None, oracle.Tumbling(7), oracle.Sliding(40, 1), oracle.Sliding(9, 3), oracle.Session(3)],
    ids=repr,
)
async def test_every_read_is_what_the_records_so_far_give(placed, window):
    chance, events, inlet = random.Random(1), oracle.disordered_events(160, keys=5), stc.Inlet()
    timing = {"max_delay": 3, "window": window.declare(), "on_late": discard} if window else {}
    combiner = stc.Multi(total=stc.Sum(), tally=oracle.tally_combiner())
    async with stc.stream(inlet, combiner, timestamp=2, sink=discard, **timing, **placed) as run:
        for count, event in enumerate(events, 1):
            if chance.random() < 0.5:
                key, value = event[0], await run.send_and_get(event, "none")
            else:
                await inlet.send(event)
                value = await run.get(key := chance.choice(events)[0], "none")
            values = present_values(events[:count], key, window, 3)
            assert value == ({"total": sum(values), "tally": oracle.Counter(values)} if values else "none")
    assert_accounted(run.stats, len(events))


@pytest.mark.parametrize(
    "keys", [["a", "a long text that no cell holds", ("a", 1)], [1, 2, 3], [1, 1.5, None]]
)
async def test_a_key_of_any_kind_is_merged_from_many_slices(keys):
    clock, inlet = ManualClock(), stc.Inlet()
    async with stc.stream(inlet, stc.Sum(), window=stc.Sliding(100, 1), clock=clock, sink=discard) as run:
        for second in range(70):
            await send_all(inlet, [(key, 2**62) for key in keys[: second % 3 + 1]])
            await clock.advance(1)
        assert [await run.get(key) for key in [*keys, "other"]] == [70 << 62, 46 << 62, 23 << 62, None]


@placements
async def test_in_arrival_time_now_is_the_clock(placed):
    clock = ManualClock()
    flow = stc.Flow(stc.Inlet(), clock=clock, **placed)
    minute = flow.combine("minute", stc.Sum(), window=stc.Tumbling("1m"), sink=discard)
    recent = flow.combine("recent", stc.Sum(), window=stc.Sliding("1m", "10s"), sink=discard)
    visit = flow.combine("visit", stc.Sum(), window=stc.Session("15s"), sink=discard)
    async with flow:
        await clock.advance(50)
        assert await minute.send_and_get(("a", 5)) == 5
        seen = []
        for _ in range(6):
            await clock.advance(10)
            seen.append([await view.get("a", 0) for view in (minute, recent, visit)])
    assert seen == [[0, 5, 5], *[[0, 5, 0]] * 4, [0, 0, 0]]


async def test_a_count_window_gives_the_value_that_its_last_record_completes():
    async with stc.stream(stc.Inlet(), stc.Sum(), window=stc.CountWindow(3), sink=discard) as run:
        assert [await run.send_and_get(("a", 1)) for _ in range(6)] == [1, 2, 3] * 2
        assert await run.get("a") is None


@placements
async def test_a_record_that_is_left_out_gives_the_value_without_it(placed):
    late = []
    flow = stc.Flow(stc.Inlet(), timestamp=2, max_delay=0, dedupe=stc.Dedupe(3, within=100), **placed)
    options = {"where": lambda record: record[1] > 0, "on_late": late.append, "sink": discard}
    view = flow.combine("tens", stc.Sum(), window=stc.Tumbling(10), **options)
    async with flow:
        assert await view.send_and_get(("a", 5, 25, "first")) == 5
        assert await view.send_and_get(("a", 7, 3, "late")) == 5
        assert await view.send_and_get(("a", -1, 26, "filtered")) == 5
        assert await view.send_and_get(("a", 9, 26, "first")) == 5
        assert await view.send_and_get(("b", -1, 26, "no value yet"), 0) == 0
    assert (late, view.stats.filtered, view.stats.duplicates) == ([("a", 7, 3, "late")], 3, 1)


@placements
async def test_a_malformed_record_raises_in_its_caller_and_the_run_goes_on(placed):
    async with stc.stream(stc.Inlet(), stc.Sum(), **placed) as run:
        sends = (run.send_and_get(("a", value)) for value in (1, "two", 3))
        first, error, last = await asyncio.gather(*sends, return_exceptions=True)
        assert (first, type(error), last, run.error) == (1, stc.RecordError, 4, None)
        assert run.stats.rejected == 1


async def test_inline_reads_need_no_barrier(monkeypatch):
    async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
        await asyncio.sleep(0)
        monkeypatch.setattr(Traffic, "flushed", None)
        monkeypatch.setattr(Traffic, "barrier", None)
        await inlet.send(("a", 1))
        assert (await run.get("a"), await run.send_and_get(("a", 2))) == (1, 3)


async def test_a_value_that_was_read_is_a_copy():
    async with stc.stream(stc.Inlet(), stc.Collect()) as run:
        (await run.send_and_get(("a", 1))).append("mine")
        (await run.get("a")).append("mine")
        assert await run.send_and_get(("a", 2)) == [1, 2]


@placements
async def test_a_cancelled_request_harms_no_other(placed):
    async with stc.stream(stc.Inlet(), stc.Count(), **placed) as run:
        requests = [asyncio.create_task(run.send_and_get(("a", 1))) for _ in range(20)]
        await asyncio.sleep(0)
        for request in requests[::2]:
            request.cancel()
        await asyncio.wait(requests)
        assert [request.result() for request in requests[1::2]] == [*range(2, 21, 2)]


async def test_what_cannot_be_read_says_why():
    async with stc.stream([("a", 1)], stc.Sum()) as run:
        with pytest.raises(stc.RunStateError, match="needs one Inlet"):
            await run.send_and_get(("a", 1))
        with pytest.raises(stc.OptionError, match="is a tuple"):
            await run.get(["a"])

    flow = stc.Flow(inlet := stc.Inlet())
    minutes = flow.combine("minutes", stc.Sum(), window=stc.Tumbling("1m"))
    hours = minutes.combine("hours", stc.Sum(), window=stc.Tumbling("1h"))
    async with flow:
        with pytest.raises(stc.RunStateError, match="reads finals"):
            await hours.send_and_get(("a", 1))
        inlet.close()
        with pytest.raises(stc.InletClosed):
            await minutes.send_and_get(("a", 1))

    async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
        await inlet.send(("a", 1))
    with pytest.raises(stc.RunStateError, match="stopped or suspended"):
        await run.get("a")


async def test_a_roll_up_is_read_as_of_the_clock():
    clock = SimpleNamespace(now=lambda: 0)
    flow = stc.Flow(inlet := stc.Inlet(), clock=clock)
    tens = flow.combine("tens", stc.Sum(), window=stc.Tumbling(10))
    hundreds = tens.combine("hundreds", stc.Sum(), window=stc.Tumbling(100), sink=discard)
    async with flow:
        await inlet.send(("a", 1))
        for seconds, value in [(5, None), (11, 1), (111, None)]:
            clock.now = lambda seconds=seconds: seconds
            assert await hundreds.get("a") == value

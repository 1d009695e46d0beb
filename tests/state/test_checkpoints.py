"""A job that is stopped and started again ends as one that was never disturbed."""

import asyncio
import shutil
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcombine as stc
import streamcombine.core
from streamcombine.testing import ManualClock
from tests import oracle
from tests.end_to_end.test_same_answer import WINDOWS, drifting_events, folds, tunings
from tests.support import EVENT_TIME, ROOT, assert_accounted, by_key, need, rows, run_to_end, send_all, tick

pytestmark = pytest.mark.one_loop

TENS = {"window": stc.Tumbling(10), **EVENT_TIME}


async def sitting(directory, records, combiner=None, *, ends=False, **options):
    """Sends the records to a job, which then suspends or `ends`. Gives the results meanwhile."""
    inlet, results = stc.Inlet(), []
    job = stc.stream(inlet, combiner or stc.Sum(), checkpoint=directory, sink=results.extend, **options)
    async with job as run:
        await send_all(inlet, records)
        if ends:
            await run.drain()
    return results


async def test_a_restored_window_closes_at_once(tmp_path):
    await sitting(tmp_path, [("a", 1, 1)], **TENS)
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), checkpoint=tmp_path, **TENS) as run:
        await inlet.send(("b", 1, 15))
        assert rows([await anext(run)]) == [("a", 0, 10, 1)]


async def test_restarts_with_no_new_input_count_nothing_again(tmp_path):
    for _ in range(4):
        assert await stc.count_by_key([("a", 1)] * 5, checkpoint=tmp_path) == {"a": 5}


async def test_a_finished_stream_gives_nothing_again(tmp_path, caplog):
    for expected in ({"a": 5}, {}):
        results, stats = await run_to_end([("a", 1)] * 5, stc.Sum(), checkpoint=tmp_path)
        assert by_key(results) == expected
        assert (stats.records_in, stats.results_out) == (5, 1)
    assert "has finished" in caplog.text


@pytest.mark.parametrize("executor", ["inline", "thread", "process"])
async def test_a_restart_does_not_split_a_window(tmp_path, executor):
    assert await sitting(tmp_path, [("a", 1, 1), ("a", 2, 2)], workers=2, executor=executor, **TENS) == []
    results = await sitting(tmp_path, [("a", 4, 3)], ends=True, workers=3, executor=executor, **TENS)
    assert rows(results) == [("a", 0, 10, 7)]


async def test_a_window_that_closed_before_a_restart_stays_closed(tmp_path):
    late = []
    results = await sitting(tmp_path, [("a", 1, 1), ("a", 2, 15)], **TENS)
    results += await sitting(tmp_path, [("a", 4, 3)], ends=True, on_late=late.append, **TENS)
    assert (rows(results), late) == ([("a", 0, 10, 1), ("a", 10, 20, 2)], [("a", 4, 3)])


async def test_count_windows_go_on_counting(tmp_path):
    results = []
    for values, ends in (([1, 2, 3, 4], False), ([5], False), ([6, 7], True)):
        records = [("a", value) for value in values]
        results += await sitting(tmp_path, records, stc.Collect(), ends=ends, window=stc.CountWindow(3))
    assert [result.value for result in results] == [[1, 2, 3], [4, 5, 6], [7]]


@dataclass
class Replay:
    """Gives the first `count` events and waits; or, without a count, gives them all and ends."""

    events: list
    count: int | None
    name = "replay"
    finite = False

    async def splits(self, needs):
        return [self]

    async def read(self, position):
        yield stc.Batch([], position or 0)
        events = self.events[: self.count]
        for start in range(position or 0, len(events), 3):
            yield stc.Batch(events[start : start + 3], min(start + 3, len(events)))
        if self.count is not None:
            await asyncio.Event().wait()


@settings(max_examples=40)
@given(
    events=drifting_events(),
    window=st.one_of(*WINDOWS.values()),
    max_delay=st.integers(0, 8),
    fold=folds,
    stops=st.lists(st.tuples(st.integers(0, 25), tunings), min_size=1, max_size=3),
    last_tuning=tunings,
)
async def test_any_restarts_give_the_oracles_answer(events, window, max_delay, fold, stops, last_tuning):
    make_combiner, reference = oracle.FOLDS[fold]
    results, late = [], []
    options = {"timestamp": 2, "window": window.declare(), "max_delay": max_delay, "on_late": late.append}
    with TemporaryDirectory() as directory:
        options |= {"checkpoint": directory, "sink": results.extend}
        for count, tuning in sorted(stops, key=lambda stop: stop[0]):
            async with stc.stream(Replay(events, count), make_combiner(), **options, **tuning) as run:
                while run.stats.records_in < len(events[:count]):
                    await asyncio.sleep(0)
        async with stc.stream(Replay(events, None), make_combiner(), **options, **last_tuning) as run:
            await run.wait()

    on_time, expected_late = oracle.split_late([events], window, max_delay)
    expected = {span: reference(values) for span, values in oracle.group_by_window(on_time, window).items()}
    assert {row[:3]: row[3] for row in rows(results)} == expected
    assert len(results) == len(expected) == run.stats.results_out
    assert late == expected_late
    assert_accounted(run.stats, len(events))


@pytest.mark.parametrize("window", [None, stc.Tumbling(1000), stc.Session(1000)], ids=repr)
async def test_spilled_state_is_saved(tmp_path, window):
    records = [(f"key-{n}", n, 1) for n in range(3000)]
    options = {"key": 0, "value": 1, **({"window": window, **EVENT_TIME} if window else {})}
    inlet = stc.Inlet(capacity=500)
    async with stc.stream(inlet, stc.Collect(), checkpoint=tmp_path, memory_limit="20kB", **options) as run:
        await send_all(inlet, records)
    assert run.stats.spilled_bytes > 0
    results = await sitting(tmp_path, records, stc.Collect(), ends=True, **options)
    assert by_key(results) == {key: [n, n] for key, n, _ in records}


async def test_results_that_were_not_taken_come_after_the_restart(tmp_path):
    events, taken = [(f"key-{n}", n, n) for n in range(50)], []
    for _ in range(5):
        async with stc.stream(events, stc.Sum(), checkpoint=tmp_path, **TENS) as run:
            taken += [await anext(run) for _ in range(7)]
    taken += (await run_to_end(events, stc.Sum(), checkpoint=tmp_path, **TENS))[0]
    assert by_key(taken) == {key: value for key, value, _ in events}


async def test_it_saves_by_the_clock_and_an_error_saves_nothing(tmp_path):
    clock, inlet = ManualClock(), stc.Inlet()
    with pytest.raises(ZeroDivisionError):
        async with stc.stream(inlet, stc.Sum(), checkpoint=tmp_path, clock=clock) as run:
            await inlet.send(("a", 1))
            await tick(run, clock, 10)
            assert run.stats.last_checkpoint.timestamp() == 10
            await inlet.send(("a", 2))
            await tick(run, clock, 9)
            raise ZeroDivisionError
    assert by_key(await sitting(tmp_path, [], ends=True)) == {"a": 1}


async def test_concurrent_checkpoints_each_cover_their_own_send(tmp_path):
    async def acknowledge(key):
        await inlet.send((key, 1))
        await run.checkpoint()
        shutil.copy(max(tmp_path.glob("*.stc")), tmp_path / str(key))

    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), checkpoint=tmp_path) as run:
        for key in range(6):
            (tmp_path / str(key)).mkdir()
        await asyncio.gather(*map(acknowledge, range(6)))
    for key in range(6):
        assert key in by_key(await sitting(tmp_path / str(key), [], ends=True))


def everything():
    return stc.Multi(
        exact=oracle.summary_combiner(),
        stddev=stc.StdDev(),
        all=stc.Collect(),
        common=stc.MostCommon(2),
        median=stc.Quantile(0.5),
        about=stc.ApproxDistinct(),
        own=stc.Reduce(max),
    )


# tests/fixtures/format-1 holds `sitting(directory, BEFORE, everything(), window=..., **DELAYED)` as the first
# release saved it. Never write those files again, or change these values.
KEYS = ["a", "a key too long for its cell", b"b", None, 7, 2.5, 2**70, ("a", 1), ("long " * 4, (None, 1.5))]
KEYS += [True, date(2024, 3, 1), datetime(2024, 3, 1, tzinfo=UTC), Decimal("0.1"), frozenset([1])]
BEFORE = [(key, value, at) for key in KEYS for at, value in enumerate([3, 0.5, 3])] + [("big", 2**70, 2)]
AFTER = [(key, 9, 4) for key in [*KEYS, "big"]]
DELAYED = {"timestamp": 2, "max_delay": 100}
FIXTURE_WINDOWS = {"sliding": stc.Sliding(10, 5), "session": stc.Session(5)}


async def assert_resumes(directory, window):
    undisturbed, _ = await run_to_end(BEFORE + AFTER, everything(), window=window, **DELAYED)
    resumed = await sitting(directory, AFTER, everything(), ends=True, window=window, **DELAYED)
    assert len(undisturbed) > len(KEYS)
    for results in (resumed, undisturbed):
        for result in results:  # merging rounds otherwise than adding one by one does
            result.value["stddev"] = f"{result.value['stddev']:.9g}"
            result.value["exact"]["variance"] = f"{result.value['exact']['variance']:.9g}"
    assert rows(resumed) == rows(undisturbed)
    assert [type(row[0]) for row in rows(resumed)] == [type(row[0]) for row in rows(undisturbed)]


@pytest.mark.parametrize("window", FIXTURE_WINDOWS)
@pytest.mark.parametrize("writer", ["cython", "python"])
async def test_format_1_opens(tmp_path, writer, window):
    shutil.copy(
        ROOT / f"tests/fixtures/format-1/{window}-{writer}.stc", tmp_path / "checkpoint-000000000001.stc"
    )
    await assert_resumes(tmp_path, FIXTURE_WINDOWS[window])


@pytest.mark.parametrize("window", FIXTURE_WINDOWS.values(), ids=repr)
async def test_the_other_backend_resumes(tmp_path, monkeypatch, backend, window):
    await sitting(tmp_path, BEFORE, everything(), window=window, **DELAYED)
    other = need("streamcombine.core.pure" if backend == "cython" else "streamcombine.core._native")
    monkeypatch.setattr(streamcombine.core, "backend", other)
    await assert_resumes(tmp_path, window)


async def test_spilled_results_that_wait_for_the_consumer_are_in_a_snapshot_and_a_checkpoint(tmp_path):
    totals = {n: n for n in range(30_000)}
    async with stc.stream(totals, stc.Reduce(max), checkpoint=tmp_path, memory_limit="50kB") as run:
        taken = [await anext(run)]
        assert by_key([*taken, *await run.snapshot()]) == totals
    assert run.stats.spilled_bytes > 0
    rest, _ = await run_to_end(totals, stc.Reduce(max), checkpoint=tmp_path)
    assert by_key(taken + rest) == totals

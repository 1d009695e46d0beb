"""Costs that must not grow faster than the job. Each is counted, not timed."""

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.core.instants import SECOND
from streamcombine.plan.options import SystemClock
from streamcombine.runtime import direct
from streamcombine.runtime.input import pump
from streamcombine.runtime.input.splits import SplitFeed
from streamcombine.runtime.naps import Naps
from streamcombine.stages import session_store, store
from streamcombine.stages.end_order import EndOrder
from streamcombine.state.spill import Spill
from streamcombine.testing import ManualClock
from streamcombine.windows.kinds import rule_of
from tests.support import by_key, described, need, run_code, run_to_end, send_all, tick, windows_of

pytestmark = pytest.mark.one_loop

TIMED = {"key": 0, "value": 1, "timestamp": 2}


def spy(monkeypatch, owner, name, note):
    """Gives a list that gains `note(result, *arguments)` for each call of a method."""
    method, notes = getattr(owner, name), []

    def noting(*arguments):
        result = method(*arguments)
        notes.append(note(result, *arguments))
        return result

    monkeypatch.setattr(owner, name, noting)
    return notes


async def test_a_small_window_spills_in_one_piece(monkeypatch):
    written = spy(monkeypatch, Spill, "write", lambda _, spill, piece: len(piece))
    records = [(key, key, time) for time in range(200) for key in range(10)]
    found = await windows_of(records, stc.Sum(), window=stc.Tumbling(1), memory_limit="50kB", **TIMED)
    assert [(start, key, total) for key, start, _, total in found] == [(t, k, v) for k, v, t in records]
    assert set(written) == {10}
    assert len(written) <= 200


@pytest.mark.parametrize("window", [None, stc.Session(5)], ids=repr)
async def test_a_snapshot_of_one_key_reads_only_its_bucket(window, monkeypatch):
    options = {"window": window, "max_delay": 100, "timestamp": 2} if window else {}
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum(), key=0, value=1, memory_limit="100kB", **options) as run:
        for time in (0, 8, 4):
            await send_all(inlet, [(key, 1, time) for key in range(6400)])
            await run.snapshot(keys=[])
        read = spy(monkeypatch, Spill, "read", lambda piece, *_: len(piece))
        assert by_key(await run.snapshot(keys=[77.0, "absent"])) == {77: 3}
    assert 0 < sum(read) < 3 * 6400 / 10


@pytest.mark.parametrize("window", [None, stc.Session(500), stc.Sliding(500, 250)], ids=repr)
async def test_when_the_changed_keys_outgrow_the_limit_all_keys_count_as_changed(window, monkeypatch):
    monkeypatch.setattr(store, "_LEAST_CHANGES_BYTES", 0)
    clock, seen = ManualClock(1000), []
    options = {"window": window, "memory_limit": "50kB", "emit_every": 1, "clock": clock, "sink": seen.extend}
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), **options) as run:
        for keys, expected in ([[-1], {-1}], [range(2000), {-1, *range(2000)}], [[5], {5}]):
            await send_all(inlet, [(key, 1) for key in keys])
            await tick(run, clock, 1)
            assert {result.key for result in seen} == expected
            seen.clear()


async def test_spilled_sessions_are_put_in_order_a_few_runs_at_a_time(monkeypatch):
    monkeypatch.setattr(session_store, "_RUNS_AT_ONCE", 3)
    lanes = spy(monkeypatch, EndOrder, "__init__", lambda _, order, job, lanes, *more: lanes)
    records = [(key, 1, key * 7919 % 3000) for key in range(3000)]
    results, _ = await run_to_end(records, stc.Sum(), window=stc.Session(5), memory_limit="20kB", **TIMED)
    assert [result.window.start.timestamp() for result in results] == list(range(3000))
    assert max(lanes) == 3


@pytest.mark.once
def test_a_session_that_is_bridged_again_and_again_keeps_one_copy_of_its_values(backend):
    need("resource")
    script = """
        import resource, streamcombine as stc
        times = [time ^ 1 for time in range(39_999, -1, -1)]
        options = {"key": 0, "value": 1, "timestamp": 1, "window": stc.Session(1.5)}
        run = stc.stream([(0, time) for time in times], stc.Collect(), **options)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        (result,) = stc.run_sync(run.collect())
        print(len(result.value), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
    """
    values, growth = run_code(script).split()
    assert (int(values), float(growth) < 3) == (40_000, True)


@pytest.mark.parametrize("combiner", [stc.MostCommon(3), stc.Distinct(), stc.Collect()], ids=type)
async def test_results_are_finished_a_few_thousand_values_at_a_time(combiner):
    records = [(key, value) for value in range(3000) for key in range(10)]
    async with stc.stream(records, combiner) as run:
        assert [len(batch) async for batch in run.batches()] == [2] * 5


async def test_only_a_few_files_are_open_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(pump, "MOST_OPEN_FILES", 3)
    reading, most, read = set(), [], SplitFeed._read

    async def noting(feed):
        reading.add(feed)
        most.append(len(reading))
        await read(feed)
        reading.remove(feed)

    monkeypatch.setattr(SplitFeed, "_read", noting)
    for number in range(20):  # the last file has the earliest record, which must not be late
        (tmp_path / f"{number:02}.jsonl").write_text(f'{{"k": 1, "t": {100 - number}}}\n')
    options = {"key": "k", "timestamp": "t", "window": stc.Tumbling(1), "max_delay": 0}
    results, stats = await run_to_end(read_jsonl(tmp_path / "*.jsonl"), stc.Count(), **options)
    assert (len(results), stats.late, max(most)) == (20, 0, 3)


@pytest.mark.once
@pytest.mark.parametrize(
    ("clock", "window", "looked", "nap"),
    [
        (SystemClock(), stc.Tumbling("1h"), 100, 15),
        (SystemClock(), stc.Tumbling("1h"), 3597.5, 2.5),
        (SystemClock(), stc.Sliding("1h", "1s"), 0.25, 0.75),
        (SystemClock(), stc.Session("1h"), 0, 7.2),
        (SystemClock(), stc.Session("1s"), 0, 0.05),
        (ManualClock(), stc.Tumbling("1h"), 100, 0.1),
    ],
)
def test_an_idle_run_sleeps_until_a_window_could_end(clock, window, looked, nap):
    naps = Naps(clock, rule_of(window), has_arrival_time=True, idle_timeout=None)
    assert naps.after(int(looked * SECOND), was_held_up=False) == nap * SECOND
    assert naps.after(int(looked * SECOND), was_held_up=True) <= SECOND // 10


@pytest.mark.parametrize("count", [0, 2, direct.FEWEST_TO_TRANSLATE, direct.MOST_RECORDS])
async def test_a_short_list_gives_what_an_iterator_gives(count):
    records = [{"k": n % 7, "n": n or None} for n in range(count)]
    combiner = stc.Multi(mean=stc.Mean("n"), last=stc.Last("n"), own=stc.Reduce(max).on("k"))
    options = {"key": lambda record: record["k"] // 2, "where": lambda record: record["k"] != 3}
    listed, iterated = [await stc.combine_by_key(wrap(records), combiner, **options) for wrap in (list, iter)]
    assert list(listed.items()) == list(iterated.items())
    errors = []
    for wrap in (list, iter):
        with pytest.raises(stc.RecordError) as raised:
            await stc.combine_by_key(wrap([*records[1:], {"k": 1, "n": "text"}]), combiner, **options)
        errors.append(described(raised.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("key_of", [str, int, lambda number: (number, "a")], ids=["text", "int", "tuple"])
async def test_a_large_dict_is_filled_in_order(key_of):
    pairs = [(key_of(number * 7919), number) for number in range(50_000)]
    assert list((await stc.combine_by_key(pairs, stc.Sum())).items()) == pairs

"""Dropping records whose id is held."""

import random

import pytest

import streamcombine as stc
import streamcombine.core
from streamcombine.connectors import read_csv
from streamcombine.state.held_ids import HeldIds
from streamcombine.testing import ManualClock
from tests.flow_job import without_duplicates
from tests.support import assert_accounted, by_key, need, run_to_end, send_all

pytestmark = pytest.mark.one_loop


def retried_events(count, ids):
    chance = random.Random(count)
    return [
        {"id": ids(n - chance.choice([0, 0, 0, 1, 40, count // 3])), "n": n, "at": n - chance.randrange(20)}
        for n in range(count)
    ]


@pytest.mark.parametrize("limit", [None, 100_000], ids=["in memory", "spilled"])
@pytest.mark.parametrize("within", [30, 3000, 10**6])
@pytest.mark.parametrize("ids", [int, "a rather long request id {}".format], ids=["numbers", "texts"])
async def test_what_is_kept_is_what_a_dict_keeps_through_restarts(tmp_path, ids, within, limit):
    events = retried_events(12_000, ids)
    options = {"dedupe": stc.Dedupe("id", within), "memory_limit": limit, "checkpoint": tmp_path}
    for start in range(0, len(events), 6000):
        async with stc.stream(inlet := stc.Inlet(), stc.Sum("n"), key=(), timestamp="at", **options) as run:
            await send_all(inlet, events[start : start + 6000])
            total = await run.get(())

    kept = without_duplicates(events, within)
    assert total == sum(event["n"] for event in kept)
    assert run.stats.duplicates == run.stats.filtered == len(events) - len(kept)
    assert_accounted(run.stats, len(events))
    if within == 10**6:
        assert bool(run.stats.spilled_bytes) == bool(limit)


async def test_in_arrival_time_an_id_is_held_by_the_clock_and_duplicates_do_not_extend_that():
    clock, counts = ManualClock(), []
    async with stc.stream(stc.Inlet(), stc.Count(), dedupe=stc.Dedupe(1, within="1m"), clock=clock) as run:
        for _ in range(5):
            counts.append(await run.send_and_get(("a", "id")))
            await clock.advance(30)
    assert counts == [1, 1, 2, 2, 3]


async def test_the_first_valid_record_wins_and_a_missing_id_is_malformed():
    records = [{"id": 1, "n": "bad"}, {"id": 1, "n": 2}, {"id": 1, "n": 4}, {"n": 8}, {"id": None, "n": 8}]
    options = {"dedupe": stc.Dedupe("id", within="1h"), "on_error": lambda record, error: None}
    results, stats = await run_to_end(records, stc.Sum("n"), key=(), **options)
    assert (by_key(results), stats.rejected, stats.duplicates) == ({(): 2}, 3, 1)


@pytest.mark.parametrize("placed", [{}, {"workers": 2, "executor": "process"}], ids=["inline", "processes"])
async def test_ids_are_held_across_files(tmp_path, placed):
    for number in range(3):
        lines = (f"{order},x,1\n" for order in range(1000 * number, 1000 * number + 2000))
        (tmp_path / f"{number}.csv").write_text("order,line,units\n" + "".join(lines))
    options = {"key": (), "dedupe": stc.Dedupe(("order", "line"), within="1d"), **placed}
    assert await stc.combine_by_key(read_csv(tmp_path), stc.Sum("units"), **options) == {(): 4000}


async def test_ids_in_an_arrow_table(backend):
    count = 150_000 if backend == "cython" else 3000
    table = need("pyarrow").table({"id": [n % (count // 3) for n in range(count)]})
    assert await stc.count_by_key(table, key=(), dedupe=stc.Dedupe("id", within="1d")) == {(): count // 3}


@pytest.mark.once
def test_mistakes_are_refused():
    for mistake in (
        lambda: stc.Dedupe((), 1),
        lambda: stc.Dedupe("id", 0),
        lambda: stc.Flow([], dedupe="id"),
    ):
        with pytest.raises(stc.OptionError):
            mistake()


async def test_a_quiet_inlet_keeps_no_id_alive(tmp_path):
    clock, inlet = ManualClock(), stc.Inlet()
    options = {"key": (), "dedupe": stc.Dedupe(0, within=1), "clock": clock, "checkpoint": tmp_path}
    async with stc.stream(stc.merge(inlet, stc.Inlet()), stc.Count(), **options):
        for second in range(20):
            await send_all(inlet, [(second * 500 + number,) for number in range(500)])
            await clock.advance(1)
    assert max(tmp_path.glob("checkpoint-*")).stat().st_size < 50_000


def test_ids_that_cannot_expire_yet_take_few_lookups():
    held, columns = HeldIds(within=10, budget=None, spill=None), streamcombine.core.backend
    for start in range(0, 100_000, 2000):
        held.admit(
            columns.Keys.of(range(start, start + 2000)), columns.Ints.range(start, start + 2000), start
        )
    assert len(held._older) <= 1

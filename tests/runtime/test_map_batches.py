"""`map_batches` over each kind of source, and through stops."""

import asyncio
import random

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.runtime.input import mapped
from tests.read_support import READERS, sample_rows, saved, shrink, sums_of, write
from tests.support import Endless, assert_accounted, described, eventually, need, trickle

pytestmark = pytest.mark.one_loop

ROWS = sample_rows()


def twice(rows):
    return [(row["k"], int(row["v"])) for row in rows for _ in range(2)]


async def twice_after_a_wait(rows):
    await asyncio.sleep(0)
    return iter(twice(rows))


SOURCES = {
    "list": lambda path: ROWS,
    "generator": lambda path: iter(ROWS),
    "async": lambda path: trickle(ROWS),
    "batches": lambda path: stc.from_batches([ROWS[:9], [], ROWS[9:]]),
    "async batches": lambda path: stc.from_batches(trickle([ROWS[:9], ROWS[9:]])),
    "table": lambda path: need("pyarrow").Table.from_pylist(ROWS),
    "merged": lambda path: stc.merge(ROWS[:9], trickle(ROWS[9:])),
    **{kind: lambda path, kind=kind: READERS[kind](write(kind, path, ROWS)) for kind in READERS},
}


@pytest.mark.parametrize("f", [twice, twice_after_a_wait])
@pytest.mark.parametrize("kind", SOURCES)
async def test_it_is_given_lists_of_whole_records(kind, f, tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "MAPPED_ROWS", 50)
    source = stc.map_batches(SOURCES[kind](tmp_path / "in"), f)
    assert await stc.combine_by_key(source, stc.Sum()) == sums_of(ROWS * 2)


async def test_maps_chain_and_may_give_tables_or_nothing():
    as_table = stc.map_batches([1, 2, 3], lambda numbers: need("pyarrow").table({"k": numbers, "v": numbers}))
    assert await stc.combine_by_key(as_table, stc.Sum("v"), key="k") == {1: 1, 2: 2, 3: 3}
    assert await stc.combine_by_key(stc.map_batches(as_table, twice), stc.Sum()) == {1: 2, 2: 4, 3: 6}
    assert await stc.combine_by_key(stc.map_batches(as_table, lambda rows: []), stc.Sum()) == {}


@pytest.mark.parametrize("executor", ["inline", "process"])
@pytest.mark.parametrize("kind", ["list", "table", *READERS])
async def test_each_record_is_mapped_into_the_result_once_through_stops(
    kind, executor, tmp_path, monkeypatch
):
    shrink(monkeypatch)
    monkeypatch.setattr(mapped, "MAPPED_ROWS", 7)
    dice, calls, source = random.Random(0), [], SOURCES[kind](tmp_path / "in")

    async def of_any_length(rows):
        calls.append(await asyncio.sleep(0.001))
        return [(row["k"], int(row["v"])) for row in rows] + [("a", 0)] * dice.randrange(9)

    options = {"checkpoint": tmp_path / "state", "batch_size": 3, "executor": executor}
    for stop in (2, 6):
        async with stc.stream(stc.map_batches(source, of_any_length), stc.Sum(), **options) as run:
            await eventually(lambda stop=stop: len(calls) >= stop)
            await run.checkpoint()
    assert run.stats.records_in and not run.stats.results_out
    assert await stc.combine_by_key(stc.map_batches(source, of_any_length), stc.Sum(), **options) == sums_of(
        ROWS
    )


async def test_draining_loses_no_record_that_an_async_source_gave():
    source = Endless(lambda number: {"k": "a", "v": 1})
    async with stc.stream(stc.map_batches(source, twice_after_a_wait), stc.Sum()) as run:
        await eventually(lambda: source.produced > 5000)
        await run.drain()
        assert [result.value async for result in run] == [2 * source.produced]
    assert source.closed


async def test_a_line_that_does_not_decode_goes_past_the_function(tmp_path):
    source, errors = read_jsonl(saved(tmp_path / "in", '{"k": "a", "v": 1}\noops\n')), []
    run = stc.stream(
        stc.map_batches(source, twice), stc.Sum(), on_error=lambda _, error: errors.append(error)
    )
    assert (await run.collect()).columns()["value"] == [2]
    assert "line 2" in str(errors[0])
    assert_accounted(run.stats, 3)


@pytest.mark.parametrize(
    ("f", "kind"), [(lambda rows: 1 / 0, ZeroDivisionError), (lambda rows: None, TypeError)]
)
async def test_a_failure_of_the_function_is_blamed_on_it(f, kind):
    with pytest.raises(kind) as caught:
        await stc.combine_by_key(stc.map_batches(trickle(ROWS), f), stc.Sum())
    assert "map_batches" in described(caught.value)


@pytest.mark.once
@pytest.mark.parametrize(("source", "f"), [([], None), (stc.Inlet(), list)])
def test_what_cannot_be_mapped_is_refused(source, f):
    with pytest.raises(stc.OptionError, match="map_batches"):
        stc.map_batches(source, f)

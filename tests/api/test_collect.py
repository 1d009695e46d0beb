"""`run.collect()`, the schema of what it gives, and queries as sources."""

import asyncio
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import streamcombine as stc
from tests.arrow_support import parquet_of
from tests.bulk_support import CONTAINERS, NUMBERS, assert_as_rows, bulk_table
from tests.support import by_key, eventually, need, send_all, spin

pytestmark = pytest.mark.one_loop


def orders():
    return need("pyarrow").table(
        {
            "shop": ["a", "b", "a", None],
            "day": [date(2024, 5, day) for day in (1, 1, 2, 2)],
            "price": [2.5, None, 1.0, 4.0],
            "items": [1, None, 3, 4],
            "at": [datetime(2024, 5, 1, hour, tzinfo=UTC) for hour in (1, 2, 3, 4)],
        }
    )


SUMMARY = stc.Multi(
    orders=stc.Count(),
    items=stc.Sum("items"),
    mean=stc.Mean("items"),
    spread=stc.StdDev("price"),
    first=stc.Min("day"),
    top=stc.Largest(2, "price"),
    days=stc.Distinct("day"),
    common=stc.MostCommon(1, "shop"),
    worth=stc.Sum(lambda row: (row["price"] or 0.0) * 2),
)


async def test_the_results_are_sized_iterable_and_arrow_as_often_as_asked():
    pa = need("pyarrow")
    results = await stc.stream(orders(), stc.Sum("price"), key="shop").collect()
    for _ in range(2):
        assert (len(results), by_key(results)) == (3, {"a": 3.5, "b": None, None: 4.0})
        assert pa.table(results).to_pydict() == results.columns()
    assert need("polars").DataFrame(results).shape == (3, 2)


@pytest.mark.parametrize(
    "options", [{}, {"window": stc.Tumbling("1h"), "timestamp": "at"}], ids=["all", "windows"]
)
async def test_the_schema_does_not_depend_on_the_rows(options):
    pa, table = need("pyarrow"), orders()

    def run(source):
        return stc.stream(source, SUMMARY, key=("shop", "day"), **options)

    schema = pa.table(await run(table).collect()).schema
    assert not any(pa.types.is_null(kind) for kind in schema.types)
    for rows in (table.slice(0, 0), table.slice(1, 1), table.slice(3, 1)):
        assert pa.table(await run(rows).collect()).schema == schema
    async with run(table) as entered:
        assert all([pa.table(batch).schema == schema async for batch in entered.batches()])


async def test_python_records_get_one_schema_over_all_windows():
    records = [("a", None, 0), ("a", 1, 10), ("a", 2.5, 20)]
    run = stc.stream(records, stc.Sum(), key=0, value=1, timestamp=2, window=stc.Tumbling(10))
    assert need("pyarrow").table(await run.collect())["value"].to_pylist() == [None, 1.0, 2.5]


async def test_no_records_give_the_columns_and_no_rows():
    results = await stc.stream([], stc.Multi(n=stc.Count()), key="user").collect()
    assert (results.columns(), need("pyarrow").table(results).shape) == ({"user": [], "n": []}, (0, 2))


async def test_an_entered_run_gives_the_finals_that_are_left():
    records = [("a", n, n) for n in range(5)]
    options = {"key": 0, "value": 1, "timestamp": 2, "window": stc.Tumbling(1), "emit_every": "1h"}
    async with stc.stream(records, stc.Sum(), **options) as run:
        first = await anext(run)
        assert [first.value, *(result.value for result in await run.collect())] == [0, 1, 2, 3, 4]


async def test_a_run_with_a_sink_has_nothing_to_collect():
    with pytest.raises(stc.RunStateError, match="sink"):
        await stc.stream([], stc.Sum(), sink=print).collect()


async def test_a_run_that_fails_loses_no_final_to_its_checkpoint(tmp_path):
    options = {"key": 0, "value": 1, "timestamp": 2, "window": stc.Tumbling(1), "max_delay": 0}
    options |= {"checkpoint": tmp_path, "checkpoint_every": 0.001, "batch_size": 1}
    stored = [("a", n, n) for n in range(6)]
    with pytest.raises(stc.RecordError):
        await stc.stream([*stored[:4], ("a", "four", 4)], stc.Sum(), **options).collect()
    results = await stc.stream(stored, stc.Sum(), **options).collect()
    assert [result.value for result in results] == list(range(6))


@pytest.mark.parametrize("combiner", [NUMBERS, CONTAINERS], ids=["numbers", "containers"])
async def test_either_core_gives_arrow_what_it_gives_python(combiner):
    table = bulk_table(1, ["text", "zero and null"], rows=3000, keys=9)
    await assert_as_rows(table, combiner, threads=[2], key=("k0", "k1"))
    results = await stc.stream(table, combiner, key=("k0", "k1")).collect()
    exported, columns = need("pyarrow").table(results), results.columns()
    exported.validate(full=True)
    for name, values in exported.to_pydict().items():
        if name == "distinct":
            values = list(map(set, values))
        elif name == "common":
            values = [[tuple(pair.values()) for pair in pairs] for pairs in values]
        assert values == columns[name]


def queries(table, folder):
    need("pyarrow.parquet").write_table(table, folder / "orders.parquet")
    dataset = need("pyarrow.dataset").dataset(folder)
    return [dataset, dataset.scanner(), need("polars").scan_parquet(folder / "orders.parquet")]


async def test_lazy_frames_and_datasets_are_sources(tmp_path):
    expected = await stc.combine_by_key(orders(), SUMMARY, key="shop")
    for query in queries(orders(), tmp_path):
        assert await stc.combine_by_key(query, SUMMARY, key="shop") == expected
        with pytest.raises(stc.OptionError, match=r"no column 'prize'.*price"):
            await stc.combine_by_key(query, stc.Sum("prize"), key="shop")


async def test_a_lazy_frame_computes_only_the_columns_that_are_read():
    pl = need("polars")
    frame = pl.from_arrow(orders()).lazy().with_columns(broken=pl.col("shop").cast(pl.Int64))
    assert await stc.combine_by_key(frame, stc.Count(), key="day") == {
        date(2024, 5, 1): 2,
        date(2024, 5, 2): 2,
    }
    with pytest.raises(stc.ConnectorError, match="conversion"):
        await stc.combine_by_key(frame, stc.Count(), key="broken")


async def test_names_that_polars_takes_for_patterns_are_only_names():
    frame = need("polars").DataFrame({"*": ["a"], "^x.*$": [2], "xy": [5], "other": [7]})
    assert await stc.combine_by_key(frame.lazy(), stc.Sum("^x.*$"), key="*") == {"a": 2}


async def test_a_lazy_frame_cannot_be_resumed(tmp_path):
    with pytest.raises(stc.OptionError, match="another order"):
        stc.stream(need("polars").from_arrow(orders()).lazy(), stc.Count(), key="shop", checkpoint=tmp_path)


async def test_decimals_keep_their_scale_with_no_values_and_so_does_an_empty_parquet_file(tmp_path):
    pa = need("pyarrow")
    table = pa.table({"k": ["a", "b"], "v": pa.array([None, Decimal("1.25")], pa.decimal128(10, 2))})
    sources = [table, table.slice(0, 1), parquet_of(table.slice(0, 0), tmp_path)]
    schemas = [
        pa.table(await stc.stream(source, stc.Sum("v"), key="k").collect()).schema for source in sources
    ]
    assert (schemas[0].types[1].scale, schemas) == (2, [schemas[0]] * 3)


async def test_collecting_again_after_a_cancellation_loses_nothing():
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), window=stc.CountWindow(1)) as run:
        collecting = asyncio.create_task(run.collect())
        await send_all(inlet, [("a", 1), ("a", 2)])
        await eventually(lambda: run.stats.results_out == 2)
        collecting.cancel()
        with pytest.raises(stc.RunStateError, match="being collected"):
            await anext(run)
        await inlet.send(("a", 3))
        inlet.close()
        for _ in range(2):
            assert [result.value for result in await run.collect()] == [1, 2, 3]


async def test_a_run_that_is_left_early_gives_no_part_of_its_results_for_the_whole():
    async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
        collecting = asyncio.create_task(run.collect())
        await inlet.send(("a", 1))
        await spin()
    with pytest.raises(stc.RunStateError, match="before its end"):
        await collecting

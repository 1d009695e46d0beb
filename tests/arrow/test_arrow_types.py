"""Each logical type gives one Python value, from a table and from a file, with and without `where=`."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain

import pytest

import streamcombine as stc
from streamcombine.arrow.records import ArrowRecords
from streamcombine.connectors import read_parquet
from streamcombine.errors import OptionError, RecordError
from streamcombine.runtime.input.feed import Feed
from tests.arrow_support import IDS, TEN, TOKYO, parquet_of, typed_tables, with_extension
from tests.support import ROOT, need, run_to_end, windows_of

pytestmark = pytest.mark.one_loop

BOTH_WAYS = [{}, {"where": lambda _: True}]


@pytest.fixture
def pa():
    return need("pyarrow")


async def assert_reads(source, expected, ways=BOTH_WAYS):
    """Compares reprs, which also tell types and zones apart."""
    for options in ways:
        found = await stc.combine_by_key(source, stc.Collect("x"), key=(), **options)
        assert repr(found[()]) == repr(expected)
        if not any(isinstance(cell, list | dict) for cell in expected):
            counts = await stc.count_by_key(source, key="x", **options)
            assert repr(counts) == repr(dict(Counter(expected)))


@pytest.mark.slow
async def test_each_type_from_a_table_and_from_a_file(tmp_path):
    for name, (table, values) in typed_tables().items():
        await assert_reads(table, values)
        await assert_reads(table.slice(1), values[1:])
        if "view" not in name:  # which Parquet lacks
            await assert_reads(parquet_of(table, tmp_path), values)


@pytest.mark.slow
async def test_each_type_under_a_dictionary_and_in_runs(pa):
    for name, (table, values) in typed_tables().items():
        if not name.startswith(("arrow.", "geoarrow.")):
            entries = table["x"].chunk(0)
            coded = pa.DictionaryArray.from_arrays([1, None, 0, 1], entries)
            await assert_reads(pa.table({"x": coded}), [values[1], None, values[0], values[1]])
            runs = pa.RunEndEncodedArray.from_arrays([3, 5], entries.slice(len(values) - 2))
            await assert_reads(pa.table({"x": runs}).slice(1, 3), [values[-2], values[-2], values[-1]])


async def test_rows_do_not_share_the_list_of_a_dictionary(pa):
    table = pa.table({"x": pa.DictionaryArray.from_arrays([0, 0, 0], pa.array([[1]]))})
    assert await stc.combine_by_key(table, stc.Reduce(list.__iadd__), key=(), value="x") == {(): [1, 1, 1]}


async def test_what_duckdb_and_polars_export(pa, tmp_path):
    duckdb = need("duckdb").connect()
    query = f"select '{IDS[1]}'::uuid as u"
    for column, value in [
        ("u", IDS[1]),
        ("[{'id': u, 'n': 1}]", [{"id": IDS[1], "n": 1}]),
        ("interval '36 hours' + interval '1 day'", timedelta(hours=60)),
        ("'[1]'::json", "[1]"),
    ]:
        duckdb.sql(f"select {column} as x from ({query})").write_parquet(str(tmp_path / "in.parquet"))
        await assert_reads(read_parquet(tmp_path / "in.parquet"), [value])
    duckdb.sql("set arrow_lossless_conversion = true")
    for column, value in [
        ("u", IDS[1]),
        ("-1::hugeint", -1),
        ("true", True),
        ("interval 2 day", timedelta(2)),
    ]:
        await assert_reads(pa.table(duckdb.sql(f"select {column} as x from ({query})")), [value])
    with pytest.raises(RecordError, match="column 'x': it is an interval of months"):
        await stc.count_by_key(duckdb.sql("select interval 1 month as x"), key="x")
    polars = need("polars")
    await assert_reads(polars.DataFrame({"x": [*IDS, IDS[0]]}), [*IDS, IDS[0]])


async def test_int96_keeps_far_dates(pa, tmp_path, caplog):
    moments = [datetime(9999, 12, 31), None, datetime(1, 1, 1), datetime(2300, 1, 1, 0, 0, 0, 1)]
    for values in (moments, [moments], [{"at": moments[0]}]):
        table = pa.table({"x": values})
        await assert_reads(parquet_of(table, tmp_path, use_deprecated_int96_timestamps=True), values)
    by_pyarrow_16 = read_parquet(ROOT / "tests/fixtures/int96-negative-time.parquet")
    await assert_reads(by_pyarrow_16, [datetime(1969, 1, 1, 0, 0, 0, 1), datetime(1700, 5, 6, 7, 8)])
    assert not caplog.records


async def test_a_zone_reaches_functions_and_results(pa, tmp_path):
    moment = TEN.replace(hour=1, tzinfo=TOKYO)
    table = pa.table({"at": [moment]})
    summary = stc.Multi(a=stc.First("at"), b=stc.Last("at"), c=stc.Min("at"), d=stc.Max("at"))
    for source in (table, parquet_of(table, tmp_path)):
        assert await stc.count_by_key(source, key=lambda row: row["at"].day) == {1: 1}
        found = await stc.combine_by_key(source, summary, key=())
        assert repr(found) == repr({(): dict.fromkeys("abcd", moment)})


async def test_a_repeated_hour_stays_two_hours(pa):
    instants = [datetime(2024, 11, 3, *clock, tzinfo=UTC) for clock in ((5, 10), (5, 50), (6, 10))]
    table = pa.table({"at": pa.array(instants, pa.timestamp("s", "America/New_York"))})
    counts = await stc.count_by_key(table, key="at")
    assert counts == dict.fromkeys(instants, 1)
    assert [f"{key:%H:%M %Z}" for key in counts] == ["01:10 EDT", "01:50 EDT", "01:10 EST"]
    assert await stc.combine_by_key(table, stc.Max("at"), key=()) == {(): instants[-1]}


async def test_an_unknown_zone_keeps_the_instant_and_warns(pa, backend, caplog):
    table = pa.table({"x": pa.array([0], pa.timestamp("s", f"Mars/{backend}"))})
    await assert_reads(table, [datetime(1970, 1, 1, tzinfo=UTC)])
    assert caplog.text.count(f"'Mars/{backend}', is unknown") == 1


@pytest.mark.parametrize("unit", ["s", "ns"])
async def test_a_zoned_timestamp_makes_no_objects(pa, unit, backend, monkeypatch, tmp_path, caplog):
    if backend == "cython":
        monkeypatch.setattr(ArrowRecords, "rows", lambda *_: pytest.fail("rows were boxed"))
    table = pa.table({"k": ["a", "a"], "at": pa.array([1, 2], pa.timestamp(unit, "Asia/Tokyo"))})
    for source in (table, parquet_of(table, tmp_path)):
        found = await windows_of(source, stc.Count("at"), key="k", timestamp="at", window=stc.Tumbling(10))
        assert found == [("a", 0, 10, 2)]
    assert not caplog.records


@pytest.mark.parametrize("options", BOTH_WAYS, ids=["named", "where"])
async def test_dropping_nanoseconds_warns_once_in_a_run(pa, options, tmp_path, caplog):
    async def warnings(source, combiner, **fields):
        caplog.clear()
        await stc.combine_by_key(source, combiner, **fields, **options)
        return caplog.text.count("column 'x' has nanoseconds")

    for kind in (pa.duration("ns"), pa.time64("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("ns")):
        table = pa.table({"k": [1, 1, 1], "x": pa.array([1000, None, 1001], kind)})
        for name in ("a.parquet", "b.parquet"):
            parquet_of(table, tmp_path, name)
        coded = table.set_column(1, "x", table["x"].dictionary_encode())
        int96 = parquet_of(table, tmp_path, "int96", use_deprecated_int96_timestamps=True)
        for source in (table, coded, read_parquet(tmp_path / "*.parquet"), int96):
            assert await warnings(source, stc.Count(), key="x") == 1
            assert await warnings(source, stc.Distinct("x"), key="k") == 1
            assert await warnings(source, stc.Count(), key=lambda row: row["x"]) == 1
            assert await warnings(source, stc.Count(), key="k") == 0
        assert await warnings(table.slice(0, 2), stc.Count(), key="x") == 0


async def test_an_extension_of_unknown_meaning_is_refused_by_name(pa, tmp_path):
    pandas = need("pandas")
    periods = pandas.DataFrame({"k": [1], "x": pandas.period_range("2024-01", periods=1, freq="M")})
    intervals = pandas.DataFrame({"k": [1], "x": pandas.interval_range(0, 1)})
    for name, table in {
        "pandas.period": pa.Table.from_pandas(periods),
        "pandas.interval": pa.Table.from_pandas(intervals),
        "acme.money": with_extension(pa.table({"k": [1], "x": [5]}), "acme.money"),
    }.items():
        for source in (table, parquet_of(table, tmp_path)):
            for options in BOTH_WAYS:
                with pytest.raises(OptionError, match=f"column 'x'.*{name}"):
                    await stc.count_by_key(source, key="x", **options)
                assert await stc.count_by_key(source, key="k", **options) == {1: 1}
            with pytest.raises(RecordError, match=f"column 'x'.*{name}"):
                await stc.count_by_key(source, key=lambda row: row["x"])


def damaged_tables(pa):
    """Only the middle cell of `x` is one that Python cannot hold."""
    days = pa.array([0, 10**8, 0], pa.date32())
    text = pa.array([b"a", b"\xff", b"a"]).view(pa.string())
    columns = [
        days,
        text,
        text.dictionary_encode(),
        pa.array([0, 10**17, 0], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([0, 2**62, 0], pa.duration("s")),
        pa.array([0, 86_400_000, 0], pa.time32("ms")),
        pa.ListArray.from_arrays([0, 1, 2, 3], days),
        pa.StructArray.from_arrays([text], ["name"]),
    ]
    return [pa.table({"k": ["a"] * 3, "v": [1, 2, 4], "x": column}) for column in columns]


async def test_an_unreadable_cell_matters_only_to_what_reads_it(pa, tmp_path):
    for table in damaged_tables(pa):
        for source in (table, parquet_of(table, tmp_path)):
            total = partial(stc.combine_by_key, source, stc.Sum(), key="k", value="v")
            assert await total(where=lambda row: "x" in row and row.get("v")) == {"a": 7}
            assert await total(key=lambda row: row["k"]) == {"a": 7}
            assert await total(key=0, value=1, where=lambda row: row[1]) == {"a": 7}
            skipping = await stc.combine_by_key(
                source, stc.Count("x"), key="k", where=lambda row: row["v"] != 2
            )
            assert skipping == {"a": 2}
            for combiner, options in [
                (stc.Count(), {"where": lambda row: [row["x"]]}),
                (stc.Count(), {"where": lambda row: [row.get("x")]}),
                (stc.Count(), {"where": lambda row: {**row}}),
                (stc.Count("x"), {}),
                (stc.Collect("x"), {}),
                (stc.Collect(), {}),
            ]:
                bad = []
                _, stats = await run_to_end(
                    source, combiner, key="k", on_error=lambda *pair, bad=bad: bad.append(pair), **options
                )
                ((record, error),) = bad
                assert (type(record), record["x"], error.record, stats.combined) == (dict, None, record, 2)
                assert "column 'x'" in str(error)


async def test_text_is_valid_exactly_when_python_decodes_it(pa):
    edges = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    leads = [0x80, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xF0, 0xF4, 0xF5]
    starts = [bytes([lead, second]) for lead in leads for second in edges]
    cells = [*(start + b"\x80" * more for start in starts for more in range(3)), b"x" * 20 + b"\xc3"]
    valid = [cell.decode() for cell in cells if cell.decode(errors="ignore").encode() == cell]
    for stored, text in ((pa.binary(), pa.string()), (pa.binary_view(), pa.string_view())):
        source = stc.from_batches([pa.table({"x": pa.array([cell], stored).view(text)}) for cell in cells])
        assert list(await stc.count_by_key(source, key="x", on_error=lambda *_: None)) == valid


async def test_functions_and_callbacks_get_real_dicts(pa, tmp_path):
    days = pa.array([0, 0, 10**8], pa.date32())
    table = pa.table({"at": [100, 1, 2], "tags": [["a"], [], ["b"]], "day": days})
    for source in (table, parquet_of(table, tmp_path)):
        seen, late = [], []
        options = {"timestamp": "at", "window": stc.Tumbling(10), "max_delay": 0, "on_late": late.append}
        await run_to_end(source, stc.Count(), key=seen.append, **options)
        assert set(map(type, chain(seen[:2], late))) == {dict}
        assert [(row["tags"], row["day"]) for row in late] == [([], days[0].as_py()), (["b"], None)]


async def test_a_job_that_began_in_format_1_keeps_the_keys_that_it_had(pa, tmp_path, monkeypatch):
    start = Feed.__init__

    def start_in_format_1(feed, pump, plan):
        start(feed, pump, plan._replace(reading=plan.reading.resumed(1, ())))

    monkeypatch.setattr(Feed, "__init__", start_in_format_1)
    named, whole = BOTH_WAYS[:1], BOTH_WAYS[1:]
    tables = typed_tables()
    for name, old in {
        "arrow.uuid": [None, *(key.bytes for key in IDS)],
        "arrow.bool8": [None, 1, 0, -3],
        "timestamp[ms, tz=Asia/Tokyo]": [None, TEN.replace(tzinfo=TOKYO).astimezone(UTC)],
    }.items():
        table = tables[name][0]
        await assert_reads(table, old)
        await assert_reads(parquet_of(table, tmp_path), old, named)
        by_pyarrow = need("pyarrow.parquet").read_table(tmp_path / "in.parquet")["x"].to_pylist()
        await assert_reads(parquet_of(table, tmp_path), by_pyarrow, whole)
    await assert_reads(with_extension(pa.table({"x": [5]}), "acme.money"), [5])
    far = parquet_of(
        pa.table({"x": [datetime(9999, 12, 31)]}), tmp_path, use_deprecated_int96_timestamps=True
    )
    for options in BOTH_WAYS:
        assert [key.year for key in await stc.count_by_key(far, key="x", **options)] == [1816]
    damaged = parquet_of(damaged_tables(pa)[0], tmp_path)
    assert await stc.count_by_key(damaged, key=lambda row: row["k"]) == {"a": 3}

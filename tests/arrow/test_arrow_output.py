"""Results as Arrow."""

import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

import streamcombine as stc
from streamcombine import core
from streamcombine.arrow.output import Instants, batch_array, stream_capsule
from streamcombine.arrow.streams import batches
from streamcombine.errors import SerializationError
from tests.support import need, run_code

pytestmark = pytest.mark.one_loop


class Columns(dict):
    def __arrow_c_stream__(self, requested_schema=None):
        return stream_capsule([batch_array(self, {})])


def table_of(**columns):
    table = need("pyarrow").RecordBatchReader.from_stream(Columns(columns)).read_all()
    table.validate(full=True)
    return table


@pytest.mark.parametrize(
    ("values", "arrow_type"),
    [
        ([1, -(2**63)], "int64"),
        ([1, 2.5], "double"),
        ([0.5, 1.5], "double"),
        ([True, False] * 5, "bool"),
        (["", "é", "longer than one cell holds"], "string"),
        ([b"", b"\xff"], "binary"),
        ([date(1969, 12, 31)], "date32[day]"),
        ([datetime(1969, 1, 1, 0, 0, 0, 1)], "timestamp[us]"),
        ([datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))], "timestamp[us, tz=Asia/Tokyo]"),
        (
            [datetime(2024, 1, 1, tzinfo=zone) for zone in (ZoneInfo("Asia/Tokyo"), UTC)],
            "timestamp[us, tz=UTC]",
        ),
        ([datetime.fromisoformat("2024-01-01T00:00+01:00")], "timestamp[us, tz=UTC]"),
        ([10**38, Decimal("-0.5")], "decimal256(76, 1)"),
        ([time(1, 2, 3, 4)], "time64[us]"),
        ([timedelta(-1, 0, 1)], "duration[us]"),
        ([2**64, -1], "decimal128(38, 0)"),
        ([Decimal("-1.25"), Decimal("1E+30"), 0], "decimal128(38, 2)"),
        ([[1, None], [], [2]], "list<item: int64>"),
        ([{"n": 1, "tags": ["a"]}], "struct<n: int64, tags: list<item: string>>"),
    ],
    ids=repr,
)
def test_values_come_back_as_they_were(values, arrow_type):
    for cells in (values, [None, *values]):
        table = table_of(listed=cells, values=core.backend.Values.of(cells))
        assert table.to_pydict() == {"listed": cells, "values": cells}
        assert {str(field.type) for field in table.schema} == {arrow_type}
        if not isinstance(values[0], list | dict):
            assert table_of(keys=core.backend.Keys.of(cells)).column(0).equals(table.column(0))


async def test_uuids_go_out_as_the_uuid_extension():
    one = UUID(int=1)
    async with stc.stream([(one, one), (None, None)], stc.Collect()) as run:
        (batch,) = [batch async for batch in run.batches()]
    assert await stc.combine_by_key(batch, stc.First()) == {one: [one], None: [None]}
    assert need("pyarrow").table(batch).num_rows == 2
    assert need("duckdb").from_arrow(batch).fetchall() == [(one, [one]), (None, [None])]


@pytest.mark.parametrize("zone", ["America/New_York", "-03:00", "UTC"])
async def test_a_column_goes_out_in_the_zone_that_it_came_in(zone):
    pa = need("pyarrow")
    hours = range(1730606400, 1730624400, 3600)  # New York's clocks go back in the middle
    table = pa.table({"at": pa.array(hours, pa.timestamp("s", zone)).cast(pa.timestamp("us", zone))})
    async with stc.stream(table, stc.Multi(last=stc.Max("at")), key="at") as run:
        (batch,) = [batch async for batch in run.batches()]
    assert pa.table(batch).sort_by("at").equals(table.append_column("last", table["at"]))


async def test_polars_reads_times_whose_offset_has_minutes():
    pa = need("pyarrow")
    table = pa.table({"at": pa.array([0], pa.timestamp("s", "+05:30"))})
    async with stc.stream(table, stc.Count(), key="at") as run:
        (batch,) = [batch async for batch in run.batches()]
    assert need("polars").DataFrame(batch).rows() == [(datetime(1970, 1, 1, tzinfo=UTC), 1)]


def test_tuples_are_structs_and_sets_are_lists():
    table = table_of(common=[[("a", 2)], []], ragged=[(1,), (2, 3)], seen=[{1}, None], nothing=[None, None])
    assert table.to_pydict() == {
        "common": [[{"0": "a", "1": 2}], []],
        "ragged": [[1], [2, 3]],
        "seen": [[1], None],
        "nothing": [None, None],
    }


@pytest.mark.parametrize(
    ("zone", "name"),
    [(None, "UTC"), (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"), (timezone(-timedelta(hours=3.5)), "-03:30")],
)
def test_instants_keep_their_zone(zone, name):
    column = table_of(at=Instants(core.backend.Ints.of([-1_000_000]), zone)).column(0)
    assert column.type.tz == name
    assert column.to_pylist() == [datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1, "a"], "int and str"),
        ([object()], "object"),
        ([date(2024, 1, 1), datetime(2024, 1, 1)], "date and datetime"),
        ([datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)], "naive and aware"),
        ([10**76], "76 digits"),
        ([Decimal("NaN")], "NaN"),
        ([{1: 2}], "field names"),
        (["\ud800"], "surrogates"),
    ],
)
def test_what_arrow_cannot_hold_is_named(values, cause):
    with pytest.raises(SerializationError, match=f"column 'odd'.*{cause}"):
        batch_array({"odd": values}, {})


async def test_each_library_reads_a_batch_of_results():
    records = [{"city": "Oslo", "line": n % 2, "fare": n, "at": n} for n in range(4)]
    combiner = stc.Multi(n=stc.Count(), mean=stc.Mean("fare"))
    async with stc.stream(
        records, combiner, key=("city", "line"), timestamp="at", window=stc.Tumbling(60)
    ) as run:
        (batch,) = [batch async for batch in run.batches()]
    span = {
        "window_start": datetime(1970, 1, 1, tzinfo=UTC),
        "window_end": datetime(1970, 1, 1, 0, 1, tzinfo=UTC),
    }
    expected = [{"city": "Oslo", "line": line, **span, "n": 2, "mean": 1.0 + line} for line in (0, 1)]
    assert need("pyarrow").table(batch).to_pylist() == expected
    assert need("polars").DataFrame(batch).to_dicts() == expected
    assert need("duckdb").from_arrow(batch).sum("mean").fetchall() == [(3.0,)]
    assert await stc.combine_by_key(batch, stc.Sum("n"), key="city") == {"Oslo": 4}


def test_a_capsule_keeps_its_data_while_others_are_made(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    capsules = [stream_capsule([batch_array({"x": [n]}, {})]) for n in range(3)]
    for n, capsule in enumerate(capsules):
        (batch,) = batches(SimpleNamespace(__arrow_c_stream__=lambda held=capsule: held))
        assert batch.column(0).cells(0, 1) == [n]


@pytest.mark.parametrize("consumer", ["pyarrow.table", "polars.DataFrame"])
@pytest.mark.slow
def test_a_consumer_may_be_freed_by_an_exception_or_at_exit(backend, consumer):
    library = need(consumer.partition(".")[0]).__name__
    code = f"""
        import sys, {library}
        from streamcombine.arrow.output import batch_array, stream_capsule
        if "{library}" == "polars":
            sys.modules["pyarrow"] = None

        class Batch:
            def __arrow_c_stream__(self, requested_schema=None):
                return stream_capsule([batch_array({{"x": [1]}}, {{}})])

        kept = {consumer}(Batch()), Batch().__arrow_c_stream__()
        try:
            [Batch().__arrow_c_stream__(), {consumer}(Batch()), 1 / 0]
        except Exception as error:
            print(type(error).__name__)
    """
    lost = backend == "python" and library == "polars"
    caught = run_code(code, STREAMCOMBINE_NO_EXTENSIONS=str(int(backend == "python")))
    assert caught == ("SystemError" if lost else "ZeroDivisionError")

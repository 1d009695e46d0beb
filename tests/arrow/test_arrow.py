"""Arrow input gives the answers that the same rows give as Python objects."""

import gc
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.arrow.records import ArrowRecords
from streamcombine.arrow.streams import batches
from streamcombine.errors import ConnectorError, OptionError, RecordError
from tests.support import assert_accounted, by_key, need, rows, run_code, run_to_end, trickle

pytestmark = pytest.mark.one_loop

TEXTS = ["", "é", "a\0", "x" * 8, "twelve bytes", "thirteen byte", "fifteen bytes..", "y" * 16, "z" * 300]
MOMENTS = [datetime(1969, 12, 31, 23, 59, 59), datetime(1970, 1, 1), datetime(2024, 3, 10, 2, 30)]
DAYS = [date(1969, 12, 31), date(2024, 2, 29)]

# A type's alias in pyarrow, or the name and arguments of its factory.
UNBOXED = {
    **{f"int{bits}": [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 0, -1] for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": [0, 2**bits - 1, 2 ** (bits - 1)] for bits in (8, 16, 32)},
    "float32": [0.5, -2.25, float("inf")],
    "float64": [0.1, -2.25, 3.0],
    "bool": [True, False, False],
    "null": [None],
    **dict.fromkeys(["string", "large_string", "string_view"], TEXTS),
    **dict.fromkeys(["date32", "date64"], DAYS),
    **{("timestamp", unit): MOMENTS for unit in ("s", "ms", "us", "ns")},
    ("timestamp", "ms", "UTC"): [moment.replace(tzinfo=UTC) for moment in MOMENTS],
    ("dictionary", "int8", "string"): TEXTS,
    ("dictionary", "uint8", "large_string"): [str(n) for n in range(200)],
    ("dictionary", "int64", "int32"): [7, -7],
}
BOXED = {
    "uint64": [0, 2**64 - 1],
    "float16": [0.5, -2.0],
    **{name: [text.encode() for text in TEXTS] for name in ("binary", "large_binary", "binary_view")},
    ("binary", 2): [b"ab", b"\0\0"],
    ("decimal128", 38, 2): [Decimal("-0.01"), Decimal("9" * 36 + ".25")],
    ("duration", "ms"): [timedelta(0), timedelta(milliseconds=-5)],
    ("time32", "s"): [time(0), time(23, 59, 59)],
    ("time64", "ns"): [time(1, 2, 3, 4)],
    ("timestamp", "ms", "Asia/Tokyo"): [moment.replace(tzinfo=UTC) for moment in MOMENTS],
    ("timestamp", "us", "UTC"): [datetime.max.replace(tzinfo=UTC)],
}


@pytest.fixture
def pa():
    return need("pyarrow")


def array_of(pa, kind, values):
    if kind[0] == "dictionary":  # older versions of pyarrow build only some of these directly
        return pa.array(values, kind[2]).dictionary_encode().cast(pa.dictionary(*kind[1:]))
    if kind == "float16":  # older versions of pyarrow take only NumPy's own
        return pa.array(values, pa.float32()).cast(kind)
    return pa.array(
        values, pa.type_for_alias(kind) if isinstance(kind, str) else getattr(pa, kind[0])(*kind[1:])
    )


@pytest.fixture
def no_python_rows(backend, monkeypatch):
    """Fails a test in which the compiled core makes an object of each record."""
    if backend == "cython":
        monkeypatch.setattr(ArrowRecords, "rows", lambda *_: pytest.fail("rows were boxed"))


@pytest.mark.parametrize("kind", [*UNBOXED, *BOXED], ids=str)
async def test_each_type_as_key_and_as_value_with_nulls_and_slices(pa, kind, request):
    if kind in UNBOXED:
        request.getfixturevalue("no_python_rows")
    for nulls in ([], [None]):
        cells = ([*{**UNBOXED, **BOXED}[kind], *nulls] * 300)[:300]
        table = pa.table({"x": array_of(pa, kind, cells)}).slice(11, 283)
        cells = cells[11:294]
        assert await stc.count_by_key(table, key="x") == Counter(cells)
        assert await stc.count_by_key(table, key=("x", "x")) == Counter(zip(cells, cells, strict=True))
        present = [cell for cell in cells if cell is not None]
        summary = stc.Multi(all=stc.Collect("x"), n=stc.Count("x"), low=stc.Min("x"), last=stc.Last("x"))
        (found,) = (await stc.combine_by_key(table, summary, key=())).values()
        assert found == {
            "all": cells,
            "n": len(present),
            "low": min(present, default=None),
            "last": cells[-1],
        }
        assert list(map(type, found["all"])) == list(map(type, cells))


def trips(count=600):
    return [
        {
            "city": ["Oslo", "Lima", None, "San Cristóbal de las Casas"][n % 4],
            "line": n % 3,
            "fare": None if n % 7 == 0 else n * 0.25,
            "at": datetime(2024, 3, 9, 23) + timedelta(minutes=7 * n - 50 * (n % 11 == 0)),
        }
        for n in range(count)
    ]


PRODUCERS = {
    "table": lambda table: table,
    "chunks": lambda table: need("pyarrow").Table.from_batches(table.to_batches(97)),
    "reader": lambda table: table.to_reader(64),
    "batch": lambda table: table.to_batches()[0],
    "polars": lambda table: need("polars").from_arrow(table),
    "categorical": lambda table: need("polars").from_arrow(table).cast({"city": need("polars").Categorical}),
    "duckdb": lambda table: need("duckdb").connect().from_arrow(table),
    "pandas": lambda table: need("pandas").DataFrame(table.to_pydict()),
    "list of batches": lambda table: stc.from_batches(table.to_batches(128)),
    "async batches": lambda table: stc.from_batches(trickle(table.to_batches(128))),
}
EVERYTHING = stc.Multi(
    n=stc.Count(),
    total=stc.Sum("fare"),
    mean=stc.Mean("fare"),
    latest=stc.Max("at"),
    name=stc.Max("city"),
    first=stc.First("fare"),
    top=stc.Largest(2, "fare"),
    lines=stc.Distinct("line"),
    usual=stc.MostCommon(1, "city"),
    times=stc.ApproxDistinct("at"),
    median=stc.Quantile(0.5, "fare"),
)


@pytest.mark.usefixtures("no_python_rows")
@pytest.mark.parametrize("producer", PRODUCERS)
async def test_each_producer(pa, producer):
    source = PRODUCERS[producer](pa.Table.from_pylist(trips()))
    expected = await stc.combine_by_key(trips(), EVERYTHING, key=("city", "line"))
    assert await stc.combine_by_key(source, EVERYTHING, key=("city", "line")) == expected


@pytest.mark.parametrize(
    "window",
    [
        stc.Tumbling("1h"),
        stc.Tumbling("1d", tz="America/New_York"),
        stc.Sliding("1h", "25m"),
        stc.Session("29m"),
    ],
    ids=["tumbling", "calendar", "sliding", "session"],
)
@pytest.mark.parametrize(
    "stamp", [lambda at: at, datetime.isoformat, lambda at: (at - MOMENTS[1]).total_seconds()]
)
async def test_windows_and_late_records(pa, window, stamp):
    records = [{**trip, "at": stamp(trip["at"])} for trip in trips()]
    outcomes = []
    for source in (records, pa.Table.from_pylist(records)):
        late = []
        options = {
            "key": "city",
            "timestamp": "at",
            "window": window,
            "max_delay": 60,
            "on_late": late.append,
        }
        results, stats = await run_to_end(source, stc.Sum("fare"), **options)
        assert_accounted(stats, len(records))
        outcomes.append((rows(results), late))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1]


@pytest.mark.parametrize("options", [{"workers": 2, "executor": "thread"}, {"memory_limit": "1MB"}], ids=str)
async def test_text_values_outlive_their_batch(pa, options):
    def generate():
        for part in range(20):
            yield pa.record_batch({"k": range(500), "v": [f"value {part} of {n}" for n in range(500)]})

    found = await stc.combine_by_key(stc.from_batches(generate()), stc.Collect(), **options)
    assert {key: set(values) for key, values in found.items()} == {
        n: {f"value {part} of {n}" for part in range(20)} for n in range(500)
    }


@pytest.mark.parametrize(
    ("combiner", "options", "expected"),
    [
        (stc.Sum(), {"value": 2}, {"a": 40, "b": 20}),
        (stc.Sum(), {"value": "w"}, {"a": 40, "b": 20}),
        (stc.Sum(-1), {"key": "k", "where": lambda row: row["v"] > 1}, {"a": 30, "b": 20}),
        (stc.Sum(), {"key": lambda row: row["k"].upper(), "value": "v"}, {"A": 4, "B": 2}),
        (stc.Sum(lambda v: -v), {"key": "k", "value": "v"}, {"a": -4, "b": -2}),
        (stc.Reduce(lambda a, b: 10 * a + b), {"key": "k", "value": "v"}, {"a": 13, "b": 2}),
        (stc.Last(), {"key": "k"}, {"a": {"k": "a", "v": 3, "w": 30}, "b": {"k": "b", "v": 2, "w": 20}}),
        (stc.Last(), {"key": 0}, {"a": ("a", 3, 30), "b": ("b", 2, 20)}),
    ],
)
async def test_fields_by_name_index_and_function(pa, combiner, options, expected):
    table = pa.table({"k": ["a", "b", "a"], "v": [1, 2, 3], "w": [10, 20, 30]})
    assert await stc.combine_by_key(table, combiner, **options) == expected


async def test_two_columns_are_pairs_and_can_be_joined(pa):
    table = pa.table({"k": ["a", "b"], "v": [2**63 - 1, 2]})
    assert await stc.combine_by_key(pa.concat_tables([table] * 2), stc.Sum()) == {"a": 2**64 - 2, "b": 4}
    assert await stc.join(table, [("b", "x")]) == [("b", (2, "x"))]
    assert await stc.combine_by_key(table.slice(0, 0), stc.Sum()) == {}


async def test_the_offset_of_a_sliced_struct_counts(pa):
    structs = pa.array([{"k": str(n), "v": n} for n in range(5)]).slice(3)
    assert await stc.combine_by_key(pa.chunked_array([structs]), stc.Sum()) == {"3": 3, "4": 4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "kk", "value": "v"}, r"no column 'kk'.*'k', 'v', 'tags'"),
        ({"key": "Tgas", "value": "v"}, r"no column 'Tgas'.*; did you mean 'tags'\?"),
        ({"key": "k", "value": 7}, "no column 7"),
        ({"key": "k", "value": "tags"}, "'tags' cannot be read: it holds the Arrow type union"),
        ({"key": "k", "value": "twice"}, "more than one column 'twice'"),
        ({}, "pass key= and value="),
    ],
)
async def test_a_column_that_cannot_be_used_is_named(pa, options, message):
    tags = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    table = pa.table([["a"], [1], tags, [1], [2]], names=["k", "v", "tags", "twice", "twice"])
    with pytest.raises(OptionError, match=message):
        await stc.combine_by_key(table, stc.Sum(), **options)
    assert await stc.combine_by_key(table, stc.Sum("v"), key="k") == {"a": 1}


async def test_a_lone_column_is_refused(pa):
    with pytest.raises(OptionError, match="single column"):
        await stc.combine_by_key(pa.chunked_array([[1, 2]]), stc.Sum())


async def test_a_bad_cell_rejects_only_its_record(pa):
    table = pa.table(
        {"k": ["a"] * 4, "v": [1, 2, 4, 8], "at": pa.array([0, None, 10**15, 3], pa.timestamp("s"))}
    )
    options = {"key": "k", "value": "v", "timestamp": "at", "window": stc.Tumbling(10)}
    errors = []
    results, stats = await run_to_end(
        table, stc.Sum(), on_error=lambda _, error: errors.append(error), **options
    )
    assert by_key(results) == {"a": 9}
    assert [error.position for error in errors] == [1, 2]
    assert "column 'at'" in str(errors[1])
    assert_accounted(stats, 4)
    with pytest.raises(RecordError, match="expected a number"):
        await stc.combine_by_key(table, stc.Sum("k"), key="v")


async def test_a_producers_error_keeps_its_message(pa):
    first = pa.record_batch({"k": ["a"], "v": [1]})

    def generate():
        yield first
        raise OSError("the disk is gone")

    with pytest.raises(ConnectorError, match="the disk is gone"):
        await stc.combine_by_key(pa.RecordBatchReader.from_batches(first.schema, generate()), stc.Sum())


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ("int64", "null"),
        ("int64", "string"),
        ("string", "int64"),
        ("string_view", "null"),
        ("null", "int64"),
        ("int64", ("dictionary", "int8", "int64")),
        (("dictionary", "int8", "string"), "int8"),
        (("dictionary", "int8", "string"), ("dictionary", "int8", "int64")),
    ],
    ids=str,
)
async def test_a_batch_that_belies_its_schema_is_refused(pa, declared, given):
    schema = pa.schema({"x": array_of(pa, declared, []).type})
    reader = pa.RecordBatchReader.from_batches(schema, [pa.record_batch({"x": array_of(pa, given, [None])})])
    with pytest.raises(ConnectorError, match=r"column 'x' .* another type"):
        await stc.count_by_key(reader, key="x")


@pytest.mark.once
def test_a_capsule_has_only_one_reader(pa):
    capsule = pa.table({"x": range(3)}).to_reader(1).__arrow_c_stream__()
    source = SimpleNamespace(__arrow_c_stream__=lambda: capsule)
    first = batches(source)
    next(first)
    with pytest.raises(ConnectorError, match="already been read"):
        next(batches(source))
    assert [batch.column(0).cells(0, 1) for batch in first] == [[1], [2]]


@pytest.mark.once
def test_memory_is_held_by_a_column_and_released_after_it(pa):
    gc.collect()
    before = pa.total_allocated_bytes()
    stream = batches(pa.concat_tables([pa.table({"x": range(n, n + 1000)}) for n in range(3)]))
    column = next(stream).column(0)
    stream.close()
    assert pa.total_allocated_bytes() > before
    assert column.cells(998, 1000) == [998, 999]
    del column
    assert pa.total_allocated_bytes() == before


@pytest.mark.slow
def test_neither_direction_needs_pyarrow(backend):
    need("polars")
    code = """
        import sys
        sys.modules["pyarrow"] = None
        import polars, streamcombine as stc

        async def main():
            async with stc.stream(polars.DataFrame({"k": ["a", "a"], "v": [1, 2]}), stc.Sum()) as run:
                return [polars.DataFrame(batch) async for batch in run.batches()]

        frames = stc.run_sync(main())
        print(frames[0].rows())
    """
    assert run_code(code, STREAMCOMBINE_NO_EXTENSIONS=str(int(backend == "python"))) == "[('a', 3)]"

"""Functions over Arrow columns of the less usual types see what they would see in Python rows."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import streamcombine as stc
from tests.compiler.comparing import compare, needs_core
from tests.support import need

pytestmark = [pytest.mark.once, needs_core]

pa = need("pyarrow")

NOON = datetime(2024, 1, 1, 12)
NOON_UTC, NOON_OSLO = NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=ZoneInfo("Europe/Oslo"))
DAYS = {NOON.date(), NOON}
COLUMNS = {
    "null": pa.nulls(2),
    "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
    "bytes": pa.array([b"a", b""]),
    "decimal": pa.array([Decimal("1.5"), Decimal(0)]),
    "date": pa.array([NOON.date(), date.min]),
    "naive": pa.array([NOON, datetime(1970, 1, 1)]),
    "utc": pa.array([NOON_UTC] * 2, pa.timestamp("ms", "UTC")),
    "zoned": pa.array([NOON_OSLO] * 2, pa.timestamp("s", "Europe/Oslo")),
    "duration": pa.array([timedelta(1), timedelta(0)]),
    "time": pa.array([time(1), time(0)]),
    "list": pa.array([[1], []]),
    "map": pa.array([[("v", 1)], []], pa.map_(pa.string(), pa.int64())),
    "struct": pa.array([{"v": 1}, {"v": None}]),
    "empty struct": pa.array([{}, {}], pa.struct([])),
    "struct of a list": pa.array([{"v": [1]}, {"v": []}]),
    "coded reals": pa.array([1.5, 0.0]).dictionary_encode(),
    "null in a dictionary": pa.DictionaryArray.from_arrays([0, 1], ["v", None]),
    "text": pa.array(["v", ""]),
}
FUNCTIONS = [
    lambda r: r["c"],
    lambda r: not r["c"],
    lambda r: r["c"] is None,
    lambda r: r["c"] is r["c"],
    lambda r: r["c"] == r["c"],
    lambda r: r["c"] or r["id"],
    lambda r: r["c"] if r["id"] else NOON,
    lambda r: max(r["c"], r["c"]),
    lambda r: str(r["c"]),
    lambda r: len(r["c"]),
    lambda r: r["c"][0],
    lambda r: r["c"]["v"],
    lambda r: r["c"].get("v", 2),
    lambda r: r["c"].get("absent", 2),
    lambda r: (r["c"] or {}).get("v"),
    lambda r: r.get("absent", r["c"])["v"],
    lambda r: (r if r["id"] else r["c"]).get("v"),
    lambda r: "v" in r["c"],
    lambda r: r["c"].year,
    lambda r: r["c"] == NOON,
    lambda r: r["c"] >= NOON,
    lambda r: r["c"] >= NOON_UTC,
    lambda r: r["c"] == NOON_OSLO,
    lambda r: r["c"] in DAYS,
    lambda r: (r["c"] if r["id"] else NOON) is NOON,
    lambda r: len(r),
    lambda r: r[0],
    stc.expr("c.v"),
    stc.expr("c[0]"),
    stc.expr("c.year"),
    stc.expr("coalesce(c, id)"),
    stc.expr("c and id"),
    stc.expr("1 if c else 0"),
]


@pytest.mark.parametrize("name", COLUMNS)
async def test_a_function_of_a_column(name):
    table = pa.table({"id": [0, 1, 2], "c": COLUMNS[name].take(pa.array([0, 1, None]))})
    for f in FUNCTIONS:
        options = {"key": "id", "value": f if hasattr(f, "__code__") else lambda r, f=f: f(r)}
        called = await compare(lambda options=options: (table, [stc.Collect()], options), FUNCTIONS.index(f))
        if not hasattr(f, "__code__"):
            compiled = await compare(lambda f=f: (table, [stc.Collect()], {"key": "id", "value": f}))
            assert compiled.seen == called.seen, f


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row["text"] == "JFK",
        lambda row: row["text"] != "",
        lambda row: row["text"] is None or not row["real"],
        lambda row: row["whole"] is not None and row["whole"] > 0.5,
        lambda row: (row["whole"] or 1) * 1.0 if row["text"] else row["text"],
        stc.expr("text == 'JFK' or not real"),
        stc.expr("text != 'JFK'"),
    ],
)
@pytest.mark.parametrize("whole", [[None, 0, -3, 2**51 - 1, -(2**51)], [2**51, -(2**53), 1], [2**53 + 1, 0]])
async def test_the_usual_tests_of_columns_with_nulls(function, whole):
    columns = {
        "text": ["JFK", None, "JFK\0", "", "JF", "JFK" * 9, "é"],
        "real": [None, -0.0, 0.5, float("nan")],
    }
    columns["whole"] = whole
    table = pa.table({name: (values * 70)[:140] for name, values in columns.items()})
    outcome = await compare(lambda: (table, [stc.Collect()], {"key": (), "value": function}))
    assert outcome.is_translated

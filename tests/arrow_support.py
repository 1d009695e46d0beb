"""A column of each logical type, and the ways to hand one to a run."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from streamcombine.connectors import read_parquet
from tests.support import need

TOKYO = ZoneInfo("Asia/Tokyo")
IDS = [UUID(int=1), UUID("550e8400-e29b-41d4-a716-446655440000")]
TEN = datetime(2024, 3, 1, 10)


def with_extension(table, name, column="x"):
    """Works whether or not this version of pyarrow knows the extension."""
    at = table.column_names.index(column)
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": ""}
    return table.set_column(at, table.field(at).with_metadata(metadata), table[column])


def parquet_of(table, folder, name="in.parquet", **options):
    need("pyarrow.parquet").write_table(table, folder / name, **options)
    return read_parquet(folder / name)


def typed_tables():
    """For each type: a table with the column `x`, and the Python values of that column."""
    pa = need("pyarrow")
    found = {}

    def add(kind, values, stored=None, extension=None):
        table = pa.table({"x": pa.array([None, *(stored or values)], kind)})
        found[extension or str(kind)] = (
            with_extension(table, extension) if extension else table,
            [None, *values],
        )

    add(pa.int8(), [-1, 7])
    add(pa.uint64(), [1, 2**64 - 1])
    add(pa.float32(), [0.5, -2.0])
    found["float16"] = found["float"][0].cast(pa.schema({"x": pa.float16()})), found["float"][1]
    add(pa.bool_(), [True, False])
    add(pa.string(), ["é", "a text that is longer than a cell"])
    add(pa.binary(), [b"\xff", b""])
    add(pa.binary(16), [key.bytes for key in IDS])
    add(pa.binary(16), IDS, [key.bytes for key in IDS], "arrow.uuid")
    add(pa.int8(), [True, False, True], [1, 0, -3], "arrow.bool8")
    add(pa.string(), ['{"a": 1}', "[]"], extension="arrow.json")
    add(pa.binary(), [b"\1", b"\2"], extension="geoarrow.wkb")
    for bits, digits in ((32, 9), (64, 18), (128, 38), (256, 76)):
        if decimal := getattr(pa, f"decimal{bits}", None):
            add(decimal(digits, 2), [Decimal("-0.10"), Decimal("9" * (digits - 2) + ".25")])
    for kind in (pa.date32(), pa.date64()):
        add(kind, [date(1, 1, 1), date(9999, 12, 31), TEN.date()])
    for unit in ("s", "ms", "us", "ns"):
        add(pa.timestamp(unit), [TEN, datetime(1969, 12, 31, 23, 59, 59)])
        add(pa.duration(unit), [timedelta(seconds=-5), timedelta(3)])
        add(pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit), [time(0), time(23, 59, 59)])
    add(pa.timestamp("s", "UTC"), [TEN.replace(tzinfo=UTC)])
    for unit in ("ms", "ns"):
        add(pa.timestamp(unit, "Asia/Tokyo"), [TEN.replace(tzinfo=TOKYO)])
    add(pa.timestamp("us", "-03:30"), [TEN.replace(tzinfo=timezone(-timedelta(hours=3.5), "-03:30"))])
    for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view):
        add(kind(pa.int64()), [[1, None], [], [3]])
    add(pa.list_(pa.timestamp("us", "Asia/Tokyo")), [[TEN.replace(tzinfo=TOKYO)]])
    add(
        pa.struct({"id": pa.int64(), "tags": pa.list_(pa.string())}),
        [{"id": 1, "tags": ["a"]}, {"id": None, "tags": None}],
    )
    add(pa.map_(pa.string(), pa.int64()), [[("a", 1), ("b", None)], []])
    found["fixed list"] = (
        pa.table({"x": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2))}),
        [[1, 2], [3, 4]],
    )
    return found

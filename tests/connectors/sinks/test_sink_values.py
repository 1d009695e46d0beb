"""How each sink writes values of every kind, and keeps a user's text as text."""

import csv
import io
import json
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from http import HTTPStatus
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcombine as stc
from streamcombine.connectors import csv_sink, jsonl_sink, parquet_sink, sqlite_sink
from streamcombine.connectors.sinks.lines import csv_header, csv_lines, json_lines
from streamcombine.errors import ConnectorError, OptionError
from tests.connector_support import Rows, opened, query
from tests.support import need

pytestmark = pytest.mark.once

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
NEW_YORK = ZoneInfo("America/New_York")
SEVEN = "2024-03-01T07:00:00-05:00"


class Colour(Enum):
    RED = "red"
    RAW = b"\xff"


@dataclass(frozen=True)
class Point:
    x: int


# A value, then its form in JSON, CSV and SQLite.
FORMS = [
    (None, "null", "", None),
    ("", '""', '""', ""),
    ("007", '"007"', "007", "007"),
    (True, "true", "true", 1),
    (-7, "-7", "-7", -7),
    (2**63, "9223372036854775808", "9223372036854775808", "9223372036854775808"),
    (-1e-7, "-1e-07", "-1e-07", -1e-7),
    (math.nan, '"NaN"', "NaN", "NaN"),
    (-math.inf, '"-Infinity"', "-Infinity", -math.inf),
    (Decimal("-0.10"), "-0.10", "-0.10", "-0.10"),
    (NOON, '"2024-03-01T12:00:00+00:00"', "2024-03-01T12:00:00+00:00", "2024-03-01T12:00:00+00:00"),
    (timedelta(seconds=1.5), "1.5", "1.5", 1.5),
    (b"\xff", '"/w=="', "/w==", b"\xff"),
    (Colour.RED, '"red"', "red", "red"),
    (Colour.RAW, '"/w=="', "/w==", b"\xff"),
    (HTTPStatus.OK, "200", "200", 200),
    (NOON.astimezone(NEW_YORK), f'"{SEVEN}"', SEVEN, SEVEN),
    (UUID(int=0), f'"{UUID(int=0)}"', str(UUID(int=0)), str(UUID(int=0))),
    ({10, 9, "a", None}, '[9,10,"a",null]', '"[9,10,""a"",null]"', '[9,10,"a",null]'),
    ([("a", math.nan)], '[["a","NaN"]]', '"[[""a"",""NaN""]]"', '[["a","NaN"]]'),
    ({(1,): Point(2)}, '{"[1]":{"x":2}}', '"{""[1]"":{""x"":2}}"', '{"[1]":{"x":2}}'),
]


@pytest.mark.parametrize(("value", "in_json", "in_csv", "in_sqlite"), FORMS)
async def test_the_written_form_of_a_value(value, in_json, in_csv, in_sqlite, tmp_path):
    columns = {"key": ["k"], "value": [value]}
    assert json_lines(columns).decode() == f'{{"key":"k","value":{in_json}}}\n'
    assert csv_lines(columns).decode() == f"k,{in_csv}\n"
    async with opened(sqlite_sink(tmp_path / "db")) as sink:
        await sink.write(Rows(**columns))
    assert query(tmp_path / "db", "SELECT value FROM results") == [(in_sqlite,)]


def test_numpy_values_are_plain():
    np = need("numpy")
    columns = {"a": [np.float64(0.5)], "b": [np.int32(1)], "c": [np.array([1, 2])], "d": [np.float32("nan")]}
    assert json.loads(json_lines(columns)) == {"a": 0.5, "b": 1, "c": [1, 2], "d": "NaN"}


def test_the_two_readings_of_a_repeated_hour_differ():
    first = datetime(2024, 11, 3, 1, tzinfo=NEW_YORK)
    lines = csv_lines({"at": [first, first.replace(fold=1)]}).split()
    assert lines == [b"2024-11-03T01:00:00-04:00", b"2024-11-03T01:00:00-05:00"]


async def test_an_object_without_a_written_form_is_refused_whole(tmp_path):
    async with opened(jsonl_sink(tmp_path / "out")) as sink:
        with pytest.raises(ConnectorError, match=r"object has no written form.*map"):
            await sink.write(Rows(key=["a", "b"], value=[1, object()]))
    assert (tmp_path / "out").read_bytes() == b""


@given(st.text(), st.lists(st.text(st.characters(exclude_categories=["Cs"])) | st.just("\ud800"), min_size=1))
def test_any_text_survives_json_on_one_printable_line(name, texts):
    lines = json_lines({name: texts}).decode().splitlines()
    assert [json.loads(line) for line in lines] == [{name: text} for text in texts]
    assert not any(ord(letter) < 32 or 127 <= ord(letter) < 160 for line in lines for letter in line)


@given(st.lists(st.text("a1 ,;\"'\r\n\t=+-@é", max_size=5), min_size=1, unique=True))
def test_any_text_survives_csv_or_gains_an_apostrophe(texts):
    cells = [cell for (cell,) in csv.reader(io.StringIO(csv_lines({"key": texts}).decode(), newline=""))]
    assert all(cell in (text, f"'{text}") for cell, text in zip(cells, texts, strict=True))
    assert len(set(cells)) == len(texts)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", " =A1", "'=A1"])
def test_a_formula_stays_text_in_a_spreadsheet(text):
    assert csv_header([text]) == csv_lines({"key": [text]}) == f"'{text}\n".encode()
    assert csv_lines({"key": [text, 1]}) == f"'{text}\n1\n".encode()


async def test_formulas_are_written_as_they_are_on_request(tmp_path):
    path, columns = tmp_path / "out.csv", {"@key": ["@types/node", "=A1,B1"], "value": ["-a", Colour.RED]}
    async with opened(csv_sink(path, escape_formulas=False), columns=list(columns)) as sink:
        await sink.write(Rows(**columns))
    assert path.read_text() == '@key,value\n@types/node,-a\n"=A1,B1",red\n'
    with pytest.raises(OptionError, match="escape_formulas must be"):
        csv_sink(path, escape_formulas="no")


def test_signed_numbers_and_a_lone_dash_are_not_taken_for_formulas():
    assert csv_lines({"key": ["-5", "+4412", "-.5e3", "-"]}) == b"-5\n+4412\n-.5e3\n-\n"


async def test_names_and_keys_stay_text_in_sql(tmp_path):
    text = 'x"); DROP TABLE results; --?'
    names = [text, "_rowid_", "select"]
    for _ in range(2):
        async with opened(sqlite_sink(tmp_path / "db", table=text), columns=names) as sink:
            await sink.write(Rows(**{name: [text] for name in names}))
    quoted = text.replace('"', '""')
    assert query(tmp_path / "db", f'SELECT * FROM "{quoted}"') == [(text,) * 3]
    assert [column[1] for column in query(tmp_path / "db", f'PRAGMA table_info("{quoted}")')] == names


@pytest.mark.parametrize("batching", ["together", "apart", "apart, resuming"])
@pytest.mark.parametrize(
    ("values", "kind", "read_back"),
    [
        ([None, None], "null", None),
        ([None, 1], "int64", None),
        ([1, 0.5, None], "double", None),
        ([2**60 + 1, 0.5], "double", [2.0**60, 0.5]),
        ([1, 2**64], "decimal", None),
        ([2**63 - 1, Decimal("0.25"), Decimal("1e30")], "decimal", None),
        ([Decimal("0.5"), 0.25], "double", None),
        ([1, 10**80], "string", ["1", str(10**80)]),
        ([Decimal("NaN"), Decimal(1)], "string", ["NaN", "1"]),
        ([1, "a", None], "string", ["1", "a", None]),
        ([True, 2], "string", ["true", "2"]),
        (["a", b"\xff"], "string", ["a", "/w=="]),
        ([date(2024, 3, 1), NOON], "string", ["2024-03-01", NOON.isoformat()]),
        ([NOON.replace(tzinfo=None), NOON], "string", ["2024-03-01T12:00:00", NOON.isoformat()]),
        ([NOON, NOON.astimezone(NEW_YORK)], "timestamp[us, tz=UTC]", None),
        ([NOON.astimezone(NEW_YORK), NOON], "timestamp[us, tz=UTC]", None),
        ([NOON.astimezone(NEW_YORK), None], "timestamp[us, tz=America/New_York]", None),
        ([NOON.astimezone(timezone(timedelta(seconds=1172)))], "timestamp[us, tz=UTC]", None),
        ([UUID(int=1), None], "string", [str(UUID(int=1)), None]),
        ([{UUID(int=1)}], "list<element: string>", [[str(UUID(int=1))]]),
        ([Decimal("1E+3"), Decimal("0E-8")], "decimal", None),
        ([Decimal("1E+3")], "decimal", None),
        ([Decimal("0.001")], "decimal", None),
        ([Colour.RED, "blue"], "string", ["red", "blue"]),
        ([HTTPStatus.OK, 404], "int64", None),
        ([[], None, [1], [0.5, None]], "list<element: double>", None),
        ([{"b", "a"}, set()], "list<element: string>", [["a", "b"], []]),
        ([[1], ["a"]], "string", ["[1]", '["a"]']),
        ([("a", 1), {"n": 2}], "string", ['["a",1]', '{"n":2}']),
    ],
)
async def test_a_parquet_column_has_one_type_however_it_was_batched(
    values, kind, read_back, batching, tmp_path
):
    parquet = need("pyarrow.parquet")
    path, position = tmp_path / "out.parquet", None
    batches = [values] if batching == "together" else [[value] for value in values]
    for run in [[batch] for batch in batches] if "resuming" in batching else [batches]:
        async with opened(parquet_sink(path), position, ["value"]) as sink:
            for batch in run:
                await sink.write(Rows(value=batch))
            position = await sink.commit()
    column = parquet.read_table(path)["value"]
    assert str(column.type).startswith(kind)
    assert column.to_pylist() == (read_back or values)


async def test_parquet_gathers_writes_into_row_groups(tmp_path):
    parquet = need("pyarrow.parquet")
    async with opened(parquet_sink(tmp_path / "out"), columns=["value"]) as sink:
        for start in range(0, 200_000, 5000):
            await sink.write(Rows(value=list(range(start, start + 5000))))
    with parquet.ParquetFile(tmp_path / "out") as file:
        assert file.num_row_groups == 2
        assert file.read()["value"].to_pylist() == list(range(200_000))


async def test_a_parquet_run_that_fails_before_any_result_keeps_the_old_file(tmp_path):
    need("pyarrow")
    (tmp_path / "out").write_text("yesterday")
    async with opened(parquet_sink(tmp_path / "out")):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["yesterday"]


async def test_the_rows_of_a_window_share_its_ends_so_that_each_is_formatted_once():
    records = [(key, 1, 0) for key in range(100)]
    results = await stc.stream(records, stc.Sum(), timestamp=2, window=stc.Tumbling(10)).collect()
    assert len(set(map(id, results.columns()["window_start"]))) == 1

"""Parquet: columns, types, large row groups and bad files."""

from datetime import datetime
from decimal import Decimal

import pytest

import streamcombine as stc
from streamcombine.connectors import read_parquet
from streamcombine.connectors.files.parquet import source as parquet
from streamcombine.errors import ConnectorError, RecordError
from tests.read_support import sample_rows, saved, shrink, sums_of, times_of, total, write
from tests.support import need

pytestmark = pytest.mark.one_loop


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.parquet"


async def test_names_match_in_any_case_and_types_are_kept(path):
    write("parquet", path, [{"K": 7, "V ": Decimal("0.10"), "at": datetime(2024, 3, 1, 10)}] * 3)
    assert await total(read_parquet(path)) == {7: Decimal("0.30")}
    assert await times_of(read_parquet(path)) == ["2024-03-01 10:00:00"]


async def test_functions_get_whole_rows(path):
    rows = [{"tags": ["x"], "user": {"id": 1}}, {"tags": [], "user": {"id": 1}}]
    write("parquet", path, rows)
    assert await stc.group_by_key(read_parquet(path), key=lambda row: row["user"]["id"]) == {1: rows}
    assert await stc.count_by_key(read_parquet(path), key=()) == {(): 2}


async def test_only_the_needed_columns_are_read(path):
    write("parquet", path, [{"other": "x" * 100, "k": "a", "v": 1}])
    other = need("pyarrow.parquet").read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(other.dictionary_page_offset)
        file.write(b"\xff" * other.total_compressed_size)
    assert await total(read_parquet(path)) == {"a": 1}
    with pytest.raises(ConnectorError, match=r"cannot read .*in\.parquet"):
        await stc.count_by_key(read_parquet(path), key="other")


@pytest.mark.parametrize("whole_group_rows", [10, 1000])
async def test_a_bad_row_is_named_whether_or_not_its_group_is_streamed(path, whole_group_rows, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(parquet, "WHOLE_GROUP_ROWS", whole_group_rows)
    rows = sample_rows()
    rows[133]["at"] = None
    write("parquet", path, rows)
    assert await total(read_parquet(path)) == sums_of(rows)
    with pytest.raises(RecordError, match=r"in\.parquet, row 134\b"):
        await times_of(read_parquet(path))


async def test_a_file_without_rows_gives_nothing(path):
    pa = need("pyarrow")
    need("pyarrow.parquet").ParquetWriter(path, pa.schema({"k": pa.string(), "v": pa.int64()})).close()
    assert await total(read_parquet(path)) == {}


async def test_what_cannot_be_read_is_refused(path):
    with pytest.raises(ConnectorError, match="no column 'v'; its columns are 'k', 'w'"):
        await total(read_parquet(write("parquet", path, [{"k": "a", "w": 1}])))
    with pytest.raises(ConnectorError, match="as Parquet"):
        await total(read_parquet(saved(path, path.read_bytes()[:-20])))
    with pytest.raises(ConnectorError, match="cannot be read from standard input"):
        await total(read_parquet("-"))

"""CSV files whose columns are named by the caller."""

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv
from streamcombine.errors import ConnectorError, OptionError, RecordError
from tests.read_support import saved, total, total_and_errors

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize(
    "text",
    [
        "Washington, D.C.;1.5\nZürich;-2.0\nZürich;3.0\n",
        '\ufeff"Washington, D.C.",1.5\r\n\r\nZürich,-2\r\nZürich,3',
    ],
)
async def test_the_first_line_is_data(tmp_path, text):
    source = read_csv(saved(tmp_path / "in", text), columns=["k", "v"])
    assert await total(source) == {"Washington, D.C.": 1.5, "Zürich": 1}


async def test_rows_that_hold_the_names_are_data(tmp_path):
    source = read_csv(saved(tmp_path / "in", "to,from\nfrom,x\n"), columns=["from", "to"])
    assert await stc.count_by_key(source, key="from") == {"to": 1, "from": 1}


async def test_lines_are_counted_from_the_first(tmp_path):
    sums, [error] = await total_and_errors(
        read_csv(saved(tmp_path / "in", "a,1\na,2,3\n"), columns=["k", "v"])
    )
    assert sums == {"a": 1}
    assert "line 2" in str(error)
    assert "expected 2 cells, as in columns=, but found 3" in str(error)


async def test_a_header_is_not_counted(tmp_path):
    with pytest.raises(RecordError, match=r"line 1.*this is a header"):
        await stc.count_by_key(read_csv(saved(tmp_path / "in", "K,V\na,1\n"), columns=["k", "v"]), key="k")


async def test_a_file_with_no_header_asks_for_names(tmp_path):
    with pytest.raises(ConnectorError, match="name its columns with columns="):
        await total(read_csv(saved(tmp_path / "in", "a,1\nb,2\n")))


@pytest.mark.once
@pytest.mark.parametrize("columns", [[], ["a", "a"], ["a", ""], [1]])
def test_each_column_needs_a_name_of_its_own(columns):
    with pytest.raises(OptionError, match="columns must"):
        read_csv("in", columns=columns)

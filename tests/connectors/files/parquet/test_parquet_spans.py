"""Threads that each combine many row groups, and hand back what they cannot."""

import pytest

import streamcombine as stc
from streamcombine.connectors import read_parquet
from streamcombine.connectors.files.parquet import source
from tests.support import need

pytestmark = pytest.mark.one_loop

ROWS = 3000


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("bad_rows", [[], [0], [777], [150, 2999]])
async def test_each_row_counts_once_around_rows_that_need_python(tmp_path, monkeypatch, threads, bad_rows):
    monkeypatch.setattr(source, "JOINED_ROWS", 100)
    # Each row group has a dictionary of its own, in another order.
    keys = [f"key {(row * 7 + row // 50) % 5}" for row in range(ROWS)]
    divisors = [int(row not in bad_rows) for row in range(ROWS)]
    table = need("pyarrow").table({"k": keys, "v": range(ROWS), "d": divisors})
    need("pyarrow.parquet").write_table(table, tmp_path / "in", row_group_size=50)
    errors = []
    totals = await stc.combine_by_key(
        read_parquet(tmp_path / "in"),
        stc.Sum(stc.expr("v // d")),
        key="k",
        threads=threads,
        on_error=lambda _, error: errors.append(str(error)),
    )
    good = [row for row in range(ROWS) if divisors[row]]
    assert totals == {key: sum(row for row in good if keys[row] == key) for key in set(keys)}
    assert [error.split(", ")[1] for error in errors] == [f"row {row + 1}" for row in bad_rows]

"""A `where=` that keeps every record changes no result, whatever the source and the column's type."""

import random
from datetime import UTC

import pytest

import streamcombine as stc
from streamcombine.connectors.sinks.values import as_json, as_text
from tests import read_support
from tests.arrow_support import parquet_of, typed_tables
from tests.support import need

pytestmark = pytest.mark.one_loop

EXTREMES = stc.Multi(low=stc.Min("x"), high=stc.Max("x"))
AS_KEY = [(stc.Count(), "x"), (stc.Sum("n"), ("x", "k"))]
AS_VALUE = [
    (stc.Multi(all=stc.Collect("x"), first=stc.First("x"), n=stc.Count("x")), "k"),
    (EXTREMES, "k"),
    (stc.Multi(kinds=stc.ApproxDistinct("x"), usual=stc.MostCommon(1, "x")), "k"),
    (stc.Sum("x"), "k"),
]


def csv_of(_, rows, folder):
    cells = [{name: "" if cell is None else as_text(cell) for name, cell in row.items()} for row in rows]
    return read_support.read_csv(read_support.write("csv", folder / "in.csv", cells))


def jsonl_of(_, rows, folder):
    text = "".join(f"{as_json(row)}\n" for row in rows)
    return read_support.read_jsonl(read_support.saved(folder / "in.jsonl", text))


# Each source, and words in the names of the types that it cannot hold.
SOURCES = {
    "dicts": (lambda _, rows, __: rows, ()),
    "table": (lambda table, *_: table, ()),
    "polars": (lambda table, *_: need("polars").from_arrow(table), ("view", "256", "-03:30", "arrow.")),
    "pandas": (lambda table, *_: table.to_pandas(types_mapper=need("pandas").ArrowDtype), ()),
    "parquet": (lambda table, _, folder: parquet_of(table, folder, row_group_size=3), ("view",)),
    "csv": (csv_of, ()),
    "jsonl": (jsonl_of, ()),
}


async def outcome(source, combiner, **options):
    """A repr, which also tells types and zones apart. The two spellings of UTC count as one."""
    rejected = []
    found = await stc.combine_by_key(
        source, combiner, on_error=lambda _, error: rejected.append(error.position), **options
    )
    return repr(found).replace("zoneinfo.ZoneInfo(key='UTC')", repr(UTC)), rejected


@pytest.mark.parametrize("source", SOURCES)
async def test_where_that_keeps_everything_changes_nothing(source, backend, tmp_path):
    pa = need("pyarrow")
    make, lacks = SOURCES[source]
    choose = random.Random(source + backend)
    for name, (column, values) in typed_tables().items():
        if any(word in name for word in lacks):
            continue
        picks = [len(values) - 1, *choose.choices(range(len(values)), k=choose.randrange(8))]
        rows = [{"x": values[pick], "k": choose.choice("ab"), "n": n} for n, pick in enumerate(picks)]
        table = pa.concat_tables(column.slice(pick, 1) for pick in picks)
        for field in ("k", "n"):
            table = table.append_column(field, [[row[field] for row in rows]])
        records = make(table, rows, tmp_path)
        for combiner, key in (choose.choice(AS_KEY), choose.choice(AS_VALUE)):
            if combiner is EXTREMES and isinstance(values[-1], dict | list):  # they may not compare
                continue
            plain = await outcome(records, combiner, key=key)
            assert await outcome(records, combiner, key=key, where=lambda _: True) == plain, (name, key)

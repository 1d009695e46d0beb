"""Paths, expressions and translated functions give the same from every kind of input."""

import json
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv, read_jsonl, read_parquet
from tests.support import need, run_to_end

pytestmark = pytest.mark.one_loop

SALES = [
    {"at": 9, "shop": "007", "price": 3, "qty": 2, "buyer": {"city": "Oslo", "age": 30}, "note": "a"},
    {"at": 10, "shop": "007", "price": 10, "qty": 1, "buyer": {"city": "Rome", "age": None}, "note": "b"},
    {"at": 30, "shop": "008", "price": 9, "qty": None, "buyer": {"city": "Oslo", "age": 9}, "note": "c"},
    {"at": 1, "shop": "008", "price": 4, "qty": 5, "buyer": {"city": "Oslo", "age": 100}, "note": "d"},
]
FILES = ["csv", "jsonl", "parquet"]


@pytest.fixture(params=["dicts", "objects", "arrow", *FILES])
def sales(request, tmp_path):
    """The CSV file has columns that are named with dots."""
    if request.param == "dicts":
        return SALES
    if request.param == "objects":
        return json.loads(json.dumps(SALES), object_hook=lambda fields: SimpleNamespace(**fields))
    table, path = need("pyarrow").Table.from_pylist(SALES), tmp_path / "sales"
    if request.param == "csv":
        need("pyarrow.csv").write_csv(table.flatten(), path)
        return read_csv(path)
    if request.param == "jsonl":
        path.write_text("".join(json.dumps(sale) + "\n" for sale in SALES))
        return read_jsonl(path)
    if request.param == "parquet":
        need("pyarrow.parquet").write_table(table, path)
        return read_parquet(path)
    return table


@pytest.mark.parametrize("compile", [True, False])
async def test_paths_and_expressions(sales, compile, caplog):
    summary = stc.Multi(
        revenue=stc.Sum(stc.expr("price * qty")),
        adults=stc.Count().where(stc.expr("buyer.age >= 18")),
        oldest=stc.Max("shop", by="buyer.age"),
        dear=stc.Max("price").where(stc.expr("shop == '007'")),
        each=stc.Mean("price", weight="qty"),
        least=stc.Min().on("buyer.age"),
    )
    found = await stc.combine_by_key(
        sales, summary, key="buyer.city", where=stc.expr("price > 2 and note != 'x'"), compile=compile
    )
    assert found == {
        "Oslo": {"revenue": 26, "adults": 2, "oldest": "008", "dear": 3, "each": 26 / 7, "least": 9},
        "Rome": {"revenue": 10, "adults": 0, "oldest": None, "dear": 10, "each": 10, "least": None},
    }
    assert not caplog.messages


async def test_a_field_that_meets_a_number_is_still_itself_as_a_key(sales):
    found = await stc.count_by_key(sales, key="shop", where=stc.expr("float(shop) > 7"))
    assert found == {"008": 2}


async def test_a_field_of_an_expression_goes_to_a_combiner(sales):
    total = stc.Sum().where(lambda price: price > 3).on(stc.expr("price"))
    assert await stc.combine_by_key(sales, total, key="shop") == {"007": 10, "008": 13}


@pytest.mark.parametrize("sales", ["arrow", *FILES], indirect=True)
@pytest.mark.parametrize(
    ("misspelt", "near"),
    [
        (stc.Sum(stc.expr("prise * qty")), "price"),
        (stc.Sum(stc.expr("byer.age")), "buyer"),
        (stc.Sum("price").where(stc.expr("qtty > 1")), "qty"),
    ],
    ids=["expr", "path", "where"],
)
async def test_a_misspelt_name_gives_one_warning(sales, misspelt, near, caplog):
    assert await stc.combine_by_key(sales, misspelt, key="shop", batch_size=1) == {"007": None, "008": None}
    (warning,) = caplog.messages
    assert f"'{near}" in warning


@pytest.mark.parametrize("sales", FILES, indirect=True)
@pytest.mark.parametrize("is_lambda", [False, True])
async def test_callbacks_get_the_named_fields_or_with_a_function_whole_records(sales, is_lambda):
    late, bad = [], []
    await run_to_end(
        sales,
        stc.Sum(stc.expr("1 / (price - 10)")),
        key="shop",
        where=(lambda sale: sale["shop"] != "x") if is_lambda else stc.expr("shop != 'x'"),
        timestamp="at",
        window=stc.Tumbling(5),
        max_delay=0,
        on_late=late.append,
        on_error=lambda record, _: bad.append(record),
    )
    assert [record["shop"] for record in late + bad] == ["008", "007"]
    assert [record.get("note") for record in late + bad] == (["d", "b"] if is_lambda else [None, None])
    assert {name.partition(".")[0] for record in late + bad for name in record} <= set(SALES[0])


@pytest.mark.parametrize("sales", FILES, indirect=True)
async def test_a_reader_decodes_only_what_a_translated_function_names(sales, backend, monkeypatch):
    told, splits = [], type(sales).splits
    monkeypatch.setattr(type(sales), "splits", lambda self, needs: told.append(needs) or splits(self, needs))
    found = await stc.count_by_key(sales, key="shop", where=lambda sale: sale["note"] > "a")
    assert found == {"007": 1, "008": 2}
    if backend == "cython":
        assert set(told[0].lookups.reached) == {"shop", "note"}


@pytest.mark.parametrize("sales", ["csv"], indirect=True)
@pytest.mark.parametrize(
    ("combiner", "options"),
    [
        (stc.First(), {}),
        (stc.Max(by=stc.expr("price")), {}),
        (stc.Last().where(stc.expr("qty > 0")), {}),
        (stc.First(lambda sale: sorted(sale)), {}),
        (stc.First(), {"value": lambda sale: sale}),
        (stc.First().on(dict), {"workers": 2}),
    ],
)
async def test_a_whole_row_has_only_the_columns_of_the_file(sales, combiner, options):
    found = await stc.combine_by_key(sales, combiner, key=(), where=stc.expr("price > 2"), **options)
    assert set(found[()]) == {"at", "shop", "price", "qty", "buyer.city", "buyer.age", "note"}


@pytest.mark.parametrize("sales", ["csv", "parquet"], indirect=True)
@pytest.mark.parametrize("compile", [True, False])
async def test_names_in_expressions_match_columns_as_other_names_do(sales, compile, caplog):
    total = stc.Sum(stc.expr("Price * qty")).where(stc.expr("shop == '008' and Buyer.age > 9"))
    found = await stc.combine_by_key(sales, total, key="SHOP", where=lambda _: True, compile=compile)
    assert (found, caplog.messages) == ({"007": None, "008": 20}, [])


async def test_a_field_of_that_very_name_comes_before_a_path():
    records = [{"a.b": 1, "a": {"b": 2}}, {"a": {"b": 3}}, {"a": None}, {"a": 5}, {}]
    assert await stc.count_by_key(records, key="a.b") == {1: 1, 3: 1, None: 3}


@pytest.mark.parametrize(
    ("condition", "kept"), [("a > b", "10"), ("max(a, b) == a", "10"), ("str(a) > b", "9")]
)
async def test_two_cells_are_ordered_as_numbers(tmp_path, condition, kept):
    (path := tmp_path / "pairs.csv").write_text("id,a,b\n10,10,9\n9,9,10\n")
    assert await stc.count_by_key(read_csv(path), key="id", where=stc.expr(condition)) == {kept: 1}


async def test_a_path_does_not_lead_out_of_a_record():
    records = [SimpleNamespace(item=SimpleNamespace(name="a"))] * 3
    assert await stc.count_by_key(records, key=("item.name", "item.__class__.__name__")) == {("a", None): 3}

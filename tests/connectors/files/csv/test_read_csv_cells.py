"""What a CSV cell means, and the warning where it could mean something else."""

import random
from datetime import UTC, datetime

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv
from streamcombine.connectors.files import times
from streamcombine.errors import RecordError
from tests.read_support import either_way, keep_all, saved, shrink, without_scanner  # noqa: F401
from tests.support import run_code

pytestmark = pytest.mark.one_loop
both_ways = pytest.mark.usefixtures("either_way")


@pytest.fixture
def column(tmp_path, monkeypatch):
    """Makes a source whose column `v` has these cells, all for the key "a"."""
    shrink(monkeypatch)

    def source(*cells, **options):
        text = "k,v\n" + "".join(f"a,{cell}\n" for cell in cells)
        return read_csv(saved(tmp_path / "in.csv", text), **options)

    return source


async def result(source, combiner, **options):
    return (await stc.combine_by_key(source, combiner, key="k", **options))["a"]


@both_ways
@pytest.mark.parametrize("where", [None, keep_all])
@pytest.mark.parametrize("before", [0, 400])
@pytest.mark.parametrize("word", ["NA", " null", '"N/A"', "\\N"])
async def test_a_null_word_in_text_warns_once(column, word, before, where, caplog):
    source = column(*["US"] * before, *[word, "US", ""] * 100)
    assert await result(source, stc.Distinct("v"), where=where) == {None, "US"}
    [warning] = caplog.messages
    assert "column 'v'" in warning and "nulls=" in warning


@both_ways
@pytest.mark.parametrize(
    ("nulls", "values"),
    [([""], ["NA", "-", None]), ("", ["NA", "-", None]), (["-"], ["NA", None, ""]), ([], ["NA", "-", ""])],
)
async def test_nulls_is_the_whole_list(column, nulls, values, caplog):
    assert await result(column("NA", " -", "", nulls=nulls), stc.Collect("v")) == values
    assert not caplog.messages


@both_ways
async def test_nulls_applies_to_numbers(column):
    assert await result(column("1.5", "-999", " -999", "", nulls=["-999"]), stc.Sum("v")) == 1.5
    with pytest.raises(RecordError, match="'NA' is not a number"):
        await result(column("1", "NA", nulls=[""]), stc.Sum("v"))


@both_ways
async def test_missing_numbers_empty_cells_and_unused_columns_give_no_warning(column, caplog):
    assert await result(column("1", "NA", "\\N"), stc.Sum("v")) == 1
    assert await result(column("1", "NA"), stc.Count("v")) == 1
    assert await result(column("US", ""), stc.Count("v")) == 1
    assert await result(column("US", "NA"), stc.Count()) == 2
    assert not caplog.messages


@both_ways
@pytest.mark.parametrize("before", [0, 400])
@pytest.mark.parametrize("cells", [("501", "00501"), ("1.1", "1.10"), ("1.50", "1.5"), ("5", "5.0")])
@pytest.mark.parametrize(
    "uses",
    [
        (stc.Min("v"), stc.Distinct("v")),
        (stc.Largest(2, "v"), stc.MostCommon(2, "v")),
        (stc.Sum("v"), stc.Collect("v")),
    ],
)
@pytest.mark.once
async def test_a_use_that_merges_spellings_for_another_warns(column, uses, cells, before, caplog):
    await result(column(*cells[:1] * before, *cells * 40), stc.Multi(one=uses[0], other=uses[1]))
    [warning] = caplog.messages
    assert "column 'v' is read as numbers" in warning


@both_ways
async def test_a_key_keeps_its_type_and_warns_if_it_is_converted(column, caplog):
    assert await stc.combine_by_key(column("007", "7"), stc.Max("v"), key="v") == {"007": "007", "7": "7"}
    assert not caplog.messages
    assert await stc.combine_by_key(column("007", "7"), stc.Sum("v"), key="v") == {7: 14}
    assert len(caplog.messages) == 1


@both_ways
async def test_a_timestamp_that_is_also_a_value_warns_of_two_spellings(column, caplog):
    cells = ["2024-03-01T10:00:00+01:00"] * 300
    assert len(await result(column(*cells), stc.Distinct("v"), timestamp="v")) == 1
    assert not caplog.messages
    assert (
        len(await result(column(*cells, "2024-03-01T11:00:00+02:00"), stc.Distinct("v"), timestamp="v")) == 1
    )
    [warning] = caplog.messages
    assert "column 'v' is read as times" in warning


@both_ways
async def test_first_beside_max_is_a_number_without_a_warning(column, caplog):
    both = stc.Multi(first=stc.First("v"), max=stc.Max("v"))
    assert await result(column("9", "10", "NA", "-0.25"), both) == {"first": 9, "max": 10}
    assert await result(column("9.50", "10.00"), both) == {"first": 9.5, "max": 10}
    assert await result(column("09", "10", numbers=["v"]), both) == {"first": 9, "max": 10}
    assert await result(column("09", "10"), stc.Max(), value="v") == 10
    assert not caplog.messages


@pytest.mark.once
async def test_needs_says_which_fields_are_taken_as_they_are():
    asked = []

    class Spy:
        finite = True

        async def splits(self, needs):
            asked.append(needs)
            return []

    uses = stc.Multi(a=stc.Sum("a"), b=stc.Last("b"), c=stc.ApproxDistinct("c"), d=stc.Count("d"))
    await stc.combine_by_key(Spy(), uses, key="k")
    await stc.combine_by_key(Spy(), stc.Sum(), key="k", value="v")
    await stc.reduce_by_key(Spy(), lambda a, b: a, key="k", value="v")
    assert [needs.verbatim for needs in asked] == [("b", "c"), (), ("v",)]


@both_ways
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$12.50", "-$1.25", "$3"], [12.5, -1.25, 3]),
        (['"$1,200.50"', "$-1", "($2.00)", "$(3)", " $ 4 ", "0"], [1200.5, -1, -2, -3, 4, 0]),
        (['"12,50 €"', '"-1.000,25\xa0€"'], [12.5, -1000.25]),
        (["£5", "£70"], [5, 70]),
        (["R$ 5", "R$ 70"], [5, 70]),
        (["5 USD", "70 USD"], [5, 70]),
        (["True", "FALSE", "true", "\\N"], [1, 0, 1, None]),
    ],
)
async def test_money_and_truths_are_numbers(column, cells, values):
    assert await result(column(*cells, numbers=["v"]), stc.Collect("v")) == values


@both_ways
@pytest.mark.parametrize("before", [1, 400])
async def test_a_second_currency_is_a_bad_row(column, before):
    with pytest.raises(RecordError, match=rf"line {before + 2}.*is in €, but the first rows are in \$"):
        await result(column(*["$1"] * before, "€2"), stc.Sum("v"))


@both_ways
@pytest.mark.parametrize(
    "cell", ["2016-12-31T23:59:60Z", "2016-12-31T23:59:59.999999999Z", "2016-12-31 23:00:00.123456789-03:30"]
)
async def test_a_rare_time_is_read_as_it_is_alone(column, cell):
    read = result(column("2016-12-31T00:00:00Z", cell), stc.Last("v"), timestamp="v")
    try:
        expected = times.to_time(cell, None)
    except ValueError:
        with pytest.raises(RecordError, match="line 3"):
            await read
    else:
        assert await read == expected


@both_ways
@pytest.mark.parametrize("day", ["2024-03-01T", "2024/3/1 "])
async def test_offsets_keep_the_instant(column, day):
    cells = [day + clock for clock in ("12:00:00+02:00", "06:30:00-0330", "10:00:00Z")]
    found = await result(column(*cells), stc.Collect("v"), timestamp="v")
    assert found == [datetime(2024, 3, 1, 10, tzinfo=UTC)] * 3


@both_ways
async def test_quoted_spaces_are_kept_in_text_alone(column):
    assert await result(column('" a "', "b", '" NA"', '" "'), stc.Collect("v")) == [" a ", "b", " NA", " "]
    assert await result(column('" a "', " b ", '"c" '), stc.Collect("v")) == [" a ", "b", "c"]
    assert await stc.count_by_key(column('" a "', "a"), key="v") == {"a": 2}
    assert await result(column('" 1.5 "', '" NA "', "2"), stc.Sum("v")) == 3.5
    assert await result(column('" 2024-03-01 "'), stc.Max("v")) == datetime(2024, 3, 1)


@both_ways
async def test_a_key_function_gets_the_text_that_checkpoints_hold(column):
    assert await stc.count_by_key(column('" a "', "a", "\\N"), key=lambda row: row["v"]) == {"a": 2, "\\N": 1}


@both_ways
@pytest.mark.parametrize(
    "content",
    [
        b"k,v,note,note\na,1,x,y\n",
        b"k,v,,\na,1,,\n",
        b",k,v,,z\n0,a,1,x,y\n",
        b"k,v,city\na,1,Z\xfcrich\n",
        b"k,v,Stra\xdfe\na,1,x\n",
        b"K, V ,note\na,1,x\n",
    ],
)
@pytest.mark.parametrize(("combiner", "value"), [(stc.Sum, 1), (stc.First, "1"), (stc.Count, 1)])
@pytest.mark.once
async def test_a_where_that_keeps_everything_changes_nothing(tmp_path, content, combiner, value):
    source = read_csv(saved(tmp_path / "in.csv", content))
    assert await result(source, combiner("v")) == value
    assert await result(source, combiner("v"), where=keep_all) == value


@both_ways
async def test_a_function_is_not_misled_by_a_shared_name_or_another_encoding(tmp_path, caplog):
    source = read_csv(saved(tmp_path / "in.csv", b"k,n,n,city\na,x,y,Z\xfc\n"))
    assert await result(source, stc.First()) == {"k": "a", "n (2)": "x", "n (3)": "y", "city": "Z\udcfc"}
    [warning] = caplog.messages
    assert "'city' is not UTF-8" in warning and "encoding=" in warning


@pytest.mark.once
async def test_text_and_money_are_read_alike_by_column_and_by_row(tmp_path, monkeypatch, caplog):
    texts = [
        "x",
        "y z",
        '" x "',
        " x",
        '"x" ',
        "NA",
        " NA",
        '"NA"',
        '" NA"',
        "",
        '" "',
        '"x, y"',
        "\\N",
        "\t-",
    ]
    amounts = [
        "$1",
        "$2.50",
        "-$3",
        "$ 4",
        "5$",
        "$5$",
        "€1",
        "6",
        "007",
        "$",
        "NA",
        " -",
        "TRUE",
        "($1)",
        "$1.",
    ]
    uses = stc.Multi(t=stc.Collect("t"), v=stc.Collect("v"), sum=stc.Sum("v"))

    async def everything(source):
        errors = []
        caplog.clear()
        found = await result(source, uses, on_error=lambda record, _: errors.append(record))
        return found, errors, sorted(caplog.messages)

    monkeypatch.setattr("streamcombine.connectors.files.csv.header.SAMPLE_ROWS", 2)
    for seed in range(120):
        choose = random.Random(seed)
        rows = [f"a,{choose.choice(texts)},{choose.choice(amounts)}\n" for _ in range(choose.randrange(4))]
        path = saved(tmp_path / "in.csv", "".join([f"k,t,v\na,x,{choose.choice(['$1', '1'])}\n", *rows]))
        source = read_csv(path, nulls=choose.choice([None, None, [""], ["-"]]))
        quick = await everything(source)
        with monkeypatch.context() as patch:
            without_scanner(patch)
            assert quick == await everything(source), rows


@pytest.mark.once
def test_reading_text_does_not_import_pandas(tmp_path):
    path = saved(tmp_path / "in.csv", "k,v\na,US\na, \n")
    code = f"""
import asyncio, sys, streamcombine as stc
from streamcombine.connectors import read_csv
counts = asyncio.run(stc.combine_by_key(read_csv({str(path)!r}), stc.Count("v"), key="k"))
print(counts, "pandas" in sys.modules)
"""
    assert run_code(code) == "{'a': 1} False"

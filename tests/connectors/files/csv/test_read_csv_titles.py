"""No line of a CSV file goes missing: what is skipped as a title is reported, and data is never skipped."""

import os
import random
import re
import sys

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv
from streamcombine.errors import ConnectorError
from tests.read_support import either_way, keep_all, saved, shrink  # noqa: F401
from tests.support import run_to_end

pytestmark = pytest.mark.one_loop

TABLE = "shop,amount / a,1 / b,2"
WIDER = "shop,amount,region / a,10,x / b,20,y / b,30,y"
RUNS = {
    "two names": (stc.Sum("amount"), {"key": "shop"}),
    "one name": (stc.Count(), {"key": "shop"}),
    "no name": (stc.Count(), {"key": ()}),
    "where": (stc.Sum("amount"), {"key": "shop", "where": keep_all}),
}


@pytest.fixture
def file_of(tmp_path):
    return lambda lines, name="in.csv": saved(tmp_path / name, lines.replace(" / ", "\n") + "\n")


def reported_lines(messages):
    ranges = [part for text in messages for part in re.findall(r"skipped lines? (.*?) as a title", text)]
    ends = [list(map(int, part.split("-"))) for text in ranges for part in text.split(", ")]
    return {line for pair in ends for line in range(pair[0], pair[-1] + 1)}


async def account(path, run):
    """How many records were read, or None if the file is refused with a line named."""
    combiner, options = RUNS[run]
    try:
        _, stats = await run_to_end(read_csv(path), combiner, on_error=lambda *_: None, **options)
    except ConnectorError as error:
        assert re.search(r"\bline \d+", str(error))
        return None
    return stats.records_in


@pytest.mark.parametrize("on_error", [None, print])
@pytest.mark.parametrize("where", [None, keep_all])
async def test_data_above_a_wider_header_is_refused(file_of, where, on_error):
    source = read_csv(file_of(f"{TABLE} / {WIDER}"))
    with pytest.raises(ConnectorError, match=r"line 2: 'a,1' looks like data.*header on line 4"):
        await stc.combine_by_key(source, stc.Sum("amount"), key="shop", where=where, on_error=on_error)


@pytest.mark.once
@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    "lines",
    [
        f"{TABLE} / {WIDER}",
        f"{TABLE} /  / {WIDER}",
        f"{WIDER} / {TABLE} / c,3 / d,4 / e,5",
        f"shop,amount / a,1 / {WIDER}",
        f"shop,sold / q,1 / {WIDER}",
        f"item,count / p,1 / q,2 / {WIDER}",
        f"shop;amount / p;1 / {WIDER}",
        f"amount / 1 / 2 / {WIDER}",
        f"shop,city / p,Rome / q,Oslo / {WIDER}",
        f"a,1 / b,2 / {WIDER}",
        f"q,7 / {TABLE}",
        f"p,6 / q,7 /  / {TABLE}",
        "p,6 / q,7 / shop,amount",
        f"{TABLE} / c,3,x / d,4,y / e,5,z / f,6,z",
    ],
)
async def test_a_line_of_data_is_never_skipped(file_of, lines, run, caplog):
    count = await account(file_of(lines), run)
    if count is not None:
        assert not reported_lines(caplog.messages)
        assert count == len(list(filter(None, lines.split(" / ")))) - 1


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("run", ["two names", "one name", "where"])
@pytest.mark.parametrize("header", ["shop,tax,amount", "AMOUNT,TAX,SHOP"])
async def test_a_later_header_that_moves_the_columns_is_refused(file_of, run, header, monkeypatch):
    shrink(monkeypatch)
    path = file_of("shop,amount,tax / " + "a,1,2 / " * 300 + f"{header} / 3,2,1")
    combiner, options = RUNS[run]
    with pytest.raises(ConnectorError, match=r"line 302.*second header"):
        await stc.combine_by_key(read_csv(path), combiner, on_error=print, **options)


@pytest.mark.usefixtures("either_way")
async def test_values_that_are_also_names_of_columns_are_data(file_of):
    path = file_of("side,buy,sell,last / buy,1,2,sell / sell,3,4,buy")
    assert await stc.count_by_key(read_csv(path), key="side") == {"buy": 1, "sell": 1}


@pytest.mark.once
@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    ("title", "lines"),
    [
        ("Sales report", {1}),
        ("Exported:,2024-03-01", {1}),
        ("sep=,", {1}),
        ("Sales, by shop /  / March / ,,", {1, 3}),
        ('"Sales\nin March"', {1, 2}),
        ("Report,Sales / Exported,2024-03-01 / Rows,3 / ", {1, 2, 3}),
        ("Opening balance,100 / Closing balance,160 / ", {1, 2}),
        ("Shop:,North / Year:,2024 / Month:,3", {1, 2, 3}),
    ],
)
async def test_a_title_is_skipped_and_reported(file_of, title, lines, run, caplog):
    assert await account(file_of(f"{title} / {WIDER} / c,1,x / d,2,x"), run) == 5
    assert (len(caplog.messages), reported_lines(caplog.messages)) == (1, lines)


@pytest.mark.once
async def test_the_advice_for_a_title_that_looks_like_a_row_works(file_of):
    assert await account(file_of(f"Year,2024 / {TABLE}"), "two names") is None
    assert await account(file_of(f"Year:,2024 / {TABLE}"), "two names") == 2


@pytest.mark.once
async def test_the_caller_warns_once_for_all_files_splits_and_workers(file_of, monkeypatch, caplog, capfd):
    shrink(monkeypatch)
    paths = [file_of("Sales / shop,note" + " / a,NA" * 900, f"{number}.csv") for number in range(8)]
    found = await stc.combine_by_key(
        read_csv(paths), stc.Distinct("note"), key="shop", workers=2, executor="process"
    )
    assert found == {"a": {None}}
    title, null = caplog.messages
    assert re.search(r"0\.csv: skipped line 1 .*1\.csv.* and 2 more", title) and "'note'" in null
    assert not capfd.readouterr().err


@pytest.mark.once
async def test_a_pipe_is_checked_like_a_file(monkeypatch, caplog):
    async def piped(lines):
        read_end, write_end = os.pipe()
        with open(write_end, "w") as writer:
            writer.write(lines.replace(" / ", "\n") + "\n")
        with open(read_end) as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return await account("-", "two names")

    assert await piped(f"{TABLE} / {WIDER}") is None
    assert await piped(f"Sales / {TABLE}") == 2
    assert reported_lines(caplog.messages) == {1}


@pytest.mark.once
@pytest.mark.usefixtures("either_way")
async def test_every_line_is_accounted_for(file_of, monkeypatch, caplog):
    titles = ["Sales report", "Exported:,2024-03-01", "Region:,North,", "March"]
    blanks, headers = ["", ",,", " "], ["shop,amount", "shop,amount,region", "amount,shop"]
    data = ["a,1", "b,2.5", "c,3,x", "d,4,y"]
    read = 0
    for seed in range(100):
        choose = random.Random(seed)
        body = data[:2] * 4 if seed % 2 else data[2:] * 4
        lines = [*choose.choices(titles + blanks, k=choose.randrange(4)), headers[1 - seed % 2], *body[:2]]
        lines += choose.choices([*body, *data, *headers, *blanks, "a,ten", "a"], k=choose.randrange(12))
        shrink(monkeypatch, chunk=choose.choice([16, 4096]))
        caplog.clear()
        count = await account(file_of(" / ".join(lines)), choose.choice(list(RUNS)))
        if count is not None:
            read += 1
            skipped = [lines[number - 1] for number in reported_lines(caplog.messages)]
            assert set(skipped) <= set(titles), lines
            assert count + len(skipped) + 1 == sum(line not in blanks for line in lines), lines
    assert read > 50

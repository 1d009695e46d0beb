"""The command line on finite input."""

import csv
import gzip
import io
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from streamcombine.cli.inspect import description
from streamcombine.cli.messages import with_flags
from streamcombine.state.checkpoints import latest
from tests.command import command, json_rows, unpack_flights
from tests.support import need

SALES = (
    "shop,item,amount,at\n007,tea,3,2024-03-01 10:00\n007,jam,NA,2024-03-01 10:20\nb,tea,5,2024-03-02 09:00\n"
)
SUMS = [{"shop": "007", "sum_amount": 3}, {"shop": "b", "sum_amount": 5}]
SUM_BY_SHOP = "--key shop --agg sum:amount"

once = pytest.mark.once


@pytest.fixture(autouse=True)
def sales(tmp_path, monkeypatch):
    need("pyarrow")
    need("msgspec")
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text(SALES)


def test_demo_shows_results_backend_and_rate(backend):
    shown = command("demo").stdout
    assert "apple    1300" in shown
    assert "a loop that calls them" in shown
    assert f"Backend: {backend}" in shown
    assert "records a second" in shown


@once
def test_help_has_examples():
    assert "streamcombine run flights.csv --key carrier" in command("run --help").stdout


def test_a_pipe_gets_data_alone_and_the_account_goes_to_standard_error():
    finished = command(f"run sales.csv {SUM_BY_SHOP}")
    assert json_rows(finished.stdout) == SUMS
    assert finished.stderr == "3 records read: 3 combined, 0 late, 0 rejected; 2 results\n"


def test_every_aggregate():
    names = "count sum mean min max variance stddev first last distinct approx_distinct median p99.9"
    flags = " ".join(f"--agg {name}:amount" for name in names.split())
    (row,) = json_rows(command(f"run sales.csv --agg count {flags}").stdout)
    assert list(row) == ["count", *(f"{name}_amount" for name in names.split())]
    assert list(row.values())[:8] == [3, 2, 8, 4, 3, 5, 2, pytest.approx(2**0.5)]
    assert list(row.values())[8:12] == [3, 5, [3, 5, None], 2]
    assert list(row.values())[12:] == pytest.approx([3, 5], rel=0.01)


@once
@pytest.mark.parametrize(
    ("flags", "windows"),
    [
        ("--window 1d", [("03-01T00:00", 2), ("03-02T00:00", 1)]),
        ("--window 1mo", [("03-01T00:00", 3)]),
        ("--window 2d --every 86400", [("02-29T00:00", 2), ("03-01T00:00", 3), ("03-02T00:00", 1)]),
        ("--session 30m", [("03-01T10:00", 2), ("03-02T09:00", 1)]),
    ],
)
def test_windows(flags, windows):
    rows = json_rows(command(f"run sales.csv --time at {flags}").stdout)
    assert [(row["window_start"][5:16], row["count"]) for row in rows] == windows


@once
@pytest.mark.slow
def test_daily_delays_of_the_flights_equal_duckdbs():
    unpack_flights()
    shown = command("run flights.csv --key carrier --agg mean:dep_delay --time time_hour --window 1d").stdout
    with need("duckdb").connect(config={"autoinstall_known_extensions": False}) as database:
        expected = database.execute(
            "SELECT carrier, epoch(time_hour)::BIGINT // 86400, avg(dep_delay) "
            "FROM read_csv('flights.csv', nullstr = 'NA') GROUP BY ALL"
        ).fetchall()
    assert {
        (row["carrier"], datetime.fromisoformat(row["window_start"]).timestamp() / 86400): row[
            "mean_dep_delay"
        ]
        for row in json_rows(shown)
    } == pytest.approx({(carrier, day): mean for carrier, day, mean in expected})


@once
def test_files_of_several_formats_are_each_read_as_what_they_are():
    pyarrow, parquet = need("pyarrow"), need("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"shop": ["b"], "amount": [10]}), "more.parquet")
    Path("more.jsonl.gz").write_bytes(gzip.compress(b'{"shop": "b", "amount": 100}\n'))
    Path("more.log").write_text('\n{"shop": "b", "amount": 1000}\n')
    Path("more.txt").write_text("shop\tamount\nb\t10000\n")
    shown = command(f"run sales.csv 'more.*' {SUM_BY_SHOP} --workers 2").stdout
    assert json_rows(shown) == [SUMS[0], {"shop": "b", "sum_amount": 11115}]


@once
@pytest.mark.parametrize("text", [SALES, '{"shop": "007", "amount": 3}\n{"shop": "b", "amount": 5}\n'])
def test_standard_input(text):
    assert json_rows(command(f"run - {SUM_BY_SHOP}", stdin=text).stdout) == SUMS


@once
def test_table_is_sorted_and_aligned():
    assert command("run sales.csv -k item -k shop -a mean:amount --format table").stdout.splitlines() == [
        "item  shop  mean_amount",
        "jam   007",
        "tea   007             3",
        "tea   b               5",
    ]


@once
def test_keys_stay_text_in_a_table_a_spreadsheet_and_an_error():
    text = 'k\x1b,v\n\x1b[2J,1\n=1+1,1\n"a\nb",1\n'
    table = command("run - --key k\x1b --format table", stdin=text).stdout
    assert [line.split()[0] for line in table.splitlines()] == ["k\\x1b", "=1+1", "\\x1b[2J", "a\\nb"]
    rows = list(csv.reader(io.StringIO(command("run - --key k\x1b --format csv", stdin=text).stdout)))
    assert ["'=1+1", "1"] in rows
    assert "\x1b" not in command("run \x1b[2J.csv", status=1).stderr


@once
def test_output_files():
    for name in ("out.csv", "out.parquet", "out.db"):
        assert command(f"run sales.csv {SUM_BY_SHOP} --output {name}").stdout == ""
    assert sorted(Path("out.csv").read_text().split()) == ["007,3", "b,5", "shop,sum_amount"]
    assert need("pyarrow.parquet").read_table("out.parquet").sort_by("shop").to_pylist() == SUMS
    with closing(sqlite3.connect("out.db")) as database:
        assert sorted(database.execute("SELECT * FROM results")) == [("007", 3), ("b", 5)]


@once
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("sales.csv --key store", 1, "no column 'store'; its columns are 'shop', 'item', 'amount', 'at'"),
        ("absent.csv", 1, "there is no file absent.csv"),
        ("sales.csv --agg mode:amount", 2, "FUNCTION is one of count, sum"),
        ("sales.csv --agg mean", 2, "needs a column"),
        ("sales.csv --window 1d", 2, "needs --time"),
        ("sales.csv --time at --window soon", 2, "--window must be seconds"),
        ("sales.csv --time at --every 1h", 2, "needs --window"),
        ("sales.csv --time at --window 1h --follow", 2, '--max-delay "5s"'),
        ("sales.csv --follow", 2, "--follow reads JSON Lines"),
        ("sales.csv --output sales.csv", 2, "also an input"),
        ("sales.csv --skip-bad-rows ./sales.csv", 2, "also an input"),
        ("sales.csv --output out.xlsx", 2, "cannot tell a format"),
        ("sales.csv --skip-bad-rows absent/bad.jsonl", 1, "absent/bad.jsonl"),
    ],
)
def test_mistakes_are_named_and_harm_nothing(arguments, status, said):
    finished = command(
        f"run {arguments} --format csv" if "xlsx" not in arguments else f"run {arguments}", status=status
    )
    assert said in finished.stderr
    assert finished.stdout == ""
    assert Path("sales.csv").read_text() == SALES


def test_a_bad_row_stops_it_or_is_set_aside():
    Path("sales.csv").write_text(SALES + "b,tea,lots,2024-03-02 09:00\n")
    stopped = command(f"run sales.csv {SUM_BY_SHOP}", status=1)
    assert "sales.csv, line 5" in stopped.stderr
    assert stopped.stdout == ""

    Path("bad.jsonl").write_text("from an earlier run\n")
    skipped = command(f"run sales.csv {SUM_BY_SHOP} --skip-bad-rows bad.jsonl")
    assert json_rows(skipped.stdout) == SUMS
    assert "4 records read: 3 combined, 0 late, 1 rejected" in skipped.stderr
    (row,) = json_rows(Path("bad.jsonl").read_text())
    assert "b,tea,lots" in row["record"]
    assert "line 5" in row["error"]


@once
def test_late_rows_are_counted_and_kept():
    Path("sales.csv").write_text(SALES + "c,tea,9,2024-03-01 09:00\n")
    finished = command("run sales.csv --key shop --time at --window 1h --max-delay 0 --late-rows late.jsonl")
    assert "3 combined, 1 late" in finished.stderr
    assert [row["record"]["shop"] for row in json_rows(Path("late.jsonl").read_text())] == ["c"]


@once
def test_an_ambiguous_date_names_the_flag_that_settles_it():
    text = "at\n01/03/2024\n"
    assert "--time-format '%d/%m/%Y'" in command("run - --time at --window 1d", text, status=1).stderr
    shown = command("run - --time at --window 1d --time-format %d/%m/%Y --tz Asia/Tokyo", text).stdout
    assert json_rows(shown)[0]["window_start"] == "2024-03-01T00:00:00+09:00"


@once
def test_flags_replace_options_but_not_data():
    said = "'x decimal=1' is no number; pass decimal=',' or its encoding=, as in /tmp/tz=UTC/a.csv"
    assert with_flags(said) == (
        "'x decimal=1' is no number; pass --decimal ',' or its --encoding, as in /tmp/tz=UTC/a.csv"
    )


@once
def test_inspect():
    command(f"run sales.csv {SUM_BY_SHOP} --checkpoint state --output out.jsonl")
    shown = command("inspect state").stdout
    saved = latest("state")
    for fact in ("Sum", "'shop'", "sales.csv", "end of input", " finished", f"{saved.size:,} bytes"):
        assert fact in shown
    assert "age            0:01:30" in description(saved, saved.manifest.saved_at / 1e6 + 90)

    saved.path.write_bytes(saved.path.read_bytes()[:-1])
    assert "is damaged" in command("inspect state", status=1).stderr
    assert "no checkpoint" in command("inspect .", status=1).stderr


@once
def test_a_percentile_does_not_miss_the_slow_value():
    shown = command("run - --agg p99:ms --agg median:same", "ms,same\n10,1\n5000,1\n").stdout
    assert json_rows(shown) == [{"p99_ms": 5000, "median_same": 1}]


@once
def test_keys_that_print_alike_are_explained():
    Path("a.csv").write_text("status\n200\nok\n")
    Path("b.jsonl").write_text('{"status": 200}\n')
    assert "'200', and int in others" in command("run a.csv b.jsonl --key status").stderr
    Path("a.csv").write_text("status\nok\n")
    assert "warning" not in command("run a.csv b.jsonl --key status").stderr


@once
@pytest.mark.slow
def test_the_advice_for_another_job_loses_no_results():
    job = "run sales.csv --key shop --time at --output out.sqlite --table sales"
    command(f"{job} --window 1h --checkpoint old")
    refusal = command(f"{job} --window 1d --checkpoint old", status=1).stderr
    assert 'Tumbling("1h"), not Tumbling("1d")' in refusal
    assert "another directory as --checkpoint," in refusal
    assert "warning" in command(f"{job} --window 1d --checkpoint new").stderr
    with closing(sqlite3.connect("out.sqlite")) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE name LIKE 'sales%'").fetchall()
        assert (
            sorted(database.execute(f"SELECT sum(count) FROM {name}").fetchone() for (name,) in tables)
            == [(3,)] * 2
        )


@once
def test_earlier_output_can_be_added_to_or_protected():
    command("run sales.csv --output out.csv")
    assert "--if-exists" in command("run sales.csv --output out.csv --if-exists error", status=1).stderr
    command("run sales.csv --output out.csv --if-exists append")
    assert Path("out.csv").read_text().split() == ["count", "3", "3"]


@once
def test_formulas_can_be_left_as_they_are():
    text = "name\n@types/node\n"
    assert command("run - --key name --format csv", text).stdout.split()[1] == "'@types/node,1"
    assert (
        command("run - --key name --format csv --no-escape-formulas", text).stdout.split()[1]
        == "@types/node,1"
    )


@once
@pytest.mark.slow
def test_the_cures_that_warnings_name_are_flags_that_work():
    countries, sizes = "country\nNA\nUS\n", '{"bytes": "900"}\n{"bytes": "131072"}\n'
    assert "--null" in command("run - --agg distinct:country", countries).stderr
    assert json_rows(command("run - --agg distinct:country --null ''", countries).stdout) == [
        {"distinct_country": ["NA", "US"]}
    ]
    assert "--number" in command("run - --agg max:bytes", sizes).stderr
    assert json_rows(command("run - --agg max:bytes --number bytes", sizes).stdout) == [{"max_bytes": 131072}]


@once
@pytest.mark.parametrize("text", ["shop,amount\na,1\n", '{"shop": "a", "amount": 1}\n'], ids=["csv", "jsonl"])
def test_a_misspelt_column_gets_near_names_and_no_advice_to_skip_rows(text):
    said = command("run - --agg sum:amuont", text, status=1).stderr
    assert "did you mean 'amount'" in said.lower()
    assert "--skip-bad-rows" not in said
    assert said.count("\n") == 1


@once
def test_a_run_that_rejects_every_row_says_so_even_when_quiet():
    said = command("run sales.csv --agg sum:item --skip-bad-rows bad.jsonl --quiet").stderr
    assert "all 3 that were read were rejected" in said


@once
@pytest.mark.slow
def test_the_latest_of_ambiguous_dates_takes_the_flag_that_its_error_names():
    days = "day\n01/03/2024\n02/01/2024\n"
    assert "--time-format '%d/%m/%Y'" in command("run - --agg max:day", days, status=1).stderr
    assert "2024-03-01" in command("run - --agg max:day --time-format %d/%m/%Y", days).stdout

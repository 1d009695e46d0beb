"""The flags that filter, derive, name, rank and repeat."""

import gzip
import json
import os
import signal
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

import streamcombine as stc
from streamcombine.cli.derived import DerivedColumns
from streamcombine.cli.ranking import Ranking, RankingSink
from streamcombine.cli.table import TextTable
from streamcombine.runtime.run import frontier_of
from tests.command import command, on_terminal, read_until
from tests.read_support import append, as_text, write

pytestmark = pytest.mark.once

ORDERS = [
    {"shop": "9", "price": 2, "qty": 3, "at": 0},
    {"shop": "10", "price": 5, "qty": 2, "at": 10},
    {"shop": "9", "price": 1, "qty": 1, "at": 20},
    {"shop": "x", "price": 4, "qty": 1, "at": 70},
    {"shop": "10", "price": 1, "qty": 1, "at": 80},
]


@pytest.fixture(autouse=True)
def _orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("csv", Path("orders.csv"), ORDERS)


def printed(arguments, stdin=""):
    return command(f"run {arguments} --format csv --quiet", stdin).stdout.split()


def test_help_is_in_groups():
    shown = command("run --help").stdout
    assert (
        shown.index("Input:")
        < shown.index("--watch")
        < shown.index("What to compute:")
        < shown.index("--sort")
    )


def test_a_filter_and_derived_columns_over_every_format_at_once():
    write("parquet", Path("orders.parquet"), ORDERS)
    quoted = [order | {"price": str(order["price"])} for order in ORDERS]
    Path("orders.gz").write_bytes(gzip.compress(json.dumps(quoted).encode()))
    flags = "--derive 'total=price * qty' --derive 'big=total > 5' --where 'qty < 3' --where 'at < 80'"
    assert printed(f"'orders.*' {flags} -k big -a sales=sum:total --sort sales") == [
        "big,sales",
        "false,15",
        "true,30",
    ]


def test_a_derived_name_is_replaced_only_where_it_is_a_field():
    derived = DerivedColumns(["len=a + 1", "Unit Price=len * 2  # twice", "a=a - 5"])
    test = derived.condition(["len('len') == 3 and field('Unit Price') == 22 and a == 5 and b.len is None"])
    assert test({"a": 10, "b": {}}) is True


def test_nested_fields_and_quoted_numbers():
    lines = as_text("jsonl", [{"r": {"host": "a", "status": "503"}}, {"r": {"host": "b", "status": 200}}, {}])
    assert printed("- --where 'r.status >= 500' -k r.host", lines) == ["r.host,count", "a,1"]
    assert "no field 'r.host'" in command("run - -k r.host --absent reject", lines, status=1).stderr


def test_exact_percentiles_and_a_file_with_no_header():
    assert printed("- --columns k,v -a median:v --exact", "a;1001\na;1003\na;1007\n") == ["median_v", "1003"]


def test_text_among_compared_numbers_is_explained():
    lines = '{"v": 1.5}\n{"v": "N/A"}\n'
    assert "add --number COLUMN" in command("run - -a max:v", lines, status=1).stderr
    assert "line 2" in command("run - -a max:v --number v", lines, status=1).stderr


def test_a_row_that_an_expression_fails_on_is_shown_with_its_own_names():
    assert "{'v': 1}" in command("run - --derive x=v/0 -a sum:x", "v,w\n1,2\n", status=1).stderr


def test_logs():
    line = '::1 - - [01/Mar/2024:12:00:00 +0000] "GET /a HTTP/1.1" 500 12\n'
    assert printed("- --input-format combined --where 'status >= 500' -k path", line) == [
        "path,count",
        "/a,1",
    ]
    assert printed("- -k status", line) == ["status,count", "500,1"]
    assert printed("- --input-format logfmt -a max:ms", "ms=9\nms=10\n") == ["max_ms", "10"]
    assert printed(r"- --pattern 'took (?P<ms>\d+)' -a sum:ms", "it took 9ms\n") == ["sum_ms", "9"]


def test_sort_and_limit_work_within_each_window():
    assert printed("orders.csv -k shop --sort shop") == ["shop,count", "9,2", "10,2", "x,1"]
    rows = printed("orders.csv -k shop -a sum:price --time at --window 1m --sort sum_price:desc --limit 1")
    assert [(row.split(",")[0], row.split(",")[-1]) for row in rows[1:]] == [("10", "5"), ("x", "4")]


def test_missing_values_come_last_either_way():
    rows = [("a", None), ("b", 2), ("c", float("nan")), ("d", 10.5), ("e", 2)]
    for sort, keys in (("v", "bedac"), ("v:desc", "dbeac")):
        assert "".join(key for key, _ in Ranking.of(["k", "v"], 1, False, [sort], None).ranked(rows)) == keys


async def test_a_checkpoint_within_a_windows_results_keeps_its_ranking():
    written = []

    class Keys:
        open = commit = close = AsyncMock(return_value=None)

        async def write(self, results):
            written.extend(results.columns()["key"])

    class Committing(RankingSink):
        async def write(self, results):
            await super().write(results)
            saves.append(json.dumps(await self.commit(), default=str))

    saves, sink = [], Committing(Keys())
    run = stc.stream([(key, key % 9973) for key in range(20_000)], stc.Sum(), sink=sink)
    sink.ranking, sink.frontier = (
        Ranking.of(["key", "value"], 1, False, ["value:desc"], 3),
        lambda: frontier_of(run),
    )
    async with run:
        await run.wait()
    assert written == [9972, 19945, 9971]
    resumed = RankingSink(Keys())
    resumed.ranking, resumed.frontier = sink.ranking, sink.frontier
    await resumed.open(["key", "value"], json.loads(saves[-1]))
    await resumed.commit()
    assert written[3:] == written[:3]


def test_a_table_fits_by_cutting_text_and_never_numbers():
    lines = TextTable(["path", "approx_distinct_host"]).lines(
        [("/" + "東" * 40, 123456789), ("/", 1)], room=24
    )
    assert lines == ["path         approx_dis…", "/東東東東 …    123456789", "/                      1"]


@pytest.mark.skipif(os.name != "posix", reason="uses a terminal")
def test_the_busiest_keys_are_shown_live():
    log = write("jsonl", Path("log.jsonl"), [{"k": f"key{number}"} for number in range(99)] + [{"k": "key7"}])
    with on_terminal("run log.jsonl --follow -k k --sort count:desc --limit 1") as (process, terminal):
        assert "key98" not in (shown := read_until(terminal, "100 records")) and "key7" in shown
        append(log, as_text("jsonl", [{"k": "key98"}] * 2))
        read_until(terminal, "key98")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


def test_explain_goes_to_standard_error():
    finished = command("run orders.csv --where 'qty > 1' --explain")
    assert "where (qty > 1): " in finished.stderr
    assert finished.stdout == '{"count":2}\n'
    assert "3 filtered out" in finished.stderr


@pytest.mark.slow
def test_incremental_gives_totals_so_far_or_adds_the_windows_that_closed():
    Path("in").mkdir()
    for name, rows, count, closed in (("a", ORDERS[:3], 3, 0), ("b", ORDERS[3:], 5, 1), ("_c", ORDERS, 5, 1)):
        write("csv", Path("in", f"{name}.csv"), rows)
        command("run in --incremental --checkpoint totals -o totals.csv")
        assert Path("totals.csv").read_text().split() == ["count", str(count)]
        command(
            "run in --incremental --checkpoint minutes --time at --window 1m --max-delay 0 -o minutes.csv"
        )
        assert len(Path("minutes.csv").read_text().split()) == 1 + closed
    assert "2 files read" in command("inspect totals").stdout


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_incremental_reads_on_in_a_file_that_is_named(kind):
    log, job = write(kind, Path("app.log"), ORDERS[:2]), "app.log --incremental --checkpoint state -a sum:qty"
    assert printed(job) == ["sum_qty", "5"]
    append(log, as_text(kind, ORDERS[2:4], header=False).rstrip())
    assert "has no line end yet" in command(f"run {job}").stderr
    append(log, "\n")
    log.rename("app.log.1")
    write(kind, log, ORDERS[4:])
    assert printed(job) == ["sum_qty", "8"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("orders.csv --where 'qty = 1'", "to compare, write =="),
        ("orders.csv --derive 'qty == 1'", "NAME=EXPR"),
        ("orders.csv --sort cuont:desc", "did you mean 'count'"),
        ("orders.csv --limit 0", "at least 1"),
        ("orders.csv -a n=count -a n=sum:qty", "named 'n'"),
        ("orders.csv --incremental", "needs --checkpoint"),
        ("orders.csv --pattern x", "named groups"),
        (". -o out.csv", "would be read as input"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_read(arguments, said):
    assert said in command(f"run {arguments}", status=2).stderr

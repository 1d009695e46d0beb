"""The command line on input that goes on: signals, terminals, closed pipes and metrics."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from streamcombine.cli.screen import progress_line
from streamcombine.model.results import Stats
from tests.command import command, json_rows, on_terminal, read_until, started
from tests.support import need

pytestmark = [pytest.mark.once, pytest.mark.skipif(os.name != "posix", reason="uses signals and terminals")]

PER_MINUTE = "--key k --time t --window 1m --max-delay 0"


def lines(*events):
    return "".join(json.dumps({"k": key, "t": 1_700_000_040 + second}) + "\n" for key, second in events)


def append(*events):
    with Path("log.jsonl").open("a") as log:
        log.write(lines(*events))


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    need("pyarrow")
    need("msgspec")
    monkeypatch.chdir(tmp_path)
    append(("closed", 1), ("open", 61))


def test_a_slow_pipe_gives_results_promptly_and_ctrl_c_drains():
    with started(f"run - {PER_MINUTE}") as process:
        process.stdin.write(lines(("closed", 1), ("open", 61)).encode())
        assert "open" not in read_until(process.stdout.fileno(), "closed")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert json.loads(process.stdout.read())["k"] == "open"
        assert b"2 records read: 2 combined" in process.stderr.read()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_with_a_checkpoint_a_signal_suspends(stop):
    results = []
    for awaited, more in (("closed", [("open", 62), ("later", 121)]), ("open", [])):
        with started(f"run log.jsonl --follow {PER_MINUTE} --checkpoint state") as process:
            shown = read_until(process.stdout.fileno(), awaited)
            process.send_signal(stop)
            assert process.wait() == 0
            results += json_rows(shown + process.stdout.read().decode())
            assert b"Suspended" in process.stderr.read()
        append(*more)
    assert [(row["k"], row["count"]) for row in results] == [("closed", 1), ("open", 2)]


def test_a_followed_log_updates_a_table_on_a_terminal():
    with on_terminal("run log.jsonl --follow --key k") as (process, terminal):
        assert re.search(r"closed +1", read_until(terminal, "2 records"))
        append(*[("closed", 2)] * 41, ("\x1b[2J", 2))
        shown = read_until(terminal, "44 records")
        assert "\x1b[2J" not in shown
        process.send_signal(signal.SIGINT)
        assert re.search(r"closed +42", read_until(terminal, "44 records read"))
        assert process.wait() == 0


def test_csv_on_a_terminal_stays_text():
    append(("\x1b[2J", 2))
    with on_terminal("run log.jsonl --key k --format csv") as (_, terminal):
        assert "\\x1b[2J,1" in read_until(terminal, "3 records read")


def test_progress_shows_the_share_of_the_input():
    line = progress_line(Stats(records_in=1200, open_keys=3), 25, 100, 2.2)
    assert line == "[######------------------]  25%  1,200 records in 2 s, 3 open keys"


@pytest.mark.parametrize("format", ["jsonl", "table"])
def test_a_closed_pipe_ends_it_quietly(format):
    with started(f"run log.jsonl --follow {PER_MINUTE} --format {format}") as process:
        process.stdout.close()
        assert process.wait() == 141
        assert process.stderr.read() == b""


def test_metrics_are_served_on_loopback():
    need("prometheus_client")
    with started(f"run log.jsonl --follow {PER_MINUTE} --metrics-port 0") as process:
        said = read_until(process.stderr.fileno(), "/metrics")
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", said)[1])
        read_until(process.stdout.fileno(), "closed")
        metrics = need("httpx").get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        assert "streamcombine_records_in_total 2.0" in metrics
        sockets = need("psutil").Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert "cannot serve metrics" in command(f"run log.jsonl --metrics-port {port}", status=1).stderr

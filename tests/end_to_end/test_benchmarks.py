"""The benchmark runner works and can be trusted. Nothing here depends on a timing."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from benchmarks import tables
from benchmarks.__main__ import main
from benchmarks.checking import WrongAnswer, check, unique_dict
from benchmarks.contenders import loops
from benchmarks.datasets import FEW_KEYS
from benchmarks.judging import in_close_races, judge
from benchmarks.model import OURS, Contender, Target, Workload, speedup
from benchmarks.report import all_answers_right, summarize
from benchmarks.runner import Settings, measure
from benchmarks.trials import Outcome
from benchmarks.workloads import all_workloads
from tests.support import need

pytestmark = pytest.mark.once

TINY = Settings(scale=0.001, repeats=2)


def race_against_the_loop(rival: Contender) -> dict[str, Any]:
    target = speedup(rival, at_least=1, of=loops.MEAN.name)
    workload = Workload("race", "A test", FEW_KEYS.pairs, [loops.MEAN, rival], [target])
    return summarize(workload, measure(workload, TINY))


@pytest.mark.slow
def test_a_tiny_run_is_saved_and_can_be_loaded(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    saved, page = tmp_path / "report.json", tmp_path / "report.md"
    names = ["mean-1m", "mean-fallback", "tumbling", "arrow-str-1k", "state-1m"]
    assert main([*names, "--scale=0.001", "--repeats=2", "--peers=duckdb", f"--json={saved}"]) == 0
    printed = capsys.readouterr().out

    workloads = {each["name"]: each for each in json.loads(saved.read_text())["workloads"]}
    assert workloads.keys() == set(names)
    for workload in workloads.values():
        for contender in workload["contenders"].values():
            assert len(contender["figures"]["seconds"]["samples"]) == 2
    assert workloads["mean-fallback"]["backend"] == "python"
    assert "peak_mb" in workloads["mean-1m"]["contenders"][OURS]["figures"]
    assert "DuckDB" in workloads["arrow-str-1k"]["contenders"]
    assert "pyarrow" not in workloads["arrow-str-1k"]["contenders"]

    assert main([f"--load={saved}", f"--markdown={page}"]) == 0
    assert capsys.readouterr().out == printed
    assert "| `tumbling` | dict loop |" in page.read_text()


@pytest.mark.slow
def test_the_chart_is_drawn_from_a_saved_report(tmp_path: Path) -> None:
    need("matplotlib")
    saved, picture = tmp_path / "report.json", tmp_path / "chart.svg"
    assert main(["mean-1k", "--scale=0.001", "--repeats=1", f"--json={saved}"]) == 0
    assert main([f"--load={saved}", f"--chart={picture}"]) == 0
    assert "dict loop" in picture.read_text(encoding="utf-8")


def test_a_wrong_answer_is_caught_and_earns_no_figure() -> None:
    summary = race_against_the_loop(Contender("hasty", lambda batches: loops.mean([batches[0][1:]])))
    assert summary["contenders"]["dict loop"]["status"] == "ok"
    assert summary["contenders"]["hasty"]["status"] == "wrong"
    assert summary["contenders"]["hasty"]["figures"] == {}
    assert summary["targets"][0]["verdict"] == "not measured"
    assert not all_answers_right({"workloads": [summary]})


def test_a_missing_peer_is_reported_as_missing() -> None:
    summary = race_against_the_loop(replace(loops.MEAN, name="absent", needs=("not_installed.engine",)))
    assert "missing: needs not_installed" in tables.workload_text(summary)
    assert summary["targets"][0]["verdict"] == "not measured"
    assert all_answers_right({"workloads": [summary]})


@pytest.mark.parametrize("run", [lambda _: 1 / 0, lambda _: os._exit(3)], ids=["raises", "exits"])
def test_a_failure_is_reported(run: Any) -> None:
    summary = race_against_the_loop(Contender("broken", run))
    assert summary["contenders"]["broken"]["status"] == "failed"
    assert not all_answers_right({"workloads": [summary]})


@pytest.mark.parametrize(
    ("target", "value", "verdict"),
    [
        (Target("speedup", 2, against=("slow", "quick")), 2, "met"),
        (Target("speedup", 3, against=("slow", "quick")), 2, "missed"),
        (Target("speedup", 3, against=("slow", "absent")), 4, "incomplete"),
        (Target("speedup", against=("slow",)), 4, "reported"),
        (Target("ratio", 0.3, against=("slow",)), 0.25, "met"),
        (Target("ratio", 0.3, against=("quick",)), 0.5, "missed"),
        (Target("limit", 5), 2, "met"),
        (Target("limit", 5, statistic="max"), 9, "missed"),
    ],
)
def test_verdicts(target: Target, value: float, verdict: str) -> None:
    samples = {OURS: [1.0, 2.0, 9.0], "quick": [4.0], "slow": [8.0]}
    outcomes = {name: Outcome(samples={"seconds": seconds}) for name, seconds in samples.items()}
    [judged] = summarize(Workload("race", "A test", FEW_KEYS.pairs, [], [target]), outcomes)["targets"]
    assert (judged["value"], judged["verdict"]) == (value, verdict)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ({"a": 1.0}, {"a": 1.001}),
        ({"a": float("nan")}, {"a": 1.0}),
        ({}, {"a": 1.0}),
        ({"a": 1.0, "b": 1.0}, {"a": 1.0}),
        ({"a": {"count": 10**12}}, {"a": {"count": 10**12 + 1}}),
        (np.array([[1, 2.0]]), np.array([[1, 2.5]])),
        (np.array([[1, 2.0], [1, 2.0]]), np.array([[1, 2.0]])),
    ],
)
def test_differences_are_noticed(actual: Any, expected: Any) -> None:
    with pytest.raises(WrongAnswer):
        check(actual, expected)


def test_rounding_is_forgiven_but_a_repeated_result_is_not() -> None:
    check({"a": 0.1 + 0.2}, {"a": 0.3})
    with pytest.raises(WrongAnswer):
        unique_dict([("a", 1), ("a", 1)])


def test_names_are_unique_and_targets_name_real_contenders() -> None:
    workloads = all_workloads()
    assert len({workload.name for workload in workloads}) == len(workloads)
    for workload in workloads:
        names = {contender.name for contender in workload.contenders}
        assert len(names) == len(workload.contenders)
        races = [part for target in workload.targets for part in target.parts or [target]]
        assert all({race.of, *race.against} <= names for race in races)


def test_speedups_are_summed_up_and_only_close_races_go_on() -> None:
    seconds = {"a": [1, 1.1, 0.9], "b": [1, 1.1, 0.9], "slow": [8, 8.1, 7.9], "near": [0.5, 0.6, 0.4]}
    samples = {name: {"seconds": values} for name, values in seconds.items()}
    parts = speedup("slow", of="a"), speedup("near", of="b")
    assert judge(Target("geometric mean", 1, parts=parts), samples).value == pytest.approx(2)
    assert judge(Target("worst", 1, parts=parts), samples).value == 0.5
    assert in_close_races([Target("worst", 0.52, parts=parts)], samples) == {"b", "near"}
    assert in_close_races([speedup("slow", of="a", at_least=2)], samples) == set()


@pytest.mark.parametrize("argument", ["no-such-*", "--peers=abacus", "--repeats=0", "--scale=0"])
def test_bad_arguments_are_refused(argument: str) -> None:
    with pytest.raises(SystemExit, match="2"):
        main([argument])

"""Turns samples into the report: plain JSON data, from which the tables and the chart are drawn."""

import os
import platform
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from .judging import Judgement, judge
from .model import CORES, Workload
from .trials import Outcome, sound_samples

Json = dict[str, Any]


def describe_setting(workloads: Sequence[Workload], scale: float) -> Json:
    modules = {module for each in workloads for contender in each.contenders for module in contender.needs}
    versions = {}
    for package in ["streamcombine", *sorted({module.partition(".")[0] for module in modules})]:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "processor": _processor(),
        "cores": min(CORES, os.cpu_count() or 1),
        "system": platform.system(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "versions": versions,
        "scale": scale,
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def summarize(workload: Workload, outcomes: Mapping[str, Outcome]) -> Json:
    contenders = {name: _summarize_outcome(outcome) for name, outcome in outcomes.items()}
    samples = sound_samples(outcomes)
    return {
        "name": workload.name,
        "about": workload.about,
        "backend": next((outcome.backend for outcome in outcomes.values() if outcome.backend), None),
        "contenders": contenders,
        "targets": [_summarize_judgement(judge(target, samples)) for target in workload.targets],
    }


def _summarize_outcome(outcome: Outcome) -> Json:
    # A contender that was wrong even once gets no figures.
    samples = outcome.samples if outcome.status == "ok" else {}
    figures = {
        name: {"median": statistics.median(values), "min": min(values), "max": max(values), "samples": values}
        for name, values in samples.items()
    }
    return {
        "status": outcome.status,
        "detail": outcome.detail,
        "records": outcome.records,
        "figures": figures,
    }


def _summarize_judgement(judged: Judgement) -> Json:
    fields = asdict(judged.target) | {"is_floor": judged.target.is_floor, "parts": len(judged.target.parts)}
    for name in ("best_rival", "value", "spread", "is_close", "verdict"):
        fields[name] = getattr(judged, name)
    return fields


def all_answers_right(report: Json) -> bool:
    return all(
        contender["status"] in ("ok", "missing")
        for workload in report["workloads"]
        for contender in workload["contenders"].values()
    )

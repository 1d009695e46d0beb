"""Runs a workload in fresh processes, so that nothing it leaves behind disturbs the next."""

import json
import os
import subprocess
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle

from .model import CORES, Contender, Workload
from .trials import Job, Outcome

ROOT = Path(__file__).absolute().parent.parent


@dataclass(frozen=True)
class Settings:
    scale: float = 1.0
    # None leaves it to each workload, and lets slow contenders stop early.
    repeats: int | None = None
    # None means all of them.
    peers: Collection[str] | None = None
    # Whether to measure peak memory. None leaves it to each workload.
    weigh: bool | None = None


def measure(workload: Workload, settings: Settings) -> dict[str, Outcome]:
    chosen = [
        contender
        for contender in workload.contenders
        if contender.peer is None or settings.peers is None or contender.peer in settings.peers
    ]
    outcomes = {contender.name: _availability(workload, contender) for contender in chosen}
    present = [contender for contender in chosen if outcomes[contender.name].status == "ok"]
    repeats = settings.repeats or workload.repeats
    thrifty = settings.repeats is None

    def run_alone(contender: Contender) -> Outcome:
        return _in_fresh_process(Job(workload, [contender], settings.scale, 1, weigh=True))[contender.name]

    if workload.isolated:
        for contender in present * repeats:
            if outcomes[contender.name].wants_another_run(thrifty):
                alone = run_alone(contender)
                _absorb(outcomes[contender.name], alone, alone.samples)
    elif present:
        outcomes |= _in_fresh_process(Job(workload, present, settings.scale, repeats, thrifty))
        if workload.weigh if settings.weigh is None else settings.weigh:
            sound = [
                each for each in present if outcomes[each.name].status == "ok" and not each.out_of_process
            ]
            with ThreadPoolExecutor(CORES) as pool:  # These runs' times are not used, so they may overlap.
                for contender, alone in zip(sound, pool.map(run_alone, sound), strict=True):
                    _absorb(outcomes[contender.name], alone, ["peak_mb"])
    return outcomes


def _availability(workload: Workload, contender: Contender) -> Outcome:
    packages = {module.partition(".")[0] for module in (*workload.needs, *contender.needs)}
    absent = sorted(package for package in packages if find_spec(package) is None)
    return Outcome("missing", f"needs {', '.join(absent)}") if absent else Outcome()


def _absorb(total: Outcome, part: Outcome, figures: Collection[str]) -> None:
    total.status, total.detail = part.status, part.detail
    if part.status == "ok":
        total.records, total.backend = part.records, part.backend
        for figure in figures:
            total.add(figure, *part.samples[figure])


def _in_fresh_process(job: Job) -> dict[str, Outcome]:
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])),
        "POLARS_MAX_THREADS": str(CORES),
        **job.workload.environment,
    }
    with TemporaryDirectory(prefix="streamcombine-benchmark-") as directory:
        job_path, outcomes_path = Path(directory, "job"), Path(directory, "outcomes")
        job_path.write_bytes(cloudpickle.dumps(job))
        process = subprocess.run(
            [*job.workload.launcher, sys.executable, "-m", "benchmarks.trials", job_path, outcomes_path],
            cwd=directory,
            env=environment,
            stdout=subprocess.DEVNULL,
        )
        if process.returncode:
            detail = f"the process ended with status {process.returncode}"
            return {contender.name: Outcome("failed", detail) for contender in job.contenders}
        return {name: Outcome(**fields) for name, fields in json.loads(outcomes_path.read_text()).items()}

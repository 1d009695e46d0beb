"""The measuring process: builds one workload's input, races the contenders and checks every answer.

Contenders take turns, so that a slow spell of the machine falls on all of them. The garbage collector
treats them alike: it stays on, `gc.freeze()` keeps it from walking the input and the reference answer, and
it runs before every trial. The time ends when the results exist; checking and freeing them come after.
"""

import gc
import importlib
import inspect
import json
import os
import pickle
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import streamcombine as stc

from .checking import WrongAnswer, check
from .judging import Samples, in_close_races
from .memory import peak_growth
from .model import CORES, Contender, Dataset, Observed, Workload

ENOUGH_RUNS = 2
ENOUGH_SECONDS = 2.0
LEAST_TRIAL_SECONDS = 0.2  # a quicker job is done again, and the trial's figure is the mean
MOST_EXTRA_ROUNDS, MOST_EXTRA_SECONDS = 20, 30.0  # for races that are too close to call


@dataclass(frozen=True)
class Job:
    workload: Workload
    contenders: Sequence[Contender]
    scale: float
    repeats: int
    # Slow contenders sit out the later rounds, and close races get extra ones.
    thrifty: bool = False
    weigh: bool = False


@dataclass
class Outcome:
    """How one contender did. Its status is `ok`, `missing`, `wrong` or `failed`."""

    status: str = "ok"
    detail: str = ""
    records: int = 0
    backend: str = ""
    samples: dict[str, list[float]] = field(default_factory=dict)

    def add(self, figure: str, *values: float) -> None:
        self.samples.setdefault(figure, []).extend(values)

    def wants_another_run(self, thrifty: bool) -> bool:
        seconds = self.samples.get("seconds", [])
        had_enough = thrifty and len(seconds) >= ENOUGH_RUNS and sum(seconds) >= ENOUGH_SECONDS
        return self.status == "ok" and not had_enough


def sound_samples(outcomes: Mapping[str, Outcome]) -> Samples:
    return {name: outcome.samples for name, outcome in outcomes.items() if outcome.status == "ok"}


@contextmanager
def _failure_noted_in(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except WrongAnswer as error:
        outcome.status, outcome.detail = "wrong", str(error)
    except Exception as error:
        traceback.print_exc()
        outcome.status, outcome.detail = "failed", repr(error)[:200]


def _timed(run: Callable[[Any], Any], data: Any) -> tuple[Any, float]:
    async def on_the_loop() -> tuple[Any, float]:
        start = time.perf_counter()
        answer = await run(data)
        return answer, time.perf_counter() - start

    if inspect.iscoroutinefunction(run):
        return stc.run_sync(on_the_loop())
    start = time.perf_counter()
    answer = run(data)
    return answer, time.perf_counter() - start


class _Entrant:
    """A contender that is set up and ready to run."""

    def __init__(self, contender: Contender, dataset: Dataset, outcome: Outcome, cleanup: ExitStack) -> None:
        self.contender, self.dataset, self.outcome = contender, dataset, outcome
        outcome.records = dataset.records
        for module in contender.needs:
            importlib.import_module(module)
        start = time.perf_counter()
        self.data = cleanup.enter_context(contender.setup(dataset.data))
        if contender.setup_figure:
            outcome.add(contender.setup_figure, time.perf_counter() - start)

    def run_trial(self, weigh: bool, least_seconds: float) -> None:
        runs = [self._run_once(weigh)]
        # Figures other than the time, such as a worst lag, would be blurred by a mean.
        while runs[0].keys() == {"seconds"} and sum(run["seconds"] for run in runs) < least_seconds:
            runs.append(self._run_once(weigh))
        for figure in runs[0]:
            self.outcome.add(figure, statistics.fmean(run[figure] for run in runs))

    def _run_once(self, weigh: bool) -> dict[str, float]:
        figures: dict[str, float] = {}
        gc.collect()
        with peak_growth(figures) if weigh else nullcontext():
            answer, figures["seconds"] = _timed(self.contender.run, self.data)
        if isinstance(answer, Observed):
            figures.update(answer.figures)
            answer = answer.answer
        check(self.contender.decode(answer), self.dataset.expected())
        return figures


def _run_round(job: Job, entrants: Sequence[_Entrant]) -> None:
    for entrant in entrants:
        with _failure_noted_in(entrant.outcome):
            entrant.run_trial(job.weigh, LEAST_TRIAL_SECONDS * min(job.scale, 1))


def race(job: Job) -> dict[str, Outcome]:
    @cache
    def load(build: Callable[[float], Dataset]) -> Dataset:
        gc.disable()  # Collecting while millions of records are made would take longer than making them.
        try:
            dataset = build(job.scale)
            dataset = replace(dataset, expected=cache(dataset.expected))
            if not job.weigh:
                dataset.expected()
            gc.freeze()
            return dataset
        finally:
            gc.enable()

    outcomes = {contender.name: Outcome(backend=stc.BACKEND) for contender in job.contenders}
    with ExitStack() as cleanup:
        entrants = []
        for contender in job.contenders:
            with _failure_noted_in(outcomes[contender.name]):
                dataset = load(contender.dataset or job.workload.dataset)
                entrants.append(_Entrant(contender, dataset, outcomes[contender.name], cleanup))
        gc.freeze()
        for _ in range(job.repeats):
            _run_round(job, [each for each in entrants if each.outcome.wants_another_run(job.thrifty)])
        deadline = time.perf_counter() + MOST_EXTRA_SECONDS
        for _ in range(MOST_EXTRA_ROUNDS if job.thrifty else 0):
            close = in_close_races(job.workload.targets, sound_samples(outcomes))
            if time.perf_counter() < deadline:
                _run_round(job, [each for each in entrants if each.contender.name in close])
    return outcomes


def main(job_path: str, outcomes_path: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    outcomes = race(pickle.loads(Path(job_path).read_bytes()))
    Path(outcomes_path).write_text(json.dumps({name: asdict(outcome) for name, outcome in outcomes.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

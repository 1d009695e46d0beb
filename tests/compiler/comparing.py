"""Runs one job compiled and called, and holds all that a user can see of the two equal."""

import re
from typing import Any, NamedTuple

import pytest

import streamcombine as stc
from tests.support import described

needs_core = pytest.mark.skipif(stc.BACKEND == "python", reason="the compiled core is not in use")


class Outcome(NamedTuple):
    seen: list[Any]  # results, rejections, the error that ended the run, and the account of records
    explanation: str

    @property
    def is_translated(self):
        return "in Python" not in self.explanation

    @property
    def left_to_python(self):
        found = re.search(r"records left to Python so far: ([\d,]+)", self.explanation)
        return int(found[1].replace(",", "")) if found else 0

    @property
    def stayed_compiled(self):
        return "Python" not in self.explanation


def exactly(value):
    """Tells 1 from 1.0 and True, 0.0 from -0.0, and a subclass from its base. All NaNs are alike."""
    if isinstance(value, tuple | list):
        return type(value).__name__, [exactly(item) for item in value]
    if isinstance(value, dict):
        return type(value).__name__, [exactly(item) for item in value.items()]
    return type(value).__name__, hex(value) if type(value) is int else repr(value)


def _error(error):
    return type(error).__name__, described(error), type(error.__cause__).__name__


async def outcome_of(source, *combiner, sets_aside=True, **options):
    results, rejections, ending = [], [], None
    if sets_aside:
        options["on_error"] = lambda _, error: rejections.append((error.position, _error(error)))
    run = stc.stream(source, *combiner, **options)
    try:
        async with run:
            async for result in run:
                results.append((exactly(result.key), result.window, exactly(result.value)))
    except Exception as error:
        ending = _error(error)
        if hasattr(source, "schema"):  # the message shows only the columns that a translated function reads
            ending = (ending[0], re.sub(r"{.*?}: ", "", ending[1], count=1), ending[2])
    stats = run.stats
    account = (
        [] if ending else [(stats.records_in, stats.combined, stats.late, stats.rejected, stats.filtered)]
    )
    return Outcome([ending, *rejections, *results, *account], run.explain())


async def compare(job, about=""):
    """`job()` gives a fresh source, combiner and options. Returns the outcome of the compiled run."""
    outcomes = []
    for compile in (True, False):
        source, combiner, options = job()
        outcomes.append(await outcome_of(source, *combiner, compile=compile, **options))
    assert_same(*outcomes, about)
    return outcomes[0]


def assert_same(compiled, called, about):
    endings = [outcome.seen[0] for outcome in (compiled, called) if outcome.seen[0]]
    if {"raised by merge_combiners" in message for _, message, _ in endings} == {True, False}:
        return  # a worker and the merge stage both fail, and either may be first
    for ours, theirs in zip(compiled.seen, called.seen, strict=False):
        assert ours == theirs, f"{about}\ncompiled: {ours}\ncalled:   {theirs}"
    # An error overtakes the results that are still on their way, and how many those are depends on timing.
    assert len(compiled.seen) == len(called.seen) or called.seen[0], about

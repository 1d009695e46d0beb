"""Small helpers shared by the tests."""

import ast
import asyncio
import importlib
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import streamcombine as stc
from benchmarks.ray_nodes import ON_LOOPBACK, why_no_namespace

ROOT = Path(__file__).parent.parent

# Only a hung test waits this long.
PATIENCE_SECONDS = 30

# For records of the form (key, value, seconds) that arrive in time order.
EVENT_TIME = {"timestamp": 2, "max_delay": 0}


def need(module):
    """Imports a module whose absence skips the test locally and fails it in CI."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{module} is not installed: {error}")


async def run_to_end(source, *combiner, **options):
    """Gives every result of a run, and its closing stats."""
    async with stc.stream(source, *combiner, **options) as run:
        results = [result async for result in run]
    return results, run.stats


async def windows_of(source, *combiner, **options):
    results, _ = await run_to_end(source, *combiner, **options)
    return rows(results)


def rows(results):
    """Gives windowed results as sorted (key, start, end, value), with times in epoch seconds."""
    return sorted(
        ((r.key, r.window.start.timestamp(), r.window.end.timestamp(), r.value) for r in results),
        key=lambda row: (row[2], row[1], repr(row[0])),
    )


def by_key(results):
    values = {result.key: result.value for result in results}
    assert len(values) == len(results), "a key has more than one result"
    return values


def assert_accounted(stats, records_in):
    assert stats.records_in == records_in
    assert stats.combined + stats.late + stats.rejected + stats.filtered == records_in


def described(error):
    """Gives an error's message together with its notes."""
    return "\n".join([str(error), *getattr(error, "__notes__", [])])


async def trickle(records):
    """An async source that suspends before each record."""
    for record in records:
        await asyncio.sleep(0)
        yield record


class Endless:
    """An async source of make_record(0), make_record(1), ... that never suspends."""

    def __init__(self, make_record):
        self.make_record = make_record
        self.produced = 0
        self.closed = False

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.produced += 1
        return self.make_record(self.produced - 1)

    async def aclose(self):
        self.closed = True


async def send_all(inlet, records):
    for record in records:
        await inlet.send(record)


async def tick(run, clock, seconds=0):
    """Lets the run take in what was sent, then moves the clock and waits for the results due."""
    await run.snapshot()
    await clock.advance(0)
    await clock.advance(seconds)


async def spin(turns=200):
    for _ in range(turns):
        await asyncio.sleep(0)


async def eventually(condition):
    """Polls for something that another task, thread or process is about to bring about."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.001)


async def until_stalled(progress):
    """Waits until a counter has started and then stands still for many turns of the loop."""
    await eventually(progress)
    async with asyncio.timeout(PATIENCE_SECONDS):
        before = None
        while before != progress():
            before = progress()
            await spin(1000)


def child_processes():
    children = need("psutil").Process().children(recursive=True)
    return {child for child in children if not is_resource_tracker(child)}


def is_resource_tracker(process):
    # multiprocessing starts one of these for the life of the interpreter.
    try:
        return "resource_tracker" in " ".join(process.cmdline())
    except need("psutil").Error:
        return False


def python_environment(**extra):
    """The environment in which a fresh interpreter imports the package under test."""
    search_path = [str(Path(stc.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, search_path)), **extra}


def run_python(*arguments, **environment):
    """Runs a fresh interpreter to a successful end and gives what it printed."""
    finished = subprocess.run(
        [sys.executable, "-B", *map(str, arguments)],
        env=python_environment(**environment),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def pytest_on_loopback(path):
    """Runs a file of tests in a network namespace that has only loopback."""
    if reason := why_no_namespace():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    command = [*ON_LOOPBACK, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path]
    finished = subprocess.run(command, cwd=ROOT, env=python_environment(), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout[-20_000:] + finished.stderr[-5000:]


def run_code(code, **environment):
    return run_python("-c", textwrap.dedent(code), **environment)


def doc_blocks(page, run_by=None):
    """Gives a page's Python examples: those that name the test file `run_by`, or else name none."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^(?:<!-- run by (\S+) -->\n)?```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for runner, code in blocks if (runner or None) == run_by]


async def run_example(code, namespace):
    """Runs code that may await at its top level."""
    outcome = eval(compile(code, "<example>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
    if outcome is not None:
        await outcome

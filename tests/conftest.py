"""Runs each test on both backends and both event loops, and fails one that leaves a mess."""

import asyncio
import gc
import importlib.util

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.oracle", "tests.support")

import streamcombine  # noqa: E402
import streamcombine.core  # noqa: E402
from tests.kafka_cluster import cluster  # noqa: E402, F401
from tests.servers import postgres, postgres_server, redis_server  # noqa: E402, F401
from tests.support import need  # noqa: E402

BACKEND_MODULES = {"cython": "streamcombine.core._native", "python": "streamcombine.core.pure"}

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

watched_loops = []
loop_errors = []


def watched(new_loop):
    def new_watched_loop():
        loop = new_loop()
        loop.set_exception_handler(lambda _, context: loop_errors.append(context))
        watched_loops.append(loop)
        return loop

    return new_watched_loop


LOOP_FACTORIES = {"asyncio": watched(asyncio.new_event_loop)}
if importlib.util.find_spec("uvloop"):
    LOOP_FACTORIES["uvloop"] = watched(importlib.import_module("uvloop").new_event_loop)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out unless asked for with -m slow, as CI does")
    config.addinivalue_line("markers", "once: run on the default backend and one event loop")
    config.addinivalue_line("markers", "one_loop: run on both backends and one event loop")


def pytest_asyncio_loop_factories(config, item):
    if item.get_closest_marker("once") or item.get_closest_marker("one_loop"):
        return dict(list(LOOP_FACTORIES.items())[-1:])
    return LOOP_FACTORIES


def pytest_generate_tests(metafunc):
    if not metafunc.definition.get_closest_marker("once"):
        metafunc.parametrize("backend", list(BACKEND_MODULES), indirect=True)


def pytest_collection_finish(session):
    # Keeps the collection after each test from walking every imported module.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    # Looks before the runner's teardown, which would cancel a stray task and so hide it.
    try:
        outcome = yield
        stray_tasks = [task for loop in watched_loops for task in asyncio.all_tasks(loop)]
        # A task reports an exception that nobody retrieved only when it is collected.
        gc.collect()
        gc.freeze()  # or each collection would walk all that earlier tests imported
        assert not stray_tasks, f"tasks were left running: {stray_tasks}"
        assert not loop_errors, f"the event loop reported errors: {loop_errors}"
        return outcome
    finally:
        watched_loops.clear()
        loop_errors.clear()


@pytest.fixture(autouse=True)
def backend(request, monkeypatch):
    """Selects a backend for the test and gives its name."""
    if not hasattr(request, "param"):
        return streamcombine.BACKEND
    monkeypatch.setattr(streamcombine.core, "backend", need(BACKEND_MODULES[request.param]))
    return request.param

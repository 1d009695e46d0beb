"""Each view of a random flow gives what `stream` gives alone, however the flow is stopped and placed."""

import asyncio
import os
import random
from contextlib import suppress

import pytest

import streamcombine as stc
import streamcombine.core
from tests import flow_job
from tests.conftest import BACKEND_MODULES
from tests.killing import was_killed
from tests.support import need

SEEDS = int(os.environ.get("STREAMCOMBINE_TEST_FLOWS", "20"))


def placement(chance):
    return chance.choice(
        [
            {},
            {"batch_size": 7},
            {"workers": 3, "max_keys": 4},
            {"workers": 2, "executor": "thread"},
            {"memory_limit": 20_000},
            {"compile": False},
        ]
    )


class Crash(Exception):
    pass


@pytest.mark.once
@pytest.mark.parametrize("seed", range(SEEDS))
async def test_through_suspends_failures_and_changes_of_workers_and_backend(tmp_path, monkeypatch, seed):
    chance = random.Random(-seed)
    for stop_at in sorted(chance.sample(range(flow_job.RECORDS - 100), 3)):
        monkeypatch.setattr(streamcombine.core, "backend", need(chance.choice([*BACKEND_MODULES.values()])))
        flow, _ = flow_job.flow(tmp_path, seed, falls_silent_at=stop_at + 50, **placement(chance))
        with suppress(Crash):
            async with flow:
                while flow.stats.records_in < stop_at:
                    await (flow.checkpoint() if chance.random() < 0.1 else asyncio.sleep(0))
                if chance.random() < 0.4:
                    raise Crash
    await flow_job.check(tmp_path, seed, **placement(chance))


@pytest.mark.one_loop
@pytest.mark.parametrize("seed", [100, 101])
async def test_in_worker_processes(tmp_path, seed):
    await flow_job.check(tmp_path, seed, workers=2, executor="process")


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("seed", range(200, 200 + SEEDS // 3))
def test_through_kills(tmp_path, seed):
    chance = random.Random(seed)
    for _ in range(3):
        placed = chance.choice([(1, "inline"), (3, "thread"), (2, "process")])
        was_killed("tests.flow_job", [tmp_path, seed, *placed], chance, within=0.12)
    stc.run_sync(flow_job.check(tmp_path, seed))

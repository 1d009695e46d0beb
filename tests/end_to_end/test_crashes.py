"""A job that fails or is killed at any point ends, once started again, with every final exactly once."""

import asyncio
import errno
import itertools
import os
import random
import shutil

import pytest

import streamcombine as stc
from streamcombine.state import frames
from tests import crash_job
from tests.killing import was_killed
from tests.support import PATIENCE_SECONDS, need, run_python

# For each kind of sink. Set it to 40 for a trial of 200 kills.
KILLS = int(os.environ.get("STREAMCOMBINE_TEST_KILLS", "3"))
STEPS = [(frames, "write_frame"), (os, "fsync"), (os, "replace"), (os, "unlink")]


@pytest.fixture(params=crash_job.SINKS)
def sink(request):
    if request.param == "parquet":
        need("pyarrow")
    return request.param


async def run_with_saves(directory, sink, count):
    async with crash_job.job(directory, sink, count, batch_size=20) as run:
        while not run.stats.results_out and run.stats.records_in < count:
            await run.checkpoint()
        await run.wait()


def fail_step(monkeypatch, number, on_failure):
    """The disk is full for the step with this number, counted over all that a save does to it."""
    steps = itertools.count()

    def failing(real):
        def step(*arguments, **options):
            if next(steps) == number:
                on_failure()
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **options)

        return step

    for module, name in STEPS:
        monkeypatch.setattr(module, name, failing(getattr(module, name)))


@pytest.mark.one_loop
async def test_each_step_of_saving_fails_in_turn(tmp_path, monkeypatch, sink):
    count = 400
    for number in itertools.count():
        failed, frozen = tmp_path / f"failed-{number}", tmp_path / f"frozen-{number}"
        failed.mkdir()
        with monkeypatch.context() as patched:
            # The copy is what a crash at that instant would leave, with no cleaning up.
            fail_step(patched, number, lambda a=failed, b=frozen: shutil.copytree(a, b))
            try:
                await run_with_saves(failed, sink, count)
            except (stc.CheckpointError, stc.ConnectorError) as error:
                assert os.strerror(errno.ENOSPC) in str(error)
        if not frozen.exists():
            break
        for directory in (failed, frozen):
            await asyncio.wait_for(run_with_saves(directory, sink, count), PATIENCE_SECONDS)
            assert crash_job.written(directory, sink) == crash_job.expected(count), directory
    assert number > 15


def was_killed_somewhere(directory, sink, count, chance):
    placement = chance.choice([(1, "inline"), (1, "inline"), (3, "thread"), (2, "process")])
    return was_killed("tests.crash_job", [directory, sink, *placement, count], chance)


@pytest.mark.once
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.slow
def test_kills_at_random_moments(tmp_path, sink):
    chance, count, kills = random.Random(sink), 10_000, 0
    for attempt in itertools.count():
        directory = tmp_path / str(attempt)
        directory.mkdir()
        while kills < KILLS and was_killed_somewhere(directory, sink, count, chance):
            kills += 1
        stc.run_sync(run_with_saves(directory, sink, count))
        assert crash_job.written(directory, sink) == crash_job.expected(count)
        if kills == KILLS:
            break


@pytest.mark.once
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.slow
@pytest.mark.parametrize("has_dedupe", [False, True])
@pytest.mark.parametrize("is_pure", "01")
def test_500_kills_of_a_service_count_each_acknowledged_send_once(tmp_path, has_dedupe, is_pure):
    arguments = ["-m", "tests.durable_job", tmp_path, 500 // 4, has_dedupe]
    assert int(run_python(*arguments, STREAMCOMBINE_NO_EXTENSIONS=is_pure)) > 500

"""Threads and worker processes give the same answers, and fail loudly and cleanly."""

import asyncio
import decimal
import operator
import os
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests import oracle
from tests.support import (
    EVENT_TIME,
    Endless,
    by_key,
    child_processes,
    described,
    eventually,
    need,
    python_environment,
    rows,
    run_code,
    run_python,
    run_to_end,
    send_all,
    tick,
)

pytestmark = pytest.mark.one_loop

ONE_PROCESS = {"executor": "process"}
TWO_PROCESSES = {"executor": "process", "workers": 2, "batch_size": 16}
PAIRS = [(n % 10, 1) for n in range(200)]
EVENTS = [oracle.disordered_events(300, keys=60, seed=seed) for seed in range(2)]

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and sockets")


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = child_processes()
    yield
    assert child_processes() <= before


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("bounds", [{}, {"memory_limit": 2000, "max_keys": 8}], ids=["in memory", "spilled"])
@pytest.mark.parametrize(
    ("window", "fold"),
    [
        (None, "summary"),
        (oracle.Tumbling(10), "custom"),
        (oracle.Sliding(10, 4), "summary"),
        (oracle.Session(3), "custom"),
    ],
    ids=["totals", "tumbling", "sliding", "session"],
)
async def test_same_answer_as_the_oracle(executor, bounds, window, fold):
    options = {"executor": executor, "workers": 2, "num_partitions": 5, "batch_size": 16, **bounds}
    if window is None:
        pairs = [[event[:2] for event in events] for events in EVENTS]
        stats = await oracle.check_unwindowed(pairs, fold, **options)
        assert (stats.spilled_bytes > 0) == bool(bounds)
    else:
        stats = await oracle.check_windowed(EVENTS, window, 3, fold, **options)
        assert stats.late > 0
    assert stats.shuffled_bytes > 0


async def test_count_window_in_a_process():
    await oracle.check_count_window([event[:2] for event in EVENTS[0]], 3, **ONE_PROCESS)


async def test_threads_combine_away_from_the_callers_thread():
    threads = stc.Aggregate(frozenset(), lambda held, _: held | {threading.get_ident()}, operator.or_)
    totals = await stc.combine_by_key(PAIRS, threads, key=(), executor="thread", workers=2, batch_size=4)
    assert totals[()]
    assert threading.get_ident() not in totals[()]


@pytest.mark.once
async def test_closures_combine_in_workers_while_callbacks_stay_in_the_caller():
    label, rejected = "worker", []
    results, stats = await run_to_end(
        [("hot", 1)] * 500 + ["malformed"],
        stc.Aggregate(frozenset(), lambda held, _: held | {(label, os.getpid())}, operator.or_).map(
            lambda workers: (os.getpid(), workers)
        ),
        on_error=lambda record, error: rejected.append(error.position),
        **TWO_PROCESSES,
    )
    finished_in, workers = by_key(results)["hot"]
    assert finished_in == os.getpid()
    assert len(workers - {(label, os.getpid())}) == 2
    assert rejected == [500]
    assert stats.shuffled_records <= 2


async def test_keys_meet_although_each_process_hashes_text_differently(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    keys = ["a", None, ("a", None), frozenset("abc"), 1, 1.0, True, float("nan"), *map(str, range(20))]
    results, _ = await run_to_end([(key, 1) for key in keys] * 20, stc.Sum(), **TWO_PROCESSES)
    assert sorted(result.value for result in results) == [20] * 25 + [60]
    assert {"a", None, ("a", None), frozenset("abc")} <= set(by_key(results))


@pytest.mark.once
async def test_key_without_a_stable_hash_asks_for_a_partitioner():
    pairs = [(range(n % 3), 1) for n in range(60)]
    with pytest.raises(stc.SerializationError, match="partitioner"):
        await stc.count_by_key(pairs, **TWO_PROCESSES)
    counts = await stc.count_by_key(pairs, partitioner=len, **TWO_PROCESSES)
    assert counts == {range(n): 20 for n in range(3)}


@pytest.mark.once
async def test_live_run_in_processes_listens_on_no_port():
    inlet, clock, written = stc.Inlet(), ManualClock(), []
    options = {"window": stc.Tumbling(10), "clock": clock, "sink": written.extend, **TWO_PROCESSES}
    async with stc.stream(inlet, stc.Sum(), **options) as run:
        await send_all(inlet, [("a", 1), ("b", 2)])
        assert rows(await run.snapshot(keys=["a"])) == [("a", 0, 10, 1)]
        workers = child_processes()
        assert len(workers) >= 2
        assert [worker.net_connections("inet") for worker in workers] == [[]] * len(workers)
        await tick(run, clock, 10)
        assert rows(written) == [("a", 0, 10, 1), ("b", 0, 10, 2)]
        await inlet.send(("a", 4))
    assert rows(written[2:]) == [("a", 10, 20, 4)]


@pytest.mark.once
async def test_exception_in_a_worker_brings_its_traceback():
    def divide_by_zero(held, value):
        return held / 0

    with pytest.raises(ZeroDivisionError) as caught:
        await stc.combine_by_key([("needle", 1)] * 50, int, divide_by_zero, operator.add, **TWO_PROCESSES)
    assert all(word in described(caught.value) for word in ("divide_by_zero", "merge_value", "needle"))


@pytest.mark.once
async def test_exception_that_cannot_travel_still_tells_its_message():
    def fail(value):
        raise ValueError("the reason", threading.Lock())

    with pytest.raises((ValueError, stc.StreamCombineError)) as caught:
        await stc.combine_by_key(PAIRS, fail, operator.add, operator.add, **ONE_PROCESS)
    assert "the reason" in described(caught.value)


@pytest.mark.once
@pytest.mark.parametrize("made_in", ["caller", "worker"])
async def test_value_that_cannot_be_serialized(made_in):
    value = threading.Lock() if made_in == "caller" else 1
    combiner = stc.Combiner(lambda _: threading.Lock(), lambda held, _: held, lambda held, _: held)
    with pytest.raises(stc.SerializationError, match="lock"):
        await stc.combine_by_key([("a", value)], combiner, **ONE_PROCESS)


@pytest.mark.once
async def test_function_that_cannot_be_serialized():
    lock = threading.Lock()
    with pytest.raises(stc.SerializationError, match="lock"):
        await stc.reduce_by_key(PAIRS, lambda a, b: lock.locked(), **ONE_PROCESS)


@pytest.mark.once
async def test_worker_killed_while_the_run_is_quiet():
    inlet, written = stc.Inlet(), []
    combiner = stc.Combiner(lambda _: os.getpid(), lambda pid, _: pid, lambda pid, _: pid)
    with pytest.raises(stc.WorkerError):
        async with stc.stream(inlet, combiner, sink=written.extend, **TWO_PROCESSES) as run:
            await inlet.send(("a", 1))
            [result] = await run.snapshot()
            [worker] = [child for child in child_processes() if child.pid == result.value]
            worker.kill()
            await run.wait()
    assert written == []


@pytest.mark.once
async def test_worker_that_exits_mid_stream_gives_no_partial_total():
    caller = os.getpid()

    def add_then_exit(total, value):
        if total > 100 and os.getpid() != caller:
            os._exit(0)
        return total + value

    source = Endless(lambda n: ("a", 1))
    with pytest.raises(stc.WorkerError):
        await stc.reduce_by_key(source, add_then_exit, **TWO_PROCESSES)
    assert source.closed


@pytest.mark.once
@posix_only
async def test_damaged_frame_ends_the_run():
    caller = os.getpid()

    def damage_own_channels(value):
        import psutil

        assert os.getpid() != caller
        # A spawned worker holds no sockets but the run's own, beyond its standard streams.
        for connection in psutil.Process().net_connections("unix"):
            if connection.fd > 2:
                os.write(connection.fd, b"\xff" * 64)
        return value

    with pytest.raises(stc.WorkerError):
        await stc.combine_by_key([("a", 1)], damage_own_channels, max, max, **ONE_PROCESS)


@pytest.mark.once
@pytest.mark.parametrize("when", ["starting", "running"])
async def test_cancellation_stops_the_workers(when):
    source, written = Endless(lambda n: ("a", 1, n)), []
    options = {"window": stc.Tumbling(10), "sink": written.extend, **EVENT_TIME, **TWO_PROCESSES}

    async def consume():
        async with stc.stream(source, stc.Sum(), **options) as run:
            await run.wait()

    before = child_processes()
    consuming = asyncio.create_task(consume())
    await eventually(lambda: written if when == "running" else child_processes() - before)
    consuming.cancel()
    with pytest.raises(asyncio.CancelledError):
        await consuming
    assert child_processes() <= before


@pytest.mark.once
@posix_only
async def test_workers_exit_when_their_parent_is_killed():
    psutil = need("psutil")
    code = textwrap.dedent("""
        import streamcombine as stc

        async def main():
            async with stc.stream(stc.Inlet(), stc.Sum(), executor="process", workers=2, sink=print) as run:
                await run.snapshot()
                print("ready", flush=True)
                await run.wait()

        stc.run_sync(main())
    """)

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, env=python_environment(), stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "ready\n"
            workers = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.send_signal(signal.SIGKILL)
    assert len(workers) >= 2
    await eventually(lambda: all(map(has_exited, workers)))


USER_PROGRAM = """
    from dataclasses import dataclass
    import streamcombine as stc

    @dataclass(frozen=True)
    class Shelf:
        number: int

    def add(a, b):
        return a + b

    if __name__ == "__main__":
        pairs = [(Shelf(n % 2), n) for n in range(10)]
        totals = stc.run_sync(stc.reduce_by_key(pairs, add, executor="process", workers=2, batch_size=2))
        print(totals[Shelf(0)], totals[Shelf(1)])
"""


@pytest.mark.once
def test_functions_and_classes_from_a_script(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(textwrap.dedent(USER_PROGRAM))
    assert run_python(script) == "20 25"


@pytest.mark.once
def test_functions_and_classes_from_a_main_module_without_a_file():
    assert run_code(USER_PROGRAM) == "20 25"


async def test_work_on_a_thread_has_the_callers_decimal_precision():
    with decimal.localcontext(prec=50):
        totals = await stc.combine_by_key(
            [("a", decimal.Decimal(10**40)), ("a", 1)], stc.Sum(), executor="thread"
        )
    assert totals == {"a": 10**40 + 1}

"""Bulk input on several threads gives what its rows give one by one."""

import asyncio
import itertools
import os
import threading

import pytest

import streamcombine as stc
from streamcombine.core.shards import ShardedTable
from streamcombine.runtime.input import batches
from streamcombine.stages.shares import Share
from tests.bulk_support import CONTAINERS, NUMBERS, ROWS, assert_as_rows, bulk_table, outcome
from tests.compiler.comparing import needs_core
from tests.support import eventually, need, run_code

pytestmark = pytest.mark.once  # the pure-Python core reads on one thread, whatever `threads` is

KINDS = ["dense", "scattered", "zero and null", "float", "date", "bool", "text", "long text", "coded text"]
MANY = 150_000


@pytest.fixture
def shares(monkeypatch):
    """The shares that threads have read."""
    read, done = Share.read, []
    monkeypatch.setattr(Share, "read", lambda share: (read(share), done.append(share)))
    return done


@pytest.fixture
def sharded(monkeypatch):
    adopt, sizes = ShardedTable.adopt, []
    monkeypatch.setattr(
        ShardedTable, "adopt", lambda table, piece: (adopt(table, piece), sizes.append(len(piece)))
    )
    return sizes


@needs_core
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keys", [300, pytest.param(6000, marks=pytest.mark.slow)])
async def test_each_kind_of_key(kind, keys, shares):
    await assert_as_rows(bulk_table(1, [kind], keys=keys), NUMBERS, key="k0")
    assert sum(share.taken for share in shares) == 2 * ROWS


@pytest.mark.parametrize(
    ("kinds", "keys"),
    [
        (["dense", "text"], 20),
        (["zero and null", "long text", "bool"], 8),
        (["float", "date"], 30),
        (["text", "bool"], 5000),  # more items than a code has room for
        (["bool"] * 6, 2),
        (["dense"], 50),
    ],
)
async def test_composite_keys(kinds, keys):
    names = tuple(f"k{at}" for at in range(len(kinds)))
    await assert_as_rows(bulk_table(2, kinds, keys=keys), stc.Sum("small"), key=names)


@pytest.mark.parametrize("keys", [1, 3000])
async def test_combiners_that_keep_values(keys):
    await assert_as_rows(bulk_table(3, ["text"], keys=keys), CONTAINERS, key="k0")


@pytest.mark.parametrize("window", [stc.Tumbling(7), stc.Sliding(40, 3), stc.Session(1)], ids=repr)
@pytest.mark.parametrize("max_delay", [0, 4])
async def test_windows_drop_the_same_late_records(window, max_delay):
    table = bulk_table(4, ["dense"], keys=20)
    _, (_, _, late, _, _) = await assert_as_rows(
        table, NUMBERS, key="k0", timestamp="time", window=window, max_delay=max_delay
    )
    assert late > 0


async def test_a_time_far_ahead_makes_the_next_share_late():
    times = [*range(100), 10**6, *range(101, ROWS)]
    table = need("pyarrow").table({"k": [1] * ROWS, "t": times})
    options = {"key": "k", "timestamp": "t", "window": stc.Tumbling(10), "max_delay": 0}
    _, account = await assert_as_rows(table, stc.Count(), **options)
    assert account[1] == 101


async def test_a_filter_and_a_derived_value():
    def is_kept(row):
        return row["small"] is not None and row["small"] % 3

    table = bulk_table(5, ["text"])
    await assert_as_rows(table, stc.Sum(lambda row: row["small"] * 2), key="k0", where=is_kept)


@pytest.mark.parametrize("every", [10, 17_000])
async def test_rows_that_need_python_are_rejected_in_order(every):
    table = need("pyarrow").table({"k": [n % 5 for n in range(ROWS)], "n": [n % every for n in range(ROWS)]})
    positions = []
    options = {"key": "k", "on_error": lambda _, error: positions.append(error.position)}
    await assert_as_rows(table, stc.Sum(lambda row: 10**6 // row["n"]), threads=[3], **options)
    assert positions == 2 * list(range(0, ROWS, every))


async def test_totals_outgrow_64_bits():
    table = need("pyarrow").table({"k": [n % 3 for n in range(ROWS)], "n": [2**61] * ROWS})
    await assert_as_rows(table, stc.Sum("n"), key="k")


@pytest.mark.parametrize(
    "tuning", [{"workers": 2, "executor": "thread"}, {"memory_limit": "1MB"}, {"max_keys": 50}]
)
async def test_with_a_shuffle_or_a_limit(tuning):
    await assert_as_rows(bulk_table(6, ["text"], keys=20_000), NUMBERS, tuning=tuning, key="k0")


@needs_core
@pytest.mark.parametrize("kind", ["zero and null", "long text"])
async def test_many_keys_keep_the_order_first_seen(kind, sharded):
    table = bulk_table(7, [kind], MANY, keys=MANY * 2)
    combiner = stc.Multi(total=stc.Sum("small"), all=stc.Collect("real"))
    expected = await stc.combine_by_key(table.to_pylist(), combiner, key="k0")
    found = await stc.combine_by_key(table, combiner, key="k0", threads=3)
    assert list(found.items()) == list(expected.items())
    assert sharded


@needs_core
async def test_equal_keys_of_two_types_meet_though_the_table_was_sharded(sharded):
    pa = need("pyarrow")
    whole = pa.table({"k": range(MANY), "n": [1] * MANY})
    real = pa.table({"k": [float(n) for n in range(0, MANY, 2)], "n": [1] * (MANY // 2)})
    totals = await stc.combine_by_key(stc.from_batches([whole, real]), stc.Sum(), threads=2)
    assert list(totals.items()) == [(n, 2 - n % 2) for n in range(MANY)]
    assert sharded


@pytest.mark.parametrize("keys", [100, 10 * MANY])
async def test_one_call_gives_the_same_bits_in_the_same_order(keys):
    np, pa = need("numpy"), need("pyarrow")
    random = np.random.default_rng(8)
    table = pa.table({"k": random.integers(keys, size=MANY), "x": random.lognormal(0, 9, MANY)})
    combiner = stc.Multi(mean=stc.Mean("x"), spread=stc.Variance("x"))
    first, *others = [
        pa.table(await stc.stream(table, combiner, key="k", threads=4).collect()) for _ in range(4)
    ]
    assert all(first.equals(other) for other in others)


@needs_core
async def test_shares_begin_at_the_same_rows_however_fast_the_loop_reads(shares, monkeypatch):
    times = [0 if 5000 <= n < 9000 or n == 70_000 else 1000 + n for n in range(MANY)]
    table, begun = need("pyarrow").table({"k": [1] * MANY, "t": times}), []
    options = {"key": "k", "timestamp": "t", "window": stc.Tumbling(1000), "max_delay": 0, "threads": 1}
    for seconds in (1e-5, 1):
        monkeypatch.setattr(batches, "_COLUMN_STEP_SECONDS", seconds)
        await outcome(table, stc.Count(), on_late=lambda _: None, **options)
        begun.append([(share.first, share.taken) for share in shares if not share.is_dropped])
        shares.clear()
    assert begun[0] == begun[1]
    assert len(begun[0]) > 2


async def test_windows_by_arrival_take_every_row_though_each_ends_at_once():
    class Racing:
        now = staticmethod(itertools.count(1000).__next__)

    table = bulk_table(1, ["dense"], MANY)
    found, _ = await outcome(table, stc.Count(), key="k0", window=stc.Tumbling(0.01), clock=Racing())
    assert sum(found.values()) == MANY


async def test_a_users_functions_stay_on_the_loops_thread_and_get_values_in_order():
    callers = set()

    def append(values, value):
        callers.add(threading.get_ident())
        return [*values[-2:], value]

    table = need("pyarrow").table({"k": [0] * ROWS, "n": range(ROWS)})
    found = await stc.combine_by_key(table, lambda n: [n], append, list.__add__, threads=3)
    assert (found, callers) == ({0: [ROWS - 3, ROWS - 2, ROWS - 1]}, {threading.get_ident()})


async def test_a_job_that_is_suspended_midway_goes_on(tmp_path):
    table = bulk_table(9, ["text"], 4 * ROWS)
    options = {"key": "k0", "timestamp": "time", "window": stc.Tumbling(5), "max_delay": 9}
    expected, _ = await outcome(table, NUMBERS, **options)
    options |= {"checkpoint": tmp_path, "threads": 2, "batch_size": 20_000}
    async with stc.stream(table, NUMBERS, **options) as run:
        first = await anext(run)
    assert run.stats.records_in < len(table)
    rest, _ = await outcome(table, NUMBERS, **options)
    assert {(first.key, first.window): first.value} | rest == expected


def crew_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("streamcombine")]


@needs_core
async def test_cancelling_stops_the_threads_in_the_middle_of_their_shares(monkeypatch):
    begun, goes_on, begin = [], threading.Event(), Share._begin
    monkeypatch.setattr(Share, "_begin", lambda share: (begin(share), begun.append(share), goes_on.wait()))
    before = crew_threads()
    call = asyncio.create_task(stc.combine_by_key(bulk_table(1, ["dense"]), NUMBERS, key="k0", threads=2))
    await eventually(lambda: len(begun) == 2)
    call.cancel()
    await eventually(lambda: all(share.is_dropped for share in begun))
    goes_on.set()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert [share.taken for share in begun] == [0, 0]
    await eventually(lambda: set(crew_threads()) <= set(before))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_run_can_make_its_own():
    need("pyarrow")
    script = """
        import os, threading, warnings
        import numpy, pyarrow, streamcombine as stc
        warnings.simplefilter("ignore")
        table = pyarrow.table({"k": numpy.arange(300_000) * 7919, "n": numpy.ones(300_000, int)})
        def count():
            return len(stc.run_sync(stc.stream(table, stc.Sum(), threads=2).collect()))
        def keep_busy():
            while not done.is_set():
                count()
        count()
        done = threading.Event()
        (busy := threading.Thread(target=keep_busy)).start()
        statuses = []
        for _ in range(8):
            if (child := os.fork()) == 0:
                os._exit(count() != 300_000)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        busy.join()
        print(set(statuses))
    """
    assert run_code(script) == "{0}"

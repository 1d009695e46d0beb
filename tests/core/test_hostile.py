"""Keys, callbacks and bytes that misbehave get an error: never a crash, a hang or a leak."""

import io
import random
import re
import threading
import time
import tracemalloc
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial

import pytest

import streamcombine as stc
from streamcombine import core
from streamcombine.combiners.layout import Layout
from streamcombine.core import hashing
from streamcombine.core.pieces import Block, Partial
from streamcombine.core.sessions import SessionTable
from streamcombine.core.spec import KernelInput, RecordPlan, Role, Shape
from streamcombine.core.table import Table
from streamcombine.errors import CheckpointError, OptionError, RecordError, RunStateError
from streamcombine.state import frames
from streamcombine.state.codec import Codec
from tests.support import by_key, described, need, rows, run_python, run_to_end

pytestmark = pytest.mark.one_loop


class Key:
    """Calls `on_hash` and `on_eq` when it is hashed and compared. All keys collide."""

    def __init__(self, name, on_hash=int, on_eq=int):
        self.name, self.on_hash, self.on_eq = name, on_hash, on_eq

    def __hash__(self):
        self.on_hash()
        return 7

    def __eq__(self, other):
        self.on_eq()
        return isinstance(other, Key) and self.name == other.name


def fail():
    raise LookupError("on purpose")


@pytest.mark.parametrize("wrap", [lambda key: key, lambda key: ("a long first part of the key", key)])
async def test_a_hash_that_raises_rejects_only_its_record(wrap):
    errors = []
    pairs = [("a", 1), (wrap(Key(1, on_hash=fail)), 2), ("a", 4)]
    results, _ = await run_to_end(pairs, stc.Sum(), on_error=lambda _, error: errors.append(error))
    assert by_key(results) == {"a": 5}
    assert [(error.position, type(error.__cause__)) for error in errors] == [(1, LookupError)]


async def test_an_equality_that_raises_reaches_the_caller():
    keys = [Key(1, on_eq=fail), Key(2, on_eq=fail)]
    with pytest.raises(LookupError, match="on purpose"):
        await stc.count_by_key([(key, 1) for key in keys])
    for combiner in (stc.Distinct(), stc.MostCommon(1)):
        with pytest.raises(LookupError) as caught:
            await stc.combine_by_key([("k", key) for key in keys], combiner)
        assert "for key 'k'" in described(caught.value)


async def test_objects_that_all_collide_stay_apart():
    found = await stc.count_by_key([(Key(n % 100), 1) for n in range(300)], num_partitions=3)
    assert {key.name: count for key, count in found.items()} == dict.fromkeys(range(100), 3)


@pytest.mark.once
@pytest.mark.parametrize(
    "make_key", [lambda n: n << 40, lambda n: f"{'x' * 40}{n:07}{'x' * 40}", lambda n: (n, -n)]
)
def test_patterned_keys_do_not_make_the_index_quadratic(make_key):
    native = need("streamcombine.core._native")
    keys = native.Keys.of(map(make_key, range(200_000)))
    started = time.process_time()
    assert native.KeyIndex().lookup(keys, 0, len(keys), len(keys))[199_999] == 199_999
    assert time.process_time() - started < 3  # colliding, they would take 2 * 10**10 probes


@pytest.mark.parametrize("culprit", ["key", "where", "hash"])
@pytest.mark.parametrize("batched", [False, True])
async def test_a_callback_may_empty_the_batch_it_came_from(culprit, batched):
    batch = [[str(n), float(n)] for n in range(100)]

    def key_of(record):
        if record[1] == 30:
            batch.clear()
        return record[0]

    options = {"key": {"key": key_of, "value": 1}, "where": {"where": key_of}, "hash": {}}[culprit]
    if culprit == "hash":
        batch[30][0] = Key("30", on_hash=batch.clear)
    results, stats = await run_to_end(stc.from_batches([batch]) if batched else batch, stc.Sum(), **options)
    assert sorted(result.value for result in results) == list(range(stats.records_in))
    assert stats.combined == stats.records_in > 30


async def test_a_key_may_empty_its_own_record():
    record = [None, 1]
    record[0] = Key(1, on_hash=record.clear)
    with pytest.raises(RecordError, match="IndexError"):
        await stc.combine_by_key([record], stc.Sum())


async def test_a_key_function_cannot_send_to_its_own_inlet():
    inlet, errors = stc.Inlet(), []

    def key_of(record):
        if record[0] == "again":
            inlet.send_nowait(("inner", 100))
        return record[0]

    options = {"key": key_of, "value": 1, "on_error": lambda _, error: errors.append(error.__cause__)}
    async with stc.stream(inlet, stc.Sum(), **options) as run:
        await run.snapshot()
        for record in [("a", 1), ("again", 2), ("a", 4)]:
            await inlet.send(record)
        assert by_key(await run.snapshot()) == {"a": 5}
    assert list(map(type, errors)) == [RunStateError]


async def test_a_combiner_function_may_send_to_its_own_inlet():
    inlet = stc.Inlet()

    def add(total, value):
        for n in range(value):
            inlet.send_nowait((n, 0))
        return total + value

    async with stc.stream(inlet, lambda value: value, add, add) as run:
        await inlet.send(("a", 1))
        await inlet.send(("a", 300))
        await run.snapshot()
        assert by_key(await run.snapshot()) == {"a": 301, **dict.fromkeys(range(300), 0)}


@contextmanager
def meanwhile(meddle):
    """Calls `meddle` again and again on another thread. It can do most harm where there is no GIL."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            meddle()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def new_intake(key, value):
    inputs = (KernelInput(None, Role.NUMBER),)
    plan = RecordPlan(shape=Shape.FREE, key=(key,), composite=False, value=value, inputs=inputs)
    return need("streamcombine.core._native").Intake(plan, 0, time.time)


def total_of(block):
    assert set(block.keys.tolist()) <= {"a long key, for the arena"}
    return sum(block.columns[0].tolist())


@pytest.mark.once
@pytest.mark.parametrize("changed", ["list", "dict"])
def test_another_thread_may_change_what_is_being_read(changed):
    def fresh():
        return {"k": " ".join(["a long key,", "for the arena"]), "v": float("1")}

    record, intake = fresh(), new_intake("k", "v")
    batch = [record] * 200

    def refill():
        records = [fresh() for _ in range(200)]
        batch.clear()
        batch.extend(records)

    with meanwhile(refill if changed == "list" else lambda: record.update(fresh())):
        while intake.position < 300_000:
            before = intake.position
            intake.read_list(batch, 0, 200)
            assert total_of(intake.cut()) == intake.position - before


@pytest.mark.once
def test_two_threads_in_one_intake_are_refused_or_both_counted():
    intake, totals = new_intake(0, 1), []

    def add_and_cut():
        with suppress(RunStateError):
            for _ in range(300):
                intake.add(("a long key, for the arena", 1))
            totals.append(total_of(intake.cut()))

    with meanwhile(add_and_cut):
        while intake.position < 100_000:
            add_and_cut()
    assert sum(totals) + total_of(intake.cut()) == intake.position


def test_a_result_hashes_as_the_tuple_it_equals():
    (result,) = core.backend.tuples(stc.Window, [1], [2])
    assert hash(result) == hash((1, 2))


def mutations(data, count):
    rng = random.Random(len(data))
    for _ in range(count):
        damaged = bytearray(data)
        for _ in range(rng.choice([1, 1, 2, 8])):
            at = rng.randrange(len(data) - 8)
            run = rng.choice(
                [b"\0", b"\xff", b"\xff" * 8, b"\x7f", rng.randbytes(1), bytes([rng.randrange(70)])]
            )
            damaged[at : at + len(run)] = run
        yield bytes(damaged[: rng.choice([len(data)] * 19 + [at])])


FUZZED = {
    "numbers": stc.Multi(n=stc.Count(), mean=stc.Mean(), low=stc.Min(), spread=stc.StdDev(), last=stc.Last()),
    "sketches": stc.Multi(median=stc.Quantile(0.5), distinct=stc.ApproxDistinct()),
    "objects": stc.Multi(total=stc.Sum(), top=stc.Largest(2), common=stc.MostCommon(2)),
}


@pytest.mark.parametrize("name", FUZZED)
@pytest.mark.parametrize("form", ["block", "partial", "sessions"])
@pytest.mark.slow
def test_damaged_pieces_raise_or_give_rows_in_bounded_memory(name, form, count=400):
    """Past the checksum, which would stop all of these, any exception will do."""
    backend, layout = core.backend, Layout(FUZZED[name])
    codec = Codec(layout.slots, stc.Msgpack())
    keys = ["a", "a key that goes to the arena", 1.5, None, ("x", (1, b"y" * 20)), (2,), "a"]
    values = [1, 2, None, 2**62, 5, 6, Decimal(7) if name == "objects" else 7]
    numbers = backend.Ints.range(0, len(keys))
    piece = Block(backend.Keys.of(keys), [backend.Values.of(values) for _ in layout.inputs], numbers, numbers)

    def table_with(*pieces):
        table = SessionTable(layout.slots, 3) if form == "sessions" else Table(layout.slots)
        for added in pieces:
            table.add(added)
        return table

    intact = codec.encode(piece if form == "block" else table_with(piece).drain())
    refused = finished = 0
    tracemalloc.start()
    try:
        for data in mutations(intact, count):
            try:
                damaged = codec.decode(data)
            except frames.DamagedError:
                refused += 1
                continue
            with suppress(Exception):
                damaged.keys.arrow()
                damaged.keys.places(5, 0, hashing.within_process)
            with suppress(Exception):
                drained = table_with(damaged, codec.decode(intact), codec.decode(data)).drain()
                finished += isinstance(codec.decode(codec.encode(drained)), Partial)
                for column in (drained.keys, *layout.finish(drained)):
                    column.arrow()
                    column.tolist()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused
    assert finished
    assert peak < 5_000_000


@pytest.mark.once
def test_every_damaged_frame_is_refused():
    file = io.BytesIO()
    frames.write_frame(file, b"a payload of some length")
    for data in set(mutations(file.getvalue(), 2000)) - {file.getvalue()}:
        with pytest.raises(frames.DamagedError):
            frames.read_frame(io.BytesIO(data), len(data))


async def suspended_checkpoint(directory):
    """The file of a suspended job, and a function that resumes the job from other bytes in its place."""
    options = {"timestamp": 2, "window": stc.Sliding(10, 5), "max_delay": 100, "checkpoint": directory}

    async def resume(data=None):
        inlet = stc.Inlet()
        if data is not None:
            for stale in directory.glob("*.stc"):
                stale.unlink()
            path.write_bytes(data)
        async with stc.stream(inlet, FUZZED["numbers"], **options) as run:
            await inlet.send(("a key that goes to the arena", 1, 7))
            return rows(await run.snapshot())

    await resume()
    path = max(directory.glob("*.stc"))
    return path.read_bytes(), resume


@pytest.mark.once
async def test_a_damaged_checkpoint_is_refused_or_gives_the_right_answer(tmp_path, count=150):
    intact, resume = await suspended_checkpoint(tmp_path)
    expected, refused = await resume(intact), 0
    assert [row[3]["n"] for row in expected] == [2, 2]
    for data in mutations(intact, count):
        try:
            assert await resume(data) == expected
        except CheckpointError:
            refused += 1
    assert refused > count * 0.8


@pytest.mark.once
def test_any_text_is_a_duration_or_is_refused():
    rng, accepted = random.Random(3), 0
    parts = [*"0159 .-+e_dhmsw\n\0٣²", "ms", "us", "mo", "inf", "nan", "9" * 18, "9" * 5000, "1s" * 40]
    for _ in range(5000):
        text = "".join(rng.choices(parts, k=rng.randrange(5)))
        for window in (stc.Session, partial(stc.Tumbling, tz="UTC")):
            with suppress(OptionError):
                window(text)
                accepted += 1
                assert re.fullmatch(r"\s*([0-9]+(\.[0-9]+)? ?(us|ms|mo|[smhdw]) ?)+\s*", text)
    assert accepted


@pytest.mark.slow
def test_no_reference_or_memory_is_leaked(backend):
    need("pyarrow")
    assert (
        run_python("-m", "tests.leaks", STREAMCOMBINE_NO_EXTENSIONS=str(int(backend == "python"))) == "flat"
    )

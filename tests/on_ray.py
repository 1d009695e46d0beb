"""Tests on two Ray nodes. test_ray.py runs them; by hand: scripts/on-loopback.sh pytest tests/on_ray.py"""

import asyncio
import json
import operator
import os
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import pytest
import ray

import streamcombine as stc
from benchmarks.ray_nodes import NODE, two_nodes
from streamcombine.connectors import jsonl_sink, read_csv
from streamcombine.runtime.executors.wire import Wire
from streamcombine.runtime.supervisor import MAX_RESTARTS
from tests import crash_job, flow_job, oracle
from tests.support import Endless, described, doc_blocks, eventually, rows, run_example

cloudpickle.register_pickle_by_value(sys.modules[__name__])
cloudpickle.register_pickle_by_value(crash_job)
cloudpickle.register_pickle_by_value(flow_job)

ON_RAY = {"executor": "ray", "workers": 2}
EVENTS = [oracle.disordered_events(300, keys=60, seed=seed) for seed in range(2)]


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture(autouse=True)
def no_actor_is_left(cluster):
    yield
    deadline = time.monotonic() + 30
    while any(actor["State"] != "DEAD" for actor in ray._private.state.actors().values()):
        assert time.monotonic() < deadline, "an actor was not released"
        time.sleep(0.05)


@dataclass
class Numbers:
    """A source of (key, 1, second) that is its own split, and goes as far as the file `gate` says."""

    name: str
    gate: Path
    finite = True

    async def splits(self, needs):
        return [self]

    def read(self, position):
        for second in range(position or 0, 100):
            while second >= int(self.gate.read_text() or 0):
                time.sleep(0.02)
                yield stc.Batch([], second)
            yield stc.Batch([(key, 1, second) for key in range(20)], second + 1)


def numbers_job(tmp_path, **options):
    source = stc.merge(*(Numbers(name, tmp_path / "gate") for name in "ab"))
    timing = {"timestamp": 2, "window": stc.Tumbling(7), "max_delay": 0}
    return stc.stream(source, stc.Sum(), sink=jsonl_sink(tmp_path / "out.jsonl"), **timing, **options)


def assert_each_final_once(tmp_path):
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len({(row["key"], row["window_start"]) for row in written}) == len(written)
    assert Counter(row["value"] for row in written) == {14: 14 * 20, 4: 20}


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("window", "fold", "bounds"),
    [
        (None, "summary", {"memory_limit": 2000, "max_keys": 8}),
        (oracle.Tumbling(10), "custom", {}),
        (oracle.Sliding(10, 4), "summary", {}),
        (oracle.Session(3), "custom", {"memory_limit": 2000}),
    ],
    ids=["totals", "tumbling", "sliding", "session"],
)
async def test_same_answer_as_the_oracle(window, fold, bounds):
    options = {**ON_RAY, "num_partitions": 5, "batch_size": 16, **bounds}
    if window is None:
        stats = await oracle.check_unwindowed([[e[:2] for e in events] for events in EVENTS], fold, **options)
        assert stats.spilled_bytes > 0
    else:
        stats = await oracle.check_windowed(EVENTS, window, 3, fold, **options)
    assert stats.shuffled_bytes > 0


@pytest.mark.once
@pytest.mark.parametrize("seed", [0, 1])
async def test_a_random_flow_gives_what_its_views_give_alone(tmp_path, seed):
    await flow_job.check(tmp_path, seed, **ON_RAY)


@pytest.mark.one_loop
async def test_a_flow_of_compiled_functions_equals_its_inline_answer(tmp_path, backend):
    for part in range(4):
        lines = (f"shop-{n % 9},{n % 17},{n}\n" for n in range(part, 4000, 4))
        (tmp_path / f"{part}.csv").write_text("shop,units,at\n" + "".join(lines))

    async def answer(**placed):
        flow, finals = stc.Flow(read_csv(tmp_path, numbers=["units"]), timestamp="at", **placed), [[], []]
        squares = flow.combine(
            "squares",
            *(lambda v: v * v, lambda c, v: c + v * v, lambda a, b: a + b),
            key="shop",
            value="units",
            where=lambda row: row["units"] > 2,
            window=stc.Tumbling(500),
            sink=finals[0].extend,
        )
        squares.combine("greatest", stc.Max(), window=stc.Tumbling(2000), sink=finals[1].extend)
        assert backend == "python" or "Python" not in flow.explain()
        async with flow:
            await flow.wait()
        return list(map(rows, finals))

    inline = await answer()
    assert list(map(len, inline)) == [72, 18]
    assert await answer(**ON_RAY) == inline


@pytest.mark.once
async def test_a_key_is_read_from_the_actors():
    async with stc.stream(stc.Inlet(), stc.Count(), **ON_RAY) as run:
        assert await asyncio.gather(*(run.send_and_get(("a", 1)) for _ in range(5))) == [1, 2, 3, 4, 5]


@pytest.mark.one_loop
async def test_workers_are_spread_over_the_nodes_and_use_the_callers_backend(backend):
    def add_place(places, _):
        return places | {(ray.get_runtime_context().get_node_id(), stc.BACKEND)}

    places = stc.Aggregate(frozenset(), add_place, operator.or_)
    combined = await stc.combine_by_key([("k", 1)] * 1000, places, **ON_RAY)
    assert combined == {"k": {(node["NodeID"], backend) for node in ray.nodes() if node["Alive"]}}


@pytest.mark.once
async def test_workers_are_placed_on_nodes_whose_cpus_are_all_taken(monkeypatch):
    monkeypatch.setattr("streamcombine.runtime.executors.cluster._START_SECONDS", 60)

    @ray.remote(num_cpus=1)
    class Tenant:
        def ready(self):
            pass

    tenants = [Tenant.remote() for _ in range(int(ray.cluster_resources()["CPU"]))]
    try:
        for tenant in tenants:
            await tenant.ready.remote()
        assert await stc.combine_by_key([("a", 1), ("a", 2)], stc.Sum(), **ON_RAY) == {"a": 3}
    finally:
        for tenant in tenants:
            ray.kill(tenant)


@pytest.mark.once
async def test_file_data_does_not_pass_through_the_caller(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("k,v\n" + "x,1\ny,2\n" * 200_000)
    moved = []
    encode, decode = Wire.encode, Wire.decode
    monkeypatch.setattr(Wire, "encode", lambda *given: moved.append(encode(*given)) or moved[-1])
    monkeypatch.setattr(Wire, "decode", lambda wire, payload: moved.append(payload) or decode(wire, payload))

    sums = await stc.combine_by_key(read_csv(tmp_path / "*.csv"), stc.Sum("v"), key="k", **ON_RAY)

    assert sums == {"x": 400_000, "y": 800_000}
    assert 0 < sum(map(len, moved)) < 30_000


@pytest.mark.once
async def test_an_exception_arrives_as_itself():
    with pytest.raises(ZeroDivisionError) as caught:
        await stc.reduce_by_key([("a", 1), ("a", 0)], operator.truediv, **ON_RAY)
    assert "in worker" in described(caught.value)


@pytest.mark.once
@pytest.mark.parametrize("records_first", [0, 100_000], ids=["while starting", "while running"])
async def test_cancelling_releases_the_actors(records_first):
    source = Endless(lambda n: (n % 7, 1))
    task = asyncio.create_task(stc.combine_by_key(source, stc.Sum(), **ON_RAY))
    await asyncio.sleep(0.1)
    await eventually(lambda: source.produced >= records_first)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert source.closed


@pytest.mark.once
@pytest.mark.parametrize("has_checkpoint", [False, True])
async def test_an_actor_that_keeps_dying_fails_the_run(tmp_path, caplog, has_checkpoint):
    checkpoint = tmp_path if has_checkpoint else None
    with pytest.raises(stc.WorkerError, match="Ray lost worker"):
        await stc.reduce_by_key([("a", 1)] * 2, lambda *_: os._exit(1), executor="ray", checkpoint=checkpoint)
    assert caplog.text.count("starting again") == MAX_RESTARTS * has_checkpoint


@pytest.mark.once
@pytest.mark.parametrize(("first", "then"), [({}, ON_RAY), (ON_RAY, {})], ids=["to Ray", "from Ray"])
async def test_a_checkpoint_moves_between_executors(tmp_path, first, then):
    (tmp_path / "gate").write_text("50")
    async with numbers_job(tmp_path, checkpoint=tmp_path / "state", **first) as run:
        await eventually(lambda: run.stats.records_in == 2000)
    (tmp_path / "gate").write_text("100")
    async with numbers_job(tmp_path, checkpoint=tmp_path / "state", **then) as run:
        await run.wait()
    assert_each_final_once(tmp_path)


@pytest.mark.once
async def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales-1.csv").write_text("shop,amount\nnorth,3\nnorth,4\n")
    namespace = {}
    (code,) = doc_blocks("docs/scaling.md", "tests/on_ray.py")
    await run_example(code, namespace)
    assert namespace["totals"] == {"north": 7}


@pytest.mark.once
async def test_a_node_killed_in_mid_run_leaves_every_final_exactly_once(cluster, tmp_path, caplog):
    (tmp_path / "gate").write_text("30")
    async with numbers_job(tmp_path, checkpoint=tmp_path / "state", checkpoint_every="1h", **ON_RAY) as run:
        await eventually(lambda: run.stats.results_out == 4 * 20)
        await run.checkpoint()
        (tmp_path / "gate").write_text("60")
        await eventually(lambda: run.stats.results_out == 8 * 20)
        await asyncio.to_thread(cluster.remove_node, next(iter(cluster.worker_nodes)), allow_graceful=False)
        await eventually(lambda: "starting again from the last checkpoint" in caplog.text)
        (tmp_path / "gate").write_text("100")
        await run.wait()
    cluster.add_node(**NODE)

    assert run.stats.records_in == 4000
    assert_each_final_once(tmp_path)

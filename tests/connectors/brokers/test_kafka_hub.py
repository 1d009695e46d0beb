"""Many partitions through one client: its size, backpressure, groups, and partitions that appear."""

import json
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.connectors.brokers import kafka_hub, kafka_steward, kafka_topics
from streamcombine.model.protocols import Needs
from streamcombine.testing import ManualClock
from tests.connector_support import take
from tests.kafka_cluster import OFFSET_COMMIT, events, numbers, source_of
from tests.support import by_key, eventually, need, rows

pytestmark = pytest.mark.one_loop

FIELDS = {"key": "k", "value": "v"}
PLACEMENTS = pytest.mark.parametrize(
    "placed", [{}, {"executor": "process", "workers": 2}], ids=["inline", "process"]
)


@pytest.mark.parametrize("follow", [True, False])
async def test_200_partitions_take_few_threads_and_descriptors(cluster, follow):
    cluster.create("wide", partitions=200)
    for partition in range(200):
        cluster.send("wide", events(("a", partition, 0)), partition=partition)
    process, closed = need("psutil").Process(), []
    before, names = (process.num_threads(), process.num_fds()), threading.active_count()
    async with stc.stream(
        source_of(cluster, "wide", follow=follow), stc.Sum(), **FIELDS, sink=closed.extend
    ) as run:
        await run.catch_up()
        assert process.num_threads() - before[0] <= 12
        assert process.num_fds() - before[1] <= 40
    assert by_key(closed) == {"a": sum(range(200))}
    await eventually(lambda: threading.active_count() <= names)


async def test_a_reader_that_stalls_holds_up_only_its_own_partition(cluster, monkeypatch):
    monkeypatch.setattr(kafka_hub, "_LANE_WEIGHT", 20)
    monkeypatch.setattr(kafka_hub, "_ROUND_WEIGHT", 10)
    monkeypatch.setattr(kafka_hub, "_STEP_MESSAGES", 5)
    cluster.create("wide", partitions=2)
    cluster.send("wide", numbers(500))
    splits = await source_of(cluster, "wide").splits(Needs())
    with closing(splits[0].read(None)) as stalled, closing(splits[1].read(None)) as going:
        first, _ = take(stalled, 1)
        for start in (0, 100):
            cluster.send("wide", numbers(start, start + 100), partition=1)
            assert take(going, 100)[0] == list(range(start, start + 100))
        assert stalled._lane.held < 40
        assert first + take(stalled, 500 - len(first))[0] == list(range(500))


async def test_two_topics_keep_their_partitions_apart(cluster):
    cluster.send("in", numbers(3))
    cluster.send("out", numbers(10, 12))
    options = {"key": (), "value": lambda number: number}
    assert await stc.combine_by_key(
        source_of(cluster, ["in", "out"], follow=False), stc.Sum(), **options
    ) == {(): 24}


def committed(cluster, topic, partitions):
    settings = {"bootstrap.servers": cluster.servers, "group.id": "lag", **cluster.config}
    with closing(cluster.kafka.Consumer(settings)) as consumer:
        asked = [cluster.kafka.TopicPartition(topic, number) for number in range(partitions)]
        return [answer.offset for answer in consumer.committed(asked, 30)]


@PLACEMENTS
async def test_a_group_is_told_each_checkpoint_and_is_never_asked(cluster, tmp_path, placed):
    cluster.create("wide", partitions=2)
    cluster.send("wide", events(("a", 1, 0)) * 3, partition=1)
    source = source_of(cluster, "wide", group="lag")
    async with stc.stream(source, stc.Sum(), **FIELDS, **placed, checkpoint=tmp_path / "a") as run:
        await run.catch_up()
        assert committed(cluster, "wide", 2) == [0, 0]
        await run.checkpoint()
        assert committed(cluster, "wide", 2) == [0, 3]
        cluster.send("wide", events(("a", 1, 0)))
        await run.catch_up()
    assert committed(cluster, "wide", 2) == [1, 3]
    source = source_of(cluster, "wide", group="lag", follow=False)
    assert await stc.combine_by_key(source, stc.Sum(), **FIELDS, checkpoint=tmp_path / "b") == {"a": 4}


async def test_a_refused_commit_is_a_warning_and_a_group_needs_a_checkpoint(cluster, tmp_path, caplog):
    cluster.send("in", events(("a", 1, 0)))
    cluster.fail(OFFSET_COMMIT, *["GROUP_AUTHORIZATION_FAILED"] * 9)
    source = source_of(cluster, group="lag", follow=False)
    assert await stc.combine_by_key(source, stc.Sum(), **FIELDS, checkpoint=tmp_path) == {"a": 1}
    assert caplog.text.count("cannot commit offsets to the Kafka group 'lag'") == 1
    with pytest.raises(stc.OptionError, match="pass checkpoint="):
        await stc.combine_by_key(source, stc.Sum(), **FIELDS)


@pytest.fixture
def visible(cluster, monkeypatch):
    """The mock cannot add a partition, so the topic `wide` shows only as many as this list says."""
    cluster.create("wide", partitions=3)
    shown, count = [1], kafka_topics.partition_count
    monkeypatch.setattr(kafka_topics, "partition_count", lambda *arguments: min(count(*arguments), *shown))
    monkeypatch.setattr(kafka_steward, "_RECOUNT_SECONDS", 0.01)
    return shown


@PLACEMENTS
async def test_a_partition_that_appears_is_read_whole_during_a_run_or_between_two(
    cluster, visible, tmp_path, placed
):
    for partition in range(3):
        cluster.send("wide", events(("a", 10**partition, 0)), partition=partition)
    source, options = source_of(cluster, "wide", start="latest"), {"checkpoint": tmp_path, **FIELDS, **placed}
    async with stc.stream(source, stc.Sum(), **options) as run:
        visible[0] = 2
        while await run.get("a") != 10:
            await run.catch_up()
    visible[0] = 3
    async with stc.stream(source, stc.Sum(), **options) as run:
        await run.catch_up()
        assert await run.get("a") == 110


async def test_a_partition_that_appears_has_its_own_watermark(cluster, visible):
    closed, timing = [], {"timestamp": "t", "window": stc.Tumbling(10), "max_delay": 0}
    cluster.send("wide", events(("a", 1, 1)), partition=1)
    async with stc.stream(
        source_of(cluster, "wide"), stc.Sum(), **FIELDS, **timing, sink=closed.extend
    ) as run:
        visible[0] = 2
        await eventually(lambda: run.stats.records_in)
        cluster.send("wide", events(("a", 2, 2), ("a", 4, 50)))
        await run.catch_up()
        assert closed == []
        cluster.send("wide", events(("a", 8, 3), ("a", 0, 11)), partition=1)
        await run.catch_up()
        assert rows(closed) == [("a", 0, 10, 11)]


async def test_a_topic_that_is_deleted_ends_the_run(cluster, visible, monkeypatch):
    def deleted(*_):
        raise cluster.kafka.KafkaException(
            cluster.kafka.KafkaError(cluster.kafka.KafkaError.UNKNOWN_TOPIC_OR_PART)
        )

    with pytest.raises(stc.ConnectorError, match="'wide' was deleted"):
        async with stc.stream(source_of(cluster, "wide"), stc.Sum(), **FIELDS) as run:
            monkeypatch.setattr(kafka_topics, "partition_count", deleted)
            await run.wait()


async def test_latest_is_pinned_by_the_first_checkpoint(cluster, tmp_path):
    with pytest.raises(KeyError):
        async with stc.stream(source_of(cluster, start="latest"), stc.Sum(), **FIELDS, checkpoint=tmp_path):
            raise KeyError
    cluster.send("in", [json.dumps({"k": "a", "v": 1})])
    async with stc.stream(
        source_of(cluster, start="latest"), stc.Sum(), **FIELDS, checkpoint=tmp_path
    ) as run:
        await run.catch_up()
        assert await run.get("a") == 1


@PLACEMENTS
async def test_a_partition_that_waits_its_turn_is_not_idle(cluster, tmp_path, placed):
    def decode(message):
        while not (tmp_path / "open").exists():
            (tmp_path / "waiting").touch()
            time.sleep(0.01)
        return json.loads(message.value())

    cluster.create("wide", partitions=4)
    for partition in range(3):
        cluster.send("wide", events(("a", 1, 0), ("a", 1, 100)), partition=partition)
    timing = {"timestamp": "t", "window": stc.Tumbling(10), "max_delay": 0, "idle_timeout": 5}
    clock, closed, source = ManualClock(), [], source_of(cluster, "wide", decode=decode)
    async with stc.stream(
        source, stc.Sum(), clock=clock, sink=closed.extend, **FIELDS, **timing, **placed
    ) as run:
        await eventually((tmp_path / "waiting").exists)
        await clock.advance(60)
        (tmp_path / "open").touch()
        await run.catch_up()
        while not closed:  # the empty partition does fall idle
            await clock.advance(1)
    assert (rows(closed)[0], run.stats.late) == (("a", 0, 10, 3), 0)


async def test_partitions_that_are_read_one_after_another_get_past_a_full_hub(cluster, monkeypatch):
    monkeypatch.setattr(kafka_hub, "_HUB_WEIGHT", 100)
    cluster.create("wide", partitions=4)
    for partition in range(4):
        cluster.send("wide", numbers(300), partition=partition)
    readers = [split.read(None) for split in await source_of(cluster, "wide", follow=False).splits(Needs())]
    assert [next(reader).records for reader in readers] == [[]] * 4
    for reader in reversed(readers):
        with closing(reader):
            assert take(reader, 300)[0] == list(range(300))


async def test_large_messages_come_in_small_batches(cluster, monkeypatch):
    monkeypatch.setattr(kafka_hub, "_ROUND_WEIGHT", 1000)
    cluster.send("in", [json.dumps("x" * 100_000)] * 20)
    (split,) = await source_of(cluster, follow=False).splits(Needs())
    sizes = [len(batch.records) for batch in split.read(None)]
    assert (sum(sizes), max(sizes) <= 4) == (20, True)


async def test_a_reader_that_is_dropped_lets_go_of_the_client(cluster):
    (split,) = await source_of(cluster).splits(Needs())
    next(split.read(None))
    await eventually(lambda: not kafka_hub._hubs)


async def test_a_source_that_wraps_the_splits_can_be_caught_up_with(cluster):
    class Wrapping:
        finite = False

        async def splits(self, needs):
            inner = await source_of(cluster).splits(needs)
            return [SimpleNamespace(name=split.name, read=split.read) for split in inner]

    cluster.send("in", events(("a", 1, 0)) * 3)
    async with stc.stream(Wrapping(), stc.Sum(), **FIELDS) as run:
        await run.catch_up()
        assert await run.get("a") == 3

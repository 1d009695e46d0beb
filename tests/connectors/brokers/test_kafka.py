"""The Kafka source and sink, against librdkafka's mock cluster."""

import asyncio
import json
import pickle
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import pytest

import streamcombine as stc
from benchmarks.mock_kafka import Cluster
from streamcombine.connectors import kafka_sink, kafka_source
from streamcombine.connectors.brokers import kafka_client, kafka_cursor, kafka_hub, kafka_messages
from streamcombine.connectors.brokers import kafka_source as source_module
from streamcombine.errors import ConnectorError, OptionError, RecordError
from streamcombine.model.protocols import Needs
from tests.connector_support import Rows, opened, read_all, take
from tests.kafka_cluster import FETCH, FIND_COORDINATOR, LIST_OFFSETS, events, numbers, source_of
from tests.read_support import without_scanner
from tests.support import PATIENCE_SECONDS, doc_blocks, need, rows, run_example, windows_of

pytestmark = pytest.mark.once

TENS = {"key": "k", "value": "v", "timestamp": "t", "window": stc.Tumbling(10), "max_delay": 0}


def sink_of(cluster, **config):
    return kafka_sink("out", servers=cluster.servers, config=cluster.config | config)


async def split_of(cluster, topic="in", **options):
    (split,) = await source_of(cluster, topic, **options).splits(Needs())
    return split


async def test_each_partition_is_a_split_that_can_travel(cluster):
    cluster.create("wide", partitions=2)
    cluster.send("wide", numbers(3), partition=1)
    splits = await source_of(cluster, ["wide", "in"], follow=False).splits(Needs())
    assert [split.name for split in splits] == ["kafka:wide[0]", "kafka:wide[1]", "kafka:in[0]"]
    assert [read_all(pickle.loads(pickle.dumps(split))) for split in splits] == [[], [0, 1, 2], []]


async def test_every_position_replays_the_rest(cluster, monkeypatch):
    monkeypatch.setattr(kafka_hub, "_ROUND_WEIGHT", 4)
    monkeypatch.setattr(kafka_hub, "_STEP_MESSAGES", 2)
    cluster.send("in", numbers(10))
    split = await split_of(cluster, follow=False)
    cluster.send("in", ["99"])
    batches, seen = list(split.read(None)), 0
    assert (batches[0].records, batches[0].position) == ([], 0)
    for batch in batches:
        seen += len(batch.records)
        assert read_all(split, batch.position) == list(range(seen, 10))
    assert seen == 10


async def test_latest_skips_only_what_was_there_at_the_start(cluster):
    cluster.send("in", numbers(3))
    split = await split_of(cluster, start="latest")
    cluster.send("in", numbers(3, 5))
    with closing(split.read(None)) as batches:
        assert take(batches, 2)[0] == [3, 4]


async def test_decode_sees_the_whole_message(cluster):
    cluster.send("in", [b"\x07"], key="a", timestamp=1500)
    split = await split_of(cluster, follow=False, decode=lambda m: (m.key(), m.value()[0], m.timestamp()[1]))
    assert read_all(split) == [(b"a", 7, 1500)]


async def test_messages_lost_to_retention_are_an_error(cluster):
    for _ in range(12):  # the mock keeps 5 MB
        cluster.send("in", [json.dumps("x" * 600_000)])
    split = await split_of(cluster, follow=False)
    assert 0 < len(read_all(split)) < 12
    with pytest.raises(ConnectorError, match=r"kafka:in\[0\] no longer has the messages from offset 1"):
        read_all(split, 1)


@pytest.mark.parametrize("follow", [True, False])
async def test_a_position_past_the_end_is_an_error(cluster, follow):
    with pytest.raises(ConnectorError, match="made anew"):
        take((await split_of(cluster, follow=follow)).read(50), 1)


async def test_for_a_split_that_another_source_passes_on_an_added_partition_is_an_error(cluster, monkeypatch):
    monkeypatch.setattr(source_module, "_RECOUNT_SECONDS", 0)
    cluster.create("wide", partitions=2)
    split, _ = await source_of(cluster, "wide").splits(Needs())
    with closing(split.read(None)) as batches:
        assert len(list(islice(batches, 3))) == 3
    split.reading._counts["wide"] = 1  # the mock cannot add a partition
    with pytest.raises(ConnectorError, match=r'grown from 1 to 2.*start="earliest"'):
        take(split.read(None), 1)


@pytest.mark.slow
async def test_the_source_survives_a_lost_connection(cluster):
    cluster.send("in", numbers(3))
    heard = []
    with closing((await split_of(cluster, config={"error_cb": heard.append})).read(None)) as batches:
        assert take(batches, 3)[0] == [0, 1, 2]
        cluster.go_down()
        assert [batch.records for batch in islice(batches, 5)] == [[]] * 5
        cluster.come_up()
        cluster.send("in", numbers(3, 5))
        assert take(batches, 2)[0] == [3, 4]
    assert heard


async def test_the_source_stops_promptly_while_the_broker_is_down(cluster):
    cluster.send("in", ["1"])
    with closing((await split_of(cluster)).read(None)) as batches:
        take(batches, 1)
        cluster.go_down()
        next(batches)
        began = time.monotonic()
    assert time.monotonic() - began < 5


@pytest.mark.slow
async def test_the_sink_survives_a_lost_connection(cluster):
    async with opened(sink_of(cluster, **{"queue.buffering.max.messages": 2})) as sink:
        await sink.write(Rows(key=["a"], value=[0]))
        await sink.commit()
        cluster.go_down()
        write = asyncio.create_task(sink.write(Rows(key=[*"bcde"], value=[1, 2, 3, 4])))
        assert not (await asyncio.wait([write], timeout=0.3))[0]
        cluster.come_up()
        await write
        assert await sink.commit() is not None
        split = await split_of(
            cluster, "out", follow=False, decode=lambda m: (m.key(), json.loads(m.value()))
        )
        assert read_all(split) == [(k.encode(), {"key": k, "value": n}) for n, k in enumerate("abcde")]


async def test_an_undelivered_result_fails_the_commit(cluster):
    async with opened(sink_of(cluster, **{"message.timeout.ms": 100})) as sink:
        cluster.go_down()
        await sink.write(Rows(key=["a"], value=[1]))
        with pytest.raises(ConnectorError, match=r"'out'.*timed out"):
            await sink.commit()


async def test_the_sink_closes_after_a_commit_that_was_stuck(cluster):
    async with asyncio.timeout(PATIENCE_SECONDS), opened(sink_of(cluster)) as sink:
        cluster.go_down()
        await sink.write(Rows(key=["a"], value=[1]))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sink.commit(), 0.2)


async def test_what_is_wrong_at_the_start_is_named(cluster, monkeypatch):
    with pytest.raises(ConnectorError, match=r"'absent'.*Unknown topic"):
        await split_of(cluster, "absent")
    with pytest.raises(OptionError, match=r"security\.protocol"):
        await split_of(cluster, config={"security.protocol": "rot13"})
    monkeypatch.setattr(kafka_client, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(ConnectorError, match=r"cannot reach Kafka.*(SSL|Disconnected|transport)"):
        await split_of(cluster, config={"security.protocol": "ssl"})
    cluster.go_down()
    with pytest.raises(ConnectorError, match=f"cannot reach Kafka at {cluster.servers}.*refused"):
        async with opened(sink_of(cluster)):
            pass


def test_bad_arguments_are_refused_and_secrets_are_not_shown(cluster):
    for options in [
        {"servers": ""},
        {"servers": ":9092"},
        {"start": "beginning"},
        {"decode": "json"},
        {"decode": asyncio.sleep},
        {"decode": partial(asyncio.sleep, 0)},
        {"config": {"oauth_cb": asyncio.sleep}},
        {"config": {"auto.offset.reset": "latest"}},
    ]:
        with pytest.raises(OptionError, match=next(iter(options))):
            kafka_source("in", **{"servers": cluster.servers} | options)
    for servers in ["ann:hunter2@host:9092", ["ann:hunter2@host", 1]]:
        with pytest.raises(OptionError, match=r"sasl\.password") as caught:
            kafka_sink("out", servers=servers)
        assert "hunter2" not in str(caught.value)
    secret = {"sasl.password": "hunter2"}
    assert "hunter2" not in repr([source_of(cluster, config=secret), sink_of(cluster, **secret)])


async def test_a_bad_message_is_located_or_handed_to_on_error(cluster):
    cluster.send("in", ['["a", 1]', "{", None, '["a", 2]'])
    with pytest.raises(RecordError, match=r"kafka:in\[0\], offset 1"):
        await stc.combine_by_key(source_of(cluster, follow=False), stc.Sum())
    bad = []
    totals = await stc.combine_by_key(
        source_of(cluster, follow=False), stc.Sum(), on_error=lambda record, _: bad.append(record)
    )
    assert (totals, bad) == ({"a": 3}, [b"{", None])


@pytest.mark.parametrize("placement", [{}, {"executor": "process", "workers": 2}], ids=["inline", "process"])
async def test_a_partition_that_is_behind_loses_nothing(cluster, placement):
    cluster.create("wide", partitions=2)
    cluster.send("wide", events(("a", 1, 100), ("a", 1, 200)), partition=0)
    cluster.send("wide", events(("a", 2, 1), ("a", 4, 101)), partition=1)
    found = await windows_of(source_of(cluster, "wide", follow=False), stc.Sum(), **TENS, **placement)
    assert found == [("a", 0, 10, 2), ("a", 100, 110, 5), ("a", 200, 210, 1)]


async def test_a_run_resumes_in_the_middle_of_a_window(cluster, tmp_path):
    found = []
    for arrivals in [[("a", 1, 1), ("a", 2, 11)], [("a", 4, 12), ("a", 8, 21)]]:
        cluster.send("in", events(*arrivals))
        async with stc.stream(source_of(cluster), stc.Sum(), checkpoint=tmp_path, **TENS) as run:
            found.append(await anext(run))
    assert rows(found) == [("a", 0, 10, 1), ("a", 10, 20, 6)]


@pytest.mark.parametrize("earlier", [[], [None]], ids=["first request", "second request"])
@pytest.mark.parametrize(
    "error",
    [
        "NOT_LEADER_FOR_PARTITION",
        "OFFSET_NOT_AVAILABLE",
        "REQUEST_TIMED_OUT",
        "UNKNOWN_TOPIC_OR_PART",
        "UNKNOWN",
    ],
)
async def test_a_failed_offset_request_is_asked_again(cluster, error, earlier):
    cluster.send("in", numbers(3))
    cluster.fail(LIST_OFFSETS, *earlier, error)
    assert read_all(await split_of(cluster, follow=False)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("errors", "reason"),
    [
        (["TOPIC_AUTHORIZATION_FAILED"], "authorization failed"),
        (["NOT_LEADER_FOR_PARTITION"] * 99, "Not leader"),
    ],
)
async def test_offsets_that_cannot_be_had_are_an_error(cluster, monkeypatch, errors, reason):
    monkeypatch.setattr(kafka_client, "_CONNECT_SECONDS", 1)
    cluster.fail(LIST_OFFSETS, *errors)
    with pytest.raises(ConnectorError, match=f"cannot read Kafka topic 'in'.*{reason}"):
        await split_of(cluster)


@pytest.mark.parametrize("error", ["REQUEST_TIMED_OUT", "NETWORK_EXCEPTION", "UNKNOWN"])
async def test_reading_goes_on_after_a_passing_error(cluster, caplog, error):
    cluster.send("in", numbers(3))
    split = await split_of(cluster, follow=False, config={"fetch.error.backoff.ms": 1})
    cluster.fail(FETCH, error, "NOT_LEADER_FOR_PARTITION", error)
    assert read_all(split) == [0, 1, 2]
    assert caplog.text.count("goes on after") == 1


async def test_rights_on_the_topic_are_needed_and_enough(cluster, caplog):
    cluster.send("in", numbers(3))
    cluster.fail(FIND_COORDINATOR, *["GROUP_AUTHORIZATION_FAILED"] * 99)
    with closing((await split_of(cluster)).read(None)) as batches:
        assert take(batches, 3)[0] == [0, 1, 2]
        assert not any(batch.records for batch in islice(batches, 12))  # the client asks once a second
        assert "goes on after" not in caplog.text
        cluster.fail(FETCH, "TOPIC_AUTHORIZATION_FAILED")
        with pytest.raises(ConnectorError, match=r"cannot read kafka:in\[0\].*authorization failed"):
            take(batches, 1)


async def test_a_forbidden_topic_is_refused_at_the_start(cluster):
    cluster.forbid("secret")
    with pytest.raises(ConnectorError, match=r"cannot read Kafka topic 'secret'.*authorization failed"):
        await split_of(cluster, "secret")
    with pytest.raises(ConnectorError, match=r"cannot write to Kafka topic 'secret'.*authorization failed"):
        async with opened(kafka_sink("secret", servers=cluster.servers, config=cluster.config)):
            pass


async def test_a_sink_warns_of_a_topic_that_is_not_there_yet(cluster, caplog):
    cluster.create("later", partitions=0)
    cluster.set_error("later", "UNKNOWN_TOPIC_OR_PART")
    async with opened(kafka_sink("later", servers=cluster.servers, config=cluster.config)):
        assert "there is no Kafka topic 'later' yet" in caplog.text


@pytest.mark.slow
async def test_a_token_is_fetched_before_the_first_request(cluster, monkeypatch):
    monkeypatch.setattr(kafka_client, "_CONNECT_SECONDS", 0.5)
    login = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"}
    login["oauth_cb"] = lambda _: ("token", time.time() + 3600)
    # The mock has no SASL. A client without a token would not get as far as finding that out.
    with pytest.raises(ConnectorError, match="SASL Handshake not supported"):
        await split_of(cluster, config=login)
    with pytest.raises(ConnectorError, match="SASL Handshake not supported"):
        async with opened(sink_of(cluster, **login)):
            pass


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize(
    ("came_by", "messages"), [*(("reading", n) for n in (1, 2, 3, 5)), ("latest", 5), ("a bare offset", 5)]
)
async def test_another_topic_of_the_same_name_is_an_error(cluster, came_by, messages, follow):
    cluster.send("in", numbers(3), timestamp=1000)
    split = await split_of(cluster, follow=False, start="latest" if came_by == "latest" else "earliest")
    position = list(split.read(3 if came_by == "a bare offset" else None))[-1].position
    with closing(Cluster()) as other:
        other.create("in")
        other.send("in", numbers(messages), timestamp=2000)
        split = await split_of(other, follow=follow)
        with pytest.raises(ConnectorError, match=r"made anew.*keep the old one"):
            take(split.read(position), 1)


async def test_a_finished_job_notices_another_topic(cluster, tmp_path):
    async def totals(of):
        return await stc.combine_by_key(source_of(of, follow=False), stc.Sum(), checkpoint=tmp_path)

    cluster.send("in", ['["a", 1]'])
    assert await totals(cluster) == await totals(cluster) == {"a": 1}
    with closing(Cluster()) as other:
        other.create("in")
        other.send("in", ['["a", 2]'])
        with pytest.raises(ConnectorError, match="is not the partition that the checkpoint had read"):
            await totals(other)


@pytest.mark.parametrize("offset", range(4))
async def test_a_bare_offset_of_format_1_resumes(cluster, offset):
    cluster.send("in", numbers(3))
    assert read_all(await split_of(cluster, follow=False), offset) == [0, 1, 2][offset:]


@pytest.mark.parametrize("trimmed_first", [True, False])
async def test_retention_may_take_all_that_was_read(cluster, trimmed_first):
    for _ in range(12):
        cluster.send("in", [json.dumps("x" * 600_000)])
    split = await split_of(cluster, follow=False)
    low = split.low
    split = split if trimmed_first else replace(split, low=0)
    assert len(read_all(split, [low, low - 1, 12345])) == 12 - low


class Event:
    """Stands for a message, or with no value for the end of the partition."""

    def __init__(self, kafka, offset, value=None):
        self.offset, self.value = lambda: offset, lambda: value
        self.key, self.timestamp = lambda: None, lambda: (1, 1000)
        self.error = lambda: None if value else kafka.KafkaError(kafka.KafkaError._PARTITION_EOF)


class GappedLog:
    """A fake consumer, for the mock writes no transaction markers and compacts nothing."""

    def __init__(self, values, low, high, batch):
        self.kafka, self.values, self.low, self.high = need("confluent_kafka"), values, low, high
        self.batch = batch

    def go_to(self, first):
        assert self.low <= first <= self.high, "out of range"
        self.queue = [Event(self.kafka, *pair) for pair in self.values.items() if pair[0] >= first]
        self.queue.append(Event(self.kafka, self.high))

    def fetch(self):
        taken, self.queue = self.queue[: self.batch], self.queue[self.batch :]
        return [each for each in taken if not each.error()], [each for each in taken if each.error()]

    def read(self, position, end):
        cursor = kafka_cursor.PartitionCursor(self.go_to, "log", end, None)
        cursor.seek(position, self.low)
        values = [message.value() for _ in range(5) for message in cursor.take(*self.fetch())]
        assert cursor.at_end == (end is not None)
        return values, cursor.position


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize("end", [None, 3])
def test_a_position_passes_the_markers_that_end_a_partition(end, batch):
    values, position = GappedLog({0: b"a", 1: b"b"}, 0, 3, batch).read(0, end)
    assert values == [b"a", b"b"]
    for kept, low in [({0: b"a", 1: b"b"}, 0), ({0: b"a"}, 0), ({}, 3)]:  # whole, compacted, expired
        assert GappedLog(kept | {3: b"c"}, low, 5, batch).read(position, end and 5)[0] == [b"c"]


async def test_quoted_numbers_are_summed_and_warned_of_when_compared(cluster, caplog):
    cluster.create("wide", partitions=2)
    for partition, size in enumerate(["900", "131072"]):
        row = {"k": "007", "bytes": size, "most": size, "day": "2024-01-05"}
        cluster.send("wide", [json.dumps(row), json.dumps(row | {"bytes": 0.5}), "[]"], partition=partition)
    combiner = stc.Multi(
        total=stc.Sum("bytes"), top=stc.Max("bytes"), most=stc.Max("most"), day=stc.Max("day")
    )
    source = source_of(cluster, "wide", follow=False)
    found = await stc.combine_by_key(source, combiner, key="k", on_error=lambda *_: None)
    assert found == {"007": {"total": 131973, "top": 131072, "most": "900", "day": "2024-01-05"}}
    (warning,) = [message for message in caplog.messages if "Kafka field" in message]
    assert "'most'" in warning and "compare as text" in warning and "decode=" in warning


async def test_quoted_text_that_is_no_number_is_located(cluster):
    cluster.send("in", events(("a", "1", 0), ("a", "ten", 0)))
    with pytest.raises(RecordError, match="offset 1"):
        await stc.combine_by_key(source_of(cluster, follow=False), stc.Sum("v"), key="k")


async def test_the_documented_example(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster.create("requests")
    cluster.create("latency")
    cluster.send("requests", [json.dumps({"route": "/", "ms": ms, "at": 1}) for ms in (10, 30)])
    cluster.send("requests", [json.dumps({"route": "/", "ms": 0, "at": 100})])
    (code,) = doc_blocks("docs/brokers.md", run_by="tests/connectors/brokers/test_kafka.py")
    example = asyncio.create_task(run_example(code, {"SERVERS": cluster.servers, "SECURITY": cluster.config}))
    try:
        with closing((await split_of(cluster, "latency")).read(None)) as batches:
            (row,), _ = await asyncio.to_thread(take, batches, 1)
    finally:
        example.cancel()
        with pytest.raises(asyncio.CancelledError):
            await example
    assert (row["route"], row["n"], row["mean_ms"]) == ("/", 2, 20)


async def test_catch_up_reaches_the_end_that_each_partition_had(cluster):
    cluster.create("wide", partitions=2)
    async with stc.stream(source_of(cluster, "wide"), stc.Sum("v"), key="k") as run:
        await run.catch_up()
        for total in (500, 1000):
            cluster.send("wide", events(("a", 1, 0)) * 500, partition=1)
            await run.catch_up()
            assert [result.value for result in await run.snapshot()] == [total]


@pytest.mark.parametrize(
    "odd",
    [
        [],
        ['{"k": "a", "v": "2"}', '{"k": "a", "v": "NA"}', '{"k": "a"}', "oops", " "],
        [""],
        [None],
        ['{"k": "a",\n"v": 1}'],
    ],
)
@pytest.mark.parametrize("end", ["", "\n"])
async def test_the_scanner_reads_messages_as_the_decoder_does(cluster, monkeypatch, odd, end):
    good = [message + end for message in events(("é", 1.5, 0), ("a", 2, 0)) * 100]
    cluster.send("in", good + odd + good)
    decodings = []
    monkeypatch.setattr(kafka_messages, "decoded", partial(counted, kafka_messages.decoded, decodings))

    async def outcome():
        errors = []
        options = {"key": "k", "on_error": lambda record, error: errors.append((record, str(error)))}
        return await stc.combine_by_key(source_of(cluster, follow=False), stc.Sum("v"), **options), errors

    scanned = await outcome()
    assert odd or stc.BACKEND == "python" or sum(decodings) < len(good)
    without_scanner(monkeypatch)
    assert scanned == await outcome()


def counted(function, counts, messages, *arguments):
    counts.append(len(messages))
    return function(messages, *arguments)

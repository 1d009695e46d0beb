"""Kafka in and out, on confluent-kafka, which reconnects by itself.

Each partition is assigned to a consumer of its own. Its position is the next offset, and is kept in
the checkpoint, not in a consumer group.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from time import monotonic
from typing import Any

from streamcombine.connectors.blocking_sink import BlockingSink
from streamcombine.connectors.brokers import (
    WAIT_SECONDS,
    Start,
    check_reading,
    checked_config,
    checked_names,
    decoded,
)
from streamcombine.connectors.cells import as_text
from streamcombine.connectors.row_formats import json_lines, utf8
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Batch, Needs, Results, Sink, Source, Split

_log = logging.getLogger("streamcombine.kafka")

_CONNECT_SECONDS = 15.0
_RECOUNT_SECONDS = 60.0
_BATCH_MESSAGES = 4096

_RESERVED = {"bootstrap.servers": "pass servers="}
_RESERVED_IN_SOURCE = _RESERVED | {
    "auto.offset.reset": "pass start=",
    "enable.auto.commit": "offsets are kept in the checkpoint",
    "enable.partition.eof": "pass follow=",
}
_CONSUMER_DEFAULTS = {
    "group.id": "streamcombine",  # the client insists on one, though the group is never joined
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "fetch.queue.backoff.ms": 10,  # by default, a full queue stops fetching for a second
    "queued.max.messages.kbytes": 8192,
}


def kafka_source(
    topics: str | Iterable[str],
    *,
    servers: str | Iterable[str],
    start: Start = "earliest",
    follow: bool = True,
    decode: Callable[[Any], Any] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Source:
    """Reads every partition of `topics`. A record is a message's value as JSON, or `decode(message)`.

    `start` applies where no checkpoint has a position. `follow=False` stops at the end that each
    partition had when the run began. `config` holds librdkafka's own settings.
    """
    check_reading(start, decode)
    settings = _CONSUMER_DEFAULTS | _settings(servers, config, _RESERVED_IN_SOURCE)
    settings["enable.partition.eof"] = not follow
    return _Topics(checked_names("topics", topics), settings, start, not follow, decode)


def kafka_sink(topic: str, *, servers: str | Iterable[str], config: Mapping[str, Any] | None = None) -> Sink:
    """Sends each final result at least once, as a JSON object under the result's key."""
    if not isinstance(topic, str) or not topic:
        raise OptionError(f"topic must be a name, not {topic!r:.80}")
    return _KafkaSink(topic, {"enable.idempotence": True} | _settings(servers, config, _RESERVED))


def _library() -> Any:
    return require("confluent_kafka", "kafka", "Kafka")


def _settings(
    servers: str | Iterable[str], config: Mapping[str, Any] | None, reserved: Mapping[str, str]
) -> dict[str, Any]:
    _library()
    addresses = ",".join(checked_names("servers", servers))
    if any(not address.strip().partition(":")[0] for address in addresses.split(",")):
        raise OptionError(f'each of servers must name its host, as in "host:9092"; got {addresses!r:.200}')
    return checked_config(config, reserved) | {"bootstrap.servers": addresses}


def _connect(kind: Any, settings: dict[str, Any], troubles: list[str] | None = None) -> Any:
    """A client that logs through `logging`, and adds its reasons for failing to `troubles`."""

    def on_error(error: Any) -> None:
        if troubles is not None and error.code() != error._ALL_BROKERS_DOWN:
            troubles[:] = [error.str()]
        if "error_cb" in settings:
            settings["error_cb"](error)

    try:
        return kind({"logger": _log} | settings | {"error_cb": on_error})
    except _library().KafkaException as error:
        raise OptionError(f"Kafka's client refuses its config: {error.args[0].str()}") from error


def _unreachable(client: Any, settings: dict[str, Any], troubles: list[str], error: Exception) -> Exception:
    client.poll(0)  # delivers the reasons
    reason = troubles[-1] if troubles else error.args[0].str()
    return ConnectorError(f"cannot reach Kafka at {settings['bootstrap.servers']}: {reason}")


@dataclass(frozen=True)
class _Topics:
    topics: tuple[str, ...]
    settings: dict[str, Any] = field(repr=False)
    start: Start
    finite: bool
    decode: Callable[[Any], Any] | None

    async def splits(self, needs: Needs) -> Sequence[Split]:
        return await asyncio.to_thread(self._partitions)

    def _partitions(self) -> list[Split]:
        kafka, troubles = _library(), list[str]()
        with closing(_connect(kafka.Consumer, self.settings, troubles)) as consumer:
            try:
                return [split for topic in self.topics for split in self._partitions_of(topic, consumer)]
            except kafka.KafkaException as error:
                raise _unreachable(consumer, self.settings, troubles, error) from error

    def _partitions_of(self, topic: str, consumer: Any) -> Iterator[Split]:
        described = consumer.list_topics(topic, _CONNECT_SECONDS).topics[topic]
        if described.error:
            raise ConnectorError(f"cannot read Kafka topic {topic!r}: {described.error.str()}")
        for number in sorted(described.partitions):
            partition = _library().TopicPartition(topic, number)
            low, high = consumer.get_watermark_offsets(partition, _CONNECT_SECONDS)
            first = low if self.start == "earliest" else high
            yield _Partition(self, topic, number, len(described.partitions), first, high)


@dataclass(frozen=True)
class _Partition:
    source: _Topics
    topic: str
    number: int
    partitions: int
    first: int
    end: int

    @property
    def name(self) -> str:
        return f"kafka:{self.topic}[{self.number}]"

    def read(self, position: Any) -> Iterator[Batch]:
        kafka, finite = _library(), self.source.finite
        offset = self.first if position is None else position
        if offset > self.end and finite:
            raise self._gone(offset)
        yield Batch([], offset)
        decode = self.source.decode or partial(_json_value, require("msgspec.json", "kafka", "Kafka").decode)
        with closing(_connect(kafka.Consumer, self.source.settings)) as consumer:
            consumer.assign([kafka.TopicPartition(self.topic, self.number, offset)])
            counted_at, at_end = monotonic(), False
            while not (finite and (at_end or offset >= self.end)):
                messages, at_end = self._fetch(consumer, offset)
                offset = messages[-1].offset() + 1 if messages else offset
                records = decoded(messages, decode, methodcaller("value"))
                offsets = list(map(kafka.Message.offset, messages))
                yield Batch(records, offset, partial(self._locate, offsets))
                if self.number == 0 and not finite and monotonic() - counted_at > _RECOUNT_SECONDS:
                    self._check_partition_count(consumer)
                    counted_at = monotonic()

    def _fetch(self, consumer: Any, offset: int) -> tuple[list[Any], bool]:
        """The next messages, and whether they are the last of a source that is not followed."""
        # Asking for a whole batch with a timeout would make a lone message wait for all of it.
        messages = consumer.consume(1, WAIT_SECONDS)
        messages += consumer.consume(_BATCH_MESSAGES - 1, 0)
        errors = list(filter(None, map(_library().Message.error, messages)))
        for error in errors:
            if error.code() in (error._AUTO_OFFSET_RESET, error.OFFSET_OUT_OF_RANGE):
                raise self._gone(offset)
            if not error.retriable() and error.code() not in (error._PARTITION_EOF, error._TRANSPORT):
                raise ConnectorError(f"cannot read {self.name}: {error.str()}")
        if errors:
            messages = [message for message in messages if not message.error()]
        if self.source.finite and messages and messages[-1].offset() >= self.end:
            return [message for message in messages if message.offset() < self.end], True
        # The last offsets may hold transaction markers, which are never delivered.
        return messages, any(error.code() == error._PARTITION_EOF for error in errors)

    def _gone(self, offset: int) -> ConnectorError:
        return ConnectorError(
            f"{self.name} no longer has the messages from offset {offset}: retention removed them before "
            "they were read, or the topic was made anew; start again without the old checkpoint"
        )

    def _locate(self, offsets: list[int], index: int) -> str:
        return f"{self.name}, offset {offsets[index]}"

    def _check_partition_count(self, consumer: Any) -> None:
        try:
            count = len(consumer.list_topics(self.topic, 1).topics[self.topic].partitions)
        except _library().KafkaException:
            return  # the connection is down, and the next count will tell
        if count > self.partitions:
            raise ConnectorError(
                f"Kafka topic {self.topic!r} has grown from {self.partitions} to {count} partitions; "
                "start the run again to read them all"
            )


def _json_value(parse: Callable[[bytes], Any], message: Any) -> Any:
    value = message.value()
    if value is None:
        raise ValueError("the message has no value; pass decode= to read tombstones")
    return parse(value)


class _KafkaSink(BlockingSink):
    def __init__(self, topic: str, settings: dict[str, Any]) -> None:
        super().__init__(f"Kafka topic {topic!r}")
        self._topic = topic
        self._settings = settings
        self._producer: Any = None
        self._failures: list[str] = []

    def _open(self, columns: list[str], position: Any) -> None:
        kafka, troubles = _library(), list[str]()
        self._failures.clear()
        reporting = {"on_delivery": self._on_delivery, "delivery.report.only.error": True}
        self._producer = _connect(kafka.Producer, self._settings | reporting, troubles)
        try:
            self._producer.list_topics(self._topic, _CONNECT_SECONDS)
        except kafka.KafkaException as error:
            raise _unreachable(self._producer, self._settings, troubles, error) from error

    def _on_delivery(self, error: Any, message: Any) -> None:
        if error and not self._failures:
            self._failures.append(error.str())

    def _write(self, results: Results) -> None:
        for result, row in zip(results, json_lines(results.columns()).splitlines(), strict=True):
            key = utf8(as_text(result.key))
            while not self._enqueue(key, row):
                self._serve(WAIT_SECONDS)
        self._serve(0)

    def _enqueue(self, key: bytes, row: bytes) -> bool:
        try:
            self._producer.produce(self._topic, row, key)
        except BufferError:
            return False
        return True

    def _serve(self, seconds: float) -> int:
        """Wait for deliveries, and give the number of messages that still lack one."""
        waiting: int = self._producer.flush(seconds)
        if self._failures:
            raise ConnectorError(f"cannot write to {self._name}: {self._failures[0]}")
        if waiting and seconds and self._closing.is_set():
            raise ConnectorError(f"the sink to {self._name} was closed with {waiting} messages undelivered")
        return waiting

    def _commit(self) -> Any:
        while self._serve(WAIT_SECONDS):
            pass
        return {"topic": self._topic}

    def _close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None and producer.flush(1):
            producer.purge()

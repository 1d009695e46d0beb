"""Kafka as a source. Each partition has a consumer of its own, and its position is in the checkpoint."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from time import monotonic
from typing import Any

from streamcombine.connectors.brokers.arguments import Start, check_reading, checked_names
from streamcombine.connectors.brokers.kafka_client import KafkaConnection, client_settings, library, log
from streamcombine.connectors.brokers.kafka_cursor import PartitionCursor
from streamcombine.connectors.brokers.records import NumberFields, decoded
from streamcombine.connectors.brokers.scanning import MessageScanner
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch, Needs, Source, Split
from streamcombine.plan.sources import ScanningSource
from streamcombine.runtime.threads import on_thread

_RECOUNT_SECONDS = 60.0
_RECOGNIZE_SECONDS = 3.0

_RESERVED = {
    "auto.offset.reset": "pass start=",
    "enable.auto.commit": "offsets are kept in the checkpoint",
    "enable.partition.eof": "pass follow=",
}
_CONSUMER_DEFAULTS = {
    "group.id": "streamcombine",  # the client insists on one, though the group is never joined
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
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
    """Reads every partition of `topics`.

    Args:
        topics: A name or a list of names.
        servers: `"host:port"`, several joined by commas, or a list.
        start: `"earliest"` or `"latest"`: where to begin if no checkpoint has a position.
        follow: `False` stops at the end that each partition had when the run began.
        decode: A plain function from a `confluent_kafka.Message` to a record. By default, a record is
            the message's value as JSON.
        config: librdkafka's own settings, such as those for TLS and SASL.

    Returns:
        A source that connects when the run starts.

    Example:
        >>> kafka_source("requests", servers="broker1:9092", follow=False).finite
        True
    """
    check_reading(start, decode)
    settings = _CONSUMER_DEFAULTS | client_settings(servers, config, _RESERVED)
    return _KafkaSource(checked_names("topics", topics), settings, start, not follow, decode)


@dataclass(frozen=True)
class _KafkaSource(ScanningSource):
    topics: tuple[str, ...]
    settings: dict[str, Any] = field(repr=False)
    start: Start
    finite: bool
    decode: Callable[[Any], Any] | None

    async def splits(self, needs: Needs) -> Sequence[Split]:
        return await on_thread(self._partitions, needs)

    def _partitions(self, needs: Needs) -> list[Split]:
        connection, warn = KafkaConnection(library().Consumer, self.settings), WarnOnce(log)
        fields, splits = NumberFields(needs, "Kafka", warn), list[Split]()
        with closing(connection.client) as consumer:
            for topic in self.topics:
                spans = connection.ask(f"read Kafka topic {topic!r}", partial(_spans, consumer, topic))
                for number, (low, high) in enumerate(spans):
                    splits.append(
                        _KafkaSplit(self, topic, number, len(spans), low, high, needs, fields, warn)
                    )
        return splits


def _spans(consumer: Any, topic: str, seconds: float) -> list[tuple[int, int]]:
    """The first offset and the end of each partition."""
    kafka = library()
    described = consumer.list_topics(topic, seconds).topics[topic]
    if described.error:
        raise kafka.KafkaException(described.error)
    offset = partial(_offset, consumer, topic, seconds=seconds)
    numbers = range(len(described.partitions))
    return [(offset(number, kafka.OFFSET_BEGINNING), offset(number, kafka.OFFSET_END)) for number in numbers]


def _offset(consumer: Any, topic: str, number: int, which: int, seconds: float) -> int:
    """If one of its two requests fails, `get_watermark_offsets` gives the other's answer twice."""
    kafka = library()
    try:
        (answer,) = consumer.offsets_for_times([kafka.TopicPartition(topic, number, which)], seconds)
    except kafka.KafkaException as failure:
        error = failure.args[0]
        # The topic exists, so a broker that does not know the partition has yet to hear of it.
        if error.code() not in (error.UNKNOWN_TOPIC_OR_PART, error._UNKNOWN_PARTITION):
            raise
    else:
        if answer.error:
            raise kafka.KafkaException(answer.error)
        if answer.offset >= 0:
            return int(answer.offset)
    raise kafka.KafkaException(kafka.KafkaError(kafka.KafkaError.LEADER_NOT_AVAILABLE))


@dataclass(frozen=True)
class _KafkaSplit:
    source: _KafkaSource
    topic: str
    number: int
    partitions: int
    low: int  # the partition's first offset when the run began
    end: int  # and the offset after its last message then
    needs: Needs
    fields: NumberFields
    warn: WarnOnce

    @property
    def name(self) -> str:
        return f"kafka:{self.topic}[{self.number}]"

    def read(self, position: Any) -> Iterator[Batch]:
        finite, resumes = self.source.finite, position is not None
        if not resumes:
            position = self.low if self.source.start == "earliest" else self.end
        with closing(KafkaConnection(library().Consumer, self.source.settings).client) as consumer:
            end = self.end if finite else None
            cursor = PartitionCursor(consumer, self.name, self.topic, self.number, end, self.warn)
            cursor.seek(position, self.low)
            # Check that this is the same partition before the first batch, which is all that a finished
            # job reads when it is run again.
            messages, began = [], monotonic()
            while resumes and cursor.looks_back and monotonic() - began < _RECOGNIZE_SECONDS:
                messages = cursor.fetch()
            yield Batch([], position)
            counted_at, scanner = monotonic(), MessageScanner(self.needs, self.fields)
            while True:
                offsets = list(map(library().Message.offset, messages))
                yield Batch(self._records(messages, scanner), cursor.position, partial(self._locate, offsets))
                if cursor.at_end:
                    return
                if self.number == 0 and not finite and monotonic() - counted_at > _RECOUNT_SECONDS:
                    self._check_topic(consumer)
                    counted_at = monotonic()
                messages = cursor.fetch()

    def end_reached(self) -> Callable[[Any], bool]:
        """Whether a position is at or past where the partition ends now."""
        connection = KafkaConnection(library().Consumer, self.source.settings)
        with closing(connection.client) as consumer:
            ask = partial(_offset, consumer, self.topic, self.number, library().OFFSET_END)
            end = connection.ask(f"read Kafka topic {self.topic!r}", ask)
        return lambda position: (position if isinstance(position, int) else position[0]) >= end

    def _records(self, messages: list[Any], scanner: MessageScanner) -> Any:
        if self.source.decode:
            return decoded(messages, self.source.decode, methodcaller("value"))
        values = list(map(library().Message.value, messages))
        return scanner.records(values, lambda start, stop: self._from_json(values[start:stop]))

    def _from_json(self, values: list[Any]) -> list[Any]:
        from msgspec.json import decode

        records = decoded(values, partial(_json_value, decode), lambda value: value)
        self.fields.unquote(records)
        return records

    def _locate(self, offsets: list[int], index: int) -> str:
        return f"{self.name}, offset {offsets[index]}"

    def _check_topic(self, consumer: Any) -> None:
        try:
            described = consumer.list_topics(self.topic, 1).topics[self.topic]
        except library().KafkaException:
            return  # the connection is down, and the next count will tell
        if described.error and described.error.code() == described.error.UNKNOWN_TOPIC_OR_PART:
            raise ConnectorError(f"Kafka topic {self.topic!r} was deleted while the run was reading it")
        if (count := len(described.partitions)) > self.partitions:
            raise ConnectorError(
                f"Kafka topic {self.topic!r} has grown from {self.partitions} to {count} partitions; "
                'run again with start="earliest", which reads the new ones whole while a checkpoint '
                "keeps the place in the others"
            )


def _json_value(parse: Callable[[bytes], Any], value: bytes | None) -> Any:
    if value is None:
        raise ValueError("the message has no value; pass decode= to read tombstones")
    return parse(value)

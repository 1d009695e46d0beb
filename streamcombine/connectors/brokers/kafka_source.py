"""Kafka as a source. Each partition is a split, and its position is in the checkpoint."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from streamcombine.connectors.brokers import kafka_topics
from streamcombine.connectors.brokers.arguments import Start, check_reading, checked_names
from streamcombine.connectors.brokers.kafka_client import KafkaConnection, client_settings, library, log
from streamcombine.connectors.brokers.kafka_cursor import offset_of
from streamcombine.connectors.brokers.kafka_hub import Gathering, Hub
from streamcombine.connectors.brokers.kafka_lane import Lane, LaneReader
from streamcombine.connectors.brokers.kafka_messages import MessageGathering
from streamcombine.connectors.brokers.kafka_steward import KafkaSteward
from streamcombine.connectors.brokers.records import NumberFields
from streamcombine.connectors.brokers.scanning import MessageScanner
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Needs, Source, Split
from streamcombine.plan.sources import ScanningSource, Steward, StewardedSource
from streamcombine.runtime.threads import on_thread

_RECOUNT_SECONDS = 60.0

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
    "queued.max.messages.kbytes": 32_768,
}


def kafka_source(
    topics: str | Iterable[str],
    *,
    servers: str | Iterable[str],
    start: Start = "earliest",
    follow: bool = True,
    group: str | None = None,
    decode: Callable[[Any], Any] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Source:
    """Reads every partition of `topics`.

    Args:
        topics: A name or a list of names.
        servers: `"host:port"`, several joined by commas, or a list.
        start: `"earliest"` or `"latest"`: where to begin if no checkpoint has a position.
        follow: `False` stops at the end that each partition had when the run began.
        group: A consumer group to commit offsets to after each checkpoint, for tools that show lag. It is
            never joined or read.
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
    if group is not None and not (isinstance(group, str) and group):
        raise OptionError(f"group must be the name of a consumer group, not {group!r:.80}")
    reserved = _RESERVED | ({"group.id": "group= names it"} if group else {})
    # A fetch that asks only for quiet partitions waits this long, and holds up the next for the others.
    wait = {"fetch.wait.max.ms": 100 if follow else 10}
    settings = _CONSUMER_DEFAULTS | wait | client_settings(servers, config, reserved)
    settings |= {"group.id": group} if group else {}
    return _KafkaSource(checked_names("topics", topics), settings, start, not follow, decode, group)


@dataclass(frozen=True)
class _KafkaSource(ScanningSource, StewardedSource):
    topics: tuple[str, ...]
    settings: dict[str, Any] = field(repr=False)
    start: Start
    finite: bool
    decode: Callable[[Any], Any] | None
    group: str | None

    async def splits(self, needs: Needs) -> Sequence[Split]:
        return await on_thread(_KafkaReading(self, needs).first_splits)

    def steward(self, splits: Sequence[Any], saved: Collection[str] | None) -> Steward | None:
        if self.group is not None and saved is None:
            raise OptionError("group= is told the offsets of each checkpoint, so pass checkpoint= too")
        resumed_topics = {split.partition[0] for split in splits if split.name in (saved or ())}
        for split in splits:
            split.reading.has_steward = True
            if split.partition[0] in resumed_topics and split.name not in (saved or ()):
                split.first_position = split.low  # it appeared while the job was down
        return KafkaSteward(splits[0].reading, self.group, self.finite) if splits else None


class _KafkaReading:
    """A `HubReading`. It goes to a worker with its splits."""

    def __init__(self, source: _KafkaSource, needs: Needs) -> None:
        self.source, self.topics, self._needs = source, source.topics, needs
        self.token, self.warn = os.urandom(16).hex(), WarnOnce(log)
        self.partitions: dict[str, kafka_topics.Partition] = {}
        self.has_steward = False
        self._fields, self._counts = NumberFields(needs, "Kafka", self.warn), dict.fromkeys(self.topics, 0)
        self._counted_at: float | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.source.settings

    def first_splits(self) -> list[Split]:
        connection, splits = KafkaConnection(library().Consumer, self.settings), list[Split]()
        with closing(connection.client) as consumer:
            for topic in self.topics:

                def listed(seconds: float, topic: str = topic) -> list[Split]:
                    count = kafka_topics.partition_count(consumer, topic, seconds)
                    return self._splits_up_to(count, consumer, topic, self.source.start, seconds)

                splits += connection.ask(f"read Kafka topic {topic!r}", listed)
        return splits

    def added_splits(self, connection: KafkaConnection) -> list[Split]:
        """Each is read from its beginning. One whose offsets cannot be had yet is left for the next call."""
        splits: list[Split] = []
        for topic in self.topics:
            if not (count := kafka_topics.recount(connection.client, topic)):
                break  # or each topic would hold up the hub in turn
            if count > self._counts[topic]:
                with suppress(library().KafkaException):
                    splits += self._splits_up_to(count, connection.client, topic, "earliest", 2)
        return splits

    def _splits_up_to(
        self, count: int, consumer: Any, topic: str, start: Start, seconds: float
    ) -> list[Split]:
        kafka, added = library(), [(topic, number) for number in range(self._counts[topic], count)]
        lows = kafka_topics.offsets(consumer, added, kafka.OFFSET_BEGINNING, seconds)
        ends = kafka_topics.offsets(consumer, added, kafka.OFFSET_END, seconds)
        splits = [
            _KafkaSplit(self, partition, low, end, low if start == "earliest" else end)
            for partition, low, end in zip(added, lows, ends, strict=True)
        ]
        self._counts[topic] = count
        self.partitions |= {split.name: split.partition for split in splits}
        return list(splits)

    def check_topics(self, consumer: Any) -> None:
        """Raise if a topic has grown and there is no steward, as when a user's source wraps ours."""
        self._counted_at = self._counted_at or monotonic()
        if self.has_steward or self.source.finite or monotonic() - self._counted_at < _RECOUNT_SECONDS:
            return
        self._counted_at = monotonic()
        for topic, known in self._counts.items():
            if (count := kafka_topics.recount(consumer, topic)) > known:
                raise ConnectorError(
                    f"Kafka topic {topic!r} has grown from {known} to {count} partitions; "
                    'run again with start="earliest", which reads the new ones whole while a checkpoint '
                    "keeps the place in the others"
                )

    def gatherer(self) -> Callable[[str], Gathering]:
        return partial(
            MessageGathering, self.source.decode, MessageScanner(self._needs, self._fields), self._fields
        )


@dataclass
class _KafkaSplit:
    reading: _KafkaReading
    partition: kafka_topics.Partition
    low: int  # the partition's first offset when the run began
    end: int  # and the offset after its last message then
    first_position: int

    shares_client = True  # partitions are read side by side, even if they end

    @property
    def name(self) -> str:
        return "kafka:{}[{}]".format(*self.partition)

    def read(self, position: Any) -> LaneReader:
        start = self.first_position if position is None else position
        end = self.end if self.reading.source.finite else None
        lane = Lane(self.name, self.partition, start, self.low, end)
        # A user's own source may wrap this split and hide `ends_reached`, which leaves `catch_up` only lulls.
        return LaneReader(lane, partial(Hub.join, self.reading), gives_lulls=not self.reading.has_steward)

    @staticmethod
    def ends_reached(splits: Sequence["_KafkaSplit"]) -> list[Callable[[Any], bool]]:
        """For each, whether a position is at or past where its partition ends now."""
        connection = KafkaConnection(library().Consumer, splits[0].reading.settings)
        with closing(connection.client) as consumer:
            ask = partial(
                kafka_topics.offsets, consumer, [split.partition for split in splits], library().OFFSET_END
            )
            ends = connection.ask(f"read Kafka topic {splits[0].partition[0]!r}", ask)
        return [partial(_has_reached, end) for end in ends]


def _has_reached(end: int, position: Any) -> bool:
    return offset_of(position) >= end

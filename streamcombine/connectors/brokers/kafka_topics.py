"""What Kafka says of topics: their partitions, and where each begins and ends."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from streamcombine.connectors.brokers.kafka_client import library
from streamcombine.errors import ConnectorError

Partition: TypeAlias = tuple[str, int]  # its topic and number


def partition_count(consumer: Any, topic: str, seconds: float) -> int:
    described = consumer.list_topics(topic, seconds).topics[topic]
    if described.error:
        raise library().KafkaException(described.error)
    return len(described.partitions)


def recount(consumer: Any, topic: str) -> int:
    """For a topic that is being read. 0 if the connection is down, in which case a later count will tell."""
    try:
        return partition_count(consumer, topic, 1)
    except library().KafkaException as failure:
        if (error := failure.args[0]).code() == error.UNKNOWN_TOPIC_OR_PART:
            raise ConnectorError(f"Kafka topic {topic!r} was deleted while the run was reading it") from None
        return 0


def offsets(consumer: Any, partitions: Sequence[Partition], which: int, seconds: float) -> list[int]:
    """`which` is OFFSET_BEGINNING or OFFSET_END. They are asked for in one request to each broker.

    `get_watermark_offsets` is avoided: if one of its two requests fails, it gives the other's answer twice.
    """
    kafka = library()
    asked = [kafka.TopicPartition(topic, number, which) for topic, number in partitions]
    try:
        answers = consumer.offsets_for_times(asked, seconds) if asked else []
        for error in filter(None, (answer.error for answer in answers)):
            raise kafka.KafkaException(error)
    except kafka.KafkaException as failure:
        error = failure.args[0]
        # The topic exists, so a broker that does not know the partition has yet to hear of it.
        if error.code() not in (error.UNKNOWN_TOPIC_OR_PART, error._UNKNOWN_PARTITION):
            raise
    else:
        found = {(answer.topic, answer.partition): answer.offset for answer in answers}
        if min(found.values(), default=0) >= 0:
            return [found[partition] for partition in partitions]
    raise kafka.KafkaException(kafka.KafkaError(kafka.KafkaError.LEADER_NOT_AVAILABLE))

"""Kafka as a sink."""

from collections.abc import Iterable, Mapping
from typing import Any

from streamcombine.connectors.brokers.arguments import WAIT_SECONDS
from streamcombine.connectors.brokers.kafka_client import KafkaConnection, client_settings, library, log
from streamcombine.connectors.sinks.blocking import BlockingSink
from streamcombine.connectors.sinks.lines import json_lines, utf8
from streamcombine.connectors.sinks.values import as_text
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Results, Sink


def kafka_sink(topic: str, *, servers: str | Iterable[str], config: Mapping[str, Any] | None = None) -> Sink:
    """Sends each final result at least once, as a JSON object under the result's key.

    Args:
        topic: The topic's name.
        servers: `"host:port"`, several joined by commas, or a list.
        config: librdkafka's own settings, such as those for TLS and SASL.

    Returns:
        A sink to pass as `sink=`. It connects when the run starts.

    Example:
        >>> kafka_sink("latency", servers="broker1:9092")
        <sink to Kafka topic 'latency'>
    """
    if not isinstance(topic, str) or not topic:
        raise OptionError(f"topic must be a name, not {topic!r:.80}")
    return _KafkaSink(topic, {"enable.idempotence": True} | client_settings(servers, config, {}))


class _KafkaSink(BlockingSink):
    def __init__(self, topic: str, settings: dict[str, Any]) -> None:
        super().__init__(f"Kafka topic {topic!r}")
        self._topic = topic
        self._settings = settings
        self._producer: Any = None

    def open_output(self, columns: list[str], position: Any) -> None:
        self._failures: list[str] = []
        reporting = {"on_delivery": self._on_delivery, "delivery.report.only.error": True}
        connection = KafkaConnection(library().Producer, self._settings | reporting)
        self._producer = connection.client
        if connection.ask(f"write to {self.name}", self._topic_error):
            log.warning(
                "there is no %s yet; unless it is created before the first results, the run will fail",
                self.name,
            )

    def _topic_error(self, seconds: float) -> Any:
        """Raises every error but that of a missing topic, which the cluster may be about to create."""
        error = self._producer.list_topics(self._topic, seconds).topics[self._topic].error
        if error and error.code() != error.UNKNOWN_TOPIC_OR_PART:
            raise library().KafkaException(error)
        return error

    def _on_delivery(self, error: Any, message: Any) -> None:
        if error and not self._failures:
            self._failures.append(error.str())

    def write_output(self, results: Results) -> None:
        columns, aggregation = results.columns(), self.host.aggregation
        if aggregation is None or hasattr(results, "__iter__"):
            keys: Iterable[Any] = (result.key for result in results)
        elif aggregation.splits_key:  # the command's ranked rows have only columns
            keys = list(zip(*map(columns.__getitem__, aggregation.key_names), strict=True)) or [()] * len(
                results
            )
        else:
            keys = columns[aggregation.key_names[0]]
        for key, row in zip(map(utf8, map(as_text, keys)), json_lines(columns).splitlines(), strict=True):
            while not self._enqueue(key, row):
                self._flush(WAIT_SECONDS)
        self._flush(0)

    def _enqueue(self, key: bytes, row: bytes) -> bool:
        try:
            self._producer.produce(self._topic, row, key)
        except BufferError:
            return False
        return True

    def _flush(self, seconds: float) -> int:
        """Wait for deliveries, and give the number of messages that still lack one."""
        waiting: int = self._producer.flush(seconds)
        if self._failures:
            raise ConnectorError(f"cannot write to {self.name}: {self._failures[0]}")
        if waiting and seconds and self.closing.is_set():
            raise ConnectorError(f"the sink to {self.name} was closed with {waiting} messages undelivered")
        return waiting

    def commit_output(self) -> Any:
        while self._flush(WAIT_SECONDS):
            pass
        return {"topic": self._topic}

    def close_output(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None and producer.flush(1):
            producer.purge()

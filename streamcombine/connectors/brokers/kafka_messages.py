"""From the messages of one Kafka partition to a batch of records."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from streamcombine.connectors.brokers.kafka_client import library
from streamcombine.connectors.brokers.records import NumberFields, decoded
from streamcombine.connectors.brokers.scanning import MessageScanner
from streamcombine.model.protocols import Batch, Interim


class MessageGathering:
    """A `Gathering`. Without `decode`, each message's value is JSON."""

    def __init__(
        self, decode: Callable[[Any], Any] | None, scanner: MessageScanner, fields: NumberFields, name: str
    ) -> None:
        self._decode, self._scanner, self._fields, self._name = decode, scanner, fields, name
        self._items: list[Any] = []  # records; or without `decode`, values
        self._offsets: list[Sequence[int]] = []

    def add(self, messages: list[Any]) -> None:
        if not messages:
            return
        message = library().Message
        offsets: Sequence[int] = range(messages[0].offset(), messages[-1].offset() + 1)
        if len(offsets) != len(messages):  # compaction or transactions have left gaps
            offsets = list(map(message.offset, messages))
        self._offsets.append(offsets)
        if self._decode:
            self._items += decoded(messages, self._decode, methodcaller("value"))
        else:
            self._items += map(message.value, messages)

    def batch(self, position: Any) -> Batch:
        if not self._items:
            return Interim([], position)
        records = self._items if self._decode else self._scanner.records(self._items, self._from_json)
        return Batch(records, position, self._locate)

    def _from_json(self, start: int, stop: int) -> list[Any]:
        from msgspec.json import decode

        records = decoded(self._items[start:stop], partial(_json_value, decode), lambda value: value)
        self._fields.unquote(records)
        return records

    def _locate(self, index: int) -> str:
        for offsets in self._offsets:
            if index < len(offsets):
                break
            index -= len(offsets)
        return f"{self._name}, offset {offsets[index]}"


def _json_value(parse: Callable[[bytes], Any], value: bytes | None) -> Any:
    if value is None:
        raise ValueError("the message has no value; pass decode= to read tombstones")
    return parse(value)

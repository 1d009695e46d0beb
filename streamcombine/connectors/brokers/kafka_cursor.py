"""A place in one Kafka partition, and the reading on from it.

An offset alone would fit any topic of the same name. So a position is `[offset, landmark's offset,
landmark's checksum]`, where the landmark is the last message before the offset, and reading begins by
looking at that message again. With no landmark, as in format 1 checkpoints, a position is the bare offset.
"""

from bisect import bisect_left
from collections.abc import Callable
from operator import methodcaller
from typing import Any
from zlib import crc32

from streamcombine.connectors.brokers.kafka_client import is_transient
from streamcombine.connectors.brokers.records import BEGIN_AGAIN
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.errors import ConnectorError

_OFFSET = methodcaller("offset")


def _landmark(message: Any) -> list[int]:
    checksum = crc32(str(message.timestamp()[1]).encode())
    for part in (message.key(), message.value()):
        checksum = crc32(part or b"", checksum)
    return [message.offset(), checksum]


def offset_of(position: int | list[int]) -> int:
    return position if isinstance(position, int) else position[0]


def note_trouble(error: Any, name: str, warn: WarnOnce) -> None:
    if error.code() == error.GROUP_AUTHORIZATION_FAILED:
        return  # the client looks for its group's coordinator, which reading does not need
    if not is_transient(error):
        raise ConnectorError(f"cannot read {name}: {error.str()}")
    warn(error.name(), f"reading {name} goes on after: {error.str()}")


class PartitionCursor:
    """Goes up to the offset `end`, or on for good if that is None. `go_to` moves the client's fetching."""

    def __init__(self, go_to: Callable[[int], None], name: str, end: int | None, warn: WarnOnce) -> None:
        self._go_to, self._name, self._end, self._warn = go_to, name, end, warn
        self._offset = 0
        self._landmark: list[int] = []
        self._saw_end = False
        self.is_behind = True  # false from the client's report of the partition's end until the next message
        self.looks_back = False  # whether the consumer has yet to get from the landmark to the offset

    @property
    def position(self) -> int | list[int]:
        return [self._offset, *self._landmark] if self._landmark else self._offset

    @property
    def at_end(self) -> bool:
        return self._end is not None and not self.looks_back and (self._saw_end or self._offset >= self._end)

    def seek(self, position: int | list[int], low: int) -> None:
        """`low` is the partition's first offset."""
        self._offset, *self._landmark = [position] if isinstance(position, int) else position
        if self._end is not None and self._offset > self._end:
            raise self._lost()
        before = self._landmark[0] if self._landmark else self._offset - 1
        self._assign(before if before >= low else self._offset)

    def _assign(self, offset: int) -> None:
        self.looks_back = offset < self._offset
        self._go_to(offset)

    def take(self, messages: list[Any], events: list[Any]) -> list[Any]:
        """Move past what the client has fetched, and give the messages that are to be read."""
        if self.looks_back and messages:
            messages = self._recognize(messages)
        if messages:
            reached, self.is_behind = messages[-1].offset() + 1, True
            if self._end is not None and reached > self._end:
                del messages[bisect_left(messages, self._end, key=_OFFSET) :]
            if messages:
                self._landmark = _landmark(messages[-1])
            self._advance(reached)
        for event in events:
            self._note(event)
        return messages

    def _advance(self, offset: int) -> None:
        self._offset = max(self._offset, offset if self._end is None else min(offset, self._end))

    def _recognize(self, messages: list[Any]) -> list[Any]:
        """Checks the landmark, unless compaction has removed it, and gives the messages not yet read."""
        self.looks_back = messages[-1].offset() + 1 < self._offset
        found = _landmark(messages[0])
        if not self._landmark and found[0] < self._offset:
            self._landmark = found
        elif self._landmark[:1] == found[:1] and self._landmark != found:
            raise ConnectorError(
                f"{self._name} is not the partition that the checkpoint had read: the message at offset "
                f"{found[0]} is another, so the topic was made anew or this is another cluster. "
                f"Check servers=; or, {BEGIN_AGAIN}"
            )
        return messages[bisect_left(messages, self._offset, key=_OFFSET) :]

    def _note(self, event: Any) -> None:
        error = event.error()
        is_end = error.code() == error._PARTITION_EOF
        if is_end and event.offset() >= self._offset:
            # The last offsets may hold transaction markers, which are never delivered. A position that
            # stayed before them would seem to have lost messages once retention removed the markers.
            self._advance(event.offset())
            self._saw_end, self.looks_back, self.is_behind = True, False, False
        elif is_end:
            if self.looks_back:
                self._assign(self._offset)  # the broker will say whether it has that offset
        elif error.code() in (error._AUTO_OFFSET_RESET, error.OFFSET_OUT_OF_RANGE):
            if not self.looks_back:
                raise self._lost()
            self._assign(self._offset)  # retention may have taken the landmark and no more
        else:
            note_trouble(error, self._name, self._warn)

    def _lost(self) -> ConnectorError:
        return ConnectorError(
            f"{self._name} no longer has the messages from offset {self._offset}: retention removed them "
            f"before they were read, or the topic was made anew; {BEGIN_AGAIN}"
        )

"""What a run does for a Kafka source as a whole: it looks for new partitions, and commits to a group."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Protocol

from streamcombine.connectors.brokers.kafka_client import KafkaConnection, library
from streamcombine.connectors.brokers.kafka_cursor import offset_of
from streamcombine.connectors.brokers.kafka_hub import Hub, HubReading
from streamcombine.connectors.brokers.kafka_lane import closed
from streamcombine.connectors.brokers.kafka_topics import Partition
from streamcombine.model.protocols import Split

_RECOUNT_SECONDS = 5.0
_COMMIT_SECONDS = 2.0  # a checkpoint waits no longer for the group's answer


class StewardedReading(HubReading, Protocol):
    partitions: dict[str, Partition]  # by the name of its split

    def added_splits(self, connection: KafkaConnection) -> list[Split]: ...


class KafkaSteward:
    """A `Steward`. It shares the hub of this process, or has one to itself if workers do the reading."""

    def __init__(self, reading: StewardedReading, group: str | None, is_finite: bool) -> None:
        self._reading, self._group, self._is_finite = reading, group, is_finite
        self._hub: Hub | None = None
        self._answers: deque[Future[None]] = deque()  # to the commits that have had none yet

    def _on_hub(self, work: Callable[[KafkaConnection], Any]) -> Future[Any]:
        if self._hub is None:
            self._hub = Hub.join(self._reading, self)
            self._hub.on_commit = self._on_commit
        return self._hub.submit(work)

    def _on_commit(self, error: Any) -> None:
        """On the hub's thread. The checkpoint is the truth, so a refusal ends no run."""
        if error:
            message = f"cannot commit offsets to the Kafka group {self._group!r}, so its lag is out of date"
            self._reading.warn(("commit", error.name()), f"{message}: {error.str()}")
        if self._answers:
            self._answers.popleft().set_result(None)

    async def new_splits(self) -> list[Split]:
        while not self._is_finite:
            await asyncio.sleep(_RECOUNT_SECONDS)
            if added := await asyncio.wrap_future(self._on_hub(self._reading.added_splits)):
                return list(added)
        return []

    async def note_saved(self, positions: Mapping[str, Any]) -> None:
        """While the group does not answer, commits are still sent, but not waited for."""
        offsets = [
            library().TopicPartition(*self._reading.partitions[name], offset_of(position))
            for name, position in positions.items()
            if position is not None and self._group is not None
        ]
        if offsets:
            is_answering, answer = not self._answers, Future[None]()
            answer.set_running_or_notify_cancel()
            self._answers.append(answer)
            self._on_hub(lambda connection: connection.client.commit(offsets=offsets, asynchronous=True))
            if is_answering:
                await asyncio.wait([asyncio.wrap_future(answer)], timeout=_COMMIT_SECONDS)

    async def close(self) -> None:
        hub, self._hub = self._hub, None
        await closed(hub.leave(self) if hub else None)

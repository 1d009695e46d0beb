"""The way from a Kafka hub's thread to the reader of one partition."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol, Self

from streamcombine.connectors.brokers.arguments import WAIT_SECONDS
from streamcombine.connectors.brokers.kafka_cursor import PartitionCursor
from streamcombine.connectors.brokers.kafka_topics import Partition
from streamcombine.model.protocols import Batch
from streamcombine.runtime.tasks import STOP_SECONDS

_RECOGNIZE_SECONDS = 3.0


class LaneHost(Protocol):
    guard: threading.Condition  # of what its lanes hold

    def leave(self, user: object) -> Future[None] | None: ...


class Lane:
    """The batches of one partition. A run iterates it on its event loop, so it needs no thread of its own;
    it is a plain iterator too, which gives an empty batch whenever none comes soon.
    """

    def __init__(
        self,
        join: Callable[["Lane"], object],
        name: str,
        partition: Partition,
        start: Any,
        low: int,
        end: int | None,
    ) -> None:
        """`join` has a hub `attach` it. It is read from the position `start`; `low` is the first offset."""
        self.name, self.partition, self.start, self.low, self.end = name, partition, start, low, end
        self.held = 0  # the weight of `_items`
        self.is_wanted = False  # its reader is waiting
        self.begins_by: float | None = monotonic() + _RECOGNIZE_SECONDS  # None once it has given a batch
        self.cursor: PartitionCursor  # for the hub's thread
        self._join, self._position = join, None
        self._items: deque[tuple[Batch | BaseException | None, int]] = deque()  # None ends it
        self._hub: LaneHost | None = None
        self._has_ended = False
        self._wake: Callable[[], object] | None = None

    def put(self, item: Batch | BaseException | None, weight: int = 0) -> None:
        assert self._hub is not None
        with self._hub.guard:
            self._items.append((item, weight))
            self.held += weight
            wake, self._wake, self.is_wanted = self._wake, None, False
        if wake:
            with suppress(RuntimeError):  # the loop has closed
                wake()

    def _is_ready(self, wake: Callable[[], object]) -> bool:
        """If not, `wake` is called once it is."""
        if self._has_ended:
            return True
        if self._hub is None:
            self._join(self)
        assert self._hub is not None
        with self._hub.guard:
            self._wake, self.is_wanted = None if self._items else wake, not self._items
            return bool(self._items)

    def attach(self, hub: LaneHost) -> None:
        self._hub = hub

    def _pop(self) -> Batch | BaseException | None:
        if self._has_ended or self._hub is None:
            return None
        with self._hub.guard:
            item, weight = self._items.popleft()
            self.held -= weight
            self._hub.guard.notify()
        self._position = item.position if isinstance(item, Batch) else None
        return item

    def _leave(self) -> Future[None] | None:
        """Gives the closing of the hub, if this was its last user."""
        has_ended, self._has_ended = self._has_ended, True
        return None if has_ended or self._hub is None else self._hub.leave(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        ready = threading.Event()
        while not self._is_ready(ready.set):
            if not ready.wait(WAIT_SECONDS) and self._position is not None:
                return Batch([], self._position)
        if isinstance(item := self._pop(), Batch):
            return item
        self.close()
        raise item or StopIteration

    def close(self) -> None:
        if closing := self._leave():
            with suppress(TimeoutError):
                closing.result(STOP_SECONDS)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        while not self._is_ready(lambda: loop.call_soon_threadsafe(ready.set)):
            await ready.wait()
        if isinstance(item := self._pop(), Batch):
            return item
        raise item or StopAsyncIteration

    async def aclose(self) -> None:
        await closed(self._leave())


async def closed(closing: Future[None] | None) -> None:
    """A consumer that cannot reach its group may take long to close, and is then left to its thread."""
    if closing:
        await asyncio.wait([asyncio.wrap_future(closing)], timeout=STOP_SECONDS / 2)

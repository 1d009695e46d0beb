"""The way from a Kafka hub's thread to the reader of one partition."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol, Self, TypeAlias

from streamcombine.connectors.brokers.arguments import WAIT_SECONDS
from streamcombine.connectors.brokers.kafka_cursor import PartitionCursor
from streamcombine.connectors.brokers.kafka_topics import Partition
from streamcombine.model.protocols import Batch, Interim
from streamcombine.runtime.tasks import STOP_SECONDS

LaneItem: TypeAlias = Batch | BaseException | None  # None ends the lane

_RECOGNIZE_SECONDS = 3.0  # the longest that a first batch waits for the cursor to check its landmark


class LaneHost(Protocol):
    guard: threading.Condition  # held to change a lane's items; notified when one is taken

    def leave(self, user: object) -> Future[None] | None: ...


class Lane:
    """The batches of one partition that wait for its reader."""

    hub: LaneHost  # set on joining one
    cursor: PartitionCursor  # only the hub's thread uses it

    def __init__(self, name: str, partition: Partition, start: Any, low: int, end: int | None) -> None:
        """It is read from the position `start` to the offset `end`. `low` is the partition's first offset."""
        self.name, self.partition, self.start, self.low, self.end = name, partition, start, low, end
        self.first_batch_due: float | None = monotonic() + _RECOGNIZE_SECONDS  # None once that is given
        self.held = 0  # the weight of its items
        self.is_behind = True  # as of the last item put: the broker has more of the partition
        self.is_dropped = False  # its reader was collected without being closed
        self._items: deque[tuple[LaneItem, int]] = deque()
        self._wake: Callable[[], object] | None = None

    @property
    def is_wanted(self) -> bool:
        """Whether its reader is waiting."""
        return self._wake is not None

    def put(self, item: LaneItem, weight: int = 0, is_behind: bool = True) -> None:
        with self.hub.guard:
            self._items.append((item, weight))
            self.held, self.is_behind = self.held + weight, is_behind
            wake, self._wake = self._wake, None
        if wake:
            with suppress(RuntimeError):  # the loop has closed
                wake()

    def is_ready(self, wake: Callable[[], object]) -> bool:
        """If not, `wake` is called once it is."""
        with self.hub.guard:
            self._wake = None if self._items else wake
            return bool(self._items)

    def pop(self) -> LaneItem:
        with self.hub.guard:
            item, weight = self._items.popleft()
            self.held -= weight
            self.hub.guard.notify()
        return item


class LaneReader:
    """A run iterates it on its event loop, so it needs no thread of its own. It is a plain iterator too.

    When no batch comes soon, a plain iteration gives an empty one; an async one only with `gives_lulls`.
    """

    def __init__(self, lane: Lane, join: Callable[[Lane], object], gives_lulls: bool) -> None:
        self._lane, self._join, self._gives_lulls = lane, join, gives_lulls
        self._has_joined = self._has_ended = False
        self._position: Any = None

    def __del__(self) -> None:
        self._lane.is_dropped = True  # the collector may run inside the hub's locks, so this takes none

    @property
    def is_behind(self) -> bool:
        """Whether messages are on their way, so that the partition is not idle, however long they take."""
        return self._lane.is_behind or self._lane.held > 0

    def _is_ready(self, wake: Callable[[], object]) -> bool:
        if not (self._has_joined or self._has_ended):
            self._has_joined = True
            self._join(self._lane)
        return self._has_ended or self._lane.is_ready(wake)

    def _pop(self) -> LaneItem:
        item = None if self._has_ended else self._lane.pop()
        self._position = item.position if isinstance(item, Batch) else None
        return item

    def _empty_batch(self) -> Batch:
        return (Interim if self.is_behind else Batch)([], self._position)

    def _leave(self) -> Future[None] | None:
        """Gives the closing of the hub, if this was its last user."""
        has_ended, self._has_ended = self._has_ended, True
        return self._lane.hub.leave(self._lane) if self._has_joined and not has_ended else None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        ready = threading.Event()
        while not self._is_ready(ready.set):
            if not ready.wait(WAIT_SECONDS) and self._position is not None:
                return self._empty_batch()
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
            try:
                async with asyncio.timeout(WAIT_SECONDS if self._gives_lulls else None):
                    await ready.wait()
            except TimeoutError:
                if self._position is not None:
                    return self._empty_batch()
        if isinstance(item := self._pop(), Batch):
            return item
        raise item or StopAsyncIteration

    async def aclose(self) -> None:
        await closed(self._leave())


async def closed(closing: Future[None] | None) -> None:
    """A consumer that cannot reach its group may take long to close, and is then left to its thread."""
    if closing:
        await asyncio.wait([asyncio.wrap_future(closing)], timeout=STOP_SECONDS / 2)

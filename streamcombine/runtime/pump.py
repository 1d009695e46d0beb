"""Runs the feeds, and lets their blocks through one at a time."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from streamcombine.core.instants import SECOND
from streamcombine.core.pieces import Block
from streamcombine.errors import RecordError
from streamcombine.model.protocols import Clock
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.messages import Progress

if TYPE_CHECKING:
    from streamcombine.runtime.feeds.base import Feed

_MOST_TURNS_GIVEN = 200  # so that a source whose time stands still cannot starve the others


class Reading(NamedTuple):
    """The options that govern reading, wherever it is done."""

    batch_size: int
    arrow_rows: int
    linger: int
    tolerant: bool  # rejected records go to a callback
    names_sources: bool


class Outlet(Protocol):
    async def send(self, block: Block) -> None: ...

    async def report(self, progress: Progress) -> None:
        """All records up to here have been sent."""

    async def incident(self, record: Any, error: RecordError | None) -> None:
        """A rejected record, or a late one if there is no error."""


class Pump:
    """Whoever holds `lock` has the outlet to itself: that is how a barrier pauses intake."""

    def __init__(self, reading: Reading, clock: Clock, outlet: Outlet, tasks: Tasks) -> None:
        self.reading = reading
        self.clock = clock
        self.lock = asyncio.Lock()
        self.feeds: list[Feed] = []
        self.is_stopping = False
        self._outlet = outlet
        self._tasks = tasks
        self._readers: list[asyncio.Task[None]] = []
        self._open = asyncio.Event()
        self._open.set()
        self._lingering = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return self._open.is_set()

    def set_open(self, is_open: bool) -> None:
        """Closed is backpressure: feeds fill one batch, then wait."""
        if is_open or self.is_stopping:
            self._open.set()
        else:
            self._open.clear()

    def start(self) -> None:
        queues: dict[object, list[Feed]] = {}
        for feed in self.feeds:
            queues.setdefault(feed if feed.lane.queue is None else feed.lane.queue, []).append(feed)
        self._readers = [self._tasks.spawn(self._read(queue)) for queue in queues.values()]
        self._tasks.spawn(self._flush_lingerers())

    async def _read(self, feeds: list[Feed]) -> None:
        for feed in feeds:
            await feed.run()

    async def stop(self) -> None:
        """Stop reading, and send on all that was read."""
        if not self.is_stopping:
            self.is_stopping = True
            self._open.set()
            for feed in self.feeds:
                feed.stop()
        for reader in self._readers:
            await asyncio.shield(reader)

    def linger(self) -> None:
        self._lingering.set()

    async def _flush_lingerers(self) -> None:
        while True:
            await self._lingering.wait()
            await asyncio.sleep(self.reading.linger / SECOND)
            await self._open.wait()
            async with self.lock:
                self._lingering.clear()
                for feed in self.feeds:
                    if (feed.intake.position, feed.watermark) != (
                        feed.reported.records,
                        feed.reported.watermark,
                    ):
                        await self._flush(feed)

    async def dispatch(self, feed: Feed) -> None:
        await self._open.wait()
        async with self.lock:
            await self._flush(feed)

    async def flush(self) -> None:
        """Send on every record that was accepted so far. The caller holds the lock."""
        for feed in self.feeds:
            await feed.collect()
            await self._flush(feed)

    async def _flush(self, feed: Feed) -> None:
        blocks, progress = feed.cut()
        for block in blocks:
            await self._outlet.send(block)
        if progress != feed.reported:
            await self._outlet.report(progress)
            feed.reported = progress

    def raise_floor(self, watermark: int) -> None:
        for feed in self.feeds:
            feed.intake.floor = max(feed.intake.floor, watermark)

    async def give_way(self, feed: Feed) -> None:
        """Let feeds that are behind in time and have records go first, so that fewer windows are open."""
        if len(self._readers) > 1:
            for _ in range(_MOST_TURNS_GIVEN):
                own = feed.watermark
                if not any(f.is_reading and not f.is_waiting and f.watermark < own for f in self.feeds):
                    break
                await asyncio.sleep(0)

    async def incident(self, record: Any, error: RecordError | None) -> None:
        if error is not None and not self.reading.tolerant:
            raise error
        await self._outlet.incident(record if error is None else error.record, error)

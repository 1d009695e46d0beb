"""What time makes a run do: move the watermark, and start chores that recur."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from streamcombine.core.instants import SECOND, to_micros
from streamcombine.core.pieces import Block
from streamcombine.core.spec import BEGIN, END
from streamcombine.options import Settings
from streamcombine.runtime.pump import Pump
from streamcombine.runtime.shuffle import Shuffle
from streamcombine.stages.job import Job
from streamcombine.stages.messages import Progress, Watermark
from streamcombine.stages.watermarks import STALL_WARNING, Watermarks

log = logging.getLogger("streamcombine")

# The clock is looked at this often at least, since a user's own may run at any pace.
_LONGEST_NAP = SECOND // 10
_SHORTEST_NAP = SECOND // 200


class Chore:
    """Something to do every `period` of the clock, never twice at once, and for at most half of the time."""

    def __init__(self, now: Callable[[], int], period: int, action: Callable[[], Awaitable[None]]) -> None:
        self._now, self._period, self._action = now, period, action
        self._due = now() + period
        self._lock = asyncio.Lock()

    async def do_if_due(self) -> None:
        async with self._lock:
            if (began := self._now()) >= self._due:
                await self._action()
                rested = 2 * self._now() - began
                self._due += self._period * (max(rested - self._due, 0) // self._period + 1)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(max(self._due - self._now(), 1000), _LONGEST_NAP) / SECOND)
            await self.do_if_due()


class Timekeeper:
    """Decides the run's watermark, and tells the workers when a window can close on it."""

    def __init__(self, job: Job, settings: Settings, pump: Pump, shuffle: Shuffle) -> None:
        self.watermarks = Watermarks(settings.idle_timeout, job.resumed_at)
        self._window = job.window
        self._settings = settings
        self._pump = pump
        self._shuffle = shuffle
        self._grid = job.new_grid()
        self._next_close = BEGIN
        self._told = self._arrived = job.resumed_at
        self._moved = asyncio.Event()
        self._stalled_at: int | None = None

    def now(self) -> int:
        return to_micros(self._settings.clock.now())

    @property
    def has_ended(self) -> bool:
        return self._told == END

    @property
    def watermark(self) -> int:
        return max(self.watermarks.current, self._told)

    def record(self, progress: Progress) -> None:
        before = self.watermarks.tracks[progress.source].progress
        self.watermarks.record(progress, self.now() if self._window._spans_time else 0)
        if progress.ended or progress.watermark != before.watermark:
            self._moved.set()

    def set_stalled(self, stalled: bool) -> None:
        """Time under backpressure does not count toward idleness."""
        if stalled and self._stalled_at is None:
            self._stalled_at = self.now()
        elif not stalled and self._stalled_at is not None:
            self.watermarks.excuse(self._stalled_at, self.now())
            self._stalled_at = None

    async def send(self, block: Block) -> None:
        """A count window's timeout goes by the clock, which for it serves as the watermark."""
        if self._window._quota:
            block.arrived = self._arrived = max(self.now(), self._arrived)
        await self._shuffle.send(block)
        if self._window._quota:
            await self._tell(self._arrived)

    async def advance(self) -> None:
        """The caller holds the pump's lock."""
        watermarks = self.watermarks
        target = watermarks.proposal(self.now() if self._stalled_at is None else self._stalled_at)
        if target > watermarks.current:
            watermarks.current = target
            if target < END and self._settings.idle_timeout:
                self._pump.raise_floor(target)
            if target >= self._next_close:
                await self._tell(target)

    async def end(self) -> None:
        """The caller holds the pump's lock, and the pump has stopped."""
        self.watermarks.current = END
        await self._tell(END)

    async def _tell(self, watermark: int) -> None:
        if watermark > self._told:
            await self._shuffle.broadcast(Watermark(watermark))
            self._told = watermark
            if watermark == END:
                self._moved.set()
            if self._grid and watermark < END:
                self._next_close = self._grid.first_end(watermark)

    async def follow_sources(self) -> None:
        """Returns when the input has ended."""
        while True:
            async with self._pump.lock:
                self._moved.clear()
                await self.advance()
            if self.has_ended:
                return
            await self._moved.wait()

    async def tick(self) -> None:
        if not self._pump.is_open or self.has_ended:
            return
        async with self._pump.lock:
            now = self.now()
            if arriving := [feed for feed in self._pump.feeds if feed.lane.plan.arrival]:
                for feed in arriving:
                    await feed.collect()
                    feed.intake.floor = max(feed.intake.floor, now)
                await self._pump.flush()
            if self._window._quota:
                await self._pump.flush()
                self._arrived = max(now, self._arrived)
                await self._tell(self._arrived)
            await self.advance()
        for name in self.watermarks.newly_stalling(now):
            log.warning(
                "%s has been quiet for over %d s, and keeps windows from closing; "
                "pass idle_timeout= to let the run go on without a quiet source",
                name,
                STALL_WARNING // SECOND,
            )

    async def follow_clock(self) -> None:
        window = self._window
        waits = [self._settings.idle_timeout or END]
        if window._quota or any(feed.lane.plan.arrival for feed in self._pump.feeds):
            waits.append(window._grid.every if window._grid else window._gap)
        nap = min(max(min(waits) // 20, _SHORTEST_NAP), _LONGEST_NAP) if min(waits) < END else SECOND
        while not self.has_ended:
            await asyncio.sleep((nap - self.now() % nap) / SECOND)  # windows tend to end on round times
            await self.tick()

"""Runs the feeds, and lets their blocks through one at a time."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from time import monotonic
from typing import Any, Protocol

from streamcombine.core.instants import SECOND
from streamcombine.core.pieces import Piece
from streamcombine.core.spec import BEGIN, END
from streamcombine.model.protocols import Clock
from streamcombine.plan.explain import Observed
from streamcombine.plan.job import Job
from streamcombine.plan.plan import Batching
from streamcombine.runtime.input.feed import Feed, SplitPlan
from streamcombine.runtime.input.splits import SplitFeed
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.intakes import Incident
from streamcombine.stages.messages import SplitProgress
from streamcombine.state.held_ids import HeldIds
from streamcombine.wording import log

_MOST_TURNS_GIVEN = 200  # so that a source whose time stands still cannot starve the others
MOST_OPEN_FILES = 32  # each takes a descriptor, a thread or two, and the blocks that it reads ahead


class Outlet(Protocol):
    """Where the pump sends what it reads."""

    async def send(self, view: int, piece: Piece) -> None: ...

    async def report(self, progress: SplitProgress) -> None:
        """All of a split's records up to here have been sent."""

    def declare(self, source: int, row: dict[str, Any]) -> None:
        """A row that shows the types of a source's columns."""

    async def incident(self, incident: Incident) -> None: ...


def _with_feeds(observed: Observed, feeds: list[Feed]) -> Observed:
    reasons = dict.fromkeys([*observed.why_rows, *(feed.why_rows for feed in feeds if feed.why_rows)])
    return Observed(observed.uncompiled + sum(feed.intakes.uncompiled for feed in feeds), tuple(reasons))


class Pump:
    def __init__(
        self,
        jobs: Sequence[Job],
        batching: Batching,
        clock: Clock,
        outlet: Outlet,
        tasks: Tasks,
        ids: HeldIds | None = None,
    ) -> None:
        """`jobs` are those of the views that read the input."""
        self.jobs, self.batching, self.clock, self.ids = jobs, batching, clock, ids
        self.is_stopping = False
        self._outlet, self._tasks = outlet, tasks
        self._lock = asyncio.Lock()  # held while anything is sent to the outlet, and while paused
        self._feeds: list[Feed] = []  # a file has one only while it is being read
        # What is still to be read, by the readers that share it. A file's feed is made in its turn.
        self._queues: dict[object, deque[Feed | SplitPlan]] = {}
        self._reader_counts: Counter[object] = Counter()
        self._readers: set[asyncio.Task[None]] = set()
        self.running: list[Feed] = []
        self._files: list[Feed] = []  # the feeds that were made here
        self._unopened: set[int] = set()  # the numbers of the splits of files that wait their turn
        self._observed = Observed()  # in the files that are read
        self._room_for_files = asyncio.Semaphore(MOST_OPEN_FILES)
        self._has_started = False
        self._floors = [BEGIN] * len(jobs)
        self._open, self._lingering = asyncio.Event(), asyncio.Event()
        self._open.set()
        self._closed_at = self._closed_seconds = 0.0
        self._warnings: set[str] = set()
        self._declared: set[int] = set()  # the sources whose types the outlet has

    def add(self, feed: Feed) -> None:
        """Before `start`, or after it."""
        self._take_in(feed)
        self._enqueue(feed.plan.source if feed.plan.in_turn else feed, feed, 1)

    def add_file(self, plan: SplitPlan) -> None:
        """As `add`, for a split that `can_wait`. Its feed is made in its turn, and `close` closes it."""
        self._unopened.add(plan.start.split)
        line, readers = (plan.source, 1) if plan.in_turn else (None, MOST_OPEN_FILES)
        self._enqueue(line, plan, readers)

    def _take_in(self, feed: Feed) -> Feed:
        self._feeds.append(feed)
        for view, floor in enumerate(self._floors):
            feed.raise_floor(view, floor)
        return feed

    def _enqueue(self, line: object, turn: Feed | SplitPlan, most_readers: int) -> None:
        self._queues.setdefault(line, deque()).append(turn)
        if self._reader_counts[line] < most_readers:
            self._reader_counts[line] += 1
            if self._has_started:
                self._spawn_reader(line)

    def _spawn_reader(self, line: object) -> None:
        self._readers.add(self._tasks.spawn(self._read(line)))

    def start(self) -> None:
        self._has_started = True
        for line in list(self._reader_counts.elements()):
            self._spawn_reader(line)
        self._tasks.spawn(self._flush_lingerers())

    async def _read(self, line: object) -> None:
        queue = self._queues[line]
        while queue:
            turn = queue.popleft()
            plan = turn.plan if isinstance(turn, Feed) else turn
            async with self._room_for_files if plan.can_wait else nullcontext():
                if isinstance(turn, Feed):
                    await self._run(turn)
                elif not self.is_stopping:
                    self._unopened.remove(plan.start.split)
                    self._files.append(feed := self._take_in(SplitFeed(self, plan)))
                    await self._run(feed)
                    self._let_go_of(feed)
        self._reader_counts[line] -= 1

    async def _run(self, feed: Feed) -> None:
        self.running.append(feed)
        await feed.run()
        self.running.remove(feed)

    def _let_go_of(self, file: Feed) -> None:
        """One that has ended has closed itself, and has reported all."""
        if file.reported.ended:
            self._observed = _with_feeds(self._observed, [file])
            self._feeds = [feed for feed in self._feeds if feed is not file]  # a loop may be in the old list
            self._files.remove(file)

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for file in self._files:
                closing.push_async_callback(file.close)

    async def stop(self) -> None:
        """Stop reading, and send on all that was read."""
        if not self.is_stopping:
            self.set_open(True)
            self.is_stopping = True
            for feed in self._feeds:
                feed.stop()
        for reader in list(self._readers):
            await asyncio.shield(reader)

    @property
    def is_open(self) -> bool:
        return self._open.is_set()

    def set_open(self, is_open: bool) -> None:
        """Closed is backpressure: each feed fills one batch, then waits."""
        self._closed_seconds, self._closed_at = self.closed_seconds, monotonic()
        if is_open or self.is_stopping:
            self._open.set()
        else:
            self._open.clear()

    @property
    def closed_seconds(self) -> float:
        return self._closed_seconds + (0 if self.is_open else monotonic() - self._closed_at)

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Inside, no feed sends anything by itself. So the caller's own messages fall between blocks."""
        return self._lock

    @property
    def is_paused(self) -> bool:
        """Or else sending."""
        return self._lock.locked()

    async def flush(self, at_cut: Callable[[], object] = lambda: None) -> None:
        """While paused, send on every record that was accepted so far.

        `at_cut` is called at an instant when the records that are settled are just those to be sent.
        """
        for feed in self._feeds:
            await feed.collect()
        cuts = [(feed, *feed.cut()) for feed in self._feeds]
        at_cut()
        for cut in cuts:
            await self._send(*cut)

    async def pass_time(self, now: int) -> None:
        """While paused, move the watermark of each feed whose records are timed by their arrival."""
        if arriving := [feed for feed in self._feeds if feed.plan.reading.arrival]:
            for feed in arriving:
                await feed.collect()
                feed.pass_time(now)
            await self.flush()

    def raise_floor(self, view: int, watermark: int) -> None:
        """Make late for a view whatever is behind its watermark."""
        if self._floors[view] < watermark < END:
            self._floors[view] = watermark
            for feed in self._feeds:
                feed.raise_floor(view, watermark)

    def settle(self) -> None:
        for feed in self.running:
            feed.settle()

    def busy_splits(self) -> set[int]:
        return {feed.reported.split for feed in self._feeds if feed.is_busy()} | self._unopened

    def is_waiting_for(self, split: int) -> bool:
        return any(feed.reported.split == split and feed.is_waiting for feed in self.running)

    def observed(self) -> Observed:
        return _with_feeds(self._observed, self._feeds)

    def progress(self) -> dict[int, SplitProgress]:
        return {feed.reported.split: feed.progress() for feed in self._feeds}

    async def pass_incidents(self) -> None:
        for feed in self._feeds:
            await feed.pass_incidents()

    # For the feeds

    def linger(self) -> None:
        """A feed holds records that do not fill a batch. Send them on after `linger`."""
        self._lingering.set()

    async def _flush_lingerers(self) -> None:
        while True:
            await self._lingering.wait()
            await asyncio.sleep(self.batching.linger / SECOND)
            await self._open.wait()
            async with self._lock:
                self._lingering.clear()
                for feed in self.running.copy():
                    if feed.has_news:
                        await self.send_on(feed)
            for feed in self.running.copy():
                if feed.intakes.has_incident:  # cutting found late records, and the feed may be waiting
                    await feed.pass_incidents()

    async def dispatch(self, feed: Feed) -> None:
        """Send on what a feed holds, waiting while the pump is closed or paused."""
        await self._open.wait()
        async with self._lock:
            await self.send_on(feed)

    async def send_on(self, feed: Feed) -> None:
        """The same, while paused."""
        await self._send(feed, *feed.cut())

    async def _send(self, feed: Feed, pieces: list[list[Piece]], progress: SplitProgress) -> None:
        if feed.declared is not None and feed.plan.source not in self._declared:
            self._declared.add(feed.plan.source)
            self._outlet.declare(feed.plan.source, feed.declared)
        for view, own in enumerate(pieces):
            for piece in own:
                await self._outlet.send(view, piece)
        if progress != feed.reported:
            await self._outlet.report(progress)
            feed.reported = progress

    async def give_way(self, feed: Feed) -> None:
        """Let feeds that are behind in time and have records go first, so that fewer windows are open."""
        # A file that waits to be opened keeps every window open anyway.
        if len(self.running) > 1 and not (self._room_for_files.locked() or feed.plan.shares_client):
            for _ in range(_MOST_TURNS_GIVEN):
                own = max(feed.watermarks)
                if not any(
                    f.is_reading and not f.is_waiting and max(f.watermarks) < own for f in self.running
                ):
                    break
                await asyncio.sleep(0)

    async def incident(self, incident: Incident) -> None:
        """A rejected record ends the run, unless a callback takes it."""
        if (error := incident.error) is not None and not self.batching.tolerant:
            raise error
        await self._outlet.incident(incident if error is None else incident._replace(record=error.record))

    def warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            log.warning("%s", warning)

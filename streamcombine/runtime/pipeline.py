"""The flow of a run in the caller's process: blocks out to the workers, and their replies back."""

import pickle
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from operator import contains
from time import monotonic
from typing import Any

from streamcombine.core.pieces import Block, Partial, Piece
from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import RecordError
from streamcombine.model.results import Stats
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.feeds.splits import SplitFeed
from streamcombine.runtime.lanes import Route
from streamcombine.runtime.ledger import Ledger
from streamcombine.runtime.outbox import Outbox
from streamcombine.runtime.program import Program
from streamcombine.runtime.pump import Pump
from streamcombine.runtime.shuffle import Links, Shuffle
from streamcombine.runtime.tasks import Signal, Tasks
from streamcombine.runtime.timing import Timekeeper, log
from streamcombine.stages.job import Job
from streamcombine.stages.merge import cost
from streamcombine.stages.messages import (
    Action,
    Barrier,
    Chunk,
    Copy,
    Credit,
    Heard,
    Passed,
    Progress,
    Read,
    Report,
    Resume,
    StageStatus,
    WorkerStatus,
)
from streamcombine.stages.watermarks import Track
from streamcombine.state.serializers import Pickle

_LATE_LOG_SECONDS = 10
_MANY_REJECTED = 1000


class Pipeline:
    """`changed` is notified when results arrive or the input ends."""

    def __init__(
        self,
        program: Program,
        job: Job,
        links: Links,
        results_out: int,
        tasks: Tasks,
        callbacks: Callbacks,
        changed: Signal,
    ) -> None:
        self._program, self._job = program, job
        self._callbacks, self._changed = callbacks, changed
        self.shuffle = Shuffle(job, links)
        self.pump = Pump(program.reading, program.settings.clock, self, tasks)
        self.time = Timekeeper(job, program.settings, self.pump, self.shuffle)
        self.outbox = Outbox(program.form, self._pay, results_out)
        self.ledger = Ledger(job)
        self._unheard: list[int] = []  # workers whose reports go unanswered under backpressure
        self._starting: set[int] = set()  # lanes that a worker has yet to report on
        self._late_logged_at: float | None = None
        self._first_rejection: str | None = None
        self._has_judged_rejections = False

    async def open_lanes(self, routes: list[Route], cleanup: AsyncExitStack) -> None:
        now = self.time.now()
        for route in routes:
            lane, split = route.lane, route.split
            is_busy: Callable[[], bool]
            if route.in_worker:
                self._starting.add(lane.progress.source)
                is_busy = partial(contains, self._starting, lane.progress.source)
            else:
                feed = (
                    SplitFeed(self.pump, lane, split)
                    if split
                    else await route.input.open_feed(self.pump, lane)
                )
                cleanup.push_async_callback(self._callbacks.part_with, lane.name, feed.close)
                self.pump.feeds.append(feed)
                is_busy = feed.is_busy
            self.time.watermarks.tracks.append(Track(lane.name, lane.progress, now, is_busy))
        if self._job.resumed_at < END:
            self.pump.raise_floor(self._job.resumed_at)

    async def start_reading(self, routes: list[Route]) -> None:
        workers = self.shuffle.links.workers
        remote = [(route.lane, route.split) for route in routes if route.in_worker]
        for number, worker in enumerate(workers[: len(remote)]):
            await worker.put(Read(Pickle().dumps((self._program.reading, remote[number :: len(workers)]))))
        self.pump.start()

    async def send(self, block: Block) -> None:
        await self.time.send(block)

    async def report(self, progress: Progress) -> None:
        track = self.time.watermarks.tracks[progress.source]
        if progress.late > track.progress.late and self._program.settings.on_late is None:
            self._log_late(track.name, progress.late)
        self.time.record(progress)
        if progress.rejected >= _MANY_REJECTED:  # the input may never end
            self.warn_if_all_rejected()

    def warn_if_all_rejected(self) -> None:
        if self._first_rejection is None or self._has_judged_rejections:
            return
        self._has_judged_rejections = True
        stats = self.stats(None)
        if not (stats.combined or stats.late):
            log.warning(
                "no record has been combined: all %s that were %s were rejected. The first: %s",
                f"{stats.rejected:,}",
                "not filtered out" if stats.filtered else "read",
                self._first_rejection,
            )

    def _log_late(self, name: str, count: int) -> None:
        if self._late_logged_at is None or monotonic() - self._late_logged_at > _LATE_LOG_SECONDS:
            self._late_logged_at = monotonic()
            log.warning(
                "%s has had %d late records, which are in no result; "
                "raise max_delay=, or pass on_late= to get them",
                name,
                count,
            )

    async def incident(self, record: Any, error: RecordError | None) -> None:
        settings = self._program.settings
        if error is None and settings.on_late:
            await self._callbacks.call("on_late", settings.on_late, record)
        elif error is not None and settings.on_error:
            self._first_rejection = self._first_rejection or str(error)
            await self._callbacks.call("on_error", settings.on_error, record, error)

    def _pay(self, stage: int, chunk: Chunk) -> None:
        self.shuffle.links.stages[stage].post(Credit(cost(self._job, chunk)))

    async def collect(self, replies: Channel) -> None:
        """Never waits for the pump's lock or for the consumer, so that a barrier always comes back."""
        while True:
            match message := await replies.get():
                case Chunk(stage=stage):
                    self.outbox.order.put(stage, message)
                    self._changed.notify()
                case StageStatus():
                    self._note_status(message)
                case WorkerStatus(worker, rows):
                    self.ledger.worker_rows[worker] = rows
                case Copy(piece) if self.shuffle.on_copy:
                    await self.shuffle.on_copy(piece)
                case Passed():
                    self.shuffle.note_pass()
                case Report(worker, news):
                    await self._hear(worker, *pickle.loads(news))

    def _note_status(self, status: StageStatus) -> None:
        before, self.ledger.stages[status.stage] = self.ledger.stages[status.stage], status
        if status.frontier != before.frontier:
            self.outbox.order.put(status.stage, status.frontier)
            self._changed.notify()
        if status.stalled != before.stalled:
            stalled = self.ledger.is_stalled
            self.pump.set_open(not stalled)
            self.time.set_stalled(stalled)
            self.ledger.note_backpressure(stalled and not self.time.has_ended)
            self._answer_reports()
            self._changed.notify()

    async def _hear(self, worker: int, progress: Progress, incidents: list[tuple[Any, Any, Any]]) -> None:
        for record, error, cause in incidents:
            if error is not None:
                error.__cause__ = cause
            await self.incident(record, error)
        await self.report(progress)
        self._starting.discard(progress.source)
        self._unheard.append(worker)
        self._answer_reports()

    def _answer_reports(self) -> None:
        while self._unheard and self.pump.is_open:
            self.shuffle.links.workers[self._unheard.pop()].post(Heard())

    @asynccontextmanager
    async def paused(
        self,
        action: Action,
        probe: Partial | None = None,
        on_copy: Callable[[Piece], Awaitable[None]] | None = None,
    ) -> AsyncIterator[None]:
        """Inside, every accepted record has reached its merge stage, and the stages have done `action`."""
        async with self.pump.lock:
            await self.pump.flush()
            await self.time.advance()
            self.shuffle.on_copy = on_copy
            await self.shuffle.barrier(Barrier(probe, action))
            yield
            self.shuffle.on_copy = None
            await self.shuffle.broadcast(Resume())

    async def pass_barrier(self, action: Action) -> None:
        async with self.paused(action):
            pass

    def stats(self, saved_at: int | None) -> Stats:
        sources = [track.progress for track in self.time.watermarks.tracks]
        for feed in self.pump.feeds:
            sources[feed.reported.source] = feed.progress()
        watermark = self.time.watermarks.current if self._job.window._spans_time else BEGIN
        return self.ledger.stats(sources, self.outbox.delivered, watermark, saved_at)

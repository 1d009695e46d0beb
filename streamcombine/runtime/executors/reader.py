"""Reading splits inside a worker's own process, so that their records never pass through the caller."""

import asyncio
import pickle
from contextlib import AsyncExitStack
from typing import Any

from streamcombine.core.pieces import Block
from streamcombine.core.spec import END
from streamcombine.errors import RecordError
from streamcombine.options import SystemClock
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.executors.wire import portable
from streamcombine.runtime.feeds.splits import SplitFeed
from streamcombine.runtime.pump import Pump
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.job import Job
from streamcombine.stages.messages import (
    Barrier,
    Data,
    Heard,
    Message,
    Progress,
    Read,
    Report,
    Resume,
    Watermark,
)
from streamcombine.state.serializers import Pickle

REPORTS_IN_FLIGHT = 16
_ROUTINE_SECONDS = 0.5  # how long a report may wait if it only brings the counters up to date


class Reader:
    """Stands before a worker, and fits what it reads in between the caller's messages."""

    def __init__(
        self, job: Job, number: int, worker: Channel, replies: Channel, tasks: Tasks, cleanup: AsyncExitStack
    ) -> None:
        self._number, self._floor = number, job.resumed_at
        self._worker, self._replies = worker, replies
        self._tasks, self._cleanup = tasks, cleanup
        self._pump: Pump | None = None
        self._incidents: list[tuple[Any, RecordError | None, BaseException | None]] = []
        self._unanswered = 0
        self._has_windows = bool(job.window._grid or job.window._gap)
        self._routine: dict[int, Progress] = {}  # by source

    async def pass_on(self, message: Message) -> None:
        pump = self._pump
        match message:
            case Read(order):
                return await self._start(order)
            case Heard() if pump:
                self._unanswered -= 1
                return pump.set_open(self._unanswered < REPORTS_IN_FLIGHT)
            case Watermark(time) if pump and time == END:
                await pump.stop()
            case Watermark(time) if pump:
                async with pump.lock:  # what was judged on time by the old floor goes first
                    pump.raise_floor(time)
                    await pump.flush()
            case Barrier() if pump:
                await pump.lock.acquire()
                await pump.flush()
                await self._send_routine()
            case Resume() if pump:
                pump.lock.release()
        await self._worker.put(message)

    async def _start(self, order: bytes) -> None:
        reading, lanes = pickle.loads(order)
        pump = self._pump = Pump(reading, SystemClock(), self, self._tasks)
        for lane, split in lanes:
            pump.feeds.append(feed := SplitFeed(pump, lane, split))
            self._cleanup.push_async_callback(feed.close)
            await self._send(lane.progress)
        pump.raise_floor(self._floor)
        pump.start()
        self._tasks.spawn(self._keep_caller_informed(pump))

    async def _keep_caller_informed(self, pump: Pump) -> None:
        while True:
            await asyncio.sleep(_ROUTINE_SECONDS)
            async with pump.lock:
                await self._send_routine()

    async def send(self, block: Block) -> None:
        await self._worker.put(Data(block))

    async def incident(self, record: Any, error: RecordError | None) -> None:
        self._incidents.append((record, error, error and portable(error.__cause__)))

    async def report(self, progress: Progress) -> None:
        self._routine.pop(progress.source, None)
        if self._has_windows or self._incidents or progress.ended:
            await self._send(progress)
        else:
            self._routine[progress.source] = progress

    async def _send_routine(self) -> None:
        while self._routine:
            await self._send(self._routine.popitem()[1])

    async def _send(self, progress: Progress) -> None:
        incidents, self._incidents = self._incidents, []
        self._unanswered += 1
        if self._pump:
            self._pump.set_open(self._unanswered < REPORTS_IN_FLIGHT)
        await self._replies.put(Report(self._number, Pickle().dumps((progress, incidents))))

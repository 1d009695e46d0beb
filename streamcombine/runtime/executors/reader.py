"""Reading splits inside a worker's own process, so that their records never pass through the caller."""

import asyncio
import pickle
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from streamcombine.core.pieces import Piece
from streamcombine.core.spec import END
from streamcombine.plan.job import Job
from streamcombine.plan.options import SystemClock
from streamcombine.plan.plan import Batching
from streamcombine.runtime.channel import Link
from streamcombine.runtime.executors.wire import portable
from streamcombine.runtime.input.feed import SplitPlan
from streamcombine.runtime.input.pump import Pump
from streamcombine.runtime.input.splits import SplitFeed
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages import messages
from streamcombine.stages.intakes import Incident
from streamcombine.state.serializers import Pickle

REPORTS_IN_FLIGHT = 16
_ROUTINE_SECONDS = 0.5  # how long a report may wait if it only brings the counters up to date


class WorkerReader:
    """Passes the caller's messages on to each view's worker, and puts the blocks it reads between them."""

    def __init__(
        self,
        jobs: Sequence[Job],
        number: int,
        workers: Sequence[Link],
        replies: Link,
        tasks: Tasks,
        cleanup: AsyncExitStack,
    ) -> None:
        self._jobs, self._number, self._floors = jobs, number, [job.resumed_at for job in jobs]
        self._workers, self._replies = workers, replies
        self._tasks, self._cleanup = tasks, cleanup
        self._pump: Pump | None = None
        self._incidents: list[tuple[Incident, BaseException | None]] = []  # each with its error's cause
        self._declared: list[tuple[int, dict[str, Any]]] = []
        self._unanswered = 0
        self._until_resumed = AsyncExitStack()  # keeps the pump paused while any view is at a barrier
        self._at_barrier = 0
        self._has_windows = any(job.window.has_spans() for job in jobs)
        self._routine: dict[int, messages.SplitProgress] = {}  # by split, reports that can wait

    async def pass_on(self, view: int, message: messages.Message) -> None:
        pump = self._pump
        reads_input = pump is not None and view < len(pump.jobs)
        match message:
            case messages.ReadSplits(order):
                return await self._read(*pickle.loads(order))
            case messages.ReadOn() if pump:
                self._unanswered -= 1
                return pump.set_open(self._unanswered < REPORTS_IN_FLIGHT)
            case messages.Watermark(time) if pump and reads_input and time == END:
                await pump.stop()
            case messages.Watermark(time) if pump and reads_input:
                async with pump.paused():  # records that the old floor let through must precede the watermark
                    pump.raise_floor(view, time)
                    await pump.flush()
            case messages.Barrier():
                self._at_barrier += 1
                if pump and self._at_barrier == 1:
                    await self._until_resumed.enter_async_context(pump.paused())
                    await pump.flush()
                    await self._send_routine()
            case messages.Resume():
                self._at_barrier -= 1
                if not self._at_barrier:
                    await self._until_resumed.aclose()
        if isinstance(message, messages.Watermark):
            self._floors[view] = message.time
        await self._workers[view].put(message)

    async def _read(self, batching: Batching, splits: list[SplitPlan]) -> None:
        if self._pump is None:
            jobs = self._jobs[: len(splits[0].reading.views)]
            self._pump = Pump(jobs, batching, SystemClock(), self, self._tasks)
            for view in range(len(jobs)):
                self._pump.raise_floor(view, self._floors[view])
            self._cleanup.push_async_callback(self._pump.close)
            self._pump.start()
            self._tasks.spawn(self._keep_caller_informed(self._pump))
        for split in splits:
            await self._send(split.start)
        for split in splits:
            if split.opens_late:
                self._pump.add_file(split)
            else:
                self._pump.add(feed := SplitFeed(self._pump, split))
                self._cleanup.push_async_callback(feed.close)

    async def _keep_caller_informed(self, pump: Pump) -> None:
        while True:
            await asyncio.sleep(_ROUTINE_SECONDS)
            async with pump.paused():
                await self._send_routine()

    async def send(self, view: int, piece: Piece) -> None:
        await self._workers[view].put(messages.Data(piece))

    def declare(self, source: int, row: dict[str, Any]) -> None:
        self._declared.append((source, row))

    async def incident(self, incident: Incident) -> None:
        self._incidents.append((incident, incident.error and portable(incident.error.__cause__)))

    async def report(self, progress: messages.SplitProgress) -> None:
        self._routine.pop(progress.split, None)
        if self._has_windows or self._incidents or progress.ended:
            await self._send(progress)
        else:
            self._routine[progress.split] = progress

    async def _send_routine(self) -> None:
        while self._routine:
            await self._send(self._routine.popitem()[1])

    async def _send(self, progress: messages.SplitProgress) -> None:
        news = Pickle().dumps((progress, self._incidents, self._declared))
        self._incidents, self._declared = [], []
        self._unanswered += 1
        if self._pump:
            self._pump.set_open(self._unanswered < REPORTS_IN_FLIGHT)
        await self._replies.put(messages.Report(self._number, news))

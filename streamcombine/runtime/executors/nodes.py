"""The tasks that drive a partition worker and a merge stage. Every executor runs these."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import chain
from time import perf_counter
from typing import NamedTuple, TypeVar

from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import END
from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, Link
from streamcombine.runtime.tasks import Pacer
from streamcombine.runtime.threads import Threads
from streamcombine.stages.merge import MergeStage
from streamcombine.stages.messages import (
    Action,
    Barrier,
    Chunk,
    Copy,
    Credit,
    Data,
    Message,
    Passed,
    Resume,
    StageStatus,
    Watermark,
    WorkerStatus,
)
from streamcombine.stages.worker import PartitionWorker

T = TypeVar("T")

_THREAD_SLICE_SECONDS = 0.01
_THREAD_SLICE_OUTPUTS = 4


def _advance(steps: Iterator[T | None]) -> tuple[list[T], bool]:
    """What the next few steps yield, and whether there may be more."""
    outputs: list[T] = []
    held = 0  # credit bounds the chunks of results, so only other outputs count
    deadline = perf_counter() + _THREAD_SLICE_SECONDS
    for output in steps:
        if output is not None:
            outputs.append(output)
            held += not isinstance(output, Chunk)
        if held >= _THREAD_SLICE_OUTPUTS or perf_counter() > deadline:
            return outputs, True
    return outputs, False


class _Stepper:
    """Steps of its stage run on the loop, giving it turns; or on a thread, if they may block."""

    def __init__(self, job: Job, replies: Link, threaded: bool) -> None:
        self.inbox = Channel[Message]()
        self._job = job
        self._replies = replies
        self._threaded = threaded
        self._thread = Threads()
        self._pacer = Pacer()

    def _needs_thread(self) -> bool:
        return self._threaded

    async def _drive(
        self, steps: Iterator[T | None], send: Callable[[T], Awaitable[None]], is_heavy: bool = False
    ) -> None:
        if not (is_heavy or self._needs_thread()):
            for output in steps:
                if output is not None:
                    await send(output)
                await self._pacer.give_turn()
            return await self._pacer.give_turn()
        # On the crew, folding and reading take no more cores between them than `threads` allows.
        threads = self._thread if self._needs_thread() or self._job.remote else self._job.crew
        more = True
        while more:
            outputs, more = await asyncio.wrap_future(threads.start(_advance, steps))
            for output in outputs:
                await send(output)

    async def close(self) -> None:
        await self._thread.close()


class WorkerNode(_Stepper):
    def __init__(self, job: Job, number: int, stages: Sequence[Link], replies: Link, threaded: bool) -> None:
        super().__init__(job, replies, threaded)
        self._worker = PartitionWorker(job)
        self._stages = stages
        self._status = WorkerStatus(number, 0)

    async def run(self) -> None:
        while True:
            await self._handle(await self.inbox.get())

    async def _handle(self, message: Message) -> None:
        worker = self._worker
        match message:
            case Data(piece, restored=False):
                await self._drive(worker.add(piece), self._ship)
            case Data(piece):
                await self._drive(worker.route(piece), lambda routed: self._ship(routed, restored=True))
            case Watermark(time):
                await self._drive(worker.advance(time), self._ship)
                await self._tell_stages(Watermark(time, self._status.worker))
            case Barrier(key, action, now):
                if action == Action.READ and key is not None:
                    await self._drive(
                        worker.present(key, now), lambda piece: self._replies.put(Copy(piece, True))
                    )
                elif action != Action.SETTLE:
                    await self._drive(worker.flush(), self._ship)
                await self._tell_stages(message)
            case Resume() if self._status.worker == 0:
                await self._tell_stages(message)
        if worker.held != self._status.rows:
            self._status = self._status._replace(rows=worker.held)
            await self._replies.put(self._status)
        if isinstance(message, Barrier):
            await self._replies.put(Passed())

    async def _ship(self, routed: tuple[int, Piece], restored: bool = False) -> None:
        await self._stages[routed[0]].put(Data(routed[1], restored))

    async def _tell_stages(self, message: Message) -> None:
        for stage in self._stages:
            await stage.put(message)


class StageNode(_Stepper):
    def __init__(self, job: Job, number: int, replies: Link, threaded: bool) -> None:
        super().__init__(job, replies, threaded)
        self._stage = MergeStage(job, number)
        self.inbox.is_in_step = job.fused and job.crew.size == 1
        self._status = StageStatus(number)
        self._senders = job.workers
        self._barriers = 0
        self._frozen = False  # from a copy of state until Resume, or the caller would copy a result again
        self._rest: asyncio.TimerHandle | None = None

    def _needs_thread(self) -> bool:
        return self._threaded or self._stage.uses_disk

    async def run(self) -> None:
        while True:
            await self._handle(await self.inbox.get())

    async def _handle(self, message: Message) -> None:
        stage = self._stage
        match message:
            case Data():
                is_heavy = stage.is_heavy(message)
                messages = [message]
                if is_heavy and not self._job.memory_limit:
                    messages += self.inbox.get_while(stage.is_heavy)
                await self._drive(chain.from_iterable(map(stage.add, messages)), self._replies.put, is_heavy)
            case Watermark():
                stage.advance(message)
            case Credit(amount):
                stage.credit += amount
            case Resume():
                self._frozen = False
            case Barrier():
                self._barriers += 1
                if self._barriers == self._senders:
                    self._barriers = 0
                    return await self._pass(message)
        if stage.over_budget and not self._frozen:
            await self._drive(stage.relieve(), self._replies.put)
        await self._emit(urgent=stage.watermark == END)

    async def _pass(self, barrier: Barrier) -> None:
        await self._emit(urgent=True)
        if barrier.action != Action.SETTLE:
            await self._drive(self._stage.act(barrier), self._replies.put, self._stage.keeps_many_values)
        self._frozen = barrier.action in (Action.SNAPSHOT, Action.SAVE)
        await self._emit(urgent=True)
        await self._replies.put(Passed())

    async def _emit(self, urgent: bool) -> None:
        stage = self._stage
        if not self._frozen and stage.credit > 0 and stage.has_output:
            costly = stage.closing_reads_everything
            if urgent or not (costly and self._rest):
                started = perf_counter()
                await self._drive(stage.emit(), self._replies.put, stage.keeps_many_values)
                if costly:
                    self._rest_for(perf_counter() - started)
        if (status := self._new_status()) is not None:
            await self._replies.put(status)

    def _new_status(self) -> StageStatus | None:
        before, self._status = self._status, self._stage.status()
        return None if self._status == before else self._status

    # A caller on the loop may use a stage that `is_at_hand` itself, which saves it the messages.

    @property
    def is_at_hand(self) -> bool:
        return self.inbox.is_drained and not (self._frozen or self._needs_thread())

    def add_now(self, piece: Piece) -> None:
        for _ in self._stage.add(Data(piece)):
            pass

    def read_now(self, key: Partial, now: int) -> list[Partial]:
        return list(filter(None, self._stage.present(key, now)))

    def report_now(self) -> None:
        """Do what `add_now` left undone: spill, close what is due, and report."""
        if not self.is_at_hand or self._stage.has_output:
            self.inbox.post(Credit(0))
        elif (status := self._new_status()) is not None:
            self._replies.post(status)

    def _rest_for(self, seconds: float) -> None:
        """Closing spilled sessions reads all of them, so it gets at most half of the time."""

        def wake() -> None:
            self._rest = None
            self.inbox.post(Credit(0))

        if self._rest:
            self._rest.cancel()
        self._rest = asyncio.get_running_loop().call_later(seconds, wake)

    async def close(self) -> None:
        if self._rest:
            self._rest.cancel()
        await self._thread.close(self._stage.close)


class Links(NamedTuple):
    """One view's way to each worker and stage. If one node on the caller's loop is both, it is `fused`."""

    workers: Sequence[Link]
    stages: Sequence[Link]
    fused: StageNode | None = None

"""What all feeds share: the intake, the account of progress, and when to hand blocks on.

A feed may read while the pump is locked, since `cut` takes blocks and progress in one step.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from streamcombine import core
from streamcombine.core.pieces import Block
from streamcombine.core.records import blamed
from streamcombine.core.spec import BEGIN, END, RecordPlan
from streamcombine.errors import RecordError
from streamcombine.runtime.tasks import SLICE_SECONDS, Pacer
from streamcombine.stages.messages import Progress

if TYPE_CHECKING:
    from streamcombine.runtime.pump import Pump


class Lane(NamedTuple):
    """One source or split, and where to start in it. Lanes of one `queue` are read one after another."""

    name: str
    plan: RecordPlan
    progress: Progress
    queue: int | None = None


class Stopped(Exception):
    """Unwinds a feed that was asked to stop."""


class Feed(ABC):
    longest_step = 8192  # records read between two looks at the time
    interruptible = True  # whether stopping may cancel a wait for the source

    def __init__(self, pump: Pump, lane: Lane) -> None:
        self.lane = lane
        self._pump = pump
        self.reported = start = lane.progress
        self.intake = intake = core.backend.Intake(lane.plan, start.source, pump.clock.now)
        intake.position, intake.late = start.records, start.late
        intake.rejected, intake.filtered = start.rejected, start.filtered
        if start.watermark > BEGIN and lane.plan.max_delay != END:
            intake.highest = start.watermark + lane.plan.max_delay
        self.is_reading = False
        self.is_waiting = False  # in the source's own code
        self._limit = pump.reading.batch_size
        self._blocks: list[Block] = []
        self._cut_at = self._released_at = start.records
        self._ended = self._interrupted = False
        self._locate: Callable[[int], str] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._passing = asyncio.Lock()  # held while callbacks are given late or rejected records
        self._pacer = Pacer()
        self._step, self._step_began = 16, perf_counter()

    @abstractmethod
    async def _read(self) -> None: ...

    def _bookmark(self) -> tuple[Any, int]:
        """The position to open the source at, and how many records to skip there."""
        return None, 0

    async def collect(self) -> None:
        """Take in what the source has already been promised that the run holds."""
        await self._pass_pending()

    async def close(self) -> None:  # noqa: B027
        """Release what reading opened."""

    @property
    def watermark(self) -> int:
        plan, intake = self.lane.plan, self.intake
        if plan.arrival:
            return intake.floor
        return BEGIN if plan.max_delay == END else max(intake.highest - plan.max_delay, BEGIN)

    def is_busy(self) -> bool:
        return not self.is_waiting or self.intake.position != self.reported.records

    def progress(self) -> Progress:
        intake = self.intake
        counts = intake.position, intake.late, intake.rejected, intake.filtered
        return Progress(self.reported.source, *counts, self.watermark, *self._bookmark(), self._ended)

    def cut(self) -> tuple[list[Block], Progress]:
        self._set_aside()
        blocks, self._blocks = self._blocks, []
        self.intake.wake_at = 0  # the next record starts the wait for `linger`
        if self._pump.is_open:
            self._released_at = self.intake.position
        return blocks, self.progress()

    def _set_aside(self) -> None:
        if self.intake.position != self._cut_at:
            self._cut_at = self.intake.position
            if block := self.intake.cut():
                self._blocks.append(block)

    async def run(self) -> None:
        self._task = asyncio.current_task()
        self.is_reading = True
        try:
            await self._read()
            self._ended = not self._pump.is_stopping
        except Stopped:
            pass
        except asyncio.CancelledError:
            if not (self._interrupted and self._task and self._task.uncancel() == 0):
                raise
        except Exception as error:
            if self.is_waiting:
                raise blamed(error, self.lane.name)  # noqa: B904
            raise
        self.is_reading = self.is_waiting = False
        await self._pump.dispatch(self)

    def stop(self) -> None:
        self.intake.wake_at = 0
        if self.is_waiting and self.interruptible and self._task:
            self._interrupted = self._task.cancel()

    @property
    def _held(self) -> int:
        """Records that count against the limit. A barrier under backpressure frees none of them."""
        return self.intake.position - self._released_at

    @property
    def _allowance(self) -> int:
        return max(1, min(self._step, self._limit - self._held))

    def _await_source(self) -> None:
        if self._pump.is_stopping:
            raise Stopped
        self.is_waiting = True

    async def _attend(self) -> None:
        """Do what is due between two steps of reading."""
        self.is_waiting = False
        took = perf_counter() - self._step_began
        if took > SLICE_SECONDS:
            self._step = max(1, self._step // 4)
        elif took < SLICE_SECONDS / 4:
            self._step = min(2 * self._step, self.longest_step)
        if self.intake.incident is not None:
            await self.pass_incident()
        is_full = self._held >= self._limit
        if is_full:
            await self._pump.dispatch(self)
        elif self.intake.position != self.reported.records:
            self._pump.linger()
        if is_full or self._pacer.is_due:
            await self._pacer.breathe()
            await self._pump.give_way(self)
        position = self.intake.position
        self.intake.wake_at = position + (1 if position == self._cut_at else self._allowance)
        self._step_began = perf_counter()

    async def _pass_pending(self) -> None:
        if self.intake.incident is not None:
            await self.pass_incident()

    async def pass_incident(self) -> None:
        """Returns once the callbacks have dealt with every late or rejected record read so far."""
        incident, self.intake.incident = self.intake.incident, None
        async with self._passing:
            if incident is not None:
                await self._pump.incident(incident[0], self._located(incident[1]))

    def _located(self, error: RecordError | None) -> RecordError | None:
        if error is not None and error.position is not None:
            rest = str(error).removeprefix(f"record {error.position}")
            if self._locate is not None:
                error.args = (self._locate(error.position) + rest,)
            elif self._pump.reading.names_sources:
                error.args = (f"{self.lane.name}, {error}",)
        return error

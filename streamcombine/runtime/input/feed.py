"""What all feeds share: the intake, the account of progress, and when to hand blocks on.

A feed may read while the pump is paused, since `cut` takes pieces and progress in one step.
"""

from __future__ import annotations

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from streamcombine.core.pieces import Piece
from streamcombine.core.records import blamed, brief
from streamcombine.errors import RecordError
from streamcombine.model.lookups import without_copies
from streamcombine.model.protocols import Clock, Split
from streamcombine.plan.job import Job
from streamcombine.plan.plan import Batching
from streamcombine.plan.shared_input import Reading
from streamcombine.plan.sources import LiveSource
from streamcombine.runtime.tasks import SLICE_SECONDS, Pacer
from streamcombine.stages.intakes import Incident, intakes_for
from streamcombine.stages.messages import SplitProgress
from streamcombine.state.held_ids import HeldIds

_FEW_RECORDS = 16_384


class SplitPlan(NamedTuple):
    """What one feed reads: a connector's `split`, or else the whole of source number `source`."""

    source: int
    split: Split | None
    reading: Reading
    start: SplitProgress
    in_turn: bool  # it is read after the earlier splits of its source, not beside them
    in_worker: bool
    is_text: bool = False  # so the types of its Arrow batches are only guessed
    is_decoded: bool = False  # by the crew's threads
    may_share: bool = False  # its columns among the crew; see sharing.py
    may_combine: bool = False  # as it decodes; see combining.py
    takes_whole_batches: bool = False  # no checkpoint falls within a batch
    can_wait: bool = False  # it is stored and has an end, so nothing is lost while others are read first
    shares_client: bool = False  # with the other splits of its source, which sets the order of their batches

    @property
    def opens_late(self) -> bool:
        """Whether it needs no feed until its turn, which keeps the memory of many files small."""
        return self.can_wait and not (self.reading.arrival or self.takes_whole_batches)

    @property
    def name(self) -> str:
        return f"source {self.source}" if self.split is None else self.split.name


class FeedHost(Protocol):
    """What a feed needs of the pump, which documents these."""

    jobs: Sequence[Job]
    ids: HeldIds | None
    batching: Batching
    clock: Clock
    is_stopping: bool

    @property
    def is_open(self) -> bool: ...
    def linger(self) -> None: ...
    def warn_once(self, warning: str) -> None: ...
    async def dispatch(self, feed: Feed) -> None: ...
    async def give_way(self, feed: Feed) -> None: ...
    async def incident(self, incident: Incident) -> None: ...
    def paused(self) -> AbstractAsyncContextManager[None]: ...
    async def send_on(self, feed: Feed) -> None: ...


class FeedingSource(LiveSource):
    """A live source brings its own feed."""

    @abstractmethod
    async def open_feed(self, pump: FeedHost, plan: SplitPlan) -> Feed: ...

    async def catch_up(self) -> bool:
        """True if its feed may then still have to read some of what it held at the call."""
        return False

    @abstractmethod
    async def release(self, cause: BaseException | None) -> None:
        """The run has ended, whether or not it opened a feed."""


class Stopped(Exception):
    """Unwinds a feed that was asked to stop."""


class Feed(ABC):
    longest_step = 8192  # records read between two looks at the time
    interruptible = True  # whether stopping may cancel a wait for the source

    def __init__(self, pump: FeedHost, plan: SplitPlan) -> None:
        self.plan = plan
        self._pump = pump
        self.reported = start = plan.start
        self.intakes = intakes_for(plan.reading, start, pump.clock.now, pump.ids)
        self.intake = self.intakes.front
        self._views = range(len(plan.reading.views))
        self.why_rows: str | None = None  # the reason why Arrow batches were last read as Python rows
        self.declared: dict[str, Any] | None = None  # a row that shows the types of an Arrow stream
        self.is_reading = False
        self.is_waiting = False  # in a call into the source
        self._limit = pump.batching.batch_size
        self._pieces: list[list[Piece]] = [[] for _ in self._views]
        self._cut_at = self._released_at = start.records
        self._ended = self._interrupted = self._is_mid_batch = False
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
        """Move the records that `send` accepted into the intake, and pass on a late or rejected one."""
        await self._pass_pending()

    async def close(self) -> None:  # noqa: B027
        """Release what reading opened."""

    def watermark(self, view: int) -> int:
        return self.intakes.watermark(view)

    @property
    def watermarks(self) -> list[int]:
        return list(map(self.watermark, self._views))

    def times(self, view: int) -> tuple[int, int]:
        """The highest time and the watermark of the records that `take_pieces` has given."""
        if self._is_mid_batch:
            return self.reported.views[view].highest, self.reported.views[view].watermark
        return self.intakes.judges[view].highest, self.watermark(view)

    @property
    def has_news(self) -> bool:
        """Whether its progress differs from what it last reported."""
        reported = self.reported
        return self.intake.position != reported.records or self.watermarks != [
            view.watermark for view in reported.views
        ]

    def settle(self) -> None:
        """A checkpoint may hold no id of a batch that is held back, so such a batch is settled whole."""
        if not self._is_mid_batch:
            self.intakes.settle()

    def raise_floor(self, view: int, watermark: int) -> None:
        """From now on, judge a view's records by this watermark too."""
        self.settle()
        self.intakes.raise_floor(view, watermark)

    def pass_time(self, now: int) -> None:
        """No record will arrive before `now`."""
        for view, plan in enumerate(self.plan.reading.views):
            if plan.arrival:
                self.raise_floor(view, now)

    def is_busy(self) -> bool:
        return not self.is_waiting or self.intake.position != self.reported.records

    def progress(self) -> SplitProgress:
        position, skip = self._bookmark()
        return self.intakes.progress(self.watermarks, self._ended)._replace(position=position, skip=skip)

    def cut(self) -> tuple[list[list[Piece]], SplitProgress]:
        """Each view's pieces, and the progress that they make."""
        if self._is_mid_batch:
            return [], self.reported
        self._end_block()
        pieces, self._pieces = self._pieces, [[] for _ in self._views]
        self.intake.wake_at = 0  # the next record starts the wait for `linger`
        if self._pump.is_open:
            self._released_at = self.intake.position
        return pieces, self.progress()

    def take_pieces(self, view: int) -> list[Piece]:
        """One view's, for a read that cannot wait for the next `cut`. That will report their progress."""
        if self._is_mid_batch:
            return []
        self.intakes.settle()
        pieces, self._pieces[view] = self._pieces[view], []
        block = self.intakes.take_block(view)
        return pieces if block is None else [*pieces, block]

    @property
    def holds_bulk(self) -> bool:
        """Whether `take_pieces` may give more than the event loop should combine in one go."""
        return any(self._pieces) or self.intake.position - self._cut_at > _FEW_RECORDS

    @asynccontextmanager
    async def _whole_batch(self) -> AsyncIterator[None]:
        """What is read inside is held back, and then sent on all at once."""
        limit, self._limit, self._is_mid_batch = self._limit, sys.maxsize, True
        yield
        self._limit, self._is_mid_batch = limit, False
        await self._pass_pending()
        if self.has_news:
            await self._pump.dispatch(self)

    def _end_block(self) -> None:
        if self.intake.position != self._cut_at:
            self._cut_at = self.intake.position
            self.intakes.settle()
            self._add_pieces([[block] if (block := self.intakes.take_block(n)) else [] for n in self._views])

    def _add_pieces(self, pieces: Sequence[Sequence[Piece]]) -> None:
        for held, more in zip(self._pieces, pieces, strict=False):
            held += more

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
                raise blamed(error, self.plan.name)  # noqa: B904
            raise
        self.is_reading = self.is_waiting = False
        await self._pass_pending()
        await self._pump.dispatch(self)

    def stop(self) -> None:
        self.intake.wake_at = 0
        if self.is_waiting and self.interruptible and self._task:
            self._interrupted = self._task.cancel()

    @property
    def _held(self) -> int:
        """Records read since the pump last took some while it was open. At `batch_size`, reading waits."""
        return self.intake.position - self._released_at

    @property
    def _step_size(self) -> int:
        return max(1, min(self._step, self._limit - self._held))

    def _before_source(self) -> None:
        """Called before each call into the source, which `stop` may then interrupt."""
        if self._pump.is_stopping:
            raise Stopped
        self.is_waiting = True

    async def _between_steps(self) -> None:
        """Pass on incidents and full blocks, give the loop a turn, and size the next step to last a slice."""
        self.is_waiting = False
        self.settle()
        took = perf_counter() - self._step_began
        if took > SLICE_SECONDS:
            self._step = max(1, self._step // 4)
        elif took < SLICE_SECONDS / 4:
            self._step = min(2 * self._step, self.longest_step)
        if self.intakes.has_incident:
            await self.pass_incidents()
        is_full = self._held >= self._limit
        if is_full:
            await self._pump.dispatch(self)
        elif self.intake.position != self.reported.records:
            self._pump.linger()
        if is_full or self._pacer.is_due:
            await self._pacer.give_turn()
            await self._pump.give_way(self)
        position = self.intake.position
        self.intake.wake_at = position + (1 if position == self._cut_at else self._step_size)
        self._step_began = perf_counter()

    async def _pass_pending(self) -> None:
        self.settle()
        if self.intakes.has_incident:
            await self.pass_incidents()

    async def pass_incidents(self) -> None:
        """Returns once the callbacks have dealt with every late or rejected record that is settled."""
        incidents = list(map(self._as_told, self.intakes.take_incidents()))
        async with self._passing:
            for incident in incidents:
                await self._pump.incident(incident)
                if len(incidents) > 1:
                    await self._pacer.give_turn()

    def _as_told(self, incident: Incident) -> Incident:
        if incident.error is not None:
            self._locate_error(incident.error)
        return incident

    def _locate_error(self, error: RecordError) -> None:
        if copied := self.plan.reading.copied:
            read, error.record = error.record, without_copies(copied, error.record)
            error.args = (str(error).replace(brief(read), brief(error.record), 1),)
        if error.position is not None:
            rest = str(error).removeprefix(f"record {error.position}")
            if self._locate is not None:
                error.args = (self._locate(error.position) + rest,)
            elif self._pump.batching.names_sources:
                error.args = (f"{self.plan.name}, {error}",)

"""The driver: one attempt at a run, from its checkpoint or from nothing to its end.

It makes no decision about time, barriers or credit. It carries blocks from the pump to the coordinator,
the coordinator's letters to the workers, and their replies back.

Invariants:
- Letters to workers are sent only while the pump is paused or is itself sending, which keeps their order.
- Taking replies never waits for the pump or for the consumer, so a barrier always comes back.
"""

import asyncio
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple, Self

from streamcombine.core.instants import SECOND, to_datetime, to_micros
from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import BEGIN, END, FORMAT
from streamcombine.errors import RecordError, RunStateError
from streamcombine.model.protocols import Split
from streamcombine.model.results import Stats
from streamcombine.plan.ambient import Ambient
from streamcombine.plan.explain import Observed
from streamcombine.plan.job import Job
from streamcombine.plan.plan import Plan
from streamcombine.plan.sources import SourcePlan
from streamcombine.runtime.backlog import Backlog
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.channel import Channel, Links
from streamcombine.runtime.executors.starting import start_workers
from streamcombine.runtime.input.feed import SplitPlan
from streamcombine.runtime.input.incidents import Incidents
from streamcombine.runtime.input.inlet import InletSource
from streamcombine.runtime.input.opening import SplitRegister, open_feed
from streamcombine.runtime.input.pump import Pump
from streamcombine.runtime.input.splits import SplitFeed, is_local
from streamcombine.runtime.naps import Naps
from streamcombine.runtime.output.delivery import SINK, Delivery
from streamcombine.runtime.output.outbox import Outbox
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.tasks import Periodic, Signal, Tasks
from streamcombine.runtime.threads import dismiss
from streamcombine.stages.coordinator import Coordinator, Letter
from streamcombine.stages.merge import only_keys
from streamcombine.stages.messages import (
    Action,
    Copy,
    Credit,
    Data,
    Passed,
    Progress,
    ReadSplits,
    Report,
    WorkerStatus,
)
from streamcombine.stages.watermarks import STALL_WARNING
from streamcombine.state.checkpoints import START_ANEW, Manifest, PieceMark, SourceMark, ViewMark
from streamcombine.state.serializers import Pickle
from streamcombine.wording import log

_STATS_PERIOD = SECOND
_MANY_REJECTED = 1000


class Attempt(NamedTuple):
    """What the supervisor lends a driver. It joins `tasks`, and then unwinds `cleanup`."""

    tasks: Tasks
    cleanup: AsyncExitStack
    callbacks: Callbacks
    changed: Signal  # notified when results arrive or are taken, and when the input ends


class Driver:
    def __init__(
        self,
        plan: Plan,
        attempt: Attempt,
        job: Job,
        links: Links,
        splits: SplitRegister,
        saver: Saver | None,
        delivered: int,
    ) -> None:
        (self._aggregation,) = plan.aggregations
        self._plan, self._job, self._links, self._splits, self._saver = plan, job, links, splits, saver
        self._tasks, self._cleanup, self._callbacks, self._changed = attempt
        self._coordinator = Coordinator(job, plan.input.idle_timeout)
        self._pump = Pump(job, plan.input.batching, plan.clock, self, self._tasks)
        self._incidents = Incidents(plan.input, self._aggregation, self._callbacks)
        self._delivery = Delivery(self._aggregation, self._callbacks)
        self.outbox = Outbox(self._aggregation, self._coordinator.results, delivered, self._after_take)
        has_sink = self._aggregation.sink is not None
        self.backlog = Backlog(self.outbox, self._coordinator, self._changed, has_sink)
        self._returns_all = self._aggregation.returns_all
        self.outbox.is_held = self._returns_all and saver is not None
        self.periodic: list[Periodic] = []
        self.has_read_all = self.has_saved_all = False
        self._has_overdue_windows = False  # they ended while the job was down
        self._on_copy: Callable[[Piece], Awaitable[None]] | None = None
        self._passed, self._moved = Signal(), asyncio.Event()
        self._saves_begun = self._latest_asked_save = 0

    # Starting and ending

    @classmethod
    async def start(cls, plan: Plan, attempt: Attempt) -> Self:
        (aggregation,) = plan.aggregations
        saver = Saver(plan, plan.checkpoint) if plan.checkpoint else None
        if saver:
            attempt.cleanup.push_async_callback(saver.close)
        manifest = (await saver.open() if saver else None) or Manifest("", 0, FORMAT, {}, {})
        view = manifest.views.get(aggregation.name, ViewMark({}, BEGIN, 0, None, []))
        register = SplitRegister(plan, aggregation, manifest)
        splits = await register.list_splits()
        job, replies = (
            replace(aggregation.job, resumed_at=view.watermark, ambient=Ambient.current()),
            Channel(),
        )
        attempt.cleanup.push_async_callback(dismiss, job.crew)
        links = await start_workers(plan.executor, job, replies, attempt.tasks, attempt.cleanup)
        driver = cls(plan, attempt, job, links, register, saver, view.results_out)
        attempt.tasks.spawn(driver._take_replies(replies))
        await driver._open(splits, view)
        return driver

    async def _open(self, splits: list[SplitPlan], view: ViewMark) -> None:
        self._pump.raise_floor(view.watermark)
        self._cleanup.push_async_callback(self._callbacks.close, "a file", self._pump.close)
        for split in splits:
            await self._open_split(split)
        if self._saver:
            for mark in view.pieces:  # one worker routes all of them, which keeps their order
                await self._send(
                    [Letter(0, Data(await self._saver.read(self._aggregation, mark), restored=True))]
                )
        await self._send(self._coordinator.begin())
        if self._coordinator.has_ended:
            await self._refuse_input(splits)
        self._cleanup.push_async_callback(self._callbacks.close, SINK, self._delivery.close)
        await self._delivery.open(view.sink, self._plan.is_service)
        if self._saver and self._saver.saved_at is None:
            await self.save()  # claims the directory for this job, and pins where the sink began
        if not self._coordinator.has_ended:
            await self._hand_to_workers(splits)
            self._pump.start()
        self._has_overdue_windows = bool(view.pieces) and self._job.window.period() < END
        self._start_timers(any(split.records.arrival for split in splits))

    async def _open_split(self, split: SplitPlan) -> None:
        self._coordinator.add_split(split.name, split.start, self.now(), split.in_worker, split.can_wait)
        if split.opens_late and not split.in_worker:
            self._pump.add_file(split)
        elif not split.in_worker:
            feed = await open_feed(self._plan.input.sources[split.source], self._pump, split)
            self._cleanup.push_async_callback(self._callbacks.close, split.name, feed.close)
            self._pump.add(feed)

    async def _hand_to_workers(self, splits: list[SplitPlan]) -> None:
        shares: dict[int, list[SplitPlan]] = {}
        for split in splits:
            if split.in_worker:
                shares.setdefault(self._coordinator.next_reader(), []).append(split)
        batching = self._plan.input.batching
        await self._send(
            Letter(to, ReadSplits(Pickle().dumps((batching, share)))) for to, share in shares.items()
        )

    async def add_split(self, source: int, split: Split) -> None:
        """Read a further split of source number `source`. The run's watermark applies to it."""
        async with self._pump.paused():
            if self._coordinator.has_ended or self._pump.is_stopping:
                raise RunStateError(f"the run has stopped reading, so it cannot take {split.name}")
            self._pump.raise_floor(self._coordinator.event_time)
            await self._open_split(planned := self._splits.add(source, split))
            await self._hand_to_workers([planned])

    async def _refuse_input(self, splits: list[SplitPlan]) -> None:
        """For a job that has finished. Its files are only opened, to see that they are the same ones."""
        for split in splits:
            if split.split and self._plan.input.sources[split.source].is_finite and not is_local(split.split):
                feed = SplitFeed(self._pump, split)
                self._cleanup.push_async_callback(feed.close)
                await feed.verify()
        reason = f"the job in {self._plan.checkpoint} has finished"
        for inlet in self._inlets():
            inlet.refuse(
                f"{reason}, since an earlier run's inlet was closed or the run was drained. To shut down a "
                "job that should go on, leave its `async with` block or await run.suspend(). "
                f"To take records again, {START_ANEW}"
            )
        await self._pump.stop()
        log.warning("%s, so its sources are not read; to read them again, %s", reason, START_ANEW)

    def _inlets(self) -> list[InletSource]:
        return [part.source for part in self._plan.input.sources if isinstance(part.source, InletSource)]

    def _start_timers(self, has_arrival_time: bool) -> None:
        plan, aggregation, window = self._plan, self._aggregation, self._job.window
        if aggregation.emit_every:
            self.periodic.append(Periodic(self.now, aggregation.emit_every, self._emit_provisional))
        if self._saver:
            self.periodic.append(Periodic(self.now, plan.checkpoint_every, lambda: self.save(unasked=True)))
        if on_stats := plan.on_stats:
            call = self._callbacks.call
            self.periodic.append(
                Periodic(self.now, _STATS_PERIOD, lambda: call("on_stats", on_stats, self.stats()))
            )
        naps = Naps(plan.clock, window, has_arrival_time, plan.input.idle_timeout)
        for periodic in self.periodic:
            self._tasks.spawn(periodic.run(naps.longest))
        has_windows = window.has_spans() or window.counts_arrivals()
        if has_windows:
            self._tasks.spawn(self._follow_clock(naps))
        if aggregation.sink is not None:
            self._tasks.spawn(self._delivery.run(self.outbox, self._changed))
        elif has_windows or aggregation.emit_every:
            self._tasks.spawn(self.backlog.warn_of_stall(self._pump, bool(self._inlets())))

    async def run_to_end(self) -> None:
        while not self._coordinator.has_ended:
            async with self._pump.paused():
                self._moved.clear()
                await self._advance()
            await self._moved.wait()
        await self.pass_barrier(Action.SETTLE)  # brings the last reports of workers that read
        self._incidents.warn_if_all_rejected(self.stats())
        self.has_read_all = True
        self._changed.notify()
        if self.outbox.is_held and self._returns_all:
            await self.save(last=True)
            self.outbox.is_held = False
            self._changed.notify()
        await self._changed.until(lambda: self.outbox.is_exhausted)
        await (self.save(last=True) if self._saver else self._delivery.commit())
        self._tasks.finish()

    def return_all(self) -> None:
        """The consumer will keep every final. With a checkpoint, none is handed out before the last save."""
        if not self._returns_all:
            self._returns_all, self.outbox.defers_finishing = True, self._job.finishes_in_bulk
            self.outbox.is_held |= self._saver is not None and not self.has_read_all
            self._coordinator.lift_credit()
            self._answer()

    @property
    def can_read_again(self) -> bool:
        return not any(is_local(split.split) for split in self._splits.by_label.values())

    def observed(self) -> Observed:
        return self._pump.observed()

    def splits(self) -> list[tuple[SourcePlan, SplitPlan]]:
        return [(self._plan.input.sources[split.source], split) for split in self._splits.by_label.values()]

    def progress(self) -> dict[int, Progress]:
        """Of each split, by its number. The next barrier covers it."""
        return self._coordinator.progress() | self._pump.progress()

    @property
    def has_stopped_reading(self) -> bool:
        return self._pump.is_stopping or self._coordinator.has_ended

    def is_waiting_for(self, split: int) -> bool:
        return self._pump.is_waiting_for(split)

    def stats(self) -> Stats:
        saved_at = self._saver.saved_at if self._saver else None
        return replace(
            self._coordinator.stats(self._pump.progress()),
            results_out=self.outbox.delivered,
            backpressure_seconds=self._pump.closed_seconds,
            last_checkpoint=None if saved_at is None else to_datetime(saved_at),
        )

    # From the pump, whose Outlet this is, to the workers

    def now(self) -> int:
        return to_micros(self._plan.clock.now())

    async def send(self, piece: Piece) -> None:
        await self._send(self._coordinator.share_out(piece, self.now()))

    async def report(self, progress: Progress, worker: int | None = None) -> None:
        track = self._coordinator.track(progress.split)
        if progress.late > track.progress.late:
            self._incidents.note_late(track.name, progress.late)
        if self._coordinator.report(progress, self.now(), worker):
            self._moved.set()
        if progress.rejected >= _MANY_REJECTED and not self._incidents.has_judged_rejections:
            self._incidents.warn_if_all_rejected(self.stats())  # the input may never end

    def declare(self, source: int, row: dict[str, Any]) -> None:
        self.outbox.types.declare(source, row)

    async def incident(self, record: Any, error: RecordError | None) -> None:
        await self._incidents.tell(record, error)

    async def _send(self, letters: Iterable[Letter]) -> None:
        for to, message in letters:
            await self._links.workers[to].put(message)
        if self._coordinator.has_ended:
            self._moved.set()
            self._pump.set_open(True)

    # From the workers and merge stages

    async def _take_replies(self, replies: Channel) -> None:
        while True:
            match reply := await replies.get():
                case Copy(piece):
                    if self._on_copy and piece:
                        await self._on_copy(piece)
                case Report(worker, news):
                    progress, incidents, declared = pickle.loads(news)
                    for source, row in declared:
                        self.declare(source, row)
                    for record, error, cause in incidents:
                        if error is not None:
                            error.__cause__ = cause
                        await self.incident(record, error)
                    self._splits.note_bytes_read(progress)
                    await self.report(progress, worker)
                    self._answer()
                case _:
                    self._coordinator.receive(reply, self.now())
                    if isinstance(reply, Passed):
                        self._passed.notify()
                    elif not isinstance(reply, WorkerStatus):
                        self._pump.set_open(self._coordinator.has_ended or not self._coordinator.is_stalled)
                        self._answer()
                        self._changed.notify()

    def _answer(self) -> None:
        for to, message in self._coordinator.answers(may_read=self._pump.is_open):
            (self._links.stages if isinstance(message, Credit) else self._links.workers)[to].post(message)

    def _after_take(self) -> None:
        self._answer()
        if self.outbox.is_exhausted:
            self._changed.notify()

    # Time

    async def _advance(self) -> None:
        """Call while the pump is paused."""
        may_idle = self._plan.input.idle_timeout is not None
        letters = self._coordinator.advance(self.now(), self._pump.busy_splits() if may_idle else set())
        if may_idle:  # the run's watermark can then pass a split's own
            self._pump.raise_floor(self._coordinator.event_time)
        await self._send(letters)

    async def tick(self) -> None:
        """Close the windows that the clock has ended."""
        if not self._pump.is_open or self._coordinator.has_ended:
            return
        async with self._pump.paused():
            await self._pump.pass_time(now := self.now())
            if self._job.window.counts_arrivals():
                await self._pump.flush()
                await self._send(self._coordinator.time_out(now))
            await self._advance()
        for name in self._coordinator.newly_stalling(now, self._pump.busy_splits()):
            log.warning(
                "%s has been quiet for over %d s, and keeps windows from closing; "
                "pass idle_timeout= to let the run go on without a quiet source",
                name,
                STALL_WARNING // SECOND,
            )

    async def _follow_clock(self, naps: Naps) -> None:
        def next_look(was_held_up: bool) -> float:
            return monotonic() + naps.after(self.now(), was_held_up) / SECOND

        due = next_look(was_held_up=True)  # windows may have ended while the job was down
        while not self._coordinator.has_ended:
            await asyncio.sleep(due - monotonic())
            due = next_look(was_held_up=not self._pump.is_open)
            await self.tick()

    # Commands, each of which is a barrier

    @asynccontextmanager
    async def _at_barrier(
        self,
        action: Action,
        probe: Partial | None = None,
        on_copy: Callable[[Any], Awaitable[None]] | None = None,
    ) -> AsyncIterator[None]:
        """Inside, every accepted record has reached its merge stage, and the stages have done `action`."""
        async with self._pump.paused():
            await self._pump.flush()
            await self._advance()
            self._on_copy = on_copy
            await self._send(self._coordinator.barrier(action, probe))
            await self._passed.until(lambda: self._coordinator.has_passed)
            yield
            self._on_copy = None
            await self._send(self._coordinator.resume())

    async def pass_barrier(self, action: Action) -> None:
        async with self._at_barrier(action):
            pass

    async def _emit_provisional(self) -> None:
        if self._pump.is_open and not (self._coordinator.has_ended or self._returns_all):
            await self.pass_barrier(Action.PROVISIONAL)

    async def await_delivery(self) -> None:
        """Until no result waits. With no sink, only for as long as something goes on taking them."""
        while await self.backlog.await_end():
            await self.pass_barrier(Action.SETTLE)  # more may be on their way

    async def relieve_stall(self) -> None:
        """If reading waits for results that nothing is taking, let them pile up instead."""
        if await self.backlog.is_abandoned():
            self._coordinator.lift_credit()
            self._answer()

    async def snapshot(self, probe: Partial | None) -> list[Partial]:
        has_sink = self._aggregation.sink is not None
        if self._job.window.period() < END:
            await self.tick()
        if self._has_overdue_windows and has_sink:
            await self.pass_barrier(Action.SETTLE)
            while self.backlog and await self.backlog.await_next_delivery():
                pass
            self._has_overdue_windows = False
        pieces: list[Partial] = []

        async def keep(piece: Partial) -> None:
            pieces.append(piece)

        async with self._at_barrier(Action.SNAPSHOT, probe, keep):
            pieces[:0] = [only_keys(piece, probe) for piece in self.outbox.undelivered(has_sink)]
        return sorted(pieces, key=lambda piece: piece.span or (BEGIN, END))

    async def drain(self) -> None:
        await self._pump.stop()
        async with self._pump.paused():
            await self._send(self._coordinator.end())
        await self.pass_barrier(Action.SETTLE)

    async def suspend(self) -> None:
        await self._pump.stop()
        await self.save(last=True, holding=True)
        self._tasks.finish()

    async def save(self, unasked: bool = False, last: bool = False, holding: bool = False) -> bool:
        """`unasked`: by the timer, not the consumer. `holding`: hand out no result afterwards. Gives True."""
        saver, aggregation, outbox = self._saver, self._aggregation, self.outbox
        assert saver is not None
        marks: list[PieceMark] = []

        async def write(piece: Piece) -> None:
            marks.append(await saver.write(aggregation, piece))

        begun_before = self._saves_begun
        async with self._delivery.paused():
            # Callers that queued up behind one save share the next.
            if self.has_saved_all or (not last and self._latest_asked_save > begun_before):
                return True
            self._saves_begun += 1
            async with self._at_barrier(Action.SAVE, on_copy=write):
                undelivered = [piece.copy() for piece in outbox.undelivered(unasked) if piece]
                results_out, watermark = outbox.confirmed(unasked), self._coordinator.watermark
                sources = {label: self._mark_of(split) for label, split in self._splits.by_label.items()}
                if holding:
                    outbox.hold()
            await self._pump.pass_incidents()  # a resumed run will not read those records again
            position = await self._delivery.commit()
            marks[:0] = [await saver.write(aggregation, piece) for piece in undelivered]
            view = ViewMark(aggregation.identity, watermark, results_out, position, marks)
            await saver.commit(sources, {aggregation.name: view})
            self.has_saved_all = last
            if not unasked:
                self._latest_asked_save = self._saves_begun
        return True

    def _mark_of(self, split: SplitPlan) -> SourceMark:
        progress = self._coordinator.track(split.start.split).progress
        return SourceMark(**{name: getattr(progress, name) for name in SourceMark._fields})

"""The driver: one attempt at a run, from its checkpoint or from nothing to its end.

It makes no decision about time, barriers or credit. It starts the parts, carries blocks from the pump to each
view, and brings the workers' replies back. Taking replies never waits for the pump or for a consumer, so a
barrier always comes back.
"""

import asyncio
import pickle
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, Self

from streamcombine.core.instants import SECOND, to_datetime, to_micros
from streamcombine.core.pieces import Piece
from streamcombine.errors import RunStateError
from streamcombine.model.protocols import Split
from streamcombine.model.results import Stats
from streamcombine.plan.ambient import Ambient
from streamcombine.plan.plan import Plan
from streamcombine.plan.resuming import Resumption
from streamcombine.plan.sources import Steward
from streamcombine.runtime.attempt import Attempt
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.checkpointing import Checkpointer
from streamcombine.runtime.executors.starting import start_workers
from streamcombine.runtime.input.feed import SplitPlan
from streamcombine.runtime.input.incidents import Incidents
from streamcombine.runtime.input.inputs import Inputs, held_ids
from streamcombine.runtime.input.opening import SplitRegister
from streamcombine.runtime.input.pump import Pump
from streamcombine.runtime.naps import Naps
from streamcombine.runtime.output.delivery import SINK
from streamcombine.runtime.roll_ups import Relay, RollUp
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.state_reads import StateReader
from streamcombine.runtime.tasks import Periodic
from streamcombine.runtime.threads import dismiss
from streamcombine.runtime.traffic import Traffic
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.stages.intakes import Incident
from streamcombine.stages.messages import Action, Copy, Passed, Report, SplitProgress, Tagged, WorkerStatus
from streamcombine.state.checkpoints import Manifest
from streamcombine.wording import log

_STATS_PERIOD = SECOND
_MANY_REJECTED = 1000


class Driver:
    def __init__(
        self,
        plan: Plan,
        attempt: Attempt,
        views: list[ViewDriver],
        register: SplitRegister,
        resumption: Resumption,
        saver: Saver | None,
    ) -> None:
        self._plan, self._attempt = plan, attempt
        self._tasks, self._cleanup, self._callbacks, self._changed = attempt
        self.views = {view.name: view for view in views}
        self._incidents = Incidents(plan.input, self._callbacks)
        if ids := held_ids(plan, resumption.ids):
            self._cleanup.callback(ids.close)
        jobs = [view.job for view in views if view.aggregation.parent is None]
        self.pump = Pump(jobs, plan.input.batching, plan.clock, self, self._tasks, ids)
        relays = [self._relay_of(view) for view in views if view.rolled_up]
        may_idle = plan.input.idle_timeout is not None
        self.traffic = Traffic(self.pump, views, relays, self.now, self._changed, may_idle)
        self.inputs = Inputs(plan, register, self.traffic, attempt)
        self.readers = {view.name: StateReader(view, self.traffic, self._tasks) for view in views}
        self._checkpointer = Checkpointer(saver, self.traffic, self.inputs) if saver else None
        self._returns_all = views[0].aggregation.returns_all
        views[0].outbox.is_held = self._returns_all and saver is not None
        self.periodic: list[Periodic] = []
        self.has_read_all = self.has_closed_sinks = False
        self._moved, self._thread = asyncio.Event(), threading.get_ident()

    def _relay_of(self, parent: ViewDriver) -> Relay:
        children = (view for view in self.views.values() if view.aggregation.parent == parent.name)
        return Relay(parent, [RollUp(view, parent, self._incidents, self.now) for view in children])

    # Starting

    @classmethod
    async def start(cls, plan: Plan, attempt: Attempt) -> Self:
        saver = Saver(plan, plan.checkpoint) if plan.checkpoint else None
        if saver:
            attempt.cleanup.push_async_callback(saver.close)
        manifest = await saver.open() if saver else Manifest()
        resumption = Resumption(plan, manifest, saver and saver.resumed and saver.resumed.path)
        if saver and saver.resumed:
            saver.reader()  # refuses another serializer before anything is opened
        resumed = list(resumption.views.values())
        register = SplitRegister(
            plan, [view for view in resumed if view.aggregation.parent is None], manifest
        )
        splits = await register.list_splits()
        jobs, replies = [view.aggregation.job for view in resumed], Channel[Tagged]()
        attempt.cleanup.push_async_callback(dismiss, jobs[0].crew)
        if jobs[0].remote:
            jobs[0] = replace(jobs[0], ambient=Ambient.current())
        links = await start_workers(plan.executor, jobs, replies, attempt.tasks, attempt.cleanup)
        parents = {aggregation.parent for aggregation in plan.aggregations}
        views = [
            ViewDriver(view, own, attempt, plan.input.idle_timeout, view.aggregation.name in parents)
            for view, own in zip(resumed, links, strict=True)
        ]
        driver = cls(plan, attempt, views, register, resumption, saver)
        attempt.tasks.spawn(driver._take_replies(replies))
        await driver._open(splits, resumption)
        return driver

    async def _open(self, splits: list[SplitPlan], resumption: Resumption) -> None:
        traffic, checkpointer = self.traffic, self._checkpointer
        for number, view in enumerate(traffic.roots):
            self.pump.raise_floor(number, view.job.resumed_at)
        self._cleanup.push_async_callback(self._callbacks.close, "a file", self.pump.close)
        for source, steward in self.inputs.register.stewards.items():
            self._cleanup.push_async_callback(self._callbacks.close, f"source {source}", steward.close)
        for split in splits:
            await self.inputs.open(split)
        if checkpointer:
            await checkpointer.restore(resumption.ids)
        for view in traffic.views:
            await view.send(view.coordinator.begin())
        if traffic.has_input_ended:
            await self.inputs.refuse(splits)
        elif checkpointer:
            await self.inputs.replay_journals(checkpointer.saver)
        for view in traffic.views:
            self._cleanup.push_async_callback(self._callbacks.close, SINK, view.delivery.close)
            await view.delivery.open(view.resumed.mark.sink, self._plan, view.resumed.has_other_outputs)
        if checkpointer and (checkpointer.saver.saved_at is None or resumption.changes):
            await checkpointer.save()  # claims the directory for this job, and pins where the sinks began
        for change in resumption.changes:
            log.warning("upgrading the checkpoint in %s: %s", self._plan.checkpoint, change.effect)
        if not traffic.has_input_ended:
            await self.inputs.hand_to_workers(splits)
            self.pump.start()
            for source, steward in self.inputs.register.stewards.items():
                self._tasks.spawn(self._take_new_splits(source, steward))
        self._start_timers()
        self._start_delivery()

    async def _take_new_splits(self, source: int, steward: Steward) -> None:
        with suppress(RunStateError):  # the run has stopped reading
            while splits := await steward.new_splits():
                for split in splits:
                    await self.add_split(source, split)

    async def add_split(self, source: int, split: Split) -> None:
        """Read a further split of source number `source`. Each view's watermark applies to it."""
        async with self.pump.paused():
            if self.has_stopped_reading:
                raise RunStateError(f"the run has stopped reading, so it cannot take {split.name}")
            for number, view in enumerate(self.traffic.roots):
                self.pump.raise_floor(number, view.coordinator.event_time)
            await self.inputs.open(planned := self.inputs.register.add(source, split))
            await self.inputs.hand_to_workers([planned])

    def _start_timers(self) -> None:
        plan, views = self._plan, self.traffic.views
        actions: list[tuple[int, Callable[[], Awaitable[object]]]] = [
            (every, partial(self._emit_provisional, view))
            for view in views
            if (every := view.aggregation.emit_every)
        ]
        if self._checkpointer:
            actions.append((plan.checkpoint_every, partial(self._checkpointer.save, unasked=True)))
        actions += ((_STATS_PERIOD, partial(self._tell_stats, *each)) for each in plan.stats_callbacks)
        self.periodic = [Periodic(self.now, *action) for action in actions]
        naps = [
            Naps(plan.clock, view.job.window, view.has_arrival_time, plan.input.idle_timeout)
            for view in views
        ]
        for periodic in self.periodic:
            self._tasks.spawn(periodic.run(naps[0].longest))
        if timed := [own for own, view in zip(naps, views, strict=True) if view.job.window.closes_early()]:
            self._tasks.spawn(self._follow_clock(timed))

    def _start_delivery(self) -> None:
        for relay in self.traffic.relays:
            self._tasks.spawn(self.traffic.keep_relaying(relay))
        for view in self.traffic.views:
            if view.has_sink:
                self._tasks.spawn(view.delivery.run(view.outbox, self._changed))
            elif not view.rolled_up and (view.job.window.closes_early() or view.aggregation.emit_every):
                self._tasks.spawn(view.backlog.warn_of_stall(view.name, bool(self.inputs.inlets)))

    async def _follow_clock(self, naps: list[Naps]) -> None:
        def next_look(was_held_up: bool) -> float:
            return monotonic() + min(own.after(self.now(), was_held_up) for own in naps) / SECOND

        due = next_look(was_held_up=True)  # windows may have ended while the job was down
        while not self.traffic.has_input_ended:
            await asyncio.sleep(due - monotonic())
            due = next_look(was_held_up=not self.pump.is_open)
            await self.traffic.tick()

    async def _emit_provisional(self, view: ViewDriver) -> None:
        if self.pump.is_open and not (view.has_ended or self._returns_all):
            await self.traffic.pass_barrier(Action.PROVISIONAL, [view])

    async def _tell_stats(self, view: str | None, on_stats: Callable[[Stats], object]) -> None:
        await self._callbacks.call("on_stats", on_stats, self.stats(view))

    # Ending

    async def run_to_end(self) -> None:
        traffic, views = self.traffic, self.traffic.views
        while not traffic.has_input_ended:
            async with self.pump.paused():
                self._moved.clear()
                await traffic.advance()
            if not traffic.has_input_ended:
                await self._moved.wait()
        await traffic.pass_barrier(Action.SETTLE)  # brings the last reports of workers that read
        self._warn_if_all_rejected()
        self.has_read_all = True
        self._changed.notify()
        if views[0].outbox.is_held and self._returns_all:
            await self.save(last=True)
            views[0].outbox.is_held = False
            self._changed.notify()
        if with_sinks := [view for view in views if view.has_sink]:
            await self._changed.until(lambda: all(view.outbox.is_exhausted for view in with_sinks))
            if not self.has_given_all:  # the other views may never be iterated
                await self._commit(last=False)
                await self._close_sinks()
        await self._changed.until(lambda: self.has_given_all)
        await self._commit(last=True)
        self._tasks.finish()

    async def _commit(self, last: bool) -> None:
        if self._checkpointer:
            return await self._checkpointer.save(unasked=not last, last=last)
        for view in self.traffic.views:
            async with view.delivery.paused():
                await view.delivery.commit()

    async def _close_sinks(self) -> None:
        for view in self.traffic.views:
            async with view.delivery.paused():
                await self._callbacks.close(SINK, view.delivery.close)
        self.has_closed_sinks = True
        self._changed.notify()

    @property
    def has_given_all(self) -> bool:
        return all(view.outbox.is_exhausted for view in self.traffic.views)

    @property
    def has_saved_all(self) -> bool:
        return self._checkpointer is not None and self._checkpointer.has_saved_all

    @property
    def has_stopped_reading(self) -> bool:
        return self.pump.is_stopping or self.traffic.has_input_ended

    def stats(self, view: str | None) -> Stats:
        """Of a view; or, for None, of what happens before the views. Any thread may ask."""
        if threading.get_ident() == self._thread and not self._tasks.is_finished:
            self.pump.settle()
        if view is None:
            stats = self.inputs.stats()
        else:
            number, is_root = self.readers[view].number, self.views[view].aggregation.parent is None
            unsent = self.pump.progress() if is_root else {}
            stats = self.views[view].stats(
                {split: progress.views[number] for split, progress in unsent.items()}
            )
            if self.inputs.ids and not view:  # a stream has no flow to count them
                stats = replace(stats, spilled_bytes=stats.spilled_bytes + self.inputs.ids.spilled_bytes)
        saved_at = self._checkpointer.saver.saved_at if self._checkpointer else None
        return replace(
            stats,
            backpressure_seconds=self.pump.closed_seconds,
            last_checkpoint=None if saved_at is None else to_datetime(saved_at),
        )

    # From the pump, whose Outlet this is, to the workers

    def now(self) -> int:
        return to_micros(self._plan.clock.now())

    async def send(self, view: int, piece: Piece) -> None:
        await self.traffic.roots[view].add(piece, self.now())

    async def report(self, progress: SplitProgress, worker: int | None = None) -> None:
        now = self.now()
        self.inputs.record(progress, worker)
        for view, had in zip(self.traffic.roots, progress.views, strict=True):
            track = view.coordinator.track(had.split)
            if had.late > track.progress.late:
                self._incidents.note_late(view.aggregation, track.name, had.late)
            view.coordinator.note_behind(had.split, progress.is_behind)
            if view.coordinator.report(had, now):
                self._moved.set()
            if view.links.fused:
                view.links.fused.report_now()
        if progress.rejected >= _MANY_REJECTED and not self._incidents.has_judged_rejections:
            self._warn_if_all_rejected()  # the input may never end

    def _warn_if_all_rejected(self) -> None:
        if self._incidents.has_rejections:
            each = (self.stats(view.name) for view in self.traffic.roots)
            self._incidents.warn_if_all_rejected(max(each, key=lambda stats: stats.combined + stats.late))

    def declare(self, source: int, row: dict[str, Any]) -> None:
        for view in self.traffic.roots:
            view.outbox.types.declare(source, row)

    async def incident(self, incident: Incident) -> None:
        await self._incidents.tell(
            self.traffic.roots[incident.view].aggregation, incident.record, incident.error
        )

    # From the workers and merge stages

    async def _take_replies(self, replies: Channel[Tagged]) -> None:
        while True:
            number, reply = await replies.get()
            view = self.traffic.views[number]
            match reply:
                case Copy(piece):
                    if view.on_copy and piece:
                        await view.on_copy(reply)
                case Report(worker, news):
                    await self._take_report(worker, *pickle.loads(news))
                case Passed():
                    view.coordinator.receive(reply)
                    self.traffic.passed.notify()
                case WorkerStatus():
                    view.coordinator.receive(reply)
                case _:
                    view.coordinator.receive(reply)
                    self.traffic.follow_backpressure()
                    self.inputs.answer_readers()
                    self._changed.notify()

    async def _take_report(
        self,
        worker: int,
        progress: SplitProgress,
        incidents: list[tuple[Incident, BaseException | None]],
        declared: list[tuple[int, dict[str, Any]]],
    ) -> None:
        for source, row in declared:
            self.declare(source, row)
        for incident, cause in incidents:
            if incident.error is not None:
                incident.error.__cause__ = cause
            await self.incident(incident)
        await self.report(progress, worker)
        self.inputs.answer_readers()

    # Commands

    def return_all(self) -> None:
        """The consumer will keep every final. With a checkpoint, none is handed out before the last save."""
        if not self._returns_all:
            (view,) = self.traffic.views
            self._returns_all, view.outbox.defers_finishing = True, view.job.finishes_in_bulk
            view.outbox.is_held |= self._checkpointer is not None and not self.has_read_all
            view.lift_credit()

    async def await_delivery(self, views: list[ViewDriver] | None = None) -> None:
        """Until no result waits. For a view with no sink, only while something goes on taking them."""
        while any([await view.backlog.await_end() for view in views or self.traffic.views]):
            await self.traffic.pass_barrier(Action.SETTLE, views)  # more may be on their way

    async def relieve_stall(self) -> None:
        """If reading waits for results that nothing is taking, let them pile up instead."""
        for view in self.traffic.views:
            if not view.rolled_up and await view.backlog.is_abandoned():
                view.lift_credit()

    async def drain(self) -> None:
        await self.pump.stop()
        async with self.pump.paused():
            for view in self.traffic.roots:
                await view.send(view.coordinator.end())
            self._moved.set()
        await self.traffic.pass_barrier(Action.SETTLE)

    async def leave_to_sinks(self) -> None:
        """After `drain`: once the iterators have taken what they will, let none hold up a roll-up."""
        await self.await_delivery()
        for relay in self.traffic.relays:
            relay.stop_keeping()
        for view in self.traffic.views:
            if not (view.has_sink or view.rolled_up):
                view.lift_credit()
        self._changed.notify()

    async def suspend(self) -> None:
        await self.pump.stop()
        for view in self.traffic.views:
            if view.delivery.shows_open_state and not view.has_ended:
                # A stage that still has finals to give would skip the provisional results.
                for action in (Action.SETTLE, Action.PROVISIONAL):
                    await self.traffic.pass_barrier(action, [view])
                    await self.await_delivery([view])
        await self.save(last=True, holding=True)
        self._tasks.finish()

    async def save(self, last: bool = False, holding: bool = False) -> bool:
        """Gives True, which tells it from a command that the end of the run cut short."""
        assert self._checkpointer is not None
        await self._checkpointer.save(last=last, holding=holding)
        return True

"""One attempt at a run, from its checkpoint or from nothing to its end, and the commands it takes."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

from streamcombine.core.instants import SECOND
from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import BEGIN, END
from streamcombine.model.results import Stats
from streamcombine.runtime import executors
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.delivery import Delivery
from streamcombine.runtime.feeds.splits import SplitFeed, is_local
from streamcombine.runtime.inlet import Inlet
from streamcombine.runtime.lanes import Route, plan_routes
from streamcombine.runtime.pipeline import Pipeline
from streamcombine.runtime.program import Program
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.tasks import Pacer, Signal, Tasks
from streamcombine.runtime.timing import Chore, log
from streamcombine.stages.ambient import Ambient
from streamcombine.stages.merge import only_keys
from streamcombine.stages.messages import Action, Watermark
from streamcombine.stages.results import ResultBatch
from streamcombine.state.checkpoints import START_ANEW, SourceMark, ViewMark

_STATS_PERIOD = SECOND
_SETTLING_TURNS = 20
_STUCK_SINK_SECONDS = 1.0
_UNTAKEN_SECONDS = 10.0


class Engine:
    """All its work runs in `tasks`. Its owner joins those, and then unwinds `cleanup`."""

    pipeline: Pipeline

    def __init__(self, program: Program, callbacks: Callbacks, changed: Signal) -> None:
        self.tasks = Tasks()
        self.cleanup = AsyncExitStack()
        self.has_started = self.has_read_all = self.has_consumer = False
        self._has_backlog = False  # of windows that ended while the job was down
        self.routes: list[Route] = []
        self._program, self._settings = program, program.settings
        self._callbacks, self._changed = callbacks, changed
        self._delivery = Delivery(program, callbacks)
        self._saver = Saver(program, self._settings.checkpoint) if self._settings.checkpoint else None
        self.has_saved_all = False
        self._saves_begun = self._latest_asked_save = 0
        self._chores: list[Chore] = []
        self._pacer = Pacer()
        self._stuck_at: int | None = None

    @property
    def is_live(self) -> bool:
        return self.has_started and not self.tasks.is_finished

    def stats(self) -> Stats:
        return self.pipeline.stats(self._saver.saved_at if self._saver else None)

    async def run(self) -> None:
        await self._start()
        pipeline = self.pipeline
        await pipeline.time.follow_sources()
        await pipeline.pass_barrier(Action.SETTLE)  # brings the last reports of workers that read
        pipeline.warn_if_all_rejected()
        self.has_read_all = True
        self._changed.notify()
        if pipeline.outbox.is_held and self._program.returns_all:
            await self.save(last=True)
            pipeline.outbox.is_held = False
            self._changed.notify()
        await self._changed.until(lambda: pipeline.outbox.is_exhausted)
        if self._saver:
            await self.save(last=True)
        else:
            await self._delivery.commit()
        self.tasks.finish()

    async def _start(self) -> None:
        program, saver = self._program, self._saver
        if saver:
            self.cleanup.push_async_callback(saver.close)
        manifest = await saver.open() if saver else None
        self.routes = await plan_routes(program, manifest)
        view = manifest.view if manifest else ViewMark({}, BEGIN, 0, None, [])
        job = replace(program.form.job, resumed_at=view.watermark, ambient=Ambient.current())
        replies = Channel()
        links = await executors.start(self._settings.executor, job, replies, self.tasks, self.cleanup)
        pipeline = Pipeline(program, job, links, view.results_out, self.tasks, self._callbacks, self._changed)
        self.pipeline = pipeline
        pipeline.outbox.is_held = program.returns_all and saver is not None
        self.tasks.spawn(pipeline.collect(replies))
        await pipeline.open_lanes(self.routes, self.cleanup)
        if saver:
            for mark in view.pieces:
                await pipeline.shuffle.restore(await saver.piece(mark))
        await pipeline.shuffle.broadcast(Watermark(job.resumed_at))
        if job.resumed_at == END:
            await self._verify_finished()
        self.cleanup.push_async_callback(self._callbacks.part_with, "the sink", self._delivery.close)
        await self._delivery.open(view.sink)
        if saver and manifest is None:
            await self.save()  # claims the directory for this job, and pins where the sink began
        if job.resumed_at < END:
            await pipeline.start_reading(self.routes)
        self._has_backlog = bool(view.pieces and self._settings.window)
        self._start_chores()
        self.has_started = True
        self._changed.notify()

    async def _verify_finished(self) -> None:
        for route in self.routes:
            if route.split and route.input.is_finite and not is_local(route.split):
                feed = SplitFeed(self.pipeline.pump, route.lane, route.split)
                self.cleanup.push_async_callback(feed.close)
                await feed.verify()
        reason = f"the job in {self._settings.checkpoint} has finished"
        for inlet in self._inlets():
            inlet._refuse(
                f"{reason}, since an earlier run's inlet was closed or the run was drained. To shut down a "
                "job that should go on, leave its `async with` block or await run.suspend(). "
                f"To take records again, {START_ANEW}"
            )
        await self.pipeline.pump.stop()
        log.warning("%s, so its sources are not read; to read them again, %s", reason, START_ANEW)

    def _inlets(self) -> list[Inlet]:
        return [part.source for part in self._program.inputs if isinstance(part.source, Inlet)]

    def _start_chores(self) -> None:
        settings, time = self._settings, self.pipeline.time
        if settings.emit_every:
            self._chores.append(Chore(time.now, settings.emit_every, self._emit_provisional))
        if self._saver:
            self._chores.append(Chore(time.now, settings.checkpoint_every, lambda: self.save(unasked=True)))
        if on_stats := settings.on_stats:
            call = self._callbacks.call
            self._chores.append(
                Chore(time.now, _STATS_PERIOD, lambda: call("on_stats", on_stats, self.stats()))
            )
        for chore in self._chores:
            self.tasks.spawn(chore.run())
        if settings.window:
            self.tasks.spawn(time.follow_clock())
        if settings.sink is not None:
            self.tasks.spawn(self._deliver())
        elif settings.window or settings.emit_every:
            self.tasks.spawn(self._warn_of_stall())

    async def _warn_of_stall(self) -> None:
        """Reading stops while results wait. With no sink, it may be that nothing will ever take them."""
        pipeline = self.pipeline
        while True:
            await self._changed.until(lambda: not (pipeline.pump.is_open or pipeline.time.has_ended))
            delivered = pipeline.outbox.delivered
            if self.has_consumer or not self._inlets():  # a `send` that blocks is worth a word at once
                await asyncio.sleep(_UNTAKEN_SECONDS)
            if not pipeline.pump.is_open and pipeline.outbox.delivered == delivered:
                break
        log.warning(
            "the run has stopped reading, and any send() will wait, since nothing takes its results; "
            "snapshot() leaves them. Iterate the run, or pass sink=, such as sink=lambda results: None"
        )

    async def _emit_provisional(self) -> None:
        if self.pipeline.pump.is_open and not self.pipeline.time.has_ended:
            await self.pipeline.pass_barrier(Action.PROVISIONAL)

    def take(self) -> ResultBatch[Any, Any] | None:
        outbox, self.has_consumer = self.pipeline.outbox, True
        was_exhausted = outbox.is_exhausted
        batch = outbox.take()
        if outbox.is_exhausted != was_exhausted:
            self._changed.notify()
        return batch

    async def _deliver(self) -> None:
        outbox = self.pipeline.outbox
        while not outbox.is_exhausted:
            async with self._delivery.lock:
                batch = self.take()
                if batch:
                    await self._delivery.write(batch)
                outbox.confirm()
            if batch is not None:
                self._changed.notify()
                await self._pacer.breathe()
            elif not outbox.is_exhausted:
                await self._changed.wait()

    async def snapshot(self, probe: Partial | None) -> list[Partial]:
        pieces: list[Partial] = []
        if self._settings.window:
            await self.pipeline.time.tick()
        if self._has_backlog and self._settings.sink is not None:
            await self.pipeline.pass_barrier(Action.SETTLE)
            await self._await_delivery()
            self._has_backlog = False

        async def keep(piece: Piece) -> None:
            assert isinstance(piece, Partial)
            pieces.append(piece)

        async with self.pipeline.paused(Action.SNAPSHOT, probe, keep):
            undelivered = self.pipeline.outbox.undelivered(with_unconfirmed=self._settings.sink is not None)
            pieces[:0] = [only_keys(piece, probe) for piece in undelivered]
        return sorted(pieces, key=lambda piece: piece.span or (BEGIN, END))

    async def drain(self) -> None:
        await self.pipeline.pump.stop()
        async with self.pipeline.pump.lock:
            await self.pipeline.time.end()
        await self.pipeline.pass_barrier(Action.SETTLE)

    async def suspend(self) -> None:
        await self.pipeline.pump.stop()
        await self.save(last=True, holding=True)
        self.tasks.finish()

    async def checkpoint(self) -> bool:
        await self.save()
        return True

    async def save(self, unasked: bool = False, last: bool = False, holding: bool = False) -> None:
        """A save that the consumer did not ask for cannot know that it has dealt with its latest result."""
        saver, pipeline, outbox = self._saver, self.pipeline, self.pipeline.outbox
        assert saver is not None
        begun_before = self._saves_begun
        async with self._delivery.lock:
            # Callers that queued up behind one save share the next.
            if self.has_saved_all or (not last and self._latest_asked_save > begun_before):
                return
            self._saves_begun += 1
            async with pipeline.paused(Action.SAVE, on_copy=saver.add):
                undelivered: list[Piece] = [piece.copy() for piece in outbox.undelivered(unasked)]
                results_out, watermark = outbox.confirmed(unasked), pipeline.time.watermark
                tracks = zip(self.routes, pipeline.time.watermarks.tracks, strict=True)
                sources = {route.label: SourceMark(*track.progress[1:-1]) for route, track in tracks}
                if holding:
                    outbox.hold()
            for feed in pipeline.pump.feeds:
                await feed.pass_incident()  # a resumed run will not read that record again
            await saver.commit(undelivered, watermark, results_out, sources, await self._delivery.commit())
            self.has_saved_all = last
            if not unasked:
                self._latest_asked_save = self._saves_begun

    async def settle(self) -> None:
        """Do all that is due at the clock's present time, and let the results be delivered."""
        await self._await_delivery()
        await self.pipeline.pass_barrier(Action.SETTLE)
        await self.pipeline.time.tick()
        for chore in self._chores:
            await chore.do_if_due()
        await self.pipeline.pass_barrier(Action.SETTLE)
        await self._await_delivery()

    async def _await_delivery(self) -> None:
        """Gives up on a consumer that takes nothing, which may be the very task that waits here."""
        outbox, ledger = self.pipeline.outbox, self.pipeline.ledger
        while True:
            before = outbox.confirmed(True)
            for _ in range(_SETTLING_TURNS):
                await asyncio.sleep(0)
            if outbox.confirmed(True) != before:
                continue
            if before == self._stuck_at or not (outbox.has_results or ledger.is_stalled):
                return
            if self._settings.sink is None and outbox.has_results:
                return
            self._stuck_at = before
            with suppress(TimeoutError):
                async with asyncio.timeout(_STUCK_SINK_SECONDS):
                    await self._changed.until(lambda: outbox.confirmed(True) != self._stuck_at)

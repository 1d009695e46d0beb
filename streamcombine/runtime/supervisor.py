"""The one task that owns a run: it starts attempts, cleans up after each, and keeps the outcome."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from streamcombine.errors import RunStateError
from streamcombine.model.results import Stats
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.engine import Engine
from streamcombine.runtime.executors import WorkerLost
from streamcombine.runtime.feeds.splits import is_local
from streamcombine.runtime.program import Program
from streamcombine.runtime.sources import LiveSource
from streamcombine.runtime.tasks import Pacer, Signal, outlast
from streamcombine.runtime.timing import log
from streamcombine.stages.results import ResultBatch

T = TypeVar("T")

MAX_RESTARTS = 3


class Supervisor:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.callbacks = Callbacks()
        self.changed = Signal()
        self.engine = Engine(program, self.callbacks, self.changed)
        self.error: BaseException | None = None
        self.is_done = self.is_draining = False
        self.has_consumer = program.settings.sink is not None
        self._error_seen = False
        self._stop_asked = self._abandoned = False
        self._stats = Stats()
        self._pacer = Pacer()
        self._host = asyncio.current_task()  # the task that entered the run
        self._host_waits = 0
        self.is_chained = False
        self._task = asyncio.create_task(self._supervise(), name="streamcombine")

    @property
    def stats(self) -> Stats:
        return self.engine.stats() if self.engine.has_started and not self.is_done else self._stats

    async def _supervise(self) -> None:
        followers: list[Supervisor] = getattr(self.program.settings.clock, "_followers", [])
        followers.append(self)
        try:
            await self._attempt_until_done()
            if (on_stats := self.program.settings.on_stats) and not self._abandoned:
                last_call = partial(self.callbacks.call, "on_stats", on_stats, self._stats)
                await self.callbacks.part_with("on_stats", last_call)
        except BaseException as error:
            self._fail(error)
        followers.remove(self)
        try:
            await self._close_inputs(self.error)
        except Exception as error:
            self._fail(error)
        finally:
            self.is_done = True
            self.changed.notify()

    def _fail(self, error: BaseException) -> None:
        """Logs the error, unless the task that entered the run is waiting here and so gets it next."""
        if self.error is not None:
            return
        self.error = error
        if isinstance(error, Exception) and not (self._host_waits or self._stop_asked or self.is_chained):
            log.error("a run has failed, and takes no more records: %r", error, exc_info=error)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a call that raises the run's error."""
        is_host = asyncio.current_task() is self._host
        self._host_waits += is_host
        try:
            yield
        finally:
            self._host_waits -= is_host

    async def _attempt_until_done(self) -> None:
        for restarts in range(MAX_RESTARTS + 1):
            try:
                return await self._attempt(self.engine)
            except WorkerLost as error:
                if restarts == MAX_RESTARTS or not self._can_restart():
                    raise
                log.warning("%s; starting again from the last checkpoint", error)
            self.engine = Engine(self.program, self.callbacks, self.changed)

    async def _attempt(self, engine: Engine) -> None:
        engine.tasks.spawn(engine.run())
        try:
            await engine.tasks.join()
        except Exception as error:
            if not isinstance(error, WorkerLost):  # at once, since cleaning up may take long
                self._fail(error)
            raise
        finally:
            if engine.has_started:
                engine.pipeline.outbox.hold()
                engine.pipeline.ledger.note_backpressure(False)
                self._stats = engine.stats()
            # First of all, or an Inlet would take records for as long as the rest takes to close.
            engine.cleanup.push_async_callback(self._close_inputs, engine.tasks.error, only_live=True)
            try:
                await engine.cleanup.aclose()
            except Exception:
                if engine.tasks.error is None:  # or else it is a consequence, and would hide the cause
                    raise

    def _can_restart(self) -> bool:
        """Only if no record would be lost by it."""
        return (
            self.program.settings.checkpoint is not None
            and not (self._stop_asked or self.is_draining)  # a new attempt would read on
            and all(part.can_be_read_again for part in self.program.inputs)
            and not any(route.split and is_local(route.split) for route in self.engine.routes)
        )

    async def _close_inputs(self, cause: BaseException | None, only_live: bool = False) -> None:
        pump = self.engine.pipeline.pump if hasattr(self.engine, "pipeline") else None
        async with AsyncExitStack() as closing:
            for number, part in enumerate(self.program.inputs):
                if isinstance(part.source, LiveSource) or not only_live:
                    close = partial(part.close, pump, cause)
                    closing.push_async_callback(self.callbacks.part_with, f"source {number}", close)

    def raise_error(self, once: bool = False) -> None:
        if self.error is not None and not (once and self._error_seen):
            self._error_seen = True
            raise self.error

    def check_saved(self) -> None:
        """For a run that has ended without an error of its own."""
        if not self.engine.has_saved_all:
            raise RunStateError("nothing was saved, since an error or a cancellation has stopped the run")

    async def started(self) -> None:
        with self.waiting():
            await self.changed.until(lambda: self.engine.has_started or self.is_done)
        if not self.engine.has_started:
            self.raise_error()

    async def ended(self) -> None:
        with self.waiting():
            await self.changed.until(lambda: self.is_done)
        self.raise_error()

    async def stop(self, abandoned: bool, cause: BaseException | None = None) -> None:
        """End at once, and wait for the cleaning up whatever happens."""
        self._stop_asked, self._abandoned = True, abandoned
        self.engine.tasks.finish(cause)
        if (caller := asyncio.current_task()) and caller.cancelling():
            self.callbacks.lose_patience()
        await outlast(self._task, self.callbacks.lose_patience)

    async def command(
        self, work: Callable[[Engine], Coroutine[Any, Any, T]], quietly: bool = False
    ) -> T | None:
        """Do `work` in a task of the run, which the caller's cancellation leaves to finish.

        Gives None if the run ends first; or raises the run's error, unless `quietly`.
        """
        while True:
            with nullcontext() if quietly else self.waiting():
                await self.changed.until(lambda: self.engine.is_live or self.is_done)
            if self.is_done:
                if not quietly:
                    self.raise_error()
                return None
            task = self.engine.tasks.spawn(work(self.engine))
            with nullcontext() if quietly else self.waiting():
                await asyncio.wait([task])
            if not task.cancelled() and task.exception() is None:
                return task.result()

    async def next_batch(self, one_by_one: bool = False) -> ResultBatch[Any, Any] | None:
        """The next results, or None at the end. Cancelling this loses nothing."""
        self.has_consumer = True
        with self.waiting():
            while True:
                await self._pacer.breathe()
                if (batch := self.poll(one_by_one)) is None:
                    if self.is_done:
                        self.raise_error()
                        return None
                    await self.changed.wait()
                elif batch:
                    return batch

    def poll(self, one_by_one: bool = False) -> ResultBatch[Any, Any] | None:
        engine = self.engine
        if not engine.is_live:
            return None
        try:
            batch = engine.take()
            if batch is not None and one_by_one:
                engine.pipeline.outbox.read_one_by_one(batch)
        except Exception as error:  # from a user's finish or partitioner
            engine.tasks.finish(error)
            return None
        return batch

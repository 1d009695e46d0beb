"""The one task that owns a run: it starts attempts, cleans up after each, and keeps the outcome."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from streamcombine.core.spec import BEGIN
from streamcombine.errors import RunStateError
from streamcombine.model.results import Result, Stats
from streamcombine.plan.explain import Observed
from streamcombine.plan.plan import Plan
from streamcombine.plan.sources import LiveSource
from streamcombine.runtime.attempt import Attempt
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.driver import Driver
from streamcombine.runtime.executors.remote import WorkerLost
from streamcombine.runtime.input.opening import close_source
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.tasks import Pacer, Signal, Tasks, wait_uncancelled
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.state.format_1 import ONLY_VIEW
from streamcombine.wording import log

T = TypeVar("T")

MAX_RESTARTS = 3

running: list["Supervisor"] = []  # all of this process, in the order in which they started


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.changed = Signal()
        self.error: BaseException | None = None
        self.is_done = False
        self._callbacks = Callbacks()
        self._tasks = Tasks()
        self._driver: Driver | None = None  # of the latest attempt, once that has started
        self._task: asyncio.Task[None] | None = None
        self._host: asyncio.Task[Any] | None = None  # the task that entered the run
        self._host_waits = 0  # its calls in progress that would raise the run's error
        self._iterated: set[str] = set()  # the views whose results have been asked for
        self._is_chained = self._is_draining = self._stop_asked = self._abandoned = self._error_seen = False
        self._returns_all = False
        self._final_stats: dict[str | None, Stats] = {}  # by view, once an attempt has ended
        self.pacer = Pacer()

    # The life of a run

    @property
    def is_entered(self) -> bool:
        return self._task is not None

    async def start(self, is_chained: bool = False) -> None:
        """With `is_chained`, another run takes the results, and reports an error."""
        self._host, self._is_chained = asyncio.current_task(), is_chained
        self._task = asyncio.create_task(self._supervise(), name="streamcombine")
        try:
            await self._until(lambda: self._driver or self.is_done)
            if self._driver is None:
                self.raise_error()
        except BaseException:
            await self.stop(abandoned=True)
            raise

    async def _supervise(self) -> None:
        running.append(self)
        try:
            await self._attempt_until_done()
            for view, on_stats in [] if self._abandoned else self.plan.stats_callbacks:
                last_call = partial(self._callbacks.call, "on_stats", on_stats, self.stats(view))
                await self._callbacks.close("on_stats", last_call)
        except BaseException as error:
            self._fail(error)
        running.remove(self)
        try:
            await self.close_sources(self.error)
        except Exception as error:
            self._fail(error)
        finally:
            self.is_done = True
            self.changed.notify()

    async def _attempt_until_done(self) -> None:
        for restarts in range(MAX_RESTARTS + 1):
            try:
                return await self._attempt(
                    Attempt(self._tasks, AsyncExitStack(), self._callbacks, self.changed)
                )
            except WorkerLost as error:
                if restarts == MAX_RESTARTS or not self._can_restart():
                    raise
                log.warning("%s; starting again from the last checkpoint", error)
            self._tasks, self._driver = Tasks(), None

    async def _attempt(self, attempt: Attempt) -> None:
        tasks, cleanup = attempt.tasks, attempt.cleanup
        tasks.spawn(self._drive(attempt))
        try:
            await tasks.join()
        except Exception as error:
            if not isinstance(error, WorkerLost):  # now, since cleaning up may take long
                self._fail(error)
            raise
        finally:
            if driver := self._driver:
                for view in driver.views.values():
                    view.outbox.hold()
                self._final_stats = {view: driver.stats(view) for view in (None, *driver.views)}
            # First of all, or an Inlet would take records for as long as the rest takes to close.
            cleanup.push_async_callback(self.close_sources, tasks.error, only_live=True)
            try:
                await cleanup.aclose()
            except Exception:
                if tasks.error is None:  # or else it is a consequence, and would hide the cause
                    raise

    async def _drive(self, attempt: Attempt) -> None:
        self._driver = driver = await Driver.start(self.plan, attempt)
        self._final_stats = {}
        for name in self._iterated:
            driver.views[name].outbox.has_taker = True
        if self._returns_all:
            driver.return_all()
        self.changed.notify()
        await driver.run_to_end()

    def _can_restart(self) -> bool:
        """Only if no record would be lost by it."""
        return (
            self.plan.checkpoint is not None
            and not (self._stop_asked or self._is_draining)  # a new attempt would read on
            and all(source.can_be_read_again for source in self.plan.input.sources)
            and (self._driver is None or self._driver.inputs.can_be_read_again)
        )

    async def close_sources(self, cause: BaseException | None, only_live: bool = False) -> None:
        async with AsyncExitStack() as closing:
            for number, planned in enumerate(self.plan.input.sources):
                if isinstance(planned.source, LiveSource) or not only_live:
                    close = partial(close_source, planned, cause)
                    closing.push_async_callback(self._callbacks.close, f"source {number}", close)

    async def stop(self, abandoned: bool, cause: BaseException | None = None) -> None:
        """End at once, and wait for the cleaning up whatever happens."""
        assert self._task is not None
        self._stop_asked, self._abandoned = True, abandoned
        self._tasks.finish(cause)
        if (caller := asyncio.current_task()) and caller.cancelling():
            self._callbacks.limit_closing()
        await wait_uncancelled(self._task, self._callbacks.limit_closing)

    # Its outcome

    def _fail(self, error: BaseException) -> None:
        """Logs the error, unless the task that entered the run is waiting here and so gets it next."""
        if self.error is not None:
            return
        self.error = error
        if isinstance(error, Exception) and not (self._host_waits or self._stop_asked or self._is_chained):
            log.error("a run has failed, and takes no more records: %r", error, exc_info=error)

    def raise_error(self, once: bool = False) -> None:
        if self.error is not None and not (once and self._error_seen):
            self._error_seen = True
            raise self.error

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        is_host = asyncio.current_task() is self._host
        self._host_waits += is_host
        try:
            yield
        finally:
            self._host_waits -= is_host

    async def _until(self, condition: Callable[[], object]) -> None:
        with self._waiting():
            await self.changed.until(condition)

    async def ended(self) -> None:
        await self._until(lambda: self.is_done)
        self.raise_error()

    async def sinks_closed(self) -> None:
        await self._until(lambda: self.is_done or (self.live_driver and self.live_driver.has_closed_sinks))
        self.raise_error()

    async def wait(self) -> None:
        """Until the run has ended; or, if nothing takes some view's results, until all the rest is done."""

        def is_over() -> bool:
            if self.is_done or not ((driver := self.live_driver) and driver.has_read_all):
                return self.is_done
            waiting = [view for view in driver.views.values() if not view.outbox.is_exhausted]
            has_open_sinks = self.has_sinks and not driver.has_closed_sinks
            return bool(waiting) and not (
                has_open_sinks or any(view.name in self._iterated for view in waiting)
            )

        with self._waiting():
            await asyncio.sleep(0)  # lets a task that was just made to iterate begin
        await self._until(is_over)
        self.raise_error()

    def check_saved(self) -> None:
        """For a run that has ended without an error of its own."""
        if not (self._driver and self._driver.has_saved_all):
            raise RunStateError("nothing was saved, since an error or a cancellation has stopped the run")

    @property
    def observed(self) -> Observed:
        return self._driver.pump.observed() if self._driver else Observed()

    def stats(self, view: str | None) -> Stats:
        """Of a view; or, for None, of what happens before the views."""
        if self._driver and not self._final_stats:
            return self._driver.stats(view)
        return self._final_stats.get(view) or Stats()

    # Commands and results

    @property
    def live_driver(self) -> Driver | None:
        return None if self._tasks.is_finished else self._driver

    @property
    def has_sinks(self) -> bool:
        return any(aggregation.sink is not None for aggregation in self.plan.aggregations)

    @property
    def maker(self) -> str:
        """What the user called to get the run."""
        return "stream" if [each.name for each in self.plan.aggregations] == [ONLY_VIEW] else "Flow"

    def check_callable(self, method: str) -> None:
        if self._task is None:
            how = "stream(...) as run" if self.maker == "stream" else "flow"
            raise RunStateError(f"a run starts when it is entered: write `async with {how}:`")
        self._callbacks.refuse_reentry(method)

    async def command(
        self, work: Callable[[Driver], Coroutine[Any, Any, T]], quietly: bool = False
    ) -> T | None:
        """Do `work` in a task of the run, which the caller's cancellation leaves to finish.

        Gives None if the run ends first; or raises the run's error, unless `quietly`.
        """
        with nullcontext() if quietly else self._waiting():
            while not self.is_done:
                if driver := self.live_driver:
                    task = self._tasks.spawn(work(driver))
                    await asyncio.wait([task])
                    if not task.cancelled() and task.exception() is None:
                        return task.result()
                await self.changed.until(lambda: self.live_driver or self.is_done)
        if not quietly:
            self.raise_error()
        return None

    async def drain(self) -> None:
        self._is_draining = True
        await self.command(Driver.drain)

    def view(self, name: str) -> ViewDriver | None:
        """In the latest attempt, even if that has ended."""
        return self._driver.views[name] if self._driver else None

    def frontier(self, name: str) -> int:
        """Every final of a view that ends at or before this has been taken."""
        return view.outbox.frontier if (view := self.view(name)) else BEGIN

    @property
    def has_given_all(self) -> bool:
        return self._driver is not None and self._driver.has_given_all

    def return_all(self) -> None:
        """See `Driver.return_all`."""
        self._returns_all = True
        if driver := self.live_driver:
            driver.return_all()

    def next_unread(self, view: str) -> Result[Any, Any] | None:
        """The next result of a batch that was taken `one_by_one`."""
        driver = self.live_driver
        return next(driver.views[view].outbox.unread, None) if driver else None

    async def next_batch(self, view: str, one_by_one: bool = False) -> ResultBatch[Any, Any] | None:
        """A view's next results, or None at their end. Cancelling this loses nothing."""
        self._iterated.add(view)
        with self._waiting():
            while True:
                await self.pacer.give_turn()
                if (batch := self.poll(view, one_by_one)) is None:
                    if self.is_done:
                        self.raise_error()
                        return None
                    if self._has_ended_early(view):
                        return None
                    await self.changed.wait()
                elif batch:
                    return batch

    def _has_ended_early(self, view: str) -> bool:
        """The last view to give all its results waits for the run's end, and so reports a failure there."""
        driver = self.live_driver
        return bool(driver and driver.views[view].outbox.is_exhausted and not driver.has_given_all)

    def poll(self, view: str, one_by_one: bool = False) -> ResultBatch[Any, Any] | None:
        self._iterated.add(view)
        try:
            return driver.views[view].outbox.take(one_by_one) if (driver := self.live_driver) else None
        except Exception as error:  # from a user's finish or partitioner
            self._tasks.finish(error)
            return None

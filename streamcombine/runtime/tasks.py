"""Owning tasks, waiting for conditions, and sharing the event loop fairly."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from time import perf_counter
from typing import Any, TypeVar

from streamcombine.core.instants import SECOND
from streamcombine.errors import RunStateError

T = TypeVar("T")

SLICE_SECONDS = 0.001  # how long one task keeps the loop
STOP_SECONDS = 5.0  # how long to wait for a user's code that ignores a request to stop


class Tasks:
    """Tasks that end together. Unlike a TaskGroup's, the first error stays unwrapped, and the owner
    is never cancelled.
    """

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._finished = asyncio.Event()
        self.error: BaseException | None = None

    @property
    def is_finished(self) -> bool:
        return self._finished.is_set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._reap)
        if self.is_finished:
            task.cancel()
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if task.cancelled():
            self.finish(RunStateError("a source or callback of the run was cancelled from outside"))
        elif error := task.exception():
            self.finish(error)

    def finish(self, error: BaseException | None = None) -> None:
        if not self.is_finished:
            self.error = error
            self._finished.set()
            for task in self._running - {asyncio.current_task()}:
                task.cancel()

    async def join(self) -> None:
        """Wait for `finish` and then for every task, and raise the error if there was one."""
        try:
            await self._finished.wait()
        finally:
            self.finish()
            while self._running:
                _, stubborn = await asyncio.wait(self._running, timeout=STOP_SECONDS)
                for task in stubborn:
                    task.cancel()
        if self.error is not None:
            raise self.error


async def wait_uncancelled(task: asyncio.Future[Any], on_cancel: Callable[[], None] = lambda: None) -> None:
    """Wait for `task` however often the caller is cancelled, and only then pass that on."""
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
            on_cancel()
    if cancellation:
        raise cancellation


class Signal:
    """Wakes those who wait for a condition, to look at it again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


class Pacer:
    """Gives the loop a turn now and then, for a task whose awaits may never suspend."""

    def __init__(self) -> None:
        self._deadline = perf_counter() + SLICE_SECONDS

    @property
    def is_due(self) -> bool:
        return perf_counter() > self._deadline

    async def give_turn(self) -> None:
        if perf_counter() > self._deadline:
            await asyncio.sleep(0)
            self._deadline = perf_counter() + SLICE_SECONDS


class Periodic:
    """Something to do every `period` of a clock, never twice at once, and for at most half of the time."""

    def __init__(self, now: Callable[[], int], period: int, action: Callable[[], Awaitable[object]]) -> None:
        self._now, self._period, self._action = now, period, action
        self._due = now() + period
        self._lock = asyncio.Lock()

    async def do_if_due(self) -> None:
        async with self._lock:
            if (began := self._now()) >= self._due:
                await self._action()
                rested = 2 * self._now() - began
                self._due += self._period * (max(rested - self._due, 0) // self._period + 1)

    async def run(self, longest_nap: int) -> None:
        while True:
            await asyncio.sleep(min(max(self._due - self._now(), 1000), longest_nap) / SECOND)
            await self.do_if_due()

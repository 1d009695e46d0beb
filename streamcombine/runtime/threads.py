"""The one way to run blocking work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from streamcombine.core.crew import Crew
from streamcombine.runtime.tasks import STOP_SECONDS

T = TypeVar("T")


class Threads:
    """Threads that start when first needed. A single one makes its calls in order."""

    def __init__(self, count: int = 1) -> None:
        self._pool = ThreadPoolExecutor(count, "streamcombine")
        self._used = False

    def start(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        self._used = True
        # The context holds, for one, the precision of Decimal arithmetic.
        return self._pool.submit(copy_context().run, function, *arguments)

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.start(function, *arguments))

    async def close(
        self, last: Callable[[], object] = lambda: None, seconds: float | None = STOP_SECONDS
    ) -> None:
        """Call `last` after any call that a cancelled task left running, and wait up to `seconds` for it."""
        used, self._used = self._used, False
        if not used:
            last()
            return
        closing = asyncio.wrap_future(self._pool.submit(last))
        self._pool.shutdown(wait=False)
        if (await asyncio.wait([closing], timeout=seconds))[0]:
            closing.result()

    def join(self) -> None:
        """For a caller that may block: drop the calls that have not begun, and wait for the others."""
        self._pool.shutdown(cancel_futures=True)


async def on_thread(function: Callable[..., T], *arguments: Any) -> T:
    """One call, on a thread of its own. The loop's default pool is the host's, and may be full."""
    thread = Threads()
    try:
        return await thread.call(function, *arguments)
    finally:
        await thread.close(seconds=0)


async def dismiss(crew: Crew) -> None:
    """Wait for the calls that cancelled tasks left running, and end the crew's threads."""
    if crew.is_busy:
        await on_thread(crew.close)
    else:
        crew.close()

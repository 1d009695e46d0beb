"""The threads among which one run divides its compiled work. They start when first needed."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def _next_place(places: deque[int]) -> int | None:
    try:
        return places.popleft()
    except IndexError:
        return None


class Crew:
    """At most `size` calls run at once. No result may depend on which thread makes a call."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool: ThreadPoolExecutor | None = None
        self._unfinished: set[Future[Any]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Crew, (self.size,)

    def start(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.size, "streamcombine")
        call = self._pool.submit(copy_context().run, function, *arguments)
        self._unfinished.add(call)
        call.add_done_callback(self._unfinished.discard)
        return call

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The caller takes part, and waits only for calls that have begun, so a crew's thread may be one."""
        places, results = deque(range(len(items))), dict[int, R]()

        def work() -> None:
            try:
                while (at := _next_place(places)) is not None:
                    results[at] = function(items[at])
            finally:
                places.clear()  # after an error, the others stop too

        offered = [self.start(work) for _ in range(min(self.size, len(items)) - 1)]
        try:
            work()
        finally:
            wait(begun := [call for call in offered if not call.cancel()])
        for call in begun:
            call.result()
        return [results[at] for at in range(len(items))]

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    def close(self) -> None:
        """Wait for any calls in progress, and have the threads end."""
        while (pool := self._pool) is not None:
            self._pool = None  # a call in progress that offers work makes another pool
            pool.shutdown(wait=self.is_busy)

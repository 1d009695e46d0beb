"""The threads among which one run divides its compiled work. They start when first needed."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Crew:
    """At most `size` calls run at once. The work is divided by `size`, and never by which thread is free."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Crew, (self.size,)

    def start(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.size, "streamcombine")
        return self._pool.submit(copy_context().run, function, *arguments)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The caller takes part, and makes each call that no thread has begun. So a thread may call this."""
        if self.size == 1 or len(items) < 2:
            return list(map(function, items))
        offered = [self.start(function, item) for item in items[1:]]
        try:
            own = {0: function(items[0])}
            for at in range(len(offered), 0, -1):  # the threads take them from the other end
                if offered[at - 1].cancel():
                    own[at] = function(items[at])
        finally:
            wait([call for call in offered if not call.cancel()])
        return [own[at] if at in own else offered[at - 1].result() for at in range(len(items))]

    @property
    def has_threads(self) -> bool:
        return self._pool is not None

    def join(self) -> None:
        """Wait for the calls in progress, and end the threads."""
        while (pool := self._pool) is not None:
            self._pool = None  # a call in progress that offers work makes another pool
            pool.shutdown()

"""Decoding on the run's threads, with the results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeAlias, TypeVar

from streamcombine.core.crew import Crew
from streamcombine.model.protocols import Batch

T = TypeVar("T")
# A batch, or work that gives one and spends most of its time without the GIL.
DecodeStep: TypeAlias = Batch | Callable[[], Batch]

_MOST_AHEAD = 8  # more threads would decode faster than one stream of blocks is read and combined


def in_order(
    steps: Iterable[T | Callable[[], T]], crew: Crew | None, spare: int = 0
) -> Generator[T, None, None]:
    """The batch of each step. A ready batch flushes the work before it, so a quiet pipe delays no record.

    `spare` more steps are queued, so that one which is slow does not leave the other threads idle.
    """
    if crew is None or crew.size == 1:
        yield from (step() if callable(step) else step for step in steps)
        return
    pending: deque[Future[T]] = deque()

    def finished(keep: int = 0) -> Iterator[T]:
        while len(pending) > keep:
            yield pending.popleft().result()

    try:
        steps = iter(steps)
        while True:
            try:
                step = next(steps, None)
            except Exception:
                yield from finished()  # Earlier records still count, and may have an error of their own.
                raise
            if callable(step):
                pending.append(crew.start(step))
                yield from finished(keep=min(crew.size, _MOST_AHEAD) + spare)
                continue
            yield from finished()
            if step is None:
                return
            yield step
    finally:
        wait([call for call in pending if not call.cancel()])

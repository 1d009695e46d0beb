"""Decoding on several threads, with the results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeAlias

from streamcombine.model.protocols import Batch
from streamcombine.runtime.threads import Threads

# A batch, or work that gives one and spends most of its time without the GIL.
DecodeStep: TypeAlias = Batch | Callable[[], Batch]

_MAX_THREADS = 4


def in_order(steps: Iterable[DecodeStep]) -> Iterator[Batch]:
    """The batch of each step. A ready batch flushes the work before it, so a quiet pipe delays no record."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MAX_THREADS)
    pending: deque[Future[Batch]] = deque()
    pool = Threads(threads)

    def finished(keep: int = 0) -> Iterator[Batch]:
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
                pending.append(pool.start(step))
                yield from finished(keep=threads + 1)
                continue
            yield from finished()
            if step is None:
                return
            yield step
    finally:
        pool.join()

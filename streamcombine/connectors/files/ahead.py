"""Decoding on several threads, with the results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

from streamcombine.model.protocols import Batch

# A batch, or work that gives one and spends most of its time without the GIL.
Step: TypeAlias = Batch | Callable[[], Batch]

_MAX_THREADS = 4


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def in_order(steps: Iterable[Step]) -> Iterator[Batch]:
    """A step that is a batch already makes all before it come out, so a pause holds nothing back."""
    threads = _threads()
    pending: deque[Future[Batch]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="streamcombine-decode")

    def finished(keep: int = 0) -> Iterator[Batch]:
        while len(pending) > keep:
            yield pending.popleft().result()

    try:
        steps = iter(steps)
        while True:
            try:
                step = next(steps, None)
            except Exception:
                yield from finished()  # The records before a fault count, and may hold an earlier one.
                raise
            if callable(step):
                pending.append(pool.submit(step))
                yield from finished(keep=threads + 1)
                continue
            yield from finished()
            if step is None:
                return
            yield step
    finally:
        pool.shutdown(cancel_futures=True)

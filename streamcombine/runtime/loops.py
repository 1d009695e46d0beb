"""Starting an event loop, for scripts and workers."""

import asyncio
from collections.abc import Coroutine
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from streamcombine.errors import RunStateError

T = TypeVar("T")


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on a new event loop, which is uvloop's where that is installed.

    Args:
        coroutine: What to run. Where a loop is already running, as in a notebook, await it instead.

    Returns:
        The coroutine's result.

    Example:
        >>> stc.run_sync(stc.combine_by_key([("a", 1), ("a", 2)], stc.Sum()))
        {'a': 3}
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        coroutine.close()
        raise RunStateError(
            "an event loop is already running here, as in a notebook; use await, not run_sync"
        )
    new_loop = import_module("uvloop").new_event_loop if find_spec("uvloop") else None
    results: list[T] = []

    async def main() -> None:
        # Not returned: Runner takes the repr of its task's result, which for a large dict costs seconds.
        results.append(await coroutine)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    return results[0]

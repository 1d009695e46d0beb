"""Help for users' own tests: a clock to move by hand, and a check of a combiner's laws."""

import asyncio
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

from streamcombine.combiners.base import Combiner
from streamcombine.core.instants import SECOND, to_micros
from streamcombine.core.records import brief
from streamcombine.errors import OptionError
from streamcombine.runtime.driver import Driver
from streamcombine.runtime.supervisor import running
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.stages.messages import Action
from streamcombine.windows.durations import Duration, micros

__all__ = ["ManualClock", "check_combiner"]

_SAMPLES_PER_SIZE = 40
_SETTLING_TURNS = 20
# How many results each view had delivered when the clock last waited for its consumer. If the count is
# still the same, the consumer is stuck, and the clock does not wait for it again.
_stuck_at: WeakKeyDictionary[ViewDriver, int] = WeakKeyDictionary()


class ManualClock:
    """A clock, for `clock=`, that stands still until it is told to move. So a test never sleeps.

    Args:
        start: The time, in seconds since the epoch.

    Example:
        >>> from streamcombine.testing import ManualClock
        >>> clock, inlet, closed = ManualClock(), stc.Inlet(), []
        >>> minutes = stc.Tumbling("1m")
        >>> async with stc.stream(inlet, stc.Sum(), window=minutes, clock=clock, sink=closed.extend):
        ...     await inlet.send(("a", 2))
        ...     await clock.advance("1m")
        ...     print(closed[0].value)
        2
    """

    def __init__(self, start: float = 0) -> None:
        self._micros = to_micros(start)

    def now(self) -> float:
        """Tell the time.

        Returns:
            Seconds since the epoch.

        Example:
            >>> from streamcombine.testing import ManualClock
            >>> ManualClock(start=30).now()
            30.0
        """
        return self._micros / SECOND

    async def advance(self, seconds: Duration) -> None:
        """Move the time on, and return once the runs on this clock have delivered the results then due.

        Args:
            seconds: How far: a number, a timedelta, or text such as "5s".

        Example:
            >>> from streamcombine.testing import ManualClock
            >>> clock = ManualClock()
            >>> await clock.advance("1m")
            >>> clock.now()
            60.0
        """
        step = micros("seconds", seconds, least=0)
        await self._settle_runs()
        self._micros += step
        await self._settle_runs()

    async def _settle_runs(self) -> None:
        for run in running[::-1]:  # a run upstream starts after the one that reads it
            if run.plan.clock is self:
                run.check_callable("advance")
                await run.command(_settle, quietly=True)


async def _settle(driver: Driver) -> None:
    await _deliver_all(driver)
    await driver.traffic.pass_barrier(Action.SETTLE)
    await driver.traffic.tick()
    for periodic in driver.periodic:
        await periodic.do_if_due()
    await driver.traffic.pass_barrier(Action.SETTLE)
    await _deliver_all(driver)


async def _deliver_all(driver: Driver) -> None:
    for view in driver.views.values():
        if view.aggregation.parent is not None:  # its parent may have had no room for more finals until now
            await driver.traffic.pass_barrier(Action.SETTLE, [view])
        if not view.only_feeds_roll_ups:
            await _await_delivery(view)


async def _await_delivery(view: ViewDriver) -> None:
    """Wait while the consumer takes results. Stop if it takes none: it may be the task in `advance`."""
    outbox = view.outbox
    while True:
        before = outbox.confirmed(True)
        for _ in range(_SETTLING_TURNS):
            await asyncio.sleep(0)
        if outbox.confirmed(True) != before:
            continue
        if before == _stuck_at.get(view) or not view.backlog:
            return
        if outbox.has_results and not view.has_sink:
            return
        _stuck_at[view] = before
        if await view.backlog.await_next_delivery():
            _stuck_at.pop(view, None)


def _agree(left: Any, right: Any) -> bool:
    if isinstance(left, float) and isinstance(right, float):
        return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12) or (left != left and right != right)
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(_agree(left[name], right[name]) for name in left)
    if isinstance(left, list | tuple) and type(left) is type(right):
        return len(left) == len(right) and all(map(_agree, left, right))
    return bool(left == right)


def _fold(combiner: Combiner[Any, Any, Any], values: Sequence[Any]) -> Any:
    first, *rest = deepcopy(values)
    return reduce(combiner.merge_value, rest, combiner.create_combiner(first))


def _other_ways(combiner: Combiner[Any, Any, Any], values: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Split and merge the values in several ways. Yield a description of each way, and its state."""
    fold, merge = partial(_fold, combiner), combiner.merge_combiners
    for cut in sorted({1, len(values) // 2, len(values) - 1}):
        left, right = values[:cut], values[cut:]
        yield f"merging {brief(left)} with {brief(right)}", merge(fold(left), fold(right))
    if third := len(values) // 3:
        first, second, last = values[:third], values[third : 2 * third], values[2 * third :]
        a, b, c = map(brief, (first, second, last))
        merged = merge(fold(first), merge(fold(second), fold(last)))
        yield f"merging {a} with the merge of {b} and {c}", merged
        merged = merge(fold(first), fold(second))
        yield f"adding {c} to the merge of {a} and {b}", reduce(combiner.merge_value, deepcopy(last), merged)


def check_combiner(combiner: Combiner[Any, Any, Any], values: Iterable[Any]) -> None:
    """Check that a combiner's result does not depend on how the values are split up.

    Args:
        combiner: The `Combiner` to check.
        values: At least one value to try it on.

    Raises:
        AssertionError: With a small example, if the result does depend on that.

    Example:
        >>> from streamcombine.testing import check_combiner
        >>> check_combiner(stc.Reduce(max), [1, 2, 3])
        >>> check_combiner(stc.Reduce(lambda x, y: x - y), [1, 2, 3])
        Traceback (most recent call last):
        AssertionError: adding ... one by one gives ...
    """
    pool = list(values)
    if not isinstance(combiner, Combiner) or not pool:
        raise OptionError("check_combiner takes a Combiner and at least one value to try it on")
    chance = random.Random(0)
    samples = [chance.choices(pool, k=size) for size in (2, 3, 4, 6, 12) for _ in range(_SAMPLES_PER_SIZE)]
    for sample in [*samples, pool * 2]:
        expected = combiner.finish(_fold(combiner, sample))
        for how, state in _other_ways(combiner, sample):
            if not _agree(found := combiner.finish(state), expected):
                raise AssertionError(
                    f"adding {brief(sample)} one by one gives {brief(expected)}, "
                    f"but {how} gives {brief(found)}"
                )

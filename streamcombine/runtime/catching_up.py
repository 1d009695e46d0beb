"""`Run.catch_up`: waiting until all that the sources held at one moment is combined and delivered."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from streamcombine.plan.sources import SourcePlan
from streamcombine.runtime.driver import Driver
from streamcombine.runtime.input.feed import FeedingSource, SplitPlan
from streamcombine.runtime.input.splits import is_local
from streamcombine.runtime.threads import on_thread
from streamcombine.stages.messages import Action, SplitProgress

Goal: TypeAlias = Callable[[SplitProgress], bool]

_FIRST_NAP, _LONGEST_NAP = 0.002, 0.1
# A lull is a split's report that it has nothing new. A feed reads ahead, so the first may predate the call.
_LULLS = 2


async def catch_up(driver: Driver) -> None:
    await driver.traffic.pass_barrier(Action.SETTLE)  # brings the reports of workers that read
    began = driver.inputs.progress()
    splits = list(driver.inputs.register.by_label.values())
    goals = await _goals_of_brokers(driver, splits)
    for split in (split for split in splits if split.start.split not in goals):
        source = driver.inputs.plan.sources[split.source]
        goals[split.start.split] = await _goal_of(driver, source, split, began[split.start.split])
    has_readers, nap = any(split.in_worker for split in splits), _FIRST_NAP
    while True:
        now = driver.inputs.progress()
        goals = {split: goal for split, goal in goals.items() if not (now[split].ended or goal(now[split]))}
        if not goals or driver.has_stopped_reading:
            break
        await asyncio.sleep(nap)
        nap = min(2 * nap, _LONGEST_NAP)
        if has_readers:
            await driver.traffic.pass_barrier(Action.SETTLE)
        await driver.relieve_stall()
    await driver.traffic.tick()
    await driver.traffic.pass_barrier(Action.SETTLE)
    await driver.await_delivery()


async def _goals_of_brokers(driver: Driver, splits: list[SplitPlan]) -> dict[int, Goal]:
    """A broker under load has no lulls, but can tell where all its splits end, in one request."""
    groups: dict[tuple[int, Any], list[SplitPlan]] = {}
    for split in splits:
        if (ask := getattr(split.split, "ends_reached", None)) and not driver.inputs.plan.sources[
            split.source
        ].is_finite:
            groups.setdefault((split.source, ask), []).append(split)
    goals: dict[int, Goal] = {}
    for (_, ask), group in groups.items():
        for split, is_reached in zip(
            group, await on_thread(ask, [each.split for each in group]), strict=True
        ):
            goals[split.start.split] = partial(_is_at, is_reached)
    return goals


def _is_at(is_reached: Callable[[Any], bool], progress: SplitProgress) -> bool:
    return progress.position is not None and is_reached(progress.position)


async def _goal_of(driver: Driver, source: SourcePlan, split: SplitPlan, began: SplitProgress) -> Goal:
    """For a split that has not ended."""
    if source.is_finite and not is_local(split.split):
        return lambda _: False
    if split.split is not None:
        return lambda progress: progress.lulls >= began.lulls + _LULLS
    if isinstance(source.source, FeedingSource) and not await source.source.catch_up():
        return lambda _: True
    return lambda progress: driver.pump.is_waiting_for(progress.split)

"""Views that read the finals of another view.

A relay moves finals only while the pump is paused, as every barrier is. So a checkpoint finds each final
either still with its parent, or in all the roll-ups and marked as rolled up.
"""

from collections.abc import Callable, Sequence

from streamcombine import core
from streamcombine.core.pieces import Partial
from streamcombine.core.spec import BEGIN, END
from streamcombine.runtime.input.incidents import Incidents
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.tasks import Pacer
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.stages.messages import Progress

_PAIRS_PER_STEP = 512


class RollUp:
    """The input of one such view. Its methods are called while the pump is paused."""

    def __init__(
        self, view: ViewDriver, parent: ViewDriver, incidents: Incidents, now: Callable[[], int]
    ) -> None:
        self.view, self._parent, self._incidents, self._now = view, parent, incidents, now
        (self._plan,) = view.aggregation.record_plans
        start = next((Progress(**mark._asdict()) for mark in view.resumed.mark.splits), Progress(0))
        self._intake = intake = core.backend.Intake(self._plan, 0, float)  # each record is given a `stamp`
        intake.position, intake.late, intake.rejected = start.records, start.late, start.rejected
        intake.filtered, intake.highest, intake.floor = start.filtered, start.highest, view.job.resumed_at
        self._frontier, self._pacer = start.watermark, Pacer()
        view.coordinator.add_split(f"the view {parent.name!r}", start, now())

    async def read(self, finals: Partial) -> None:
        """It reads a copy, since its combiner may change the values that it is given."""
        intake = self._intake
        for stamp, pairs in ResultBatch[object, object](
            self._parent.aggregation, finals.copy(), True
        ).stamped_pairs():
            intake.stamp, first = stamp if stamp > BEGIN else self._now(), intake.position
            if intake.stamp < self.view.job.opens_at:
                intake.position, intake.filtered = first + len(pairs), intake.filtered + len(pairs)
            while (at := intake.position - first) < len(pairs):
                intake.read_list(pairs, at, min(at + _PAIRS_PER_STEP, len(pairs)))
                await self._pass_incident()
                await self._pacer.give_turn()
        if block := intake.cut():
            await self.view.add(block, self._now())

    async def _pass_incident(self) -> None:
        incident, self._intake.incident = self._intake.incident, None
        if incident is not None:
            if (error := incident[1]) is not None:
                error.args = (
                    f"the view {self.view.name!r}, reading the finals of {self._parent.name!r}, {error}",
                )
            await self._incidents.tell(self.view.aggregation, *incident)

    def pass_time(self, now: int) -> None:
        if self._plan.arrival:
            self._intake.floor = max(self._intake.floor, now)

    async def report(self, frontier: int = BEGIN) -> None:
        """It has read every final that ends by `frontier`."""
        intake, coordinator, now = self._intake, self.view.coordinator, self._now()
        self._frontier = max(self._frontier, frontier)
        watermark = intake.floor if self._plan.arrival else self._frontier if self._plan.windowed else BEGIN
        counts = intake.position, intake.late, intake.rejected, intake.filtered, 0
        coordinator.report(Progress(0, *counts, min(watermark, END), intake.highest, frontier >= END), now)
        await self.view.send(coordinator.advance(now, set()))


class Relay:
    """Takes a view's results from its coordinator, and gives them to its roll-ups and then to its outbox."""

    def __init__(self, parent: ViewDriver, roll_ups: Sequence[RollUp]) -> None:
        assert parent.rolled_up is not None
        self.parent, self.roll_ups, self._rolled_up = parent, roll_ups, parent.rolled_up
        self._order, self._frontier = parent.coordinator.results, BEGIN

    @property
    def may_pass_on(self) -> bool:
        if any(roll_up.view.coordinator.is_stalled for roll_up in self.roll_ups):
            return False
        return self.parent.only_feeds_roll_ups or not self._rolled_up.is_full

    @property
    def has_work(self) -> bool:
        return self.may_pass_on and self._order.has_news

    async def pass_on(self) -> bool:
        """While the pump is paused. Whether there was anything to pass on."""
        has_moved = False
        while self.may_pass_on and (chunk := self._order.pop()):
            self.parent.give_credit()
            for roll_up in self.roll_ups if chunk.final else ():
                await roll_up.read(chunk.piece)
                await roll_up.report()
            self._rolled_up.put(chunk)
            self._discard_if_unwanted()
            has_moved = True
        self.parent.give_credit()
        if (frontier := self._order.frontier) > self._frontier:
            self._frontier, has_moved = frontier, True
            for roll_up in self.roll_ups:
                await roll_up.report(frontier)
            self._rolled_up.reach(frontier)
            self._discard_if_unwanted()
        return has_moved

    def _discard_if_unwanted(self) -> None:
        """The first results are kept, for an iteration that has yet to begin."""
        self._rolled_up.discards |= self._rolled_up.is_full and self.parent.only_feeds_roll_ups
        if self._rolled_up.discards:
            self.parent.outbox.discard()

    def stop_keeping(self) -> None:
        """Nothing will iterate over the parent any more."""
        if not self.parent.has_sink:
            self._rolled_up.discards = True
            self.parent.outbox.discard()

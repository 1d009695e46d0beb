"""One view's part in an attempt: its coordinator, its links to workers, and the way out for its results."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from streamcombine.core.pieces import Piece
from streamcombine.model.results import Stats
from streamcombine.plan.resuming import ResumedView
from streamcombine.runtime.attempt import Attempt
from streamcombine.runtime.backlog import Backlog
from streamcombine.runtime.executors.nodes import Links
from streamcombine.runtime.output.delivery import Delivery
from streamcombine.runtime.output.outbox import Outbox
from streamcombine.runtime.output.rolled_up import RolledUp
from streamcombine.stages.coordinator import Coordinator, Letter
from streamcombine.stages.messages import Copy, Progress


class ViewDriver:
    def __init__(
        self,
        resumed: ResumedView,
        links: Links,
        attempt: Attempt,
        idle_timeout: int | None,
        has_roll_ups: bool,
    ) -> None:
        self.resumed, self.links, self._changed = resumed, links, attempt.changed
        self.aggregation = aggregation = resumed.aggregation
        self.name, self.job, self.has_sink = aggregation.name, aggregation.job, aggregation.sink is not None
        self.has_arrival_time = any(plan.arrival for plan in aggregation.record_plans)
        self.coordinator = Coordinator(self.job, idle_timeout if aggregation.parent is None else None)
        self.rolled_up = RolledUp(self.job) if has_roll_ups else None
        self.outbox = Outbox(
            aggregation,
            self.rolled_up or self.coordinator.results,
            resumed.mark.results_out,
            self._after_take,
        )
        self.delivery = Delivery(aggregation, attempt.callbacks)
        self.backlog = Backlog(self.outbox, self.coordinator, attempt.changed, self.has_sink)
        self.on_copy: Callable[[Copy], Awaitable[None]] | None = None  # during a barrier
        # Whether windows may have ended while the job was down.
        self.has_overdue_windows = bool(resumed.mark.pieces) and self.job.window.has_period()

    @property
    def has_ended(self) -> bool:
        return self.coordinator.has_ended

    @property
    def only_feeds_roll_ups(self) -> bool:
        """So far. Its finals then need not wait for anyone else."""
        return self.rolled_up is not None and not (self.has_sink or self.outbox.has_taker)

    async def send(self, letters: Iterable[Letter]) -> None:
        for to, message in letters:
            await self.links.workers[to].put(message)

    async def add(self, piece: Piece, now: int) -> None:
        await self.send(self.coordinator.share_out(piece, now))

    def give_credit(self) -> None:
        for to, message in self.coordinator.credits():
            self.links.stages[to].post(message)

    def lift_credit(self) -> None:
        self.coordinator.lift_credit()
        self.give_credit()

    def _after_take(self) -> None:
        self.give_credit()
        if self.outbox.is_exhausted or (self.rolled_up and self.rolled_up.take_news_of_room()):
            self._changed.notify()

    def stats(self, unsent: dict[int, Progress]) -> Stats:
        passed_on = self.rolled_up.rows if self.rolled_up and self.only_feeds_roll_ups else 0
        return replace(self.coordinator.stats(unsent), results_out=self.outbox.delivered + passed_on)

"""Watermarks and barriers, for all the views of a flow in step.

Invariants:
- Letters to workers are sent only while the pump is paused or is itself sending, which keeps their order.
- Between a barrier and its Resume, no view is sent anything else but credit.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from streamcombine.core.instants import SECOND
from streamcombine.core.pieces import Partial
from streamcombine.core.spec import BEGIN
from streamcombine.runtime.input.pump import Pump
from streamcombine.runtime.roll_ups import Relay
from streamcombine.runtime.tasks import Signal
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.stages.messages import Action
from streamcombine.stages.watermarks import STALL_WARNING
from streamcombine.wording import log


class Traffic:
    def __init__(
        self,
        pump: Pump,
        views: Sequence[ViewDriver],
        relays: Sequence[Relay],
        now: Callable[[], int],
        changed: Signal,
        may_idle: bool,
    ) -> None:
        self.pump, self.views, self.relays, self.now = pump, views, relays, now
        self.roots = views[: len(pump.jobs)]  # the views that read the input
        self.passed = Signal()  # notified when a worker or stage has passed a barrier
        self._changed, self._may_idle = changed, may_idle

    @property
    def has_input_ended(self) -> bool:
        return all(view.has_ended for view in self.roots)

    def follow_backpressure(self) -> None:
        """The slowest view slows the source. A roll-up does so through its parent."""
        is_held_up, now = any(view.coordinator.is_stalled for view in self.roots), self.now()
        for view in self.roots:
            view.coordinator.note_backpressure(is_held_up, now)
        self.pump.set_open(self.has_input_ended or not is_held_up)

    async def keep_relaying(self, relay: Relay) -> None:
        while True:
            await self._changed.until(lambda: relay.has_work)
            async with self.pump.paused():
                await self._pass_on(relay)

    async def _pass_on(self, relay: Relay) -> bool:
        has_moved = await relay.pass_on()
        self._changed.notify()
        return has_moved

    # Time

    async def advance(self) -> None:
        """Move each view's event time as far as the splits allow. Call while the pump is paused."""
        now, busy = self.now(), self.pump.busy_splits() if self._may_idle else set()
        letters = [view.coordinator.advance(now, busy) for view in self.roots]
        for number, view in enumerate(self.roots if self._may_idle else ()):
            self.pump.raise_floor(number, view.coordinator.event_time)  # it can have passed a split's own
        for view, own in zip(self.roots, letters, strict=True):
            await view.send(own)
        if self.has_input_ended:
            self.pump.set_open(True)

    async def tick(self) -> None:
        """Close the windows that the clock has ended."""
        if not self.pump.is_open or self.has_input_ended:
            return
        async with self.pump.paused():
            await self.pump.pass_time(now := self.now())
            for roll_up in (roll_up for relay in self.relays for roll_up in relay.roll_ups):
                roll_up.pass_time(now)
                await roll_up.report()
            if counting := [view for view in self.views if view.job.window.counts_arrivals()]:
                await self.pump.flush()
                for view in counting:
                    await view.send(view.coordinator.time_out(now))
            await self.advance()
        busy = self.pump.busy_splits()
        timed = (view for view in self.roots if view.job.window.has_period())
        for name in dict.fromkeys(
            name for view in timed for name in view.coordinator.newly_stalling(now, busy)
        ):
            log.warning(
                "%s has been quiet for over %d s, and keeps windows from closing; "
                "pass idle_timeout= to let the run go on without a quiet source",
                name,
                STALL_WARNING // SECOND,
            )

    # Barriers

    @asynccontextmanager
    async def flushed(
        self, views: Sequence[ViewDriver], at_cut: Callable[[], object] = lambda: None
    ) -> AsyncIterator[None]:
        """Inside, the pump is paused, and every accepted record has been sent on. So have the finals that
        those close, as far as any of these views is a roll-up that has room for them.
        """
        async with self.pump.paused():
            await self.pump.flush(at_cut)
            await self.advance()
            if any(view.aggregation.parent is not None for view in views):
                for relay in self.relays:
                    await self._relay_all(relay)
            yield

    async def _relay_all(self, relay: Relay) -> None:
        while True:
            async with self.barrier([relay.parent], Action.SETTLE):
                has_more = relay.parent.coordinator.is_stalled
            if not (await self._pass_on(relay) and has_more):
                return

    @asynccontextmanager
    async def barrier(
        self, views: Sequence[ViewDriver], action: Action, probe: Partial | None = None, now: int = BEGIN
    ) -> AsyncIterator[None]:
        """While the pump is paused. Inside, these views have all that was sent, and have done `action`."""
        for view in views:
            await view.send(view.coordinator.barrier(action, probe, now))
        await self.passed.until(lambda: all(view.coordinator.has_passed for view in views))
        yield
        for view in views:
            view.on_copy = None
            await view.send(view.coordinator.resume())

    async def pass_barrier(self, action: Action, views: Sequence[ViewDriver] | None = None) -> None:
        views = self.views if views is None else views
        async with self.flushed(views), self.barrier(views, action):
            pass

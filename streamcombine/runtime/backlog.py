"""The results that wait to be delivered, and whether anything is taking them."""

import asyncio
from contextlib import suppress

from streamcombine.runtime.output.outbox import Outbox
from streamcombine.runtime.tasks import Signal
from streamcombine.stages.coordinator import Coordinator
from streamcombine.wording import log

_STUCK_SINK_SECONDS = 1.0
_UNTAKEN_SECONDS = 10.0


class Backlog:
    """True while results wait, in the outbox or in the merge stages."""

    def __init__(self, outbox: Outbox, coordinator: Coordinator, changed: Signal, has_sink: bool) -> None:
        self._outbox, self._coordinator = outbox, coordinator
        self._changed, self._has_sink = changed, has_sink

    def __bool__(self) -> bool:
        return (
            self._outbox.has_results or self._coordinator.is_stalled or self._coordinator.results.has_chunks()
        )

    async def await_next_delivery(self) -> bool:
        """Wait until more results are delivered, or none wait. False if a second passes first."""
        before = self._outbox.confirmed(True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STUCK_SINK_SECONDS):
                await self._changed.until(lambda: self._outbox.confirmed(True) != before or not self)
                return True
        return False

    async def await_end(self) -> bool:
        """False if no result waited, or there is no sink and nothing takes them."""
        while self and (self._has_sink or self._outbox.has_taker):
            if not (await self.await_next_delivery() or self._has_sink):
                return False
            if not self:
                return True
        return False

    async def is_abandoned(self) -> bool:
        """Whether reading waits for results that nothing is taking."""
        waits_for_taker = self._coordinator.is_stalled and not self._has_sink
        return waits_for_taker and not (self._outbox.has_taker and await self.await_next_delivery())

    async def warn_of_stall(self, view: str, has_inlets: bool) -> None:
        """Reading stops while results wait. With no sink, it may be that nothing will ever take them."""

        def holds_up_reading() -> bool:
            return self._coordinator.is_stalled and not self._coordinator.has_ended

        while True:
            await self._changed.until(holds_up_reading)
            delivered = self._outbox.delivered
            if self._outbox.has_taker or not has_inlets:  # a `send` that blocks is worth a word at once
                await asyncio.sleep(_UNTAKEN_SECONDS)
            if holds_up_reading() and self._outbox.delivered == delivered:
                break
        log.warning(
            "the run has stopped reading, and any send() will wait, since nothing takes %s; "
            "snapshot() and get() leave them. Iterate the %s, or pass sink=, such as sink=lambda results: "
            "None",
            f"the results of the view {view!r}" if view else "its results",
            "view" if view else "run",
        )

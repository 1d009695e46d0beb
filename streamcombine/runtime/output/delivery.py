"""Writing results to a sink, one call at a time."""

import asyncio
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any

from streamcombine.model.protocols import Sink
from streamcombine.plan.plan import Aggregation
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.output.lookalikes import Lookalikes
from streamcombine.runtime.output.outbox import Outbox
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.tasks import Pacer, Signal
from streamcombine.wording import log

SINK = "the sink"

# True while the sink of a service is opened. Running a service again may not bring its earlier output
# back. As a context variable, this also reaches a sink of ours that a user's sink wraps.
opening_for_service = ContextVar("streamcombine_opening_for_service", default=False)
# Likewise, while a sink is opened at a position from before an upgrade that changed its columns.
opening_with_other_columns = ContextVar("streamcombine_opening_with_other_columns", default=False)


class Delivery:
    def __init__(self, aggregation: Aggregation, callbacks: Callbacks) -> None:
        self._aggregation, self._call = aggregation, callbacks.call
        self._connector = aggregation.sink if isinstance(aggregation.sink, Sink) else None
        self._writing = asyncio.Lock()
        self._is_open = False
        self._position: Any = None
        self._lookalikes = Lookalikes()

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Inside, each result is either wholly in the sink or still in the outbox."""
        return self._writing

    async def open(self, position: Any, is_service: bool, has_other_columns: bool) -> None:
        if self._connector is None:
            return
        if self._aggregation.emit_every and getattr(self._connector, "writes_finals_only", False):
            log.warning(
                "emit_every= has no effect on %r, which writes a result only when its window closes or the "
                "input ends; to get provisional results, iterate the run or pass a function as sink=",
                self._connector,
            )
        self._is_open = True  # an open that fails halfway may have something to release
        tokens = opening_for_service.set(is_service), opening_with_other_columns.set(has_other_columns)
        try:
            await self._call(SINK, self._connector.open, self._aggregation.column_names(), position)
        finally:
            for token in tokens:
                token.var.reset(token)

    async def run(self, outbox: Outbox, changed: Signal) -> None:
        pacer = Pacer()
        while not outbox.is_exhausted:
            async with self._writing:
                if batch := outbox.take():
                    await self._write(batch)
                outbox.confirm()
            if batch is not None:
                changed.notify()
                await pacer.give_turn()
            elif not outbox.is_exhausted:
                await changed.wait()

    async def _write(self, batch: ResultBatch[Any, Any]) -> None:
        if self._connector is not None:
            for warning in self._lookalikes.warnings(batch.keys_by_column()):
                log.warning("%s", warning)
            await self._call(SINK, self._connector.write, batch)
        elif callable(self._aggregation.sink):
            await self._call(SINK, self._aggregation.sink, list(batch))

    async def commit(self) -> Any:
        """Once the sink is closed, it gives its last position again."""
        if self._connector is not None and self._is_open:
            self._position = await self._call(SINK, self._connector.commit)
        return self._position

    async def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if self._connector is not None and was_open:
            await self._call(SINK, self._connector.close)

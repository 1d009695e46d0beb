"""Writing results to a sink, one call at a time."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any

from streamcombine.model.protocols import Sink
from streamcombine.plan.plan import Aggregation, Plan
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.output.lookalikes import Lookalikes
from streamcombine.runtime.output.outbox import Outbox
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.output.sink_host import Errand, SinkHost
from streamcombine.runtime.tasks import Pacer, Signal
from streamcombine.wording import log

SINK = "the sink"


class Delivery:
    def __init__(self, aggregation: Aggregation, callbacks: Callbacks) -> None:
        self._aggregation, self._call = aggregation, callbacks.call
        self._connector = aggregation.sink if isinstance(aggregation.sink, Sink) else None
        self._writing = asyncio.Lock()
        self._is_open = False
        self._position: Any = None
        self._lookalikes, self._host = Lookalikes(), SinkHost()

    @property
    def shows_open_state(self) -> bool:
        return self._host.shows_open_state and bool(self._aggregation.emit_every)

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Inside, each result is either wholly in the sink or still in the outbox."""
        return self._writing

    async def open(self, position: Any, plan: Plan, has_other_columns: bool) -> None:
        if self._connector is None:
            return
        if self._aggregation.emit_every and getattr(self._connector, "writes_finals_only", False):
            log.warning(
                "emit_every= has no effect on %r, which writes a result only when its window closes or the "
                "input ends; to get provisional results, iterate the run, or pass as sink= a function "
                "or a table with upsert=True",
                self._connector,
            )
        self._is_open = True  # an open that fails halfway may have something to release
        self._host = SinkHost(self._aggregation, plan.is_service, bool(plan.checkpoint), has_other_columns)
        with self._host.opening():
            await self._call(SINK, self._connector.open, self._aggregation.column_names(), position)

    async def run(self, outbox: Outbox, changed: Signal) -> None:
        pacer = Pacer()
        while not outbox.is_exhausted:
            async with self._writing:
                if batch := outbox.take():
                    outbox.is_unflushed = bool(self._host.flushers)
                    await self._write(batch)
                elif has_flushed := batch is None and outbox.is_unflushed:
                    await self._run_errands(self._host.flushers)
                    outbox.is_unflushed = False
                outbox.confirm()
            if batch is not None or has_flushed:
                changed.notify()
                await pacer.give_turn()
            elif not outbox.is_exhausted:
                await changed.wait()

    async def _run_errands(self, errands: list[Errand]) -> None:
        for errand in errands:
            await self._call(SINK, errand)

    async def _write(self, batch: ResultBatch[Any, Any]) -> None:
        if self._connector is not None:
            for warning in self._lookalikes.warnings(batch.keys_by_column()):
                log.warning("%s", warning)
            self._host.is_writing = True
            await self._call(SINK, self._connector.write, batch)
            self._host.is_writing = False
        elif callable(self._aggregation.sink):
            await self._call(SINK, self._aggregation.sink, list(batch))

    async def commit(self) -> Any:
        """Once the sink is closed, it gives its last position again."""
        if self._connector is not None and self._is_open:
            self._position = await self._call(SINK, self._connector.commit)
        return self._position

    async def publish(self) -> None:
        """The last commit is in a checkpoint, so no later run will go back behind it."""
        await self._run_errands(self._host.publishers)

    async def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if self._connector is not None and was_open:
            await self._call(SINK, self._connector.close)

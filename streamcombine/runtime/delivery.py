"""Writing results to a sink, one call at a time."""

import asyncio
from typing import Any

from streamcombine.model.protocols import Sink
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.program import Program
from streamcombine.stages.results import ResultBatch

_NAME = "the sink"


class Delivery:
    """Whoever holds `lock` knows that each result is either wholly in the sink or not at all."""

    def __init__(self, program: Program, callbacks: Callbacks) -> None:
        sink = program.settings.sink
        self._program = program
        self.lock = asyncio.Lock()
        self._connector = sink if isinstance(sink, Sink) else None
        self._sink = sink
        self._call = callbacks.call
        self._is_open = False

    async def open(self, position: Any) -> None:
        if self._connector is not None:
            names = self._program.form.names()
            self._is_open = True  # an open that fails halfway may have something to release
            await self._call(_NAME, self._connector.open, names, position)

    async def write(self, batch: ResultBatch[Any, Any]) -> None:
        if self._connector is not None:
            await self._call(_NAME, self._connector.write, batch)
        elif callable(self._sink):
            await self._call(_NAME, self._sink, list(batch))

    async def commit(self) -> Any:
        return None if self._connector is None else await self._call(_NAME, self._connector.commit)

    async def close(self) -> None:
        if self._connector is not None and self._is_open:
            await self._call(_NAME, self._connector.close)

"""Writing results to a sink, one call at a time."""

import asyncio
import logging
from contextvars import ContextVar
from typing import Any

from streamcombine.model.protocols import Sink
from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.program import Program
from streamcombine.runtime.sources import Input, LiveSource
from streamcombine.stages.lookalikes import Lookalikes
from streamcombine.stages.results import ResultBatch

_NAME = "the sink"

# True while the sink of a service is opened. Running a service again may not bring its earlier output
# back. As a context variable, this also reaches a sink of ours that a user's sink wraps.
opening_for_service = ContextVar("streamcombine_opening_for_service", default=False)


def _is_service(program: Program) -> bool:
    return program.settings.checkpoint is not None or any(map(_is_live, program.inputs))


def _is_live(part: Input) -> bool:
    if isinstance(part.source, LiveSource):
        upstream = getattr(part.source, "_program", None)  # a Run has one, and an Inlet has none
        return upstream is None or _is_service(upstream)
    return part.is_connector and not part.is_finite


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
        self._lookalikes = Lookalikes()

    async def open(self, position: Any) -> None:
        if self._connector is None:
            return
        if self._program.settings.emit_every and getattr(self._connector, "_writes_finals_only", False):
            logging.getLogger("streamcombine").warning(
                "emit_every= has no effect on %r, which writes a result only when its window closes or the "
                "input ends; to get provisional results, iterate the run or pass a function as sink=",
                self._connector,
            )
        names = self._program.form.names()
        self._is_open = True  # an open that fails halfway may have something to release
        token = opening_for_service.set(_is_service(self._program))
        try:
            await self._call(_NAME, self._connector.open, names, position)
        finally:
            opening_for_service.reset(token)

    async def write(self, batch: ResultBatch[Any, Any]) -> None:
        if self._connector is not None:
            for warning in self._lookalikes.warnings(batch._keys_by_column()):
                logging.getLogger("streamcombine").warning("%s", warning)
            await self._call(_NAME, self._connector.write, batch)
        elif callable(self._sink):
            await self._call(_NAME, self._sink, list(batch))

    async def commit(self) -> Any:
        return None if self._connector is None else await self._call(_NAME, self._connector.commit)

    async def close(self) -> None:
        if self._connector is not None and self._is_open:
            await self._call(_NAME, self._connector.close)

"""Run: what users hold while a stream is being combined."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from streamcombine import core
from streamcombine.core.pieces import Block, Partial
from streamcombine.core.table import Table
from streamcombine.errors import OptionError, RunStateError
from streamcombine.model.results import Result, Stats
from streamcombine.runtime.engine import Engine
from streamcombine.runtime.feeds.base import Feed, Lane
from streamcombine.runtime.feeds.chain import ChainFeed
from streamcombine.runtime.program import Program
from streamcombine.runtime.pump import Pump
from streamcombine.runtime.sources import LiveSource
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.runtime.tasks import Pacer
from streamcombine.stages.results import ResultBatch

K = TypeVar("K")
R = TypeVar("R")


def _probe(keys: Iterable[Any]) -> Partial:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise OptionError(f"keys must be a list of keys, such as keys=[{keys!r:.80}]")
    table = Table(())
    try:
        table.add(Block(core.backend.Keys.of(keys), []))
    except TypeError as error:
        raise OptionError(f"keys must be hashable: {error}") from error
    return table.drain()


class Run(LiveSource, Generic[K, R]):
    """A stream being combined: an async context manager, and an async iterator of its results.

    Get one from `stream`. Leaving its block suspends it if it has a checkpoint, or else drains it if
    it has a sink, or else stops it. An exception stops it at once.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._stamps_records = program.form.job.window._spans_time
        self._supervisor: Supervisor | None = None
        self._owner: Pump | None = None  # of the run downstream

    def _entered(self, method: str) -> Supervisor:
        if self._supervisor is None:
            raise RunStateError("a run starts when it is entered: write `async with stream(...) as run:`")
        self._supervisor.callbacks.refuse_reentry(method)
        return self._supervisor

    async def __aenter__(self) -> Self:
        if self._supervisor is not None:
            raise RunStateError("a run can be entered only once; call stream() again for another")
        supervisor = self._supervisor = Supervisor(self._program)
        try:
            await supervisor.started()
        except BaseException:
            await supervisor.stop(abandoned=True)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        supervisor, settings = self._supervisor, self._program.settings
        assert supervisor is not None
        left_well = False
        try:
            if error is None and not supervisor.is_done:
                if settings.checkpoint:
                    await self.suspend()
                elif settings.sink is not None:
                    await self.drain()
            left_well = error is None
        finally:
            await supervisor.stop(abandoned=not left_well)
        if error is None:
            supervisor.raise_error(once=True)

    @property
    def stats(self) -> Stats:
        """The counters as they stand. They stay readable after the run."""
        return Stats() if self._supervisor is None else self._supervisor.stats

    @property
    def error(self) -> BaseException | None:
        """The exception that ended the run, or None. It raises nothing, so it suits a health check."""
        return None if self._supervisor is None else self._supervisor.error

    def _consumable(self) -> Supervisor:
        if self._program.settings.sink is not None:
            raise RunStateError(
                "this run's results go to its sink, so it cannot be iterated; await run.wait()"
            )
        return self._entered("iterating")

    def _unread(self) -> Iterator[Result[K, R]]:
        engine = self._supervisor.engine if self._supervisor else None
        return engine.pipeline.outbox.unread if engine and engine.is_live else iter(())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result[K, R]:
        while (result := next(self._unread(), None)) is None:
            if await self._consumable().next_batch(one_by_one=True) is None:
                raise StopAsyncIteration
        return result

    def batches(self) -> AsyncIterator[ResultBatch[K, R]]:
        """The results in bulk, which is faster than one by one. Each batch is an Arrow stream too."""
        return _Batches(self._consumable())

    async def snapshot(self, keys: Iterable[Any] | None = None) -> list[Result[K, R]]:
        """What is combined so far, for `keys` or for all: open windows, and closed ones not yet delivered."""
        supervisor = self._entered("snapshot")
        probe = None if keys is None else _probe(keys)
        results: list[Result[K, R]] = []
        pacer = Pacer()
        for piece in await supervisor.command(lambda engine: engine.snapshot(probe)) or ():
            results += ResultBatch(self._program.form, piece, final=False)
            await pacer.breathe()
        return results

    async def drain(self) -> None:
        """Stop reading and close every open window. With a sink, wait until it has them all."""
        supervisor = self._entered("drain")
        supervisor.is_draining = True
        await supervisor.command(Engine.drain)
        if self._program.settings.sink is not None:
            await supervisor.ended()

    async def wait(self) -> None:
        """Wait until every result is delivered; or, if nothing takes them, until the input has ended."""
        supervisor = self._entered("wait")

        def is_over() -> bool:
            engine = supervisor.engine
            unattended = engine.is_live and not supervisor.has_consumer
            return supervisor.is_done or (unattended and engine.has_read_all)

        with supervisor.waiting():
            await asyncio.sleep(0)  # lets a task that was just made to iterate begin
            await supervisor.changed.until(is_over)
        supervisor.raise_error()

    async def checkpoint(self) -> None:
        """Save a checkpoint now. It is on disk when this returns."""
        supervisor = self._with_checkpoint("checkpoint")
        if not await supervisor.command(Engine.checkpoint):
            supervisor.check_saved()

    async def suspend(self) -> None:
        """Stop reading, save a checkpoint and end, leaving windows open for the next run."""
        supervisor = self._with_checkpoint("suspend")
        await supervisor.command(Engine.suspend)
        await supervisor.ended()
        supervisor.check_saved()

    def _with_checkpoint(self, method: str) -> Supervisor:
        supervisor = self._entered(method)
        if self._program.settings.checkpoint is None:
            raise RunStateError(f"{method}() needs a directory to save in: pass checkpoint= to stream()")
        return supervisor

    def _check_as_source(self, has_checkpoint: bool) -> None:
        settings = self._program.settings
        if has_checkpoint or settings.checkpoint:
            raise OptionError("chained runs cannot be saved together, so neither can have checkpoint=")
        if settings.sink is not None:
            raise OptionError(
                "a run that is the source of another gives its results to that one; leave out its sink="
            )

    async def _open_feed(self, pump: Pump, lane: Lane) -> Feed:
        if self._supervisor is not None:
            raise RunStateError(
                "a run that is the source of another is entered by that one; do not enter it yourself"
            )
        self._owner = pump
        await self.__aenter__()
        self._entered("stream").is_chained = True
        return ChainFeed(pump, lane, self._entered("stream"))

    async def _release(self, pump: Pump | None, cause: BaseException | None) -> None:
        if self._supervisor is None:
            for part in self._program.inputs:
                await part.close(None, cause)
        elif pump is not None and self._owner is pump:
            await self._supervisor.stop(abandoned=cause is not None, cause=cause)


class _Batches(Generic[K, R]):
    """Not a generator, which a timed-out read would end."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ResultBatch[K, R]:
        if (batch := await self._supervisor.next_batch()) is None:
            raise StopAsyncIteration
        return batch

"""Run: what users hold while a stream is being combined."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import nullcontext
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from streamcombine import core
from streamcombine.core.pieces import Block, Partial
from streamcombine.core.table import Table
from streamcombine.errors import OptionError, RunStateError
from streamcombine.model.protocols import Clock, Results
from streamcombine.model.results import Result, Stats
from streamcombine.plan.explain import explain
from streamcombine.plan.plan import Plan
from streamcombine.runtime.catching_up import catch_up
from streamcombine.runtime.driver import Driver
from streamcombine.runtime.input.chain import ChainSource
from streamcombine.runtime.output.finishing import finish_all
from streamcombine.runtime.output.joins import batch_of
from streamcombine.runtime.output.results import AllResults, ResultBatch
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.runtime.tasks import Pacer

K = TypeVar("K")
R = TypeVar("R")

_RESULTS_PER_TURN = 1024


def _probe(keys: Iterable[Any]) -> Partial:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise OptionError(f"keys must be a list of keys, such as keys=[{keys!r:.80}]")
    table = Table(())
    try:
        table.add(Block(core.backend.Keys.of(keys), []))
    except TypeError as error:
        raise OptionError(f"keys must be hashable: {error}") from error
    return table.drain()


class Run(Generic[K, R]):
    """A stream being combined: an async context manager, and an async iterator of its results.

    Get one from `stream`. Leaving its block suspends it if it has a checkpoint, or else drains it if
    it has a sink, or else stops it. An exception stops it at once.

    Example:
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum()) as run:
        ...     async for result in run:
        ...         print(result.key, result.value)
        a 3
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        (self._aggregation,) = plan.aggregations
        self._supervisor = Supervisor(plan)
        self._read = 0
        self._collected: list[ResultBatch[K, R]] | None = None  # kept here, so that cancelling loses none

    def __streamcombine_source__(self) -> ChainSource:
        return ChainSource(self._supervisor)

    async def __aenter__(self) -> Self:
        if self._supervisor.is_entered:
            raise RunStateError("a run can be entered only once; call stream() again for another")
        await self._supervisor.start()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        left_well = False
        try:
            if error is None and not self._supervisor.is_done:
                if self._plan.checkpoint:
                    await self.suspend()
                elif self._aggregation.sink is not None:
                    await self.drain()
            left_well = error is None
        finally:
            await self._supervisor.stop(abandoned=not left_well)
        if error is None:
            self._supervisor.raise_error(once=True)

    @property
    def stats(self) -> Stats:
        """The counters as they stand. They stay readable after the run."""
        return self._supervisor.stats

    @property
    def error(self) -> BaseException | None:
        """The exception that ended the run, or None. It raises nothing, so it suits a health check."""
        return self._supervisor.error

    def explain(self) -> str:
        """Say how each part of the run is computed, and why any part is in Python.

        Returns:
            A line for each part. Once records are read, it also says how many of them were left to Python.

        Example:
            >>> run = stc.stream([], stc.Sum(), where=lambda pair: pair[1] > 0)
            >>> run.explain().startswith("where (<lambda>): ")
            True
        """
        return explain(self._aggregation, self._supervisor.observed)

    def _check_has_no_sink(self) -> None:
        if self._aggregation.sink is not None:
            raise RunStateError(
                "this run's results go to its sink, so it cannot be iterated; await run.wait()"
            )

    def _check_iterable(self) -> None:
        self._check_has_no_sink()
        if self._collected is not None:
            raise RunStateError("this run's results are being collected, so await run.collect() for them")
        self._supervisor.check_callable("iterating")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result[K, R]:
        self._read += 1
        if not self._read % _RESULTS_PER_TURN:  # one key of a join may have millions
            await self._supervisor.pacer.give_turn()
        while (result := self._supervisor.next_unread()) is None:
            self._check_iterable()
            if await self._supervisor.next_batch(one_by_one=True) is None:
                raise StopAsyncIteration
        return result

    def batches(self) -> AsyncIterator[ResultBatch[K, R]]:
        """The results in bulk, which is faster than one by one.

        Returns:
            An async iterator of `Results`. Each is sized, iterable and an Arrow stream.

        Example:
            >>> async with stc.stream([("a", 1), ("b", 2)], stc.Sum()) as run:
            ...     print([batch.columns() async for batch in run.batches()])
            [{'key': ['a', 'b'], 'value': [1, 2]}]
        """
        self._check_iterable()
        return _Batches(self._supervisor)

    async def collect(self) -> Results:
        """Read the source to its end, entering the run if need be, and give all its finals at once.

        If it is cancelled in a run that stays entered, call it again; the run can no longer be iterated.

        Returns:
            `Results`: sized, iterable, and an Arrow stream with one schema.

        Example:
            >>> results = await stc.stream([("a", 1), ("b", 2), ("a", 3)], stc.Sum()).collect()
            >>> results.columns()
            {'key': ['a', 'b'], 'value': [4, 2]}
        """
        self._check_has_no_sink()
        self._supervisor.return_all()
        batches = self._collected = [] if self._collected is None else self._collected
        async with nullcontext() if self._supervisor.is_entered else self:
            self._supervisor.check_callable("collect")
            while (batch := await self._supervisor.next_batch()) is not None:
                batches += [batch] if batch.final else []
        if not self._supervisor.has_given_all:
            raise RunStateError(
                "the run was stopped or suspended before its end, so it has no results to collect"
            )
        if self._aggregation.job.finishes_in_bulk:
            await finish_all(batches, self._aggregation.job)
        return AllResults(self._aggregation, batches, self._supervisor.types)

    async def snapshot(self, keys: Iterable[Any] | None = None) -> list[Result[K, R]]:
        """What is combined so far: open windows, and closed ones that are not yet delivered.

        Args:
            keys: The keys to read. By default, all.

        Returns:
            Results, none of them final. They cover every `send` that has returned.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     print([result.value for result in await run.snapshot(keys=["a"])])
            [2]
        """
        results: list[Result[K, R]] = []
        pacer = Pacer()
        for batch in await snapshot_batches(self, keys):
            results += batch
            await pacer.give_turn()
        return results

    async def drain(self) -> None:
        """Stop reading and close every open window. With a sink, wait until it has them all.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     await run.drain()
            ...     print([result.value async for result in run])
            [2]
        """
        self._supervisor.check_callable("drain")
        await self._supervisor.drain()
        if self._aggregation.sink is not None:
            await self._supervisor.ended()

    async def wait(self) -> None:
        """Wait until every result is delivered; or, if nothing takes them, until the input has ended.

        Example:
            >>> async with stc.stream([("a", 2)], stc.Sum(), sink=lambda results: print(len(results))) as run:
            ...     await run.wait()
            1
        """
        self._supervisor.check_callable("wait")
        await self._supervisor.wait()

    async def catch_up(self) -> None:
        """Wait until all that the sources hold now is combined, and the windows that it closes are delivered.

        With `checkpoint=`, leaving the block then suspends the run, which makes a job for cron.

        Example:
            >>> from pathlib import Path
            >>> from streamcombine.connectors import read_csv
            >>> _ = Path("monday.csv").write_text("shop,amount\\nnorth,10\\n")
            >>> async with stc.stream(read_csv("*.csv", watch=True), stc.Sum("amount"), key="shop") as run:
            ...     await run.catch_up()
            ...     print([result.value for result in await run.snapshot()])
            [10]
        """
        self._supervisor.check_callable("catch_up")
        await self._supervisor.command(catch_up)

    async def checkpoint(self) -> None:
        """Save a checkpoint now. It is on disk when this returns.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum(), checkpoint="state") as run:
            ...     await inlet.send(("a", 2))
            ...     await run.checkpoint()  # the record now survives a crash
        """
        self._check_has_checkpoint("checkpoint")
        if not await self._supervisor.command(Driver.save):
            self._supervisor.check_saved()

    async def suspend(self) -> None:
        """Stop reading, save a checkpoint and end, leaving windows open for the next run.

        Example:
            >>> async with stc.stream(stc.Inlet(), stc.Sum(), checkpoint="state") as run:
            ...     await run.suspend()
        """
        self._check_has_checkpoint("suspend")
        await self._supervisor.command(Driver.suspend)
        await self._supervisor.ended()
        self._supervisor.check_saved()

    def _check_has_checkpoint(self, method: str) -> None:
        self._supervisor.check_callable(method)
        if self._plan.checkpoint is None:
            raise RunStateError(f"{method}() needs a directory to save in: pass checkpoint= to stream()")


def clock_of(run: Run[Any, Any]) -> Clock:
    return run._plan.clock


def frontier_of(run: Run[Any, Any]) -> int:
    """Every final that ends at or before this has been handed out."""
    return run._supervisor.frontier


async def snapshot_batches(run: Run[K, R], keys: Iterable[Any] | None = None) -> list[ResultBatch[K, R]]:
    run._supervisor.check_callable("snapshot")
    probe = None if keys is None else _probe(keys)
    pieces = await run._supervisor.command(lambda driver: driver.snapshot(probe))
    return [batch_of(run._aggregation, piece, final=False) for piece in pieces or ()]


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

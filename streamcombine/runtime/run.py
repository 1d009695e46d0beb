"""Run: what users hold while a stream is being combined. It is a flow and its one view in one object."""

from contextlib import nullcontext
from typing import Any, TypeVar

from streamcombine.errors import RunStateError
from streamcombine.model.protocols import Results
from streamcombine.plan.explain import explain
from streamcombine.plan.plan import Plan
from streamcombine.runtime.control import Control
from streamcombine.runtime.input.chain import ChainSource
from streamcombine.runtime.output.finishing import finish_all
from streamcombine.runtime.output.results import AllResults, ResultBatch
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.runtime.view_results import ViewResults

K = TypeVar("K")
R = TypeVar("R")


class Run(ViewResults[K, R], Control):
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
        (self._aggregation,) = plan.aggregations
        super().__init__(Supervisor(plan), self._aggregation.name, self._aggregation.sink is not None)
        self._collected: list[ResultBatch[K, R]] | None = None  # kept here, so that cancelling loses none

    def __streamcombine_source__(self) -> ChainSource:
        return ChainSource(self._supervisor)

    def explain(self) -> str:
        """Say how each part of the run is computed, and why any part is in Python.

        Returns:
            A line for each part. Once records are read, it also says how many of them were left to Python.

        Example:
            >>> run = stc.stream([], stc.Sum(), where=lambda pair: pair[1] > 0)
            >>> run.explain().startswith("where (<lambda>): ")
            True
        """
        return explain(self._supervisor.plan, self._supervisor.observed)

    def _check_iterable(self) -> None:
        if self._collected is not None:
            raise RunStateError("this run's results are being collected, so await run.collect() for them")
        super()._check_iterable()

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
            while (batch := await self._supervisor.next_batch(self._name)) is not None:
                batches += [batch] if batch.final else []
        if not self._supervisor.has_given_all:
            raise RunStateError(
                "the run was stopped or suspended before its end, so it has no results to collect"
            )
        if self._aggregation.job.finishes_in_bulk:
            await finish_all(batches, self._aggregation.job)
        view = self._supervisor.view(self._name)
        return AllResults(self._aggregation, batches, view.outbox.types if view else None)


def frontier_of(run: Run[Any, Any]) -> int:
    """Every final that ends at or before this has been handed out."""
    return run._supervisor.frontier(run._name)

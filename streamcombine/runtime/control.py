"""What a Run and a Flow share: entering, leaving, and the commands that concern all views."""

from types import TracebackType
from typing import Self

from streamcombine.errors import RunStateError
from streamcombine.runtime.catching_up import catch_up
from streamcombine.runtime.driver import Driver
from streamcombine.runtime.supervisor import Supervisor


class Control:
    _supervisor: Supervisor

    async def __aenter__(self) -> Self:
        if self._supervisor.is_entered:
            raise RunStateError(
                f"a run can be entered only once; call {self._supervisor.maker}() again for another"
            )
        await self._supervisor.start()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        supervisor, left_well = self._supervisor, False
        try:
            if error is None and not supervisor.is_done:
                if supervisor.plan.checkpoint:
                    await self.suspend()
                elif supervisor.has_sinks:
                    await self._drain_to_sinks()
            left_well = error is None
        finally:
            await supervisor.stop(abandoned=not left_well)
        if error is None:
            supervisor.raise_error(once=True)

    async def _drain_to_sinks(self) -> None:
        if any(aggregation.sink is None for aggregation in self._supervisor.plan.aggregations):
            await self._supervisor.drain()
            await self._supervisor.command(Driver.leave_to_sinks)
        await self.drain()

    @property
    def error(self) -> BaseException | None:
        """The exception that ended the run, or None. It raises nothing, so it suits a health check."""
        return self._supervisor.error

    async def drain(self) -> None:
        """Stop reading and close every open window. Wait until any sink has them all.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     await run.drain()
            ...     print([result.value async for result in run])
            [2]
        """
        self._supervisor.check_callable("drain")
        await self._supervisor.drain()
        if all(aggregation.sink is not None for aggregation in self._supervisor.plan.aggregations):
            await self._supervisor.ended()
        elif self._supervisor.has_sinks:
            await self._supervisor.sinks_closed()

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
        if self._supervisor.plan.checkpoint is None:
            raise RunStateError(
                f"{method}() needs a directory to save in: pass checkpoint= to {self._supervisor.maker}()"
            )

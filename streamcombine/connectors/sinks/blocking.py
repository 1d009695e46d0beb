"""What our sinks share: they write with blocking calls, on a thread of their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from threading import Event
from typing import Any

from streamcombine.errors import ConnectorError, StreamCombineError
from streamcombine.model.protocols import Results
from streamcombine.runtime.output.sink_host import Errand, SinkHost, host_of_opening
from streamcombine.runtime.threads import Threads


class BlockingSink(ABC):
    """One thread makes every call in turn, so `close` comes after a write that was cancelled.

    A subclass defines the blocking `*_output` methods. One that waits in a loop should watch `closing`.
    """

    writes_finals_only = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._thread: Threads | None = None
        self.closing, self.host = Event(), SinkHost()
        self.held = ExitStack()  # what to close with the sink

    def __repr__(self) -> str:
        return f"<sink to {self.name}>"

    @abstractmethod
    def open_output(self, columns: list[str], position: Any) -> None: ...

    @abstractmethod
    def write_output(self, results: Results) -> None: ...

    @abstractmethod
    def commit_output(self) -> Any: ...

    def close_output(self) -> None:
        """Also called after an `open_output` that failed."""
        self.held.close()

    async def open(self, columns: Sequence[str], position: Any) -> None:
        if self._thread is not None:
            raise ConnectorError(f"the sink to {self.name} is in use; give each run a sink of its own")
        self._thread, self.host = Threads(), host_of_opening()
        self.closing.clear()
        await self.call(self.open_output, list(columns), position)

    async def write(self, results: Results) -> None:
        if (results.final or not self.writes_finals_only) and len(results):
            await self.call(self.write_output, results)

    async def commit(self) -> Any:
        return await self.call(self.commit_output)

    async def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            self.closing.set()
            # The thread goes on to close the output even if this wait is cancelled.
            await thread.close(partial(self._naming_failure, self.close_output), seconds=None)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run `function` on the sink's thread."""
        if self._thread is None:
            raise ConnectorError(f"the sink to {self.name} is not open")
        return await self._thread.call(self._naming_failure, function, *arguments)

    def errand(self, function: Callable[[], None]) -> Errand:
        """For the host to call. It does nothing once the sink is closed."""
        thread = self._thread

        async def run() -> None:
            if self._thread is thread:
                await self.call(function)

        return run

    def _naming_failure(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except StreamCombineError:
            raise
        except Exception as error:
            raise ConnectorError(f"cannot write to {self.name}: {error}") from error

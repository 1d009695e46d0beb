"""What our sinks share: they write finals only, with blocking calls, on a thread of their own."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from threading import Event
from typing import Any

from streamcombine.errors import ConnectorError, OptionError, StreamCombineError
from streamcombine.model.protocols import Results


class BlockingSink(ABC):
    """One thread makes every call in turn, so `close` comes after a write that was cancelled."""

    writes_finals_only = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread: ThreadPoolExecutor | None = None
        self._closing = Event()

    def __repr__(self) -> str:
        return f"<sink to {self._name}>"

    @abstractmethod
    def _open(self, columns: list[str], position: Any) -> None: ...

    @abstractmethod
    def _write(self, results: Results) -> None: ...

    @abstractmethod
    def _commit(self) -> Any: ...

    @abstractmethod
    def _close(self) -> None:
        """Also called after an `_open` that failed."""

    async def open(self, columns: Sequence[str], position: Any) -> None:
        if self._thread is not None:
            raise ConnectorError(f"the sink to {self._name} is in use; give each run a sink of its own")
        self._thread = ThreadPoolExecutor(1, "streamcombine-sink")
        self._closing.clear()
        await self._call(copy_context().run, self._open, list(columns), position)

    async def write(self, results: Results) -> None:
        if results.final and len(results):
            await self._call(self._write, results)

    async def commit(self) -> Any:
        return await self._call(self._commit)

    async def close(self) -> None:
        if self._thread is not None:
            self._closing.set()
            closed = self._call(self._close)
            self._thread.shutdown(wait=False)
            self._thread = None
            await asyncio.shield(closed)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        if self._thread is None:
            raise ConnectorError(f"the sink to {self._name} is not open")
        return asyncio.wrap_future(self._thread.submit(self._naming_failure, function, *arguments))

    def _naming_failure(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except StreamCombineError:
            raise
        except Exception as error:
            raise ConnectorError(f"cannot write to {self._name}: {error}") from error

    def _changed(self, how: str = "was removed or replaced") -> ConnectorError:
        return ConnectorError(
            f"{self._name} {how} since this job wrote to it; "
            "put it back as it was, or start the job afresh with a new checkpoint directory and a new "
            "output, keeping the old ones"
        )


def output_path(path: str | os.PathLike[str]) -> Path:
    """Absolute, so that a later change of directory does not move the output."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"a sink needs the path of a file, not {path!r:.80}")
    return Path(path).expanduser().absolute()


def check_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise ConnectorError(f"cannot write to {path}: there is no directory {path.parent}")
    if path.exists() and not path.is_file():
        raise ConnectorError(f"cannot write to {path}: it is a directory, a pipe or a device, not a file")

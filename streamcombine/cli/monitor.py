"""Watching a run until it ends: signals, the progress line and the live table."""

import asyncio
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from streamcombine.cli.messages import say
from streamcombine.cli.outputs import TablePrinter
from streamcombine.cli.screen import Screen, progress_line
from streamcombine.errors import StreamCombineError
from streamcombine.runtime.run import Run

_REFRESH_SECONDS = 0.25
_REST_PER_REFRESH = 9  # so that drawing a large state takes a tenth of the time at most
_LINES_KEPT_FREE = 5


@contextmanager
def interruptions() -> Iterator["asyncio.Future[int]"]:
    """Gives the number of the first signal that asks us to stop. A second one kills the process."""
    loop = asyncio.get_running_loop()
    received: asyncio.Future[int] = loop.create_future()

    def handle(number: int, frame: object) -> None:
        for each in earlier:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(received.set_result, number)

    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in earlier:
        signal.signal(number, handle)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class RunMonitor:
    """`live_table` is given when results should be shown before the input ends."""

    def __init__(
        self,
        run: Run[Any, Any],
        screen: Screen,
        progress: Callable[[], tuple[int, int | None]] | None,
        live_table: TablePrinter | None,
    ) -> None:
        self._run, self._screen = run, screen
        self._progress = progress if sys.stderr.isatty() else None
        self._live_table = live_table
        self._began = monotonic()

    async def until_end_or(self, interruption: "asyncio.Future[int]") -> bool:
        """Whether the run ended by itself. Leaving the run's block raises its error, if it had one."""
        ending = asyncio.create_task(self._run.wait())
        rest = _REFRESH_SECONDS
        try:
            events: list[asyncio.Future[Any]] = [ending, interruption]
            while not (await asyncio.wait(events, timeout=rest, return_when=asyncio.FIRST_COMPLETED))[0]:
                began = monotonic()
                try:
                    await self._refresh()
                except StreamCombineError as error:
                    if isinstance(error.__cause__, OSError):
                        raise
                    await ending  # a failed run has closed the sink, and its own error is the one to report
                rest = max(_REFRESH_SECONDS, _REST_PER_REFRESH * (monotonic() - began))
        finally:
            self._screen.clear()
            has_ended = not ending.cancel()
        if has_ended:
            ending.result()
        else:
            say("Stopping. A second signal ends the process at once.")
        return has_ended

    async def _refresh(self) -> None:
        lines: list[str] = []
        if table := self._live_table:
            await table.flush()
            if sys.stdout.isatty() and sys.stderr.isatty():
                height = max(1, shutil.get_terminal_size().lines - _LINES_KEPT_FREE)
                lines += table.preview(await self._run.snapshot(), height)
        if self._progress:
            lines.append(progress_line(self._run.stats, *self._progress(), monotonic() - self._began))
        if lines:
            self._screen.show(lines)

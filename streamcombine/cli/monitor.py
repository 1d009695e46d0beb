"""Watching a run until it ends: signals, the progress line and the live table."""

import asyncio
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

from streamcombine.cli.messages import say
from streamcombine.cli.outputs import TablePrinter
from streamcombine.cli.ranking import RankingSink, TableRow, rows_of
from streamcombine.cli.screen import Screen, progress_line
from streamcombine.errors import StreamCombineError
from streamcombine.runtime.run import Run
from streamcombine.runtime.view_results import snapshot_batches

_BytesRead: TypeAlias = Callable[[], tuple[int, int | None]]  # so far, and in all if that is known

_REFRESH_SECONDS = 0.25
_REST_PER_REFRESH = 9  # so that drawing a large state takes a tenth of the time at most
_LINES_KEPT_FREE = 5


@contextmanager
def _interruptions() -> Iterator["asyncio.Future[int]"]:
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


class Watching(NamedTuple):
    screen: Screen
    progress: _BytesRead | None
    sink: RankingSink
    live_table: TablePrinter | None  # it shows results before the input ends


async def open_rows(run: Run[Any, Any]) -> list[TableRow]:
    return [row for batch in await snapshot_batches(run) for row in rows_of(batch)]


async def run_to_end(
    run: Run[Any, Any], until: Callable[[], Coroutine[Any, Any, None]], watching: Watching
) -> int | None:
    """Enter the run, and leave it when `until` returns. Gives the signal that stopped it sooner, if any."""
    screen, progress, sink, live_table = watching
    began = monotonic()
    # Asked once: while rich draws it replaces standard error, and its older releases then deny a terminal.
    can_draw = sys.stderr.isatty()

    async def refresh() -> None:
        lines: list[str] = []
        await sink.flush()
        if live_table:
            await live_table.flush()
            if can_draw and sys.stdout.isatty():
                height = max(1, shutil.get_terminal_size().lines - _LINES_KEPT_FREE)
                lines += live_table.preview(await open_rows(run), height)
        if can_draw and progress:
            lines.append(progress_line(run.stats, *progress(), monotonic() - began))
        if lines:
            screen.show(lines)

    with _interruptions() as interruption:
        async with run:  # leaving drains or suspends the run, or raises its error
            return await _watch(asyncio.create_task(until()), interruption, screen, refresh)


async def _watch(
    ending: asyncio.Task[None],
    stop: asyncio.Future[int],
    screen: Screen,
    refresh: Callable[[], Awaitable[None]],
) -> int | None:
    """Refreshes the screen until `ending` is done or `stop` has a signal, and gives that signal."""
    rest = _REFRESH_SECONDS
    try:
        events: list[asyncio.Future[Any]] = [ending, stop]
        while not (await asyncio.wait(events, timeout=rest, return_when=asyncio.FIRST_COMPLETED))[0]:
            began = monotonic()
            try:
                await refresh()
            except StreamCombineError as error:
                if isinstance(error.__cause__, OSError):
                    raise
                await ending  # a failed run has closed the sink, and its own error is the one to report
            rest = max(_REFRESH_SECONDS, _REST_PER_REFRESH * (monotonic() - began))
    finally:
        screen.clear()
        has_ended = not ending.cancel()
    if has_ended:
        ending.result()
        return None
    say("Stopping. A second signal ends the process at once.")
    return stop.result()

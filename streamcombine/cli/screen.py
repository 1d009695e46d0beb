"""The lines at the bottom of a terminal that change while a run goes on."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING

from streamcombine.model.results import Stats

if TYPE_CHECKING:
    from rich.live import Live

_BAR_WIDTH = 24


def progress_line(stats: Stats, done: int, total: int | None, seconds: float) -> str:
    line = f"{stats.records_in:,} records in {seconds:.0f} s, {stats.open_keys:,} open keys"
    if not (done and total):
        return line
    share = min(done / total, 1)
    return f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}  {line}"


class Screen:
    """Draws on standard error. The sink's thread prints too, hence the lock."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._lock = RLock()

    def show(self, lines: Sequence[str]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if not self._lock.acquire(blocking=False):  # a reader of the results may be slow
            return
        try:
            if self._live is None:
                console = Console(stderr=True)
                self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
                self._live.start()
            self._live.update(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)
        finally:
            self._lock.release()

    def clear(self) -> None:
        with self._lock:
            if self._live is not None:
                self._live.stop()
                self._live = None

    @contextmanager
    def printing(self) -> Iterator[None]:
        """Makes way for results, if they go to the terminal too."""
        if not sys.stdout.isatty():
            yield
            return
        with self._lock:
            self.clear()
            yield

"""What a run offers our own sinks beyond the Sink protocol.

It is given in context variables while a sink is opened, so it also reaches one that a user's sink wraps.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

from streamcombine.plan.plan import Aggregation

Errand: TypeAlias = Callable[[], Awaitable[None]]


@dataclass
class SinkHost:
    aggregation: Aggregation | None = None  # None for a sink that is opened by hand
    is_service: bool = False  # running it again may not bring its earlier output back
    has_checkpoint: bool = False
    has_other_columns: bool = False  # an upgrade has changed the columns since the sink's position
    is_writing: bool = False  # the run itself is calling `write`, and will call `flushers` afterwards
    # The rest is set by the sink.
    shows_open_state: bool = False  # so it is given provisional results once more before a suspend
    flushers: list[Errand] = field(default_factory=list)  # called once no further result is ready
    publishers: list[Errand] = field(default_factory=list)  # called once the last commit is in a checkpoint

    def key_columns(self, columns: list[str]) -> list[str]:
        """They come first, though a user's sink that wraps ours may have renamed them."""
        if self.aggregation is None:
            return columns[: columns.index("window_start") if "window_start" in columns else 1]
        names = list(self.aggregation.key_names)
        return names if set(names) <= set(columns) else columns[: len(names)]

    @contextmanager
    def opening(self) -> Iterator[None]:
        token = _opening.set(self)
        try:
            yield
        finally:
            _opening.reset(token)


_opening = ContextVar[SinkHost]("streamcombine_sink_host")


def host_of_opening() -> SinkHost:
    return _opening.get(None) or SinkHost()

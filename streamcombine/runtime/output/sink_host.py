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
    has_other_columns: bool = False  # the position is from before an upgrade that changed them
    is_writing: bool = False  # so `flushers` will be called after this write, once no result is ready
    flushers: list[Errand] = field(default_factory=list)
    publishers: list[Errand] = field(default_factory=list)  # called once the last commit is in a checkpoint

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

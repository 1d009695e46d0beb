"""The kinds of thing that can be a source, and what is known of each before it is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

from streamcombine.errors import OptionError
from streamcombine.model.protocols import Source
from streamcombine.runtime.feeds.base import Feed, Lane
from streamcombine.runtime.feeds.records import IterableFeed, close_iterator
from streamcombine.runtime.pump import Pump


class LiveSource(ABC):
    """A source of our own that brings its own feed, and can serve only one run."""

    _stamps_records = False

    def _check_as_source(self, has_checkpoint: bool) -> None:  # noqa: B027
        """Raise OptionError if this cannot be a source of such a run."""

    @abstractmethod
    async def _open_feed(self, pump: Pump, lane: Lane) -> Feed: ...

    @abstractmethod
    async def _release(self, pump: Pump | None, cause: BaseException | None) -> None:
        """The run that has this pump has ended, whether or not it opened a feed."""


@dataclass(frozen=True)
class Input:
    source: Any
    batched: bool = False
    side: int = 0

    @property
    def is_connector(self) -> bool:
        return not self.batched and hasattr(type(self.source), "splits") and isinstance(self.source, Source)

    @property
    def is_arrow(self) -> bool:
        return hasattr(self.source, "__arrow_c_stream__")

    @property
    def is_stored(self) -> bool:
        """Whether the same call in another process would give the same records from the start."""
        return (
            self.is_arrow or isinstance(self.source, Sequence | Mapping) or hasattr(self.source, "__array__")
        )

    @property
    def is_finite(self) -> bool:
        return bool(self.source.finite) if self.is_connector else self.is_stored

    @property
    def can_be_read_again(self) -> bool:
        return self.is_connector or (self.is_stored and isinstance(self.source, Sized))

    @property
    def stamps_records(self) -> bool:
        return isinstance(self.source, LiveSource) and self.source._stamps_records

    async def open_feed(self, pump: Pump, lane: Lane) -> Feed:
        source = self.source
        if isinstance(source, LiveSource):
            return await source._open_feed(pump, lane)
        if self.is_arrow:
            return IterableFeed(pump, lane, [source], batched=True, replays=True)
        items = source.items() if isinstance(source, Mapping) else source
        return IterableFeed(pump, lane, items, self.batched, self.is_stored)

    async def close(self, pump: Pump | None, cause: BaseException | None) -> None:
        if isinstance(self.source, LiveSource):
            await self.source._release(pump, cause)
        elif not self.is_arrow:
            await close_iterator(self.source)


@dataclass(frozen=True)
class Inputs:
    """What `from_batches` and `merge` return."""

    parts: tuple[Input, ...]


def inputs_of(source: Any) -> tuple[Input, ...]:
    if isinstance(source, Inputs):
        return source.parts
    only = Input(source)
    is_text = isinstance(source, str | bytes)
    if is_text or not (
        isinstance(source, Iterable | AsyncIterable | LiveSource) or only.is_arrow or only.is_connector
    ):
        hint = "; to read a file, pass read_csv(path) from streamcombine.connectors" if is_text else ""
        raise OptionError(
            "a source must be an iterable or async iterable of records, a mapping, an Arrow table, "
            f"an Inlet, a connector or a Run, not {source!r:.80}{hint}"
        )
    return (only,)


def from_batches(source: Iterable[Any] | AsyncIterable[Any]) -> Inputs:
    """A source whose items are lists of records, or Arrow tables. This is the fastest way in."""
    if isinstance(source, str | bytes | Mapping | LiveSource) or not isinstance(
        source, Iterable | AsyncIterable
    ):
        raise OptionError(f"from_batches takes an iterable or async iterable of lists, not {source!r:.80}")
    return Inputs((Input(source, batched=True),))


def merge(*sources: Any) -> Inputs:
    """Several sources, read side by side, each with its own watermark."""
    return Inputs(tuple(part for source in sources for part in inputs_of(source)))


def sided(sources: Sequence[Any]) -> Inputs:
    """Merged sources whose values remember which of them they came from."""
    return Inputs(
        tuple(replace(p, side=side) for side, source in enumerate(sources) for p in inputs_of(source))
    )

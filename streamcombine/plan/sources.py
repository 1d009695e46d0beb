"""The kinds of thing that can be a source, and what is known of each before it is read."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Protocol

from streamcombine.errors import OptionError
from streamcombine.model.protocols import Source, Split
from streamcombine.plan.queries import Query, is_query


class LiveSource(ABC):
    """An Inlet or a Run, as the source of one run. Each gives this from `__streamcombine_source__`."""

    stamps_records = False  # whether it sets the time of its records itself
    is_service = True  # whether running it again may not give the same records

    @abstractmethod
    def check(self, has_checkpoint: bool) -> None:
        """Raise OptionError if this cannot be a source of such a run."""


class Finals(LiveSource):
    """The finals of a view, as the source of a roll-up. Each is timed at the last instant of its window."""

    def __init__(self, have_windows: bool) -> None:
        self.stamps_records = have_windows

    def check(self, has_checkpoint: bool) -> None:
        """They are saved with the rest of the flow."""


class TextFields:
    """A connector that makes the number copies of `Lookups`, where its fields are all text."""

    @property
    def is_all_text(self) -> bool:
        return True


class ScanningSource:
    """A connector of ours, whose batches a run reads itself. Their records may be a `Scanned`."""


class Steward(Protocol):
    """Looks after a source as a whole for one run, in the caller's process."""

    async def new_splits(self) -> Sequence[Split]:
        """Wait for splits that appear. Gives none if no more can."""

    async def note_saved(self, positions: Mapping[str, Any]) -> None:
        """A checkpoint now holds these, by the name of each split."""

    async def close(self) -> None: ...


class StewardedSource(ABC):
    """A connector of ours that has more to do than to read the splits that it had at the start."""

    @abstractmethod
    def steward(self, splits: Sequence[Split], saved: Collection[str] | None) -> Steward | None:
        """`saved` names the splits that the checkpoint knows, or is None if the run has no checkpoint."""


class SparseFields:
    """A connector whose records may lack fields. `absent` is as for `read_jsonl`."""

    absent: str | None = None


@dataclass(frozen=True)
class SourcePlan:
    """`side` says which argument of a join or cogroup the source is. `maps` turn its batches, in order."""

    source: Any
    batched: bool = False
    side: int = 0
    maps: tuple[Callable[[list[Any]], Any], ...] = ()

    @property
    def is_connector(self) -> bool:
        return not self.batched and hasattr(type(self.source), "splits") and isinstance(self.source, Source)

    @property
    def is_text(self) -> bool:
        """Whether its fields are all text, unless `Needs` asks for numbers."""
        return not self.maps and isinstance(self.source, TextFields) and self.source.is_all_text

    @property
    def is_sparse(self) -> bool:
        return not self.maps and isinstance(self.source, SparseFields)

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
        return isinstance(self.source, LiveSource) and self.source.stamps_records

    @property
    def is_service(self) -> bool:
        if isinstance(self.source, LiveSource):
            return self.source.is_service
        return self.is_connector and not self.is_finite


@dataclass(frozen=True)
class Sources:
    """What `from_batches`, `map_batches` and `merge` return."""

    parts: tuple[SourcePlan, ...]


def _is_live(source: Any) -> bool:
    return hasattr(type(source), "__streamcombine_source__")


def _parts_of(source: Any) -> tuple[SourcePlan, ...]:
    if isinstance(source, Sources):
        return source.parts
    only = SourcePlan(Query(source) if is_query(source) else source)
    is_text = isinstance(source, str | bytes)
    if is_text or not (
        isinstance(source, Iterable | AsyncIterable) or _is_live(source) or only.is_arrow or only.is_connector
    ):
        hint = "; to read a file, pass read_csv(path) from streamcombine.connectors" if is_text else ""
        raise OptionError(
            "a source must be an iterable or async iterable of records, a mapping, an Arrow table, "
            f"an Inlet, a connector or a Run, not {source!r:.80}{hint}"
        )
    return (only,)


def plan_sources(source: Any) -> tuple[SourcePlan, ...]:
    return tuple(
        replace(part, source=part.source.__streamcombine_source__()) if _is_live(part.source) else part
        for part in _parts_of(source)
    )


def from_batches(source: Iterable[Any] | AsyncIterable[Any]) -> Sources:
    """A source whose items are batches. This is the fastest way in for Python records.

    Args:
        source: An iterable or async iterable of lists of records, or of Arrow tables.

    Returns:
        A source of the records in them.

    Example:
        >>> pages = [[("a", 1), ("b", 2)], [("a", 3)]]
        >>> await stc.combine_by_key(stc.from_batches(pages), stc.Sum())
        {'a': 4, 'b': 2}
    """
    is_iterable = isinstance(source, Iterable | AsyncIterable)
    if not is_iterable or isinstance(source, str | bytes | Mapping) or _is_live(source):
        raise OptionError(f"from_batches takes an iterable or async iterable of lists, not {source!r:.80}")
    return Sources((SourcePlan(source, batched=True),))


def map_batches(source: Any, f: Callable[[list[Any]], Any]) -> Sources:
    """A source whose records are what `f` makes of another's, for parsing, flattening and look-ups.

    The source's positions are kept, so the run can resume from a checkpoint.

    Args:
        source: Any source but an `Inlet` or a `Run`.
        f: A plain or async function, called on the event loop. It takes a list of whole records, and gives
            a list of any length, or an Arrow table.

    Returns:
        A source of the records that `f` gives.

    Example:
        >>> def words(lines):
        ...     return [(word, 1) for line in lines for word in line.split()]
        >>> await stc.combine_by_key(stc.map_batches(["to be", "or not to"], words), stc.Sum())
        {'to': 2, 'be': 1, 'or': 1, 'not': 1}
    """
    if not callable(f):
        raise OptionError(f"map_batches takes a function of a list of records, not {f!r:.80}")
    parts = _parts_of(source)
    if any(_is_live(part.source) for part in parts):
        raise OptionError(
            "map_batches cannot read an Inlet or a Run; call the function before send() instead"
        )
    return Sources(tuple(replace(part, maps=(*part.maps, f)) for part in parts))


def merge(*sources: Any) -> Sources:
    """Several sources, read side by side, each with its own watermark.

    Args:
        *sources: Sources of any kind, whose records have the same fields.

    Returns:
        A source of all their records.

    Example:
        >>> await stc.combine_by_key(stc.merge([("a", 1)], {"a": 2}), stc.Sum())
        {'a': 3}
    """
    return Sources(tuple(part for source in sources for part in _parts_of(source)))


def sided(sources: Sequence[Any]) -> Sources:
    """Merged sources whose values remember which of them they came from."""
    return Sources(
        tuple(replace(part, side=side) for side, source in enumerate(sources) for part in _parts_of(source))
    )

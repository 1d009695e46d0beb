"""What users implement to plug in their own sources, sinks, serializers and clocks."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, Protocol, runtime_checkable

from streamcombine.model.results import Result


@dataclass(frozen=True)
class Malformed:
    """Stands among a batch's records for one that did not decode."""

    record: Any
    error: Exception


@dataclass(frozen=True)
class Batch:
    """Records from a split, and the position from which reading would go on after them.

    `records` is a list or an object with `__arrow_c_stream__`. A position is made of plain values.
    `locate(i)` says where the i-th record came from, for error messages.
    """

    records: Any
    position: Any = None
    locate: Callable[[int], str] | None = None


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a run reads from its records, so that a source can decode no more than that.

    `fields` is None when whole records are needed. `keys`, `numbers` and `ordered` name the fields
    that are used as keys, in arithmetic, and in comparisons. `verbatim` names those whose values are
    taken as they are, as by `Distinct`, `First` or custom code, and `counted` those given to `Count`.
    `computed_key` says that a function makes the key, from any fields. `zone` is that of naive timestamps.
    `divisible` asks for large files as several splits, cut in a way that depends on the file alone.
    """

    fields: tuple[str, ...] | None = None
    keys: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    ordered: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()
    computed_key: bool = False
    timestamp: str | None = None
    zone: tzinfo | None = None
    divisible: bool = False


class Split(Protocol):
    """A picklable description of one part of a source. Each split has its own watermark."""

    @property
    def name(self) -> str:
        """Identifies the split in messages and checkpoints, so it must be the same on every start."""

    def read(self, position: Any) -> Iterator[Batch] | AsyncIterator[Batch]:
        """Yield the batches after `position`, which is None at first.

        A plain iterator runs on a thread of its own. While it has nothing to give, it yields an
        empty batch several times a second, so that it can be stopped.
        """


@runtime_checkable
class Source(Protocol):
    """Input that can be read again from a position."""

    @property
    def finite(self) -> bool:
        """Whether the input ends by itself. Finite input needs no `max_delay`."""

    async def splits(self, needs: Needs) -> Sequence[Split]:
        """The parts of the input, in order."""


class Results(Protocol):
    """Results in bulk: all of them final, or none."""

    @property
    def final(self) -> bool: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Result[Any, Any]]: ...

    def columns(self) -> dict[str, list[Any]]:
        """The results as rows, column by column: keys, the window's ends, then values."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@runtime_checkable
class Sink(Protocol):
    """Output that can go back to a position. A run makes one call at a time."""

    async def open(self, columns: Sequence[str], position: Any) -> None:
        """Start afresh if `position` is None, or else discard all that was written after it."""

    async def write(self, results: Results) -> None:
        """Take the next results."""

    async def commit(self) -> Any:
        """Make what was written durable, and return a position, not None, made of plain values."""

    async def close(self) -> None:
        """Release resources. A run that ends well has called `commit` just before."""


@runtime_checkable
class Serializer(Protocol):
    """Turns a list of keys, values or combiners into bytes and back."""

    def dumps(self, value: Any, /) -> bytes: ...

    def loads(self, data: bytes, /) -> Any: ...


@runtime_checkable
class Partitioner(Protocol):
    """Places each key in one of `num_partitions` partitions."""

    @property
    def num_partitions(self) -> int: ...

    def __call__(self, key: Any, /) -> int: ...


@runtime_checkable
class Clock(Protocol):
    """Tells the time, in seconds since the epoch."""

    def now(self) -> float: ...

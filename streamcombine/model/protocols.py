"""What users implement to plug in their own sources, sinks, serializers and clocks."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, Protocol, runtime_checkable

from streamcombine.model.lookups import Lookups
from streamcombine.model.results import Result


@dataclass(frozen=True)
class Malformed:
    """Stands among a batch's records for one that did not decode. The run rejects it.

    Attributes:
        record: The raw record, as `on_error` will get it.
        error: Why it did not decode.

    Example:
        >>> records = [("a", 1), stc.Malformed(b"a;2", ValueError("no comma"))]
        >>> await stc.combine_by_key(records, stc.Sum(), on_error=lambda record, error: print(record))
        b'a;2'
        {'a': 1}
    """

    record: Any
    error: Exception


@dataclass(frozen=True)
class Batch:
    """Records that a `Split` has read.

    Attributes:
        records: A list, or an object with `__arrow_c_stream__`.
        position: Where reading would go on after these records, in plain values.
        locate: Given an index into `records`, says where that record came from, for error messages.

    Example:
        >>> batch = stc.Batch([("a", 1), ("b", 2)], position=2, locate=lambda i: f"line {i + 1}")
        >>> batch.locate(1)
        'line 2'
    """

    records: Any
    position: Any = None
    locate: Callable[[int], str] | None = None


class Interim(Batch):
    """From our own readers: a batch that may be empty although the source has more to give."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a run reads from its records, so that a `Source` can decode no more than that.

    Attributes:
        fields: The names of all the fields that are read, or None if whole records are needed.
        keys: The fields that are used as keys.
        numbers: Those used in arithmetic.
        ordered: Those used in comparisons.
        verbatim: Those whose values are taken as they are, as by `Distinct`, `First` or custom code.
        counted: Those given to `Count`.
        computed_key: Whether a function makes the key, from any fields.
        timestamp: The name of the field that holds the time, or None.
        zone: The time zone of naive timestamps.
        divisible: Asks for large files as several splits, cut in a way that depends on the file alone.
        lookups: For the built-in readers. Its contents may change between releases.

    Example:
        >>> class Spy:
        ...     finite = True
        ...     async def splits(self, needs):
        ...         print(needs.keys, needs.numbers)
        ...         return [self]
        ...     name, read = "spy", lambda self, position: iter([])
        >>> await stc.combine_by_key(Spy(), stc.Sum("km"), key="city")
        ('city',) ('km',)
        {}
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
    lookups: Lookups = field(default_factory=Lookups, repr=False)


class Split(Protocol):
    """A picklable description of one part of a `Source`. Each split has its own watermark.

    Example:
        >>> class Numbers:
        ...     name = "numbers"
        ...     def read(self, position):
        ...         for n in range(position or 0, 3):
        ...             yield stc.Batch([("a", n)], position=n + 1)
        >>> [batch.records for batch in Numbers().read(2)]
        [[('a', 2)]]
    """

    @property
    def name(self) -> str:
        """Identifies the split in messages and checkpoints, so it must be the same on every start."""

    def read(self, position: Any) -> Iterator[Batch] | AsyncIterator[Batch]:
        """Read the split from a position.

        Args:
            position: None at first; on resuming, that of the last batch that was combined whole, and the run
                skips what it has seen of the next.

        Returns:
            An iterator or async iterator of `Batch`. A plain iterator runs on a thread of its own. While it
            has nothing to give, it must yield an empty batch several times a second, so that it can be
            stopped. `Run.catch_up` takes such a batch, if it leaves the position as it is, to mean just that.
        """


@runtime_checkable
class Source(Protocol):
    """Input that can be read again from a position, and so can resume from a checkpoint.

    Example:
        >>> class Numbers:  # a source that is its own only split
        ...     finite, name = True, "numbers"
        ...     async def splits(self, needs):
        ...         return [self]
        ...     def read(self, position):
        ...         for n in range(position or 0, 4):
        ...             yield stc.Batch([("a", n)], position=n + 1)
        >>> await stc.combine_by_key(Numbers(), stc.Sum())
        {'a': 6}
    """

    @property
    def finite(self) -> bool:
        """Whether the input ends by itself. Finite input needs no `max_delay`."""

    async def splits(self, needs: Needs) -> Sequence[Split]:
        """Divide the input into parts that can be read apart.

        Args:
            needs: What the run reads from each record.

        Returns:
            A `Split` for each part, in order.
        """


class Results(Protocol):
    """Results in bulk, as a `Sink` and `Run.batches` get them: sized, iterable, and an Arrow stream.

    Example:
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum()) as run:
        ...     async for results in run.batches():
        ...         print(len(results), results.final, results.columns())
        1 True {'key': ['a'], 'value': [3]}
    """

    @property
    def final(self) -> bool:
        """Whether these results are final. Either all of them are, or none."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Result[Any, Any]]: ...

    def columns(self) -> dict[str, list[Any]]:
        """The results as a table.

        Returns:
            A list for each column's name: the keys, then the window's ends if any, then the values.
        """

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@runtime_checkable
class Sink(Protocol):
    """Output that can go back to a position, so that resuming repeats nothing. Calls never overlap.

    Example:
        >>> class ListSink:
        ...     rows = []
        ...     async def open(self, columns, position):
        ...         del self.rows[position or 0 :]
        ...     async def write(self, results):
        ...         self.rows += [(result.key, result.value) for result in results]
        ...     async def commit(self):
        ...         return len(self.rows)
        ...     async def close(self):
        ...         print(self.rows)
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum(), sink=ListSink()) as run:
        ...     await run.wait()
        [('a', 3)]
    """

    async def open(self, columns: Sequence[str], position: Any) -> None:
        """Get ready to write.

        Args:
            columns: The names of the results' columns.
            position: None to start afresh; or what `commit` gave, to discard all that was written since.
        """

    async def write(self, results: Results) -> None:
        """Take the next results.

        Args:
            results: The `Results` to write. They need not be durable until `commit`.
        """

    async def commit(self) -> Any:
        """Make what was written durable.

        Returns:
            A position for `open`, made of plain values, and not None.
        """

    async def close(self) -> None:
        """Release resources. A run that ends well has called `commit` just before."""


@runtime_checkable
class Serializer(Protocol):
    """Turns keys, values and states into bytes and back, for `serializer=`.

    Example:
        >>> class Text:
        ...     def dumps(self, value):
        ...         return repr(value).encode()
        ...     def loads(self, data):
        ...         import ast
        ...         return ast.literal_eval(data.decode())
        >>> await stc.combine_by_key([("a", 1)], stc.Collect(), serializer=Text(), checkpoint="state")
        {'a': [1]}
    """

    def dumps(self, value: Any, /) -> bytes:
        """Write a value.

        Args:
            value: A list of keys, values or states.

        Returns:
            Bytes for `loads`.
        """

    def loads(self, data: bytes, /) -> Any:
        """Read a value back.

        Args:
            data: What `dumps` gave.

        Returns:
            The value that was written.
        """


@runtime_checkable
class Partitioner(Protocol):
    """Places keys, for `partitioner=`. Called with a key, it gives the number of the key's partition.

    Example:
        >>> class ByParity:
        ...     num_partitions = 2
        ...     def __call__(self, key):
        ...         return key % 2
        >>> async with stc.stream([(7, "x")], stc.Count(), partitioner=ByParity()) as run:
        ...     print((await anext(run)).partition)
        1
    """

    @property
    def num_partitions(self) -> int:
        """How many partitions there are. They are numbered from 0."""

    def __call__(self, key: Any, /) -> int: ...


@runtime_checkable
class Clock(Protocol):
    """Tells the time, for `clock=`. Tests can use `streamcombine.testing.ManualClock`.

    Example:
        >>> class Noon:
        ...     def now(self):
        ...         return 12 * 3600
        >>> async with stc.stream([("a", 1)], stc.Sum(), window=stc.Tumbling("1h"), clock=Noon()) as run:
        ...     print((await anext(run)).window.start)
        1970-01-01 12:00:00+00:00
    """

    def now(self) -> float:
        """Tell the time.

        Returns:
            Seconds since the epoch.
        """

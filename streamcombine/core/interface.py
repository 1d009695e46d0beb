"""The primitives that both twins provide: `_native`, in Cython, and `pure`, in Python.

mypy holds their users and `pure` to these Protocols; tests/core/test_interface.py holds `_native` to them.
A primitive takes only the columns of its own twin, and is used by one thread at a time unless it says so.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Protocol, Self, SupportsBytes, TypeAlias, TypeVar

from streamcombine.core.hashing import Unknown
from streamcombine.core.scan import Scanner, ScanPlan
from streamcombine.core.spec import GridSpec, Kernel, RecordPlan, Stored
from streamcombine.errors import RecordError

Span: TypeAlias = tuple[int, int]
KeyAt: TypeAlias = Callable[[int], Any]  # the key of a row, for the note on an exception
# The format, null count and buffers of a flat Arrow array. Exporting may empty a buffer that is not `bytes`.
FlatArray: TypeAlias = tuple[str, int, Sequence[SupportsBytes | None]]
T = TypeVar("T", bound=tuple[Any, ...])
C = TypeVar("C", bound="Takeable")


class Takeable(Protocol):
    """What every column has."""

    def __len__(self) -> int: ...

    def take(self, picks: Ints) -> Self:
        """A new column of the items at `picks`, in that order."""


class Ints(Takeable, Protocol):
    """A column of 64-bit integers: row numbers, labels or times."""

    @classmethod
    def of(cls, items: Iterable[int]) -> Ints: ...

    @classmethod
    def range(cls, start: int, stop: int) -> Ints: ...

    @classmethod
    def frombytes(cls, data: bytes) -> Ints:
        """The inverse of `tobytes`."""

    @classmethod
    def zeros(cls, count: int) -> Ints: ...

    @classmethod
    def joined(cls, parts: Iterable[Ints]) -> Ints:
        """One after another."""

    def __getitem__(self, at: int, /) -> int: ...

    def __iter__(self) -> Iterator[int]: ...

    def tolist(self) -> list[int]: ...

    def tobytes(self) -> bytes:
        """Eight little-endian bytes for each number."""

    def found(self) -> Ints:
        """The numbers that are not negative."""

    def found_at(self) -> Ints:
        """The positions of the numbers that are not negative."""

    def first_places(self, row: int) -> Ints:
        """Of rows that a KeyIndex gave, where each from `row` on stands for the first time."""

    def plus(self, number: int) -> Ints: ...

    def order(self) -> Ints:
        """The positions that would sort these numbers, which are not negative."""

    def as_keys(self) -> Keys: ...

    def modulo(self, divisor: int) -> Ints:
        """The remainder of each number."""

    def groups(self) -> Sequence[tuple[int, Ints | None]]:
        """Each distinct number with its positions, or with None if all the numbers are the same."""


class Finished(Protocol):
    """A column of results: Values, or one of core/nested.py."""

    def __len__(self) -> int: ...

    def tolist(self) -> list[Any]: ...


class Cells(Takeable, Finished, Protocol):
    """What Keys and Values share: a column of any Python values, which a twin may hold unboxed."""

    @classmethod
    def of(cls, items: Iterable[Any]) -> Self: ...

    @classmethod
    def load(cls, stored: Stored) -> Self:
        """The column that either twin's `store` gave."""

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """One after another."""

    def store(self) -> Stored: ...

    def nbytes(self) -> int:
        """An estimate of the memory held, as is every `nbytes` here."""

    def arrow(self) -> FlatArray | None:
        """The column for Arrow, if it can be had without boxing."""


class Values(Cells, Protocol):
    """What kernels take in and give out."""

    def present(self, start: int, stop: int) -> Ints:
        """The positions, counted from `start`, of the values before `stop` that are not None."""

    def numbers(self) -> tuple[bytes, bytes]:
        """The tag and the word of each value."""


class Keys(Cells, Protocol):
    """Keys, in which all NaNs are one object."""

    def __getitem__(self, at: int, /) -> Any: ...

    def arrow_parts(self, width: int) -> Sequence[FlatArray] | None:
        """As `arrow`, for each item of keys that are tuples of this length."""

    def places(self, count: int, salt: int, unknown: Unknown) -> Ints:
        """For each key, one of `count` places, by the stable hash."""


@dataclass(slots=True)
class Block:
    """Validated records, as an Intake makes them. `places` orders them across sources, for First and Last.

    `arrived` is the clock's time when the block was sent on, for the timeout of a CountWindow.
    If it is sorted by shard, `shard_starts` says where each begins, and `origins` where each record stood.
    """

    keys: Keys
    columns: Sequence[Values]
    times: Ints | None = None
    places: Ints | None = None
    arrived: int = 0
    shard_starts: list[int] | None = None  # and then its length
    origins: Ints | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, picks: Ints) -> Block:
        columns = [column.take(picks) for column in self.columns]
        times, places = take_optional(self.times, picks), take_optional(self.places, picks)
        return Block(self.keys.take(picks), columns, times, places, self.arrived)

    def nbytes(self) -> int:
        return self.keys.nbytes() + sum(column.nbytes() for column in self.columns)


def take_optional(column: C | None, picks: Ints) -> C | None:
    return None if column is None else column.take(picks)


class KeyIndex(Protocol):
    """Gives each distinct key a row number, from 0 in the order first seen."""

    @property
    def keys(self) -> Keys:
        """The key of each row."""

    def nbytes(self) -> int: ...

    def lookup(self, keys: Keys, start: int, stop: int, limit: int) -> Ints:
        """The rows of `keys[start:stop]`, adding new keys. Stops at one that would exceed `limit` rows."""

    def find(self, keys: Keys) -> Ints:
        """The row of each key, or -1."""

    def note_for_shards(self, keys: Keys) -> bool:
        """Note the types of these keys. False if two equal keys that it has noted may differ in shard."""


class States(Takeable, Protocol):
    """One kernel's state for each row of a table."""

    @property
    def kernel(self) -> Kernel: ...

    def nbytes(self) -> int: ...

    def resize(self, length: int) -> None:
        """Add empty rows until there are `length`."""

    def update(
        self,
        rows: Ints,
        values: Values | None,
        block: Block,
        start: int,
        key_at: KeyAt,
        seconds: Values | None = None,
    ) -> None:
        """Fold `values[start + i]` into `rows[i]`; or, with `seconds`, the pair of that and its own.

        `values` is None for a kernel that takes no input.
        """

    def merge(self, rows: Ints, other: Self, picks: Ints, key_at: KeyAt) -> None:
        """Merge `other[picks[i]]` into `rows[i]`, in order. `other` may be this column."""

    def release(self, rows: Ints) -> None:
        """Free what these rows hold. They are never read again."""

    def reach(self, start: int, stop: int, items: int) -> int:
        """Where the rows from `start` on come to hold more than so many values; at least one row further."""

    def detach(self) -> None:
        """Stop sharing mutable state with the column that this one was taken from."""

    def finish(self, key_at: KeyAt) -> Finished:
        """The result of each row. The states stay as they are."""

    def store(self) -> Stored: ...

    def load(self, stored: Stored) -> None:
        """Replace all rows with those that either twin's `store` gave."""


class Grid(Protocol):
    """Cuts time wherever a window starts or ends, so that each slice lies wholly in its windows."""

    def slice_at(self, time: int) -> Span:
        """The slice that holds `time`."""

    def first_end(self, time: int) -> int:
        """The end of the earliest window that holds `time`."""

    def slice_starts(self, times: Ints) -> Ints:
        """The start of the slice of each time."""


class SessionIndex(Protocol):
    """Which row holds each session of each owner, an owner being a key's row in a KeyIndex.

    An owner's open sessions never overlap. `size` counts all rows, and `live` those of open sessions.
    """

    @property
    def size(self) -> int: ...

    @property
    def live(self) -> int: ...

    def nbytes(self) -> int: ...

    def assign(self, owners: Ints, starts: Ints, ends: Ints | None, first: int) -> tuple[Ints, Ints, Ints]:
        """The row to fold each record (or, with `ends`, each session) into, from index `first` on.

        Also the target and source rows to merge afterwards, where a record joined several sessions.
        """

    def next_end(self) -> int:
        """No session ends before this."""

    def close(self, watermark: int, limit: int) -> Ints:
        """Close up to `limit` sessions that end by `watermark`, and give their rows in order of end."""

    def rows(self) -> Ints:
        """The rows of the open sessions."""

    def overlapping(self, owners: Ints, starts: Ints | None, ends: Ints | None) -> Ints:
        """The rows, each once, of each owner's sessions that overlap its span. Skips owners of -1."""

    def describe(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """The owners, starts and ends of `rows`."""


class Intake(Protocol):
    """Turns one source's records into blocks.

    A record is filtered, validated, checked for lateness, then kept. Reading stops after a record that sets
    `incident`, which the caller handles and clears.
    """

    position: int  # counts every record, including the late, rejected and filtered ones
    late: int
    rejected: int
    filtered: int
    highest: int  # the latest time kept
    lowest: int  # no row that `read_unboxed` kept is earlier
    floor: int  # the run's watermark
    stamp: int  # unless BEGIN, the time of records that carry none
    wake_at: int
    uncompiled: int  # records that the plan's program left to Python
    incident: tuple[Any, RecordError | None] | None  # a record and its error, which is None if it is late

    def cut(self) -> Block:
        """The records kept since the last cut."""

    def add(self, record: Any) -> bool:
        """Take one record. True means that there is an incident, or `position` has reached `wake_at`."""

    async def read_async(self, items: AsyncIterable[Any]) -> bool:
        """Take records until `add` would give True. False means that they have ended."""

    def read_iterator(self, iterator: Iterator[Any], limit: int) -> bool:
        """Take up to `limit` records. False means that the iterator has ended."""

    def read_list(self, batch: list[Any], start: int, stop: int) -> None:
        """Take the records of `batch[start:stop]`."""

    def read_columns(self, columns: Any, start: int, stop: int) -> int:
        """Take leading rows of what `open_columns` gave, and give their number. The next needs Python."""

    def read_unboxed(self, columns: Any, start: int, stop: int, table: Any, limit: int) -> int:
        """As `read_columns`, but only rows that need no object, so that it suits any thread.

        With a `ShareTable`, the rows are folded into that, and reading stops once it has `limit` rows.
        """

    def expect(self, rows: int) -> None:
        """A hint of the next block's size, which spares it growing."""

    def is_late(self, time: int) -> bool:
        """Whether a record of this time would be late now."""

    def judge(self, times: Ints) -> Ints:
        """Count records of these times as late or kept, in order. Gives each one's index, or -1 if late."""


class Tee(Protocol):
    """Gives each record to several intakes in turn, until one rejects it. They all get one time of arrival.

    With a gate, a record that the first intake filters out goes no further.
    """

    position: int
    stamp: int
    wake_at: int
    is_busy: bool  # with a record
    incident: tuple[Any, RecordError | None] | None
    rejections: list[tuple[int, int]]  # the position of each rejected record, and the intake that found it
    records: list[Any] | None  # unless None, it gets every record; of a dict or list, a copy

    def add(self, record: Any) -> bool:
        """As for an Intake."""

    async def read_async(self, items: AsyncIterable[Any]) -> bool: ...

    def read_iterator(self, iterator: Iterator[Any], limit: int) -> bool: ...


class Sightings(Protocol):
    """For each row of an index of ids, the time of the record that holds the id. BEGIN stands for none."""

    @property
    def times(self) -> Ints: ...

    def note(self, rows: Ints, times: Ints) -> None:
        """Raise the time of each row to the given one."""

    def admit(self, rows: Ints, times: Ints, within: int, now: int) -> tuple[Ints, int]:
        """Take records in order, each moving `now` up to its time. One whose row's time is less than `within`
        before `now` is a duplicate; any other is noted. Gives the indexes of the others, and `now`.
        """


class Backend(Protocol):
    """The module of a twin."""

    NAME: str
    RELEASES_GIL: bool

    def new_states(self, kernel: Kernel) -> States:
        """An empty column of this kernel's states."""

    def merge_key(self, key: Keys, tables: list[Any], columns: list[States]) -> bool:
        """Merge copies of one key's states in these Tables, in order, into row 0. False if none has it."""

    def keep_spares(self, keeps: bool) -> None:
        """Between a call with True and one with False, the memory of large blocks is kept for the next."""

    def shards_of(self, keys: Keys) -> Ints:
        """For each key, one of SHARDS. See `KeyIndex.note_for_shards`."""

    def sorted_by_shard(self, block: Block, with_origins: bool) -> Block:
        """The records of each shard in their order; or the block as it is, if its keys have no shards."""

    def open_columns(self, routes: Sequence[Any], address: int, owner: object) -> Any:
        """The columns of the Arrow batch at `address`, for `Intake.read_columns`; or None, to be given rows.

        `routes` has a `Route` or None for each step of a program. `owner` keeps the batch alive.
        """

    def new_scanner(self, plan: ScanPlan) -> Scanner | None:
        """None leaves every row to the general reader."""

    def count_line_ends(self, text: bytes | memoryview) -> int:
        """A line feed, a carriage return, and the two together each count as one."""

    def array_as_lines(self, text: bytes | memoryview) -> bytes:
        """JSON arrays as a text of the same size, with each item on a line of its own.

        A line feed replaces each array's opening bracket and commas, and a carriage return its closing
        bracket. The text begins before such an opening bracket, or with such a comma.
        """

    def datetimes(self, times: Ints, zone: tzinfo | None) -> list[datetime]:
        """The aware datetime of each time, in `zone` or else UTC.

        A run of equal times shares one object, which lets a sink format it once.
        """

    def tuples(self, kind: type[T], *columns: list[Any]) -> Iterator[T]:
        """Named tuples of `kind`, one from each row of the columns. `length_hint` says how many are left."""

    def fill_dict(self, target: dict[Any, Any], keys: list[Any], values: list[Any]) -> None: ...

    @property
    def arrow_stream(self) -> Callable[[list[Any]], object] | None:
        """Makes a capsule with an Arrow C stream of struct arrays. None leaves that to arrow/export.py."""

    def Intake(self, plan: RecordPlan, source: int, now: Callable[[], float]) -> Intake: ...

    def Tee(self, intakes: Sequence[Any], has_gate: bool, now: Callable[[], float] | None) -> Tee:
        """`now` is None unless records are timed by their arrival."""

    def Sightings(self) -> Sightings: ...

    def Grid(self, grid: GridSpec) -> Grid: ...

    def SessionIndex(self, gap: int, quota: int) -> SessionIndex: ...

    def KeyIndex(self) -> KeyIndex: ...

    @property
    def Keys(self) -> type[Keys]: ...

    @property
    def Values(self) -> type[Values]: ...

    @property
    def Ints(self) -> type[Ints]: ...

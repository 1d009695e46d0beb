"""The descriptions that both backends work from: what to read from a record, and how to fold it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from streamcombine.core.program import FoldPrograms, Op, Program, Translation

Field: TypeAlias = str | int | Callable[[Any], Any]
# Raw buffers, and the objects that only a serializer can write.
Stored: TypeAlias = tuple[list[bytes], list[Any]]

# Times before and after every valid one, in microseconds.
BEGIN = -(1 << 62)
END = 1 << 62

PLACE_BITS = 44  # a record's place in the input is `source << PLACE_BITS`, plus its position
SHARDS = 32  # of a table with many keys; see core/shards.py
FORMAT = 2  # of the checkpoints that this version writes


class Tag(IntEnum):
    """The type of an unboxed value. Stored in checkpoints: never renumber."""

    NONE = 0
    INT = 1
    FLOAT = 2
    BOOL = 3
    DATE = 4
    NAIVE = 5
    UTC = 6
    OBJECT = 7
    TEXT = 8
    BYTES = 9
    TUPLE = 10


class Role(IntEnum):
    """What a kernel needs of its input, which decides how the input is validated and held."""

    ANY = 0
    NUMBER = 1  # anything that adds up, kept as it is
    REAL = 2  # a number on the real line, kept as it is
    FLOAT = 3  # a number, made a float
    MACHINE = 4  # a 64-bit integer or a float
    INTEGER = 5
    ORDERED = 6
    PRESENT = 7  # only whether it is None
    HASHABLE = 8
    HASHED = 9  # only its hash
    SIDED = 10  # paired with the side of a join that it came from


class Kind(IntEnum):
    """Selects a kernel's compiled loop and its stored layout."""

    CUSTOM = 0
    COUNT = 1
    SUM = 2
    MEAN = 3
    MIN = 4
    MAX = 5
    VARIANCE = 6
    STDDEV = 7
    FIRST = 8
    LAST = 9
    QUANTILE = 10
    APPROX_DISTINCT = 11
    COLLECT = 12
    DISTINCT = 13
    TALLY = 14
    LARGEST = 15
    EXACT_QUANTILE = 16
    WEIGHTED_MEAN = 17
    CORRELATION = 18
    MIN_BY = 19
    MAX_BY = 20


# The kernels whose state is a few machine words a row, with the number of words.
CELL_WORDS = {
    Kind.COUNT: 1,
    Kind.SUM: 3,
    Kind.MEAN: 3,
    Kind.MIN: 2,
    Kind.MAX: 2,
    Kind.VARIANCE: 3,
    Kind.STDDEV: 3,
    Kind.FIRST: 4,
    Kind.LAST: 4,
    Kind.WEIGHTED_MEAN: 5,
    Kind.CORRELATION: 6,
    Kind.MIN_BY: 4,
    Kind.MAX_BY: 4,
}
UNBOXED_KINDS = frozenset(CELL_WORDS)


class Shape(IntEnum):
    """What is assumed of a record before its fields are read."""

    FREE = 0
    INDEXED = 1  # the key is its first item
    PAIR = 2


class KernelInput(NamedTuple):
    """One column of a block: a field of the record's value, or all of it."""

    field: Field | None
    role: Role


@dataclass(frozen=True, eq=False)
class Kernel:
    """One fold. Its Python functions are the specification, and run whenever state is boxed.

    Both merges may mutate and return their first argument; `finish` mutates nothing.
    """

    name: str
    kind: Kind
    create: Callable[[Any], Any]
    merge_value: Callable[[Any, Any], Any]
    merge_combiners: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any] | None = None
    copy: Callable[[Any], Any] = copy.deepcopy
    order_matters: bool = False  # values must reach it in the order of their arrival
    keep: int = 0  # how many values LARGEST needs
    shown: int = 0  # how many values TALLY gives; a checkpoint serves any number
    new_states: Callable[["Kernel"], Any] | None = None  # for `jit` and core/gated.py
    pair_names: tuple[str, ...] = ()  # if its value is a pair from two columns, the arguments that name them
    ranks: Callable[[int], int | list[int]] | None = None  # which of so many values EXACT_QUANTILE gives
    skips_none: bool = False  # None changes nothing, and alone gives None or a count of 0
    translation: Translation[FoldPrograms] | None = None


class Slot(NamedTuple):
    """A kernel and the block columns that feed it. It takes only the rows where column `gate` is not None."""

    kernel: Kernel
    column: int | None
    second: int | None = None
    gate: int | None = None


class Purpose(Enum):
    KEY = auto()
    VALUE = auto()
    TIMESTAMP = auto()
    WHERE = auto()


class FieldRead(NamedTuple):
    """One thing that a run reads from a record: apply `steps` in turn, then validate it for `role`.

    With no steps it is the whole record. With no role it is read, but no kernel takes it.
    """

    purpose: Purpose
    steps: tuple[Field, ...]
    role: Role | None

    @property
    def column(self) -> str | int | None:
        """The one field of the record that this needs; None if it may need any."""
        return self.steps[0] if self.steps and not callable(self.steps[0]) else None

    @property
    def is_bare(self) -> bool:
        """Whether this is a field of the record, as it stands."""
        return len(self.steps) == 1 and self.column is not None


@dataclass(frozen=True, kw_only=True)
class RecordPlan:
    """How one source's records become the columns of a block."""

    shape: Shape
    key: tuple[Field, ...]
    composite: bool
    value: Field | None
    inputs: tuple[KernelInput, ...]
    where: Callable[[Any], Any] | None = None
    side: int = 0
    numbered: bool = False  # First and Last need each record's place in the input
    timed: bool = False  # each record has a time, from `timestamp` or else from the clock
    timestamp: Field | None = None
    ticks_per_second: int = 1
    zone: tzinfo | None = None
    arrival: bool = False  # that time is the clock's
    max_delay: int = END
    max_future: int | None = None
    windowed: bool = False  # a record can be late
    grid: "GridSpec | None" = None
    report_late: bool = False
    first_format: int = FORMAT  # the format in which the job began, whose way of reading keys it keeps
    translation: Translation[Program] | None = None  # of all that is read
    unboxed_inputs: tuple[int, ...] = ()  # those of role ANY whose numbers need not stay objects
    shows_records: bool = False  # a callback may be given a record, and expects all that a function saw
    expected_names: tuple[str, ...] = ()  # paths and names in expressions, which give None if misspelt
    number_copies: tuple[str, ...] = ()  # see `Lookups`
    copied: tuple[str, ...] = ()  # the fields of which a record may have copies, for this plan or another

    @property
    def program(self) -> Program | None:
        return None if self.translation is None else self.translation.programs

    @property
    def is_computed(self) -> bool:
        """Whether reading takes more than plain names and indexes."""
        steps = (step for read in self.reads for step in read.steps)
        return any(callable(step) or (isinstance(step, str) and "." in step) for step in steps)

    @cached_property
    def reached(self) -> tuple[str, ...] | None:
        """The names of all the fields of a record that the program may look at; None if it may need any."""
        program = self.program
        if program is None or self.shows_records or program.names_may_change or () in program.used_paths:
            return None
        steps = [step for step in program.steps if step.path and len(step.path) == 1]
        if any(step.op is Op.ATTRIBUTE or not isinstance(step.detail, str) for step in steps):
            return None
        return tuple(dict.fromkeys(step.detail for step in steps))

    @cached_property
    def reads(self) -> Sequence[FieldRead]:
        """All that is read from a record: the parts of the key, then `inputs`, then the rest."""
        value = () if self.value is None else (self.value,)
        reads = [FieldRead(Purpose.KEY, (field,), Role.ANY) for field in self.key]
        reads += [
            FieldRead(Purpose.VALUE, value if field is None else (*value, field), role)
            for field, role in self.inputs
        ]
        rest = {Purpose.VALUE: self.value, Purpose.TIMESTAMP: self.timestamp, Purpose.WHERE: self.where}
        return reads + [
            FieldRead(purpose, (field,), None) for purpose, field in rest.items() if field is not None
        ]


class GridSpec(NamedTuple):
    """Windows of `size` that start every `every`, shifted from the epoch by `offset`.

    For uneven windows, `locate` gives the start and end of the one that holds a time. They may not overlap,
    and `size` and `every` are then both their longest length.
    """

    size: int
    every: int
    offset: int = 0
    locate: Callable[[int], tuple[int, int]] | None = None

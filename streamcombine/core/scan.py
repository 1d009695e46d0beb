"""What a scanner is asked to take from rows of text, and what it gives.

A scanner is a short cut. Each format has a general reader in Python, which is its specification. A cell
that is spelt unusually goes to that reader's `convert`, and a row with any other oddity goes to it whole.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Any, Protocol

from streamcombine.core.program import FieldPath, Op, Program
from streamcombine.model.lookups import PathUse

NO_DEFAULT: Any = object()


class Syntax(IntEnum):
    DELIMITED = 0
    JSON_LINES = 1
    ACCESS_LOG = 2
    LOGFMT = 3


class CellForm(IntEnum):
    """What the text of a cell is expected to be. JSON's other values stay as they are."""

    TEXT = 0
    NUMBER = 1
    EPOCH_OR_ISO = 2
    ISO_TIME = 3
    ISO_TEXT = 4  # a time in one of ISO 8601's most usual shapes, which stays text
    FORMATTED = 5  # a time in `time_format`; as for OTHER, a JSON integer counts as its digits
    OTHER = 6


class Containers(IntFlag):
    """The JSON values that a program can reach into or test, though it cannot hold them."""

    OBJECT = 1
    EMPTY_OBJECT = 2
    ARRAY = 4


@dataclass(frozen=True, kw_only=True)
class CellRule:
    """How one column is made. It takes the first of its `sources` that a row has, or else `default`.

    A source is a path of names and indexes; in delimited text and access logs, just the index of a cell.
    """

    name: str | None = None  # in `Scan.records`
    sources: Sequence[FieldPath] = ()
    default: Any = NO_DEFAULT
    form: CellForm = CellForm.TEXT
    convert: Callable[[str], Any] = str
    containers: int = 0  # of Containers
    keeps_spaces: bool = False  # those inside quotes
    nulls: Sequence[str] = ()
    doubtful: Sequence[str] = ()  # words that `convert` must see
    alarming: Sequence[str] = ()  # words whose rows the general reader must see
    decimal_mark: str = "."  # empty if it is not known
    currency: str = ""
    as_float: bool = False  # also whole numbers, where a float holds them
    time_format: str = ""  # of %Y %y %m %b %d %H %I %p %M %S %f, each at most once, and a last %z
    is_utc: bool = False  # a time without an offset
    # Where two spellings of one value would matter, `convert` must see all but the usual one.
    usual_decimals: int | None = None  # 0 means no trailing zeros, and None any spelling
    ends_in_zero: bool = False  # with those, whether a whole number is written as 1.0
    usual_time: str = ""  # with ? for each digit that may vary


@dataclass(frozen=True)
class ScanPlan:
    syntax: Syntax
    rules: Sequence[CellRule]
    delimiter: str = ","
    width: int = 0  # the cells that a delimited row must have
    header: bytes = b""  # a row that is the same is left to the general reader


class Scan(Protocol):
    """The columns that have been read from one block of text. Once it is settled, threads may share it."""

    def __len__(self) -> int: ...

    def read(self, start: int) -> int:
        """Add the rows from this offset on, and give the offset of the first that it declines, or the end."""

    def leave(self, count: int, start: int) -> None:
        """Add rows that stand for records which the general reader has made, from this offset on."""

    def settle(self) -> list[int]:
        """Convert the unusual cells. Gives its own rows that the general reader must read after all."""

    def offset(self, row: int) -> int:
        """Where a row begins; for the row after the last, the size of the text."""

    def records(self, start: int, stop: int) -> list[Any]:
        """A dict of the named columns for each row, or None for one that is the general reader's."""

    def sample(self, column: int, most: int) -> list[Any]:
        """The first values of a column that are true."""

    def columns(self, routes: Sequence[int | None]) -> Any:
        """For `Intake.read_columns`. `routes` has the column, if any, that each step of a program reaches."""


class Scanner(Protocol):
    """It never changes, so threads may share it."""

    def open(self, text: bytes | memoryview, lines: int, earlier: Scan | None = None) -> Scan:
        """`lines` is a hint of the number of rows. It may go on with the codes of an `earlier` scan, which
        must then stay on this thread.
        """


@dataclass(frozen=True)
class Scanned:
    """The records of a batch, as columns. Only a run that asked for it is given one."""

    scan: Scan
    # The column of each path that the records may have. None if the run's program needs whole records.
    places: Mapping[FieldPath, int] | None
    rows: Callable[
        [int, int], list[Any]
    ]  # the records from a start to a stop, as the general reader has them

    def __len__(self) -> int:
        return len(self.scan)


def path_uses(program: Program | None) -> tuple[PathUse, ...] | None:
    """The paths that a program reaches in a record that is a dict. None if it needs the dict itself."""
    if program is None or program.names_may_change or () in program.used_paths | program.tested_paths:
        return None
    allowed: dict[FieldPath, int] = {(): Containers.OBJECT}
    for step in program.steps:
        if not step.path or step.path[:-1] not in allowed:
            continue
        parent, key = step.path[:-1], step.detail
        if type(key) is str and step.op is not Op.ATTRIBUTE:
            allowed[parent] &= ~Containers.ARRAY
        elif type(key) is int and 0 <= key < 1 << 31 and step.op not in (Op.ATTRIBUTE, Op.GET):
            allowed[parent] &= Containers.ARRAY
        else:
            allowed[parent] = 0
            continue
        tested = Containers.OBJECT if step.path in program.tested_paths else sum(Containers)
        allowed.setdefault(step.path, 0 if step.path in program.used_paths else tested)
    if not allowed.pop(()):
        return None
    return tuple(PathUse(path, path in program.used_paths, int(kinds)) for path, kinds in allowed.items())

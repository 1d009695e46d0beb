"""What the splits of one run's files share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from streamcombine.connectors.files.field_search import FieldSearch
from streamcombine.connectors.warn_once import Notice, WarnOnce
from streamcombine.model.protocols import Batch, Needs
from streamcombine.runtime.input.combining import Combining

SPLIT_BYTES = 32 << 20


@dataclass
class FileScan:
    needs: Needs
    is_finite: bool = True
    bytes_read: dict[str, int] = field(default_factory=dict)  # by the name of the split
    bytes_listed: int | None = None  # of watched files, all that have been found to read
    unfinished: dict[str, int] = field(default_factory=dict)  # followed files, and a line that has no end yet
    warn: WarnOnce = field(default_factory=WarnOnce)
    # About the start of each file. They are given before reading, since a worker's log is not the caller's.
    first_notices: list[Notice] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.fields = FieldSearch(self.needs, self.is_finite, self.warn)


class MeteredSplit(ABC):
    """The run sets `bytes_read` in the caller's copy of a split that a worker reads."""

    __slots__ = ()
    scan: FileScan

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def bytes_read(self) -> int:
        return self.scan.bytes_read.get(self.name, 0)

    def note_bytes_read(self, count: int) -> None:
        self.scan.bytes_read[self.name] = count


class FileSplit(MeteredSplit):
    """A whole file or a part of one. Each position ends with the file's fingerprint."""

    __slots__ = ()

    def read(self, position: Any) -> Iterator[Batch]:
        return self.read_combining(position, None)

    @abstractmethod
    def read_combining(self, position: Any, combining: Combining | None) -> Iterator[Batch]: ...

    @abstractmethod
    def divided(self) -> Sequence[Self]:
        """Its parts, in order, cut in a way that depends on the file alone."""

    def survey(self) -> None:
        """Look at the file before the run begins. An error is left for reading to meet, in its turn."""

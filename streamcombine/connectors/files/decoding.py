"""From a block of text to its records, through a scanner and a general reader."""

import codecs
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeAlias

from streamcombine import core
from streamcombine.connectors.files.blocks import LineFinder, TextBlock
from streamcombine.connectors.files.stored import label
from streamcombine.connectors.warn_once import Notice, WarnOnce
from streamcombine.core.program import FieldPath
from streamcombine.core.scan import Scan, Scanned, Scanner, ScanPlan
from streamcombine.errors import ConnectorError
from streamcombine.model.lookups import Lookups
from streamcombine.model.protocols import Batch

_FIRST_WINDOW = 64  # bytes in which to look for the end of a declined row
_MOST_LEFT_AT_ONCE = 64 << 10
_FEW_SCANNED = 512  # bytes between two declined rows
_BOXED_ROWS = 1024  # made at a time, since that holds the GIL


# Gives the warnings about what a scan met. It is called only once the scan is known to have begun at a row.
Doubts: TypeAlias = Callable[[], Sequence[Notice]]


class Decoded(NamedTuple):
    records: Any
    line_of: Callable[[int], int]  # of the record with this index. Called only for an error.
    notices: Sequence[Notice] = ()


def lines_when_asked(lines: Callable[[], Sequence[int]]) -> Callable[[int], int]:
    found = cache(lines)
    return lambda index: found()[index]


class Shortcut(NamedTuple):
    scanner: Scanner
    places: Mapping[FieldPath, int] | None  # as in Scanned
    has_records: bool  # whether its named columns make whole records
    gives_columns: bool  # or else the run is given a list


class Decoder(ABC):
    start = 0, 1  # the offset and line at which the records begin
    notices: Sequence[Notice] = ()  # about the start of the file
    is_of_lines = True  # so that a record is whole before the file ends
    shortcut: Shortcut | None = None  # for its text as it stands

    @property
    def scans(self) -> bool:
        """Whether `decode` spends most of its time in a scanner, without the GIL."""
        return self.shortcut is not None

    @abstractmethod
    def after_last_record(self, data: bytes) -> int:
        """Where the last whole record ends, or 0. `data` begins with a record."""

    @abstractmethod
    def decode(self, block: TextBlock) -> Decoded: ...

    def doubts_of(self, scan: Scan) -> Doubts | None:
        """Called on the thread that has just read `scan`."""
        return None

    def survey(self, blocks: Iterator[TextBlock]) -> None:  # noqa: B027
        """Before the run begins, read as many of the file's blocks as warnings and refusals need."""

    def decode_scanning(self, block: TextBlock, general: Callable[[TextBlock], Decoded]) -> Decoded:
        """`general` is the format's general reader."""
        if (shortcut := self.shortcut) is None or block.is_tail:
            return general(block)
        scanned = _ScannedBlock(block, shortcut, self.after_last_record, general)
        doubts = self.doubts_of(scanned.scan)
        return scanned.decoded(doubts() if doubts else ())

    def batch(self, block: TextBlock, path: str, position: Any, warn: WarnOnce) -> Batch:
        records, line_of, noticed = self.decode(block)
        warn.about_files(noticed)
        return Batch(records, position, lambda index: f"{label(path)}, line {line_of(index)}")


def refuse_utf16(path: str, head: bytes, format_name: str) -> None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ConnectorError(
            f"{label(path)} is UTF-16, but {format_name} must be UTF-8; save a copy as UTF-8"
        )


def shortcut_of(plan: ScanPlan, places: Mapping[FieldPath, int], lookups: Lookups) -> Shortcut | None:
    has_records = any(rule.name is not None for rule in plan.rules)
    has_program = lookups.takes_scans and lookups.paths is not None
    scanner = core.backend.new_scanner(plan) if has_records or has_program else None
    if scanner is None:
        return None
    return Shortcut(scanner, places if has_program else None, has_records, lookups.takes_scans)


class _ScannedBlock:
    """The general reader is given each row that the scanner declines."""

    def __init__(
        self,
        block: TextBlock,
        shortcut: Shortcut,
        after_last_record: Callable[[bytes], int],
        general: Callable[[TextBlock], Decoded],
    ) -> None:
        self._block, self._shortcut = block, shortcut
        self._after_last_record, self._general = after_last_record, general
        self._data, self._lines = memoryview(block.data), LineFinder(block)
        self.scan = shortcut.scanner.open(self._data, block.line_ends)
        # The general reader's runs of records, by the row of the first.
        self._firsts: list[int] = []
        self._parts: dict[int, Decoded] = {}
        self._notices: list[Notice] = []
        self._read()

    def _read(self) -> None:
        scan, at, least = self.scan, 0, 1
        while (stop := scan.read(at)) < len(self._data):
            # Where many rows are declined, reading them in runs is quicker than one by one.
            least = (
                min(2 * max(least, _FIRST_WINDOW), _MOST_LEFT_AT_ONCE) if 0 < at > stop - _FEW_SCANNED else 1
            )
            at = self._after_rows(stop, least)
            scan.leave(self._read_generally(len(scan), stop, at), stop)
        for _, run in groupby(enumerate(scan.settle()), lambda found: found[1] - found[0]):
            rows = [row for _, row in run]
            count = self._read_generally(rows[0], scan.offset(rows[0]), scan.offset(rows[-1] + 1))
            assert count == len(rows), "the scanner and the general reader must agree on where rows end"
        self._firsts = sorted(self._parts)

    def _after_rows(self, start: int, least: int) -> int:
        size = max(least, _FIRST_WINDOW)
        while start + size < len(self._data):
            if end := self._after_last_record(bytes(self._data[start : start + size])):
                return start + end
            size *= 2
        return len(self._data)

    def _read_generally(self, first: int, start: int, stop: int) -> int:
        part = self._general(self._between(start, stop, self._lines.at(start)))
        self._notices += part.notices
        if part.records:
            self._parts[first] = part
        return len(part.records)

    def _between(self, start: int, stop: int, line: int) -> TextBlock:
        return TextBlock.of(self._data[start:stop], self._block.offset + start, line)

    def _part_at(self, row: int) -> tuple[int, Decoded | None, int]:
        """The first row of the general reader's run that has this row, that run, and where it ends.

        For one of the scanner's rows: the row itself, None, and where the next such run begins.
        """
        place = bisect_right(self._firsts, row)
        if place and row < (first := self._firsts[place - 1]) + len(self._parts[first].records):
            return first, self._parts[first], first + len(self._parts[first].records)
        return row, None, self._firsts[place] if place < len(self._firsts) else len(self.scan)

    def rows(self, start: int, stop: int) -> list[Any]:
        records: list[Any] = []
        while start < stop:
            first, part, end = self._part_at(start)
            end = min(end, stop)
            if part is not None:
                records += part.records[start - first : end - first]
            elif self._shortcut.has_records:
                records += self.scan.records(start, end)
            else:  # `line_of` has the numbers of these lines
                records += self._general(
                    self._between(self.scan.offset(start), self.scan.offset(end), 1)
                ).records
            start = end
        return records

    def line_of(self, row: int) -> int:
        first, part, _ = self._part_at(row)
        return self._lines.at(self.scan.offset(row)) if part is None else part.line_of(row - first)

    def decoded(self, notices: Sequence[Notice]) -> Decoded:
        self._notices += notices
        count, records = len(self.scan), Scanned(self.scan, self._shortcut.places, self.rows)
        if self._shortcut.gives_columns:
            return Decoded(records, self.line_of, self._notices)
        pieces = (self.rows(start, min(start + _BOXED_ROWS, count)) for start in range(0, count, _BOXED_ROWS))
        return Decoded(list(chain.from_iterable(pieces)), self.line_of, self._notices)

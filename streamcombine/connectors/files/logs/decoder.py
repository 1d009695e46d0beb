"""Decoding the blocks of a log. Its fields are cells of text, as those of a CSV file are."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from streamcombine.connectors.files import numerals
from streamcombine.connectors.files.blocks import TextBlock, after_last_line, after_last_log_line, log_lines
from streamcombine.connectors.files.csv.columns import CellKind, CsvColumn, cell_kind, check_epoch
from streamcombine.connectors.files.csv.header import SAMPLE_ROWS
from streamcombine.connectors.files.csv.rules import cell_rule
from streamcombine.connectors.files.decoding import Decoded, Decoder, Shortcut, refuse_utf16, shortcut_of
from streamcombine.connectors.files.logs.formats import LogCells, LogFormat
from streamcombine.connectors.files.names import find_column, named_columns
from streamcombine.connectors.files.shared import FileScan
from streamcombine.connectors.files.stored import folder_cells, label
from streamcombine.connectors.warn_once import Notice
from streamcombine.core.scan import NO_DEFAULT, CellRule, ScanPlan
from streamcombine.model.lookups import absence_warnings, number_copy, unaliased
from streamcombine.model.protocols import Malformed

_MISSING = (*numerals.MISSING, "-")


def find_log_decoder(
    format: LogFormat,
    time_format: str | None,
    scan: FileScan,
    path: str,
    head: bytes,
    eager: bool,
    ended: bool,
) -> Decoder | None:
    refuse_utf16(path, head, "a log")
    if eager and not after_last_log_line(head):
        return None
    first_lines = TextBlock(head if ended else head[: after_last_line(head)], 0, 1, 0)
    return _LogDecoder(format, time_format, scan, path, first_lines)


def _text_of(line: bytes) -> str:
    return line.decode(errors="backslashreplace")  # as web servers write such bytes themselves


class _LogDecoder(Decoder):
    def __init__(
        self, format: LogFormat, time_format: str | None, scan: FileScan, path: str, first_lines: TextBlock
    ) -> None:
        self._format, self._time_format, self._needs, self._path = format, time_format, scan.needs, path
        self._folders, self._search = folder_cells(path), scan.fields
        self._sample = list(islice(self._cells_in(first_lines), SAMPLE_ROWS))
        lookups, self._named = scan.needs.lookups, named_columns(scan.needs)
        present = list(
            dict.fromkeys([*(format.names or (n for c in self._sample for n in c)), *self._folders])
        )
        self._keeps_all = scan.needs.fields is None and lookups.reached is None
        # From the name of each column to the field that it is made of.
        self._fields = {name: name for name in (present if self._keeps_all else lookups.reached or ())}
        for name in self._named:
            self._fields[name] = (
                present[find_column(name, present, path)] if format.names else unaliased(name)
            )
        self._fields |= {number_copy(name): name for name in lookups.numbers}
        if format.names:
            self._fields = {name: field for name, field in self._fields.items() if field in present}
        self._columns = [self._column(name, field) for name, field in self._fields.items()]
        expected = [name for name in lookups.expected if name not in self._named and present]
        absent = absence_warnings(expected, present).items()
        self.notices = [Notice(label(path), f"absent {name}", warning) for name, warning in absent]
        self.shortcut = None
        with suppress(ValueError, OverflowError):  # a folder's value makes every row bad
            self.shortcut = self._find_shortcut()

    def _cells_in(self, block: TextBlock) -> Iterator[LogCells]:
        for _, line in log_lines(block):
            with suppress(ValueError):
                yield self._folders | self._format.cells(_text_of(line))

    def _column(self, name: str, field: str) -> CsvColumn:
        format, is_copy = self._format, name == number_copy(field)
        sample = [cell for cells in self._sample if (cell := cells.get(field)) and cell not in _MISSING]
        time_format = self._time_format or format.times.get(field)
        if field in format.times or field in format.numbers:
            kind = CellKind.TIME if field in format.times else CellKind.NUMBER
        else:
            kind = CellKind.NUMBER if is_copy else cell_kind(name, self._needs, sample)
        if name == self._needs.timestamp and time_format is None:
            check_epoch(name, sample, self._path)
        nulls = () if kind in (CellKind.KEY, CellKind.TEXT) else _MISSING
        return CsvColumn(name, 0, kind, nulls, time_format=time_format, keeps_text=is_copy, decimal=".")

    def _value_of(self, column: CsvColumn, cell: str | None) -> Any:
        return column.value_of(
            self._format.dashes.get(self._fields[column.name], cell) if cell == "-" else cell
        )

    def _rule(self, column: CsvColumn) -> CellRule:
        field, names = self._fields[column.name], self._format.names
        sources = [(field,)] if names is None else [(names.index(field),)] if field in names else []
        if field in self._folders and not (names and sources):
            default = column.value_of(self._folders[field])
        else:
            default = None if names or column.name in self._named else NO_DEFAULT
        rule = cell_rule(column, sources, partial(self._value_of, column), default=default)
        if field not in self._format.dashes:
            return rule
        return (
            replace(rule, nulls=["-"])
            if self._format.dashes[field] is None
            else replace(rule, doubtful=["-"])
        )

    def _find_shortcut(self) -> Shortcut | None:
        syntax = self._format.syntax
        if syntax is None or (self._keeps_all and self._format.names is None):
            return None
        plan = ScanPlan(syntax, list(map(self._rule, self._columns)))
        return shortcut_of(plan, {(c.name,): at for at, c in enumerate(self._columns)}, self._needs.lookups)

    def after_last_record(self, data: bytes) -> int:
        return after_last_log_line(data)

    def survey(self, blocks: Iterator[TextBlock]) -> None:
        while self._is_searching() and (block := next(blocks, None)):
            self._look(block)

    def _is_searching(self) -> bool:
        return self._format.names is None and self._search.begin()

    def _look(self, block: TextBlock) -> None:
        self._search.look(block, self._path, self._cells_in, self._folders)

    def decode(self, block: TextBlock) -> Decoded:
        if self._is_searching():
            self._look(block)
        return self.decode_scanning(block, self._decode_lines)

    def _decode_lines(self, block: TextBlock) -> Decoded:
        lines = dict(log_lines(block))
        return Decoded([self._record(_text_of(line)) for line in lines.values()], list(lines).__getitem__)

    def _record(self, line: str) -> Any:
        try:
            cells = self._folders | self._format.cells(line)
        except ValueError as error:
            return Malformed(line, error)
        record: dict[str, Any] = dict(cells) if self._keeps_all else {}
        for column in self._columns:
            field = self._fields[column.name]
            try:
                if field in cells or column.name in self._named:
                    record[column.name] = self._value_of(column, cells.get(field))
            except (ValueError, OverflowError) as error:
                return Malformed(line, ValueError(f"field {field!r}: {error}"))
        return record

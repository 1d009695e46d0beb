"""Decoding the blocks of a CSV file. Its general reader goes row by row."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from threading import get_ident
from typing import Any

from streamcombine.connectors.files import numerals
from streamcombine.connectors.files.blocks import (
    BLANK_ROW_BYTES,
    MAX_RECORD_BYTES,
    TextBlock,
    after_last_line,
    too_long,
)
from streamcombine.connectors.files.csv.columns import (
    ENCODING_ADVICE,
    CsvColumn,
    CsvOptions,
    choose_columns,
    is_undecoded,
    with_folders,
)
from streamcombine.connectors.files.csv.header import (
    HEADER_ROWS,
    SAMPLE_ROWS,
    CsvHead,
    find_head,
    head_with_names,
    used_width,
)
from streamcombine.connectors.files.csv.rules import cell_rule
from streamcombine.connectors.files.csv.syntax import CsvRow
from streamcombine.connectors.files.csv.titles import SPLIT_ADVICE, LaterHeaders, check_title
from streamcombine.connectors.files.decoding import Decoded, Decoder, Doubts, Shortcut, shortcut_of
from streamcombine.connectors.files.names import folded, named_columns, optional_columns
from streamcombine.connectors.files.stored import folder_cells, label
from streamcombine.connectors.warn_once import Notice
from streamcombine.core.scan import CellRule, Scan, ScanPlan, Syntax
from streamcombine.errors import ConnectorError
from streamcombine.model.lookups import absence_warnings
from streamcombine.model.protocols import Malformed, Needs

_SAMPLE_BYTES = 256 << 10
_TOTALS_PROBLEM = (
    "the last row looks like the totals of those above; "
    "set it aside with on_error=, or move it up if it is data"
)
_HAS_HEADER = "this is a header, and columns= is for files that have none; leave that out"
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def find_decoder(
    needs: Needs, options: CsvOptions, path: str, data: bytes, eager: bool, ended: bool
) -> Decoder | None:
    """The decoder of a file that begins with `data`, or None if it takes more to find the header."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:4]:
        raise ConnectorError(f"{label(path)} is not UTF-8 text; if it is text, {ENCODING_ADVICE}")
    mark = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    text = _as_text(data[mark : len(data) if ended else _sample_end(data)])
    if not (ended or eager or _line_count(text) >= SAMPLE_ROWS or len(data) > MAX_RECORD_BYTES):
        return None
    if options.columns:
        head = head_with_names(text, options.delimiter, options.columns)
    else:
        folders = set(map(folded, folder_cells(path)))
        head = find_head(
            text, options.delimiter, [n for n in named_columns(needs) if folded(n) not in folders]
        )
    if not ended and not _shows_enough(head, text, eager):
        if len(data) <= MAX_RECORD_BYTES:
            return None
        if head is None or not head.sample:
            raise too_long(path, text.count("\n") + 1)
    return _NoRows(len(data)) if head is None else _CsvDecoder(path, head, text, mark, needs, options)


def _as_text(data: bytes | memoryview) -> str:
    return str(data, errors="surrogateescape")


def _line_count(text: str) -> int:
    return max(text.count("\n"), text.count("\r"))


def _sample_end(data: bytes) -> int:
    end = after_last_line(data, _SAMPLE_BYTES)
    return end if data.count(b"\n", 0, end) >= SAMPLE_ROWS else after_last_line(data)


def _shows_enough(head: CsvHead | None, text: str, eager: bool) -> bool:
    lines = _line_count(text)
    if head is None or not head.sample:
        return False
    if not eager:
        return lines >= SAMPLE_ROWS
    # With no names to look for, one line below does not tell a title from the header.
    return lines >= HEADER_ROWS or (
        head.has_names and len(head.sample[0].cells) <= len(head.header.cells) + 1
    )


class _NoRows(Decoder):
    """For a file that is empty or blank."""

    def __init__(self, size: int) -> None:
        self.start = size, 1

    def after_last_record(self, data: bytes) -> int:
        return len(data)

    def decode(self, block: TextBlock) -> Decoded:
        return Decoded([], int)


def _label(row: CsvRow) -> str:
    return next(filter(None, row.cells), "")


class _CsvDecoder(Decoder):
    """`text` is the start of the file, after a byte-order mark that is `mark` bytes long."""

    def __init__(
        self, path: str, head: CsvHead, text: str, mark: int, needs: Needs, options: CsvOptions
    ) -> None:
        self._columns = columns = choose_columns(head, needs, path, options)
        title = text[: head.header.end].rstrip("\r\n").removesuffix(head.header.text)
        notices = check_title(head, title, path, bool(named_columns(needs) or options.columns))
        above = text[: head.header.end].encode(errors="surrogateescape")
        self.start = mark + len(above), len(above.splitlines()) + 1
        self._file, self._syntax = label(path), head.syntax
        self._missing, self._has_functions = options.missing, needs.fields is None
        self._width, self._lookups = used_width(head.header.cells), needs.lookups
        self._source_of_names = "columns=" if options.columns else "the header"
        self._repeated_header = _HAS_HEADER if options.columns else f"this repeats the header; {SPLIT_ADVICE}"
        watched = [column.index for column in columns if column.is_named and column.index >= 0] or [0]
        self._headers = LaterHeaders(head.header, watched, path)
        self._header_line = head.header.text.encode(errors="surrogateescape")
        self._total_is_data = "total" in text[: head.sample[-1].end if head.sample else 0].lower() and any(
            _TOTAL.fullmatch(_label(row)) for row in head.sample[:-1]
        )
        self._watched = frozenset(column for column in columns if column.doubt)
        self._doubtful: dict[int, dict[CsvColumn, str]] = {}  # what the scan of each thread has met
        names, _ = with_folders(head, path)
        present = [*names, *optional_columns(needs.lookups.expected, names, path)]
        for name, warning in absence_warnings(needs.lookups.expected, present).items():
            notices.append(Notice(self._file, f"absent {name}", warning))
        self.notices = notices + self._row_notices(head.sample)
        self.shortcut = self._find_shortcut()

    def _find_shortcut(self) -> Shortcut | None:
        try:
            rules = list(map(self._rule, self._columns))
        except (ValueError, OverflowError):  # a folder's value makes every row bad
            return None
        for index in self._headers.watched:
            at = next((at for at, rule in enumerate(rules) if rule.sources == [(index,)]), len(rules))
            rule = rules[at] if at < len(rules) else CellRule(sources=[(index,)])
            rules[at : at + 1] = [replace(rule, alarming=sorted(self._headers.spellings))]
        plan = ScanPlan(Syntax.DELIMITED, rules, self._syntax.delimiter, self._width, self._header_line)
        return shortcut_of(plan, {(c.name,): at for at, c in enumerate(self._columns)}, self._lookups)

    def _rule(self, column: CsvColumn) -> CellRule:
        if column.index < 0:
            return CellRule(name=column.name, default=column.value_of(column.folder_cell))
        doubt = column.doubt if column in self._watched else None
        return cell_rule(column, [(column.index,)], partial(self._converted, column), doubt)

    def _converted(self, column: CsvColumn, cell: str) -> Any:
        if column in self._watched and column.is_doubtful(cell):
            self._doubtful.setdefault(get_ident(), {}).setdefault(column, cell)
        return column.value_of(cell)

    def after_last_record(self, data: bytes) -> int:
        """Holds back what looks like a row of totals, until more rows show that it is not the last."""
        end = self._syntax.after_last_row(data)
        stop = end
        while stop and data[stop - 1] in BLANK_ROW_BYTES:
            stop -= 1
        start = after_last_line(data, stop)
        last = next(self._syntax.rows(_as_text(data[start:stop]), 1), None)
        is_held = last and self._is_totals(last) and self._syntax.after_last_row(data, start) == start
        return start if is_held else end

    def decode(self, block: TextBlock) -> Decoded:
        return self.decode_scanning(block, self._decode_rows)

    def doubts_of(self, scan: Scan) -> Doubts | None:
        doubtful = self._doubtful.pop(get_ident(), None)
        return partial(self._doubts, doubtful) if doubtful else None

    def _decode_rows(self, block: TextBlock) -> Decoded:
        rows = list(self._rows(block))
        records = list(map(self._record, rows))
        if block.is_tail and rows and self._is_totals(rows[-1]):
            records[-1] = Malformed(rows[-1].text, ValueError(_TOTALS_PROBLEM))
        return Decoded(records, [row.line for row in rows].__getitem__, self._row_notices(rows))

    def _row_notices(self, rows: list[CsvRow]) -> list[Notice]:
        rows = [row for row in rows if len(row.cells) >= self._width]
        doubtful = {
            column: cell
            for column in self._columns
            if column in self._watched
            for cell in islice(filter(column.is_doubtful, map(column.cell_of, rows)), 1)
            if cell is not None
        }
        undecoded = [row for row in rows if is_undecoded(row.text)] if self._has_functions else []
        advice = f"is not UTF-8; if a function reads it, {ENCODING_ADVICE}"
        return self._doubts(doubtful) + [
            Notice(self._file, "encoding", f"column {column.name!r} {advice}")
            for column in self._columns
            if not column.is_named and any(is_undecoded(column.cell_of(row) or "") for row in undecoded)
        ]

    def _doubts(self, doubtful: dict[CsvColumn, str]) -> list[Notice]:
        doubtful = {column: cell for column, cell in doubtful.items() if column in self._watched}
        self._watched = self._watched.difference(doubtful)
        if doubtful and self.shortcut:  # the scanner need no longer look for what has been warned of
            self.shortcut = self._find_shortcut()
        return [
            Notice(self._file, f"column {column.name}", column.doubt.warning(column.name, cell))
            for column, cell in doubtful.items()
            if column.doubt
        ]

    def _rows(self, block: TextBlock) -> Iterator[CsvRow]:
        return (row for row in self._syntax.rows(_as_text(block.data), block.line) if any(row.cells))

    def _is_totals(self, row: CsvRow) -> bool:
        if self._total_is_data or not _TOTAL.fullmatch(_label(row)):
            return False
        _, *figures = filter(None, row.cells)
        return bool(figures) and all(numerals.NUMBER_LIKE.fullmatch(cell.strip('"')) for cell in figures)

    def _record(self, row: CsvRow) -> Any:
        if not row.is_sound:
            return Malformed(row.text, ValueError("a quote opens a cell here and is not properly closed"))
        if self._headers.is_header(row):
            return Malformed(row.text, ValueError(self._repeated_header))
        extra = row.cells[self._width :]
        if len(row.cells) < self._width or any(cell not in self._missing for cell in extra):
            problem = (
                f"expected {self._width} cells, as in {self._source_of_names}, but found {len(row.cells)}"
            )
            if len(row.cells) > self._width:
                problem += f"; a cell with {self._syntax.delimiter!r} in it needs quotes"
            return Malformed(row.text, ValueError(problem))
        record = {}
        for column in self._columns:
            try:
                record[column.name] = column.value_of(column.cell_of(row))
            except (ValueError, OverflowError) as error:
                return Malformed(row.text, ValueError(f"column {column.name!r}: {error}"))
        return record

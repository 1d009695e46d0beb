"""Decoding the blocks of a CSV file: by column where that is safe, and otherwise row by row."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from streamcombine.connectors.files import numerals
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES, TextBlock, after_last_line, too_long
from streamcombine.connectors.files.csv.by_column import ColumnParser
from streamcombine.connectors.files.csv.columns import (
    ENCODING_ADVICE,
    CsvColumn,
    CsvOptions,
    choose_columns,
    is_undecoded,
    named_columns,
)
from streamcombine.connectors.files.csv.header import HEADER_ROWS, SAMPLE_ROWS, CsvHead, find_head, used_width
from streamcombine.connectors.files.csv.syntax import CsvRow
from streamcombine.connectors.files.csv.titles import SPLIT_ADVICE, LaterHeaders, check_title
from streamcombine.connectors.files.inputs import label
from streamcombine.connectors.files.names import optional_columns
from streamcombine.connectors.files.text import Decoded, Decoder
from streamcombine.connectors.warn_once import Notice
from streamcombine.errors import ConnectorError
from streamcombine.model.lookups import absence_warnings
from streamcombine.model.protocols import Malformed, Needs

_SAMPLE_BYTES = 256 << 10
_DICT_ROWS = 1024
_TOTALS_PROBLEM = (
    "the last row looks like the totals of those above; "
    "set it aside with on_error=, or move it up if it is data"
)
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def find_decoder(
    needs: Needs, options: CsvOptions, path: str, data: bytes, eager: bool, ended: bool
) -> Decoder | None:
    """The decoder of a file that begins with `data`, or None if it takes more to find the header."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:4]:
        raise ConnectorError(f"{label(path)} is not UTF-8 text; if it is text, {ENCODING_ADVICE}")
    mark = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    text = _as_text(data[mark : len(data) if ended else _sample_end(data)])
    head = find_head(text, options.delimiter, named_columns(needs))
    if not ended and not _shows_enough(head, text, eager):
        if len(data) <= MAX_RECORD_BYTES:
            return None
        if head is None or not head.sample:
            raise too_long(path, text.count("\n") + 1)
    return _NoRows(len(data)) if head is None else _CsvDecoder(path, head, text, mark, needs, options)


def _as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _sample_end(data: bytes) -> int:
    end = after_last_line(data, _SAMPLE_BYTES)
    return end if data.count(b"\n", 0, end) >= SAMPLE_ROWS else after_last_line(data)


def _shows_enough(head: CsvHead | None, text: str, eager: bool) -> bool:
    lines = max(text.count("\n"), text.count("\r"))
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
        return Decoded([], list)


def _dicts(table: Any) -> list[dict[str, Any]]:
    # In pieces, because `to_pylist` holds the GIL and would stall the event loop.
    return list(chain.from_iterable(piece.to_pylist() for piece in table.to_batches(_DICT_ROWS)))


def _label(row: CsvRow) -> str:
    return next(filter(None, row.cells), "")


class _CsvDecoder(Decoder):
    """`text` is the start of the file, after a byte-order mark that is `mark` bytes long."""

    def __init__(
        self, path: str, head: CsvHead, text: str, mark: int, needs: Needs, options: CsvOptions
    ) -> None:
        self._columns = columns = choose_columns(head, needs, path, options)
        title = text[: head.header.end].rstrip("\r\n").removesuffix(head.header.text)
        notices = check_title(head, title, path, bool(named_columns(needs)))
        above = text[: head.header.end].encode(errors="surrogateescape")
        self.start = mark + len(above), len(above.splitlines()) + 1
        self._file, self._syntax = label(path), head.syntax
        self._missing, self._has_functions = options.missing, needs.fields is None
        self._as_dicts = self._has_functions and needs.lookups.reached is None
        self._width = used_width(head.header.cells)
        self._headers = LaterHeaders(head.header, [c.index for c in columns if c.is_named] or [0], path)
        self._header_line = head.header.text.encode(errors="surrogateescape")
        self._is_all_text = all(column.is_text for column in columns)
        self._arrow = ColumnParser(head, columns, options.missing, self._headers)
        self._total_is_data = any(_TOTAL.fullmatch(_label(row)) for row in head.sample[:-1])
        self._watched = frozenset(column for column in columns if column.doubt)
        present = [*head.header.cells, *optional_columns(needs.lookups.expected, head.header.cells, path)]
        for name, warning in absence_warnings(needs.lookups.expected, present).items():
            notices.append(Notice(self._file, f"absent {name}", warning))
        self.notices = notices + self._notices_of(head.sample)

    def after_last_record(self, data: bytes) -> int:
        """Holds back what looks like a row of totals, until more rows show that it is not the last."""
        end = self._syntax.after_last_row(data)
        stop = end
        while stop and data[stop - 1] in b'\r\n\t ";,|':
            stop -= 1
        start = after_last_line(data, stop)
        last = next(self._syntax.rows(_as_text(data[start:stop]), 1), None)
        is_held = last and self._is_totals(last) and self._syntax.after_last_row(data, start) == start
        return start if is_held else end

    def decode(self, block: TextBlock) -> Decoded:
        def lines() -> list[int]:
            return [row.line for row in self._rows(block)]

        if not block.is_tail and not (self._is_all_text and self._header_line in block.data):
            with suppress(ValueError, OverflowError):
                table, doubtful = self._arrow.read(block, self._watched)
                return Decoded(_dicts(table) if self._as_dicts else table, lines, self._doubts(doubtful))
        rows = list(self._rows(block))
        records = list(map(self._record, rows))
        if block.is_tail and rows and self._is_totals(rows[-1]):
            records[-1] = Malformed(rows[-1].text, ValueError(_TOTALS_PROBLEM))
        return Decoded(records, lines, self._notices_of(rows))

    def _notices_of(self, rows: list[CsvRow]) -> list[Notice]:
        rows = [row for row in rows if len(row.cells) >= self._width]
        doubtful = {
            column: cell
            for column in self._columns
            if column in self._watched
            for cell in islice(filter(column.is_doubtful, map(column.cell_of, rows)), 1)
        }
        undecoded = [row for row in rows if is_undecoded(row.text)] if self._has_functions else []
        advice = f"is not UTF-8; if a function reads it, {ENCODING_ADVICE}"
        return self._doubts(doubtful) + [
            Notice(self._file, "encoding", f"column {column.name!r} {advice}")
            for column in self._columns
            if not column.is_named and any(is_undecoded(column.cell_of(row)) for row in undecoded)
        ]

    def _doubts(self, doubtful: dict[CsvColumn, str]) -> list[Notice]:
        self._watched = self._watched.difference(doubtful)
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
            return Malformed(row.text, ValueError(f"this repeats the header; {SPLIT_ADVICE}"))
        extra = row.cells[self._width :]
        if len(row.cells) < self._width or any(cell not in self._missing for cell in extra):
            problem = f"expected {self._width} cells, as in the header, but found {len(row.cells)}"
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

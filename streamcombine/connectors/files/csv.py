"""CSV and TSV files as a source."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from streamcombine.connectors.files import cells, times
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES, Block, after_last_line, too_long
from streamcombine.connectors.files.csv_arrow import ArrowReader
from streamcombine.connectors.files.csv_columns import ENCODING_ADVICE, Column, Kind, choose_columns
from streamcombine.connectors.files.csv_header import HEADER_ROWS, SAMPLE_ROWS, Table, find_table, used_width
from streamcombine.connectors.files.csv_syntax import Row, Syntax
from streamcombine.connectors.files.inputs import FileSource, Paths, label, named_fields
from streamcombine.connectors.files.text import Decoded, Decoder, TextSplit
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Malformed, Needs, Source, Split

CHUNK_BYTES = 2 << 20
_SAMPLE_BYTES = 256 << 10
_DICT_ROWS = 1024
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    time_format: str | None = None,
    numbers: Iterable[str] = (),
) -> Source:
    """The rows of CSV or TSV files with a header: paths, globs, or "-" for standard input; gzip too.

    Key columns stay text, and columns given to numeric combiners are numbers. Name in `numbers` any
    others that your own functions need as numbers. `delimiter` and `decimal` are taken from the file
    where it leaves no doubt. `time_format` is a strptime format, "epoch" or "spreadsheet".
    """
    if delimiter is not None and not (
        isinstance(delimiter, str)
        and len(delimiter) == 1
        and delimiter.isascii()
        and delimiter not in '"\r\n\0 '
    ):
        raise OptionError(f"delimiter must be one ASCII character, not a quote or a space; got {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal must be '.' or ',', not {decimal!r}")
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise OptionError(f"encoding must name a text encoding such as 'cp1252', not {encoding!r}") from None
    times.check_time_format(time_format)
    names = tuple(numbers) if isinstance(numbers, Iterable) and not isinstance(numbers, str) else (numbers,)
    if not all(isinstance(name, str) for name in names):
        raise OptionError(f"numbers must be names of columns, not {numbers!r}")
    require("pyarrow", "files", "read_csv")
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    return _CsvSource(paths, _Csv(Needs(numbers=names), delimiter, encoding, decimal, time_format))


class _CsvSource(FileSource):
    def __init__(self, paths: Paths, format: "_Csv") -> None:
        super().__init__(paths)
        self._format = format

    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        needs = replace(needs, numbers=needs.numbers + self._format.needs.numbers)
        format = replace(self._format, needs=needs, chunk_bytes=CHUNK_BYTES)
        return TextSplit.all_of(path, format, self._meter, needs.divisible)


@dataclass(frozen=True)
class _Csv:
    needs: Needs
    delimiter: str | None
    encoding: str
    decimal: str | None
    time_format: str | None
    chunk_bytes: int = CHUNK_BYTES
    releases_gil: bool = True

    def decoder(self, path: str, head: bytes, *, eager: bool, ended: bool) -> Decoder | None:
        _check_is_text(path, head)
        mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        text = _as_text(head[mark : len(head) if ended else _sample_end(head)])
        table = find_table(text, self.delimiter, named_fields(self.needs))
        if not ended and not _shows_enough(table, text, eager):
            if len(head) <= MAX_RECORD_BYTES:
                return None
            if table is None or not table.sample:
                raise too_long(path, text.count("\n") + 1)
        if table is None:
            return _NoRows(len(head))
        columns = choose_columns(table, self.needs, path, self.decimal, self.time_format)
        above = text[: table.header.end].encode(errors="surrogateescape")
        start = mark + len(above), len(above.splitlines()) + 1
        return _Rows(table, columns, start, as_dicts=self.needs.fields is None)


def _as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _check_is_text(path: str, head: bytes) -> None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:4]:
        raise ConnectorError(f"{label(path)} is not UTF-8 text; if it is text, {ENCODING_ADVICE}")


def _sample_end(head: bytes) -> int:
    end = after_last_line(head, _SAMPLE_BYTES)
    return end if head.count(b"\n", 0, end) >= SAMPLE_ROWS else after_last_line(head)


def _shows_enough(table: Table | None, text: str, eager: bool) -> bool:
    lines = max(text.count("\n"), text.count("\r"))
    if table is None or not table.sample:
        return False
    if not eager:
        return lines >= SAMPLE_ROWS
    # With no names to look for, one line below does not tell a title from the header.
    return lines >= HEADER_ROWS or (
        table.has_names and len(table.sample[0].cells) <= len(table.header.cells) + 1
    )


class _NoRows:
    """For a file that is empty or blank."""

    def __init__(self, size: int) -> None:
        self.start = size, 1

    def after_last_record(self, data: bytes) -> int:
        return len(data)

    def decode(self, block: Block) -> Decoded:
        return Decoded([], list)


def _dicts(table: Any) -> list[dict[str, Any]]:
    # In pieces, since the event loop cannot have the GIL during one.
    return list(chain.from_iterable(piece.to_pylist() for piece in table.to_batches(_DICT_ROWS)))


def _label(row: Row) -> str:
    return next(filter(None, row.cells), "")


class _Rows:
    def __init__(
        self, table: Table, columns: Sequence[Column], start: tuple[int, int], as_dicts: bool
    ) -> None:
        self.start = start
        self._syntax: Syntax = table.syntax
        self._columns, self._as_dicts = columns, as_dicts
        self._width = used_width(table.header.cells)
        self._header = table.header.text
        self._header_line = self._header.encode(errors="surrogateescape")
        self._is_all_text = all(column.kind in (Kind.KEY, Kind.TEXT) for column in columns)
        # Rows may end in a delimiter that the header lacks, or the reverse.
        usual_width = max(self._width, min((len(row.cells) for row in table.sample), default=0))
        self._arrow = ArrowReader(table.syntax, columns, usual_width, self._width)
        self._total_is_data = any(_TOTAL.fullmatch(_label(row)) for row in table.sample[:-1])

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

    def decode(self, block: Block) -> Decoded:
        def lines() -> list[int]:
            return [row.line for row in self._rows(block)]

        # A repeated header shows itself in a column of numbers or times. Among text it must be looked for.
        if not block.is_tail and not (self._is_all_text and self._header_line in block.data):
            with suppress(ValueError, OverflowError):
                table = self._arrow.read(block)
                return Decoded(_dicts(table) if self._as_dicts else table, lines)
        rows = list(self._rows(block))
        records = list(map(self._record, rows))
        if block.is_tail and rows and self._is_totals(rows[-1]):
            advice = (
                "the last row looks like the totals of those above; remove it, or move it up if it is data"
            )
            records[-1] = Malformed(rows[-1].text, ValueError(advice))
        return Decoded(records, lines)

    def _rows(self, block: Block) -> Iterator[Row]:
        return (row for row in self._syntax.rows(_as_text(block.data), block.line) if any(row.cells))

    def _is_totals(self, row: Row) -> bool:
        if self._total_is_data or not _TOTAL.fullmatch(_label(row)):
            return False
        _, *figures = filter(None, row.cells)
        return bool(figures) and all(cells.NUMBER_LIKE.fullmatch(cell.strip('"')) for cell in figures)

    def _record(self, row: Row) -> Any:
        if not row.is_sound:
            return Malformed(row.text, ValueError("a quote opens a cell here and is not properly closed"))
        if self._width > 1 and row.text.removeprefix("\ufeff") == self._header:
            return Malformed(row.text, ValueError("this repeats the header; pass joined files one by one"))
        if len(row.cells) < self._width or any(
            cell not in cells.MISSING for cell in row.cells[self._width :]
        ):
            problem = f"expected {self._width} cells, as in the header, but found {len(row.cells)}"
            if len(row.cells) > self._width:
                problem += f"; a cell with {self._syntax.delimiter!r} in it needs quotes"
            return Malformed(row.text, ValueError(problem))
        record = {}
        for column in self._columns:
            try:
                record[column.name] = column.value_of(row.cells[column.index])
            except (ValueError, OverflowError) as error:
                return Malformed(row.text, ValueError(f"column {column.name!r}: {error}"))
        return record

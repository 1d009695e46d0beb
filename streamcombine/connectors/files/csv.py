"""CSV and TSV files as a source."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from streamcombine.connectors.files import cells, times
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES, Block, after_last_line, too_long
from streamcombine.connectors.files.csv_arrow import ArrowReader
from streamcombine.connectors.files.csv_columns import (
    ENCODING_ADVICE,
    Column,
    Kind,
    Options,
    choose_columns,
    is_undecoded,
    named_columns,
)
from streamcombine.connectors.files.csv_header import HEADER_ROWS, SAMPLE_ROWS, Table, find_table, used_width
from streamcombine.connectors.files.csv_syntax import Row, Syntax
from streamcombine.connectors.files.csv_titles import SPLIT_ADVICE, LaterHeaders, check_title
from streamcombine.connectors.files.inputs import FileSource, Paths, label
from streamcombine.connectors.files.notices import Notice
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
    nulls: Iterable[str] | None = None,
) -> Source:
    """The rows of CSV or TSV files with a header.

    Key columns stay text, and columns given to numeric combiners are numbers.

    Args:
        paths: Paths, globs, or "-" for standard input. They may be gzip.
        delimiter: The character between cells. By default it is taken from the file.
        encoding: That of the text.
        decimal: "." or ",". By default it is taken from the file, where that leaves no doubt.
        time_format: A strptime format, "epoch" or "spreadsheet".
        numbers: Other columns that your own functions need as numbers.
        nulls: All the words for a missing value. By default they are the empty cell, NA, N/A, n/a, null,
            NULL and a backslash with N. With `[""]`, NA is text.

    Returns:
        A source, which opens no file until a run reads it.

    Example:
        >>> source = read_csv("visits-*.csv", nulls=["", "-"])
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
    options = Options(
        decimal,
        time_format,
        _texts("numbers", numbers, "names of columns"),
        None
        if nulls is None
        else tuple(word.strip(cells.PADDING) for word in _texts("nulls", nulls, "words")),
    )
    require("pyarrow", "files", "read_csv")
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    return _CsvSource(paths, _Csv(Needs(), delimiter, encoding, options))


def _texts(option: str, given: Iterable[str], meaning: str) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise OptionError(f"{option} must be {meaning}, not {given!r}")
    return texts


class _CsvSource(FileSource):
    def __init__(self, paths: Paths, format: "_Csv") -> None:
        super().__init__(paths)
        self._format = format

    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        needs = replace(needs, numbers=needs.numbers + self._format.options.numbers)
        format = replace(self._format, needs=needs, chunk_bytes=CHUNK_BYTES)
        return TextSplit.all_of(path, format, self._meter, needs.divisible)


@dataclass(frozen=True)
class _Csv:
    needs: Needs
    delimiter: str | None
    encoding: str
    options: Options
    chunk_bytes: int = CHUNK_BYTES
    releases_gil: bool = True

    def decoder(self, path: str, head: bytes, *, eager: bool, ended: bool) -> Decoder | None:
        _check_is_text(path, head)
        mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        text = _as_text(head[mark : len(head) if ended else _sample_end(head)])
        names = named_columns(self.needs)
        table = find_table(text, self.delimiter, names)
        if not ended and not _shows_enough(table, text, eager):
            if len(head) <= MAX_RECORD_BYTES:
                return None
            if table is None or not table.sample:
                raise too_long(path, text.count("\n") + 1)
        if table is None:
            return _NoRows(len(head))
        columns = choose_columns(table, self.needs, path, self.options)
        title = text[: table.header.end].rstrip("\r\n").removesuffix(table.header.text)
        notices = check_title(table, title, path, bool(names))
        above = text[: table.header.end].encode(errors="surrogateescape")
        start = mark + len(above), len(above.splitlines()) + 1
        return _Rows(path, table, columns, start, self.options.missing, notices, self.needs.fields is None)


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
        self,
        path: str,
        table: Table,
        columns: Sequence[Column],
        start: tuple[int, int],
        missing: Sequence[str],
        notices: list[Notice],
        as_dicts: bool,
    ) -> None:
        self.start = start
        self._syntax: Syntax = table.syntax
        self._file, self._columns, self._missing, self._as_dicts = label(path), columns, missing, as_dicts
        self._width = used_width(table.header.cells)
        self._headers = LaterHeaders(table.header, [c.index for c in columns if c.is_named] or [0], path)
        self._header_line = table.header.text.encode(errors="surrogateescape")
        self._is_all_text = all(column.kind in (Kind.KEY, Kind.TEXT) for column in columns)
        # Rows may end in a delimiter that the header lacks, or the reverse.
        usual_width = max(self._width, min((len(row.cells) for row in table.sample), default=0))
        self._arrow = ArrowReader(table.syntax, columns, usual_width, self._width, missing, self._headers)
        self._total_is_data = any(_TOTAL.fullmatch(_label(row)) for row in table.sample[:-1])
        self._watched = frozenset(column for column in columns if column.doubt)
        self.notices = notices + self._notices_of(table.sample)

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

        if not block.is_tail and not (self._is_all_text and self._header_line in block.data):
            with suppress(ValueError, OverflowError):
                table, doubtful = self._arrow.read(block, self._watched)
                return Decoded(_dicts(table) if self._as_dicts else table, lines, self._doubts(doubtful))
        rows = list(self._rows(block))
        records = list(map(self._record, rows))
        if block.is_tail and rows and self._is_totals(rows[-1]):
            advice = (
                "the last row looks like the totals of those above; "
                "set it aside with on_error=, or move it up if it is data"
            )
            records[-1] = Malformed(rows[-1].text, ValueError(advice))
        return Decoded(records, lines, self._notices_of(rows))

    def _notices_of(self, rows: list[Row]) -> list[Notice]:
        rows = [row for row in rows if len(row.cells) >= self._width]
        doubtful = {
            column: cell
            for column in self._columns
            if column in self._watched
            for cell in islice(filter(column.is_doubtful, map(column.cell_of, rows)), 1)
        }
        undecoded = [row for row in rows if is_undecoded(row.text)] if self._as_dicts else []
        return self._doubts(doubtful) + [
            Notice(
                self._file,
                "encoding",
                f"column {column.name!r} is not UTF-8; if a function reads it, {ENCODING_ADVICE}",
            )
            for column in self._columns
            if not column.is_named and any(is_undecoded(column.cell_of(row)) for row in undecoded)
        ]

    def _doubts(self, doubtful: dict[Column, str]) -> list[Notice]:
        self._watched = self._watched.difference(doubtful)
        return [
            Notice(self._file, f"column {column.name}", column.doubt.warning(column.name, cell))
            for column, cell in doubtful.items()
            if column.doubt
        ]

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
        if self._headers.is_header(row):
            return Malformed(row.text, ValueError(f"this repeats the header; {SPLIT_ADVICE}"))
        if len(row.cells) < self._width or any(
            cell not in self._missing for cell in row.cells[self._width :]
        ):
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

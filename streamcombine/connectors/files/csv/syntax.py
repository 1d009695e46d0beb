"""Where the rows and cells of CSV text begin and end.

A quote opens a quoted cell only at the start of the cell, spaces aside. Anywhere else it is a character,
as in `5" disk`. The standard library's reader is no use here: its limit on a cell is shared with the host.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from streamcombine.connectors.files.blocks import after_last_line
from streamcombine.connectors.files.numerals import PADDING

_LOOK_BACK_BYTES = (512, 16 << 10)
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_QUOTED = r'"((?:[^"]++|"")*+)"'


class CsvRow(NamedTuple):
    line: int
    text: str
    cells: list[str]
    end: int  # where the next row begins
    is_sound: bool  # False if its quotes do not pair up
    written: list[str]  # the cells, with any spaces that are inside quotes


def last_line(row: CsvRow) -> int:
    return row.line + row.text.count("\n") + row.text.count("\r") - row.text.count("\r\n")


class CsvSyntax:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        ends = re.escape(delimiter) + r"\r\n"
        self._cell = re.compile(rf" *+{_QUOTED}([^{ends}]*+)|([^{ends}]*+)")
        pad = f"[{PADDING.replace(delimiter, '')}]"
        self._padding = re.compile(rf'{pad}(?:(?![^{ends}])|(?<![^{ends}].))|[{PADDING}](?:"|(?<=".))')
        tidy = rf'(?:{_QUOTED}|([^{ends}"]*+))'  # with quotes only around a whole cell
        self._tidy_row = re.compile(rf"{tidy}(?:{re.escape(delimiter)}{tidy})*")
        self._tidy_cell = re.compile(tidy + re.escape(delimiter))
        cell = rf'(?: *+"(?:[^"]++|"")*+"|(?! *+"))[^{ends}]*+'
        rest_of_row = rf"(?:{re.escape(delimiter)}{cell})*+(?:\r\n?|\n)"
        self._whole_rows = re.compile(rf"(?:{cell}{rest_of_row})++".encode())
        self._rows_from_within = re.compile(rf"[^{ends}]*+{rest_of_row}(?:{cell}{rest_of_row})*+".encode())
        self._quote_after_text = re.compile(rf'[^{ends}" ]"(?!")'.encode())

    def rows(self, text: str, line: int) -> Iterator[CsvRow]:
        """Every row, blank ones too, with its cells unquoted and trimmed."""
        start = 0
        while start < len(text):
            whole = _LINE.match(text, start)
            assert whole is not None
            content = whole[1]
            is_padded = self._padding.search(content) is not None
            if '"' not in content:
                cells = content.split(self.delimiter)
                cells = [cell.strip(PADDING) for cell in cells] if is_padded else cells
                row = CsvRow(line, content, cells, whole.end(), True, cells)
            elif not is_padded and self._tidy_row.fullmatch(content):
                found = self._tidy_cell.findall(content + self.delimiter)
                cells = [bare or quoted.replace('""', '"') for quoted, bare in found]
                row = CsvRow(line, content, cells, whole.end(), True, cells)
            else:
                row = self._quoted_row(text, start, line)
                line = last_line(row)
            yield row
            start, line = row.end, line + 1

    def _quoted_row(self, text: str, start: int, line: int) -> CsvRow:
        written, is_sound, at = [], True, start
        while True:
            cell = self._cell.match(text, at)
            assert cell is not None
            quoted, after, bare = cell.groups()
            if quoted is None:
                is_sound &= not bare.lstrip(" ").startswith('"')
                written.append(bare.strip(PADDING))
            else:
                # Such a cell is likely to be the rows between two stray quotes.
                is_sound &= not (after.strip(PADDING) and ("\n" in quoted or "\r" in quoted))
                written.append(quoted.replace('""', '"') + after.rstrip(PADDING))
            at = cell.end()
            if not text.startswith(self.delimiter, at):
                end = at + 2 if text.startswith("\r\n", at) else min(at + 1, len(text))
                cells = [each.strip(PADDING) for each in written]
                return CsvRow(line, text[start:at], cells, end, is_sound, written)
            at += 1

    def after_last_row(self, data: bytes, stop: int | None = None) -> int:
        """Where the last whole row before `stop` ends, or 0. `data` begins with a row.

        A lone quote that follows text leaves no cell open, whether it closed one or was text itself.
        So there is seldom need to read from the start.
        """
        end = after_last_line(data, stop)
        last = data.rfind(b'"', 0, end)
        if last < 0 or (last and self._quote_after_text.match(data, last - 1)):
            return end
        quotes = (self._quote_after_text.search(data, max(0, last - back), end) for back in _LOOK_BACK_BYTES)
        quote = next(filter(None, quotes), None)
        rows = quote and self._rows_from_within.match(data, quote.end(), end)
        rows = rows or self._whole_rows.match(data, 0, end)
        return rows.end() if rows else 0


syntax_of = lru_cache(None)(CsvSyntax)

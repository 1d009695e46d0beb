"""Where the rows and cells of CSV text begin and end.

A quote opens a quoted cell only at the start of the cell, spaces aside. Anywhere else it is a character,
as in `5" disk`. The standard library's reader is no use here: its limit on a cell is shared with the host.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamcombine.connectors.files.blocks import after_last_line
from streamcombine.connectors.files.cells import PADDING

_QUOTE, _SPACE = b'" '
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_QUOTED = r'"((?:[^"]++|"")*+)"'


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    end: int  # where the next row begins
    is_sound: bool  # False if its quotes do not pair up


class Syntax:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self._separators = delimiter.encode() + b"\r\n"
        ends = re.escape(delimiter) + r"\r\n"
        self._cell = re.compile(rf" *+{_QUOTED}([^{ends}]*+)|([^{ends}]*+)")
        self._tidy_quotes = re.compile(
            rf'(?:[^"]*+(?:(?<![^{ends}])"(?:[^"]++|"")*+"(?![^{ends}])|(?<=[^{ends}])"))*+[^"]*+'.encode()
        )
        self._padded_quote = re.compile(rf'(?<![^{ends}]) +"'.encode())
        self._blank_row = re.compile(rf'(?<![^\r\n])[ \t"{re.escape(delimiter)}]++(?![^\r\n])'.encode())

    def rows(self, text: str, line: int) -> Iterator[Row]:
        """Every row, blank ones too, with its cells unquoted and trimmed."""
        start = 0
        while start < len(text):
            whole = _LINE.match(text, start)
            assert whole is not None
            if '"' in whole[1]:
                row = self._quoted_row(text, start, line)
                line += row.text.count("\n") or row.text.count("\r")
            else:
                cells = [cell.strip(PADDING) for cell in whole[1].split(self.delimiter)]
                row = Row(line, whole[1], cells, whole.end(), True)
            yield row
            start, line = row.end, line + 1

    def _quoted_row(self, text: str, start: int, line: int) -> Row:
        cells, is_sound, at = [], True, start
        while True:
            cell = self._cell.match(text, at)
            assert cell is not None
            quoted, after, bare = cell.groups()
            if quoted is None:
                is_sound &= not bare.lstrip(" ").startswith('"')
                cells.append(bare.strip(PADDING))
            else:
                # Such a cell is likely to be the rows between two stray quotes.
                is_sound &= not (after.strip(PADDING) and ("\n" in quoted or "\r" in quoted))
                cells.append((quoted.replace('""', '"') + after).strip(PADDING))
            at = cell.end()
            if not text.startswith(self.delimiter, at):
                end = at + 2 if text.startswith("\r\n", at) else min(at + 1, len(text))
                return Row(line, text[start:at], cells, end, is_sound)
            at += 1

    def after_last_row(self, data: bytes) -> int:
        end = after_last_line(data)
        while end and (opening := self.open_quote(data, end)) is not None:
            end = after_last_line(data, opening)
        return end

    def open_quote(self, data: bytes, stop: int) -> int | None:
        """Where the quoted cell that is still open at `stop` begins, if there is one.

        An even run of quotes changes nothing. After an odd run that is not at the start of a cell, no cell is
        open, whether it closed one or was plain text. So the search can go backward, and end at such a run.
        """
        last_opening, is_open = None, False
        while (last := data.rfind(b'"', 0, stop)) >= 0:
            stop = last
            while stop and data[stop - 1] == _QUOTE:
                stop -= 1
            if (last - stop) % 2:
                continue
            before = stop
            while before and data[before - 1] == _SPACE and self.delimiter != " ":
                before -= 1
            if before and data[before - 1] not in self._separators:
                break
            is_open = not is_open
            last_opening = stop if last_opening is None else last_opening
        return last_opening if is_open else None

    def has_padded_quote(self, data: bytes) -> bool:
        return b'"' in data and b' "' in data and self._padded_quote.search(data) is not None

    def has_tidy_quotes(self, data: bytes) -> bool:
        """Whether every quoted cell ends at its closing quote."""
        return b'"' not in data or self._tidy_quotes.fullmatch(data) is not None

    def has_row_of_empty_cells(self, data: bytes) -> bool:
        return self._blank_row.search(data) is not None

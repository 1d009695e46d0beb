"""Telling a title above the header from data, and a second header below it from a row."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from streamcombine.connectors.files.csv.header import (
    DELIMITERS,
    CsvHead,
    filled,
    is_labelled,
    shape,
    used_width,
)
from streamcombine.connectors.files.csv.syntax import CsvRow, CsvSyntax, last_line
from streamcombine.connectors.files.names import folded
from streamcombine.connectors.files.stored import label
from streamcombine.connectors.warn_once import Notice
from streamcombine.core.records import brief
from streamcombine.errors import ConnectorError

SPLIT_ADVICE = "put each table in a file of its own, below its header, and pass all the files"
_YEAR = re.compile(r"(19|20)\d\d")
_LONGEST_LIST_OF_FACTS = 10  # lines such as "Opening balance,100" in a row


def check_title(head: CsvHead, above: str, path: str, has_named_columns: bool) -> list[Notice]:
    """Reports the text `above` the header, or refuses the file if that may hold data."""
    title = [row for row in head.syntax.rows(above, 1) if filled(row)]
    if not title:
        return []
    # A file that was joined to this one may have another delimiter.
    readings = [title] + [
        [row for row in CsvSyntax(other).rows(above, 1) if filled(row)]
        for other in DELIMITERS
        if other != head.syntax.delimiter and other in above
    ]
    data = [row for rows in readings for row in _in_another_table(rows, head.header)]
    data += _like_the_rows_below(title, head)
    data += [row for row in title if not row.is_sound and last_line(row) > row.line]
    if data:
        row = min(data)
        raise ConnectorError(
            f"{label(path)}, line {row.line}: {brief(row.text)} looks like data, but is above the header "
            f"on line {head.header.line}; {SPLIT_ADVICE}. If it is a title, end its first cell with a colon"
        )
    if not has_named_columns and _header_is_a_row(title, head):
        raise ConnectorError(
            f"{label(path)}, line {head.header.line}: {brief(head.header.text)} looks like data, but no "
            "line above it names all its columns; give each column a name in the header"
        )
    lines = _line_ranges(title)
    text = f"skipped {lines} as a title ({brief(title[0].text)}); the header is on line {head.header.line}"
    return [Notice(label(path), f"title on {lines}", text)]


def _line_ranges(rows: list[CsvRow]) -> str:
    lines = [line for row in rows for line in range(row.line, last_line(row) + 1)]
    runs = [[line for _, line in run] for _, run in groupby(enumerate(lines), lambda at: at[1] - at[0])]
    ranges = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"lines {ranges}" if lines[1:] else f"line {ranges}"


def _has_figures(row: CsvRow) -> bool:
    return not {"number", "date"}.isdisjoint(shape(row))


def _in_another_table(title: list[CsvRow], header: CsvRow) -> Iterator[CsvRow]:
    """Rows with a header of their own, or too many of one shape to be notes."""
    names = {folded(cell) for cell in header.cells if cell}
    rows = [row for row in title if not is_labelled(row)]
    is_below_header = False
    for row in rows:
        if len(names.intersection(map(folded, row.cells))) > 1:
            is_below_header = True
        elif is_below_header and len(row.cells) > 1:
            yield row
    for width, run in groupby(rows, lambda row: used_width(row.cells)):
        first, *body = run
        if not body:
            continue
        is_regular = len({shape(row) for row in body}) == 1 and _has_figures(body[0])
        shares_name = any(cell and cell in header.cells for cell in first.cells)
        if _has_figures(first):
            if is_regular and len(body) >= (2 if width > 2 else _LONGEST_LIST_OF_FACTS):
                yield first
        elif width == 1:
            if len(body) > 1 and (shares_name or is_regular):
                yield body[0]
        elif len(body) > 1:
            if is_regular or shares_name or width > 2:
                yield body[0]
        # One row, with names of its own and a blank line below, describes the table.
        elif is_regular and (shares_name or (width > 2 and body[0].line + 1 == header.line)):
            yield body[0]


def _like_the_rows_below(title: list[CsvRow], head: CsvHead) -> list[CsvRow]:
    width = used_width(head.header.cells)
    shapes = set(map(shape, head.sample))
    firsts = {row.cells[0] for row in head.sample} - {""}
    rows = [row for row in title if not is_labelled(row) and filled(row) >= min(2, width)]
    known = [row for row in rows if row.cells[0] in firsts and (_has_figures(row) or shape(row) in shapes)]
    alike = [row for row in rows if used_width(row.cells) == width and (shape(row) in shapes or not shapes)]
    figures = list(filter(_has_figures, alike))
    # A lone "Year,2024" is a title if a blank line sets it apart. Rows of words need more evidence.
    touches_header = bool(alike) and last_line(alike[-1]) + 1 == head.header.line
    if len(figures) + touches_header > 1:
        return known + figures
    return known + (alike if touches_header and len(alike) > 1 and width > 1 else [])


def _header_is_a_row(title: list[CsvRow], head: CsvHead) -> bool:
    """With no names to look for, the first wide row is taken for the header, even below a short one."""
    header = head.header
    numbers = [cell for cell, kind in zip(header.cells, shape(header), strict=False) if kind == "number"]
    return (
        not all(map(_YEAR.fullmatch, numbers))
        and shape(header) in map(shape, head.sample)
        and any(filled(row) > 1 and not is_labelled(row) and not _has_figures(row) for row in title)
    )


class LaterHeaders:
    """Recognises the header of another file that was joined to this one. `watched` are the named columns."""

    def __init__(self, header: CsvRow, watched: Sequence[int], path: str) -> None:
        self._header, self._path = header, path
        self._names = [folded(cell) for cell in header.cells]
        words = [cell for cell, kind in zip(header.cells, shape(header), strict=False) if kind == "text"]
        self._words = set(map(folded, words))
        self.watched = watched
        # A header has one of these in a watched column, which is quick to look for.
        self.spellings = frozenset(
            mark + spelling
            for word in words
            for spelling in (word, word.lower(), word.upper(), word.title())
            for mark in ("", "\ufeff")
        )

    def is_header(self, row: CsvRow) -> bool:
        """Raises ConnectorError if the rows below it would be read from the wrong columns."""
        if row.text.removeprefix("\ufeff") == self._header.text and used_width(self._names) > 1:
            return True
        if not any(at < len(row.cells) and row.cells[at] in self.spellings for at in self.watched):
            return False
        names = [folded(cell.removeprefix("\ufeff")) for cell in row.cells]
        if not self._header.line:  # the names were given, so no other header is expected
            return names == self._names
        shared = self._words.intersection(names)
        if len(shared) < max(2, min(len(self._words), filled(row)) / 2) or (
            _has_figures(row) and not _has_figures(self._header)
        ):
            return False
        if len(names) >= used_width(self._names) and (
            any(names.index(name) != self._names.index(name) for name in shared)
            or any(names[at] != self._names[at] for at in self.watched)
        ):
            raise ConnectorError(
                f"{label(self._path)}, line {row.line}: {brief(row.text)} is a second header, with other "
                f"columns than the one on line {self._header.line}; {SPLIT_ADVICE}"
            )
        return True

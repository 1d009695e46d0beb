"""Finding the delimiter and the header among the first rows of a CSV file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from streamcombine.connectors.files import numerals, times
from streamcombine.connectors.files.csv.syntax import CsvRow, CsvSyntax, syntax_of
from streamcombine.connectors.files.names import folded

DELIMITERS = "\t;,|"  # A comma is the likeliest to be part of a cell, so it loses a tie to the first two.
HEADER_ROWS = 50
SAMPLE_ROWS = 250
_EXCEL_HINT = re.compile(r"sep=(.)[\r\n]")


class CsvHead(NamedTuple):
    """The first rows of a file, as one delimiter splits them."""

    syntax: CsvSyntax
    header: CsvRow
    sample: list[CsvRow]  # the first rows below the header that are not blank
    has_names: bool  # whether the header has all the names that were asked for


def used_width(texts: Sequence[str]) -> int:
    return max((at + 1 for at, cell in enumerate(texts) if cell), default=0)


def filled(row: CsvRow) -> int:
    return len(row.cells) - row.cells.count("")


def looks_like(cell: str) -> str:
    """One of "date", "number" and "text", or "" for an empty cell."""
    if times.DATE_LIKE.match(cell):
        return "date"
    return "number" if numerals.NUMBER_LIKE.fullmatch(numerals.split_currency(cell)[1]) else cell and "text"


def shape(row: CsvRow) -> tuple[str, ...]:
    return tuple(map(looks_like, row.cells[: used_width(row.cells)]))


def is_labelled(row: CsvRow) -> bool:
    """Whether it is a note such as "Exported:,2024-03-01" or "# by shop, in euros"."""
    first = row.cells[0]
    return first.endswith(":") or first.startswith("# ")


def _is_fact(row: CsvRow) -> bool:
    """Whether it is one label and its value, which no header is."""
    return filled(row) == 2 and row.cells[0].endswith(":") and not row.cells[1].endswith(":")


def _delimiters_to_try(text: str) -> list[str]:
    """The delimiters that occur in the text, and one that does not, since all of those split it alike."""
    absent = [each for each in DELIMITERS if each not in text]
    spare = "," if "," in absent else "".join(absent[:1])
    return [each for each in DELIMITERS if each not in absent or each == spare]


def _single_spaced(rows: Iterable[CsvRow]) -> Iterator[CsvRow]:
    """Any number of blank rows count as one, so that they cannot crowd out the sample."""
    was_filled = True
    for row in rows:
        if (is_filled := any(row.cells)) or was_filled:
            yield row
        was_filled = is_filled


def find_head(text: str, delimiter: str | None, names: Sequence[str]) -> CsvHead | None:
    """None if `text` has nothing but blank rows."""
    hint = _EXCEL_HINT.match(text)
    wanted = {folded(name) for name in names}
    choices = delimiter or (hint[1] if hint and hint[1] in DELIMITERS else _delimiters_to_try(text))
    in_first_line = set(choices).intersection(re.split(r"[\r\n]", text, maxsplit=1)[0])
    heads = {}
    for choice in sorted(choices, key=lambda choice: choice not in in_first_line):
        syntax = syntax_of(choice)
        rows = list(islice(_single_spaced(syntax.rows(text, 1)), 1 if hint else 0, SAMPLE_ROWS))
        if not any(map(filled, rows)):
            return None
        named = _row_with_names(rows, wanted)
        at = _first_wide_row(rows) if named is None else named
        sample = [row for row in rows[at + 1 :] if any(row.cells)]
        head = heads[choice] = CsvHead(syntax, rows[at], sample, named is not None or not wanted)
        is_even = {len(row.cells) for row in sample} <= {len(head.header.cells)}
        if in_first_line == {choice} and at == 0 and head.has_names and is_even:  # no other can fit as well
            return head
    return max(map(heads.__getitem__, choices), key=_merit)


def head_with_names(text: str, delimiter: str | None, names: Sequence[str]) -> CsvHead | None:
    """For a file with no header. The one that is made of `names` stands on line 0."""
    heads = []
    for choice in delimiter or _delimiters_to_try(text):
        syntax, header = syntax_of(choice), CsvRow(0, choice.join(names), list(names), 0, True, list(names))
        heads.append(
            CsvHead(syntax, header, list(islice(filter(filled, syntax.rows(text, 1)), SAMPLE_ROWS)), True)
        )

    def fit(head: CsvHead) -> tuple[int, int, bool]:
        widths = [(used_width(row.cells), len(row.cells)) for row in head.sample]
        fitting, split = (
            sum(used <= len(names) <= width for used, width in widths),
            sum(w > 1 for _, w in widths),
        )
        # With one name, the comma wins, so that rows with commas are reported as too wide.
        return (0, 0, head.syntax.delimiter == ",") if len(names) == 1 else (fitting, split, False)

    best = max(heads, key=fit)
    return best if best.sample else None


def _merit(head: CsvHead) -> tuple[bool, bool, int, bool]:
    width = len(head.header.cells)
    fitting = sum(len(row.cells) >= used_width(head.header.cells) for row in head.sample)
    is_table = width > 1 and 2 * fitting >= len(head.sample)
    # If nothing splits the header, the comma wins, so that rows with commas are reported as too wide.
    return head.has_names, is_table, filled(head.header), width == 1 and head.syntax.delimiter == ","


def _row_with_names(rows: list[CsvRow], wanted: set[str]) -> int | None:
    """The fullest row that has the names. A single name could be a value, so a row with it is passed over
    if a row of the same width stands above it.
    """
    found: list[int] = []
    widths_above: set[int] = set()
    for at, row in enumerate(rows[:HEADER_ROWS]):
        is_fuller = not found or filled(row) > filled(rows[found[-1]])
        has_names = is_fuller and wanted and wanted <= set(map(folded, row.cells))
        if has_names and (len(wanted) > 1 or len(row.cells) not in widths_above):
            found.append(at)
        if not filled(row):
            widths_above.clear()
        elif 2 * filled(row) > len(row.cells) and not _is_fact(row):
            widths_above.add(len(row.cells))
    return found[-1] if found else None


def _first_wide_row(rows: list[CsvRow]) -> int:
    """The first row as wide as the table. Titles and notes are narrower; a header may lack one name."""
    widths = Counter(used_width(row.cells) for row in rows if filled(row))
    usual = max(widths, key=lambda width: (widths[width], width))
    wide = (
        at
        for at, row in enumerate(rows)
        if used_width(row.cells) >= usual and filled(row) >= used_width(row.cells) - 1 and not _is_fact(row)
    )
    return next(wide, next(at for at, row in enumerate(rows) if filled(row)))

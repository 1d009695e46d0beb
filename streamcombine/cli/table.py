"""Rows as aligned text, for people."""

from collections.abc import Sequence
from datetime import datetime
from numbers import Number
from typing import Any

from streamcombine.cli.messages import printable
from streamcombine.cli.ranking import TableRow
from streamcombine.connectors.sinks.values import as_text

_DIGITS = 6
_GAP = "  "
_NARROWEST = 4


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}" if 10 ** (_DIGITS - 2) <= abs(value) < 1e15 else f"{value:.{_DIGITS}g}"
    return value.isoformat(" ") if isinstance(value, datetime) else printable(as_text(value))


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def _padded(cell: str, width: int, is_numeric: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if is_numeric else cell + padding


def _cut(cell: str, width: int) -> str:
    if _width(cell) <= width:
        return cell
    from rich.cells import set_cell_size

    return set_cell_size(cell, width - 1) + "\N{HORIZONTAL ELLIPSIS}"


class TextTable:
    """Its columns only ever widen, so that rows shown later stand under the earlier ones."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [printable(name) for name in names]
        self._widths = [0] * len(names)  # of the cells below the header
        self._is_numeric = [False] * len(names)
        self._is_text = [True] * len(names)  # a number or a time would mislead if it were cut

    def lines(self, rows: Sequence[TableRow], room: int | None = None) -> list[str]:
        """The header, then the rows. Text is cut to fit a terminal with `room` for so many characters."""
        texts = [[_cell(value) for value in row] for row in rows]
        for number, column in enumerate(zip(*texts, strict=True)):
            self._widths[number] = max(self._widths[number], *map(_width, column))
            self._is_numeric[number] |= any(isinstance(row[number], Number) for row in rows)
            self._is_text[number] &= not any(isinstance(row[number], Number | datetime) for row in rows)
        widths = self._fitted(room)
        padded = (
            map(_padded, map(_cut, cells, widths), widths, self._is_numeric)
            for cells in (self._names, *texts)
        )
        return [_GAP.join(cells).rstrip() for cells in padded]

    def _fitted(self, room: int | None) -> list[int]:
        """The widest columns give way first."""
        wanted = [max(width, _width(name)) for width, name in zip(self._widths, self._names, strict=True)]
        if room is None:
            return wanted
        least = [0 if is_text else width for width, is_text in zip(self._widths, self._is_text, strict=True)]
        for most in range(max(room, _NARROWEST), _NARROWEST - 1, -1):
            widths = [max(min(width, most), floor) for width, floor in zip(wanted, least, strict=True)]
            if sum(widths) + len(_GAP) * (len(widths) - 1) <= room:
                break
        return widths

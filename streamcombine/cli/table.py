"""Rows as aligned text, for people."""

from collections.abc import Sequence
from datetime import datetime
from numbers import Number
from typing import Any, TypeAlias

from streamcombine.cli.messages import printable
from streamcombine.connectors.sinks.values import as_text

TableRow: TypeAlias = tuple[Any, ...]

_DIGITS = 6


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


def _rank(value: Any) -> tuple[int, Any]:
    if isinstance(value, datetime):
        return 1, value.timestamp()
    return (0, value) if isinstance(value, int | float) and value == value else (2, _cell(value))


class TextTable:
    """Its columns only ever widen, so that rows shown later stand under the earlier ones."""

    def __init__(self, names: Sequence[str], order: Sequence[int] = ()) -> None:
        self._names = [printable(name) for name in names]
        self._order = order
        self._widths = [_width(name) for name in self._names]
        self._is_numeric = [False] * len(names)

    def sorted(self, rows: Sequence[TableRow]) -> list[TableRow]:
        return sorted(rows, key=lambda row: [_rank(row[column]) for column in self._order])

    def lines(self, rows: Sequence[TableRow]) -> list[str]:
        """The header, then the rows."""
        texts = [[_cell(value) for value in row] for row in rows]
        for number, column in enumerate(zip(*texts, strict=True)):
            self._widths[number] = max(self._widths[number], *map(_width, column))
            self._is_numeric[number] |= any(isinstance(row[number], Number) for row in rows)
        padded = (map(_padded, cells, self._widths, self._is_numeric) for cells in (self._names, *texts))
        return ["  ".join(cells).rstrip() for cells in padded]

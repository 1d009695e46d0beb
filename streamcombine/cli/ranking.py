"""--sort and --limit: the order of rows, and a sink that holds each window's rows until it has them all."""

import asyncio
import heapq
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import compress, groupby, repeat
from operator import ge, itemgetter, le, ne
from typing import Any, NamedTuple, TypeAlias, cast

from streamcombine.cli.messages import printable
from streamcombine.connectors.files.names import listed_names
from streamcombine.connectors.sinks.values import as_text
from streamcombine.core.instants import to_micros
from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Results, Sink
from streamcombine.wording import near_names

TableRow: TypeAlias = tuple[Any, ...]

_NUMERAL = re.compile(r"[-+]?[0-9]{1,100}(\.[0-9]{1,100})?([eE][-+]?[0-9]{1,3})?")
_HELD = "held for sorting"
_ROWS_PER_WRITE = 8192


def _rank(value: Any) -> tuple[int, Any, str]:
    """Numbers come first, also those that are text as a CSV key is; then times; then other text."""
    if isinstance(value, int | float | Decimal):
        return 0, value, ""
    if isinstance(value, str):
        return (0, Decimal(value), value) if _NUMERAL.fullmatch(value) else (2, 0, printable(value))
    return (1, to_micros(value), "") if isinstance(value, datetime) else (2, 0, as_text(value))


def _sort(rows: list[TableRow], column: int, is_descending: bool) -> list[TableRow]:
    """A missing value comes last either way."""
    present = [row for row in rows if row[column] is not None and row[column] == row[column]]
    missing = [row for row in rows if row[column] is None or row[column] != row[column]]
    are_numbers = {int, float}.issuperset(map(type, map(itemgetter(column), present)))
    present.sort(
        key=itemgetter(column) if are_numbers else lambda row: _rank(row[column]), reverse=is_descending
    )
    return present + missing


class Ranking(NamedTuple):
    order: list[tuple[int, bool]]  # columns, and whether each descends. The keys settle ties.
    limit: int | None
    window: int | None  # the column of its end, if rows are ranked within windows
    is_asked: bool

    @classmethod
    def of(
        cls, names: list[str], keys: int, is_by_window: bool, sorts: Sequence[str], limit: int | None
    ) -> "Ranking":
        if limit is not None and limit < 1:
            raise OptionError(f"--limit must be at least 1, not {limit}")
        order = [_sort_column(text, names) for text in sorts]
        ties = [*range(keys), *(at for at, name in enumerate(names) if name == "window_start")]
        window = keys + 1 if is_by_window else None
        return cls(order + [(at, False) for at in ties], limit, window, bool(sorts) or limit is not None)

    def window_end(self, row: TableRow) -> int:
        return END if self.window is None else to_micros(row[self.window])

    def by_window(self, rows: list[TableRow]) -> Iterator[list[TableRow]]:
        if self.window is None:
            return iter([rows] if rows else [])
        return (list(same) for _, same in groupby(sorted(rows, key=self.window_end), self.window_end))

    def ranked(self, rows: list[TableRow]) -> list[TableRow]:
        """Window by window."""
        return [row for same in self.by_window(rows) for row in self._within_window(same)]

    def _within_window(self, rows: list[TableRow]) -> list[TableRow]:
        if self.limit is not None and len(rows) > self.limit and self.order:
            rows = self._contenders(rows, self.limit)
        for column, is_descending in reversed(self.order):
            rows = _sort(rows, column, is_descending)
        return rows[: self.limit]

    def _contenders(self, rows: list[TableRow], limit: int) -> list[TableRow]:
        """Most of many rows can be passed over without being sorted."""
        column, is_descending = self.order[0]
        values = list(map(itemgetter(column), rows))
        if not {int, float}.issuperset(map(type, values)) or any(map(ne, values, values)):
            return rows
        last = (heapq.nlargest if is_descending else heapq.nsmallest)(limit, values)[-1]
        return list(compress(rows, map(ge if is_descending else le, values, repeat(last))))


def _sort_column(text: str, names: list[str]) -> tuple[int, bool]:
    name, _, direction = text.rpartition(":")
    if text in names or direction.lower() not in ("asc", "desc"):
        name, direction = text, "asc"
    if name not in names:
        raise OptionError(
            f"--sort takes COLUMN or COLUMN:desc, and the results have no column {name!r}; "
            f"their columns are {listed_names(names)}{near_names(name, names)}"
        )
    return names.index(name), direction.lower() == "desc"


def rows_of(results: Results) -> list[TableRow]:
    return list(zip(*results.columns().values(), strict=True))


class _RankedRows:
    """As much of Results as the command's sinks use."""

    final = True

    def __init__(self, names: Sequence[str], rows: list[TableRow]) -> None:
        self._names, self._rows = names, rows

    def __len__(self) -> int:
        return len(self._rows)

    def columns(self) -> dict[str, list[Any]]:
        return dict(zip(self._names, map(list, zip(*self._rows, strict=True)), strict=True))


async def write_rows(sink: Sink, names: Sequence[str], rows: list[TableRow]) -> None:
    for start in range(0, len(rows), _ROWS_PER_WRITE):
        await sink.write(cast(Results, _RankedRows(names, rows[start : start + _ROWS_PER_WRITE])))


class RankingSink:
    """The rows that it holds at a commit are part of its position, so resuming loses none."""

    def __init__(self, sink: Sink) -> None:
        self.ranking = Ranking([], None, None, is_asked=False)
        self.frontier: Callable[[], int] = lambda: BEGIN  # every window that ends by then has come whole
        self._sink, self._writing = sink, asyncio.Lock()
        self._names: Sequence[str] = ()
        self._held: list[TableRow] = []

    async def open(self, columns: Sequence[str], position: Any) -> None:
        self._names, self._held = columns, []
        if isinstance(position, dict) and _HELD in position:
            position, self._held = position["sink"], list(map(tuple, position[_HELD]))
        await self._sink.open(columns, position)

    async def write(self, results: Results) -> None:
        if not (self.ranking.is_asked or self._held):
            return await self._sink.write(results)
        self._held += rows_of(results)
        if self.ranking.limit is not None and len(self._held) > 2 * self.ranking.limit:
            self._held = self.ranking.ranked(self._held)
        await self.flush()

    async def flush(self) -> None:
        """Pass on the windows that are whole. Rows come in the order of their windows' ends."""
        async with self._writing:
            await self._flush()

    async def _flush(self) -> None:
        whole = bisect_right(self._held, self.frontier(), key=self.ranking.window_end)
        rows = self._held[:whole]
        del self._held[:whole]
        await write_rows(self._sink, self._names, self.ranking.ranked(rows))

    async def commit(self) -> Any:
        async with self._writing:
            await self._flush()
            position = await self._sink.commit()
            return {"sink": position, _HELD: list(self._held)} if self._held else position

    async def close(self) -> None:
        await self._sink.close()

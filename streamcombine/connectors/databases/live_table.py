"""A table with one row for each key and window, which results update: `upsert=True`.

A row is logged when it is added, and only by its key and the start of its window. A row that was there at a
position is left as it is on going back to that, since the state that the run resumes from will update it.
"""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import count
from typing import Any

from streamcombine.connectors.databases.dialect import ROW, STAGED, Cells, Dialect, listed, quoted
from streamcombine.connectors.databases.logged_table import END, FINAL, OWN_PREFIX, START, LoggedTable
from streamcombine.connectors.files.archives import ZSTD_MODULE
from streamcombine.connectors.sinks.storing import StoringSink
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.wording import log

# Written as a negation, so that the index of open sessions is used and not that of all the key's windows.
_IS_ABSORBED = (
    f"NOT t.{FINAL} AND NOT (t.{START} >= s.{END} OR t.{END} <= s.{START} OR t.{START} = s.{START})"
)


def _picked(cells: Sequence[list[Any]], rows: Sequence[int]) -> Cells:
    return [list(map(column.__getitem__, rows)) for column in cells]


def _new_index() -> str:
    """A random name, since an index keeps its own when its table is renamed to make way for a new one."""
    return OWN_PREFIX + os.urandom(8).hex()


class LiveTable(LoggedTable):
    _UPDATES = True

    def __init__(self, sink: StoringSink, dialect: Dialect, table: str, columns: list[str]) -> None:
        aggregation = sink.host.aggregation
        if aggregation and aggregation.flattens:
            raise OptionError(
                "upsert=True keeps one row for each key, and a join gives several; leave it out"
            )
        if FINAL in columns:
            raise OptionError(f"upsert=True adds a column {FINAL!r}, so give the results' own another name")
        super().__init__(sink, dialect, table, [*columns, FINAL])
        has_windows = START in columns and END in columns
        self._identity = [*self._keys, *[START] * has_windows]
        self._has_sessions = has_windows and aggregation is not None and aggregation.job.window.is_per_key()
        self._repeats_keys = aggregation is None or aggregation.job.window.counts_arrivals()
        sink.host.shows_open_state = True

    def open(self, position: Any) -> str | None:
        moved_to = super().open(position)
        self._check_index()
        return moved_to

    def _create_table(self) -> None:
        super()._create_table()
        table = quoted(self._table)
        if self._identity:
            self._execute(f"CREATE UNIQUE INDEX {_new_index()} ON {table} ({listed(self._identity)})")
        if self._has_sessions:
            columns = listed(self._keys or [END])
            self._execute(f"CREATE INDEX {_new_index()} ON {table} ({columns}) WHERE NOT {FINAL}")

    def _check_index(self) -> None:
        indexed = set(map(str.lower, filter(None, self._dialect.indexed(self._table))))
        if self._identity and indexed.isdisjoint(map(str.lower, self._identity)):
            log.warning(
                "each upsert has to read all of %s; give it an index: CREATE UNIQUE INDEX NAME ON %s (%s)",
                *(self._sink.name, quoted(self._table), listed(self._identity)),
            )

    def _store(self, columns: Mapping[str, list[Any]], size: int, is_final: bool) -> int:
        columns = {**columns, FINAL: [is_final] * size}
        dialect, table, names = self._dialect, quoted(self._table), list(columns)
        cells = list(map(list, dialect.cells(self._table, columns, self._keys)))
        identities = [cells[names.index(name)] for name in self._identity]
        # A count window may give a key several results at once, of which the last stands.
        rows = list(dict(zip(zip(*identities, strict=True), count())).values()) or [size - 1]
        if len(rows) < size and not self._repeats_keys:
            raise ConnectorError(
                f'two keys, such as 1 and "1", would share a row of {self._sink.name}; give the keys one type'
            )
        numbered = [list(map(str, range(size))), *cells]
        changes = ", ".join(
            f"{quoted(name)} = s.{quoted(name)}" for name in names if name not in self._identity
        )
        known: set[tuple[int]] = set()
        with self._staging(names):
            dialect.load(STAGED, [ROW, *names], dialect.pack(_picked(numbered, rows)))
            dialect.note_staged()
            keys = {name: columns[name] for name in self._keys}
            for same_key in dialect.matches(keys) if self._has_sessions else ():
                dialect.delete_joined(self._table, f"{same_key} AND {_IS_ABSORBED}")
            for same in dialect.matches({name: columns[name] for name in self._identity}):
                pairs = f"FROM {STAGED} AS s CROSS JOIN {table} AS t WHERE {same}"
                if found := self._execute(f"SELECT CAST(s.{ROW} AS integer) {pairs}").fetchall():
                    if len(set(found)) < len(found):
                        raise self._several_rows(self._identity)
                    self._execute(f"UPDATE {table} AS t SET {changes} FROM {STAGED} AS s WHERE {same}")
                    known.update(found)
        if added := sorted(set(rows).difference(*zip(*known, strict=True))):
            dialect.load(self._table, names, dialect.pack(_picked(cells, added)))
        # Only rows that are not final get absorbed. A resume may open a closed session again, so its final
        # row is logged too, to be taken back then.
        logged = rows if is_final and self._has_sessions else added
        if not logged:
            return self._writes
        packed = b"".join(dialect.pack(_picked(identities, logged)))
        return self._enter(self._identity, len(logged), [import_module(ZSTD_MODULE).compress(packed)])

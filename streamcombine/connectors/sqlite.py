"""The SQLite sink.

Each write is one transaction, which also enters its range of row ids and their checksum in a ledger.
Going back to a position deletes the later ranges, and only if they still hold what was written. So rows
that anyone else put in the table are never touched.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from streamcombine.connectors.blocking_sink import BlockingSink, check_replaceable, output_path
from streamcombine.connectors.cells import as_text, plain
from streamcombine.connectors.row_formats import converted
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Results, Sink

_LEDGER = "_streamcombine_writes"
_LOCK_PATIENCE_SECONDS = 30


def sqlite_sink(path: str | os.PathLike[str], table: str = "results") -> Sink:
    """Inserts each final result into `table`, which is created if it does not exist."""
    if not isinstance(table, str) or not table or table.lower() == _LEDGER:
        raise OptionError(f"table must be a name for the table of results, not {table!r:.80}")
    return _SqliteSink(output_path(path), table)


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _stored(value: Any) -> Any:
    """SQLite would turn NaN into NULL and has no wider integers, so those become text."""
    if isinstance(value, bytes) or (type(value) is float and value == value):
        return value
    value = plain(value)
    fits = isinstance(value, int) and -(1 << 63) <= value < 1 << 63
    return value if fits or value is None or isinstance(value, float) else as_text(value)


def _stored_column(values: list[Any]) -> Iterable[Any]:
    kinds = set(map(type, values))
    if kinds == {str} or (kinds == {int} and max(map(abs, values)) < 1 << 63):
        return values
    return converted(values, _stored)


class _SqliteSink(BlockingSink):
    def __init__(self, path: Path, table: str) -> None:
        super().__init__(f"table {table!r} of {path}")
        self._path = path
        self._table = table
        self._quoted_table = _quoted(table)
        self._held = ExitStack()

    def _open(self, columns: list[str], position: Any) -> None:
        check_replaceable(self._path)
        if position is not None and not self._path.exists():
            raise self._changed("was removed")
        database = sqlite3.connect(self._path, timeout=_LOCK_PATIENCE_SECONDS, isolation_level=None)
        self._database = self._held.enter_context(closing(database))
        self._status = self._path.stat()
        if not self._status.st_size:
            database.execute("PRAGMA journal_mode = WAL")  # readers then never hold up a write
        database.execute("PRAGMA synchronous = FULL")
        names, marks = ", ".join(map(_quoted, columns)), ", ".join("?" * len(columns))
        # OR ABORT overrides a table's ON CONFLICT REPLACE, which would delete rows that are not ours.
        self._insert = f"INSERT OR ABORT INTO {self._quoted_table} ({names}) VALUES ({marks})"
        with self._transaction():
            database.execute(
                f"CREATE TABLE IF NOT EXISTS {_LEDGER} (target COLLATE NOCASE, number, job, "
                "first_row, last_row, checksum, PRIMARY KEY (target, number))"
            )
            if position is None:
                # Columns without a type store '007' as text and 7 as a number.
                database.execute(f"CREATE TABLE IF NOT EXISTS {self._quoted_table} ({names})")
            self._check_columns(columns)
            self._go_back(position)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def _check_columns(self, columns: list[str]) -> None:
        listed = self._database.execute("SELECT name FROM pragma_table_info(?)", [self._table])
        present = [name.lower() for (name,) in listed]
        if not present:
            raise self._changed("was removed")
        if missing := [name for name in columns if name.lower() not in present]:
            raise ConnectorError(f"{self._name} lacks the columns {missing}; drop it, or pass another table=")
        self._row_id = next(alias for alias in ("_rowid_", "rowid", "oid") if alias not in present)
        try:
            self._last_row()
        except sqlite3.OperationalError as error:
            raise self._unnumbered() from error

    def _unnumbered(self) -> ConnectorError:
        return ConnectorError(
            f"{self._name} must number new rows itself: it cannot be a view or WITHOUT ROWID, "
            "or have a result column as its INTEGER PRIMARY KEY"
        )

    def _go_back(self, position: Any) -> None:
        match position:
            case None:
                self._undo_after(-1)
                self._job, self._writes = os.urandom(16).hex(), 0
                self._enter_in_ledger(0, 1, 0, 0)
            case {"job": str(job), "writes": int(writes)}:
                self._job, self._writes = job, writes
                self._check_ledger()
                self._undo_after(writes)
            case _:
                raise self._changed()

    def _check_ledger(self) -> None:
        entry = self._database.execute(
            f"SELECT job FROM {_LEDGER} WHERE target = ? AND number = ?", [self._table, self._writes]
        )
        if entry.fetchall() != [(self._job,)]:
            raise self._changed("was replaced, or taken over by another job,")

    def _undo_after(self, writes: int) -> None:
        later = f"FROM {_LEDGER} WHERE target = ? AND number > ?"
        entries = self._database.execute(
            f"SELECT first_row, last_row, checksum {later} ORDER BY number DESC", [self._table, writes]
        )
        for first, last, checksum in entries.fetchall():
            count, found = self._contents(first, last)
            if count and found != checksum:
                raise ConnectorError(
                    f"{self._name} has rows from an earlier run that were edited since, so they cannot be "
                    "taken back safely; drop the table, or pass another table="
                )
            self._database.execute(f"DELETE {self._between}", [first, last])
        self._database.execute(f"DELETE {later}", [self._table, writes])

    @property
    def _between(self) -> str:
        return f"FROM {self._quoted_table} WHERE {self._row_id} BETWEEN ? AND ?"

    def _contents(self, first: int, last: int) -> tuple[int, int]:
        """The count and checksum of a range of rows, as the table's own types have stored them."""
        query = f"SELECT * {self._between} ORDER BY {self._row_id}"
        rows = self._database.execute(query, [first, last]).fetchall()
        return len(rows), zlib.crc32(ascii(rows).encode())

    def _last_row(self) -> int:
        query = f"SELECT max({self._row_id}) FROM {self._quoted_table}"
        return self._database.execute(query).fetchone()[0] or 0

    def _enter_in_ledger(self, number: int, first: int, last: int, checksum: int) -> None:
        entry = [self._table, number, self._job, first, last, checksum]
        self._database.execute(f"INSERT INTO {_LEDGER} VALUES (?, ?, ?, ?, ?, ?)", entry)

    def _write(self, results: Results) -> None:
        rows = list(zip(*map(_stored_column, results.columns().values()), strict=True))
        with self._transaction():
            self._check_ledger()
            first = self._last_row() + 1
            self._database.executemany(self._insert, rows)
            last = self._last_row()
            count, checksum = self._contents(first, last)
            if count != len(rows):
                raise self._unnumbered()
            self._enter_in_ledger(self._writes + 1, first, last, checksum)
        self._writes += 1

    def _commit(self) -> Any:
        if not (self._path.exists() and os.path.samestat(self._status, self._path.stat())):
            raise self._changed()
        return {"job": self._job, "writes": self._writes}

    def _close(self) -> None:
        self._held.close()

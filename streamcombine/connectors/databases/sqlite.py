"""The SQLite sink.

Each write is one transaction, which also enters its rows in a ledger. Going back to a position deletes
the rows of the later entries, so rows that anyone else put in the table are never touched.
"""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import count
from typing import Any

from streamcombine.connectors.databases.sqlite_ledger import LEDGER, WriteLedger, quoted
from streamcombine.connectors.sinks.disk import DiskSink, FilePath, IfExists, report_move
from streamcombine.connectors.sinks.lines import converted
from streamcombine.connectors.sinks.values import as_text, plain, unwrapped
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Results, Sink
from streamcombine.runtime.output.delivery import opening_with_other_columns

_LOCK_WAIT_SECONDS = 30


def sqlite_sink(path: FilePath, table: str = "results", *, if_exists: IfExists | None = None) -> Sink:
    """Inserts each final result into a table. It never deletes a row that it did not write.

    Args:
        path: The database, which is created if it does not exist.
        table: The table, which is also created if need be.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.

    Returns:
        A sink, to pass as `sink=`.

    Example:
        >>> sink = sqlite_sink("usage.db")
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum(), sink=sink) as run:
        ...     await run.wait()
        >>> import contextlib, sqlite3
        >>> with contextlib.closing(sqlite3.connect("usage.db")) as database:
        ...     database.execute("SELECT * FROM results").fetchall()
        [('a', 3)]
    """
    if not isinstance(table, str) or not table or table.lower() == LEDGER:
        raise OptionError(f"table must be a name for the table of results, not {table!r:.80}")
    return _SqliteSink(path, table, if_exists)


def _stored(value: Any) -> Any:
    """SQLite would turn NaN into NULL and has no wider integers, so those become text."""
    if isinstance(value, bytes) or (type(value) is float and value == value):
        return value
    value = unwrapped(value)
    value = value if isinstance(value, bytes) else plain(value)
    fits = isinstance(value, int) and -(1 << 63) <= value < 1 << 63
    return value if fits or value is None or isinstance(value, float | bytes) else as_text(value)


def _stored_column(values: list[Any]) -> Iterable[Any]:
    kinds = set(map(type, values))
    if kinds == {str} or (kinds == {int} and max(map(abs, values)) < 1 << 63):
        return values
    return converted(values, _stored)


class _SqliteSink(DiskSink):
    def __init__(self, path: FilePath, table: str, if_exists: IfExists | None) -> None:
        super().__init__(path, if_exists)
        self.name = f"table {table!r} of {self.path}"
        self._table, self._quoted_table = table, quoted(table)

    def open_output(self, columns: list[str], position: Any) -> None:
        self.check_path()
        if position is not None and not self.path.exists():
            raise self.changed_error("was removed")
        database = sqlite3.connect(self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
        self._database = self.held.enter_context(closing(database))
        self._status = self.path.stat()
        database.execute("PRAGMA fullfsync = ON")  # on macOS, fsync leaves the data in the drive's cache
        if not self._status.st_size:
            database.execute("PRAGMA journal_mode = WAL")  # readers then never hold up a write
        database.execute("PRAGMA synchronous = FULL")
        names, marks = ", ".join(map(quoted, columns)), ", ".join("?" * len(columns))
        # OR ABORT overrides a table's ON CONFLICT REPLACE, which would delete rows that are not ours.
        self._insert = f"INSERT OR ABORT INTO {self._quoted_table} ({names}) VALUES ({marks})"
        with database:
            database.execute("BEGIN IMMEDIATE")
            if position is None:
                # Columns without a type store '007' as text and 7 as a number.
                database.execute(f"CREATE TABLE IF NOT EXISTS {self._quoted_table} ({names})")
            self._check_columns(columns)
            if position is not None:
                return self._resume(position)
            moved_to = self._start()
        if moved_to:
            report_move(self.name, f"table {moved_to!r}")

    def _check_columns(self, columns: list[str]) -> None:
        listed = self._database.execute("SELECT name FROM pragma_table_info(?)", [self._table])
        present = [name.lower() for (name,) in listed]
        if not present:
            raise self.changed_error("was removed")
        missing = [name for name in columns if name.lower() not in present]
        if opening_with_other_columns.get():
            for name in missing:
                self._database.execute(f"ALTER TABLE {self._quoted_table} ADD COLUMN {quoted(name)}")
                present.append(name.lower())
        elif missing:
            raise ConnectorError(
                f"{self.name} lacks the columns {missing}; add them with ALTER TABLE, or pass another table="
            )
        row_id = next(alias for alias in ("_rowid_", "rowid", "oid") if alias not in present)
        self._between = f"FROM {self._quoted_table} WHERE {row_id} >= ? AND {row_id} < ?"
        self._ledger = WriteLedger(self._database, self._table, row_id, self.name)
        try:
            self._ledger.last_row()
        except sqlite3.OperationalError as error:
            raise self._unnumbered() from error

    def _unnumbered(self) -> ConnectorError:
        return ConnectorError(
            f"{self.name} must number new rows itself: it cannot be a view or WITHOUT ROWID, "
            "or have a result column as its INTEGER PRIMARY KEY; pass another table="
        )

    def _start(self) -> str | None:
        """Gives the table that earlier rows were moved to, if any were."""
        treatment, moved_to = self.treatment(), None
        if treatment == "error" and self._database.execute(f"SELECT 1 FROM {self._quoted_table}").fetchone():
            raise self.exists_error("pass another table=")
        if treatment != "append":
            earlier = self._ledger.release_after(-1)
            if earlier and treatment == "move aside":
                moved_to = self._copy_to_new_table(earlier)
            self._delete(earlier)
        self._job, self._writes = os.urandom(16).hex(), self._ledger.last_number() + 1
        self._ledger.enter(self._writes, self._job, self._ledger.last_row())
        return moved_to

    def _copy_to_new_table(self, rows: list[range]) -> str:
        execute = self._database.execute
        names = execute(f"SELECT name FROM sqlite_master UNION SELECT target FROM {LEDGER}")
        used = {name.lower() for (name,) in names}
        table = next(name for number in count(1) if (name := f"{self._table}_{number}").lower() not in used)
        execute(f"CREATE TABLE {quoted(table)} AS SELECT * FROM {self._quoted_table} LIMIT 0")
        for ids in rows:
            execute(f"INSERT INTO {quoted(table)} SELECT * {self._between}", [ids.start, ids.stop])
        return table

    def _delete(self, rows: list[range]) -> None:
        self._database.executemany(f"DELETE {self._between}", [(ids.start, ids.stop) for ids in rows])

    def _resume(self, position: Any) -> None:
        match position:
            case {"job": str(job), "writes": int(writes)}:
                self._job, self._writes = job, writes
                self._check_ledger()
                self._delete(self._ledger.release_after(writes))
            case _:
                raise self.changed_error()

    def _check_ledger(self) -> None:
        ledger = self._ledger
        if not ledger.job_of(self._writes) == ledger.job_of(ledger.last_number()) == self._job:
            raise self.changed_error("was replaced, or taken over by another job,")

    def write_output(self, results: Results) -> None:
        rows = list(zip(*map(_stored_column, results.columns().values()), strict=True))
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._check_ledger()
            last = self._ledger.last_row()
            self._database.executemany(self._insert, rows)
            if self._ledger.enter(self._writes + 1, self._job, last) != len(rows):
                raise self._unnumbered()
        self._writes += 1

    def commit_output(self) -> Any:
        self.check_same_file(self._status)
        return {"job": self._job, "writes": self._writes}

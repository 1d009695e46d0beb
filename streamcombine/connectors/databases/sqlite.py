"""The SQLite sinks.

Each write is one transaction, which also enters its rows in a ledger; or with `upsert`, in the log of a
LiveTable. Going back to a position deletes the rows of the later entries, so rows that anyone else put in
the table are never touched.
"""

import os
import sqlite3
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import Any

from streamcombine.connectors.databases.dialect import quoted
from streamcombine.connectors.databases.live_table import LiveTable
from streamcombine.connectors.databases.logged_table import checked_table, log_name_of
from streamcombine.connectors.databases.sqlite_dialect import (
    SqliteDialect,
    insert_statement,
    row_id_beside,
    stored_column,
)
from streamcombine.connectors.databases.sqlite_ledger import LEDGER, WriteLedger
from streamcombine.connectors.options import check_bool
from streamcombine.connectors.sinks.disk import DiskSink, FilePath
from streamcombine.connectors.sinks.storing import IfExists, report_move
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Results, Sink

_LOCK_WAIT_SECONDS = 30


def sqlite_sink(
    path: FilePath, table: str = "results", *, upsert: bool = False, if_exists: IfExists | None = None
) -> Sink:
    """Inserts each final result into a table. It never deletes a row that it did not write.

    Args:
        path: The database, which is created if it does not exist.
        table: The table, which is also created if need be.
        upsert: Keeps one row for each key and window, which provisional results update too. A further
            column, `final`, says whether it will change no more.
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
    if checked_table(table).lower() == LEDGER:
        raise OptionError(f"table must be a name for the table of results, not {table!r}")
    check_bool("upsert", upsert)
    return (_SqliteUpserts if upsert else _SqliteInserts)(path, table, if_exists)


class _SqliteSink(DiskSink):
    def __init__(self, path: FilePath, table: str, if_exists: IfExists | None) -> None:
        super().__init__(path, if_exists)
        self.name = f"table {table!r} of {self.path}"
        self._table, self._quoted_table = table, quoted(table)

    @abstractmethod
    def _open_table(self, columns: list[str], position: Any) -> str | None:
        """Gives the table that earlier rows were moved to, if any were."""

    def open_output(self, columns: list[str], position: Any) -> None:
        self.check_path()
        if position is not None and not self.path.exists():
            raise self.changed_error("was removed")
        database = sqlite3.connect(self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
        self._database = self.held.enter_context(closing(database))
        self._dialect, self._status = SqliteDialect(database), self.path.stat()
        database.execute("PRAGMA fullfsync = ON")  # on macOS, fsync leaves the data in the drive's cache
        if not self._status.st_size:
            database.execute("PRAGMA journal_mode = WAL")  # readers then never hold up a write
        database.execute("PRAGMA synchronous = FULL")
        with self._transaction():
            if position is None:
                self._check_other_record()
            moved_to = self._open_table(columns, position)
        if moved_to:
            report_move(self.name, f"table {moved_to!r}")

    def _check_other_record(self) -> None:
        """Inserts and upserts each keep their own record of rows, and cannot take back the other's."""
        if self.writes_finals_only:
            record, entries, name = log_name_of(self._table), "WHERE count > 0", list[str]()
        else:
            record, entries, name = LEDGER, "WHERE target = ? AND first_row <= last_row", [self._table]
        entries = f"FROM {quoted(record)} {entries}"
        if (
            self._dialect.columns_of(record)
            and self._database.execute(f"SELECT 1 {entries}", name).fetchone()
        ):
            if self._dialect.columns_of(self._table):
                raise ConnectorError(
                    f"{self.name} was written with upsert={self.writes_finals_only}; keep that, drop the "
                    "table, or pass another table="
                )
            self._database.execute(f"DELETE {entries}", name)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield


class _SqliteUpserts(_SqliteSink):
    writes_finals_only = False

    def _open_table(self, columns: list[str], position: Any) -> str | None:
        self._logged = LiveTable(self, self._dialect, self._table, columns)
        return self._logged.open(position)

    def write_output(self, results: Results) -> None:
        with self._transaction():
            number = self._logged.write(results.columns(), results.final)
        self._logged.confirm(number)

    def commit_output(self) -> Any:
        self.check_same_file(self._status)
        return self._logged.position


class _SqliteInserts(_SqliteSink):
    def _open_table(self, columns: list[str], position: Any) -> str | None:
        self._insert = insert_statement(self._table, columns)
        if not self._dialect.columns_of(self._table):
            if position is not None:
                raise self.changed_error("was removed")
            self._dialect.create(self._table, columns)
        self._check_columns(columns)
        if position is None:
            return self._start()
        self._resume(position)
        return None

    def _check_columns(self, columns: list[str]) -> None:
        missing = self._dialect.lacking(self._table, columns)
        if self.host.has_other_columns:
            for name in missing:
                self._dialect.add_column(self._table, name)
        elif missing:
            raise ConnectorError(
                f"{self.name} lacks the columns {missing}; add them with ALTER TABLE, or pass another table="
            )
        row_id = row_id_beside(self._dialect.columns_of(self._table))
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
        rows = list(zip(*map(stored_column, results.columns().values()), strict=True))
        with self._transaction():
            self._check_ledger()
            last = self._ledger.last_row()
            self._database.executemany(self._insert, rows)
            if self._ledger.enter(self._writes + 1, self._job, last) != len(rows):
                raise self._unnumbered()
        self._writes += 1

    def commit_output(self) -> Any:
        self.check_same_file(self._status)
        return {"job": self._job, "writes": self._writes}

"""How values are stored in SQLite, and the SQL that a LoggedTable needs there."""

import sqlite3
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import msgpack

from streamcombine.connectors.databases.dialect import STAGED, Cells, listed, quoted
from streamcombine.connectors.sinks.lines import converted
from streamcombine.connectors.sinks.values import as_text, plain, unwrapped
from streamcombine.errors import ConnectorError


def _stored(value: Any) -> Any:
    """SQLite would turn NaN into NULL and has no wider integers, so those become text."""
    if isinstance(value, bytes) or (type(value) is float and value == value):
        return value
    value = unwrapped(value)
    value = value if isinstance(value, bytes) else plain(value)
    fits = isinstance(value, int) and -(1 << 63) <= value < 1 << 63
    return value if fits or value is None or isinstance(value, float | bytes) else as_text(value)


def stored_column(values: list[Any]) -> Iterable[Any]:
    kinds = set(map(type, values))
    if kinds in ({str}, {bool}) or (kinds == {int} and max(map(abs, values)) < 1 << 63):
        return values
    return converted(values, _stored)


def row_id_beside(columns: Sequence[str]) -> str:
    """A name for a row's number that no column has taken."""
    return next(alias for alias in ("_rowid_", "rowid", "oid") if alias not in map(str.lower, columns))


def insert_statement(table: str, names: Sequence[str]) -> str:
    """OR ABORT overrides a table's ON CONFLICT REPLACE, which would delete rows that are not ours."""
    return f"INSERT OR ABORT INTO {quoted(table)} ({listed(names)}) VALUES ({', '.join('?' * len(names))})"


class SqliteDialect:
    """`Dialect` documents the methods."""

    bytes_type = "blob"

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def execute(self, query: str, *parameters: Any) -> Any:
        return self._database.execute(query, parameters)

    def marks(self, count: int) -> str:
        return ", ".join("?" * count)

    def fitted(self, name: str, suffix: str = "") -> str:
        return name + suffix

    def columns_of(self, table: str) -> list[str]:
        return [name for (name,) in self.execute("SELECT name FROM pragma_table_info(?)", table)]

    def lacking(self, table: str, names: Sequence[str]) -> list[str]:
        present = set(map(str.lower, self.columns_of(table)))
        return [name for name in names if name.lower() not in present]

    def create(
        self, table: str, names: Sequence[str], keys: Sequence[str] = (), floats: Container[str] = ()
    ) -> None:
        """Columns without a type store '007' as text and 7 as a number."""
        self.execute(f"CREATE TABLE {quoted(table)} ({listed(names)})")

    def add_column(self, table: str, name: str) -> None:
        self.execute(f"ALTER TABLE {quoted(table)} ADD COLUMN {quoted(name)}")

    def indexed(self, table: str) -> list[str]:
        firsts = (
            "SELECT c.name FROM pragma_index_list(?) AS i, pragma_index_info(i.name) AS c WHERE seqno = 0"
        )
        query = f"{firsts} UNION SELECT name FROM pragma_table_info(?) WHERE pk = 1"
        return [name for (name,) in self.execute(query, table, table)]

    def check_writable(self, table: str, names: Sequence[str], updates: bool) -> None:
        try:
            self.execute(f"DELETE FROM {quoted(table)} WHERE {self._row_id(table)} IS NULL")
        except sqlite3.OperationalError as error:
            raise ConnectorError(
                f"the table {table!r} cannot be a view or WITHOUT ROWID ({error}); pass another table="
            ) from error

    def _row_id(self, table: str) -> str:
        return row_id_beside(self.columns_of(table))

    def cells(self, table: str, columns: Mapping[str, list[Any]], keys: Container[str]) -> Cells:
        return [stored_column(values) for values in columns.values()]

    def pack(self, cells: Cells) -> Iterable[bytes]:
        return [msgpack.packb(list(map(list, cells)))]

    def load(self, table: str, names: Sequence[str], packed: Iterable[bytes]) -> None:
        rows = zip(*msgpack.unpackb(b"".join(packed)), strict=True)
        self._database.executemany(insert_statement(table, names), rows)

    def note_staged(self) -> None:
        """The order of each join is fixed, so no statistics are needed."""

    def matches(self, columns: Iterable[str]) -> list[str]:
        return [" AND ".join(f"t.{name} IS s.{name}" for name in map(quoted, columns)) or "true"]

    def _joined(self, table: str, condition: str) -> str:
        row_id, pairs = self._row_id(table), f"{STAGED} AS s CROSS JOIN {quoted(table)} AS t"
        return f"{row_id} IN (SELECT t.{row_id} FROM {pairs} WHERE {condition})"

    def delete_joined(self, table: str, condition: str) -> None:
        self.execute(f"DELETE FROM {quoted(table)} WHERE {self._joined(table, condition)}")

    def staged_rows(self, table: str, names: Sequence[str], entries: str) -> str:
        """Only upserts are logged here, so no two rows have the same values."""
        return self._joined(table, *self.matches(names))

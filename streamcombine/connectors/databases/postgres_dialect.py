"""The SQL that a LoggedTable needs in PostgreSQL, on psycopg."""

from collections.abc import Container, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import islice, repeat
from operator import is_
from typing import Any, NamedTuple

from streamcombine.connectors.databases import postgres_values as values
from streamcombine.connectors.databases.dialect import STAGED, Cells, listed, quoted
from streamcombine.connectors.databases.logged_table import END, FINAL, START
from streamcombine.errors import ConnectorError

NAME_BYTES = 63  # the server cuts a longer name short, without an error
_PIECE_ROWS = 4096
# The comments of a column that the sink made, before and after its first value. Once a user changes the
# comment or the type, the sink leaves the column alone.
_GUESSED, _CHOSEN = "streamcombine guessed {}.", "streamcombine chose {}."
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod),
           CASE WHEN pg_has_role(relowner, 'USAGE') THEN col_description(attrelid, attnum) END,
           attnotnull AND NOT atthasdef AND attidentity = ''
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_INDEXED = """
    SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = to_regclass($1)
"""
_NOT_SUPPORTED = "0A000"


class _TableColumn(NamedTuple):
    type: str
    comment: str | None  # None unless the role may alter the table
    is_required: bool

    @property
    def is_guessed(self) -> bool:
        return self.comment == _GUESSED.format(self.type)

    @property
    def is_ours(self) -> bool:
        return self.is_guessed or self.comment == _CHOSEN.format(self.type)


class PostgresDialect:
    """`Dialect` documents the methods. `connection` is replaced when it is lost."""

    bytes_type = "bytea"
    connection: Any

    def __init__(self, name: str) -> None:
        self._name = name

    def execute(self, query: str, *parameters: Any) -> Any:
        return self.connection.execute(query, parameters or None)

    def marks(self, count: int) -> str:
        return ", ".join(f"${number + 1}" for number in range(count))

    def fitted(self, name: str, suffix: str = "") -> str:
        if len((name + suffix).encode()) > NAME_BYTES:
            suffix = f"_{sha256(name.encode()).hexdigest()[:8]}{suffix}"
            name = name.encode()[: NAME_BYTES - len(suffix)].decode(errors="ignore")
        return name + suffix

    # Tables and their columns

    def _described(self, table: str) -> dict[str, _TableColumn]:
        return {name: _TableColumn(*facts) for name, *facts in self.execute(_COLUMNS, quoted(table))}

    def columns_of(self, table: str) -> list[str]:
        return list(self._described(table))

    def lacking(self, table: str, names: Sequence[str]) -> list[str]:
        present = self._described(table)
        return [name for name in names if name not in present]

    def create(self, table: str, names: Sequence[str], keys: Sequence[str], floats: Container[str]) -> None:
        fixed = {START: values.INSTANT, END: values.INSTANT, FINAL: values.BOOLEAN}
        types = {name: fixed.get(name, values.DOUBLE if name in floats else values.BIGINT) for name in names}
        types |= dict.fromkeys(keys, values.TEXT)
        self.execute(f"CREATE TABLE {quoted(table)} ({', '.join(f'{quoted(n)} {types[n]}' for n in names)})")
        for name in names:
            self._comment(table, name, _GUESSED.format(types[name]))

    def add_column(self, table: str, name: str) -> None:
        self.execute(f"ALTER TABLE {quoted(table)} ADD COLUMN {quoted(name)} {values.BIGINT}")
        self._comment(table, name, _GUESSED.format(values.BIGINT))

    def _comment(self, table: str, name: str, text: str) -> None:
        self.execute(f"COMMENT ON COLUMN {quoted(table)}.{quoted(name)} IS '{text}'")

    def indexed(self, table: str) -> list[str]:
        return [name for (name,) in self.execute(_INDEXED, quoted(table))]

    def check_writable(self, table: str, names: Sequence[str], updates: bool) -> None:
        columns = self._described(table)
        if required := [name for name, column in columns.items() if column.is_required and name not in names]:
            raise ConnectorError(
                f"{self._name} has the columns {required}, which need a value that the results lack; "
                "give them a default, or pass another table="
            )
        rights = ["SELECT", "INSERT", "DELETE", *["UPDATE"] * updates]
        ask = "SELECT has_table_privilege($1, $2)"
        missing = [right for right in rights if not self.execute(ask, quoted(table), right).fetchone()[0]]
        if not self.execute("SELECT has_database_privilege(current_database(), 'TEMPORARY')").fetchone()[0]:
            missing.append("TEMPORARY (on the database)")
        if missing:
            raise ConnectorError(
                f"cannot write to {self._name}: permission denied; grant {', '.join(missing)} to "
                f"{self.connection.info.user!r}"
            )
        # A view, or a table with row-level security, refuses one of these.
        self.load(table, names, [])
        self.execute(f"SELECT ctid FROM {quoted(table)} LIMIT 0")

    # Rows

    def cells(self, table: str, columns: Mapping[str, list[Any]], keys: Container[str]) -> Cells:
        described, cells = self._described(table), []
        for name, given in columns.items():
            if name not in described:
                raise ConnectorError(f"{self._name} was removed, or has lost its column {name!r}")
            kinds, column = set(map(type, given)), described[name]
            column_type = column.type
            if column.is_ours and (column.is_guessed or name not in (START, END)):
                needed = values.type_of(given, kinds)
                is_among_integers = int in kinds or (column.type == values.BIGINT and not column.is_guessed)
                if name in keys and needed == values.DOUBLE and is_among_integers:
                    needed = values.NUMERIC  # as floats, two large keys could become one
                column_type = self._suited(table, name, column, needed) if needed else column_type
            cells.append(values.cells_of(given, kinds, column_type))
        return cells

    def _suited(self, table: str, name: str, column: _TableColumn, needed: str) -> str:
        """Change a column's type if it cannot hold values of the `needed` one. Gives the type that it has."""
        wanted = needed if needed == column.type else values.widened(column.type, needed)
        old = f"{quoted(name)}::{wanted}"
        if wanted != needed and (column.is_guessed or wanted is None):
            any_value = f"SELECT 1 FROM {quoted(table)} WHERE {quoted(name)} IS NOT NULL LIMIT 1"
            if not self.execute(any_value).fetchall():
                wanted, old = needed, "NULL"
        if wanted is None:
            raise ConnectorError(
                f"the column {name!r} of {self._name} holds {column.type}, and the results now have "
                f"{needed}; give them one type, or make the column text"
            )
        if wanted != column.type:
            self._retype(f"ALTER TABLE {quoted(table)} ALTER COLUMN {quoted(name)} TYPE {wanted} USING {old}")
        if wanted != column.type or column.is_guessed:
            self._comment(table, name, _CHOSEN.format(wanted))
        return wanted

    def _retype(self, statement: str) -> None:
        try:
            self.execute(statement)
        except Exception as error:
            if getattr(error, "sqlstate", None) != _NOT_SUPPORTED:
                raise
            raise ConnectorError(
                f"the results need another type in {self._name}, which a view or a rule prevents; "
                f"drop that, run {statement}, and create it again"
            ) from error

    def pack(self, cells: Cells) -> Iterable[bytes]:
        lines = map("\t".join, zip(*cells, strict=True))
        while piece := list(islice(lines, _PIECE_ROWS)):
            yield "\n".join([*piece, ""]).encode()

    def load(self, table: str, names: Sequence[str], packed: Iterable[bytes]) -> None:
        with self.connection.cursor().copy(f"COPY {quoted(table)} ({listed(names)}) FROM STDIN") as copy:
            for piece in packed:
                copy.write(piece)

    def note_staged(self) -> None:
        self.execute(f"ANALYZE {STAGED}")

    def matches(self, columns: Mapping[str, list[Any]]) -> list[str]:
        """One for each pattern of nulls among the rows, since IS NOT DISTINCT FROM can use no index."""
        patterns = set(zip(*(map(is_, given, repeat(None)) for given in columns.values()), strict=True))
        return [
            " AND ".join(
                f"t.{name} IS NULL AND s.{name} IS NULL" if is_null else f"t.{name} = s.{name}"
                for name, is_null in zip(map(quoted, columns), pattern, strict=True)
            )
            for pattern in patterns
        ] or ["true"]

    def delete_joined(self, table: str, condition: str) -> None:
        self.execute(f"DELETE FROM {quoted(table)} AS t USING {STAGED} AS s WHERE {condition}")

    def staged_rows(self, table: str, names: Sequence[str], entries: str) -> str:
        """Rows are compared as text, which every type has and in which nulls are equal. Among equal rows,
        those come first that one of the entries' transactions made.
        """
        is_recent = f"t.{START} >= (SELECT min({START}) FROM {STAGED})" if START in names else "true"
        is_ours = f"t.xmin::text IN (SELECT xmin::text {entries})"
        return f"""(tableoid, ctid) IN (
            SELECT part, place FROM (
                SELECT t.tableoid AS part, t.ctid AS place, s.times,
                       row_number() OVER (PARTITION BY s.line ORDER BY {is_ours} DESC, t.ctid DESC) AS nth
                FROM {quoted(table)} AS t
                JOIN (SELECT ROW({listed(names)})::text AS line, count(*) AS times FROM {STAGED} GROUP BY 1)
                  AS s ON ROW({listed(names, "t.")})::text = s.line
                WHERE {is_recent}
            ) AS equals WHERE nth <= times
        )"""

"""A table of results, beside a log of the rows that the sink added to it.

Each write is one transaction, which also enters its new rows in the log under the next number. A position is
such a number, and going back to it deletes, for each row logged later, one row with the same values. Unlike
row ids, values survive a dump or a rewrite of the table.

With `upsert`, a row is logged when it is added, and only by its key and the start of its window. A row
that was there at a position is left as it is, since the state that the run resumes from will update it.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from typing import Any

from streamcombine.connectors.databases.dialect import ROW, STAGED, Cells, Dialect, listed, quoted
from streamcombine.connectors.files.archives import ZSTD_MODULE
from streamcombine.connectors.sinks.storing import StoringSink
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.plan.result_types import float_outputs
from streamcombine.wording import log

FINAL, START, END = "final", "window_start", "window_end"
_OWN_PREFIX = "_streamcombine_"
# Written as a negation, so that the index of open sessions is used and not that of all the key's windows.
_IS_ABSORBED = (
    f"NOT t.{FINAL} AND NOT (t.{START} >= s.{END} OR t.{END} <= s.{START} OR t.{START} = s.{START})"
)


def log_name_of(table: str) -> str:
    return f"{_OWN_PREFIX}of_{table}"


def checked_table(table: str) -> str:
    if not isinstance(table, str) or not table or "\0" in table:
        raise OptionError(f"table must be a name for the table of results, not {table!r:.80}")
    return table


def _compressing(pieces: Iterable[bytes], compressed: list[bytes]) -> Iterator[bytes]:
    """Passes each piece on before compressing it, so that a server works meanwhile."""
    compressor = import_module(ZSTD_MODULE).ZstdCompressor(level=1)
    for piece in pieces:
        yield piece
        compressed.append(compressor.compress(piece))
    compressed.append(compressor.flush())


def _picked(cells: Sequence[list[Any]], rows: Sequence[int]) -> Cells:
    return [list(map(column.__getitem__, rows)) for column in cells]


class LoggedTable:
    """Every method needs a transaction that no other writer of this table can overlap."""

    def __init__(self, sink: StoringSink, dialect: Dialect, table: str, columns: list[str], upsert: bool):
        self._sink, self._dialect, self._execute = sink, dialect, dialect.execute
        self._table, self._upsert = table, upsert
        self._log_name = dialect.fitted(log_name_of(table))
        self._log, self._names = quoted(self._log_name), [*columns, *[FINAL] * upsert]
        aggregation, self._keys = sink.host.aggregation, sink.host.key_columns(columns)
        has_windows, window = (
            START in columns and END in columns,
            aggregation.job.window if aggregation else None,
        )
        self._has_sessions = has_windows and bool(window and window.is_per_key())
        self._repeats_keys = window is None or window.counts_arrivals()
        self._floats = float_outputs(aggregation) if aggregation else set()
        sink.host.shows_open_state |= upsert
        self._identity = [*self._keys, *[START] * has_windows]
        self._job, self._writes = "", 0
        if upsert and aggregation and aggregation.flattens:
            raise OptionError(
                "upsert=True keeps one row for each key, and a join gives several; leave it out"
            )
        if upsert and FINAL in columns:
            raise OptionError(f"upsert=True adds a column {FINAL!r}, so give the results' own another name")

    @property
    def position(self) -> dict[str, Any]:
        return {"job": self._job, "upserts" if self._upsert else "inserts": self._writes}

    # Opening

    def open(self, position: Any) -> str | None:
        """Gives the table that earlier rows were moved to, if any were."""
        has_table, has_log = (bool(self._dialect.columns_of(name)) for name in (self._table, self._log_name))
        if position is not None and not (has_table and has_log):
            raise self._sink.changed_error(f"has lost its log, {self._log}," if has_table else "was removed")
        if has_table:
            self._check_columns()
        else:
            self._create_table()
        self._dialect.check_writable(self._table, self._names, self._upsert)
        if self._upsert:
            self._check_index()
        if not has_log:
            self._execute(
                f"CREATE TABLE {self._log} (number bigint PRIMARY KEY, job text NOT NULL, "
                f"names text NOT NULL, count bigint NOT NULL, packed {self._dialect.bytes_type} NOT NULL)"
            )
        if position is not None:
            self._resume(position)
            return None
        if not self._rows_up_to(1):  # those that the log knows are gone, and new ones may get other types
            self._execute(f"DELETE FROM {self._log}")
        return self._start()

    def _create_table(self) -> None:
        self._dialect.create(self._table, self._names, self._keys, self._floats)
        table = quoted(self._table)
        if self._upsert and self._identity:
            self._execute(f"CREATE UNIQUE INDEX {self._new_index()} ON {table} ({listed(self._identity)})")
        if self._upsert and self._has_sessions:
            columns = listed(self._keys or [END])
            self._execute(f"CREATE INDEX {self._new_index()} ON {table} ({columns}) WHERE NOT {FINAL}")

    @staticmethod
    def _new_index() -> str:
        """A random name, since an index keeps its own when its table is renamed to make way for this one."""
        return _OWN_PREFIX + os.urandom(8).hex()

    def _check_columns(self) -> None:
        missing = self._dialect.lacking(self._table, self._names)
        if self._sink.host.has_other_columns:
            for name in missing:
                self._dialect.add_column(self._table, name)
        elif missing:
            raise ConnectorError(
                f"{self._sink.name} lacks the columns {missing}; it has "
                f"{self._dialect.columns_of(self._table)!r:.300}. Add them, or pass another table="
            )

    def _check_index(self) -> None:
        indexed = set(map(str.lower, filter(None, self._dialect.indexed(self._table))))
        if self._identity and indexed.isdisjoint(map(str.lower, self._identity)):
            log.warning(
                "each upsert has to read all of %s; give it an index: CREATE UNIQUE INDEX NAME ON %s (%s)",
                *(self._sink.name, quoted(self._table), listed(self._identity)),
            )

    def _rows_up_to(self, limit: int) -> int:
        return len(self._execute(f"SELECT 1 FROM {quoted(self._table)} LIMIT {limit}").fetchall())

    def _several_rows(self) -> ConnectorError:
        return ConnectorError(
            f"{self._sink.name} has several rows with the same {listed(self._identity) or 'empty key'}, so "
            "upsert=True cannot tell which is its own; pass another table="
        )

    def _start(self) -> str | None:
        treatment, moved_to = self._sink.treatment(), None
        if treatment == "error" and self._rows_up_to(1):
            raise self._sink.exists_error("pass another table=")
        if treatment == "move aside":
            names = (self._dialect.fitted(self._table, f"_{number}") for number in count(1))
            moved_to = next(name for name in names if not self._dialect.columns_of(name))
        if treatment != "append" and not self._take_back(-1, moved_to):
            moved_to = None
        self._job, self._writes = os.urandom(16).hex(), self._last_entry()[0]
        self._writes = self._enter([], 0, [])
        return moved_to

    def _resume(self, position: Any) -> None:
        if not isinstance(position, dict) or position.keys() != self.position.keys():
            raise ConnectorError(
                f"this job has so far written to another kind of sink than {self._sink.name}, or with "
                "another upsert=; keep that as it was, or start afresh with a new checkpoint directory"
            )
        self._job, self._writes = position["job"], position["upserts" if self._upsert else "inserts"]
        self._check_job()
        later = f"SELECT sum(count) FROM {self._log} WHERE number > {self._writes:d}"
        written = self._execute(later).fetchone()[0] or 0
        if (lost := written - self._take_back(self._writes, None)) and not self._upsert:
            log.warning(
                "%d rows that were written to %s after the checkpoint have been deleted or edited; edited "
                "ones stay there, beside the same results of this run",
                lost,
                self._sink.name,
            )

    # The log

    def _last_entry(self) -> tuple[int, str | None]:
        query = f"SELECT number, job FROM {self._log} ORDER BY number DESC LIMIT 1"
        return self._execute(query).fetchone() or (0, None)

    def _check_job(self) -> int:
        """Gives the number of the last entry."""
        number, job = self._last_entry()
        if job != self._job:
            raise self._sink.changed_error("was replaced, or taken over by another job,")
        if number < self._writes:
            raise self._sink.changed_error("has lost rows, as when a database goes back to a backup,")
        return number

    def _enter(self, names: Sequence[str], rows: int, compressed: list[bytes]) -> int:
        entry = self._writes + 1, self._job, json.dumps(names), rows, b"".join(compressed)
        self._execute(f"INSERT INTO {self._log} VALUES ({self._dialect.marks(len(entry))})", *entry)
        return entry[0]

    @contextmanager
    def _staging(self, names: Sequence[str]) -> Iterator[None]:
        columns = ", ".join([f"0 AS {ROW}", *map(quoted, names)])
        self._execute(
            f"CREATE TEMPORARY TABLE {STAGED} AS SELECT {columns} FROM {quoted(self._table)} LIMIT 0"
        )
        yield
        self._execute(f"DROP TABLE {STAGED}")

    def _take_back(self, after: int, move_to: str | None) -> int:
        """Remove the entries after this number, and their rows. Gives how many of those there still were."""
        later, table, taken = f"FROM {self._log} WHERE number > {after:d}", quoted(self._table), 0
        numbers_by_names: dict[str, list[int]] = {}
        for number, names in self._execute(f"SELECT number, names {later} AND count > 0").fetchall():
            numbers_by_names.setdefault(names, []).append(number)
        for names, numbers in numbers_by_names.items():
            if self._dialect.lacking(self._table, names := json.loads(names)):
                continue  # without a column that was dropped, they cannot be told from others' rows
            if not names and self._rows_up_to(2) > 1:
                raise self._several_rows()
            with self._staging(names):
                for number in numbers if names else ():
                    query = f"SELECT packed FROM {self._log} WHERE number = {number:d}"
                    packed = import_module(ZSTD_MODULE).decompress(self._execute(query).fetchone()[0])
                    self._dialect.load(STAGED, names, [packed])
                self._dialect.note_staged()
                picks = self._dialect.staged_rows(self._table, names, later) if names else "true"
                rows = f"FROM {table} WHERE {picks}"
                if move_to and self._execute(f"SELECT 1 {rows} LIMIT 1").fetchall():
                    self._execute(
                        f"CREATE TABLE IF NOT EXISTS {quoted(move_to)} AS SELECT * FROM {table} LIMIT 0"
                    )
                    self._execute(f"INSERT INTO {quoted(move_to)} SELECT * {rows}")
                taken += self._execute(f"DELETE {rows}").rowcount
        self._execute(f"DELETE {later}")
        return taken

    # Writing

    def write(self, columns: Mapping[str, list[Any]], is_final: bool, is_repeat: bool = False) -> int:
        """Gives the number to `confirm` once the transaction is committed.

        `is_repeat`: an earlier try at these rows may have been committed, though no answer came.
        """
        last = self._check_job()
        if last == self._writes + 1 and is_repeat:
            return last
        if last != self._writes:
            raise self._sink.changed_error("was written to by a second run of the same job")
        size = len(next(iter(columns.values())))
        if self._upsert:
            return self._merge({**columns, FINAL: [is_final] * size}, size, is_final)
        packed, compressed = (
            self._dialect.pack(self._dialect.cells(self._table, columns, self._keys)),
            list[bytes](),
        )
        self._dialect.load(self._table, list(columns), _compressing(packed, compressed))
        return self._enter(list(columns), size, compressed)

    def confirm(self, number: int) -> None:
        self._writes = number

    def _merge(self, columns: Mapping[str, list[Any]], size: int, is_final: bool) -> int:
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
                        raise self._several_rows()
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

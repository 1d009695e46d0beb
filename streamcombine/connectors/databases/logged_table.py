"""A table of results, beside a log of the rows that the sink added to it.

Each write is one transaction, which also enters its new rows in the log under the next number. A position is
such a number, and going back to it deletes, for each row logged later, one row with the same values. Unlike
row ids, values survive a dump or a rewrite of the table.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from typing import Any

from streamcombine.connectors.databases.dialect import ROW, STAGED, Dialect, listed, quoted
from streamcombine.connectors.files.archives import ZSTD_MODULE
from streamcombine.connectors.sinks.storing import StoringSink
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.plan.result_types import float_outputs
from streamcombine.wording import log

FINAL, START, END = "final", "window_start", "window_end"
OWN_PREFIX = "_streamcombine_"


def log_name_of(table: str) -> str:
    return f"{OWN_PREFIX}of_{table}"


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


class LoggedTable:
    """Every method needs a transaction that no other writer of this table can overlap."""

    _UPDATES = False

    def __init__(self, sink: StoringSink, dialect: Dialect, table: str, columns: list[str]) -> None:
        self._sink, self._dialect, self._execute = sink, dialect, dialect.execute
        self._table, self._names, self._keys = table, columns, sink.host.key_columns(columns)
        self._log_name = dialect.fitted(log_name_of(table))
        self._log = quoted(self._log_name)
        self._floats = float_outputs(sink.host.aggregation) if sink.host.aggregation else set()
        self._job, self._writes = "", 0

    @property
    def position(self) -> dict[str, Any]:
        return {"job": self._job, "upserts" if self._UPDATES else "inserts": self._writes}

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
        self._dialect.check_writable(self._table, self._names, self._UPDATES)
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

    def _rows_up_to(self, limit: int) -> int:
        return len(self._execute(f"SELECT 1 FROM {quoted(self._table)} LIMIT {limit}").fetchall())

    def _several_rows(self, names: Sequence[str]) -> ConnectorError:
        return ConnectorError(
            f"{self._sink.name} has several rows with the same {listed(names) or 'empty key'}, so "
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
        self._job, self._writes = position["job"], position["upserts" if self._UPDATES else "inserts"]
        self._check_job()
        later = f"SELECT sum(count) FROM {self._log} WHERE number > {self._writes:d}"
        written = self._execute(later).fetchone()[0] or 0
        if (lost := written - self._take_back(self._writes, None)) and not self._UPDATES:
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
            if not names and self._rows_up_to(2) > 1:  # a total with no key is known only by being alone
                raise self._several_rows(names)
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
        return self._store(columns, len(next(iter(columns.values()))), is_final)

    def _store(self, columns: Mapping[str, list[Any]], size: int, is_final: bool) -> int:
        compressed: list[bytes] = []
        packed = self._dialect.pack(self._dialect.cells(self._table, columns, self._keys))
        self._dialect.load(self._table, list(columns), _compressing(packed, compressed))
        return self._enter(list(columns), size, compressed)

    def confirm(self, number: int) -> None:
        self._writes = number

"""Which rows of a SQLite table the sink wrote.

The ledger has an entry for each write: its range of row ids, and a digest of each row. Row ids are only a
hint, since VACUUM and a restored dump close the gaps between them. Both keep the rows in order, so a row
that has moved is found by its digest, at a lower id.
"""

import sqlite3
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from typing import Any

from streamcombine.connectors.databases.dialect import quoted
from streamcombine.connectors.databases.row_checksums import ChecksumSearch
from streamcombine.errors import ConnectorError
from streamcombine.wording import log

LEDGER = "_streamcombine_writes"
# An entry's `checksum` is this head, the schema's version and the number of columns, then the digests.
# Earlier versions wrote an integer there, the CRC-32 of all the rows of the write.
_HEAD = struct.Struct("<qI")
_DIGEST_BYTES = 12


_hash = partial(blake2b, digest_size=_DIGEST_BYTES)


def _digests(*rows: tuple[Any, ...]) -> bytes:
    return b"".join(map(blake2b.digest, map(_hash, map(str.encode, map(ascii, rows)))))


@dataclass
class _Write:
    ids: range  # as they were when it was written
    checksum: bytes | int
    width: int  # columns that were added later are no part of a digest
    may_have_moved: bool
    found: list[int | None]  # the present id of each row

    def digest(self, index: int) -> bytes:
        assert isinstance(self.checksum, bytes)
        start = _HEAD.size + index * _DIGEST_BYTES
        return self.checksum[start : start + _DIGEST_BYTES]


class WriteLedger:
    """The entries of one table. Every method needs an open transaction."""

    def __init__(self, database: sqlite3.Connection, table: str, row_id: str, name: str) -> None:
        self._execute = database.execute
        self._table, self._row_id, self._name = table, row_id, name
        self._execute(
            f"CREATE TABLE IF NOT EXISTS {LEDGER} (target COLLATE NOCASE, number, job, "
            "first_row, last_row, checksum, PRIMARY KEY (target, number))"
        )

    def _value(self, query: str, *parameters: Any) -> Any:
        row = self._execute(query, parameters).fetchone()
        return row and row[0]

    def last_row(self) -> int:
        return self._value(f"SELECT max({self._row_id}) FROM {quoted(self._table)}") or 0

    def last_number(self) -> int:
        return self._value(f"SELECT max(number) FROM {LEDGER} WHERE target = ?", self._table) or 0

    def job_of(self, number: int) -> Any:
        return self._value(f"SELECT job FROM {LEDGER} WHERE target = ? AND number = ?", self._table, number)

    def _rows(self, first: int, last: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        query = f"SELECT {self._row_id}, * FROM {quoted(self._table)} WHERE {self._row_id} BETWEEN ? AND ?"
        return ((row[0], row[1:]) for row in self._execute(f"{query} ORDER BY 1", [first, last]))

    def enter(self, number: int, job: str, above: int) -> int:
        """Note the rows with ids over `above`, as the table's own types have stored them.

        Gives their count, or 0 if their ids are not consecutive.
        """
        added = f"FROM {quoted(self._table)} WHERE {self._row_id} > ?"
        rows = self._execute(f"SELECT * {added} ORDER BY {self._row_id}", [above]).fetchall()
        first = self._value(f"SELECT min({self._row_id}) {added}", above)  # AUTOINCREMENT may skip ids
        ids = range(first, self.last_row() + 1) if rows else range(1, 1)
        head = _HEAD.pack(self._value("PRAGMA schema_version"), len(rows[0]) if rows else 0)
        # To tell later whether rows may have moved: VACUUM changes the schema's version, and restoring
        # a dump makes the entry's negative id positive.
        entry_id = min(self._value(f"SELECT min(rowid) FROM {LEDGER}") or 0, 0) - 1
        columns = "rowid, target, number, job, first_row, last_row, checksum"
        entry = entry_id, self._table, number, job, ids.start, ids.stop - 1, head + _digests(*rows)
        self._execute(f"INSERT INTO {LEDGER} ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", entry)
        return len(rows) if len(rows) == len(ids) else 0

    def release_after(self, number: int) -> list[range]:
        """Remove the entries after `number`, and give the ids that their rows have now, in order."""
        later = f"FROM {LEDGER} WHERE target = ? AND number > ?"
        columns = "rowid, first_row, last_row, checksum"
        query = f"SELECT {columns} {later} AND first_row <= last_row ORDER BY number"
        writes, version = [], self._value("PRAGMA schema_version")
        for entry_id, first, last, checksum in self._execute(query, [self._table, number]):
            written_at, width = _HEAD.unpack_from(checksum) if isinstance(checksum, bytes) else (None, 0)
            ids, may_have_moved = range(first, last + 1), entry_id > 0 or written_at != version
            writes.append(_Write(ids, checksum, width, may_have_moved, [None] * len(ids)))
        taken: set[int] = set()
        for write in reversed(writes):
            self._find_in_place(write, taken)
        moved = [write for write in reversed(writes) if write.may_have_moved and None in write.found]
        self._find_by_digest([write for write in moved if isinstance(write.checksum, bytes)], taken)
        self._find_by_checksum([write for write in moved if isinstance(write.checksum, int)], taken)
        if any(None in write.found for write in writes):
            self._check_missing(writes, taken)
        self._execute(f"DELETE {later}", [self._table, number])
        return _ranges(sorted(taken))

    def _find_in_place(self, write: _Write, taken: set[int]) -> None:
        rows = {at: row for at, row in self._rows(write.ids[0], write.ids[-1]) if at not in taken}
        if isinstance(write.checksum, bytes):
            start = write.ids.start
            ids = [at for at, row in rows.items() if _digests(row[: write.width]) == write.digest(at - start)]
        else:
            ids = list(rows) if zlib.crc32(ascii(list(rows.values())).encode()) == write.checksum else []
        for at in ids:
            write.found[at - write.ids.start] = at
        taken.update(ids)

    def _others(self, writes: list[_Write], taken: set[int]) -> Iterator[tuple[int, tuple[Any, ...]]]:
        last = max((write.ids[-1] for write in writes), default=0)
        return ((at, row) for at, row in self._rows(1, last) if at not in taken)

    def _find_by_digest(self, writes: list[_Write], taken: set[int]) -> None:
        missing = [(w, index) for w in writes for index in reversed(range(len(w.ids))) if not w.found[index]]
        places: dict[bytes, list[int]] = {write.digest(index): [] for write, index in missing}
        widths = {write.width for write in writes}
        for at, row in self._others(writes, taken):
            for width in widths:
                if width <= len(row) and (digest := _digests(row[:width])) in places:
                    places[digest].append(at)
        for write, index in missing:
            alike = places[write.digest(index)]
            if lower := bisect_right(alike, write.ids[index]):
                at = write.found[index] = alike.pop(lower - 1)
                taken.add(at)

    def _find_by_checksum(self, writes: list[_Write], taken: set[int]) -> None:
        search = ChecksumSearch(self._others(writes, taken), {int(write.checksum) for write in writes})
        for write in writes:
            if ids := search.take(len(write.ids), int(write.checksum), write.ids[-1]):
                write.found = list(ids)
                taken.update(ids)

    def _check_missing(self, writes: list[_Write], taken: set[int]) -> None:
        """A missing row was deleted, which is fine, or edited, which leaves another in its place."""
        others = {at for at, _ in self._others(writes, taken)}
        shift, in_place, doubtful = 0, list[int](), False
        for write in writes:
            for written_at, at in zip(write.ids, write.found, strict=True):
                if at is None:
                    if written_at - shift in others:
                        in_place.append(written_at - shift)
                    doubtful = doubtful or write.may_have_moved
                elif written_at - at != shift:  # rows were renumbered, so the ids in `in_place` prove no edit
                    shift, in_place = written_at - at, []
                elif in_place:
                    raise self._edited(in_place)
        if in_place:
            raise self._edited(in_place)
        if doubtful and others and shift:
            log.warning(
                "some rows that an earlier run wrote to %s were deleted or edited since; edited ones stay "
                "there, beside the results of this run",
                self._name,
            )

    def _edited(self, ids: list[int]) -> ConnectorError:
        return ConnectorError(
            f"{self._name} has rows from an earlier run that were edited or replaced since, so they cannot "
            f"be taken back safely; move the rows with rowid {min(ids)} to {max(ids)} to another table, "
            "and run again"
        )


def _ranges(ids: list[int]) -> list[range]:
    starts = [index for index, at in enumerate(ids) if not index or ids[index - 1] != at - 1]
    stops = [*starts[1:], len(ids)]
    return [range(ids[start], ids[stop - 1] + 1) for start, stop in zip(starts, stops, strict=False)]

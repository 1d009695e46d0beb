"""Ids on disk: pages of them in spill files, and a SQLite index from the hash of each id to its page.

The index only says where an id may be. The page has the id itself, so a collision drops no record.
"""

import os
import sqlite3
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from streamcombine.core.hashing import within_process
from streamcombine.core.interface import Block, Ints, Keys
from streamcombine.core.pieces import ranges
from streamcombine.state.spill import Extent, Spill

PAGE_IDS = 1024
_HASHES, _HASH_SALT = (1 << 31) - 1, 77
_PAGES = 1 << 32  # an entry of the index is `hash * _PAGES + page`
_CACHE_KIB = 512
_SWEPT_PER_ID = 3  # entries that are checked for expiry for each one that is added


class SpilledIds:
    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._pages: deque[tuple[Extent, int]] = deque()  # each with a time that none of its ids is after
        self._first_page = self._entries = self._swept_to = 0
        with self._naming_failure():
            descriptor, self._path = tempfile.mkstemp(prefix="streamcombine-", dir=spill.directory)
            os.close(descriptor)
            self._index = sqlite3.connect(self._path, isolation_level=None)
            self._index.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE; "
                f"PRAGMA cache_size = -{_CACHE_KIB}; CREATE TABLE ids (entry INTEGER PRIMARY KEY); BEGIN"
            )
        self._remove_name()

    def _remove_name(self) -> None:
        with suppress(OSError):  # Windows removes a file only once it is closed
            os.unlink(self._path)

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise self._spill.failure(getattr(error, "strerror", None) or str(error)) from error

    @staticmethod
    def _hashes(ids: Keys) -> list[int]:
        return ids.places(_HASHES, _HASH_SALT, within_process).tolist()

    def add(self, ids: Keys, times: Ints, latest: int) -> None:
        with self._naming_failure():
            for rows in ranges(0, len(ids), PAGE_IDS):
                page, number = (
                    Block(ids.take(rows), [], times.take(rows)),
                    self._first_page + len(self._pages),
                )
                self._pages.append((self._spill.write(page), latest))
                self._entries += self._index.execute(
                    f"INSERT OR IGNORE INTO ids SELECT value * {_PAGES} + ? FROM json_each(?)",
                    [number, str(sorted(self._hashes(page.keys)))],
                ).rowcount
            if self._first_page:
                self._sweep(len(ids) * _SWEPT_PER_ID)

    def _sweep(self, count: int) -> None:
        """Delete the entries of expired pages from the next stretch of about so many."""
        start, stop = self._swept_to, min(self._swept_to + _HASHES * count // max(self._entries, 1), _HASHES)
        self._entries -= self._index.execute(
            f"DELETE FROM ids WHERE entry >= ? AND entry < ? AND entry % {_PAGES} < ?",
            [start * _PAGES, stop * _PAGES, self._first_page],
        ).rowcount
        self._swept_to = stop % _HASHES

    def pages_with(self, ids: Keys) -> Iterator[Block]:
        """The pages that may have any of these ids."""
        with self._naming_failure():
            found = self._index.execute(
                f"SELECT entry % {_PAGES} FROM json_each(?) CROSS JOIN ids "
                f"ON entry >= value * {_PAGES} AND entry < (value + 1) * {_PAGES}",
                [str(sorted(self._hashes(ids)))],
            ).fetchall()
        for (number,) in set(found):
            if number >= self._first_page:
                yield self._read(self._pages[number - self._first_page][0])

    def _read(self, extent: Extent) -> Block:
        return cast(Block, self._spill.read(extent))

    def pages(self) -> Iterator[Block]:
        """Those that are here at this call."""
        return map(self._read, [extent for extent, _ in self._pages])

    def expire(self, time: int) -> None:
        """Forget the leading pages that have no later id."""
        while self._pages and self._pages[0][1] <= time:
            self._pages.popleft()
            self._first_page += 1

    def close(self) -> None:
        self._index.close()
        self._remove_name()

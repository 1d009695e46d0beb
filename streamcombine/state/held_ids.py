"""The ids that `dedupe` holds, each with the time of the record that brought it.

Ids are kept in generations, so that expiry drops a whole table and never rebuilds one. Only the newest takes
ids. An id may be in several, and its latest time counts. Past the budget, the oldest go to disk.
"""

from collections import deque
from collections.abc import Iterator

from streamcombine import core
from streamcombine.core.interface import Block, Ints, Keys
from streamcombine.core.pieces import ranges
from streamcombine.core.spec import BEGIN, END
from streamcombine.core.table import UNBOUNDED
from streamcombine.state.spill import Spill
from streamcombine.state.spilled_ids import PAGE_IDS, SpilledIds

_FEWEST_IDS = 1024  # a generation with fewer is not worth a lookup of its own
_GROWN_IDS = 1 << 18
_GENERATIONS_IN_BUDGET = 4
_SAVED_IDS = 16_384  # in one piece


class _Generation:
    def __init__(self) -> None:
        self.index, self.sightings = core.backend.KeyIndex(), core.backend.Sightings()
        self.opened, self.closed = END, BEGIN  # the splits' own times when it took its first and last ids
        self.spilled = 0  # its rows that are on disk too

    def __len__(self) -> int:
        return len(self.index.keys)

    def nbytes(self) -> int:
        return self.index.nbytes() + 8 * len(self)

    def rows_of(self, ids: Keys, now: int) -> Ints:
        self.opened, self.closed = min(self.opened, now), max(self.closed, now)
        return self.index.lookup(ids, 0, len(ids), UNBOUNDED)


def _pieces(ids: Keys, times: Ints, expired: int) -> Iterator[Block]:
    for rows in ranges(0, len(times), _SAVED_IDS):
        rows = rows.take(times.take(rows).plus(-expired - 1).found_at())
        if rows:
            yield Block(ids.take(rows), [], times.take(rows))


class HeldIds:
    def __init__(self, within: int, budget: int | None, spill: Spill, floor: int = BEGIN) -> None:
        self.floor = floor  # no split's time counts as earlier than this
        self._within, self._budget, self._spill = within, budget or UNBOUNDED, spill
        self._newest, self._older = _Generation(), deque[_Generation]()
        self._on_disk: SpilledIds | None = None

    @property
    def _expired(self) -> int:
        """An id of this time, or an earlier one, is no longer held."""
        return max(self.floor - self._within, BEGIN)

    @property
    def spilled_bytes(self) -> int:
        return self._spill.bytes_written

    def admit(self, ids: Keys, times: Ints, now: int) -> tuple[Ints, int]:
        """The indexes of the records that are no duplicates, and their split's time `now` after them."""
        newest, now = self._newest, max(now, self.floor)
        rows = newest.rows_of(ids, max(now, times[0]))
        for older in self._older:
            found = older.index.find(ids)
            if at := found.found_at():
                newest.sightings.note(rows.take(at), older.sightings.times.take(found.found()))
        for page in self._on_disk.pages_with(ids) if self._on_disk else ():
            assert page.times is not None
            found = newest.index.find(page.keys)
            newest.sightings.note(found.found(), page.times.take(found.found_at()))
        firsts, now = newest.sightings.admit(rows, times, self._within, now)
        newest.closed = max(newest.closed, now)
        self._tidy(len(ids))
        return firsts, now

    def restore(self, piece: Block) -> None:
        assert piece.times is not None
        self._newest.sightings.note(self._newest.rows_of(piece.keys, max(piece.times)), piece.times)
        self._tidy(len(piece))

    def raise_floor(self, floor: int) -> None:
        self.floor = max(self.floor, floor)
        while self._older and self._older[0].closed <= self._expired:
            self._older.popleft()
        if self._newest and self._newest.closed <= self._expired:
            self._newest = _Generation()
        if self._on_disk:
            self._on_disk.expire(self._expired)

    def _tidy(self, added: int) -> None:
        newest = self._newest
        # While a slow split holds the floor back nothing expires, and each generation only adds a lookup.
        will_expire = self.floor >= newest.opened
        if len(newest) >= _FEWEST_IDS and (
            (will_expire and newest.closed - newest.opened >= self._within)
            or len(newest) >= max(_GROWN_IDS, sum(map(len, self._older)) // 2)
            or newest.nbytes() > self._budget // _GENERATIONS_IN_BUDGET
        ):
            self._older.append(newest)
            self._newest = _Generation()
        if self._budget < UNBOUNDED and self._older:
            self._spill_oldest(added)

    def _spill_oldest(self, added: int) -> None:
        """A little at a time, but faster than ids are added, so that no call takes long."""
        due = 2 * added
        while due > 0 and self._older and sum(map(_Generation.nbytes, self._older)) > self._budget // 2:
            oldest, self._on_disk = self._older[0], self._on_disk or SpilledIds(self._spill)
            stop = min(oldest.spilled + max(due, PAGE_IDS), len(oldest))
            rows = core.backend.Ints.range(oldest.spilled, stop)
            self._on_disk.add(oldest.index.keys.take(rows), oldest.sightings.times.take(rows), oldest.closed)
            oldest.spilled, due = stop, due - len(rows)
            if stop == len(oldest):
                self._older.popleft()

    def pieces(self) -> Iterator[Block]:
        """The ids that are held at this call, however many are added while the pieces are being taken."""
        held = [(older.index.keys, older.sightings.times) for older in self._older]
        held.append((self._newest.index.keys, self._newest.sightings.times.plus(0)))
        parts = [self._on_disk.pages() if self._on_disk else iter(())]
        parts += (_pieces(*generation, self._expired) for generation in held)
        return (piece for part in parts for piece in part)

    def close(self) -> None:
        if self._on_disk:
            self._on_disk.close()
        self._spill.close()

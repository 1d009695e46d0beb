"""A table whose rows each have a span of their own, so that one key may have several."""

from collections.abc import Iterator, Sequence
from typing import Any

from streamcombine import core
from streamcombine.core.interface import Ints
from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import END, Slot
from streamcombine.core.table import STEP, UNBOUNDED, Table

_SLACK = 64  # closed rows that are never worth a rebuild


class SessionTable(Table):
    """Sessions that end `gap` after their last record; or, with `quota`, groups of that many records.

    A group ends `gap` after its first record, or at once when full. Its `start` is its count.
    """

    def __init__(self, slots: Sequence[Slot], gap: int, quota: int = 0) -> None:
        self.gap = gap
        self.quota = quota
        super().__init__(slots)

    def _reset(self) -> None:
        super()._reset()
        self.sessions = core.backend.SessionIndex(self.gap, self.quota)

    def __len__(self) -> int:
        return self.sessions.live

    def nbytes(self) -> int:
        return super().nbytes() + self.sessions.nbytes()

    def add(self, piece: Piece, start: int = 0, room: int = UNBOUNDED) -> int:
        last = min(len(piece), start + room)  # any record may open a session
        if isinstance(piece, Partial):
            starts, ends = piece.starts, piece.ends
        else:
            starts, ends = core.backend.Ints.of([piece.arrived] * last) if self.quota else piece.times, None
        assert starts is not None
        for first in range(start, last, STEP):
            owners = self.index.lookup(piece.keys, first, min(first + STEP, last), UNBOUNDED)
            rows, targets, sources = self.sessions.assign(owners, starts, ends, first)
            self._fold(rows, self.sessions.size, piece, first)
            for states in self.columns:
                states.merge(targets, states, sources, self._key_at)
                states.release(sources)
        self._compact()
        return last

    def _key_at(self, row: int) -> Any:
        return self.index.keys[self.sessions.describe(core.backend.Ints.of([row]))[0][0]]

    def next_end(self) -> int:
        """No session ends before this."""
        return self.sessions.next_end()

    def rows(self) -> Ints:
        return self.sessions.rows()

    def matching(self, probe: Partial) -> Ints:
        """The sessions of the keys in `probe`; if that has spans, only those that overlap one."""
        return self.sessions.overlapping(self.index.find(probe.keys), probe.starts, probe.ends)

    def take(self, rows: Ints) -> Partial:
        owners, starts, ends = self.sessions.describe(rows)
        columns = [states.take(rows) for states in self.columns]
        return Partial(self.index.keys.take(owners), columns, None, starts, ends)

    def pieces(self, probe: Partial | None, rows: int, items: int = UNBOUNDED) -> Iterator[Partial]:
        return self._chunks(self.rows() if probe is None else self.matching(probe), rows, items)

    def drain(self) -> Partial:
        drained = self.take(self.rows())
        self._reset()
        return drained

    def close(self, watermark: int = END, limit: int = UNBOUNDED) -> Partial:
        """Remove up to `limit` sessions that end by `watermark`, in the order of their ends."""
        closed = self.take(self.sessions.close(watermark, limit))
        if len(closed) < limit:
            self._compact()
        return closed

    def _compact(self) -> None:
        """Rows are never reused. Rebuilding once most are closed bounds memory, at constant cost per row."""
        if self.sessions.size > 2 * len(self) + _SLACK:
            self.add(self.drain())

"""Which row holds each session of each key."""

import heapq
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from streamcombine.core import interface
from streamcombine.core.pure.columns import Ints
from streamcombine.core.spec import BEGIN, END


@dataclass(slots=True)
class _SessionRow:
    owner: int
    start: int
    end: int
    live: bool = True


class SessionIndex:
    def __init__(self, gap: int, quota: int) -> None:
        self._gap = gap
        self._quota = quota
        self._all: list[_SessionRow] = []
        self._by_owner: dict[int, list[int]] = {}  # in time order
        self._newest: dict[int, _SessionRow] = {}  # with a quota, the only group of each owner that may grow
        self._due: list[tuple[int, int, int]] = []  # a heap of (end, order, row); an end may be stale
        self._scheduled = 0
        self.live = 0

    @property
    def size(self) -> int:
        return len(self._all)

    def nbytes(self) -> int:
        return 400 * self.size

    def _schedule(self, row: int) -> None:
        self._scheduled += 1
        heapq.heappush(self._due, (self._all[row].end, self._scheduled, row))

    def _open(self, owner: int, start: int, end: int) -> int:
        self._all.append(_SessionRow(owner, start, end))
        self._schedule(self.size - 1)
        self.live += 1
        return self.size - 1

    def _overlap(self, rows: list[int], start: int, end: int) -> slice:
        first = bisect_right(rows, start, key=lambda row: self._all[row].end)
        return slice(first, bisect_left(rows, end, first, key=lambda row: self._all[row].start))

    def assign(
        self, owners: interface.Ints, starts: interface.Ints, ends: interface.Ints | None, first: int
    ) -> tuple[Ints, Ints, Ints]:
        rows, tails = Ints(), dict[int, int]()
        joins: dict[int, list[int]] = {}  # the rows whose values each joined session takes, in order
        for at, owner in enumerate(owners, first):
            start = starts[at]
            end = min(start + self._gap, END) if ends is None else ends[at]
            if self._quota:
                rows.append(self._count(owner, start, end, whole=ends is not None))
                continue
            held = self._by_owner.setdefault(owner, [])
            place = self._overlap(held, start, end)
            joined = held[place]
            if joined:
                start, end = min(start, self._all[joined[0]].start), max(end, self._all[joined[-1]].end)
            if len(joined) == 1:
                self._all[joined[0]].start, self._all[joined[0]].end = start, end
                rows.append(tails.get(joined[0], joined[0]))
                continue
            row = self._open(owner, start, end)
            held[place] = [row]
            if joined:
                # Later values wait in a row of their own, so that they follow those of the joined sessions.
                tails[row] = self.size
                self._all.append(_SessionRow(owner, start, end, live=False))
                for source in joined:
                    self._all[source].live = False
                self.live -= len(joined)
                joins[row] = [*joined, tails[row]]
            rows.append(tails.get(row, row))
        return rows, *self._merges(joins)

    def _merges(self, joins: dict[int, list[int]]) -> tuple[Ints, Ints]:
        """Each row goes straight to its open session, so no state is copied twice."""
        targets, sources = Ints(), Ints()
        for row in joins:
            waiting = [row] if self._all[row].live else []
            while waiting:
                if (source := waiting.pop()) in joins:
                    waiting += reversed(joins[source])
                else:
                    targets.append(row)
                    sources.append(source)
        return targets, sources

    def _count(self, owner: int, start: int, end: int, whole: bool) -> int:
        held = self._by_owner.setdefault(owner, [])
        last = self._newest.get(owner)
        if whole or last is None or not last.live or last.start >= self._quota or last.end <= start:
            held.append(self._open(owner, start if whole else 0, end))
            self._newest[owner] = self._all[-1]
        if whole:
            return held[-1]
        group = self._all[held[-1]]
        group.start += 1
        if group.start == self._quota:
            group.end = start
            self._schedule(held[-1])
        return held[-1]

    def next_end(self) -> int:
        return self._due[0][0] if self._due else END

    def close(self, watermark: int, limit: int) -> Ints:
        closed = Ints()
        while self._due and self._due[0][0] <= watermark and len(closed) < limit:
            end, order, row = heapq.heappop(self._due)
            session = self._all[row]
            if session.live and session.end > end:
                heapq.heappush(self._due, (session.end, order, row))
            elif session.live:
                session.live = False
                self._by_owner[session.owner].remove(row)
                closed.append(row)
        self.live -= len(closed)
        return closed

    def rows(self) -> Ints:
        return Ints(row for row, session in enumerate(self._all) if session.live)

    def overlapping(
        self, owners: interface.Ints, starts: interface.Ints | None, ends: interface.Ints | None
    ) -> Ints:
        found: set[int] = set()
        for at, owner in enumerate(owners):
            held = self._by_owner.get(owner, [])
            if starts is None or ends is None or self._quota:
                found.update(held)
            else:
                found.update(held[self._overlap(held, max(starts[at], BEGIN), ends[at])])
        return Ints(sorted(found))

    def describe(self, rows: interface.Ints) -> tuple[Ints, Ints, Ints]:
        picked = [self._all[row] for row in rows]
        return Ints(s.owner for s in picked), Ints(s.start for s in picked), Ints(s.end for s in picked)

"""Interleaves the finals of several lanes, each in order of window end, into that same order."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

from streamcombine.core.pieces import Partial
from streamcombine.core.sessions import SessionTable
from streamcombine.core.spec import BEGIN, END
from streamcombine.plan.job import Job
from streamcombine.stages.messages import Chunk


def _last_end(piece: Partial) -> int:
    return piece.ends[len(piece) - 1] if piece.ends is not None else piece.span[1] if piece.span else END


class EndOrder:
    """A lane carries chunks, and watermarks which say that all its finals up to there have come.

    `on_take(lane, chunk)` is told when a chunk leaves its lane, which makes room there.
    """

    def __init__(self, job: Job, lanes: int, on_take: Callable[[int, Chunk], None] | None = None) -> None:
        self._rows = job.chunk_rows
        self._on_take = on_take
        self._lanes: list[deque[Chunk | int]] = [deque() for _ in range(lanes)]
        self._reached = [BEGIN] * lanes  # no final still in the lane, or to come, ends before this
        self._taken: list[tuple[int, int, Partial]] = []  # a heap, by end
        self._turn = count()
        table = job.new_table() if lanes > 1 else None
        # Sessions interleave row by row, which a table of them does without a Python step for each.
        self._sessions = table if isinstance(table, SessionTable) else None

    def put(self, lane: int, item: Chunk | int) -> None:
        waiting = self._lanes[lane]
        if isinstance(item, int) and waiting and isinstance(waiting[-1], int):
            waiting.pop()
        waiting.append(item)

    @property
    def slowest_lane(self) -> int:
        return self._reached.index(min(self._reached))

    @property
    def frontier(self) -> int:
        """Every final that ends at or before this has been popped."""
        firsts = [*self._reached, *(end for end, _, _ in self._taken[:1])]
        if self._sessions:
            firsts.append(self._sessions.next_end())
        return min(firsts) - 1

    def pop(self) -> Chunk | None:
        while True:
            bound = min(self._reached)
            if self._taken and self._taken[0][0] <= bound:
                return Chunk(heapq.heappop(self._taken)[2], final=True)
            if self._sessions and (closed := self._sessions.close(bound, self._rows)):
                return Chunk(closed, final=True)
            lane = next((n for n in range(len(self._lanes)) if self._may_take(n, bound)), None)
            if lane is None:
                return None
            item = self._lanes[lane].popleft()
            if isinstance(item, int):
                self._reached[lane] = max(self._reached[lane], item + 1)
                continue
            if self._on_take:
                self._on_take(lane, item)
            if not item.final:
                return item
            self._reached[lane] = max(self._reached[lane], _last_end(item.piece))
            if self._sessions is None:
                heapq.heappush(self._taken, (_last_end(item.piece), next(self._turn), item.piece))
            else:
                self._sessions.add(item.piece)

    def _may_take(self, lane: int, bound: int) -> bool:
        """Finals are taken only from a slowest lane, which bounds what waits here."""
        if not self._lanes[lane]:
            return False
        head = self._lanes[lane][0]
        return isinstance(head, int) or not head.final or self._reached[lane] == bound

    @property
    def has_news(self) -> bool:
        """Whether `pop` would give a chunk, or take in a watermark."""
        bound = min(self._reached)
        is_due = (self._taken and self._taken[0][0] <= bound) or (
            self._sessions and self._sessions.next_end() <= bound
        )
        return bool(is_due) or any(self._may_take(lane, bound) for lane in range(len(self._lanes)))

    def has_chunks(self) -> bool:
        return bool(self._taken or self._sessions) or any(
            isinstance(i, Chunk) for lane in self._lanes for i in lane
        )

    def finals(self) -> Iterator[Partial]:
        """The finals not yet popped. They stay here, and share their boxed state."""
        yield from (piece for _, _, piece in sorted(self._taken))
        if self._sessions:
            yield self._sessions.take(self._sessions.rows())
        for lane in self._lanes:
            yield from (item.piece for item in lane if isinstance(item, Chunk) and item.final)

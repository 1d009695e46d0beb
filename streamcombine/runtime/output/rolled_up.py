"""The finals that a view's roll-ups have read, and that wait for the view's own sink or iterator."""

from collections import deque
from collections.abc import Iterator

from streamcombine.core.pieces import Partial
from streamcombine.core.spec import BEGIN
from streamcombine.plan.job import Job
from streamcombine.stages.merge import CHUNKS_IN_FLIGHT, cost
from streamcombine.stages.messages import Chunk


class RolledUp:
    """It serves an outbox as an EndOrder does. Once it `discards`, it keeps nothing."""

    def __init__(self, job: Job) -> None:
        self._job, self._room = job, CHUNKS_IN_FLIGHT * job.chunk_rows
        self._chunks: deque[Chunk] = deque()
        self._reached = BEGIN
        self._was_full = self.discards = False
        self.rows = 0

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    @property
    def frontier(self) -> int:
        return BEGIN if self._chunks else self._reached

    def reach(self, frontier: int) -> None:
        """Every final that ends by `frontier` has been put."""
        self._reached = frontier

    def put(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._room, self.rows = self._room - cost(self._job, chunk), self.rows + len(chunk.piece)
        self._was_full |= self.is_full

    def pop(self) -> Chunk | None:
        if not self._chunks:
            return None
        chunk = self._chunks.popleft()
        self._room, self.rows = self._room + cost(self._job, chunk), self.rows - len(chunk.piece)
        return chunk

    def take_news_of_room(self) -> bool:
        """Whether it has room again, after having been full."""
        has_news, self._was_full = self._was_full and not self.is_full, self.is_full
        return has_news

    def has_chunks(self) -> bool:
        return bool(self._chunks)

    def finals(self) -> Iterator[Partial]:
        return (chunk.piece for chunk in self._chunks if chunk.final)

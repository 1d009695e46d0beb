"""The caller's end of the links to the workers and merge stages."""

from collections.abc import Awaitable, Callable
from itertools import cycle
from typing import NamedTuple

from streamcombine.core.pieces import Block, Piece, ranges
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.tasks import Signal
from streamcombine.stages.job import Job
from streamcombine.stages.messages import Barrier, Data, Message

_LEAST_SHARE = 64


class Links(NamedTuple):
    """The inbox of each worker and merge stage. When the two are fused, they are the same."""

    workers: list[Channel]
    stages: list[Channel]


class Shuffle:
    def __init__(self, job: Job, links: Links) -> None:
        self.links = links
        self._job = job
        self._turns = cycle(links.workers)
        self._passes_due = 0
        self._passed = Signal()
        self.on_copy: Callable[[Piece], Awaitable[None]] | None = None

    async def send(self, block: Block) -> None:
        workers = self._job.workers
        if workers == 1 or self._job.is_unboxed or len(block) < _LEAST_SHARE * workers:
            return await next(self._turns).put(Data(block))
        # Python functions are slow enough that one block is worth sharing out.
        for rows in ranges(0, len(block), -(-len(block) // workers)):
            await next(self._turns).put(Data(block.take(rows)))

    async def restore(self, piece: Piece) -> None:
        """One worker routes all of them, which keeps their order."""
        await self.links.workers[0].put(Data(piece, restored=True))

    async def broadcast(self, message: Message) -> None:
        for worker in self.links.workers:
            await worker.put(message)

    async def barrier(self, barrier: Barrier) -> None:
        """Wait until every worker and stage has done its part, and all that they sent has come."""
        self._passes_due = self._job.stages + (0 if self._job.fused else self._job.workers)
        await self.broadcast(barrier)
        await self._passed.until(lambda: not self._passes_due)

    def note_pass(self) -> None:
        self._passes_due -= 1
        self._passed.notify()

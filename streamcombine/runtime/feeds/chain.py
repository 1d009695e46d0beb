"""The feed that reads the finals of another run."""

from itertools import groupby
from typing import Any

from streamcombine.core.spec import BEGIN, END
from streamcombine.runtime.engine import Engine
from streamcombine.runtime.feeds.base import Lane
from streamcombine.runtime.feeds.batches import BatchFeed
from streamcombine.runtime.pump import Pump
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.stages.results import ResultBatch


class ChainFeed(BatchFeed):
    """Stopping drains the run upstream, and reads it to its end."""

    def __init__(self, pump: Pump, lane: Lane, upstream: Supervisor) -> None:
        super().__init__(pump, lane, replays=False)
        self._upstream = upstream
        self._is_stamped = lane.plan.timestamp is None and upstream.program.form.job.window._spans_time
        self._frontier = BEGIN

    @property
    def watermark(self) -> int:
        return self._frontier if self._is_stamped and self.lane.plan.windowed else super().watermark

    async def _read(self) -> None:
        upstream = self._upstream
        upstream.has_consumer = True
        is_drained = False
        while not upstream.is_done:
            if self._pump.is_stopping and not is_drained:
                is_drained = True
                await upstream.command(Engine.drain)
            elif (batch := upstream.poll()) is not None:
                await self._read_results(batch)
            else:
                self._follow_frontier()
                self.is_waiting = True
                await upstream.changed.wait()
                self.is_waiting = False
        upstream.raise_error()

    def _follow_frontier(self) -> None:
        frontier = self._upstream.engine.pipeline.outbox.order.frontier
        if self._frontier < frontier < END:
            self._frontier = frontier
            self._pump.linger()

    async def _read_results(self, batch: ResultBatch[Any, Any]) -> None:
        if not (batch.final and batch):
            return await self._pacer.breathe()
        pairs = list(batch._pairs())
        if not self._is_stamped:
            return await self._read_list(pairs)
        start = 0
        for end, same in groupby(batch._ends()[1].tolist()):
            stop = start + len(list(same))
            self.intake.stamp = end - 1
            self._frontier = max(self._frontier, end - 1)  # finals come in order of their end
            await self._read_list(pairs[start:stop])
            start = stop

    def stop(self) -> None:
        self._upstream.changed.notify()

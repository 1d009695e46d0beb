"""The feed that reads the finals of another run."""

from typing import Any

from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import OptionError, RunStateError
from streamcombine.runtime.catching_up import catch_up
from streamcombine.runtime.input.batches import BatchFeed
from streamcombine.runtime.input.feed import Feed, FeedHost, FeedingSource, SplitPlan
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.state.format_1 import ONLY_VIEW


class ChainSource(FeedingSource):
    """A run as the source of another, which enters and owns it."""

    def __init__(self, upstream: Supervisor) -> None:
        self._upstream, self._plan = upstream, upstream.plan
        (self._aggregation,) = self._plan.aggregations
        self._has_entered = False
        self.stamps_records = self._aggregation.job.window.has_spans()
        self.is_service = self._plan.is_service

    def check(self, has_checkpoint: bool) -> None:
        if has_checkpoint or self._plan.checkpoint:
            raise OptionError(
                "chained runs cannot be saved together, so neither can have checkpoint=; "
                "for a roll-up that can, use Flow and view.combine()"
            )
        if self._aggregation.sink is not None:
            raise OptionError(
                "a run that is the source of another gives its results to that one; leave out its sink="
            )

    async def open_feed(self, pump: FeedHost, plan: SplitPlan) -> Feed:
        if self._upstream.is_entered:
            raise RunStateError(
                "a run that is the source of another is entered by that one; do not enter it yourself"
            )
        self._has_entered = True
        await self._upstream.start(is_chained=True)
        is_stamped = self.stamps_records and plan.reading.views[0].timestamp is None
        return ChainFeed(pump, plan, self._upstream, is_stamped)

    async def catch_up(self) -> bool:
        await self._upstream.command(catch_up, quietly=True)
        return True

    async def release(self, cause: BaseException | None) -> None:
        if self._has_entered:
            await self._upstream.stop(abandoned=cause is not None, cause=cause)
        elif not self._upstream.is_entered:
            await self._upstream.close_sources(cause)


class ChainFeed(BatchFeed):
    """Stopping drains the run upstream, and reads it to its end."""

    def __init__(self, pump: FeedHost, plan: SplitPlan, upstream: Supervisor, is_stamped: bool) -> None:
        super().__init__(pump, plan, replays=False)
        self._upstream, self._is_stamped = upstream, is_stamped
        self._frontier = BEGIN

    def watermark(self, view: int) -> int:
        is_windowed = self._is_stamped and self.plan.reading.views[view].windowed
        return self._frontier if is_windowed else super().watermark(view)

    async def _read(self) -> None:
        upstream = self._upstream
        is_drained = False
        while not upstream.is_done:
            if self._pump.is_stopping and not is_drained:
                is_drained = True
                await upstream.drain()
            elif (batch := upstream.poll(ONLY_VIEW)) is not None:
                await self._read_results(batch)
            else:
                self._follow_frontier()
                self.is_waiting = True
                await upstream.changed.wait()
                self.is_waiting = False
        upstream.raise_error()

    def _follow_frontier(self) -> None:
        frontier = self._upstream.frontier(ONLY_VIEW)
        if self._frontier < frontier < END:
            self._frontier = frontier
            self._pump.linger()

    async def _read_results(self, batch: ResultBatch[Any, Any]) -> None:
        if not (batch.final and batch):
            return await self._pacer.give_turn()
        for stamp, pairs in batch.stamped_pairs() if self._is_stamped else [(BEGIN, list(batch.pairs()))]:
            self.intake.stamp = stamp
            self._frontier = max(self._frontier, stamp)  # finals come in order of their end
            await self._read_list(pairs)

    def stop(self) -> None:
        self._upstream.changed.notify()

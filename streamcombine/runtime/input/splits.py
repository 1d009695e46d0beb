"""The feed for one split of a connector."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any

from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch, Interim, Split
from streamcombine.runtime.input.batches import BatchFeed
from streamcombine.runtime.input.combining import Combining
from streamcombine.runtime.input.feed import FeedHost, SplitPlan, Stopped
from streamcombine.runtime.input.iterables import close_iterator
from streamcombine.stages.messages import SplitProgress
from streamcombine.stages.shares import GrowingShare


def is_local(split: Split | None) -> bool:
    """Whether only this process can read the split, and only once, as with a pipe."""
    return bool(getattr(split, "local", False))


class SplitFeed(BatchFeed):
    def __init__(self, pump: FeedHost, plan: SplitPlan) -> None:
        assert plan.split is not None
        super().__init__(pump, plan, replays=not is_local(plan.split))
        self._split = plan.split
        self._batches: AsyncIterator[Batch] | None = None
        self._only_opens, self._lulls, self._is_behind = False, 0, plan.start.is_behind
        self._combining: Combining | None = None

    async def _read(self) -> None:
        self._before_source()
        if self.plan.may_combine and (read := getattr(self._split, "read_combining", None)):
            self._combining = Combining(self._pump, self.plan, self.intakes.judges, self._declare)
            batches = read(self._position, self._combining)
        else:
            batches = self._split.read(self._position)
        if isinstance(batches, AsyncIterator):
            self._batches = batches
            async for batch in batches:
                await self._read_positioned(batch)
                self._before_source()
        else:
            await self._read_ahead(iter(batches), self._read_positioned, whole=False)
        self._check_length()
        await self.close()  # a run may go through more files than it may hold open

    async def verify(self) -> None:
        """Open the split at its position, which lets it notice that it is not what it was."""
        self._only_opens = True
        try:
            await self._read()
        except Stopped:
            await self.close()

    async def _read_positioned(self, batch: Any) -> None:
        if self._only_opens:
            raise Stopped
        if not isinstance(batch, Batch):
            raise ConnectorError(f"{self.plan.name} must yield Batch(records, position), not {batch!r:.80}")
        is_empty = type(batch.records) is list and not batch.records
        if batch.position is None and self._position is None and not is_empty:
            self._replays = False
        self._lulls += is_empty and type(batch) is not Interim and batch.position in (None, self._position)
        async with self._whole_batch() if self.plan.takes_whole_batches else nullcontext():
            self.is_waiting = False
            await self._read_records(batch)
            self._locate = None  # it keeps the batch alive
            if batch.position is not None:
                self._position, self._offset_of_position, self._replays = batch.position, self._offset, True
        if (is_behind := getattr(self._batches, "is_behind", False)) != self._is_behind:
            self._is_behind = is_behind
            self._pump.linger()
        if self._pacer.is_due or type(batch.records) is GrowingShare:  # empty batches may come without end
            await self._between_steps()

    async def _read_records(self, batch: Batch) -> None:
        if type(share := batch.records) is GrowingShare:
            self._end_block()
            share.count_in(self.intakes)
            self._add_pieces(share.pieces)
            self._offset += share.taken
            return
        first, locate = self._offset, batch.locate
        self._locate = None if locate is None else lambda number: locate(number - first)
        await self._read_batch(batch.records, in_memory=True)

    @property
    def has_news(self) -> bool:
        return super().has_news or self._is_behind != self.reported.is_behind

    def progress(self) -> SplitProgress:
        bytes_read = getattr(self._split, "bytes_read", 0)
        return (
            super().progress()._replace(lulls=self._lulls, bytes_read=bytes_read, is_behind=self._is_behind)
        )

    def stop(self) -> None:
        super().stop()
        if self._combining:
            self._combining.stop()

    async def close(self) -> None:
        combining, self._combining = self._combining, None
        if combining:
            combining.stop()
        await super().close()
        batches, self._batches = self._batches, None
        await close_iterator(batches)

"""Feeds for sources that give one record at a time."""

from collections.abc import AsyncIterable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from streamcombine.runtime.input.batches import BatchFeed, is_table
from streamcombine.runtime.input.feed import FeedHost, SplitPlan


async def close_iterator(iterator: Any) -> None:
    if hasattr(iterator, "aclose"):
        await iterator.aclose()
    elif isinstance(iterator, Iterator) and hasattr(iterator, "close"):
        iterator.close()


class _Started:
    """Lets a loop go on with an iterator without calling its `__iter__` again, which may start it over."""

    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator

    def __iter__(self) -> Any:
        return self._iterator

    def __aiter__(self) -> Any:
        return self._iterator


class IterableFeed(BatchFeed):
    """Reads records; or batches, if `batched` says so or the first item is an Arrow table."""

    def __init__(
        self,
        pump: FeedHost,
        plan: SplitPlan,
        source: Iterable[Any] | AsyncIterable[Any],
        batched: bool,
        replays: bool,
    ) -> None:
        super().__init__(pump, plan, replays)
        self._source = source
        self._batched = batched
        self._iterator: Any = None

    async def _read(self) -> None:
        source = self._source
        if type(source) is list and not (self._batched or (source and is_table(source[0]))):
            await self._read_batch(source)
        else:
            self._before_source()
            if isinstance(source, AsyncIterable):
                self._iterator = aiter(source)
                await self._read_async(_Started(self._iterator))
            else:
                self._iterator = iter(source)
                await self._read_sync(_Started(self._iterator))
        self._check_length()

    async def _read_async(self, items: AsyncIterable[Any]) -> None:
        try:
            first = await anext(aiter(items))
        except StopAsyncIteration:
            return
        if self._batched or is_table(first):
            await self._read_batch(first)
            self._before_source()
            async for batch in items:
                await self._read_batch(batch)
                self._before_source()
            return
        self.intake.add(first)
        more = True
        while more:
            await self._between_steps()
            self._before_source()
            more = await self.intake.read_async(items)

    async def _read_sync(self, started: Iterable[Any]) -> None:
        head = list(islice(started, 1))
        items = chain(head, started)
        if self._batched or any(map(is_table, head)):
            for batch in items:
                await self._read_batch(batch)
                self._before_source()
            return
        self.longest_step = 1024  # nothing else runs while the iterator does, and it may turn slow
        while self._offset < self.intake.position:
            if not (skipped := len(list(islice(items, min(self.intake.position - self._offset, 1024))))):
                return
            self._offset += skipped
            await self._pacer.give_turn()
        more = True
        while more:
            self._before_source()
            more = self.intake.read_iterator(items, self._step_size)
            await self._between_steps()
        self._offset = self.intake.position

    async def close(self) -> None:
        await super().close()
        if self._iterator is not self._source:  # the run closes the source itself, read or not
            await close_iterator(self._iterator)

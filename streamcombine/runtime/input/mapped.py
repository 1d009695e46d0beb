"""The feeds of `map_batches`. A checkpoint falls between the source's batches."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from inspect import isawaitable
from itertools import chain, islice
from typing import Any

from streamcombine.arrow.records import whole_rows
from streamcombine.arrow.streams import batches
from streamcombine.core.records import blamed, brief
from streamcombine.core.scan import Scanned
from streamcombine.errors import CheckpointError
from streamcombine.model.protocols import Batch, Malformed
from streamcombine.plan.sources import ScanningSource, SourcePlan
from streamcombine.runtime.input.batches import BatchFeed, is_table
from streamcombine.runtime.input.feed import FeedHost, SplitPlan
from streamcombine.runtime.input.iterables import close_iterator
from streamcombine.runtime.input.splits import SplitFeed
from streamcombine.state.checkpoints import START_ANEW

MAPPED_ROWS = 2048  # the most that the function is given, unless the user made the batch


def _lists(batch: Any, is_cut: bool) -> Iterator[list[Any]]:
    if type(batch) is Scanned:
        yield from (
            batch.rows(at, min(at + MAPPED_ROWS, len(batch))) for at in range(0, len(batch), MAPPED_ROWS)
        )
    elif hasattr(batch, "__arrow_c_stream__"):
        yield from chain.from_iterable(whole_rows(part, MAPPED_ROWS) for part in batches(batch))
    elif not isinstance(batch, Iterable) or isinstance(batch, str | bytes | Mapping):
        raise TypeError(f"a batch must be a list of records or an Arrow table, not {brief(batch)}")
    else:
        records = iter(batch)
        yield from iter(lambda: list(islice(records, MAPPED_ROWS if is_cut else None)), [])


class _MappingFeed(BatchFeed):
    _source: SourcePlan

    async def _read_mapped(
        self, batch: Any, is_cut: bool, locate: Callable[[int], str] | None = None
    ) -> None:
        """What did not decode is rejected where it stood, and the function never sees it."""
        first = 0
        for records in _lists(batch, is_cut):
            count = len(records)
            if Malformed in map(type, records):
                for at in (at for at, record in enumerate(records) if type(record) is Malformed):
                    self._locate = {self._offset: locate(first + at)}.__getitem__ if locate else None
                    await self._read_list([records[at]])
                records = [record for record in records if type(record) is not Malformed]
            first, self._locate = first + count, None
            await self._read_batch(await self._mapped(records), in_memory=True)

    async def _mapped(self, records: Any) -> Any:
        for function in self._source.maps:
            try:
                given = list(chain.from_iterable(_lists(records, is_cut=False)))
                records = function(given) if given else given
                records = await records if isawaitable(records) else records
                if not is_table(records):
                    records = list(chain.from_iterable(_lists(records, is_cut=False)))
            except Exception as error:
                raise blamed(error, "the function of map_batches")  # noqa: B904
        return records


class MappedSplitFeed(_MappingFeed, SplitFeed):
    def __init__(self, pump: FeedHost, plan: SplitPlan, source: SourcePlan) -> None:
        SplitFeed.__init__(self, pump, plan)
        self._source = source

    async def _read_records(self, batch: Batch) -> None:
        await self._read_mapped(batch.records, isinstance(self._source.source, ScanningSource), batch.locate)


class MappedItemsFeed(_MappingFeed):
    """For a source that is no connector. If it is stored, its position is how many of its items were read."""

    interruptible = False

    def __init__(self, pump: FeedHost, plan: SplitPlan, source: SourcePlan) -> None:
        super().__init__(pump, plan, replays=False)
        self._source = source
        self._iterator: Any = None
        self._waiting: list[Any] = []  # what an async source has given meanwhile
        self._changed, self._has_room = asyncio.Event(), asyncio.Event()

    def _holds_batches(self, items: list[Any]) -> bool:
        return self._source.batched or is_table(items[0])

    async def _read(self) -> None:
        source = self._source.source
        if self._source.is_arrow:
            self._iterator = chain.from_iterable(_lists(source, is_cut=True))
            # Fetching may run a query, so it is done on a thread.
            return await self._read_ahead(
                self._lists_from_position(self._iterator), self._read_items, whole=False
            )
        if isinstance(source, AsyncIterable):
            self._iterator = aiter(source)
            return await self._read_async()
        self._iterator = iter(source.items() if isinstance(source, Mapping) else source)
        self._before_source()
        for items in self._lists_from_position(self._iterator):
            await self._read_items(items)
            self._before_source()

    def _lists_from_position(self, items: Iterator[Any]) -> Iterator[list[Any]]:
        done = self._position or 0
        if (found := sum(1 for _ in islice(items, done))) < done:
            raise CheckpointError(
                f"{self.plan.name} has {found} items, but the checkpoint had read {done}; "
                f"pass the same input, or {START_ANEW}"
            )
        for first in items:
            yield [first] if self._holds_batches([first]) else [first, *islice(items, MAPPED_ROWS - 1)]

    async def _read_items(self, items: list[Any]) -> None:
        self.is_waiting = False
        async with self._whole_batch():
            for batch in items if self._holds_batches(items) else [items]:
                await self._read_mapped(batch, is_cut=False)
            if self._source.is_stored:
                self._position = (self._position or 0) + len(items)

    async def _read_async(self) -> None:
        """Each batch is what the source gave while the one before was being read."""
        filling = asyncio.create_task(self._fill())
        filling.add_done_callback(lambda _: self._changed.set())
        try:
            while not (filling.done() or self._pump.is_stopping):
                self.is_waiting = not self._waiting
                await self._changed.wait()
                self._changed.clear()
                await self._read_waiting()
        finally:
            filling.cancel()
            await asyncio.wait([filling])
            error = None if filling.cancelled() else filling.exception()
        await self._read_waiting()
        if error is not None:
            self.is_waiting = True  # so that the source is blamed
            raise error

    async def _fill(self) -> None:
        while (item := await anext(self._iterator, self)) is not self:
            self._waiting.append(item)
            self.is_waiting = False
            self._changed.set()
            if len(self._waiting) >= MAPPED_ROWS or self._holds_batches(self._waiting):
                self._has_room.clear()
                await self._has_room.wait()

    async def _read_waiting(self) -> None:
        items, self._waiting = self._waiting, []
        self._has_room.set()
        if items:
            await self._read_items(items)

    def stop(self) -> None:
        self._changed.set()

    async def close(self) -> None:
        await super().close()
        if self._iterator is not self._source.source:  # the run closes the source itself, read or not
            await close_iterator(self._iterator)

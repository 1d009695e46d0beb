"""Reading lists and Arrow data, from the middle if a checkpoint says so."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from time import perf_counter
from typing import Any, TypeVar

from streamcombine.arrow.rows import plain
from streamcombine.arrow.streams import ArrowBatch, batches
from streamcombine.core.records import brief
from streamcombine.core.scan import Scanned
from streamcombine.errors import CheckpointError, RecordError
from streamcombine.model.lookups import absence_warnings
from streamcombine.runtime.input.columns import ColumnRecords
from streamcombine.runtime.input.feed import Feed, FeedHost, SplitPlan, Stopped
from streamcombine.runtime.input.sharing import Lookahead, Sharing
from streamcombine.runtime.threads import Threads
from streamcombine.stages.intakes import Incident
from streamcombine.state.checkpoints import START_ANEW

T = TypeVar("T")

_FEWEST_OBJECT_ROWS, _MOST_OBJECT_ROWS = 64, 2048
_LONE_ROW_COST = 16  # making one row alone costs about as much as this many in a run
_FIRST_COLUMN_ROWS, _COLUMN_STEP_SECONDS = 4096, 0.004


def is_table(item: Any) -> bool:
    """A row of pandas is an Arrow stream too, but has no columns."""
    return hasattr(type(item), "__arrow_c_stream__") and hasattr(type(item), "columns")


class BatchFeed(Feed):
    """Records are numbered from the start of the source. `_offset` is the number of the next batch's
    first, so any below `intake.position` were read before a checkpoint, and are skipped.
    """

    def __init__(self, pump: FeedHost, plan: SplitPlan, replays: bool) -> None:
        super().__init__(pump, plan)
        self._replays = replays
        self._position = plan.start.position
        self._offset = self._offset_of_position = plan.start.records - replays * plan.start.skip
        self._column_rows = min(_FIRST_COLUMN_ROWS, pump.batching.arrow_rows)
        self._with_nanos: set[str] = set()
        self._detour = 0  # how many rows were last made as objects
        self._sharing: Sharing | None = None
        self._thread = Threads()
        self._ahead: Iterator[Any] | None = None  # what the thread is advancing

    def _bookmark(self) -> tuple[Any, int]:
        return self._position, self._replays * (self.intake.position - self._offset_of_position)

    def _check_length(self) -> None:
        if self._replays and self._offset < self.intake.position:
            self.is_waiting = False
            raise CheckpointError(
                f"{self.plan.name} has {self._offset} records, but the checkpoint had read "
                f"{self.intake.position}; pass the same input, or {START_ANEW}"
            )

    async def _read_batch(self, batch: Any, in_memory: bool = False) -> None:
        self.is_waiting = False
        if type(batch) is list:
            await self._read_list(batch)
        elif type(batch) is Scanned:
            await self._read_columns(iter([batch]))
        elif hasattr(batch, "__arrow_c_stream__"):
            is_known = self.declared is not None or self.plan.is_text
            parts = batches(batch, self.plan.reading.first_format, None if is_known else self._declare)
            if in_memory or hasattr(type(batch), "nbytes"):
                await self._read_columns(parts)
            else:  # it may run a query or a conversion
                await self._read_ahead(parts, lambda part: self._read_columns(iter([part])), whole=True)
        elif isinstance(batch, Iterable) and not isinstance(batch, str | bytes | Mapping):
            await self._read_list(list(batch))
        else:
            raise RecordError(
                f"{self.plan.name}: a batch must be a list of records or an Arrow table, not {brief(batch)}",
                batch,
                self.intake.position,
            )
        if self._pacer.is_due:  # empty batches may come without end
            await self._between_steps()

    def _declare(self, row: dict[str, Any]) -> None:
        self.declared = row

    async def _read_list(self, records: list[Any]) -> None:
        intake, first = self.intake, self._offset
        self._offset += len(records)
        while (at := intake.position - first) < len(records):
            self._stop_if_replayable()
            self.intakes.read_list(records, at, min(at + self._step_size, len(records)))
            await self._between_steps()
            self._offset = intake.position

    async def _read_columns(self, parts: Iterator[ArrowBatch | Scanned]) -> None:
        """`parts` are batches of one stream, and fetching one does not block."""
        ahead, records = Lookahead(parts, self._offset), None
        try:
            while found := ahead.batch_at(self.intake.position):
                self._stop_if_replayable()
                first, batch = found
                records = records or self._records_of(batch)
                records.move_to(batch)
                if not await self._read_share(records, ahead):
                    await self._read_rows(records, first)
        finally:
            if self._sharing:
                self._sharing.drop()
        self._offset = ahead.end

    def _records_of(self, batch: ArrowBatch | Scanned) -> ColumnRecords:
        records = ColumnRecords(self.plan.reading, batch, self._with_nanos)
        self.why_rows = records.why_rows or self.why_rows
        # A reader of files knows all their columns, and warns itself.
        if self.plan.split is None and not isinstance(batch, Scanned):
            expected = [name for plan in self.plan.reading.plans for name in plan.expected_names]
            for warning in absence_warnings(expected, batch.names).values():
                self._pump.warn_once(warning)
        return records

    async def _read_share(self, records: ColumnRecords, ahead: Lookahead) -> bool:
        """Take the next rows from the crew's threads. False if they are too few, or need Python."""
        if not (records.has_columns and self.plan.may_share):
            return False
        self._sharing = self._sharing or Sharing(self._pump, self.plan, self.intakes)
        self.intakes.settle()  # a share judges its rows by all the earlier ones
        self._end_block()
        if (pieces := await self._sharing.next_pieces(records, ahead)) is None:
            return False
        self._add_pieces(pieces)
        self._warn_of_nanos(records.new_nanos())
        await self._between_steps()
        return True

    async def _read_rows(self, records: ColumnRecords, first: int) -> None:
        """One step on the loop, through the batch whose first record has the number `first`."""
        at, end = self.intake.position - first, len(records)
        if self._sharing and at < (shares_at := self._sharing.resumes_at - first):
            end = min(end, shares_at)  # or the clock would decide where the next share begins
        # Wide or nested rows are slow to make, so their number follows the clock.
        count = min(max(self._step, _FEWEST_OBJECT_ROWS), _MOST_OBJECT_ROWS)
        if records.has_columns:
            stop, began = min(at + self._column_rows, end), perf_counter()
            taken = records.read_columns(self.intakes, at, stop)
            if (at := at + taken) == stop:
                self._size_column_step(taken, perf_counter() - began)
                self._warn_of_nanos(records.new_nanos())
                return await self._between_steps()
            # Where many rows need Python, making them in runs is quicker than one by one.
            count = self._detour = min(2 * self._detour + 1, count) if taken < _LONE_ROW_COST else 1
        self._offset = first + at
        await self._read_list(records.rows(at, min(at + count, end)))
        self._warn_of_nanos(records.new_nanos())

    def stop(self) -> None:
        super().stop()
        if self._sharing and self._replays and not self._is_mid_batch:
            self._sharing.interrupt()

    def _size_column_step(self, rows: int, seconds: float) -> None:
        """Some steps of a program, such as a regular expression, cost a hundred times the usual."""
        fitting = int(rows * _COLUMN_STEP_SECONDS / max(seconds, 1e-9))
        self._column_rows = min(max(fitting, _FEWEST_OBJECT_ROWS), self._pump.batching.arrow_rows)

    def _warn_of_nanos(self, names: list[str]) -> None:
        for name in names:
            self._pump.warn_once(
                f"column {name!r} has nanoseconds, and Python's times end at microseconds, so values that "
                "differ by less count as equal; to tell them apart, store the column as 64-bit integers"
            )

    def _as_told(self, incident: Incident) -> Incident:
        if incident.error is not None:
            incident.error.record = plain(incident.error.record)
        return super()._as_told(incident._replace(record=plain(incident.record)))

    def _stop_if_replayable(self) -> None:
        """A source that cannot be read again stops only at the end of a batch, or the rest would be lost."""
        if self._replays and self._pump.is_stopping and not self._is_mid_batch:
            raise Stopped

    async def _read_ahead(
        self, items: Iterator[T], read: Callable[[T], Awaitable[None]], whole: bool
    ) -> None:
        """Advance a blocking iterator on a thread, one item ahead.

        Stopping reads that item too; and all the rest, if they are one `whole` batch.
        """
        self._ahead, self.interruptible = items, False
        coming = self._thread.start(next, items, None)
        while True:
            self.is_waiting = True
            item = await asyncio.wrap_future(coming)
            self.is_waiting = False
            if item is None:
                break
            if self._pump.is_stopping and not whole:
                await read(item)
                raise Stopped
            coming = self._thread.start(next, items, None)
            await read(item)
        self._ahead, self.interruptible = None, True

    async def close(self) -> None:
        if self._sharing:
            self._sharing.close()
        ahead, self._ahead = self._ahead, None
        await self._thread.close(getattr(ahead, "close", lambda: None))

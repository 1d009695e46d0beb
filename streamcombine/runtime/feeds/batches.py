"""Reading lists and Arrow data, from the middle if a checkpoint says so."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from streamcombine.core.arrow_rows import plain
from streamcombine.core.records import brief
from streamcombine.errors import CheckpointError, RecordError
from streamcombine.runtime.feeds.base import Feed, Lane, Stopped
from streamcombine.runtime.pump import Pump
from streamcombine.runtime.tasks import Offload

if TYPE_CHECKING:
    from streamcombine.core.arrow_import import ArrowBatch

T = TypeVar("T")

_FEWEST_OBJECT_ROWS, _MOST_OBJECT_ROWS = 64, 2048

_log = logging.getLogger("streamcombine")
# The columns that each run has warned of, whichever of its files they were in.
_warned_of_nanos: WeakKeyDictionary[Pump, set[str]] = WeakKeyDictionary()


def is_table(item: Any) -> bool:
    """A row of pandas is an Arrow stream too, but has no columns."""
    return hasattr(type(item), "__arrow_c_stream__") and hasattr(type(item), "columns")


class BatchFeed(Feed):
    """Records are numbered from the start of the source. `_offset` is the number of the next batch's
    first, so any below `intake.position` were read before a checkpoint, and are skipped.
    """

    def __init__(self, pump: Pump, lane: Lane, replays: bool) -> None:
        super().__init__(pump, lane)
        self._replays = replays
        self._position = lane.progress.position
        self._offset = self._offset_of_position = lane.progress.records - replays * lane.progress.skip
        self._thread = Offload()
        self._ahead: Iterator[Any] | None = None  # what the thread is advancing

    def _bookmark(self) -> tuple[Any, int]:
        return self._position, self._replays * (self.intake.position - self._offset_of_position)

    def _check_length(self) -> None:
        if self._replays and self._offset < self.intake.position:
            self.is_waiting = False
            raise CheckpointError(
                f"{self.lane.name} has {self._offset} records, but the checkpoint had read "
                f"{self.intake.position}; pass the same input, or a new directory as checkpoint=, "
                "keeping the old one"
            )

    async def _read_batch(self, batch: Any, in_memory: bool = False) -> None:
        self.is_waiting = False
        if type(batch) is list:
            await self._read_list(batch)
        elif hasattr(batch, "__arrow_c_stream__"):
            from streamcombine.core.arrow_import import batches  # ctypes is slow to import

            parts = batches(batch, self.lane.plan.first_format)
            if in_memory or hasattr(type(batch), "nbytes"):
                for part in parts:
                    await self._read_arrow(part)
            else:  # it may run a query or a conversion
                await self._read_ahead(parts, self._read_arrow, whole=True)
        elif isinstance(batch, Iterable) and not isinstance(batch, str | bytes | Mapping):
            await self._read_list(list(batch))
        else:
            raise RecordError(
                f"{self.lane.name}: a batch must be a list of records or an Arrow table, not {brief(batch)}",
                batch,
                self.intake.position,
            )
        if self._pacer.is_due:  # empty batches may come without end
            await self._attend()

    async def _read_list(self, records: list[Any]) -> None:
        intake, first = self.intake, self._offset
        self._offset += len(records)
        while (at := intake.position - first) < len(records):
            self._stop_if_replayable()
            intake.read_list(records, at, min(at + self._allowance, len(records)))
            await self._attend()
            self._offset = intake.position

    async def _read_arrow(self, batch: "ArrowBatch") -> None:
        from streamcombine.core.arrow_records import ArrowRecords

        records = ArrowRecords(self.lane.plan, batch)
        intake, first = self.intake, self._offset
        while (at := intake.position - first) < len(records):
            self._stop_if_replayable()
            stop = min(at + self._pump.reading.arrow_rows, len(records))
            self._set_aside()
            made = records.block(intake, at, stop)
            if made is None:
                while at < stop:  # wide or nested rows are slow to make, so the step follows the clock
                    end = min(at + min(max(self._step, _FEWEST_OBJECT_ROWS), _MOST_OBJECT_ROWS), stop)
                    self._offset = first + at
                    await self._read_list(records.rows(at, end))
                    at = end
                self._warn_of_nanos(records.dropped_nanos())
                continue
            self._warn_of_nanos(records.dropped_nanos())
            self._cut_at = intake.position
            self._blocks += [made[0]] if made[0] else []
            if made[1]:
                async with self._passing:
                    for record in made[1]:
                        await self._pump.incident(record, None)
            await self._attend()
        self._offset = first + len(records)

    def _warn_of_nanos(self, names: list[str]) -> None:
        for name in names:
            warned = _warned_of_nanos.setdefault(self._pump, set())
            if name not in warned:
                warned.add(name)
                _log.warning(
                    "column %r has nanoseconds, and Python's times end at microseconds, so values that "
                    "differ by less count as equal; to tell them apart, store the column as 64-bit integers",
                    name,
                )

    async def pass_incident(self) -> None:
        if self.intake.incident is not None:
            record, error = self.intake.incident
            self.intake.incident = plain(record), error
            if error is not None:
                error.record = plain(error.record)
        await super().pass_incident()

    def _stop_if_replayable(self) -> None:
        """What cannot be read again is read to the end of its batch."""
        if self._replays and self._pump.is_stopping:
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
        ahead, self._ahead = self._ahead, None
        await self._thread.close(getattr(ahead, "close", None))

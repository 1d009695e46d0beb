"""The push source. A send goes straight into the run's intake when it can, and is staged when not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic

from streamcombine.combiners.base import whole_number
from streamcombine.errors import OptionError, RunStateError
from streamcombine.runtime.input.feed import Feed, FeedHost, FeedingSource, SplitPlan
from streamcombine.runtime.input.inlet_feed import InletFeed
from streamcombine.runtime.input.staging import Staging

if TYPE_CHECKING:  # a default spares `Inlet()` an annotation, and `typing` has those only from 3.13
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")


class Inlet(Generic[T]):
    """A source that handlers push records into. It feeds one run. `Inlet[Event]()` gives their type.

    Args:
        capacity: How many records may wait for the run before the inlet is full.
        durable: Whether a send returns only once its record is valid and on disk, in a journal in the run's
            `checkpoint=` directory. After a crash, the next run replays the journal.

    Example:
        >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
        ...     await inlet.send(("a", 2))
        ...     inlet.close()
        ...     print([result.value async for result in run])
        [2]
    """

    def __init__(self, capacity: int = 16_384, *, durable: bool = False) -> None:
        if type(durable) is not bool:
            raise OptionError(f"durable must be True or False, not {durable!r:.80}")
        self._staging = Staging(whole_number("capacity", capacity), durable)

    async def send(self, record: T) -> None:
        """Hand over a record, waiting while the inlet is full.

        A cancelled send adds nothing, unless the inlet is durable: then it may still count.

        Args:
            record: The record to combine.

        Raises:
            InletClosed: If the inlet is closed, or its run has stopped reading.
            RecordError: If the inlet is durable, and the record is malformed.
            CheckpointError: If the inlet is durable, and the record could not be stored. It does not count.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     print([result.value for result in await run.snapshot()])
            [2]
        """
        add = self._staging.add
        if add is None:
            await self._staging.send(record)
        elif add(record):
            self._staging.check_room()

    def send_nowait(self, record: T) -> None:
        """Hand over a record without waiting. A durable inlet refuses this.

        Args:
            record: The record to combine.

        Raises:
            InletClosed: If the inlet is closed, or its run has stopped reading.
            InletFull: If there is no room.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     inlet.send_nowait(("a", 2))
            ...     print([result.value for result in await run.snapshot()])
            [2]
        """
        add = self._staging.add
        if add is None:
            if self._staging.is_durable:
                raise RunStateError(
                    "a durable inlet has to wait for the disk, so write `await inlet.send(record)`"
                )
            self._staging.stage(record)
        elif add(record):
            self._staging.check_room()

    def send_threadsafe(self, record: T) -> None:
        """Hand over a record from another thread, which blocks while the inlet is full, or until it is on
        disk.

        Args:
            record: The record to combine.

        Raises:
            InletClosed: If the inlet is closed, or its run has stopped reading.

        Example:
            >>> import asyncio
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await asyncio.to_thread(inlet.send_threadsafe, ("a", 2))
            ...     print([result.value for result in await run.snapshot()])
            [2]
        """
        self._staging.send_from_thread(record)

    def close(self) -> None:
        """End the input. What was sent is still combined; later sends raise InletClosed.

        This finishes the job: with a checkpoint, a later run reads nothing. To shut down a job that should go
        on, leave the run's block instead.

        Example:
            >>> inlet = stc.Inlet()
            >>> await inlet.send(("a", 2))
            >>> inlet.close()
            >>> await stc.combine_by_key(inlet, stc.Sum())
            {'a': 2}
        """
        self._staging.close()

    def __streamcombine_source__(self) -> InletSource:
        return InletSource(self._staging)


class InletSource(FeedingSource):
    def __init__(self, staging: Staging) -> None:
        self.staging = staging
        self._has_feed = False

    def check(self, has_checkpoint: bool) -> None:
        if self.staging.is_durable and not has_checkpoint:
            raise OptionError(
                "Inlet(durable=True) keeps its journal beside the checkpoints, so pass checkpoint= too"
            )

    async def open_feed(self, pump: FeedHost, plan: SplitPlan) -> Feed:
        if self.staging.reader is not None:
            raise RunStateError("an Inlet feeds one run, once; make a new one for each")
        self._has_feed = True
        self.staging.reader = feed = InletFeed(pump, plan, self.staging)
        return feed

    def refuse(self, reason: str) -> None:
        self.staging.refusal = reason
        self.staging.close()

    async def release(self, cause: BaseException | None) -> None:
        staging = self.staging
        if self._has_feed or staging.reader is None:  # leave alone an inlet that feeds another run
            staging.cause = cause
            staging.close()
            staging.wake_senders()

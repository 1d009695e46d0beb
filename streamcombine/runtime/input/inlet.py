"""The push source. A send goes straight into the run's intake when it can, and is staged when not."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streamcombine.combiners.base import whole_number
from streamcombine.core.instants import to_micros
from streamcombine.core.pieces import Piece
from streamcombine.core.spec import BEGIN
from streamcombine.errors import InletClosed, InletFull, RunStateError
from streamcombine.runtime.input.feed import Feed, FeedHost, FeedingSource, SplitPlan
from streamcombine.stages.messages import Progress

_STAGED_PER_TURN = 1024


def _copied(record: Any) -> Any:
    """For a record that has to wait, since its sender may reuse a dict or list."""
    return record.copy() if type(record) in (dict, list) else record


class Inlet:
    """A source that handlers push records into. It feeds one run.

    Args:
        capacity: How many records may wait for the run before the inlet is full.

    Example:
        >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
        ...     await inlet.send(("a", 2))
        ...     inlet.close()
        ...     print([result.value async for result in run])
        [2]
    """

    def __init__(self, capacity: int = 16_384) -> None:
        self._capacity = whole_number("capacity", capacity)
        self._add: Callable[[Any], bool] | None = None  # set while nothing is staged and there is room
        self._staged: deque[tuple[Any, int]] = deque()  # with the time of the send
        self._senders: deque[asyncio.Future[None]] = deque()
        self._threads = threading.Condition()  # also guards `_add`, `_closed` and additions to `_staged`
        self._closed = False
        self._refusal = "it takes no more records"
        self._cause: BaseException | None = None
        self._feed: InletFeed | None = None

    async def send(self, record: Any) -> None:
        """Hand over a record, waiting while the inlet is full. A cancelled send adds nothing.

        Args:
            record: The record to combine.

        Raises:
            InletClosed: If the inlet is closed, or its run has stopped reading.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     print([result.value for result in await run.snapshot()])
            [2]
        """
        add = self._add
        if add is None:
            await self._wait_for_room()
            self.send_nowait(record)
        elif add(record):
            self._check_room()

    def send_nowait(self, record: Any) -> None:
        """Hand over a record without waiting.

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
        add = self._add
        if add is None:
            self._stage(record)
        elif add(record):
            self._check_room()

    def send_threadsafe(self, record: Any) -> None:
        """Hand over a record from another thread, which blocks while the inlet is full.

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
        with self._threads:
            if not (self._feed and self._feed.thread == threading.get_ident()):
                self._threads.wait_for(lambda: self._closed or self._room > 0)
            self._stage(record)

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
        with self._threads:
            self._closed, self._add = True, None
            self._threads.notify_all()
        if self._feed is None:
            self._wake_senders()
        else:
            self._feed.wake()

    def __streamcombine_source__(self) -> InletSource:
        return InletSource(self)

    @property
    def _room(self) -> int:
        return self._capacity - len(self._staged) - (self._feed._held if self._feed else 0)

    def _check_room(self) -> None:
        assert self._feed is not None
        if not self._feed.can_take_more():
            self._add = None

    def _stage(self, record: Any) -> None:
        with self._threads:
            if self._closed:
                reason = f"its run has failed: {self._cause!r:.200}" if self._cause else self._refusal
                raise InletClosed(f"the inlet is closed; {reason}") from self._cause
            if self._room <= 0:
                raise InletFull(f"the inlet holds {self._capacity} records; await send(), or raise capacity=")
            self._add = None
            self._staged.append((_copied(record), self._feed.time_of_send() if self._feed else BEGIN))
            if self._feed and len(self._staged) == 1:
                self._feed.wake()

    async def _wait_for_room(self) -> None:
        if self._feed and len(self._staged) % _STAGED_PER_TURN == 0:
            await asyncio.sleep(0)
        while self._room <= 0 and not self._closed:
            woken = asyncio.get_running_loop().create_future()
            self._senders.append(woken)
            try:
                await woken
            except asyncio.CancelledError:
                with suppress(ValueError):
                    self._senders.remove(woken)
                self._wake_senders()  # its place may go to another
                raise

    def _wake_senders(self) -> None:
        room = len(self._senders) if self._closed else self._room
        while room > 0 and self._senders:
            if not (woken := self._senders.popleft()).done():
                woken.set_result(None)
                room -= 1
        with self._threads:
            self._threads.notify_all()


class InletSource(FeedingSource):
    def __init__(self, inlet: Inlet) -> None:
        self._inlet = inlet
        self._has_feed = False

    def check(self, has_checkpoint: bool) -> None:
        """Any run can read an inlet."""

    async def open_feed(self, pump: FeedHost, plan: SplitPlan) -> Feed:
        if self._inlet._feed is not None:
            raise RunStateError("an Inlet feeds one run, once; make a new one for each")
        self._has_feed = True
        self._inlet._feed = InletFeed(pump, plan, self._inlet)
        return self._inlet._feed

    def refuse(self, reason: str) -> None:
        self._inlet._refusal = reason
        self._inlet.close()

    async def release(self, cause: BaseException | None) -> None:
        inlet = self._inlet
        if self._has_feed or inlet._feed is None:  # leave alone an inlet that feeds another run
            inlet._cause = cause
            inlet.close()
            inlet._wake_senders()


class InletFeed(Feed):
    interruptible = False

    def __init__(self, pump: FeedHost, plan: SplitPlan, inlet: Inlet) -> None:
        super().__init__(pump, plan)
        self._inlet = inlet
        self._limit = min(self._limit, inlet._capacity)
        self._woken = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()

    def time_of_send(self) -> int:
        return to_micros(self._pump.clock.now()) if self.plan.records.arrival else BEGIN

    def wake(self) -> None:
        if threading.get_ident() == self.thread:
            self._woken.set()
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._woken.set)

    def can_take_more(self) -> bool:
        """Called by a send for which `Intake.add` gave True. False makes later sends stage their records."""
        intake = self.intake
        self._pump.linger()
        intake.wake_at = self._released_at + self._limit
        if intake.incident is not None:
            intake.incident = _copied(intake.incident[0]), intake.incident[1]
        elif intake.position < intake.wake_at:
            return True
        self._woken.set()
        return False

    def is_busy(self) -> bool:
        return bool(self._inlet._staged) or super().is_busy()

    def cut(self) -> tuple[list[Piece], Progress]:
        cut = super().cut()
        self._inlet._wake_senders()
        return cut

    def _take_staged(self, most: int) -> int:
        """A record stays staged until the intake has counted it, or another thread would see false room."""
        staged, intake = self._inlet._staged, self.intake
        taken = 0
        while staged and taken < most and intake.incident is None:
            record, intake.stamp = staged[0]
            intake.add(record)
            staged.popleft()
            taken += 1
        intake.stamp = BEGIN
        return taken

    async def collect(self) -> None:
        await self._pass_pending()
        goal = self.intake.position + len(self._inlet._staged)
        while self.intake.position < goal:
            self._take_staged(min(goal - self.intake.position, _STAGED_PER_TURN))
            await self._pass_pending()
            await self._pacer.give_turn()

    async def _read(self) -> None:
        inlet = self._inlet
        while True:
            self._woken.clear()
            if inlet._closed:
                inlet._wake_senders()
            self._take_staged(self._step_size)
            await self._between_steps()
            with inlet._threads:
                if inlet._staged or self.intake.incident is not None or self._held >= self._limit:
                    continue
                if inlet._closed:
                    return
                inlet._add = self.intake.add
            self.is_waiting = True
            await self._woken.wait()
            self.is_waiting = False

    def stop(self) -> None:
        self._inlet.close()

    async def close(self) -> None:
        self._inlet._add = None

"""Where an inlet's records wait for its run, and its senders for room."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeAlias

from streamcombine.core.pieces import Partial
from streamcombine.core.records import copied
from streamcombine.core.spec import BEGIN
from streamcombine.errors import InletClosed, InletFull, RunStateError
from streamcombine.runtime.state_reads import StateReader

STAGED_PER_TURN = 1024


class Question(NamedTuple):
    """From `send_and_get`. The answer is the row of the record's key, if it has one."""

    reader: StateReader
    answer: asyncio.Future[Partial | None]


Staged: TypeAlias = tuple[Any, int, Question | None]  # a record, and the time of its send


class StagingReader(Protocol):
    """What the senders need of the inlet's feed, which documents these."""

    loop: asyncio.AbstractEventLoop
    thread: int

    @property
    def held(self) -> int: ...
    def time_of_send(self) -> int: ...
    def wake(self) -> None: ...
    def can_take_more(self) -> bool: ...
    def store(self, record: Any, question: Question | None) -> asyncio.Future[Any]: ...


class Staging:
    def __init__(self, capacity: int, is_durable: bool) -> None:
        self.capacity, self.is_durable = capacity, is_durable
        self.add: Callable[[Any], bool] | None = None  # set while nothing is staged and there is room
        self.staged: deque[Staged] = deque()
        self.guard = threading.Condition()  # of `add`, `is_closed` and additions to `staged`
        self.is_closed = False
        self.is_ready = not is_durable  # a durable inlet takes nothing until its journal is open
        self.refusal = "it takes no more records"
        self.cause: BaseException | None = None
        self.reader: StagingReader | None = None
        self._senders: deque[asyncio.Future[None]] = deque()

    @property
    def _room(self) -> int:
        return self.is_ready * (self.capacity - len(self.staged) - (self.reader.held if self.reader else 0))

    def closed_error(self, cause: BaseException | None = None) -> InletClosed:
        cause = self.cause or cause
        reason = f"its run has failed: {cause!r:.200}" if cause else self.refusal
        error = InletClosed(f"the inlet is closed; {reason}")
        error.__cause__ = cause
        return error

    def check_room(self) -> None:
        """Stop direct sends if the feed has no room for more. Called when `add` gives True."""
        assert self.reader is not None
        if not self.reader.can_take_more():
            self.add = None

    async def send(self, record: Any, question: Question | None = None) -> Any:
        """Stage or store a record that `add` cannot take. With a question, it gives the answer."""
        if self.reader and not (self.is_durable or question or len(self.staged) % STAGED_PER_TURN):
            await asyncio.sleep(0)
        while not self.is_durable:
            if (add := self.add) and question is None:  # the feed has caught up meanwhile
                return self.check_room() if add(record) else None
            with self.guard:  # or a thread might take the room first
                if is_staged := self._room > 0 or self.is_closed:
                    self.stage(record, question)
            if is_staged:
                return None if question is None else await question.answer
            await self._wait_for_room()
        if self._room <= 0:
            await self._wait_for_room()
        if self.is_closed or self.reader is None:
            raise self.closed_error()
        return await self.reader.store(record, question)

    def send_from_thread(self, record: Any) -> None:
        with self.guard:
            is_on_loop = self.reader is not None and self.reader.thread == threading.get_ident()
            if not is_on_loop:
                self.guard.wait_for(lambda: self.is_closed or self._room > 0)
            if not self.is_durable:
                return self.stage(record)
            if self.is_closed or self.reader is None:
                raise self.closed_error()
            if is_on_loop:
                raise RunStateError(
                    "send_threadsafe would block the event loop; write `await inlet.send(record)`"
                )
            sending = asyncio.run_coroutine_threadsafe(self.send(copied(record)), self.reader.loop)
        sending.result()

    def stage(self, record: Any, question: Question | None = None) -> None:
        with self.guard:
            if self.is_closed:
                raise self.closed_error()
            if self._room <= 0:
                raise InletFull(f"the inlet holds {self.capacity} records; await send(), or raise capacity=")
            self.add = None
            self.staged.append(
                (copied(record), self.reader.time_of_send() if self.reader else BEGIN, question)
            )
            if self.reader and len(self.staged) == 1:
                self.reader.wake()

    def close(self) -> None:
        with self.guard:
            self.is_closed, self.add = True, None
            self.guard.notify_all()
        if self.reader is None:
            self.wake_senders()
        else:
            self.reader.wake()

    async def _wait_for_room(self) -> None:
        while self._room <= 0 and not self.is_closed:
            woken = asyncio.get_running_loop().create_future()
            self._senders.append(woken)
            try:
                await woken
            except asyncio.CancelledError:
                with suppress(ValueError):
                    self._senders.remove(woken)
                self.wake_senders()  # its place may go to another
                raise

    def wake_senders(self) -> None:
        room = len(self._senders) if self.is_closed else self._room
        while room > 0 and self._senders:
            if not (woken := self._senders.popleft()).done():
                woken.set_result(None)
                room -= 1
        with self.guard:
            self.guard.notify_all()

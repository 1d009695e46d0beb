"""Writing a durable inlet's sends to its journal. Those that come during one write share the next sync."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

from streamcombine.errors import CheckpointError, RunStateError, SerializationError
from streamcombine.runtime.input.staging import Staged
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.threads import Threads
from streamcombine.state.journal import Journal, JournalWrite
from streamcombine.state.key_classes import ProgramMismatch
from streamcombine.state.serializers import guarded

_LARGEST_RECORD = 64 << 20
_BYTES_PER_WRITE = 64 << 20  # or one record, which keeps a write far below the limit for a frame

Replayed: TypeAlias = Iterable[tuple[Any, int]]  # records, with their first times of arrival


class _Send(NamedTuple):
    entry: Staged
    payload: bytes
    outcome: asyncio.Future[Any]  # for an entry with a question, its answer


def fail(outcomes: Iterable[asyncio.Future[Any]], error: Callable[[], BaseException]) -> None:
    """Each gets an error of its own, since raising one extends its traceback."""
    for outcome in outcomes:
        if not outcome.done():
            outcome.set_exception(error())


def stored_unread() -> RunStateError:
    return RunStateError("the record is stored and counts, but the run ended before its key's value was read")


class JournalWriter:
    """`on_written` is given the entries of each write, or none if it failed, before their senders go on."""

    def __init__(self, saver: Saver, source: int, on_written: Callable[[list[Staged]], None]) -> None:
        self._saver, self._on_written = saver, on_written
        self._journal, self._thread = Journal(saver.directory, source), Threads()
        self._waiting: list[_Send] = []  # in order, until their write has ended
        self._writing: tuple[int, Future[None]] | None = (
            None  # the write under way, after its number of sends
        )
        self._has_sends = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def first_time(self) -> int | None:
        """Of the earliest send that is not yet written."""
        return self._waiting[0].entry[1] if self._waiting else None

    async def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await self._thread.call(function, *arguments)
        except OSError as error:
            raise CheckpointError(
                f"cannot use the journal in {self._saver.directory}: {error.strerror}"
            ) from error

    async def replay(self, start: int) -> AsyncIterator[Replayed]:
        """Call it to its end before anything else."""
        writes = self._journal.read(start)

        def next_records() -> list[tuple[Any, int]]:
            records: list[tuple[Any, int]] = []
            while len(records) < 1024 and (write := next(writes, None)):
                records += self._decoded(write)
            return records

        while records := await self._call(next_records):
            yield records
        await self._call(self._journal.repair)

    def _decoded(self, write: JournalWrite) -> Replayed:
        name = f"the journal in {self._saver.directory}"
        loads = self._saver.serializer_called(write.serializer, name).loads
        try:
            return [
                (loads(payload)[0], time) for payload, time in zip(write.records, write.times, strict=True)
            ]
        except ProgramMismatch as error:
            raise CheckpointError(f"cannot replay {name}: {error}") from error

    def submit(self, entry: Staged, outcome: asyncio.Future[Any]) -> None:
        payload = guarded(lambda: self._saver.serializer.dumps([entry[0]]))
        if len(payload) > _LARGEST_RECORD:
            raise SerializationError(
                f"a durable record takes at most {_LARGEST_RECORD:,} bytes, not {len(payload):,}"
            )
        self._waiting.append(_Send(entry, payload, outcome))
        self._has_sends.set()

    async def keep_writing(self) -> None:
        while True:
            await self._has_sends.wait()
            self._has_sends.clear()
            while self._waiting:
                await self._write_next()

    async def _write_next(self) -> None:
        entries, payloads, _ = zip(*self._waiting, strict=True)
        while len(payloads) > 1 and sum(map(len, payloads)) > _BYTES_PER_WRITE:
            entries, payloads = entries[: len(entries) // 2], payloads[: len(entries) // 2]
        times = [time for _, time, _ in entries]
        call = self._thread.start(self._journal.append, self._saver.serializer_name, times, payloads)
        self._writing = len(entries), call
        try:
            await asyncio.wrap_future(call)
        except OSError as error:
            self._conclude(error)
            self._on_written([])
        else:
            self._on_written(list(entries))
            self._conclude(None)

    def _conclude(self, error: OSError | None) -> None:
        """Tell the senders how the write went, but for those whose question is still to be answered."""
        assert self._writing is not None
        count, self._writing = self._writing[0], None
        sends, self._waiting = self._waiting[:count], self._waiting[count:]
        if error is not None:
            message = (
                f"cannot write to the journal in {self._saver.directory}: {error.strerror}; "
                "the record is not counted"
            )
            fail((send.outcome for send in sends), lambda: CheckpointError(message))
        for (_, _, question), _, outcome in sends:
            if question is None and not outcome.done():
                outcome.set_result(None)

    async def trim(self, covered: int) -> None:
        await self._call(self._journal.end_segment)
        await self._call(self._journal.trim, covered)

    async def close(self, refusal: Callable[[], BaseException]) -> None:
        """A write that was under way when the run ended still counts, since the next run replays it."""
        sends = self._waiting
        try:
            await self._thread.close(self._journal.end_segment, seconds=None)
            if self._writing and not (call := self._writing[1]).cancelled() and call.exception() is None:
                written = sends[: self._writing[0]]
                self._conclude(None)
                fail((send.outcome for send in written), stored_unread)
        finally:
            fail((send.outcome for send in sends), refusal)

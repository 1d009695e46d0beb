"""The feed of an Inlet. It takes records in the order of their sends, whatever each has to wait for."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from streamcombine import core
from streamcombine.core.instants import to_micros
from streamcombine.core.interface import Keys
from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.records import copied, read_field
from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import CheckpointError, RecordError
from streamcombine.model.protocols import Malformed
from streamcombine.runtime.input.feed import Feed, FeedHost, SplitPlan
from streamcombine.runtime.input.journaling import JournalWriter, fail, stored_unread
from streamcombine.runtime.input.staging import STAGED_PER_TURN, Question, Staged, Staging
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.state_reads import StateReader
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.intakes import Validator
from streamcombine.stages.messages import SplitProgress


class InletFeed(Feed):
    interruptible = False

    def __init__(self, pump: FeedHost, plan: SplitPlan, staging: Staging) -> None:
        super().__init__(pump, plan)
        self.staging, self._staged = staging, staging.staged
        self._limit = min(self._limit, staging.capacity)
        self._woken = asyncio.Event()
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self._taken = 0  # staged records so far
        self._asking: Question | None = None  # taken, and not yet answered
        self._writer: JournalWriter | None = None
        self._validator = Validator(plan.reading, pump.clock.now) if staging.is_durable else None
        # The number in the journal of the next record, and that of the latest checkpoint.
        self._journaled = self._saved = plan.start.position if type(plan.start.position) is int else 0
        self._passed_time = BEGIN
        self._awaits_replay = staging.is_durable

    def _bookmark(self) -> tuple[Any, int]:
        return self._journaled or None, 0

    # For the senders

    @property
    def held(self) -> int:
        """The records that have left `staged`, or not yet reached it, and count toward the capacity."""
        return self._held + len(self._writer or ())

    def time_of_send(self) -> int:
        return to_micros(self._pump.clock.now()) if self.plan.reading.arrival else BEGIN

    def wake(self) -> None:
        if threading.get_ident() == self.thread:
            self._woken.set()
        else:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._woken.set)

    def can_take_more(self) -> bool:
        """Called by a send for which `add` gave True. False makes later sends stage their records."""
        intake = self.intake
        self._pump.linger()
        intake.wake_at = self._released_at + self._limit
        if intake.incident is not None:
            intake.incident = copied(intake.incident[0]), intake.incident[1]
        elif intake.position < intake.wake_at:
            return True
        self._woken.set()
        return False

    def store(self, record: Any, question: Question | None) -> asyncio.Future[Any]:
        """A durable send. The record is staged once it is on disk, so one that is not stored never counts."""
        assert self._validator is not None and self._writer is not None
        time, position = self.time_of_send(), self.intake.position + len(self._staged) + len(self._writer)
        if error := self._validator.error_of(record, position, time):
            self._count_as_rejected(error)
            raise error
        outcome = self.loop.create_future() if question is None else question.answer
        self._writer.submit((copied(record), time, question), outcome)
        return outcome

    def _count_as_rejected(self, error: RecordError) -> None:
        self._locate_error(error)
        with self.intakes.incident_set_aside():
            self.intake.add(Malformed(error.record, error))
            self.intakes.take_rejection()
        self._pump.linger()

    def send_and_read(self, record: Any, reader: StateReader) -> Partial | None:
        """Add a record and copy its key's row at once. Nothing may be staged, and the reader is at hand."""
        time = self.time_of_send()
        try:
            added = self._add_one(record, time, reader.number)
        finally:
            if self.intake.incident is not None or self.intake.position >= self.intake.wake_at:
                self.staging.check_room()
        return added and reader.read_now(*added, time)

    def _add_one(self, record: Any, time: int, view: int) -> tuple[Keys, Sequence[Piece]] | None:
        """Gives the record's key and the view's pieces up to it; or None if it is left out and has no key."""
        intake, judge = self.intake, self.intakes.judges[view]
        self.intakes.settle()
        left_out, intake.stamp = judge.late + judge.filtered, time
        intake.add(record)
        intake.stamp = BEGIN
        if error := self.intakes.take_rejection():
            self._locate_error(error)
            raise error
        self.intakes.settle()
        if judge.late + judge.filtered == left_out:
            pieces = self.take_pieces(view)
            keys = pieces[-1].keys
            return keys.take(core.backend.Ints.range(len(keys) - 1, len(keys))), pieces
        plan = self.plan.reading.views[view]
        try:
            parts = tuple(read_field(record, field) for field in plan.key)
            hash(key := parts if plan.composite else parts[0])
        except Exception:  # `where` may leave out just the records that have no key
            return None
        return core.backend.Keys.of([key]), self.take_pieces(view)

    # Taking staged records

    def is_busy(self) -> bool:
        return bool(self._staged or self._writer) or super().is_busy()

    def cut(self) -> tuple[list[list[Piece]], SplitProgress]:
        cut = super().cut()
        self.staging.wake_senders()
        return cut

    @property
    def waiting_since(self) -> int:
        """The time of the earliest send that is still on its way to the intake, or END if none is."""
        if self._awaits_replay:
            return BEGIN
        time = self._staged[0][1] if self._staged else self._writer.first_time if self._writer else None
        return END if time is None or time == BEGIN else time

    def pass_time(self, now: int) -> None:
        """Only as far as the earliest send that is still on its way, whose window must stay open for it."""
        self._passed_time = now = max(now, self._passed_time)
        super().pass_time(min(now, self.waiting_since))

    def _pop_staged(self) -> None:
        self._staged.popleft()
        self._taken += 1
        self._journaled += self.staging.is_durable

    def _take_staged(self, most: int) -> None:
        """Up to an incident, or a question that needs the pump paused.

        A record stays staged until the intake has counted it, or another thread would see false room.
        """
        staged, intake, goal = self._staged, self.intake, self._taken + most
        while staged and self._taken < goal and intake.incident is None:
            record, intake.stamp, question = staged[0]
            if question is None:
                intake.add(record)
                self._pop_staged()
            elif question.reader.is_at_hand:
                time = intake.stamp
                added = self._add_asked(question)
                self._answer(question, added and question.reader.read_now(*added, time))
            else:
                break
        intake.stamp = BEGIN

    def _add_asked(self, question: Question) -> tuple[Keys, Sequence[Piece]] | None:
        (record, time, _), self._asking = self._staged[0], question
        try:
            return self._add_one(record, time, question.reader.number)
        except RecordError as error:
            if not question.answer.done():
                question.answer.set_exception(error)
            return None
        finally:
            self._pop_staged()

    def _answer(self, question: Question, row: Partial | None) -> None:
        self._asking = None
        if not question.answer.done():
            question.answer.set_result(row)

    @property
    def _next_question(self) -> Question | None:
        return self._staged[0][2] if self._staged and self.intake.incident is None else None

    async def collect(self) -> None:
        await self._pass_pending()
        goal = self._taken + len(self._staged)
        while self._taken < goal:
            if question := self._next_question:
                add = partial(self._add_asked, question)
                self._answer(question, await question.reader.read_after(self, add, self._staged[0][1]))
            else:
                self._take_staged(min(goal - self._taken, STAGED_PER_TURN))
            await self._pass_pending()
            await self._pacer.give_turn()

    async def _read(self) -> None:
        staging = self.staging
        while True:
            self._woken.clear()
            if staging.is_closed:
                staging.wake_senders()
            self._take_staged(self._step_size)
            if (question := self._next_question) and not question.reader.is_at_hand:
                async with self._pump.paused():
                    await self.collect()
            if self._writer is not None and self.plan.reading.arrival:
                self.pass_time(BEGIN)
                if self.has_news:
                    self._pump.linger()
            await self._between_steps()
            with staging.guard:
                if self._staged or self.intake.incident is not None or self._held >= self._limit:
                    continue
                if staging.is_closed and not self._writer:
                    return
                staging.add = None if staging.is_durable else self.intake.add
            self.is_waiting = True
            await self._woken.wait()
            self.is_waiting = False

    def stop(self) -> None:
        self.staging.close()

    async def close(self) -> None:
        self.staging.add = None
        questions = [self._asking, *(question for _, _, question in self._staged)]
        fail((question.answer for question in questions if question), self._why_unanswered)
        if self._writer is not None:
            await self._writer.close(self.staging.closed_error)

    def _why_unanswered(self) -> Exception:
        return stored_unread() if self.staging.is_durable else self.staging.closed_error()

    # The journal

    async def open_journal(self, saver: Saver, tasks: Tasks) -> int:
        """While the pump is paused, replay what the checkpoint lacks, and give the number of those records.

        An inlet that is no longer durable still replays what it had stored.
        """
        self._writer = writer = JournalWriter(saver, self.plan.source, self._stage_written)
        async for records in writer.replay(self._journaled):
            for record, self.intake.stamp in records:
                self.intake.add(record)
                self._journaled += 1
                if self.intake.incident is not None:
                    self._refuse_if_rejected(saver)
                    await self.pass_incidents()
            self.intake.stamp = BEGIN
            await self._pass_pending()
            await self._pump.send_on(self)
        self._awaits_replay = False
        if self.staging.is_durable:
            tasks.spawn(writer.keep_writing())
            self.staging.is_ready = True
            self.staging.wake_senders()
        return self._journaled - self._saved

    def _refuse_if_rejected(self, saver: Saver) -> None:
        """A replayed record was valid once, and its sender was told that it counts."""
        if error := self.intakes.take_rejection():
            raise CheckpointError(
                f"the journal in {saver.directory} holds a record that the job has changed too much to read: "
                f"{error}. Start the job once as it was and leave its block, which saves those records"
            ) from error

    def _stage_written(self, entries: list[Staged]) -> None:
        self._staged.extend(entries)
        self._woken.set()
        if not entries:
            self.staging.wake_senders()

    async def note_saved(self, position: int | None) -> None:
        """Two checkpoints are kept, and the journal keeps all that the older of them lacks."""
        covered, self._saved = self._saved, position or 0
        if self._writer is not None and self._journaled:
            await self._writer.trim(covered)

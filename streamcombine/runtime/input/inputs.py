"""The input of one attempt: its splits, where each is read, and how far each has reported."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import CheckpointError
from streamcombine.model.results import Stats
from streamcombine.plan.plan import Plan
from streamcombine.runtime.attempt import Attempt
from streamcombine.runtime.input.feed import SplitPlan
from streamcombine.runtime.input.inlet import InletSource
from streamcombine.runtime.input.inlet_feed import InletFeed
from streamcombine.runtime.input.opening import SplitRegister, marks_of_source, open_feed
from streamcombine.runtime.input.pump import Pump
from streamcombine.runtime.input.splits import SplitFeed, is_local
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.traffic import Traffic
from streamcombine.stages.coordinator import Letter
from streamcombine.stages.messages import Action, ReadOn, ReadSplits, SplitProgress
from streamcombine.state.checkpoints import START_ANEW, IdsMark, SourceMark
from streamcombine.state.codec import Codec
from streamcombine.state.held_ids import HeldIds
from streamcombine.state.serializers import Pickle, within_run
from streamcombine.state.spill import Spill
from streamcombine.wording import log


def held_ids(plan: Plan, mark: IdsMark | None) -> HeldIds | None:
    if (dedupe := plan.input.dedupe) is None:
        return None
    spill = Spill(dedupe.spill_dir, Codec((), within_run(plan.serializer)))
    return HeldIds(dedupe.within, dedupe.memory_limit, spill, mark.floor if mark else BEGIN)


class Inputs:
    def __init__(self, plan: Plan, register: SplitRegister, traffic: Traffic, attempt: Attempt) -> None:
        self.plan, self.register, self._directory = plan.input, register, plan.checkpoint
        self._traffic, self._attempt = traffic, attempt
        self._pump: Pump = traffic.pump
        self.ids = self._pump.ids
        self.inlets: list[InletFeed] = []
        self.reported: dict[int, SplitProgress] = {}
        self._unended: dict[int, SplitProgress] = {}
        self._reader_turns = cycle(range(traffic.roots[0].job.workers))
        self._waiting_readers: deque[int] = deque()  # workers whose reports backpressure leaves unanswered

    def by_label(self) -> Iterator[tuple[str, SplitProgress]]:
        return ((label, self.reported[split.start.split]) for label, split in self.register.by_label.items())

    @property
    def can_be_read_again(self) -> bool:
        return not any(is_local(split.split) for split in self.register.by_label.values())

    @property
    def has_staged(self) -> bool:
        """Whether a send has returned whose record is not yet in its feed."""
        return any(feed.staging.staged for feed in self.inlets)

    # Opening

    async def open(self, split: SplitPlan) -> None:
        start, now = split.start, self._traffic.now()
        self.reported[start.split] = self._unended[start.split] = start
        for view, had in zip(self._traffic.roots, start.views, strict=True):
            view.coordinator.add_split(split.name, had, now, split.in_worker, split.can_wait)
            view.coordinator.note_behind(start.split, start.is_behind)
        if split.opens_late and not split.in_worker:
            self._pump.add_file(split)
        elif not split.in_worker:
            feed = await open_feed(self.plan.sources[split.source], self._pump, split)
            self._attempt.cleanup.push_async_callback(self._attempt.callbacks.close, split.name, feed.close)
            self._pump.add(feed)
            self.inlets += [feed] if isinstance(feed, InletFeed) else []

    async def replay_journals(self, saver: Saver) -> None:
        for source in set(await saver.sources_with_journals()) - {feed.plan.source for feed in self.inlets}:
            raise CheckpointError(
                f"{self._directory} has the journal of a durable Inlet as source {source}, "
                "which this run does "
                f"not have; pass an Inlet there, or {START_ANEW}"
            )
        async with self._pump.paused():
            for feed in self.inlets:
                await self._replay(feed, saver)

    async def _replay(self, feed: InletFeed, saver: Saver) -> None:
        """A record on which a combiner fails would fail every start, so that error names the way out."""
        tasks = self._attempt.tasks
        try:
            if await feed.open_journal(saver, tasks):
                async with self._traffic.barrier(self._traffic.roots, Action.SETTLE):
                    pass
        except BaseException as raised:  # a stage that fails cancels this task
            if isinstance(error := tasks.error or raised, Exception) and not isinstance(
                error, CheckpointError
            ):
                error.add_note(
                    f"while replaying the journal in {self._directory}. To go on without the record that "
                    "causes this, start once with a function as where= that leaves it out"
                )
            raise

    async def hand_to_workers(self, splits: Sequence[SplitPlan]) -> None:
        shares: dict[int, list[SplitPlan]] = {}
        for split in splits:
            if split.in_worker:
                shares.setdefault(next(self._reader_turns), []).append(split)
        await self._traffic.roots[0].send(
            Letter(to, ReadSplits(Pickle().dumps((self.plan.batching, share))))
            for to, share in shares.items()
        )

    async def refuse(self, splits: Sequence[SplitPlan]) -> None:
        """For a job that has finished. Its files are only opened, to see that they are the same ones."""
        for split in splits:
            if split.split and self.plan.sources[split.source].is_finite and not is_local(split.split):
                feed = SplitFeed(self._pump, split)
                self._attempt.cleanup.push_async_callback(feed.close)
                await feed.verify()
        reason = f"the job in {self._directory} has finished"
        for planned in self.plan.sources:
            if isinstance(planned.source, InletSource):
                planned.source.refuse(
                    f"{reason}, since an earlier run's inlet was closed or the run was drained. "
                    "To shut down a "
                    "job that should go on, leave its `async with` block or await run.suspend(). "
                    f"To take records again, {START_ANEW}"
                )
        await self._pump.stop()
        log.warning("%s, so its sources are not read; to read them again, %s", reason, START_ANEW)

    # Progress

    def record(self, progress: SplitProgress, worker: int | None) -> None:
        self.reported[progress.split] = self._unended[progress.split] = progress
        if progress.ended:
            del self._unended[progress.split]
        if worker is not None:
            self.register.note_bytes_read(progress)
            self._waiting_readers.append(worker)
        if self.ids is not None:
            self.ids.raise_floor(self._slowest_time(self.ids.floor, progress.highest))

    def _slowest_time(self, floor: int, latest: int) -> int:
        """No split will judge a duplicate by an earlier time, so ids may expire by this one."""
        if all(reading.arrival for reading in self.plan.readings):
            # One clock times all splits, and only an inlet has records that wait.
            return min([latest, *(feed.waiting_since for feed in self.inlets)])
        if self.plan.idle_timeout is not None:
            closed = (view.coordinator.event_time for view in self._traffic.roots)
            floor = max(floor, min((time for time in closed if BEGIN < time < END), default=BEGIN))
        slowest = END
        for progress in self._unended.values():
            if (slowest := min(slowest, progress.highest)) <= floor:
                break
        return floor if slowest == END else max(floor, slowest)

    def answer_readers(self) -> None:
        while self._waiting_readers and self._pump.is_open:
            self._traffic.roots[0].links.workers[self._waiting_readers.popleft()].post(ReadOn())

    def progress(self) -> dict[int, SplitProgress]:
        """Of each split, by its number. The next barrier covers it."""
        return self.reported | self._pump.progress()

    async def note_saved(self, marks: Mapping[str, SourceMark]) -> None:
        """A checkpoint now holds these, by label."""
        for feed in self.inlets:
            await feed.note_saved(marks[str(feed.plan.source)].position)
        for source, steward in self.register.stewards.items():
            own = marks_of_source(marks, source)
            await steward.note_saved({name: mark.position for name, mark in own.items()})

    def stats(self) -> Stats:
        """What has happened before the views."""
        counts = [
            (0,) * 4,
            *((p.records, p.rejected, p.filtered, p.duplicates) for p in self.progress().values()),
        ]
        records, rejected, filtered, duplicates = map(sum, zip(*counts, strict=True))
        return Stats(
            records_in=records,
            combined=records - rejected - filtered,
            rejected=rejected,
            filtered=filtered,
            duplicates=duplicates,
            spilled_bytes=self.ids.spilled_bytes if self.ids else 0,
        )

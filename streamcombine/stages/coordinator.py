"""The coordinator of one aggregation: it decides watermarks, counts barriers back in, and gives credit.

It has no event loop and no clock. Methods take the time, and return the `Letter`s to send to workers.

Invariants, given that letters are sent in the order returned:
- A watermark follows every block that was read before it, and never goes back.
- One barrier is out at a time. It needs no credit, so it comes back even if no result is taken.
- A merge stage gets credit only when one of its chunks is taken, which bounds the results in flight;
  but see `lift_credit`.
"""

from collections.abc import Iterator, Mapping, Set
from itertools import cycle
from typing import NamedTuple

from streamcombine.core.instants import to_datetime
from streamcombine.core.pieces import Block, Partial, Piece, ranges
from streamcombine.core.spec import BEGIN, END
from streamcombine.model.results import Stats
from streamcombine.plan.job import Job
from streamcombine.stages.end_order import EndOrder
from streamcombine.stages.merge import ALL_RESULTS, cost
from streamcombine.stages.messages import (
    Action,
    Barrier,
    Chunk,
    Credit,
    Data,
    Message,
    Passed,
    Progress,
    Resume,
    StageStatus,
    Watermark,
    WorkerStatus,
)
from streamcombine.stages.watermarks import Track, Watermarks

_LEAST_SHARE = 64  # records of a block that are worth sending to a worker of their own


class Letter(NamedTuple):
    """`to` is the number of a worker; for Credit, of a merge stage."""

    to: int
    message: Message


class Coordinator:
    def __init__(self, job: Job, idle_timeout: int | None) -> None:
        self.results = EndOrder(job, job.stages, self._give_credit)
        self._job = job
        self._grid = job.window.new_grid()
        self._watermarks = Watermarks(idle_timeout, job.resumed_at)
        self._may_idle = idle_timeout is not None
        self._sent = job.resumed_at  # the last watermark sent
        self._next_close = BEGIN  # no window closes before this, so no watermark need be sent
        self._turns = cycle(range(job.workers))
        self._passes_due = 0
        self._stages = [StageStatus(number) for number in range(job.stages)]
        self._worker_rows = [0] * job.workers
        self._held_up_at: int | None = None
        self._unreported: set[int] = set()  # splits that a worker reads, and has yet to report on
        self._stored: set[int] = set()  # files that a worker reads; one that waits its turn is not idle
        self._behind: set[int] = set()  # splits whose records are on their way from a broker
        self._credits: list[Letter] = []

    # Splits and their records

    def add_split(
        self, name: str, progress: Progress, now: int, in_worker: bool = False, can_wait: bool = False
    ) -> None:
        self._watermarks.add(Track(name, progress, now))
        if in_worker:
            (self._stored if can_wait else self._unreported).add(progress.split)

    def track(self, split: int) -> Track:
        return self._watermarks.tracks[split]

    def report(self, progress: Progress, now: int) -> bool:
        """Note that a split's records up to here were sent. True if the watermark may now move."""
        before = self.track(progress.split).progress
        self._watermarks.record(progress, now)
        self._unreported.discard(progress.split)
        return progress.ended or progress.watermark != before.watermark

    def note_behind(self, split: int, is_behind: bool) -> None:
        (self._behind.add if is_behind else self._behind.discard)(split)

    def share_out(self, piece: Piece, now: int) -> Iterator[Letter]:
        job = self._job
        if job.window.counts_arrivals() and isinstance(piece, Block):
            piece.arrived = max(now, self._sent)
        if (
            job.workers == 1
            or job.is_unboxed
            or isinstance(piece, Partial)
            or len(piece) < _LEAST_SHARE * job.workers
        ):
            yield Letter(next(self._turns), Data(piece))
        else:  # Python functions are slow enough that one block is worth sharing out
            for rows in ranges(0, len(piece), -(-len(piece) // job.workers)):
                yield Letter(next(self._turns), Data(piece.take(rows)))
        yield from self.time_out(now)

    # Watermarks

    @property
    def event_time(self) -> int:
        return self._watermarks.current

    @property
    def watermark(self) -> int:
        """What a checkpoint resumes from."""
        return max(self.event_time, self._sent)

    @property
    def highest(self) -> int:
        """The latest time of a record that the splits have reported."""
        return self._watermarks.highest

    def foreseen_time(self, unreported: Mapping[int, int]) -> int:
        return self._watermarks.foreseen(unreported)

    @property
    def has_ended(self) -> bool:
        return self._sent == END

    def begin(self) -> list[Letter]:
        """Tells the merge stages that all restored state has come."""
        return self._to_all(Watermark(self._sent))

    def advance(self, now: int, busy: Set[int]) -> list[Letter]:
        """Move event time as far as the splits allow. `busy` are those that have records in hand."""
        at = now if self._held_up_at is None else self._held_up_at
        target = self._watermarks.proposal(at, self._never_idle(busy) if self._may_idle else busy)
        if target <= self.event_time:
            return []
        self._watermarks.current = target
        return self._send_watermark(target) if target >= self._next_close else []

    def time_out(self, now: int) -> list[Letter]:
        """Windows that count records time out by the clock, so for them it is the watermark."""
        return self._send_watermark(now) if self._job.window.counts_arrivals() else []

    def end(self) -> list[Letter]:
        self._watermarks.current = END
        return self._send_watermark(END)

    def newly_stalling(self, now: int, busy: Set[int]) -> Iterator[str]:
        return self._watermarks.newly_stalling(now, self._never_idle(busy))

    def _never_idle(self, busy: Set[int]) -> Set[int]:
        return busy | self._unreported | self._stored | self._behind

    def _send_watermark(self, watermark: int) -> list[Letter]:
        if watermark <= self._sent:
            return []
        self._sent = watermark
        if self._grid and watermark < END:
            self._next_close = self._grid.first_end(watermark)
        return self._to_all(Watermark(watermark))

    def _to_all(self, message: Message) -> list[Letter]:
        return [Letter(worker, message) for worker in range(self._job.workers)]

    # Barriers

    def barrier(self, action: Action, probe: Partial | None = None, now: int = BEGIN) -> list[Letter]:
        self._passes_due = self._job.stages + (0 if self._job.fused else self._job.workers)
        return self._to_all(Barrier(probe, action, now))

    @property
    def has_passed(self) -> bool:
        """Whether every worker and stage has passed the barrier, and all that they sent has come."""
        return not self._passes_due

    def resume(self) -> list[Letter]:
        return self._to_all(Resume())

    # Replies and credit

    @property
    def is_stalled(self) -> bool:
        """Whether results wait for credit. Reading should then wait too."""
        return any(status.stalled for status in self._stages)

    def receive(self, reply: Message) -> None:
        match reply:
            case Chunk(stage=stage):
                self.results.put(stage, reply)
            case WorkerStatus(worker, rows):
                self._worker_rows[worker] = rows
            case Passed():
                self._passes_due -= 1
            case StageStatus(stage=stage):
                before, self._stages[stage] = self._stages[stage], reply
                if reply.frontier != before.frontier:
                    self.results.put(stage, reply.frontier)

    def note_backpressure(self, is_held_up: bool, now: int) -> None:
        """The time for which any view holds up reading does not count toward a split's idleness."""
        if is_held_up:
            self._held_up_at = now if self._held_up_at is None else self._held_up_at
        elif self._held_up_at is not None:
            self._watermarks.discount(self._held_up_at, now)
            self._held_up_at = None

    def _give_credit(self, stage: int, chunk: Chunk) -> None:
        self._credits.append(Letter(stage, Credit(cost(self._job, chunk))))

    def lift_credit(self) -> None:
        """Let the merge stages send all their results, whether or not any are taken."""
        self._credits += [Letter(stage, Credit(ALL_RESULTS)) for stage in range(self._job.stages)]

    def credits(self) -> list[Letter]:
        """The credit that is owed."""
        letters, self._credits = self._credits, []
        return letters

    def progress(self) -> dict[int, Progress]:
        """What each split has reported, by its number."""
        return {number: track.progress for number, track in self._watermarks.tracks.items()}

    def stats(self, unsent: dict[int, Progress]) -> Stats:
        """The counters kept here. `unsent` has, for some splits, later progress than they have reported."""
        splits = (self.progress() | unsent).values()
        counts = [(0,) * 5, *((p.records, p.late, p.rejected, p.filtered, p.duplicates) for p in splits)]
        records, late, rejected, filtered, duplicates = map(sum, zip(*counts, strict=True))
        has_watermark = self._job.window.has_spans() and BEGIN < self.event_time < END
        return Stats(
            records_in=records,
            combined=records - late - rejected - filtered,
            late=late,
            rejected=rejected,
            filtered=filtered,
            duplicates=duplicates,
            open_keys=sum(self._worker_rows) + sum(status.rows for status in self._stages),
            shuffled_records=sum(status.shuffled_records for status in self._stages),
            shuffled_bytes=sum(status.shuffled_bytes for status in self._stages),
            spilled_bytes=sum(status.spilled_bytes for status in self._stages),
            watermark=to_datetime(self.event_time) if has_watermark else None,
        )

"""A thread's share of bulk input, and the rule that sizes the shares.

A share is a run of consecutive rows. With few keys its thread combines them, as a partition worker does, and
gives partials. With many it gives a block, sorted so that the threads can fold it into a ShardedTable.

Invariants:
- A share is read without waiting for earlier ones. It is dropped, and its rows are read again, if one
  of those stops early, or holds a time that makes one of its rows late.
- The views of a flow all take the same rows. If one stops at a row that another has combined, the share
  is spoiled, and counts as having taken none.
- Sizes and methods follow from the rows and the number of threads, never from a timing. So floats are
  added in the same order in every run.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from streamcombine import core
from streamcombine.core.interface import Intake
from streamcombine.core.pieces import Block, Piece, by_slice
from streamcombine.core.shards import LEAST_SORTED_ROWS
from streamcombine.core.shares import ShareTable
from streamcombine.core.spec import END
from streamcombine.plan.job import Job
from streamcombine.plan.shared_input import Reading
from streamcombine.stages.intakes import Intakes

LEAST_ROWS = 16_384  # fewer are not worth a trip to another thread
MOST_COMBINED_ROWS = 1 << 22
TRIAL_KEYS = 32_768  # a share's table is judged when it has this many
MOST_KEYS = 262_144
# With MOST_KEYS / 2 equally common keys, this share of the trial's rows has a new key. With more, blocks win.
_MOST_NEW = 0.88
_ROWS_PER_KEY = 4  # that make up for looking the key up again in the merge stage
_BLOCK_ROWS, _SORTED_ROWS = 131_072, 1 << 20
_BYTES_PER_ROW, _SHARE_OF_LIMIT = 64, 0.1
RUN = 1024  # the rows that the core carries together; steps are whole runs, so they cannot affect a result
_STEP_SECONDS, _FIRST_STEP, _LONGEST_STEP = 0.002, 16 * RUN, 1024 * RUN


class Stretch(NamedTuple):
    """Some rows of one batch, of which `open` gives the columns for each plan, or None."""

    open: Callable[[], Any]
    start: int
    stop: int


class Share:
    """`first` is the number of its first record. Any thread may `read` it; all else is for the feed's."""

    def __init__(
        self,
        jobs: Sequence[Job],
        intakes: Sequence[Intake],
        first: int,
        stretches: Sequence[Stretch],
        lead_in: Sequence[Stretch],
        most_keys: int | None,
    ) -> None:
        """`intakes` are the share's own, one for each plan. With `most_keys` it combines its rows, and stops
        at so many keys.

        `lead_in` holds some rows just before its own, whose times tell it which of its first rows are late.
        """
        self._jobs, self._intakes, self._most_keys = jobs, intakes, most_keys
        self._has_gate = len(intakes) > len(jobs)
        self._views = intakes[self._has_gate :]
        self._stretches, self._lead_in = stretches, lead_in
        self.first, self.rows = first, sum(stretch.stop - stretch.start for stretch in stretches)
        self.combines = most_keys is not None
        self.taken = self.keys = 0
        self.is_full = self.is_dropped = self.is_spoiled = False
        self.pieces: list[list[Piece]] = [[] for _ in jobs]
        self._tables: list[ShareTable] = []
        self._limit, self._step = min(TRIAL_KEYS, most_keys or 0), _FIRST_STEP

    def _begin(self) -> None:
        for open_columns, start, stop in self._lead_in:
            for intake, columns in zip(self._intakes, open_columns() or (), strict=False):
                intake.read_unboxed(columns, start, stop, None, 0)
                intake.cut()
        for intake in self._intakes:
            intake.position, intake.late, intake.filtered, intake.lowest = self.first, 0, 0, END
        if self.combines:
            self._tables = [ShareTable(job.slots, job.window.new_grid()) for job in self._jobs]

    def read(self) -> None:
        """Read until the end, a row that needs Python, or a full table."""
        for _ in self.steps():
            pass

    def steps(self) -> Iterator[None]:
        """The same, pausing every few milliseconds."""
        self._begin()
        for intake in () if self.combines else self._views:
            intake.expect(self.rows)
        try:
            for open_columns, at, end in self._stretches:
                wanted = self.taken + end - at
                yield from self._read_stretch(open_columns(), at, end)
                if self.taken < wanted:
                    break
        finally:
            self._finish()

    def _read_stretch(self, columns: Sequence[Any] | None, at: int, end: int) -> Iterator[None]:
        while at < end and columns is not None and not (self.is_dropped or self.is_full or self.is_spoiled):
            stop, began = min(at + self._step, end), perf_counter()
            taken = self._read_step(columns, at, stop)
            at, self.taken = at + taken, self.taken + taken
            if self._tables and (held := max(map(len, self._tables))) >= self._limit:
                self.is_full |= self._limit == self._most_keys or held > _MOST_NEW * self.taken
                self._limit = self._most_keys or 0
            elif at < stop:
                break
            # Only the first view stops at a full table, so with several, the step decides where shares end.
            if len(self._jobs) == 1:
                # Some steps of a program, such as a regular expression, cost a hundred times the usual.
                fitting = int(taken * _STEP_SECONDS / max(perf_counter() - began, 1e-9))
                self._step = min(max(fitting // RUN, 1) * RUN, _LONGEST_STEP)
            yield

    def _read_step(self, columns: Sequence[Any], at: int, stop: int) -> int:
        tables: Sequence[ShareTable | None] = self._tables or [None] * len(self._views)
        first, *others = zip(self._views, columns[self._has_gate :], tables, strict=True)
        taken = first[0].read_unboxed(first[1], at, stop, first[2], self._limit)
        if self._has_gate:  # it only counts
            others.append((self._intakes[0], columns[0], None))
        for intake, own, table in others:
            self.is_spoiled |= intake.read_unboxed(own, at, at + taken, table, sys.maxsize) < taken
        if self._has_gate:
            self._intakes[0].cut()
        return 0 if self.is_spoiled else taken

    def _finish(self) -> None:
        tables, self._tables = self._tables, []
        for table in tables:
            table.close()
        if self.is_spoiled:
            self.taken, self.is_full = 0, False
        elif not self.is_dropped:  # or else nothing will look at it
            self.keys = max(map(len, tables), default=0)
            each = map(ShareTable.partials, tables) if tables else map(_blocks, self._jobs, self._views)
            self.pieces = [list(filter(None, pieces)) for pieces in each]

    def count_in(self, intakes: Intakes) -> bool:
        """Add its counts to the split's. False, with nothing added, if it kept a late record."""
        if self.is_spoiled:
            return True
        for judge, own in zip(intakes.judges, self._views, strict=True):
            if own.lowest < END and judge.is_late(own.lowest):
                return False
        intakes.count_share(self.taken, self._views, self._intakes[0].filtered if self._has_gate else 0)
        return True


def _blocks(job: Job, intake: Intake) -> Iterator[Piece]:
    block = intake.cut()
    if not job.may_shard:
        yield block
        return
    for _, part in by_slice(block, job.window.new_grid()):
        if isinstance(part, Block) and len(part) >= LEAST_SORTED_ROWS:
            part = core.backend.sorted_by_shard(part, job.keeps_order)
        yield part


class GrowingShare(Share):
    """One whose rows are handed to it as they are decoded. It is given to `on_finish` when it has all."""

    def __init__(
        self,
        jobs: Sequence[Job],
        intakes: Sequence[Intake],
        most_rows: int,
        most_keys: int | None,
        on_finish: Callable[[Any], None],
    ) -> None:
        super().__init__(jobs, intakes, 0, (), (), most_keys)
        self._most_rows, self._on_finish = most_rows, on_finish
        self._begin()

    def fold(self, columns: Sequence[Any] | None, rows: int) -> bool:
        """Whether it took them all."""
        wanted = self.taken + rows
        for _ in self._read_stretch(columns, 0, min(rows, self._most_rows - self.taken)):
            pass
        return self.taken == wanted

    def finish(self) -> None:
        self._finish()
        self._on_finish(self)


def share_intakes(
    reading: Reading, split: int, judges: Sequence[Intake], stamp: int, now: float
) -> list[Intake]:
    """One for each plan. They judge times as `judges` would now, and never call a user's clock."""
    intakes = [core.backend.Intake(plan, split, lambda: now) for plan in reading.plans]
    for intake, judge in zip(intakes[-len(reading.views) :], judges, strict=True):
        intake.highest, intake.floor, intake.stamp = judge.highest, judge.floor, stamp
    return intakes


@dataclass
class _Backoff:
    """Rows to pass before something is tried again. The wait doubles for as long as it fails."""

    least: int
    most: int
    wait: int = 0
    until: int = 0

    def fail(self, position: int) -> None:
        self.wait = min(max(2 * self.wait, self.least), self.most)
        self.until = position + self.wait


class Division:
    """Decides how the next rows are shared out, from how the earlier shares went."""

    def __init__(self, jobs: Sequence[Job], most_rows: int) -> None:
        in_flight, memory_limit = 2 * jobs[0].crew.size, jobs[0].memory_limit
        self.may_shard = any(job.may_shard for job in jobs)
        self._block_rows = min(_SORTED_ROWS // len(jobs) if self.may_shard else _BLOCK_ROWS, most_rows)
        self._block_rows = max(self._block_rows, LEAST_ROWS)
        self._combined_rows, self._most_keys = min(MOST_COMBINED_ROWS, most_rows), MOST_KEYS
        if memory_limit:
            room = max(int(memory_limit * _SHARE_OF_LIMIT) // (_BYTES_PER_ROW * in_flight), LEAST_ROWS)
            self._block_rows, self._most_keys = min(self._block_rows, room), min(MOST_KEYS, room)
            if not all(job.is_unboxed for job in jobs):
                self._combined_rows = min(self._combined_rows, room)
        self._may_combine = all(job.combines_in_shares for job in jobs)
        self._rows = MOST_COMBINED_ROWS  # less while shares stop early
        self._combining = _Backoff(4 * MOST_COMBINED_ROWS, 1 << 30)
        self._sharing = _Backoff(LEAST_ROWS, 1 << 20)

    @property
    def shares_from(self) -> int:
        """The feed reads earlier records itself: they are few, or many need Python."""
        return self._sharing.until

    def leave_to_feed(self, until: int) -> None:
        self._sharing.until = until

    def next_shares(self, position: int) -> tuple[int, int | None]:
        """The most rows, and the most keys, of shares that begin at this record. None: do not combine."""
        if self._may_combine and position >= self._combining.until:
            return min(self._rows, self._combined_rows), self._most_keys
        return min(self._rows, self._block_rows), None

    def note(self, share: Share) -> None:
        end = share.first + share.taken
        if share.keys * _ROWS_PER_KEY > share.taken and (share.is_full or share.taken == share.rows):
            if end >= self._combining.until:
                self._combining.fail(end)
        elif share.taken == share.rows:
            self._sharing.wait = 0
            if 2 * share.keys < self._most_keys:
                self._rows = min(max(self._rows, 2 * share.rows), MOST_COMBINED_ROWS)
        else:
            self._rows = max(share.taken * 3 // 4, LEAST_ROWS)
            if share.taken < LEAST_ROWS and not share.is_full:
                self._sharing.fail(end)

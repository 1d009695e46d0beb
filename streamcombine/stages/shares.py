"""A thread's share of bulk input, and the rule that sizes the shares.

A share is a run of consecutive rows. With few keys its thread combines them, as a partition worker does, and
gives partials. With many it gives a block, sorted so that the threads can fold it into a ShardedTable.

Invariants:
- A share is read without waiting for earlier ones. It is dropped, and its rows are read again, if one
  of those stops early, or holds a time that makes one of its rows late.
- Sizes and methods follow from the rows and the number of threads, never from a timing. So floats are
  added in the same order in every run.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from streamcombine import core
from streamcombine.core.interface import Intake
from streamcombine.core.pieces import Block, Piece, by_slice
from streamcombine.core.shards import LEAST_SORTED_ROWS
from streamcombine.core.shares import ShareTable
from streamcombine.core.spec import END, RecordPlan
from streamcombine.plan.job import Job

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
    """Some rows of one batch, of which `open` gives the columns."""

    open: Callable[[], Any]
    start: int
    stop: int


class Share:
    """`first` is the number of its first record. Any thread may `read` it; all else is for the feed's."""

    def __init__(
        self,
        job: Job,
        intake: Intake,
        first: int,
        stretches: Sequence[Stretch],
        lead_in: Sequence[Stretch],
        most_keys: int | None,
    ) -> None:
        """`intake` is the share's own. With `most_keys` it combines its rows, and stops at so many keys.

        `lead_in` holds some rows just before its own, whose times tell it which of its first rows are late.
        """
        self._job, self._intake, self._most_keys = job, intake, most_keys
        self._stretches, self._lead_in = stretches, lead_in
        self.first, self.rows = first, sum(stretch.stop - stretch.start for stretch in stretches)
        self.combines = most_keys is not None
        self.taken = self.keys = 0
        self.is_full = self.is_dropped = False
        self.pieces: list[Piece] = []
        self._limit, self._step = min(TRIAL_KEYS, most_keys or 0), _FIRST_STEP

    def _begin(self) -> None:
        intake = self._intake
        for open_columns, start, stop in self._lead_in:
            if (columns := open_columns()) is not None:
                intake.read_unboxed(columns, start, stop, None, 0)
                intake.cut()
        intake.position, intake.late, intake.filtered, intake.lowest = self.first, 0, 0, END

    def read(self) -> None:
        """Read until the end, a row that needs Python, or a full table."""
        for _ in self.steps():
            pass

    def steps(self) -> Iterator[None]:
        """The same, pausing every few milliseconds."""
        self._begin()
        table = ShareTable(self._job.slots, self._job.window.new_grid()) if self.combines else None
        if table is None:
            self._intake.expect(self.rows)
        with closing(table) if table is not None else nullcontext():
            yield from self._read_into(table)
        if not self.is_dropped:  # or else nothing will look at it
            self.keys = len(table or ())
            self.pieces = list(filter(None, self._blocks() if table is None else table.partials()))

    def _read_into(self, table: ShareTable | None) -> Iterator[None]:
        for open_columns, at, end in self._stretches:
            wanted = self.taken + end - at
            yield from self._read_stretch(table, open_columns(), at, end)
            if self.taken < wanted:
                break

    def _read_stretch(self, table: ShareTable | None, columns: Any, at: int, end: int) -> Iterator[None]:
        while at < end and columns is not None and not (self.is_dropped or self.is_full):
            stop, began = min(at + self._step, end), perf_counter()
            taken = self._intake.read_unboxed(columns, at, stop, table, self._limit)
            at, self.taken = at + taken, self.taken + taken
            if table is not None and len(table) >= self._limit:
                self.is_full |= self._limit == self._most_keys or len(table) > _MOST_NEW * self.taken
                self._limit = self._most_keys or 0
            elif at < stop:
                break
            # Some steps of a program, such as a regular expression, cost a hundred times the usual.
            fitting = int(taken * _STEP_SECONDS / max(perf_counter() - began, 1e-9))
            self._step = min(max(fitting // RUN, 1) * RUN, _LONGEST_STEP)
            yield

    def _blocks(self) -> Iterator[Piece]:
        job, block = self._job, self._intake.cut()
        if not job.may_shard:
            yield block
            return
        for _, part in by_slice(block, job.window.new_grid()):
            if isinstance(part, Block) and len(part) >= LEAST_SORTED_ROWS:
                part = core.backend.sorted_by_shard(part, job.keeps_order)
            yield part

    def count_in(self, intake: Intake) -> bool:
        """Add its counts to the source's intake. False, with nothing added, if it kept a late record."""
        own = self._intake
        if own.lowest < END and intake.is_late(own.lowest):
            return False
        intake.position, intake.highest = intake.position + self.taken, max(intake.highest, own.highest)
        intake.late, intake.filtered = intake.late + own.late, intake.filtered + own.filtered
        return True


class GrowingShare(Share):
    """One whose rows are handed to it as they are decoded. It is given to `on_finish` when it has all."""

    def __init__(
        self,
        job: Job,
        intake: Intake,
        most_rows: int,
        most_keys: int | None,
        on_finish: Callable[[Any], None],
    ) -> None:
        super().__init__(job, intake, 0, (), (), most_keys)
        self._most_rows, self._on_finish = most_rows, on_finish
        self._table: ShareTable | None = ShareTable(job.slots, job.window.new_grid())
        self._begin()

    def fold(self, columns: Any, rows: int) -> bool:
        """Whether it took them all."""
        wanted = self.taken + rows
        for _ in self._read_stretch(self._table, columns, 0, min(rows, self._most_rows - self.taken)):
            pass
        return self.taken == wanted

    def finish(self) -> None:
        table, self._table = self._table, None
        assert table is not None
        table.close()
        self.pieces = list(filter(None, table.partials()))
        self._on_finish(self)


def share_intake(plan: RecordPlan, split: int, source: Intake, now: float) -> Intake:
    """An intake that judges times as `source` would now, and never calls a user's clock."""
    intake = core.backend.Intake(plan, split, lambda: now)
    intake.highest, intake.floor, intake.stamp = source.highest, source.floor, source.stamp
    return intake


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

    def __init__(self, job: Job, most_rows: int) -> None:
        in_flight = 2 * job.crew.size
        self._block_rows = min(_SORTED_ROWS if job.may_shard else _BLOCK_ROWS, most_rows)
        self._combined_rows, self._most_keys = min(MOST_COMBINED_ROWS, most_rows), MOST_KEYS
        if job.memory_limit:
            room = max(int(job.memory_limit * _SHARE_OF_LIMIT) // (_BYTES_PER_ROW * in_flight), LEAST_ROWS)
            self._block_rows, self._most_keys = min(self._block_rows, room), min(MOST_KEYS, room)
            self._combined_rows = self._combined_rows if job.is_unboxed else min(self._combined_rows, room)
        self._may_combine = job.combines_in_shares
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

"""How one split's records become a block for each view.

Where one plan decides a record's fate, its Intake does all of that. Where several do, each plan only
validates the records, and numbers those that it keeps. `settle` then takes out of every view's block what any
plan rejected and what `dedupe` finds, and only then judges lateness, so that such a record moves no
watermark.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, pairwise, repeat
from operator import eq
from typing import Any, NamedTuple, TypeAlias

from streamcombine import core
from streamcombine.core.instants import to_micros
from streamcombine.core.interface import Block, Intake, Ints, Tee
from streamcombine.core.pieces import index_of, joined_blocks
from streamcombine.core.spec import BEGIN, END, PLACE_BITS
from streamcombine.errors import RecordError
from streamcombine.model.protocols import Malformed
from streamcombine.plan.shared_input import Reading
from streamcombine.stages.messages import Progress, SplitProgress
from streamcombine.state.held_ids import HeldIds

# Given the number of a plan and the index of a record, it gives that record as the plan reads it.
RecordAt: TypeAlias = Callable[[int, int], Any]

_SHORTEST_RUN, _LONGEST_RUN = 64, 1 << 20
_SWEPT_RECORDS = 256


class Incident(NamedTuple):
    """A rejected record; or, with no error, one that is late for a view."""

    record: Any
    error: RecordError | None
    view: int = 0


class RowsApart(list[Any]):
    """Rows that were made for each plan by itself, since each reads other columns."""

    def __init__(self, each: list[list[Any]]) -> None:
        super().__init__(each[0])
        self.each = each


class Intakes(ABC):
    """`front` takes records one by one. `judges` have each view's times, and its late and filtered counts."""

    front: Intake | Tee

    def __init__(self, reading: Reading, start: SplitProgress, now: Callable[[], float]) -> None:
        self.reading, self._start = reading, start
        self.judges = [core.backend.Intake(plan, start.split, now) for plan in reading.views]
        for judge, plan, had in zip(self.judges, reading.views, start.views, strict=True):
            judge.late, judge.filtered, judge.highest = had.late, had.filtered, had.highest
            if had.watermark > BEGIN and plan.max_delay != END:
                judge.highest = max(had.highest, had.watermark + plan.max_delay)
        self._filtered, self._duplicates, self._highest = start.filtered, start.duplicates, start.highest

    @property
    def has_incident(self) -> bool:
        return self.front.incident is not None

    def take_rejection(self) -> RecordError | None:
        """The error of the record that `front` was last given, which is then no incident."""
        incident = self.front.incident
        if incident is None or incident[1] is None:
            return None
        self.front.incident = None
        return incident[1]

    @contextmanager
    def incident_set_aside(self) -> Iterator[None]:
        """Inside, `front` may be given a record although it has an incident."""
        self._name_rejection()
        incident, self.front.incident = self.front.incident, None
        yield
        self.front.incident = incident

    def _name_rejection(self) -> None:  # noqa: B027
        """Called before `front` forgets which plan rejected its last record."""

    def take_incidents(self) -> list[Incident]:
        incident, self.front.incident = self.front.incident, None
        return [] if incident is None else [Incident(*incident)]

    @abstractmethod
    def read_list(self, batch: list[Any], start: int, stop: int) -> None: ...

    @abstractmethod
    def read_columns(self, columns: Sequence[Any], start: int, stop: int, record_at: RecordAt) -> int:
        """As for an Intake, with columns for each plan."""

    def settle(self) -> None:  # noqa: B027
        """Bring the judges, and so all counts and watermarks, up to the last record."""

    @abstractmethod
    def take_block(self, view: int) -> Block | None:
        """The records that were kept for a view, and are settled, since the last call."""

    def raise_floor(self, view: int, watermark: int) -> None:
        self.judges[view].floor = max(self.judges[view].floor, watermark)

    def watermark(self, view: int) -> int:
        plan, judge = self.reading.views[view], self.judges[view]
        if plan.arrival:
            return judge.floor
        return BEGIN if plan.max_delay == END else max(judge.highest - plan.max_delay, BEGIN)

    def count_share(self, rows: int, views: Sequence[Intake], filtered: int) -> None:
        """Count rows that were read by other intakes: one for each view. The gate left out `filtered`."""
        self.front.position += rows
        self._filtered += filtered
        for judge, own in zip(self.judges, views, strict=True):
            judge.highest = max(judge.highest, own.highest)
            judge.late, judge.filtered = judge.late + own.late, judge.filtered + own.filtered

    @property
    @abstractmethod
    def uncompiled(self) -> int: ...

    @abstractmethod
    def _counted(self) -> tuple[int, int]:
        """The records that are settled, and how many of them were rejected."""

    def progress(self, watermarks: Iterable[int], ended: bool) -> SplitProgress:
        """A view that an upgrade added has had fewer records than the split."""
        (records, rejected), start = self._counted(), self._start
        views = tuple(
            Progress(
                start.split,
                had.records + records - start.records,
                judge.late,
                had.rejected + rejected - start.rejected,
                judge.filtered,
                had.duplicates + self._duplicates - start.duplicates,
                watermark,
                judge.highest,
                ended,
            )
            for had, judge, watermark in zip(start.views, self.judges, watermarks, strict=True)
        )
        counts = records, rejected, self._filtered, self._duplicates
        return SplitProgress(start.split, views, *counts, self._highest, ended=ended)


class OneIntake(Intakes):
    front: Intake

    def __init__(self, reading: Reading, start: SplitProgress, now: Callable[[], float]) -> None:
        super().__init__(reading, start, now)
        (self.front,) = self.judges
        self.front.position = self._cut_at = start.records
        self.front.rejected = start.rejected

    def read_list(self, batch: list[Any], start: int, stop: int) -> None:
        self.front.read_list(batch, start, stop)

    def read_columns(self, columns: Sequence[Any], start: int, stop: int, record_at: RecordAt) -> int:
        return self.front.read_columns(columns[0], start, stop)

    def take_block(self, view: int) -> Block | None:
        if self.front.position == self._cut_at:
            return None
        self._cut_at = self.front.position
        return self.front.cut() or None

    @property
    def uncompiled(self) -> int:
        return self.front.uncompiled

    def _counted(self) -> tuple[int, int]:
        return self.front.position, self.front.rejected


class _Validated(NamedTuple):
    """Consecutive records, with the block that each plan kept of them. Its `places` are their positions."""

    first: int
    stop: int
    blocks: list[Block]
    rejected: list[int]
    record_at: RecordAt  # by the index from `first`


def _places(block: Block) -> Ints:
    assert block.places is not None
    return block.places


def _times(block: Block) -> Ints:
    assert block.times is not None
    return block.times


def _picked(block: Block, picks: Ints) -> Block:
    return block if len(picks) == len(block) else block.take(picks)


def _new_tee(reading: Reading, now: Callable[[], float]) -> tuple[Tee, list[Intake]]:
    """And its intakes, one for each plan, which only validate."""
    readers = [core.backend.Intake(plan, 0, now) for plan in reading.validating]
    return core.backend.Tee(readers, reading.gate is not None, now if reading.arrival else None), readers


def _renumbered(reading: Reading, error: RecordError, position: int, plan: int) -> RecordError:
    """The error of one of a Reading's plans, with the record's position in its split and the view's name."""
    rest, view = str(error).removeprefix(f"record {error.position}"), plan - (reading.gate is not None)
    named = f" (in the view {reading.names[view]!r})" if reading.names and view >= 0 else ""
    error.position, error.args = position, (f"record {position}{rest}{named}",)
    return error


class Validator:
    """Says whether a record would be rejected, and keeps nothing of it."""

    def __init__(self, reading: Reading, now: Callable[[], float]) -> None:
        self._reading, self._unswept = reading, 0
        self._tee, self._readers = _new_tee(reading, now)

    def error_of(self, record: Any, position: int, stamp: int) -> RecordError | None:
        tee, self._unswept = self._tee, (self._unswept + 1) % _SWEPT_RECORDS
        tee.position, tee.stamp = position, stamp
        tee.add(record)
        for reader in () if self._unswept else self._readers:
            reader.cut()
        incident, tee.incident = tee.incident, None
        return incident and incident[1] and _renumbered(self._reading, incident[1], *tee.rejections.pop())


class SharedIntakes(Intakes):
    front: Tee

    def __init__(
        self, reading: Reading, start: SplitProgress, now: Callable[[], float], ids: HeldIds | None
    ) -> None:
        super().__init__(reading, start, now)
        self._now, self._ids, self._has_gate = now, ids, reading.gate is not None
        self.front, self._readers = _new_tee(reading, now)
        self.front.position = self._gathered = self._settled = start.records
        self.front.records = [] if any(plan.report_late for plan in reading.views) else None
        self._rejected, self._run = start.rejected, _LONGEST_RUN
        self._validated: deque[_Validated] = deque()
        self._kept: list[list[Block]] = [[] for _ in reading.views]
        self._incidents: list[Incident] = []
        self._is_reading = False
        self._failure: Exception | None = None

    @property
    def has_incident(self) -> bool:
        return self.front.incident is not None or bool(self._incidents)

    def _named(self, record: Any, error: RecordError | None, position: int, plan: int) -> Incident:
        assert error is not None
        return Incident(
            record, _renumbered(self.reading, error, position, -1 if type(record) is Malformed else plan)
        )

    def _name_rejection(self) -> None:
        if self.front.incident is not None and self.front.rejections:
            self._incidents.append(self._named(*self.front.incident, *self.front.rejections[-1]))
            self.front.incident = None

    def take_rejection(self) -> RecordError | None:
        incident, self.front.incident = self.front.incident, None
        return incident and self._named(*incident, *self.front.rejections[-1]).error

    def take_incidents(self) -> list[Incident]:
        self._name_rejection()
        incidents, self._incidents = self._incidents, []
        return incidents

    # Validating

    def _gather(self) -> None:
        """Close the run of records that came through `front`."""
        front, first = self.front, self._gathered
        if front.position > first:
            self._name_rejection()
            rejected, front.rejections = [position for position, _ in front.rejections], []
            records, front.records = front.records or [], None if front.records is None else []
            blocks = [reader.cut() for reader in self._readers]
            self._note(_Validated(first, front.position, blocks, rejected, lambda _, at: records[at]))

    def _note(self, validated: _Validated) -> None:
        self._validated.append(validated)
        self.front.position = self._gathered = validated.stop

    def _begin(self, position: int) -> None:
        """Every view gets the same time of arrival."""
        stamp = self.front.stamp
        stamp = to_micros(self._now()) if self.reading.arrival and stamp == BEGIN else stamp
        for reader in self._readers:
            reader.position, reader.stamp = position, stamp

    def read_list(self, batch: list[Any], start: int, stop: int) -> None:
        self._gather()
        self._begin(0)
        parts = [rows[start:stop] for rows in batch.each] if type(batch) is RowsApart else None
        parts = parts or [batch[start:stop]] * len(self._readers)
        first, blocks, passed = self._gathered, [], None
        rejected: dict[int, Incident] = {}
        self._is_reading = True
        for number, (reader, part) in enumerate(zip(self._readers, parts, strict=True)):
            part = part if passed is None else list(map(part.__getitem__, passed))
            while reader.position < len(part):
                reader.read_list(part, reader.position, len(part))
                if (incident := reader.incident) is not None:
                    reader.incident, at = None, reader.position - 1
                    position = first + (at if passed is None else passed[at])
                    if position not in rejected:
                        rejected[position] = self._named(*incident, position, number)
            blocks.append(block := reader.cut())
            indexes = _places(block) if passed is None else passed.take(_places(block))
            block.places = indexes.plus(first)
            if number == 0 and self._has_gate and len(block) < len(part):
                passed = indexes
        self._is_reading = False
        self._incidents += map(rejected.__getitem__, sorted(rejected))
        self._note(
            _Validated(first, first + len(parts[0]), blocks, sorted(rejected), lambda n, at: parts[n][at])
        )

    def read_columns(self, columns: Sequence[Any], start: int, stop: int, record_at: RecordAt) -> int:
        """Where one plan stops early the others have read in vain, so the runs are then kept short."""
        self._gather()
        self._begin(first := self._gathered)
        at = start
        while at < stop:
            end = wanted = min(at + self._run, stop)
            for reader, own in zip(self._readers, columns, strict=True):
                end = at + reader.read_columns(own, at, end)
            self._run = min(2 * (self._run if end == wanted else max(end - at, _SHORTEST_RUN)), _LONGEST_RUN)
            if (at := end) < wanted:
                break
        blocks, after = [], first + at - start
        for block in (reader.cut() for reader in self._readers):
            blocks.append(_picked(block, core.backend.Ints.range(0, bisect_left(_places(block), after))))
        self._note(_Validated(first, after, blocks, [], lambda plan, index: record_at(plan, start + index)))
        return at - start

    # Settling

    def settle(self) -> None:
        """It does nothing when a user's function calls it, by asking for stats in the middle of a record."""
        if self._failure is not None:
            raise self._failure
        if self.front.position == self._settled or self.front.is_busy or self._is_reading:
            return
        self._gather()
        try:
            while self._validated:
                self._settle(self._validated.popleft())
        except Exception as error:  # the ids may be half admitted, so the run must not go on
            self._failure = error
            raise

    def _settle(self, validated: _Validated) -> None:
        first, stop, blocks, rejected, _ = validated
        valid, wanted = stop - first - len(rejected), None
        if rejected:
            edges = pairwise([first - 1, *rejected, stop])
            wanted = core.backend.Ints.joined(core.backend.Ints.range(low + 1, high) for low, high in edges)
        if self._has_gate:
            passed = self._without_duplicates(_among(blocks[0], wanted))
            self._filtered += valid - len(passed)
            wanted = wanted if len(passed) == len(blocks[0]) else _places(passed)
        for view, block in enumerate(blocks[self._has_gate :]):
            block = _among(block, wanted)
            if self.reading.opens_at and self.reading.opens_at[view] > BEGIN:
                block = _picked(block, _times(block).plus(-self.reading.opens_at[view]).found_at())
            self.judges[view].filtered += valid - len(block)
            if block and (block := self._on_time(view, block, validated)):
                self._kept[view].append(block)
        self._settled, self._rejected = stop, self._rejected + len(rejected)

    def _without_duplicates(self, block: Block) -> Block:
        if self._ids is None or not block:
            return block
        firsts, self._highest = self._ids.admit(block.keys, _times(block), self._highest)
        self._duplicates += len(block) - len(firsts)
        return _picked(block, firsts)

    def _on_time(self, view: int, block: Block, validated: _Validated) -> Block:
        plan, judge = self.reading.views[view], self.judges[view]
        if plan.timed:
            late, floor = judge.late, judge.floor
            judge.floor = BEGIN if plan.arrival else floor  # a record is never late by its own arrival
            verdicts = judge.judge(_times(block))
            judge.floor = floor
            if judge.late > late:
                if plan.report_late:
                    for position in compress(_places(block), map(eq, verdicts, repeat(-1))):
                        record = validated.record_at(self._has_gate + view, position - validated.first)
                        self._incidents.append(Incident(record, None, view))
                block = block.take(verdicts.found())
        block.places = _places(block).plus(self._start.split << PLACE_BITS) if plan.numbered else None
        return block

    def take_block(self, view: int) -> Block | None:
        blocks, self._kept[view] = self._kept[view], []
        return joined_blocks(blocks) if blocks else None

    def raise_floor(self, view: int, watermark: int) -> None:
        super().raise_floor(view, watermark)
        self._readers[self._has_gate + view].floor = self.judges[view].floor

    def count_share(self, rows: int, views: Sequence[Intake], filtered: int) -> None:
        """All earlier records are settled."""
        super().count_share(rows, views, filtered)
        self._gathered = self._settled = self.front.position

    @property
    def uncompiled(self) -> int:
        return max(reader.uncompiled for reader in self._readers)

    def _counted(self) -> tuple[int, int]:
        return self._settled, self._rejected


def _among(block: Block, positions: Ints | None) -> Block:
    """The records that have these positions; or all, for None."""
    if positions is None:
        return block
    return _picked(block, index_of(positions.as_keys()).find(_places(block).as_keys()).found_at())


def intakes_for(
    reading: Reading, start: SplitProgress, now: Callable[[], float], ids: HeldIds | None
) -> Intakes:
    return SharedIntakes(reading, start, now, ids) if reading.is_shared else OneIntake(reading, start, now)

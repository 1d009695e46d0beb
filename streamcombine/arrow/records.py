"""An Arrow batch as the records of a plan: straight into a block where possible, else as objects."""

from collections.abc import Collection, Iterable
from itertools import repeat
from typing import Any

from streamcombine.arrow.column import BatchColumn, has_unreadable
from streamcombine.arrow.rows import NamedRow, Unreadable, guarded, plain
from streamcombine.arrow.streams import ArrowBatch, refusal
from streamcombine.core.interface import Block, Intake
from streamcombine.core.spec import Purpose, RecordPlan, Role, Shape
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Malformed
from streamcombine.wording import near_names

# Reading one row alone costs about as much as this many in a run.
_LONE_ROW_COST = 16
# Kernels of these roles use only the instant of a time, not its zone.
_ROLES_WITHOUT_ZONE = (Role.PRESENT, Role.HASHED)


class ArrowRecords:
    def __init__(self, plan: RecordPlan, batch: ArrowBatch) -> None:
        self._plan = plan
        self._batch = batch
        if plan.shape == Shape.PAIR and len(batch.names) != 2:
            raise OptionError(
                f"a table of (key, value) pairs has two columns, but these are {list(batch.names)}; "
                "pass key= and value="
            )
        reads = plan.reads
        fields = [read.column for read in reads if read.column is not None]
        self._places: dict[str | int | None, int] = {field: self._place_of(field) for field in fields}
        self._is_whole = any(read.column is None for read in reads)
        # The reads whose values go into a block: the parts of the key, the inputs, then the timestamp.
        self._kept = [read for read in reads if read.role is not None or read.purpose is Purpose.TIMESTAMP]
        self._named = {self._places[read.column] for read in self._kept if read.column is not None}
        self._columns: dict[int, BatchColumn] = {}
        from_stream = [place for place in self._named if batch.names[place] not in batch.table.objects]
        kinds = {place: self._column(place).kind for place in from_stream}
        # The columns whose values may reach a key or a result.
        self._shown = self._reached(but=(Role.PRESENT,))
        with_zone = self._reached(but=_ROLES_WITHOUT_ZONE)
        self._direct = (
            all(read.is_bare for read in reads)
            and len(kinds) == len(self._named)
            and not any(
                not kind.is_unboxed
                or (place in with_zone and (kind.dictionary or kind).is_zoned)
                or (place in self._shown and kind.dictionary and kind.dictionary.counts_nanos)
                for place, kind in kinds.items()
            )
        )

    def _reached(self, but: tuple[Role, ...]) -> Collection[int]:
        """The places of the columns that the key and the inputs may read, other than for the roles `but`."""
        fields = [read.column for read in self._kept if read.role is not None and read.role not in but]
        return range(len(self._batch.names)) if None in fields else {self._places[field] for field in fields}

    def __len__(self) -> int:
        return len(self._batch)

    def _place_of(self, field: str | int) -> int:
        names = self._batch.names
        if isinstance(field, int) and -len(names) <= field < len(names):
            return field % len(names)
        if names.count(field) == 1:
            return names.index(field)
        problem = "more than one column" if field in names else "no column"
        near = near_names(field, names) if isinstance(field, str) and field not in names else ""
        raise OptionError(f"there is {problem} {field!r}; the columns are {list(names)}{near}")

    def _column(self, place: int) -> BatchColumn:
        if place not in self._columns:
            self._columns[place] = self._batch.column(place)
        return self._columns[place]

    def dropped_nanos(self) -> list[str]:
        """The columns that lost digits, so far, on their way to a key or a result."""
        names, before = self._batch.names, self._batch.table.dropped_nanos
        lossy = {place for place, column in self._columns.items() if column.dropped_nanos}
        return [names[place] for place in self._shown if place in lossy or names[place] in before]

    def block(self, intake: Intake, start: int, stop: int) -> tuple[Block, list[Any]] | None:
        """A block and the late records. None means that nothing was read, and the caller must use `rows`."""
        if not self._direct:
            return None
        columns = [self._columns[self._places[read.column]] for read in self._kept]
        times = None if self._plan.timestamp is None else columns.pop()
        parts = len(self._plan.key)
        read = intake.read_arrow(columns[:parts], columns[parts:], times, start, stop)
        if read is None:
            return None
        for place in self._shown:
            self._column(place).look_for_nanos(start, stop)
        return read[0], list(map(plain, self._picked(read[1])))

    def _picked(self, picks: list[int]) -> list[Any]:
        if not picks or len(picks) * _LONE_ROW_COST < picks[-1] - picks[0]:
            return [self.rows(pick, pick + 1)[0] for pick in picks]
        rows = self.rows(picks[0], picks[-1] + 1)
        return [rows[pick - picks[0]] for pick in picks]

    def rows(self, start: int, stop: int) -> list[Any]:
        """Dicts; or tuples, if the plan picks columns by index."""
        names = self._batch.names
        by_index = any(isinstance(field, int) for field in self._places)
        # `on_late` is given all that can be read of a record.
        complete = self._is_whole or by_index or self._plan.report_late
        places = range(len(names)) if complete else sorted(set(self._places.values()))
        columns = [self._cells(place, start, stop) for place in places]
        damaged: set[int] = set()
        for place, cells in zip(places, columns, strict=True):
            if has_unreadable(cells):
                damaged.update(self._mark(place, cells))
        tuples: Iterable[tuple[Any, ...]] = zip(*columns, strict=True) if columns else [()] * (stop - start)
        rows: list[Any]
        if not by_index:
            rows = list(map(dict, map(zip, repeat([names[place] for place in places]), tuples)))
        elif any(isinstance(field, str) for field in self._places):
            rows = [NamedRow.of(names, cells) for cells in tuples]
        else:
            rows = list(tuples)
        for at in damaged:
            # A combiner that takes the whole row could not reject it later.
            if any(not read.steps for read in self._kept):
                error = next(cells[at] for cells in columns if type(cells[at]) is Unreadable)
                rows[at] = Malformed(plain(guarded(names, rows[at])), ValueError(str(error)))
            else:
                rows[at] = guarded(names, rows[at])
        return rows

    def _cells(self, place: int, start: int, stop: int) -> list[Any]:
        batch = self._batch
        if objects := batch.table.objects.get(batch.names[place]):
            return objects(batch.first + start, batch.first + stop)
        if isinstance(kind := batch.types[place], str):
            return [Unreadable(refusal(kind))] * (stop - start)
        return self._column(place).cells(start, stop)

    def _mark(self, place: int, cells: list[Any]) -> list[int]:
        """Name the column in its unreadable cells, and give their rows. Blank them if nothing reads it."""
        bad = [at for at, cell in enumerate(cells) if type(cell) is Unreadable]
        name, may_be_read = self._batch.names[place], self._is_whole or place in self._named
        for at in bad:
            cells[at] = Unreadable(f"column {name!r}: {cells[at]}") if may_be_read else None
        return bad if may_be_read else []

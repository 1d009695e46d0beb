"""An Arrow batch as the records of a plan: straight into a block where possible, else as objects."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import repeat
from typing import TYPE_CHECKING, Any

from streamcombine.arrow.column import Column, has_unreadable
from streamcombine.arrow.rows import Row, Unreadable, guarded, plain
from streamcombine.arrow.streams import ArrowBatch, refusal
from streamcombine.core.pieces import Block
from streamcombine.core.spec import Field, RecordPlan, Role, Shape
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Malformed
from streamcombine.wording import near_names

if TYPE_CHECKING:
    from streamcombine.core.pure import Intake

# Reading one row alone costs about as much as this many in a run.
_LONE_ROW_COST = 16
# These keep nothing of a time but its instant.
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
        # The field of the record that each input comes from; None is the whole record.
        self._sources = [item.field if plan.value is None else plan.value for item in plan.inputs]
        stamp = [] if plan.timestamp is None else [plan.timestamp]
        used = [*plan.key, *self._sources, *stamp]
        self._places = {
            field: self._place_of(field) for field in (*used, plan.value) if isinstance(field, str | int)
        }
        self._named = {self._places[field] for field in used if isinstance(field, str | int)}
        self._is_whole = plan.where is not None or callable(plan.value)
        self._is_whole |= not all(isinstance(field, str | int) for field in used)
        self._columns: dict[int, Column] = {}
        from_stream = [place for place in self._named if batch.names[place] not in batch.table.objects]
        kinds = [self._column(place).kind for place in from_stream]
        roles = [Role.ANY] * len(plan.key) + [item.role for item in plan.inputs]
        uses = list(zip([*plan.key, *self._sources], roles, strict=True))
        # The columns whose values may reach a key or a result.
        self._shown = self._reached_by(field for field, role in uses if role != Role.PRESENT)
        with_zone = self._reached_by(field for field, role in uses if role not in _ROLES_WITHOUT_ZONE)
        self._direct = (
            not self._is_whole
            and (plan.value is None or all(item.field is None for item in plan.inputs))
            and len(kinds) == len(self._named)
            and all(kind.is_unboxed for kind in kinds)
            and not any(
                (place in with_zone and (kind.dictionary or kind).is_zoned)
                or (place in self._shown and kind.dictionary and kind.dictionary.counts_nanos)
                for place, kind in zip(from_stream, kinds, strict=True)
            )
        )

    def _reached_by(self, fields: Iterable[Field | None]) -> Collection[int]:
        places = set()
        for field in fields:
            if not isinstance(field, str | int):
                return range(len(self._batch.names))
            places.add(self._places[field])
        return places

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

    def _column(self, place: int) -> Column:
        if place not in self._columns:
            self._columns[place] = self._batch.column(place)
        return self._columns[place]

    def _column_of(self, field: Field | None) -> Column:
        return self._column(self._places[field])  # type: ignore[index]

    def dropped_nanos(self) -> list[str]:
        """The columns that lost digits, so far, on their way to a key or a result."""
        names, before = self._batch.names, self._batch.table.dropped_nanos
        lossy = {place for place, column in self._columns.items() if column.dropped_nanos}
        return [names[place] for place in self._shown if place in lossy or names[place] in before]

    def block(self, intake: Intake, start: int, stop: int) -> tuple[Block, list[Any]] | None:
        """A block and the late records. None changes nothing, and asks for `rows` to be read instead."""
        if not self._direct:
            return None
        plan = self._plan
        keys, inputs = (list(map(self._column_of, fields)) for fields in (plan.key, self._sources))
        times = None if plan.timestamp is None else self._column_of(plan.timestamp)
        read = intake.read_arrow(keys, inputs, times, start, stop)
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
            rows = [Row.of(names, cells) for cells in tuples]
        else:
            rows = list(tuples)
        for at in damaged:
            if None in self._sources:  # a combiner takes the whole row, and cannot reject it later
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
        may_be_read = self._is_whole or place in self._named
        for at in bad:
            cells[at] = (
                Unreadable(f"column {self._batch.names[place]!r}: {cells[at]}") if may_be_read else None
            )
        return bad if may_be_read else []

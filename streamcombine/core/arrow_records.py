"""An Arrow batch as the records of a plan: straight into a block where possible, else as objects."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from typing import TYPE_CHECKING, Any

from streamcombine.core.arrow_column import Column
from streamcombine.core.arrow_import import ArrowBatch
from streamcombine.core.arrow_types import ArrowType
from streamcombine.core.pieces import Block
from streamcombine.core.spec import Field, RecordPlan, Shape
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Malformed

if TYPE_CHECKING:
    from streamcombine.core.pure import Intake

# Reading one row alone costs about as much as this many in a run.
_LONE_ROW_COST = 16


class Row(tuple[Any, ...]):
    """A record for a plan that picks some columns by name and others by index."""

    names: tuple[str, ...]

    def keys(self) -> tuple[str, ...]:
        return self.names

    def __getitem__(self, field: Any) -> Any:
        return super().__getitem__(self.names.index(field) if isinstance(field, str) else field)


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
        whole = plan.where is not None or callable(plan.value)
        whole = whole or not all(isinstance(field, str | int) for field in used)
        needed = range(len(batch.names)) if whole else [self._places[field] for field in used]  # type: ignore[index]
        self._columns = {place: batch.column(place) for place in dict.fromkeys(needed)}
        kinds = [batch.types[place] for place in self._columns]
        self._direct = (
            not whole
            and (plan.value is None or all(item.field is None for item in plan.inputs))
            and all(isinstance(kind, ArrowType) and kind.is_unboxed for kind in kinds)
        )

    def __len__(self) -> int:
        return len(self._batch)

    def _place_of(self, field: str | int) -> int:
        names = self._batch.names
        if isinstance(field, int) and -len(names) <= field < len(names):
            return field % len(names)
        if names.count(field) == 1:
            return names.index(field)
        problem = "more than one column" if field in names else "no column"
        raise OptionError(f"there is {problem} {field!r}; the columns are {list(names)}")

    def _column_of(self, field: Field | None) -> Column:
        return self._columns[self._places[field]]  # type: ignore[index]

    def block(self, intake: Intake, start: int, stop: int) -> tuple[Block, list[Any]] | None:
        """A block and the late records. None changes nothing, and asks for `rows` to be read instead."""
        if not self._direct:
            return None
        plan = self._plan
        keys, inputs = (list(map(self._column_of, fields)) for fields in (plan.key, self._sources))
        times = None if plan.timestamp is None else self._column_of(plan.timestamp)
        read = intake.read_arrow(keys, inputs, times, start, stop)
        return read and (read[0], self._picked(read[1]))

    def _picked(self, picks: list[int]) -> list[Any]:
        if not picks or len(picks) * _LONE_ROW_COST < picks[-1] - picks[0]:
            return [self.rows(pick, pick + 1)[0] for pick in picks]
        rows = self.rows(picks[0], picks[-1] + 1)
        return [rows[pick - picks[0]] for pick in picks]

    def rows(self, start: int, stop: int) -> list[Any]:
        """Dicts; or tuples, if the plan picks columns by index. A row with a bad cell is Malformed."""
        names = self._batch.names
        by_index = any(isinstance(field, int) for field in self._places)
        complete = by_index or self._plan.report_late  # `on_late` is given all that can be read of a record
        places = range(len(names)) if complete else sorted({*self._columns, *self._places.values()})
        errors: dict[int, Exception] = {}
        columns = [self._cells(place, start, stop, errors) for place in places]
        tuples: Iterable[tuple[Any, ...]] = zip(*columns, strict=True) if columns else [()] * (stop - start)
        rows: list[Any]
        if not by_index:
            rows = list(map(dict, map(zip, repeat([names[place] for place in places]), tuples)))
        elif any(isinstance(field, str) for field in self._places):
            rows = list(map(Row, tuples))
            for row in rows:
                row.names = names
        else:
            rows = list(tuples)
        for at, error in errors.items():
            rows[at] = Malformed(rows[at], error)
        return rows

    def _cells(self, place: int, start: int, stop: int, errors: dict[int, Exception]) -> list[Any]:
        """What cannot be read is None; in a column that the plan needs, it also goes into `errors`."""
        if isinstance(self._batch.types[place], str):
            return [None] * (stop - start)
        cells = (self._columns.get(place) or self._batch.column(place)).cells(start, stop)
        if ValueError in set(map(type, cells)):
            for at, cell in enumerate(cells):
                if type(cell) is ValueError:
                    cells[at] = None
                    if place in self._columns:
                        errors.setdefault(at, ValueError(f"column {self._batch.names[place]!r}: {cell}"))
        return cells

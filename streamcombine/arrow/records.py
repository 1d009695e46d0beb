"""An Arrow batch as the records of a plan: straight into a block where possible, else as objects."""

from collections.abc import Collection, Iterable, Iterator
from itertools import repeat
from typing import Any

from streamcombine import core
from streamcombine.arrow.column import BatchColumn, has_unreadable
from streamcombine.arrow.routes import NeedsRows, Route, Router
from streamcombine.arrow.rows import NamedRow, Unreadable, guarded, plain
from streamcombine.arrow.streams import ArrowBatch, refusal
from streamcombine.core.spec import Purpose, RecordPlan, Role, Shape
from streamcombine.errors import OptionError
from streamcombine.model.lookups import root_of
from streamcombine.model.protocols import Malformed
from streamcombine.wording import near_names

_WHOLE_ROWS = RecordPlan(shape=Shape.FREE, key=(), composite=True, value=dict, inputs=())


def whole_rows(batch: ArrowBatch, most: int) -> Iterator[list[Any]]:
    """The rows as dicts, in lists of at most so many."""
    records = ArrowRecords(_WHOLE_ROWS, batch)
    return (records.rows(start, min(start + most, len(batch))) for start in range(0, len(batch), most))


class ArrowRecords:
    """`with_nanos` holds the columns that `new_nanos` has named, for this batch or an earlier one."""

    def __init__(self, plan: RecordPlan, batch: ArrowBatch, with_nanos: set[str] | None = None) -> None:
        self._plan, self._batch = plan, batch
        self._with_nanos = set() if with_nanos is None else with_nanos
        names, reads = batch.names, plan.reads
        if plan.shape == Shape.PAIR and len(names) != 2:
            raise OptionError(
                f"a table of (key, value) pairs has two columns, but these are {list(names)}; "
                "pass key= and value="
            )
        fields = {read.column for read in reads if read.column is not None}
        self._by_index = any(isinstance(field, int) for field in fields)
        self._by_name = not self._by_index or any(isinstance(field, str) for field in fields)
        # The reads whose values go into a block: the parts of the key, the inputs, then the timestamp.
        self._kept = [read for read in reads if read.role is not None or read.purpose is Purpose.TIMESTAMP]
        self._places = self._places_of(read.column for read in reads)
        named = self._places_of(read.column for read in self._kept if read.column is not None)
        self._may_be_read = self._places if any(read.column is None for read in reads) else named
        self._columns: dict[int, BatchColumn] = {}
        for place in named:
            if isinstance(batch.types[place], str) and names[place] not in batch.table.objects:
                batch.column(place)  # raises, naming the type
        self.why_rows: str | None = None  # the reason why a plan with a program cannot take columns
        self._routes = self._find_routes()
        self._open_routes: list[Route | None] = []
        self._open()

    def _places_of(self, fields: Iterable[str | int | None]) -> Collection[int]:
        """Of the columns that these fields lie in. None stands for whatever a function may read."""
        names, places = self._batch.names, set[int]()
        for field in fields:
            if field is None:
                reached = self._plan.reached
                places.update(at for at, name in enumerate(names) if reached is None or name in reached)
            elif not isinstance(field, str) or "." not in field:
                places.add(self._place_of(field))
            elif root_of(field, names) in names:
                places.add(self._place_of(root_of(field, names)))
        return sorted(places)

    def _find_routes(self) -> list[Route | None] | None:
        if (program := self._plan.program) is None:
            return None
        try:
            return Router(program, self._batch, self._by_name, self._by_index).routes()
        except NeedsRows as reason:
            self.why_rows = str(reason)
            return None

    def _shown(self) -> Collection[int]:
        """The places of the columns whose values may decide a key or a result."""
        program = self._plan.program
        if program is None or () in program.used_paths:
            return self._places_of(
                read.column for read in self._kept if read.role not in (None, Role.PRESENT)
            )
        names, used = self._batch.names, {path[0] for path in program.used_paths}
        return [at for at, name in enumerate(names) if not used.isdisjoint([name, at, at - len(names)])]

    def _open(self) -> None:
        """`opened` has the columns for an intake, or is None if the plan must be given `rows`."""
        self.opened, names = None, self._batch.names
        if self._routes is None or (program := self._plan.program) is None:
            return
        self._open_routes = [
            route._replace(refuses_nanos=names[route.children[0]] not in self._with_nanos)
            if route
            and (route.kind.dictionary or route.kind).counts_nanos
            and step.path in program.used_paths
            else route
            for step, route in zip(program.steps, self._routes, strict=True)
        ]
        self.opened = self.open_columns(self._batch)

    def open_columns(self, batch: ArrowBatch) -> Any:
        """The columns of any batch of this one's stream, for an intake; or None. Any thread may ask."""
        return core.backend.open_columns(self._open_routes, batch.address, batch)

    def move_to(self, batch: ArrowBatch) -> None:
        """Go on with another batch of the same stream, which saves planning anew."""
        if batch is not self._batch:
            self._batch, self._columns = batch, {}
            self.opened = None if self._routes is None else self.open_columns(batch)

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

    def new_nanos(self) -> list[str]:
        """The columns that have now lost digits for the first time, on their way to a key or a result."""
        names, lossy = self._batch.names, {*self._batch.table.dropped_nanos}
        lossy.update(names[place] for place, column in self._columns.items() if column.dropped_nanos)
        if lossy <= self._with_nanos:
            return []
        found = [names[place] for place in self._shown() if names[place] in lossy - self._with_nanos]
        self._with_nanos.update(found)
        self._open()
        return found

    def rows(self, start: int, stop: int) -> list[Any]:
        """Dicts; or tuples, if the plan picks columns by index."""
        names = self._batch.names
        # `on_late` is given all that can be read of a record.
        places = range(len(names)) if self._by_index or self._plan.report_late else self._places
        columns = [self._cells(place, start, stop) for place in places]
        damaged: set[int] = set()
        for place, cells in zip(places, columns, strict=True):
            if has_unreadable(cells):
                damaged.update(self._mark(place, cells))
        tuples: Iterable[tuple[Any, ...]] = zip(*columns, strict=True) if columns else [()] * (stop - start)
        rows: list[Any]
        if not self._by_index:
            rows = list(map(dict, map(zip, repeat([names[place] for place in places]), tuples)))
        elif self._by_name:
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
        name, may_be_read = self._batch.names[place], place in self._may_be_read
        for at in bad:
            cells[at] = Unreadable(f"column {name!r}: {cells[at]}") if may_be_read else None
        return bad if may_be_read else []

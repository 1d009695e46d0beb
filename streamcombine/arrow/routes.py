"""Which column of an Arrow batch each step of a program reaches."""

from typing import NamedTuple

from streamcombine.arrow.streams import ArrowBatch
from streamcombine.arrow.types import ArrowForm, ArrowType
from streamcombine.core.program import FieldPath, Op, Program, Step


class Route(NamedTuple):
    children: tuple[int, ...]  # the index of a column, then that of a field in each struct on the way
    kind: ArrowType
    refuses_nanos: bool = False  # a time with nanoseconds is left to Python, which warns of it


class NeedsRows(Exception):
    """The program must be given Python rows. The message says why."""


class Router:
    """`by_name` and `by_index` say how the batch's Python rows are indexed. Columns must agree."""

    def __init__(self, program: Program, batch: ArrowBatch, by_name: bool, by_index: bool) -> None:
        self._program, self._batch, self._by_name, self._by_index = program, batch, by_name, by_index
        self._found: dict[FieldPath, Route | None] = {}

    def routes(self) -> list[Route | None]:
        """One for each step. None stands for a step that reaches no column."""
        if () in self._program.used_paths:
            raise NeedsRows("whole rows are used")
        return list(map(self._route, self._program.steps))

    def _route(self, step: Step) -> Route | None:
        if step.op is Op.IS_SEQUENCE and step.operands[0] == 0:
            length = self._program.steps[step.operands[1]].detail
            if not self._by_index or length not in (None, len(self._batch.names)):
                raise NeedsRows("a row is unpacked")
        if not step.path:
            return None
        route = self._found[step.path] = self._in_row(step) if len(step.path) == 1 else self._in_struct(step)
        if route is not None:
            self._check(route.kind, step.path)
        return route

    def _in_row(self, step: Step) -> Route | None:
        names, key = self._batch.names, step.detail
        if (
            isinstance(key, int)
            and self._by_index
            and step.op is not Op.GET
            and -len(names) <= key < len(names)
        ):
            place: int | None = key % len(names)
        elif self._by_name and not (self._by_index and step.op is Op.GET):
            place = _place_of(step, names)
        else:
            raise NeedsRows(f"these rows cannot be indexed by {key!r}")
        if place is None:
            return None
        kind = self._batch.types[place]
        if isinstance(kind, str) or names[place] in self._batch.table.objects:
            raise NeedsRows(f"only Python reads the type of column {names[place]!r}")
        return Route((place,), kind)

    def _in_struct(self, step: Step) -> Route | None:
        parent = self._found[(step.path or ())[:-1]]
        if parent is None or parent.kind.form != ArrowForm.STRUCTS:
            return None
        place = _place_of(step, parent.kind.names or ())
        return None if place is None else Route((*parent.children, place), parent.kind.children[place])

    def _check(self, kind: ArrowType, path: FieldPath) -> None:
        name, is_used = ".".join(map(str, path)), path in self._program.used_paths
        # A program takes any struct for true, but one with no fields is an empty dict.
        if not kind.is_unboxed and (kind.form != ArrowForm.STRUCTS or is_used or not kind.children):
            raise NeedsRows(f"only Python reads the type of column {name!r}")
        if is_used and (kind.dictionary or kind).is_zoned:
            raise NeedsRows(f"the times in column {name!r} must keep their zone")


def _place_of(step: Step, names: tuple[str, ...]) -> int | None:
    """Of a field in what Python sees as a dict."""
    if step.op is Op.ATTRIBUTE or not isinstance(step.detail, str):
        raise NeedsRows(f"a dict has no attribute or position {step.detail!r}")
    if names.count(step.detail) > 1:
        raise NeedsRows(f"more than one column is named {step.detail!r}")
    return names.index(step.detail) if step.detail in names else None

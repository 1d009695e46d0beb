"""What the options and the combiner ask of each record, and so of a source that decodes records."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from streamcombine.combiners.layout import Layout
from streamcombine.compiler.expressions import Expression
from streamcombine.compiler.fields import (
    AfterGate,
    Formula,
    PresentId,
    Within,
    hiding_copies,
    over_text,
    unfolded,
    with_first_steps,
)
from streamcombine.compiler.programs import record_program
from streamcombine.core.program import Translation
from streamcombine.core.scan import path_uses
from streamcombine.core.spec import END, Field, FieldRead, KernelInput, Kind, Purpose, RecordPlan, Role, Shape
from streamcombine.model.lookups import Lookups
from streamcombine.model.protocols import Needs
from streamcombine.plan.absence import with_absent_fields
from streamcombine.plan.copies import NO_COPIES, Copies, NumberCopy
from streamcombine.plan.dedupe import id_fields
from streamcombine.plan.options import TICKS_PER_SECOND, Settings
from streamcombine.plan.sources import SourcePlan
from streamcombine.windows.kinds import rule_of

_ARITHMETIC = (Role.NUMBER, Role.REAL, Role.FLOAT, Role.MACHINE, Role.INTEGER)
_VERBATIM = (Role.ANY, Role.HASHABLE, Role.HASHED, Role.SIDED)


def view_reads(settings: Settings, layout: Layout, source: SourcePlan) -> RecordPlan:
    """What one view reads, before it is fitted to its source by `record_plan`."""
    window = rule_of(settings.window)
    shape, key, value = Shape.FREE, settings.key, settings.value
    if key is None:
        shape = Shape.PAIR if value is None and settings.timestamp is None else Shape.INDEXED
        key, value = 0, 1 if value is None else value
    has_time = source.stamps_records or settings.timestamp is not None
    return RecordPlan(
        shape=shape,
        key=key if isinstance(key, tuple) else (key,),
        composite=isinstance(key, tuple),
        value=value,
        inputs=tuple(layout.inputs),
        where=settings.where,
        side=source.side,
        numbered=layout.uses(Kind.FIRST, Kind.LAST),
        timed=has_time or window.has_spans(),
        timestamp=settings.timestamp,
        ticks_per_second=TICKS_PER_SECOND[settings.timestamp_unit],
        zone=window.zone(),
        arrival=window.has_spans() and not has_time,
        max_delay=END if settings.max_delay is None or not window.has_spans() else settings.max_delay,
        max_future=settings.max_future,
        windowed=window.has_spans(),
        grid=window.grid_spec(),
        report_late=settings.on_late is not None,
        unboxed_inputs=layout.unboxed_inputs(),
    )


def gate_reads(settings: Settings, source: SourcePlan, takes_pairs: bool) -> RecordPlan:
    """What a flow reads before its views do: its own `where`, and as the key, the id for `dedupe`."""
    parts = id_fields(settings.dedupe) if settings.dedupe else ()
    key: tuple[Field, ...] = tuple(Within(part, PresentId()) for part in parts)
    key = key or (0,) * takes_pairs  # an index has Arrow's rows made as tuples
    return RecordPlan(
        shape=Shape.FREE,
        key=key,
        composite=len(key) != 1,
        value=None,
        inputs=(),
        where=settings.where,
        timed=bool(parts),
        timestamp=settings.timestamp if parts else None,
        ticks_per_second=TICKS_PER_SECOND[settings.timestamp_unit],
        arrival=bool(parts) and settings.timestamp is None and not source.stamps_records,
        max_future=settings.max_future if parts else None,
    )


def record_plan(
    plan: RecordPlan,
    settings: Settings,
    source: SourcePlan,
    has_program: bool = True,
    copies: Copies = NO_COPIES,
) -> RecordPlan:
    if copies.own:
        plan = _with_fields(plan, partial(with_first_steps, change=copies.renamed))
    if source.is_sparse:
        plan = with_absent_fields(plan, source.source.absent, settings.on_error is not None)
    if not has_program:  # all the rest is for the program, and for sources that decode
        return plan
    if plan.is_computed:
        first_steps = [read.steps[0] for read in _reads(plan) if read.steps]
        has_function = any(map(_is_function, first_steps))
        plan = replace(
            _over_text(plan) if source.is_text else plan,
            shows_records=has_function and (plan.report_late or settings.on_error is not None),
            expected_names=tuple(dict.fromkeys(name for step in first_steps for name in _expected(step))),
        )
    if copies is not NO_COPIES or plan.number_copies:
        numbers = (*plan.number_copies, *copies.numbers)
        plan = replace(plan, number_copies=numbers, copied=tuple(dict.fromkeys([*numbers, *copies.hidden])))
    plan = _translated(plan, settings.compile)
    sees_records = plan.copied and (plan.program is None or () in plan.program.used_paths)
    if sees_records or copies.for_functions:
        hide = partial(hiding_copies, hidden=plan.copied, own=copies.for_functions)
        plan = _translated(_with_fields(plan, hide), settings.compile)
    return plan


def behind_gate(plan: RecordPlan, gate: RecordPlan, takes_functions: bool) -> RecordPlan:
    """A view's plan, whose program also leaves out what the flow's `where` does."""
    if gate.where is None or gate.program is None or plan.program is None:
        return plan
    return _translated(replace(plan, where=AfterGate(gate.where, plan.where)), takes_functions)


def _translated(plan: RecordPlan, takes_functions: bool) -> RecordPlan:
    return replace(plan, translation=Translation(partial(record_program, plan, takes_functions)))


def _reads(plan: RecordPlan) -> list[FieldRead]:
    return [part for read in plan.reads for part in unfolded(read)]


def _is_function(field: Field) -> bool:
    return callable(field) and not isinstance(field, Expression | NumberCopy)


def _expected(field: Field) -> Iterable[str]:
    if isinstance(field, Formula):
        return field.names()
    return [str(field)] if isinstance(field, str) and "." in field else []


def _over_text(plan: RecordPlan) -> RecordPlan:
    """The plan with its expressions reading numbers wherever a field of the record meets one."""
    numbers: dict[str, None] = {}
    inputs, compared = plan.inputs, (*_ARITHMETIC, Role.ORDERED)
    if plan.value is None:
        inputs = tuple(
            KernelInput(over_text(field, numbers, role in compared), role) for field, role in inputs
        )
    is_value_compared = any(read.role in compared and len(read.steps) == 1 for read in _reads(plan))
    return replace(
        plan,
        key=tuple(over_text(field, numbers) for field in plan.key),
        value=over_text(plan.value, numbers, is_value_compared),
        inputs=inputs,
        where=over_text(plan.where, numbers),
        timestamp=over_text(plan.timestamp, numbers, as_number=True),
        number_copies=tuple(numbers),
    )


def _with_fields(plan: RecordPlan, change: Callable[[Any], Any]) -> RecordPlan:
    """`change` is given each field that is read from the record itself; or None for the whole record."""
    inputs = plan.inputs
    if plan.value is None:
        inputs = tuple(KernelInput(change(field), role) for field, role in inputs)
    value, where, timestamp = (
        None if field is None else change(field) for field in (plan.value, plan.where, plan.timestamp)
    )
    key = tuple(map(change, plan.key))
    return replace(plan, key=key, value=value, inputs=inputs, where=where, timestamp=timestamp)


def _names(reads: Iterable[FieldRead]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(read.column) for read in reads if isinstance(read.column, str)))


def fields_read(plan: RecordPlan) -> tuple[str, ...] | None:
    """The names and paths of all that is read from a record or shown of it; None if that is not known."""
    reads = _reads(plan)
    if plan.report_late or any(isinstance(read.column, int) for read in reads):
        return None
    return _names(reads) if all(isinstance(read.column, str) for read in reads) else plan.reached


def computed_names(plan: RecordPlan) -> set[str] | None:
    """The fields of a record that its functions and expressions may look at; None if that is not known."""
    computed = [read.steps[0] if read.steps else None for read in _reads(plan) if read.column is None]
    if not computed or None in computed or plan.reached is None:
        return None if computed else set()
    only = RecordPlan(shape=Shape.FREE, key=(), composite=True, value=None, inputs=())
    inputs = tuple(KernelInput(field, Role.PRESENT) for field in computed)
    reached = _translated(replace(only, inputs=inputs), takes_functions=True).reached
    return None if reached is None else set(reached)


def key_and_value_names(plan: RecordPlan) -> tuple[str, ...]:
    return _names(read for read in _reads(plan) if read.column != plan.timestamp)


def needs_of(plan: RecordPlan, divisible: bool) -> Needs:
    reads, where = _reads(plan), plan.where.condition if isinstance(plan.where, AfterGate) else plan.where
    keys = [read for read in reads if read.purpose is Purpose.KEY]
    values = [read for read in reads if read.purpose is Purpose.VALUE]

    def used_as(roles: Collection[Role]) -> tuple[str, ...]:
        return _names(read for read in values if (read.role if read.is_bare else Role.ANY) in roles)

    return Needs(
        fields=_names(reads) if all(isinstance(read.column, str) for read in reads) else None,
        keys=_names(keys),
        numbers=used_as(_ARITHMETIC),
        ordered=used_as([Role.ORDERED]),
        verbatim=used_as(_VERBATIM),
        counted=used_as([Role.PRESENT]),
        computed_key=any(read.column is None for read in keys),
        timestamp=plan.timestamp if isinstance(plan.timestamp, str) else None,
        zone=plan.zone,
        divisible=divisible and plan.max_delay == END,
        lookups=Lookups(
            plan.reached,
            plan.expected_names,
            plan.number_copies,
            path_uses(plan.program),
            has_where_function=where is not None and not isinstance(where, Expression),
        ),
    )

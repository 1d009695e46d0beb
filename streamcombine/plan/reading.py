"""What the options and the combiner ask of each record, and so of a source that decodes records."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from streamcombine.combiners.layout import Layout
from streamcombine.compiler.expressions import Expression
from streamcombine.compiler.fields import Formula, hiding_copies, over_text, unfolded
from streamcombine.compiler.programs import record_program
from streamcombine.core.program import Translation
from streamcombine.core.scan import path_uses
from streamcombine.core.spec import END, Field, FieldRead, KernelInput, Kind, Purpose, RecordPlan, Role, Shape
from streamcombine.model.lookups import Lookups
from streamcombine.model.protocols import Needs
from streamcombine.plan.absence import with_absent_fields
from streamcombine.plan.options import TICKS_PER_SECOND, Settings
from streamcombine.plan.sources import SourcePlan
from streamcombine.windows.kinds import rule_of

_ARITHMETIC = (Role.NUMBER, Role.REAL, Role.FLOAT, Role.MACHINE, Role.INTEGER)
_VERBATIM = (Role.ANY, Role.HASHABLE, Role.HASHED, Role.SIDED)


def record_plan(
    settings: Settings, layout: Layout, source: SourcePlan, has_program: bool = True
) -> RecordPlan:
    window = rule_of(settings.window)
    shape, key, value = Shape.FREE, settings.key, settings.value
    if key is None:
        shape = Shape.PAIR if value is None and settings.timestamp is None else Shape.INDEXED
        key, value = 0, 1 if value is None else value
    has_time = source.stamps_records or settings.timestamp is not None
    plan = RecordPlan(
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
    plan = _translated(plan, settings.compile)
    if plan.number_copies and (plan.program is None or () in plan.program.used_paths):
        plan = _translated(_hiding_copies(plan), settings.compile)
    return plan


def _translated(plan: RecordPlan, takes_functions: bool) -> RecordPlan:
    return replace(plan, translation=Translation(partial(record_program, plan, takes_functions)))


def _reads(plan: RecordPlan) -> list[FieldRead]:
    return [part for read in plan.reads for part in unfolded(read)]


def _is_function(field: Field) -> bool:
    return callable(field) and not isinstance(field, Expression)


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


def _hiding_copies(plan: RecordPlan) -> RecordPlan:
    hide = partial(hiding_copies, numbers=plan.number_copies)
    inputs = plan.inputs
    if plan.value is None:
        inputs = tuple(KernelInput(hide(field), role) for field, role in inputs)
    value, where, timestamp = (
        None if field is None else hide(field) for field in (plan.value, plan.where, plan.timestamp)
    )
    key = tuple(map(hide, plan.key))
    return replace(plan, key=key, value=value, inputs=inputs, where=where, timestamp=timestamp)


def _names(reads: Iterable[FieldRead]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(read.column) for read in reads if isinstance(read.column, str)))


def fields_read(plan: RecordPlan) -> tuple[str, ...] | None:
    """The names and paths of all that is read from a record or shown of it; None if that is not known."""
    reads = _reads(plan)
    if plan.report_late or any(isinstance(read.column, int) for read in reads):
        return None
    return _names(reads) if all(isinstance(read.column, str) for read in reads) else plan.reached


def key_and_value_names(plan: RecordPlan) -> tuple[str, ...]:
    return _names(read for read in _reads(plan) if read.column != plan.timestamp)


def needs_of(plan: RecordPlan, divisible: bool) -> Needs:
    reads = _reads(plan)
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
            has_where_function=plan.where is not None and not isinstance(plan.where, Expression),
        ),
    )

"""What the options and the combiner ask of each record, and so of a source that decodes records."""

from collections.abc import Collection, Iterable

from streamcombine.combiners.layout import Layout
from streamcombine.core.spec import END, FieldRead, Kind, Purpose, RecordPlan, Role, Shape
from streamcombine.model.protocols import Needs
from streamcombine.plan.options import TICKS_PER_SECOND, Settings
from streamcombine.plan.sources import SourcePlan
from streamcombine.windows.kinds import rule_of

_ARITHMETIC = (Role.NUMBER, Role.REAL, Role.FLOAT, Role.MACHINE, Role.INTEGER)
_VERBATIM = (Role.ANY, Role.HASHABLE, Role.HASHED, Role.SIDED)


def record_plan(settings: Settings, layout: Layout, source: SourcePlan) -> RecordPlan:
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
    )


def _names(reads: Iterable[FieldRead]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(read.column for read in reads if isinstance(read.column, str)))


def needs_of(plan: RecordPlan, divisible: bool) -> Needs:
    reads = plan.reads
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
    )

"""What the options and the combiner ask of each record."""

from collections.abc import Iterable

from streamcombine.combiners.layout import Layout
from streamcombine.core.spec import END, Field, Kind, RecordPlan, Role, Shape
from streamcombine.model.protocols import Needs
from streamcombine.options import TICKS_PER_SECOND, Settings
from streamcombine.windows.kinds import Windowing

_ARITHMETIC = (Role.NUMBER, Role.REAL, Role.FLOAT, Role.MACHINE, Role.INTEGER)


def _key_fields(settings: Settings) -> tuple[Field, ...]:
    key = 0 if settings.key is None else settings.key
    return key if isinstance(key, tuple) else (key,)


def record_plan(settings: Settings, layout: Layout, side: int = 0, stamped: bool = False) -> RecordPlan:
    """`stamped` is for a source that sets the time of its records itself."""
    window = settings.window or Windowing()
    shape, value = Shape.FREE, settings.value
    if settings.key is None:
        shape = Shape.PAIR if value is None and settings.timestamp is None else Shape.INDEXED
        value = 1 if value is None else value
    has_time = stamped or settings.timestamp is not None
    return RecordPlan(
        shape=shape,
        key=_key_fields(settings),
        composite=isinstance(settings.key, tuple),
        value=value,
        inputs=tuple(layout.inputs),
        where=settings.where,
        side=side,
        numbered=layout.uses(Kind.FIRST, Kind.LAST),
        timed=has_time or window._spans_time,
        timestamp=settings.timestamp,
        ticks_per_second=TICKS_PER_SECOND[settings.timestamp_unit],
        zone=window._zone,
        arrival=window._spans_time and not has_time,
        max_delay=END if settings.max_delay is None or not window._spans_time else settings.max_delay,
        max_future=settings.max_future,
        windowed=window._spans_time,
        grid=window._grid,
        report_late=settings.on_late is not None,
    )


def needs(settings: Settings, layout: Layout) -> Needs:
    window = settings.window or Windowing()
    if settings.value is None:
        reads = [(field, role) for field, role in layout.inputs]
    else:
        reads = [(settings.value, role if field is None else Role.ANY) for field, role in layout.inputs]
    used = [*_key_fields(settings), *(field for field, _ in reads)]
    used += [field for field in (settings.value, settings.timestamp, settings.where) if field is not None]

    def named(fields: Iterable[object]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(field for field in fields if isinstance(field, str)))

    as_they_are = (Role.ANY, Role.HASHABLE, Role.HASHED, Role.SIDED)
    # A checkpoint names its splits, and may be resumed with any number of workers.
    wants_parts = settings.checkpoint or (settings.executor in ("process", "ray") and settings.workers > 1)
    return Needs(
        fields=named(used) if all(isinstance(field, str) for field in used) else None,
        keys=named(_key_fields(settings)),
        numbers=named([field for field, role in reads if role in _ARITHMETIC]),
        ordered=named([field for field, role in reads if role == Role.ORDERED]),
        verbatim=named([field for field, role in reads if role in as_they_are]),
        counted=named([field for field, role in reads if role == Role.PRESENT]),
        computed_key=any(map(callable, _key_fields(settings))),
        timestamp=settings.timestamp if isinstance(settings.timestamp, str) else None,
        zone=window._zone,
        divisible=bool(wants_parts) and settings.max_delay in (None, END) and not window._quota,
    )

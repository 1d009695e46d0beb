"""The plan of a run: its arguments, checked before anything starts. All that runs takes this, not options."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from streamcombine.combiners.base import Combiner
from streamcombine.combiners.layout import Layout
from streamcombine.compiler.expressions import Expression
from streamcombine.compiler.fields import field_identity
from streamcombine.core.spec import RecordPlan
from streamcombine.errors import OptionError, RecordError
from streamcombine.model.lookups import without_copies
from streamcombine.model.protocols import Clock, Serializer, Sink
from streamcombine.model.results import Stats
from streamcombine.plan.absence import warning_of_absence
from streamcombine.plan.job import Job
from streamcombine.plan.options import Options, Settings, check
from streamcombine.plan.queries import Query
from streamcombine.plan.reading import key_and_value_names, record_plan
from streamcombine.plan.sources import LiveSource, SourcePlan, plan_sources
from streamcombine.state.format_1 import ONLY_VIEW
from streamcombine.windows.kinds import as_written

# Arrow rows cost so little that the default batch would be mostly overhead.
_DEFAULT_ARROW_ROWS = 65_536


class Batching(NamedTuple):
    """How records are read into blocks, in the caller's process or in a worker's."""

    batch_size: int
    arrow_rows: int
    linger: int
    tolerant: bool  # rejected records go to a callback
    names_sources: bool  # an error must say which source its record came from

    @property
    def share_rows(self) -> int:
        """The most that one thread reads at a time. Only a `batch_size` that the user gave limits it."""
        return self.batch_size if self.arrow_rows == self.batch_size else sys.maxsize


@dataclass(frozen=True, kw_only=True)
class InputPlan:
    sources: tuple[SourcePlan, ...]
    batching: Batching
    idle_timeout: int | None
    on_error: Callable[[Any, RecordError], object] | None


@dataclass(frozen=True, kw_only=True)
class Aggregation:
    """One combiner over the input, by one key and window."""

    name: str
    identity: dict[str, str]  # what a checkpoint must have in common with the run that resumes from it
    record_plans: tuple[RecordPlan, ...]  # one for each source
    layout: Layout
    job: Job
    key_names: tuple[str, ...]  # of the results' columns
    splits_key: bool  # each part of the key has a column of its own
    flattens: bool  # each key's value is two lists, and each pair from them a result
    returns_all: bool  # the caller wants every result in one piece, so none counts as delivered
    emit_every: int | None
    sink: Sink | Callable[[list[Any]], object] | None
    on_late: Callable[[Any], object] | None
    translates: bool  # users' functions, as `compile=` says

    def column_names(self) -> list[str]:
        ends = ["window_start", "window_end"] if self.job.window.has_spans() else []
        names = [*self.key_names, *ends, *self.layout.outputs]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise OptionError(
                f"two columns of the results would be named {repeated[0]!r}; "
                "give the combiner another name, as in Multi(total=Sum())"
            )
        return names


@dataclass(frozen=True, kw_only=True)
class Plan:
    input: InputPlan
    aggregations: tuple[Aggregation, ...]
    executor: str
    clock: Clock
    checkpoint: str | None
    checkpoint_every: int
    serializer: Serializer
    on_stats: Callable[[Stats], object] | None

    @property
    def is_service(self) -> bool:
        """Whether running it again may not bring back its earlier output."""
        return self.checkpoint is not None or any(source.is_service for source in self.input.sources)


def plan_of(
    source: Any,
    combiner: Combiner[Any, Any, Any],
    options: Options,
    returns_all: bool = False,
    flattens: bool = False,
    has_programs: bool = True,
) -> Plan:
    """Without `has_programs`, every function and expression is simply called."""
    settings, sources = check(options), plan_sources(source)
    layout = Layout(combiner, settings.compile and has_programs)
    key, job = settings.key, Job.of(settings, layout, keeps_order=returns_all)
    _check_sources(sources, settings, job)
    splits_key = isinstance(key, tuple) and all(isinstance(part, str) for part in key)
    record_plans = tuple(record_plan(settings, layout, source, has_programs) for source in sources)
    on_late, on_error = settings.on_late, settings.on_error
    if copied := [name for plan in record_plans for name in plan.number_copies]:
        on_late = on_late and partial(_tell_without_copies, on_late, copied)
        on_error = on_error and partial(_tell_without_copies, on_error, copied)
    for planned, plan in zip(sources, record_plans, strict=True):
        if on_error and planned.is_sparse and planned.source.absent is None:
            on_error = warning_of_absence(on_error, key_and_value_names(plan))
    aggregation = Aggregation(
        name=ONLY_VIEW,
        identity=_identity(settings, layout) if settings.checkpoint else {},
        record_plans=record_plans,
        layout=layout,
        job=job,
        key_names=key if splits_key else (key if isinstance(key, str) else "key",),  # type: ignore[arg-type]
        splits_key=splits_key,
        flattens=flattens,
        returns_all=returns_all,
        emit_every=settings.emit_every,
        sink=settings.sink,
        on_late=on_late,
        translates=settings.compile,
    )
    if settings.sink is not None and isinstance(settings.sink, Sink):
        aggregation.column_names()
    batching = Batching(
        batch_size=settings.batch_size,
        arrow_rows=options.get("batch_size") or _DEFAULT_ARROW_ROWS,
        linger=settings.linger,
        tolerant=settings.on_error is not None,
        names_sources=len(sources) > 1 or any(source.is_connector for source in sources),
    )
    return Plan(
        input=InputPlan(
            sources=sources, batching=batching, idle_timeout=settings.idle_timeout, on_error=on_error
        ),
        aggregations=(aggregation,),
        executor=settings.executor,
        clock=settings.clock,
        checkpoint=settings.checkpoint,
        checkpoint_every=settings.checkpoint_every,
        serializer=settings.serializer,
        on_stats=settings.on_stats,
    )


def _tell_without_copies(
    callback: Callable[..., object], copied: list[str], record: Any, *errors: RecordError
) -> object:
    return callback(without_copies(copied, record), *errors)


def _described(field: Any) -> str:
    return field.identity() if isinstance(field, Expression) else repr(field_identity(field))


def _identity(settings: Settings, layout: Layout) -> dict[str, str]:
    key = tuple(map(field_identity, settings.key)) if isinstance(settings.key, tuple) else settings.key
    fields = {"key": key, "value": settings.value, "timestamp": settings.timestamp}
    if isinstance(settings.where, Expression):  # a function may be added or dropped between runs
        fields["where"] = settings.where
    described = {name: _described(field) for name, field in fields.items()}
    return {"combiner": layout.identity, "window": repr(settings.window), **described}


def as_shown(part: str, stored: str) -> str:
    """One part of an aggregation's identity, in the user's terms."""
    return "not set" if stored == "None" else as_written(stored) if part == "window" else stored


def _check_sources(sources: tuple[SourcePlan, ...], settings: Settings, job: Job) -> None:
    if job.window.counts_arrivals() and len(sources) > 1:
        raise OptionError("CountWindow counts records in their order of arrival, so it takes one source")
    needs_delay = job.window.has_spans() and settings.timestamp is not None and settings.max_delay is None
    if needs_delay and not all(source.is_finite for source in sources):
        raise OptionError(
            "this source may never end, so say how long to wait for stragglers: "
            'max_delay="5s", max_delay=0 for records in time order, or max_delay=math.inf to wait for the end'
        )
    for planned in sources:
        if settings.checkpoint and isinstance(planned.source, Query) and not planned.source.keeps_order:
            raise OptionError(
                "a lazy frame may give its rows in another order each time, so a run could not resume from "
                "checkpoint=; write it to Parquet with sink_parquet(), and pass read_parquet()"
            )
        if isinstance(planned.source, LiveSource):
            planned.source.check(settings.checkpoint is not None)

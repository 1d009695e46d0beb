"""The plan of a run: its arguments, checked before anything starts. All that runs takes this, not options."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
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
from streamcombine.plan.dedupe import holding_time, id_fields
from streamcombine.plan.job import Job, crew_for
from streamcombine.plan.options import Options, Settings, check
from streamcombine.plan.queries import Query
from streamcombine.plan.reading import key_and_value_names, record_plan, view_reads
from streamcombine.plan.shared_input import Reading, reading_of
from streamcombine.plan.sources import Finals, LiveSource, SourcePlan, plan_sources
from streamcombine.state.format_1 import ONLY_VIEW
from streamcombine.windows.kinds import as_written, rule_of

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


class DedupePlan(NamedTuple):
    identity: str
    within: int
    memory_limit: int | None
    spill_dir: str | None


@dataclass(frozen=True, kw_only=True)
class InputPlan:
    sources: tuple[SourcePlan, ...]
    readings: tuple[Reading, ...]  # one for each source
    batching: Batching
    dedupe: DedupePlan | None
    idle_timeout: int | None
    translates: bool  # the flow's own functions
    on_error: Callable[[Any, RecordError], object] | None


@dataclass(frozen=True, kw_only=True)
class Aggregation:
    """One combiner over the input, or over the finals of its `parent`, by one key and window."""

    name: str
    parent: str | None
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
    on_stats: Callable[[Stats], object] | None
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
    aggregations: tuple[Aggregation, ...]  # those of the input first, and each roll-up after its parent
    executor: str
    clock: Clock
    checkpoint: str | None
    checkpoint_every: int
    upgrade: bool
    serializer: Serializer
    on_stats: Callable[[Stats], object] | None  # the flow's own

    @property
    def stats_callbacks(self) -> list[tuple[str | None, Callable[[Stats], object]]]:
        """Each `on_stats`, after the name of its view, or None for the flow's own."""
        owners = [(None, self.on_stats), *((each.name, each.on_stats) for each in self.aggregations)]
        return [(name, on_stats) for name, on_stats in owners if on_stats]

    @property
    def is_service(self) -> bool:
        """Whether running it again may not bring back its earlier output."""
        return self.checkpoint is not None or any(source.is_service for source in self.input.sources)


class DeclaredView(NamedTuple):
    name: str
    parent: str | None
    settings: Settings
    layout: Layout
    returns_all: bool = False
    flattens: bool = False


def plan_of(
    source: Any,
    combiner: Combiner[Any, Any, Any],
    options: Options,
    returns_all: bool = False,
    flattens: bool = False,
    has_programs: bool = True,
) -> Plan:
    """A flow of one view. Without `has_programs`, every function and expression is simply called."""
    settings, sources = check(options), plan_sources(source)
    layout = Layout(combiner, settings.compile and has_programs)
    # With `dedupe`, `where` is the flow's, so that a record which it leaves out holds no id.
    flow = _without(settings, "on_stats", *([] if settings.dedupe else ["where"]))
    own = _without(settings, "where") if settings.dedupe else settings
    view = DeclaredView(ONLY_VIEW, None, own, layout, returns_all, flattens)
    check_view(view, sources)
    check_sources(sources, flow)
    return plan_flow(sources, flow, [view], has_programs)


def _without(settings: Settings, *names: str) -> Settings:
    return Settings(vars(settings) | dict.fromkeys(names))


def plan_flow(
    sources: tuple[SourcePlan, ...],
    flow: Settings,
    declared: Sequence[DeclaredView],
    has_programs: bool = True,
) -> Plan:
    roots = [view for view in declared if view.parent is None]
    readings = tuple(
        reading_of(
            source,
            flow,
            {view.name: (view_reads(view.settings, view.layout, source), view.settings) for view in roots},
            has_programs,
        )
        for source in sources
    )
    holders = max(len(declared) + bool(flow.dedupe), 1)
    share_of_memory = flow.memory_limit and max(flow.memory_limit // holders, 1)
    copied, crew = [name for reading in readings for name in reading.copied], crew_for(flow)
    aggregations: dict[str, Aggregation] = {}
    for number, view in enumerate([*roots, *(view for view in declared if view.parent is not None)]):
        if view.parent is None:
            record_plans = tuple(reading.views[number] for reading in readings)
        else:
            finals = SourcePlan(Finals(aggregations[view.parent].job.window.has_spans()))
            record_plans = (
                record_plan(view_reads(view.settings, view.layout, finals), view.settings, finals),
            )
        job = Job.of(view.settings, view.layout, crew, share_of_memory, view.returns_all)
        aggregations[view.name] = _aggregation(view, flow, record_plans, job, copied)
    dedupe = None
    if flow.dedupe:
        identity = ", ".join(map(_described, id_fields(flow.dedupe)))
        dedupe = DedupePlan(identity, holding_time(flow.dedupe), share_of_memory, flow.spill_dir)
    return Plan(
        input=InputPlan(
            sources=sources,
            readings=readings,
            batching=_batching(flow, sources),
            dedupe=dedupe,
            idle_timeout=flow.idle_timeout,
            translates=flow.compile,
            on_error=_on_error(flow, sources, readings, copied),
        ),
        aggregations=tuple(aggregations.values()),
        executor=flow.executor,
        clock=flow.clock,
        checkpoint=flow.checkpoint,
        checkpoint_every=flow.checkpoint_every,
        upgrade=flow.upgrade,
        serializer=flow.serializer,
        on_stats=flow.on_stats,
    )


def _aggregation(
    view: DeclaredView, flow: Settings, record_plans: tuple[RecordPlan, ...], job: Job, copied: list[str]
) -> Aggregation:
    settings, key, on_late = view.settings, view.settings.key, view.settings.on_late
    splits_key = isinstance(key, tuple) and all(isinstance(part, str) for part in key)
    aggregation = Aggregation(
        name=view.name,
        parent=view.parent,
        identity=_identity(view, flow) if flow.checkpoint else {},
        record_plans=record_plans,
        layout=view.layout,
        job=job,
        key_names=key if splits_key else (key if isinstance(key, str) else "key",),  # type: ignore[arg-type]
        splits_key=splits_key,
        flattens=view.flattens,
        returns_all=view.returns_all,
        emit_every=settings.emit_every,
        sink=settings.sink,
        on_late=partial(_tell_without_copies, on_late, copied) if on_late and copied else on_late,
        on_stats=settings.on_stats,
        translates=settings.compile,
    )
    if settings.sink is not None and isinstance(settings.sink, Sink):
        aggregation.column_names()
    return aggregation


def _batching(flow: Settings, sources: Sequence[SourcePlan]) -> Batching:
    return Batching(
        batch_size=flow.batch_size,
        arrow_rows=vars(flow).get("batch_size") or _DEFAULT_ARROW_ROWS,
        linger=flow.linger,
        tolerant=flow.on_error is not None,
        names_sources=len(sources) > 1 or any(source.is_connector for source in sources),
    )


def _on_error(
    flow: Settings, sources: Sequence[SourcePlan], readings: Sequence[Reading], copied: list[str]
) -> Callable[[Any, RecordError], object] | None:
    on_error = flow.on_error
    if on_error and copied:
        on_error = partial(_tell_without_copies, on_error, copied)
    for source, reading in zip(sources, readings, strict=True):
        if on_error and source.is_sparse and source.source.absent is None:
            names = [name for plan in reading.views for name in key_and_value_names(plan)]
            on_error = warning_of_absence(on_error, names)
    return on_error


def _tell_without_copies(
    callback: Callable[..., object], copied: list[str], record: Any, *errors: RecordError
) -> object:
    return callback(without_copies(copied, record), *errors)


def _described(field: Any) -> str:
    return field.identity() if isinstance(field, Expression) else repr(field_identity(field))


def _identity(view: DeclaredView, flow: Settings) -> dict[str, str]:
    settings = view.settings
    key = tuple(map(field_identity, settings.key)) if isinstance(settings.key, tuple) else settings.key
    fields = {"key": key, "value": settings.value, "timestamp": settings.timestamp}
    described = {name: _described(field) for name, field in fields.items()}
    conditions = [flow.where if view.parent is None else None, settings.where]
    # A function may be added or dropped between runs.
    if texts := [where.identity() for where in conditions if isinstance(where, Expression)]:
        described["where"] = " and ".join(texts)
    if view.parent is not None:
        described["parent"] = repr(view.parent)
    return {"combiner": view.layout.identity, "window": repr(settings.window), **described}


def as_shown(part: str, stored: str) -> str:
    """One part of an aggregation's identity, in the user's terms."""
    return "not set" if stored == "None" else as_written(stored) if part == "window" else stored


def check_view(view: DeclaredView, sources: Sequence[SourcePlan]) -> None:
    settings, window = view.settings, rule_of(view.settings.window)
    if window.counts_arrivals() and len(sources) > 1 and view.parent is None:
        raise OptionError("CountWindow counts records in their order of arrival, so it takes one source")
    needs_delay = window.has_spans() and settings.timestamp is not None and settings.max_delay is None
    if needs_delay and not all(source.is_finite for source in sources):
        raise OptionError(
            "this source may never end, so say how long to wait for stragglers: "
            'max_delay="5s", max_delay=0 for records in time order, or max_delay=math.inf to wait for the end'
            + ("" if view.name == ONLY_VIEW else ". Pass it to Flow()")
        )


def check_sources(sources: Sequence[SourcePlan], settings: Settings) -> None:
    for planned in sources:
        if settings.checkpoint and isinstance(planned.source, Query) and not planned.source.keeps_order:
            raise OptionError(
                "a lazy frame may give its rows in another order each time, so a run could not resume from "
                "checkpoint=; write it to Parquet with sink_parquet(), and pass read_parquet()"
            )
        if isinstance(planned.source, LiveSource):
            planned.source.check(settings.checkpoint is not None)

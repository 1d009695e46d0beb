"""One source as all the views of a flow read it: a plan for each, and what they need of it together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

from streamcombine.core.spec import BEGIN, END, RecordPlan, Shape
from streamcombine.model.lookups import Lookups, PathUse
from streamcombine.model.protocols import Needs
from streamcombine.plan.copies import FieldUses, copies_for
from streamcombine.plan.options import Settings
from streamcombine.plan.reading import behind_gate, computed_names, gate_reads, needs_of, record_plan
from streamcombine.plan.sources import SourcePlan

T = TypeVar("T")


@dataclass(frozen=True)
class Reading:
    """`views` has a plan for each view that reads the input. `gate` is the flow's own, if it needs one."""

    views: tuple[RecordPlan, ...]
    gate: RecordPlan | None = None
    names: tuple[str, ...] = ()  # of the views, if there are several
    opens_at: tuple[int, ...] = ()  # that of each view's job, if any has one

    @cached_property
    def plans(self) -> tuple[RecordPlan, ...]:
        """In the order in which a record meets them."""
        return self.views if self.gate is None else (self.gate, *self.views)

    @cached_property
    def validating(self) -> tuple[RecordPlan, ...]:
        """`plans`, changed so that they number the records that they keep, and find none late."""
        return tuple(replace(plan, numbered=True, windowed=False, report_late=False) for plan in self.plans)

    @property
    def is_shared(self) -> bool:
        """Whether a record's fate takes more than one plan to decide."""
        return len(self.plans) > 1 or bool(self.opens_at)

    @property
    def has_ids(self) -> bool:
        return self.gate is not None and self.gate.timed

    @cached_property
    def arrival(self) -> bool:
        return any(plan.arrival for plan in self.plans)

    @cached_property
    def has_delay(self) -> bool:
        """Whether any view's watermark follows the records."""
        return any(plan.max_delay < END for plan in self.views)

    @cached_property
    def copied(self) -> tuple[str, ...]:
        return _union(plan.copied for plan in self.plans)

    @property
    def first_format(self) -> int:
        return self.views[0].first_format

    def resumed(self, first_format: int, opens_at: Sequence[int]) -> "Reading":
        return replace(
            self,
            views=tuple(replace(plan, first_format=first_format) for plan in self.views),
            gate=self.gate and replace(self.gate, first_format=first_format),
            opens_at=tuple(opens_at) if any(time > BEGIN for time in opens_at) else (),
        )

    def needs(self, divisible: bool) -> Needs:
        # With `dedupe`, a split has a time of its own, so where a file is cut would change the answer.
        each = [needs_of(plan, divisible and not self.has_ids) for plan in self.plans]
        return each[0] if len(each) == 1 else _joint_needs(each)


def reading_of(
    source: SourcePlan, flow: Settings, views: dict[str, tuple[RecordPlan, Settings]], has_programs: bool
) -> Reading:
    """Each view comes with what `view_reads` gave. `flow` has a `where` only if that is the flow's own."""
    asked, has_gate = list(views.values()), flow.where is not None or flow.dedupe is not None
    if has_gate:
        asked.insert(0, (gate_reads(flow, source, asked[0][0].shape != Shape.FREE), flow))
    plans = [record_plan(reads, settings, source, has_programs) for reads, settings in asked]
    if len(plans) > 1 and (source.is_text or source.is_sparse):
        uses = [FieldUses(needs_of(plan, False), computed_names(plan)) for plan in plans]
        copies = copies_for(uses, source.is_text, _union(plan.number_copies for plan in plans))
        plans = [record_plan(*each, source, copies=own) for each, own in zip(asked, copies, strict=True)]
    if gate := plans.pop(0) if has_gate else None:
        translates = (flow.compile or settings.compile for _, settings in views.values())
        plans = [behind_gate(plan, gate, each) for plan, each in zip(plans, translates, strict=True)]
    return Reading(tuple(plans), gate, tuple(views) if len(views) > 1 else ())


def _union(parts: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(parts)))


def union_if_known(parts: Iterable[Iterable[T] | None]) -> tuple[T, ...] | None:
    listed = list(parts)
    return None if None in listed else _union(filter(None, listed))


def _joint_paths(uses: Iterable[PathUse] | None) -> tuple[PathUse, ...] | None:
    joint: dict[tuple[str | int, ...], PathUse] = {}
    for use in uses or ():
        other = joint.get(use.path, use)
        joint[use.path] = PathUse(use.path, use.is_used or other.is_used, use.containers & other.containers)
    return None if uses is None else tuple(joint.values())


def _joint_needs(each: Sequence[Needs]) -> Needs:
    lookups = [needs.lookups for needs in each]
    return Needs(
        fields=union_if_known(needs.fields for needs in each),
        keys=_union(needs.keys for needs in each),
        numbers=_union(needs.numbers for needs in each),
        ordered=_union(needs.ordered for needs in each),
        verbatim=_union(needs.verbatim for needs in each),
        counted=_union(needs.counted for needs in each),
        computed_key=any(needs.computed_key for needs in each),
        timestamp=each[-1].timestamp,
        zone=next((needs.zone for needs in each if needs.zone), None),
        divisible=all(needs.divisible for needs in each),
        lookups=Lookups(
            union_if_known(own.reached for own in lookups),
            _union(own.expected for own in lookups),
            _union(own.numbers for own in lookups),
            _joint_paths(union_if_known(own.paths for own in lookups)),
            has_where_function=any(own.has_where_function for own in lookups),
        ),
    )

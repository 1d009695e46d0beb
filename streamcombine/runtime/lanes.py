"""From a run's inputs to the lanes that its feeds read, each where a checkpoint left it."""

from dataclasses import replace
from typing import NamedTuple

from streamcombine.core.records import blamed
from streamcombine.core.spec import END
from streamcombine.errors import CheckpointError, ConnectorError, OptionError, StreamCombineError
from streamcombine.model.protocols import Split
from streamcombine.options import SystemClock
from streamcombine.runtime.feeds.base import Lane
from streamcombine.runtime.feeds.splits import is_local
from streamcombine.runtime.program import Program
from streamcombine.runtime.sources import Input
from streamcombine.stages.messages import Progress
from streamcombine.stages.plans import needs, record_plan
from streamcombine.state.checkpoints import START_ANEW, Manifest

MAX_LANES = 1 << 19  # a record's place holds the number of its lane above 44 bits of position


class Route(NamedTuple):
    """`label` names the lane in checkpoints. `in_worker` says that a worker reads the split itself."""

    label: str
    lane: Lane
    input: Input
    split: Split | None
    in_worker: bool


async def _splits_of(program: Program, number: int) -> list[Split]:
    try:
        splits = list(
            await program.inputs[number].source.splits(needs(program.settings, program.form.layout))
        )
    except StreamCombineError:
        raise
    except Exception as error:
        raise blamed(error, f"source {number}")  # noqa: B904
    if len({split.name for split in splits}) < len(splits):
        raise ConnectorError(
            f"source {number} has two splits of one name, so a checkpoint could not tell them apart"
        )
    return splits


def _spoken(label: str) -> str:
    number, _, name = label.partition(":")
    return name or f"source {number}"


async def plan_routes(program: Program, manifest: Manifest | None) -> list[Route]:
    marks = manifest.sources if manifest else {}
    settings, job = program.settings, program.form.job
    reads_own_clock = settings.max_future is not None and not isinstance(settings.clock, SystemClock)
    routes: list[Route] = []
    for number, part in enumerate(program.inputs):
        plan = record_plan(settings, program.form.layout, part.side, part.stamps_records)
        plan = replace(plan, first_format=manifest.first_format) if manifest else plan
        needs_caller = plan.arrival or job.window._quota or reads_own_clock or not job.remote
        # With no watermark to hold back, files are read in their order, and one at a time.
        queue = number if part.is_finite and plan.max_delay == END and not plan.arrival else None
        for split in await _splits_of(program, number) if part.is_connector else [None]:
            name = f"source {number}" if split is None else split.name
            label = str(number) if split is None else f"{number}:{name}"
            lane = Lane(name, plan, Progress(len(routes), *marks.get(label, ())), queue)
            routes.append(
                Route(label, lane, part, split, not (needs_caller or split is None or is_local(split)))
            )
    if len(routes) > MAX_LANES:
        raise OptionError(f"a run reads at most {MAX_LANES} sources and splits")
    if job.window._quota and len(routes) > 1:
        raise OptionError(f"CountWindow takes one source, but this one has {len(routes)} files or partitions")
    if missing := sorted(marks.keys() - {route.label for route in routes}):
        raise CheckpointError(
            f"the checkpoint in {settings.checkpoint} has read from {_spoken(missing[0])}, "
            "which this run does not have: an input was removed, renamed or replaced. "
            f"Pass the same inputs, or {START_ANEW}"
        )
    return routes

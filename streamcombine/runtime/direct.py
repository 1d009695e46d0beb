"""A run over a few records in memory, driven in the caller's task.

The intake and the merge stage are those of any run. Such a run cannot be paused, saved or read midway, so it
needs no supervisor, pump or channels, which would take several times as long to start and end as the work.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from streamcombine import core
from streamcombine.core.spec import END
from streamcombine.plan.plan import Plan
from streamcombine.plan.sources import Sources
from streamcombine.runtime.input.batches import is_table
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.tasks import Pacer
from streamcombine.stages.merge import ALL_RESULTS, MergeStage
from streamcombine.stages.messages import Data, Watermark

MOST_RECORDS = 1024
FEWEST_TO_TRANSLATE = 32  # for fewer records, calling a function is far quicker than translating it
_STEP = 16  # records read between two looks at the time
# Any other option is about time, placement or callbacks, and so needs the driver.
_OPTIONS = frozenset({"key", "value", "timestamp", "timestamp_unit", "where", "compile", "map_side_combine"})


def direct_size(source: object, options: Mapping[str, Any]) -> int | None:
    """How many records the source has, if the run can be driven directly."""
    if any(value is not None and name not in _OPTIONS for name, value in options.items()):
        return None
    parts = [source]
    if isinstance(source, Sources):
        parts = [None if part.batched or part.maps else part.source for part in source.parts]
    size = 0
    for part in parts:
        if not (type(part) is dict or type(part) is list or type(part) is tuple):
            return None
        if part and is_table(next(iter(part))) and type(part) is not dict:
            return None
        size += len(part)
    return size if size <= MOST_RECORDS else None


async def run_directly(plan: Plan) -> list[ResultBatch[Any, Any]]:
    """All the results of a plan that has a `direct_size`."""
    (aggregation,) = plan.aggregations
    await asyncio.sleep(0)  # or a loop of such calls would keep the event loop to itself
    job, pacer = aggregation.job, Pacer()
    stage = MergeStage(job, 0)  # with no memory limit it opens no file, and so needs no closing
    for number, planned in enumerate(plan.input.sources):
        records = list(planned.source.items() if type(planned.source) is dict else planned.source)
        intake = core.backend.Intake(aggregation.record_plans[number], number, plan.clock.now)
        while (at := intake.position) < len(records):
            intake.read_list(records, at, min(at + _STEP, len(records)))
            if intake.incident and (error := intake.incident[1]):
                if plan.input.batching.names_sources:
                    error.args = (f"source {number}, {error}",)
                raise error
            await pacer.give_turn()
        if block := intake.cut():
            for _ in stage.add(Data(block)):
                await pacer.give_turn()
    stage.advance(Watermark(END))
    stage.credit = ALL_RESULTS
    batches: list[ResultBatch[Any, Any]] = []
    for chunk in filter(None, stage.emit()):
        batches.append(ResultBatch(aggregation, chunk.piece, chunk.final))
        await pacer.give_turn()
    return batches

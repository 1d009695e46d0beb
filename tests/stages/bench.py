"""The stages of one aggregation, joined by plain calls: no event loop, no clock."""

from collections import deque

import streamcombine as stc
from streamcombine import core
from streamcombine.core.pieces import Partial
from streamcombine.plan.plan import plan_of
from streamcombine.runtime.output.results import ResultBatch

SECOND = 1_000_000


def aggregation_of(combiner=None, **options):
    if "window" in options and not isinstance(options["window"], stc.CountWindow):
        options = {"timestamp": 2, "max_delay": 0, **options}
    return plan_of([], combiner or stc.Sum(), options).aggregations[0]


def block_of(aggregation, records):
    intake = core.backend.Intake(aggregation.record_plans[0], 0, lambda: 0)
    deque(map(intake.add, records), 0)
    assert (intake.late, intake.rejected) == (0, 0)
    return intake.cut()


def rows_of(aggregation, pieces):
    """(key, end of its window in seconds, value) for each row of the pieces."""
    table = aggregation.job.new_table()
    pieces = [piece if isinstance(piece, Partial) else table.add(piece) and table.drain() for piece in pieces]
    results = (result for piece in pieces for result in ResultBatch(aggregation, piece, final=True))
    return [(r.key, r.window and r.window.end.timestamp(), r.value) for r in results]


def finish(steps):
    """What a stage's generator yields, without its pauses."""
    return [output for output in steps if output is not None]

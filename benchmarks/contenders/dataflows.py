"""Windowed totals as a Bytewax dataflow."""

import operator
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any

from ..model import CORES, Contender
from ..references import WindowShape
from .loops import Batches

EPOCH = datetime.fromtimestamp(0, UTC)
SOURCE_BATCH = 4096

contender = partial(
    Contender, "Bytewax", needs=("bytewax.operators.windowing", "bytewax.testing"), peer="bytewax"
)


def _windower(shape: WindowShape) -> Any:
    from bytewax.operators import windowing

    size = timedelta(seconds=shape.size)
    if shape.every is None:
        # Bytewax joins records that are exactly a gap apart; the reference does not.
        return windowing.SessionWindower(size - timedelta(microseconds=1))
    if shape.every == shape.size:
        return windowing.TumblingWindower(size, align_to=EPOCH)
    return windowing.SlidingWindower(size, timedelta(seconds=shape.every), align_to=EPOCH)


def windowed(
    batches: Batches,
    shape: WindowShape,
    key: Callable[[Any], str],
    time: Callable[[Any], datetime],
    add: Callable[[Any, Any], Any],
) -> Iterator[tuple[str, datetime, Any]]:
    """Runs the dataflow to its end, then gives (key, window start, total)."""
    from bytewax import operators
    from bytewax.dataflow import Dataflow
    from bytewax.operators import windowing
    from bytewax.testing import TestingSink, TestingSource, cluster_main

    # The system clock is held still, or it would move the watermark and make replayed records late.
    clock = windowing.EventClock(time, timedelta(0), now_getter=lambda: EPOCH, to_system_utc=lambda _: None)
    totals: list[Any] = []
    windows: list[Any] = []
    flow = Dataflow("benchmark")
    records = operators.input("read", flow, TestingSource(chain.from_iterable(batches), SOURCE_BATCH))
    keyed = operators.key_on("key", records, key)
    folded = windowing.fold_window(
        "fold", keyed, clock, _windower(shape), int, add, operator.add, ordered=False
    )
    operators.output("totals", folded.down, TestingSink(totals))
    operators.output("windows", folded.meta, TestingSink(windows))
    cluster_main(flow, [], 0, worker_count_per_proc=CORES)
    starts = {(owner, window_id): window.open_time for owner, (window_id, window) in windows}
    return ((owner, starts[owner, window_id], total) for owner, (window_id, total) in totals)


def windowed_sum(shape: WindowShape, batches: Batches) -> Iterator[tuple[str, datetime, float]]:
    return windowed(
        batches,
        shape,
        key=operator.itemgetter(0),
        time=lambda record: datetime.fromtimestamp(record[2], UTC),
        add=lambda total, record: total + record[1],
    )

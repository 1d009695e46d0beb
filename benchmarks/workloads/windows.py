"""Sums per key and event-time window, over records a millisecond apart."""

import time
from collections.abc import Iterable
from datetime import datetime
from functools import partial

from ..checking import unique_dict
from ..contenders import dataflows, loops, ours
from ..datasets import FEW_KEYS, Standard, batched, scaled
from ..model import OURS, Contender, Dataset, Observed, Target, Workload, speedup
from ..references import WindowShape, WindowTotals

TUMBLING = WindowShape(60, every=60)
SLIDING = WindowShape(60, every=5)
SESSIONS = WindowShape(2)
# Bytewax would need minutes for the standard input.
SHORT = Standard(300_000)
SHORT_WINDOWS = f"{OURS}, ten minutes"


def loop_totals(rows: Iterable[tuple[str, float, float]]) -> WindowTotals:
    return unique_dict(((key, round(start * 1000)), total) for key, start, total in rows)


def bytewax_totals(rows: Iterable[tuple[str, datetime, float]]) -> WindowTotals:
    return unique_dict(((key, ours.millis(start)), total) for key, start, total in rows)


def window_race(
    name: str, about: str, recipe: Standard, shape: WindowShape, *rivals: Contender, at_least: float
) -> Workload:
    contenders = [Contender(OURS, partial(ours.windowed_sum, shape), ours.window_totals), *rivals]
    return Workload(
        name,
        about,
        partial(recipe.timed, shape),
        contenders,
        [speedup(rival, at_least=at_least) for rival in rivals],
    )


def bytewax_race(name: str, about: str, shape: WindowShape, at_least: float) -> Workload:
    rival = dataflows.contender(partial(dataflows.windowed_sum, shape), bytewax_totals)
    return window_race(name, about, SHORT, shape, rival, at_least=at_least)


def every_minute(minutes: int, scale: float) -> Dataset:
    """Three days with a record for each key and minute, for windows of so many minutes."""
    keys, count = scaled(100, scale), 3 * 24 * 60
    batches = batched((key, 1, 60 * minute) for minute in range(count) for key in range(keys))
    totals = {"results": keys * (count + minutes - 1), "total": keys * count * minutes}
    return Dataset(keys * count, batches, lambda: totals)


async def slide(minutes: int, batches: loops.Batches) -> Observed:
    began = time.perf_counter()
    results = await ours.windowed_sum(WindowShape(60 * minutes, every=60), batches)
    micros = 1e6 * (time.perf_counter() - began) / len(results)
    totals = {"results": len(results), "total": sum(result.value for result in results)}
    return Observed(totals, {"each_result_us": micros})


def slider(name: str, minutes: int) -> Contender:
    return Contender(name, partial(slide, minutes), dataset=partial(every_minute, minutes))


WORKLOADS = [
    Workload(
        "sliding-size",
        "Sum of the last day every minute, against that of the last ten minutes, 100 keys",
        partial(every_minute, 10),
        [slider(OURS, 24 * 60), slider(SHORT_WINDOWS, 10)],
        [Target("ratio", 3, against=(SHORT_WINDOWS,), figure="each_result_us")],
        repeats=3,
    ),
    window_race(
        "tumbling",
        "Sum per minute, 1k keys",
        FEW_KEYS,
        TUMBLING,
        Contender(loops.DICT_LOOP, partial(loops.tumbling_sum, TUMBLING.size), loop_totals),
        Contender(
            "dict loop for sorted input", partial(loops.tumbling_sum_in_order, TUMBLING.size), loop_totals
        ),
        at_least=4,
    ),
    bytewax_race("bytewax-tumbling", "Sum per minute, 1k keys", TUMBLING, at_least=100),
    bytewax_race("bytewax-sliding", "Sum of the last minute every 5 s, 1k keys", SLIDING, at_least=50),
    bytewax_race("bytewax-session", "Sum per session with a 2 s gap, 1k keys", SESSIONS, at_least=50),
]

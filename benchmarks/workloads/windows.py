"""Sums per key and event-time window, over records a millisecond apart."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from ..checking import unique_dict
from ..contenders import dataflows, loops, ours
from ..datasets import FEW_KEYS, Standard
from ..model import OURS, Contender, Workload, speedup
from ..references import WindowShape, WindowTotals

TUMBLING = WindowShape(60, every=60)
SLIDING = WindowShape(60, every=5)
SESSIONS = WindowShape(2)
# Bytewax would need minutes for the standard input.
SHORT = Standard(300_000)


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


WORKLOADS = [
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

"""`streamcombine demo`: two small jobs that need no input and no extra."""

import random
from collections.abc import Iterator
from operator import add
from time import perf_counter

from streamcombine import core
from streamcombine.api import combine_by_key
from streamcombine.cli.messages import reporting
from streamcombine.cli.table import TextTable
from streamcombine.combiners.builtin import Count, Max, Mean
from streamcombine.combiners.composed import Multi
from streamcombine.plan.sources import from_batches
from streamcombine.runtime.loops import run_sync

_TYPICAL_MS = {"/": 12, "/cart": 35, "/checkout": 140, "/login": 60, "/search": 85}
_DISTINCT_REQUESTS = 100_000
_SECONDS = 1.0


def demo() -> None:
    """Combine some fruit and a second's worth of requests, and show how fast that went."""
    with reporting():
        run_sync(_juice())
        run_sync(_requests())


async def _juice() -> None:
    fruit = [("apple", 5), ("orange", 10), ("apple", 8)]
    juice = await combine_by_key(
        fruit, lambda weight: 100 * weight, lambda jug, weight: jug + 100 * weight, add
    )
    print(f"Three functions turn {fruit} into juice:\n")
    print("\n".join(TextTable(["fruit", "juice"]).lines(sorted(juice.items()))))


async def _requests() -> None:
    dice = random.Random(0)
    routes = dice.choices(list(_TYPICAL_MS), k=_DISTINCT_REQUESTS)
    requests = [(route, dice.expovariate(1 / _TYPICAL_MS[route])) for route in routes]
    began = perf_counter()

    def for_a_second() -> Iterator[list[tuple[str, float]]]:
        while perf_counter() - began < _SECONDS:
            yield requests

    summary = Multi(requests=Count(), mean_ms=Mean(), max_ms=Max())
    by_route = await combine_by_key(from_batches(for_a_second()), summary)
    seconds = perf_counter() - began
    records = sum(figures["requests"] for figures in by_route.values())
    print(f"\nBuilt-in combiners summarise {_DISTINCT_REQUESTS:,} made-up requests, sent again and again:\n")
    rows = [(route, *figures.values()) for route, figures in sorted(by_route.items())]
    print("\n".join(TextTable(["route", "requests", "mean_ms", "max_ms"]).lines(rows)))
    print(f"\nBackend: {core.backend.NAME}")
    print(f"Rate: {records / seconds:,.0f} records a second ({records:,} in {seconds:.2f} s)")

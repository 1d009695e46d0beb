"""`streamcombine demo`: three small jobs that need no input and no extra."""

import random
from collections.abc import Iterator
from math import isclose
from operator import add
from time import perf_counter

import click

from streamcombine import core
from streamcombine.api import combine_by_key
from streamcombine.cli.messages import reporting
from streamcombine.cli.table import TextTable
from streamcombine.combiners.builtin import Count, Max, Mean
from streamcombine.combiners.composed import Multi
from streamcombine.errors import StreamCombineError
from streamcombine.plan.sources import from_batches
from streamcombine.runtime.loops import run_sync

_TYPICAL_MS = {"/": 12, "/cart": 35, "/checkout": 140, "/login": 60, "/search": 85}
_DISTINCT_REQUESTS = 100_000
_REPEATS = 5
_SECONDS = 1.0

Tally = tuple[float, int]  # a total and a count


@click.command()
def demo() -> None:
    """Combine some fruit and a second's worth of requests, and show how fast that went."""
    with reporting():
        run_sync(_juice())
        requests = _made_up_requests()
        run_sync(_beside_a_loop(requests))
        run_sync(_summarise(requests))


async def _juice() -> None:
    fruit = [("apple", 5), ("orange", 10), ("apple", 8)]
    juice = await combine_by_key(
        fruit, lambda weight: 100 * weight, lambda jug, weight: jug + 100 * weight, add
    )
    print(f"Three functions turn {fruit} into juice:\n")
    print("\n".join(TextTable(["fruit", "juice"]).lines(sorted(juice.items()))))


def _made_up_requests() -> list[tuple[str, float]]:
    dice = random.Random(0)
    routes = dice.choices(list(_TYPICAL_MS), k=_DISTINCT_REQUESTS)
    return [(route, dice.expovariate(1 / _TYPICAL_MS[route])) for route in routes]


def _start(ms: float) -> Tally:
    return ms, 1


def _add(tally: Tally, ms: float) -> Tally:
    return tally[0] + ms, tally[1] + 1


def _mix(tally: Tally, other: Tally) -> Tally:
    return tally[0] + other[0], tally[1] + other[1]


def _loop(requests: list[tuple[str, float]]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = {}
    for route, ms in requests:
        tally = tallies.get(route)
        tallies[route] = _start(ms) if tally is None else _add(tally, ms)
    return tallies


async def _beside_a_loop(requests: list[tuple[str, float]]) -> None:
    requests = requests * _REPEATS
    began = perf_counter()
    expected = _loop(requests)
    between = perf_counter()
    found = await combine_by_key(requests, _start, _add, _mix)
    seconds = {"a loop that calls them": between - began, "combine_by_key": perf_counter() - between}
    if found.keys() != expected.keys() or not all(
        all(map(isclose, found[route], tally)) for route, tally in expected.items()
    ):
        raise StreamCombineError(f"combine_by_key gave {found}, but the loop gave {expected}")
    print(f"\nThree plain functions total and count {len(requests):,} requests, with the same answers:\n")
    rows = [(how, round(1000 * took, 1)) for how, took in seconds.items()]
    print("\n".join(TextTable(["run by", "ms"]).lines(rows)))


async def _summarise(requests: list[tuple[str, float]]) -> None:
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

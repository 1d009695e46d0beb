"""What a run must give, worked out the slow way: group into lists, then fold each list.

The `check_*` coroutines pass their options on to the run, so they serve any executor or bound.
An event is (key, value, whole seconds).
"""

import random
import statistics
from collections import Counter
from dataclasses import dataclass

import pytest

import streamcombine as stc
from tests.support import assert_accounted, by_key, rows, run_to_end


def summary_combiner():
    return stc.Multi(
        count=stc.Count(),
        sum=stc.Sum(),
        min=stc.Min(),
        max=stc.Max(),
        mean=stc.Mean(),
        variance=stc.Variance(),
        first=stc.First(),
        last=stc.Last(),
        distinct=stc.Distinct(),
        largest=stc.Largest(2),
    )


def summary(values):
    present = [value for value in values if value is not None]
    return {
        "count": len(values),
        "sum": sum(present) if present else None,
        "min": min(present, default=None),
        "max": max(present, default=None),
        "mean": pytest.approx(statistics.fmean(present), abs=1e-9) if present else None,
        "variance": pytest.approx(statistics.variance(present), abs=1e-9) if len(present) > 1 else None,
        "first": values[0],
        "last": values[-1],
        "distinct": set(values),
        "largest": sorted(present, reverse=True)[:2],
    }


def tally_combiner():
    # Both merges mutate, so a combiner that is used twice without a copy counts too much.
    return stc.Combiner(
        lambda value: [value],
        lambda held, value: held.append(value) or held,
        lambda held, other: held.extend(other) or held,
        Counter,
    )


# Each name gives a combiner's factory and the function of a group's values that it must equal.
FOLDS = {
    "summary": (summary_combiner, summary),
    "sum": (lambda: stc.Sum(), lambda values: summary(values)["sum"]),
    "mean": (lambda: stc.Mean(), lambda values: summary(values)["mean"]),
    "custom": (tally_combiner, Counter),
}


@dataclass(frozen=True)
class Tumbling:
    size: int
    offset: int = 0

    def declare(self):
        return stc.Tumbling(self.size, offset=self.offset)

    def spans(self, at, times_of_key):
        start = at - (at - self.offset) % self.size
        return [(start, start + self.size)]

    def is_late(self, at, watermark):
        return self.spans(at, [])[0][1] <= watermark


@dataclass(frozen=True)
class Sliding:
    size: int
    every: int

    def declare(self):
        return stc.Sliding(self.size, self.every)

    def spans(self, at, times_of_key):
        starts = range(at - self.size + 1, at + 1)
        return [(start, start + self.size) for start in starts if start % self.every == 0]

    def is_late(self, at, watermark):
        return self.spans(at, [])[0][1] <= watermark


@dataclass(frozen=True)
class Session:
    gap: int

    def declare(self):
        return stc.Session(self.gap)

    def spans(self, at, times_of_key):
        first = last = at
        for other in sorted(times_of_key):
            if last < other < last + self.gap:
                last = other
        for other in sorted(times_of_key, reverse=True):
            if first - self.gap < other < first:
                first = other
        return [(first, last + self.gap)]

    def is_late(self, at, watermark):
        return at < watermark


def group(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def split_late(sources, window, max_delay):
    """Gives the events on time and the late ones, each source judged by its own watermark."""
    on_time, late = [], []
    for events in sources:
        for position, event in enumerate(events):
            earlier = [at for _, _, at in events[:position]]
            judged = earlier and max_delay is not None
            is_late = judged and window.is_late(event[2], max(earlier) - max_delay)
            (late if is_late else on_time).append(event)
    return on_time, late


def group_by_window(events, window):
    """Gives {(key, start, end): values}, ordered by time and then as the events are."""
    times = group((key, at) for key, _, at in events)
    return group(
        ((key, *span), value)
        for key, value, at in sorted(events, key=lambda event: event[2])
        for span in window.spans(at, times[key])
    )


def disordered_events(count, *, keys=20, seed=0):
    """Events that drift forward from before 1970, each up to eight seconds behind."""
    chance = random.Random(seed)
    return [
        (f"key-{chance.randrange(keys)}", chance.randrange(-50, 50), n // 5 - 20 - chance.randrange(9))
        for n in range(count)
    ]


def as_one_source(sources, wrap):
    wrapped = [wrap(records) for records in sources]
    return wrapped[0] if len(wrapped) == 1 else stc.merge(*wrapped)


async def check_unwindowed(sources, fold="summary", *, wrap=list, **options):
    """Checks a run over lists of pairs, and gives its stats."""
    make_combiner, reference = FOLDS[fold]
    pairs = [pair for source in sources for pair in source]

    results, stats = await run_to_end(as_one_source(sources, wrap), make_combiner(), **options)

    assert by_key(results) == {key: reference(values) for key, values in group(pairs).items()}
    assert all(result.final and result.window is None for result in results)
    assert (stats.combined, stats.results_out) == (len(pairs), len(results))
    assert_accounted(stats, len(pairs))
    return stats


async def check_windowed(sources, window, max_delay, fold="summary", *, wrap=list, **options):
    """Checks a run over lists of events, and gives its stats. `window` is one of this module's."""
    make_combiner, reference = FOLDS[fold]
    on_time, expected_late = split_late(sources, window, max_delay)
    expected = {span: reference(values) for span, values in group_by_window(on_time, window).items()}
    if max_delay is not None:
        options["max_delay"] = max_delay
    late = []

    results, stats = await run_to_end(
        as_one_source(sources, wrap),
        make_combiner(),
        timestamp=2,
        window=window.declare(),
        on_late=late.append,
        **options,
    )

    assert {(key, start, end): value for key, start, end, value in rows(results)} == expected
    assert len(results) == len(expected), "a final came twice"
    assert all(result.final for result in results)
    ends = [result.window.end for result in results]
    assert ends == sorted(ends)
    assert Counter(late) == Counter(expected_late)
    assert (stats.combined, stats.late) == (len(on_time), len(expected_late))
    assert_accounted(stats, sum(map(len, sources)))
    return stats


async def check_count_window(pairs, n, fold="summary", *, wrap=list, **options):
    make_combiner, reference = FOLDS[fold]

    results, stats = await run_to_end(wrap(pairs), make_combiner(), window=stc.CountWindow(n), **options)

    assert group((result.key, result.value) for result in results) == {
        key: [reference(values[start : start + n]) for start in range(0, len(values), n)]
        for key, values in group(pairs).items()
    }
    assert all(result.final and result.window is None for result in results)
    assert_accounted(stats, len(pairs))
    return stats

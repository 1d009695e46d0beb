"""The answer depends on the input alone: any tuning gives what the naive oracle gives."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcombine as stc
from tests import oracle
from tests.support import trickle, windows_of

pytestmark = pytest.mark.one_loop

keys = st.sampled_from(["a", "b", "", "é" * 20, b"a", None, 1, 1.0, True, -1, 2.5, 2**70, ("a", 1)])
few_keys = st.sampled_from(["a", "b", 7, ("a", None)])
# Quarters add without rounding, in any order.
values = st.none() | st.integers(-100, 100) | st.integers(-400, 400).map(lambda n: n / 4)
pairs = st.lists(st.tuples(keys, values), max_size=40)
folds = st.sampled_from(list(oracle.FOLDS))


@st.composite
def drifting_events(draw):
    steps = draw(st.lists(st.tuples(few_keys, values, st.integers(-6, 8)), max_size=25))
    at, events = draw(st.integers(-30, 0)), []
    for key, value, step in steps:
        at += step
        events.append((key, value, at))
    return events


def in_threes(records):
    return stc.from_batches([records[start : start + 3] for start in range(0, len(records), 3)])


wraps = st.sampled_from([list, iter, trickle, in_threes])

ONE_WORKER = {
    "batch_size": st.sampled_from([1, 2, 3, 7, 1000]),
    "max_keys": st.integers(1, 5),
    "num_partitions": st.sampled_from([1, 2, 7]),
    "map_side_combine": st.booleans(),
    "memory_limit": st.sampled_from([1, 2000, "1MB"]),
}
one_worker_tunings = st.fixed_dictionaries({}, optional=ONE_WORKER)
tunings = st.fixed_dictionaries(
    {},
    optional={
        **ONE_WORKER,
        "workers": st.integers(1, 4),
        "executor": st.sampled_from(["inline", "thread"]),
    },
)

WINDOWS = {
    "tumbling": st.builds(lambda size, n: oracle.Tumbling(size, n % size), st.integers(1, 10), st.integers()),
    "sliding": st.builds(lambda a, b: oracle.Sliding(max(a, b), min(a, b)), *[st.integers(1, 10)] * 2),
    "session": st.builds(oracle.Session, st.integers(1, 8)),
}


@settings(max_examples=150)
@given(sources=st.lists(pairs, min_size=1, max_size=3), fold=folds, wrap=wraps, tuning=tunings)
async def test_totals(sources, fold, wrap, tuning):
    await oracle.check_unwindowed(sources, fold, wrap=wrap, **tuning)


@pytest.mark.parametrize("kind", WINDOWS)
@settings(max_examples=100)
@given(
    data=st.data(),
    sources=st.lists(drifting_events(), min_size=1, max_size=3),
    max_delay=st.integers(0, 8),
    fold=folds,
    wrap=wraps,
    tuning=tunings,
)
async def test_finals_and_late_records(kind, data, sources, max_delay, fold, wrap, tuning):
    await oracle.check_windowed(sources, data.draw(WINDOWS[kind]), max_delay, fold, wrap=wrap, **tuning)


@given(
    sources=st.lists(drifting_events(), min_size=1, max_size=3),
    window=st.one_of(*WINDOWS.values()),
    fold=folds,
    tuning=tunings,
)
async def test_finite_input_in_any_order(sources, window, fold, tuning):
    await oracle.check_windowed(sources, window, None, fold, **tuning)


@given(
    records=st.lists(st.tuples(few_keys, values), max_size=40),
    n=st.integers(1, 5),
    fold=folds,
    wrap=wraps,
    tuning=one_worker_tunings,
)
async def test_count_windows(records, n, fold, wrap, tuning):
    await oracle.check_count_window(records, n, fold, wrap=wrap, **tuning)


@given(records=pairs, tuning=one_worker_tunings)
async def test_one_worker_keeps_arrival_order(records, tuning):
    assert await stc.combine_by_key(records, stc.Collect(), **tuning) == oracle.group(records)


@given(events=drifting_events(), window=st.one_of(*WINDOWS.values()), tuning=one_worker_tunings)
async def test_one_worker_gives_one_order_within_windows(events, window, tuning):
    options = {"timestamp": 2, "window": window.declare(), "max_delay": 5, "on_late": lambda record: None}
    untuned = await windows_of(events, stc.Collect(), **options)
    assert await windows_of(events, stc.Collect(), **options, **tuning) == untuned


near_the_limits = st.builds(
    lambda edge, step: edge + step,
    st.sampled_from([0, 2**53, 2**62, 2**63, -(2**63), 2**64, 2**127, -(2**127)]),
    st.integers(-2, 2),
)


@given(records=st.lists(st.tuples(few_keys, near_the_limits), max_size=20), tuning=tunings)
async def test_integers_stay_exact(records, tuning):
    combiner = stc.Multi(sum=stc.Sum(), min=stc.Min(), max=stc.Max())
    totals = await stc.combine_by_key(records, combiner, **tuning)
    assert totals == {
        key: {"sum": sum(numbers), "min": min(numbers), "max": max(numbers)}
        for key, numbers in oracle.group(records).items()
    }
    assert all(type(number) is int for total in totals.values() for number in total.values())


@given(records=st.lists(st.tuples(keys, st.integers(-9, 9) | st.just("text")), max_size=30), tuning=tunings)
async def test_rejected_records_leave_no_trace(records, tuning):
    rejected = []
    totals = await stc.combine_by_key(
        records,
        stc.Multi(count=stc.Count(), sum=stc.Sum()),
        on_error=lambda record, error: rejected.append(error.position),
        **tuning,
    )
    good = oracle.group(record for record in records if record[1] != "text")
    assert totals == {key: {"count": len(numbers), "sum": sum(numbers)} for key, numbers in good.items()}
    assert sorted(rejected) == [n for n, record in enumerate(records) if record[1] == "text"]

"""Spark's family of operations on pairs."""

import operator

import pytest

import streamcombine as stc
from tests.support import rows, trickle

PAIRS = [("a", 1), ("b", 2), ("a", 3)]
LEFT = [("both", 1), ("both", 2), ("left", 3)]
RIGHT = [("both", "x"), ("right", "z"), ("both", "y")]
MATCHED = [("both", (1, "x")), ("both", (1, "y")), ("both", (2, "x")), ("both", (2, "y"))]
JOINED = {
    "inner": MATCHED,
    "left": [*MATCHED, ("left", (3, None))],
    "right": [*MATCHED, ("right", (None, "z"))],
    "full": [*MATCHED, ("left", (3, None)), ("right", (None, "z"))],
}


def append(held, value):
    held.append(value)
    return held


async def test_group_by_key_gives_lists_and_shuffles_every_record():
    seen = []
    assert await stc.group_by_key(PAIRS, on_stats=seen.append) == {"a": [1, 3], "b": [2]}
    assert seen[-1].shuffled_records == 3


async def test_count_by_key_counts_records_whatever_their_value():
    assert await stc.count_by_key([*PAIRS, ("b", None)]) == {"a": 2, "b": 2}


async def test_reduce_by_key():
    assert await stc.reduce_by_key(PAIRS, operator.sub) == {"a": -2, "b": 2}


async def test_fold_by_key_copies_its_zero():
    zero = []
    totals = await stc.fold_by_key([(key, [value]) for key, value in PAIRS], zero, operator.iadd)
    assert totals == {"a": [1, 3], "b": [2]}
    assert zero == []


@pytest.mark.parametrize("options", [{}, {"max_keys": 1}, {"map_side_combine": False}])
async def test_aggregate_by_key_does_not_share_its_zero(options):
    zero = []
    totals = await stc.aggregate_by_key(PAIRS, zero, append, operator.iadd, **options)
    assert totals == {"a": [1, 3], "b": [2]}
    assert zero == []


async def test_zero_is_copied_deeply():
    zero = {"seen": []}
    totals = await stc.aggregate_by_key(
        PAIRS,
        zero,
        lambda held, value: {"seen": append(held["seen"], value)},
        lambda a, b: {"seen": a["seen"] + b["seen"]},
    )
    assert totals == {"a": {"seen": [1, 3]}, "b": {"seen": [2]}}
    assert zero == {"seen": []}


async def test_family_takes_the_same_options():
    records = [{"k": key, "v": value} for key, value in PAIRS]
    options = {"key": "k", "value": "v", "workers": 2, "where": lambda record: record["k"] == "a"}
    assert await stc.reduce_by_key(records, max, **options) == {"a": 3}
    assert await stc.fold_by_key(records, 0, operator.add, **options) == {"a": 4}
    assert await stc.count_by_key(records, **options) == {"a": 2}


async def test_cogroup_keeps_a_list_for_each_side():
    assert await stc.cogroup(LEFT, trickle(RIGHT), {"left": None}) == {
        "both": ([1, 2], ["x", "y"], []),
        "left": ([3], [], [None]),
        "right": ([], ["z"], []),
    }


@pytest.mark.parametrize("how", JOINED)
@pytest.mark.parametrize("options", [{}, {"workers": 3, "batch_size": 1}])
async def test_join(how, options):
    assert sorted(await stc.join(LEFT, RIGHT, how=how, **options)) == JOINED[how]


async def test_join_is_inner_by_default_and_matches_a_value_of_none():
    assert await stc.join([("a", None), ("b", 1)], [("a", None)]) == [("a", (None, None))]


async def test_unknown_join_lists_the_known_ones():
    with pytest.raises(stc.OptionError, match="inner"):
        await stc.join(LEFT, RIGHT, how="sideways")


@pytest.mark.parametrize("how", JOINED)
async def test_stream_join(how):
    left, right = ([(key, value, 1) for key, value in side] for side in (LEFT, RIGHT))
    async with stc.stream_join(left, right, how=how, timestamp=2, window=stc.Tumbling(10)) as run:
        assert sorted([(result.key, result.value) async for result in run]) == JOINED[how]


async def test_stream_join_matches_within_a_window_only():
    views = trickle([("ad", "early view", 1), ("ad", "view", 11)])
    clicks = trickle([("ad", "click", 12), ("ad", "stray click", 25)])
    async with stc.stream_join(
        views, clicks, how="left", timestamp=2, window=stc.Tumbling(10), max_delay=0
    ) as run:
        results = [result async for result in run]
    assert rows(results) == [("ad", 0, 10, ("early view", None)), ("ad", 10, 20, ("view", "click"))]

"""`by=`, `weight=`, `Correlation` and exact quantiles, on values of every type."""

import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import permutations

import pytest

import streamcombine as stc

pytestmark = pytest.mark.one_loop

RISING = {
    "huge": [-(2**70), 2**63 - 1, 2**63],
    "mixed": [2**53, 2.0**53 + 2, 2**53 + 3],
    "text": ["", "fig", "pear, with a name of more than sixteen bytes"],
    "dates": [date(1900, 1, 1), date(2024, 3, 1), date(2024, 3, 2)],
    "times": [datetime(2024, 3, 1, hour, tzinfo=UTC) for hour in range(3)],
    "decimals": [Decimal("0.1"), 1, Decimal("1.5")],
    "tuples": [(0, 9), (1, 0), (1, 1)],
}
RANKED = stc.Multi(low=stc.Min(1, by=0), high=stc.Max(1, by=0), top=stc.Largest(2, 1, by=0))


async def in_every_order(values, combiner):
    """The one result, which must be the same to the type, in one batch or merged from many."""
    pairs = [(key, value) for key, order in enumerate(permutations(values)) for value in order]
    mixed = random.Random(0).sample(pairs, len(pairs))
    found = [
        *(await stc.combine_by_key(pairs, combiner)).values(),
        *(await stc.combine_by_key(mixed, combiner, max_keys=1)).values(),
    ]
    assert len(set(map(repr, found))) == 1, set(map(repr, found))
    return found[0]


@pytest.mark.parametrize("kind", RISING)
async def test_anything_ordered_ranks_and_breaks_ties(kind):
    low, middle, high = RISING[kind]
    found = await in_every_order([(low, "l"), (middle, "m"), (high, "h"), (None, "n")], RANKED)
    assert found == {"low": "l", "high": "h", "top": ["h", "m"]}
    found = await in_every_order([(1, low), (1.0, middle), (1, high)], RANKED)
    assert found == {"low": low, "high": low, "top": [low, middle]}


@pytest.mark.parametrize(
    "tied",
    [[None, 1, "a"], [math.nan, 1.5, None], [{"a": 1}, {"a": 2}, [3]], [date(2024, 1, 1), 5, b"x"]],
    ids=repr,
)
async def test_ties_among_values_without_an_order(tied):
    await in_every_order([(0, value) for value in tied], RANKED)


async def test_nan_wins_and_none_is_skipped():
    found = await in_every_order([(math.nan, "nan"), (math.inf, "inf"), (-1, None)], RANKED)
    assert found == {"low": "nan", "high": "nan", "top": ["nan", "inf"]}
    assert await in_every_order([(None, 1)], RANKED) == {"low": None, "high": None, "top": []}


@pytest.mark.parametrize(
    ("values", "mean"),
    [
        ([(1, 1), (4, 3), (None, 9), (9, None)], 3.25),
        ([(Decimal("1.5"), Decimal(2)), (True, 2)], 1.25),
        ([(2**70, 2**70), (0, 2**70)], 2.0**69),
        ([(1, 1), (2, -1)], None),
        ([(1, 1), (math.nan, 1)], math.nan),
    ],
)
async def test_weighted_mean(values, mean):
    assert repr(await in_every_order(values, stc.Mean(0, weight=1))) == repr(mean)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([(1e9 + 1, 3), (1e9 + 2, 1), (1e9 + 3, 2), (None, 7)], -0.5),
        ([(Decimal(1), 2**70), (Decimal(2), 2**71)], 1.0),
        ([(0.1, 1), (0.1, 2), (0.1, 4)], None),
        ([(1, 1), (2, None)], None),
        ([(1, 1), (2, math.nan)], math.nan),
    ],
)
async def test_correlation(values, expected):
    rounded = stc.Correlation(0, 1).map(lambda found: found and round(found, 6))
    assert repr(await in_every_order(values, rounded)) == repr(expected)


@pytest.mark.parametrize("values", [RISING["huge"], RISING["mixed"], RISING["decimals"], [-math.inf, 0, 0.5]])
async def test_an_exact_quantile_is_one_of_the_values(values):
    assert repr(await in_every_order([*values, None], stc.Quantile([0, 0.5, 1], exact=True))) == repr(values)


async def test_exact_ranks():
    pairs = [("a", n) for n in range(100, 0, -1)] + [("nan", 1), ("nan", math.nan), ("none", None)]
    found = await stc.combine_by_key(pairs, stc.Quantile(0.07, exact=True, method="nearest_rank"))
    assert repr(found) == repr({"a": 7, "nan": math.nan, "none": None})


@pytest.mark.parametrize(
    "combiner", [stc.Mean(0, weight=1), stc.Correlation(0, 1), stc.Quantile(0.5, 1, exact=True)]
)
async def test_text_is_a_bad_record_that_changes_nothing(combiner):
    good, bad = [("a", (1, 2)), ("a", (3, 5))], []
    found = await stc.combine_by_key([*good, ("a", (9, "9"))], combiner, on_error=lambda r, _: bad.append(r))
    assert (found, bad) == (await stc.combine_by_key(good, combiner), [("a", (9, "9"))])

"""The exact built-in combiners, and the checker of the merge laws."""

import math
import operator
import statistics
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import pytest

import streamcombine as stc
from streamcombine.testing import check_combiner
from tests.support import need, windows_of

pytestmark = pytest.mark.one_loop

NUMERIC = [stc.Sum, stc.Min, stc.Max, stc.Mean, stc.Variance, stc.StdDev]
VALUES = [3, 1, 4, 1, 5]
BUILT_INS = {
    "Count": (stc.Count, 5),
    "Sum": (stc.Sum, 14),
    "Min": (stc.Min, 1),
    "Max": (stc.Max, 5),
    "Mean": (stc.Mean, pytest.approx(2.8)),
    "Variance": (stc.Variance, pytest.approx(3.2)),
    "StdDev": (stc.StdDev, pytest.approx(math.sqrt(3.2))),
    "First": (stc.First, 3),
    "Last": (stc.Last, 5),
    "Collect": (stc.Collect, VALUES),
    "Distinct": (stc.Distinct, {1, 3, 4, 5}),
    "Largest": (lambda *field: stc.Largest(2, *field), [5, 4]),
    "MostCommon": (lambda *field: stc.MostCommon(2, *field), [(1, 2), (3, 1)]),
}


@pytest.fixture(params=[{}, {"map_side_combine": False, "batch_size": 2}], ids=["fused", "shuffled"])
def fold(request):
    """Combines values under one key, through merge_value or through the shuffle."""

    async def fold(combiner, values):
        totals = await stc.combine_by_key([("k", value) for value in values], combiner, **request.param)
        return totals["k"]

    return fold


@pytest.mark.parametrize("name", BUILT_INS)
async def test_built_in_on_values_and_on_fields(fold, name):
    make, expected = BUILT_INS[name]
    assert await fold(make(), VALUES) == expected
    assert await fold(make("n"), [{"n": value} for value in VALUES]) == expected
    assert await fold(make(1), [("ignored", value) for value in VALUES]) == expected
    assert await fold(make(int), [str(value) for value in VALUES]) == expected


@pytest.mark.parametrize("name", BUILT_INS)
def test_built_in_exposes_the_four_functions(name):
    make, expected = BUILT_INS[name]
    combiner = make()
    left, right = (
        reduce(combiner.merge_value, part[1:], combiner.create_combiner(part[0]))
        for part in (VALUES[:2], VALUES[2:])
    )
    merged = combiner.merge_combiners(left, right)
    assert (combiner.finish(merged) if combiner.finish else merged) == expected


async def test_multi_gives_a_dict_in_the_order_declared(fold):
    total = await fold(stc.Multi(**{name: make() for name, (make, _) in BUILT_INS.items()}), VALUES)
    assert total == {name: expected for name, (_, expected) in BUILT_INS.items()}
    assert list(total) == list(BUILT_INS)


async def test_multi_holds_custom_mapped_and_nested_combiners(fold):
    combiner = stc.Multi(
        product=stc.Reduce(operator.mul),
        doubled=stc.Sum().map(lambda total: 2 * total),
        range=stc.Multi(low=stc.Min(), high=stc.Max()),
    )
    assert await fold(combiner, VALUES) == {"product": 60, "doubled": 28, "range": {"low": 1, "high": 5}}


async def test_map_derives_a_new_combiner(fold):
    mean = stc.Mean()
    assert await fold(mean.map(round).map(str), VALUES) == "3"
    assert await fold(mean, VALUES) == pytest.approx(2.8)


async def test_reduce_fold_and_aggregate(fold):
    assert await fold(stc.Reduce(max), VALUES) == 5
    assert await fold(stc.Fold(1, operator.mul), VALUES) == 60
    assert await fold(stc.Aggregate("", lambda text, n: text + str(n), operator.add), VALUES) == "31415"


@pytest.mark.parametrize("make", NUMERIC)
async def test_numeric_built_ins_skip_none(fold, make):
    assert await fold(make(), [None, 2, None, 6]) == await fold(make(), [2, 6])
    assert await fold(make(), [None, None]) is None


@pytest.mark.parametrize("make", NUMERIC)
@pytest.mark.parametrize("values", [[math.nan, 1, 2], [1.0, math.nan, 2.0], [1, 2, math.nan]])
async def test_nan_propagates(fold, make, values):
    assert math.isnan(await fold(make(), values))


async def test_count_of_a_field_skips_none(fold):
    combiner = stc.Multi(records=stc.Count(), present=stc.Count("n"), absent=stc.Count("m"))
    values = [{"n": 0, "m": None}, {"n": None, "m": None}, {"n": "text", "m": None}]
    assert await fold(combiner, values) == {"records": 3, "present": 2, "absent": 0}


async def test_none_in_the_other_built_ins(fold):
    values = [None, 2, None]
    assert await fold(stc.First(), values) is None
    assert await fold(stc.Last(), values) is None
    assert await fold(stc.Collect(), values) == values
    assert await fold(stc.Distinct(), values) == {None, 2}
    assert await fold(stc.MostCommon(1), values) == [(None, 2)]
    assert await fold(stc.Largest(2), values) == [2]


@pytest.mark.parametrize(
    ("make", "values", "expected"),
    [
        (stc.Sum, [-(2**63), -1], -9223372036854775809),
        (stc.Sum, [2**63 - 1, 1, -5], 2**63 - 5),
        (stc.Sum, [2**53, 1], 2**53 + 1),
        (stc.Sum, [10**40, 1], 10**40 + 1),
        (stc.Sum, [True], 1),
        (stc.Sum, [True, True, False], 2),
        (stc.Sum, [1, 0.5, 2], 3.5),
        (stc.Sum, [1, math.inf], math.inf),
        (stc.Sum, [1, Decimal("0.1"), Decimal("0.2")], Decimal("1.3")),
        (stc.Sum, [Fraction(1, 3)] * 2, Fraction(2, 3)),
        (stc.Mean, [1, 3], 2.0),
        (stc.Mean, [2**63 - 1, 2**63 - 1], float(2**63)),
        (stc.Mean, [2**60 + 1, -(2**60)], 0.5),
        (stc.Mean, [Decimal("0.1"), Decimal("0.2")], Decimal("0.15")),
        (stc.Max, [float(2**53), 2**53 + 1], 2**53 + 1),
        (stc.Min, [2**53 + 1, float(2**53)], float(2**53)),
        (stc.Min, [2.5, 1], 1),
        (stc.Min, ["pear", "apple"], "apple"),
        (stc.Max, [date(2024, 1, 1), date(2023, 1, 1)], date(2024, 1, 1)),
        (stc.Max, [(1, "b"), (2, "a")], (2, "a")),
    ],
)
async def test_value_and_type_are_exact(fold, make, values, expected):
    total = await fold(make(), values)
    assert total == expected
    assert type(total) is type(expected)


async def test_numpy_scalars_become_python_numbers(fold):
    numpy = need("numpy")
    integer = await fold(stc.Sum(), [numpy.int64(2**62)] * 4)
    real = await fold(stc.Sum(), [numpy.float32(0.5), numpy.float64(1)])
    assert (integer, type(integer)) == (2**64, int)
    assert (real, type(real)) == (1.5, float)


async def test_variance_is_stable_far_from_zero(fold):
    values = [1e9 + offset for offset in (4, 7, 13, 16)]
    assert await fold(stc.Variance(), values) == pytest.approx(statistics.variance(values))


async def test_variance_of_decimals(fold):
    assert float(await fold(stc.Variance(), [Decimal(1), Decimal(2)])) == pytest.approx(0.5)


@pytest.mark.parametrize("make", [stc.Variance, stc.StdDev])
async def test_one_value_has_no_spread(fold, make):
    assert await fold(make(), [7]) is None


@pytest.mark.parametrize("values", ["cabbac", "abcabc", "ccbbaa"])
async def test_most_common_breaks_ties_by_value(fold, values):
    assert await fold(stc.MostCommon(2), values) == [("a", 2), ("b", 2)]


async def test_largest_keeps_repeats(fold):
    assert await fold(stc.Largest(3), [5, 1, 5, 2, 0]) == [5, 5, 2]


@pytest.mark.parametrize("workers", [1, 3])
async def test_first_and_last_go_by_time_then_source_then_position(workers):
    one = [("k", "middle", 5), ("k", "first", 1), ("k", "same source", 1), ("k", "earlier source", 9)]
    two = [("k", "later source", 1), ("k", "earlier position", 9), ("k", "last", 9), ("k", "middle", 5)]
    ends = stc.Multi(first=stc.First(), last=stc.Last())
    options = {"timestamp": 2, "workers": workers, "batch_size": 1}
    expected = {"first": "first", "last": "last"}
    assert await stc.combine_by_key(stc.merge(one, two), ends, **options) == {"k": expected}
    assert await windows_of(stc.merge(one, two), ends, window=stc.Tumbling(10), **options) == [
        ("k", 0, 10, expected)
    ]


@pytest.mark.parametrize("name", BUILT_INS)
def test_checker_accepts_the_built_ins(name):
    make, _ = BUILT_INS[name]
    assert check_combiner(make(), VALUES) is None


def test_checker_accepts_rounding_and_merges_that_mutate():
    collect = stc.Combiner(lambda value: [value], lambda held, value: [*held, value], operator.iadd)
    assert check_combiner(collect, VALUES) is None
    assert check_combiner(stc.Sum(), [0.1, 0.2, 0.3, 0.7]) is None


LAWLESS = {
    "mean of means": lambda: stc.Reduce(lambda a, b: (a + b) / 2),
    "subtraction": lambda: stc.Reduce(operator.sub),
    "zero that is not neutral": lambda: stc.Fold(1, operator.add),
    "merge that drops a side": lambda: stc.Combiner(lambda value: value, operator.add, lambda a, b: a),
    "merge that counts partials": lambda: stc.Combiner(lambda _: 1, lambda n, _: n + 1, lambda n, _: n + 1),
}


@pytest.mark.parametrize("fault", LAWLESS)
def test_checker_finds_a_small_counterexample(fault):
    with pytest.raises(AssertionError) as caught:
        check_combiner(LAWLESS[fault](), list(range(1000, 1200)))
    assert 0 < len(str(caught.value)) < 600


async def test_an_exact_quantile_keeps_zeros_in_their_order():
    pairs = [("a", 0.0), ("a", -0.0), ("a", 0.0)]
    found = await stc.combine_by_key(pairs, stc.Quantile([0, 0.5, 1], exact=True), memory_limit="1MB")
    assert repr(found) == "{'a': [0.0, -0.0, 0.0]}"

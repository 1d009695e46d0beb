"""Float totals do not drift, and a quantile is of the rank that was asked for."""

import math
import operator
import pickle
import random
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcombine as stc
from tests.state.test_checkpoints import sitting
from tests.support import by_key, need, windows_of

pytestmark = pytest.mark.one_loop

BOTH = stc.Multi(sum=stc.Sum(), mean=stc.Mean())
PRICES = [19999.99] * 30_000


def assert_exact(found, values):
    total = math.fsum(value for value in values if value is not None)
    assert type(found["sum"]) is float
    assert abs(found["sum"] - total) <= math.ulp(total)
    assert found["mean"] == pytest.approx(total / (len(values) - values.count(None)), rel=4e-16, abs=0)


@pytest.mark.parametrize(
    "values",
    [PRICES, [1e16, 1.0, -1e16, None] * 500, [3, 0.1, None, 7] * 5000, [2**64, *[1025.5] * 5000]],
    ids=["prices", "cancelling", "among integers", "after a huge integer"],
)
@pytest.mark.parametrize("options", [{}, {"workers": 3, "batch_size": 1000}, {"memory_limit": 1}], ids=repr)
async def test_a_float_total_is_what_fsum_gives(values, options):
    assert reduce(operator.add, filter(None, values)) != math.fsum(filter(None, values))
    assert_exact((await stc.combine_by_key([("k", v) for v in values], BOTH, **options))["k"], values)


async def test_a_total_from_arrow_or_from_slices_of_a_window():
    table = need("pyarrow").table({"k": ["k"] * len(PRICES), "v": PRICES})
    assert_exact((await stc.combine_by_key(table, BOTH))["k"], PRICES)
    records = [("k", price, at % 50) for at, price in enumerate(PRICES)]
    windows = await windows_of(records, BOTH, timestamp=2, window=stc.Sliding(50, 1))
    assert_exact(next(value for _, start, _, value in windows if start == 0), PRICES)


async def test_a_restart_keeps_what_rounding_dropped(tmp_path):
    await sitting(tmp_path, [("k", 1e16), ("k", 1.0), ("huge", 2**70), ("huge", 1.0)])
    after = [("k", -1e16), ("huge", -(2.0**70))]
    assert by_key(await sitting(tmp_path, after, ends=True)) == {"k": 1.0, "huge": 1.0}


@pytest.mark.parametrize(
    "values", [[math.inf, 1.0], [1e308, 1e308, 1.0], [math.inf, -math.inf], [-0.0, -0.0]]
)
async def test_totals_that_are_not_ordinary_numbers(values):
    found = await stc.combine_by_key([("k", value) for value in values], stc.Sum())
    assert repr(found["k"]) == repr(reduce(operator.add, values))


@pytest.mark.once
def test_the_four_functions_of_sum_keep_a_number_as_their_state():
    total = stc.Sum()
    state = reduce(total.merge_value, [0.1] * 9, total.create_combiner(0.1))
    assert state == reduce(operator.add, [0.1] * 10) != 1
    assert total.finish(pickle.loads(pickle.dumps(state))) == 1


async def quantile(values, *arguments, **options):
    return (await stc.combine_by_key([("k", v) for v in values], stc.Quantile(*arguments, **options)))["k"]


async def test_a_high_quantile_of_few_values_is_the_slow_one():
    assert await quantile([10, 5000], 0.99, method="nearest_rank") == 5000
    assert await quantile([10, 5000], 0.99) == 10
    assert await quantile([1, 1, 1], 0.5) == 1


async def test_q_is_read_as_a_decimal():
    assert math.ceil(0.07 * 100) == 8
    powers = [2**n for n in range(1, 101)]
    assert await quantile(powers, 0.07, method="nearest_rank") == pytest.approx(2**7, rel=0.01)


@given(values=st.lists(st.floats(-1e9, 1e9, allow_subnormal=False), min_size=1), percent=st.integers(0, 100))
async def test_the_nearest_rank_within_one_percent_and_within_the_values(values, percent):
    pairs = [("k", value) for value in random.Random(0).sample(values, len(values))]
    combiner = stc.Quantile(percent / 100, method="nearest_rank")
    found = (await stc.combine_by_key(pairs, combiner, workers=2, batch_size=2))["k"]
    assert found == pytest.approx(sorted(values)[max(1, -(-percent * len(values) // 100)) - 1], rel=0.01)
    assert min(values) <= found <= max(values)


@pytest.mark.once
def test_an_unknown_method_is_refused():
    with pytest.raises(stc.OptionError, match="nearest_rank"):
        stc.Quantile(0.5, method="linear")

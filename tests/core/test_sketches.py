"""Quantile and ApproxDistinct: their error against exact answers, merge order, and size."""

import math
import random
import statistics
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import streamcombine as stc
from streamcombine import core
from streamcombine.combiners.layout import Layout
from streamcombine.core.pieces import Block
from streamcombine.core.records import admit
from streamcombine.core.table import Table

pytestmark = pytest.mark.one_loop

FRACTIONS = [0, 0.001, 0.25, 0.5, 0.9, 0.99, 0.999, 1]
STANDARD_ERROR = 0.0081
DISTRIBUTIONS = {
    "uniform": lambda rng: rng.random(),
    "both signs": lambda rng: rng.gauss(0, 100),
    "heavy tail": lambda rng: rng.paretovariate(0.5),
    "small integers": lambda rng: rng.randrange(-3, 4),
    "every magnitude": lambda rng: 10 ** rng.uniform(-300, 300),
}


def table_of(combiner, pairs):
    layout = Layout(combiner)
    table, role = Table(layout.slots), layout.inputs[0].role
    values = core.backend.Values.of([admit(role, value) for _, value in pairs])
    table.add(Block(core.backend.Keys.of([key for key, _ in pairs]), [values]))
    return table


def answer(combiner, table):
    return Layout(combiner).finish(table.drain())[0].tolist()[0]


def exact_quantiles(values):
    ordered = sorted(values)
    return pytest.approx([ordered[math.floor(q * (len(values) - 1))] for q in FRACTIONS], rel=0.01, abs=0)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
async def test_quantiles_are_within_one_percent(name):
    rng = random.Random(1)
    values = [DISTRIBUTIONS[name](rng) for _ in range(20_000)]
    found = await stc.combine_by_key([("k", value) for value in values], stc.Quantile(FRACTIONS))
    assert found["k"] == exact_quantiles(values)


@given(st.lists(st.floats(allow_nan=False, allow_subnormal=False) | st.integers(), min_size=1))
@example([sys.float_info.max, -sys.float_info.max, sys.float_info.min, math.inf, 0])
def test_any_floats_are_within_one_percent(values):
    combiner = stc.Quantile(FRACTIONS)
    assert answer(combiner, table_of(combiner, [("k", value) for value in values])) == exact_quantiles(values)


async def test_none_is_skipped_and_nan_propagates():
    pairs = [("none", None), ("nan", 1), ("nan", math.nan), ("zero", None), ("zero", 0)]
    found = await stc.combine_by_key(pairs, stc.Quantile(0.5))
    assert math.isnan(found.pop("nan"))
    assert found == {"none": None, "zero": 0}
    assert await stc.combine_by_key(pairs, stc.ApproxDistinct()) == {"none": 0, "nan": 2, "zero": 1}


async def test_equal_values_count_once():
    values = [1, 1.0, True, "1", b"1", (1, "a"), (1.0, "a"), float("nan"), float("nan")]
    assert await stc.combine_by_key([("k", value) for value in values], stc.ApproxDistinct()) == {"k": 5}


@pytest.mark.parametrize("make_value", [int, "user-{}".format])
async def test_distinct_counts_at_every_size(make_value):
    sizes = [1, 10, 100, 300, 600, 5000, 45_000]
    pairs = [(size, make_value(n)) for size in sizes for n in [*range(size), *range(size // 10)]]
    found = await stc.combine_by_key(pairs, stc.ApproxDistinct())
    assert found == {size: pytest.approx(size, rel=3 * STANDARD_ERROR) for size in sizes}


@pytest.mark.once
@pytest.mark.skipif(stc.BACKEND == "python", reason="millions of records")
async def test_the_stated_standard_error_holds():
    size, groups = 80_000, 30
    found = await stc.combine_by_key(((n % groups, n) for n in range(size * groups)), stc.ApproxDistinct())
    errors = [count / size - 1 for count in found.values()]
    assert abs(statistics.mean(errors)) < 3 * STANDARD_ERROR / math.sqrt(groups)
    assert statistics.stdev(errors) < 1.3 * STANDARD_ERROR


@pytest.mark.parametrize(
    "combiner", [stc.Quantile(FRACTIONS), stc.ApproxDistinct()], ids=["quantile", "distinct"]
)
def test_merging_in_any_order_gives_the_answer_of_one_pass(combiner):
    rng = random.Random(2)
    parts = [[("k", rng.lognormvariate(0, 9)) for _ in range(size)] for size in (1, 3, 200, 300, 700, 3000)]
    expected = answer(combiner, table_of(combiner, [pair for part in parts for pair in part]))
    for _ in range(4):
        tables = [table_of(combiner, part) for part in parts]
        while len(tables) > 1:
            rng.shuffle(tables)
            tables[0].add(tables.pop().drain())
        assert answer(combiner, tables[0]) == expected


@pytest.mark.parametrize(
    ("combiner", "most"),
    [(stc.Quantile(0.5), 80_000), (stc.ApproxDistinct(), 17_000)],
    ids=["quantile", "distinct"],
)
def test_a_sketch_is_small_for_a_small_group_and_bounded_for_a_large_one(combiner, most):
    small = table_of(combiner, [(n // 3, n) for n in range(3000)])
    assert small.columns[0].nbytes() < 600 * len(small)
    assert table_of(combiner, [("k", n) for n in range(100_000)]).columns[0].nbytes() < most

"""`combiner.where` and `combiner.on`, around every kind of combiner."""

import random
from itertools import count
from operator import add

import pytest

import streamcombine as stc
from streamcombine.connectors import spark_combine
from streamcombine.testing import check_combiner
from tests.derived_support import every_combiner, made_records, plainly, plainly_by_key
from tests.support import need, windows_of

pytestmark = pytest.mark.one_loop

RECORDS = made_records()


def as_table(records):
    return need("pyarrow").Table.from_pylist(records)


@pytest.mark.parametrize("make", [list, as_table])
@pytest.mark.parametrize(
    "options", [{}, {"compile": False}, {"batch_size": 7, "workers": 3, "max_keys": 2}], ids=str
)
@pytest.mark.parametrize("condition", [stc.expr("ok"), lambda r: r["ok"]], ids=["expr", "lambda"])
async def test_totals(make, options, condition):
    found = await stc.combine_by_key(make(RECORDS), every_combiner(condition), key="key", **options)
    assert found == plainly_by_key(RECORDS)


@pytest.mark.parametrize("make", [list, as_table])
@pytest.mark.parametrize("window", [stc.Tumbling(50), stc.Sliding(60, 20), stc.Session(8)], ids=repr)
async def test_windows(make, window):
    options = {"key": "key", "timestamp": "at", "window": window, "max_delay": 5, "batch_size": 16}
    found = await windows_of(make(RECORDS), every_combiner(), **options)
    assert [row[:3] for row in found] == [r[:3] for r in await windows_of(RECORDS, stc.Count(), **options)]
    for key, start, end, value in found:
        assert value == plainly([r for r in RECORDS if r["key"] == key and start <= r["at"] < end])


@pytest.mark.parametrize("options", [{"memory_limit": 1}, {"workers": 2, "max_keys": 1}], ids=str)
async def test_sessions_that_merge_out_of_order(options):
    shuffled = random.Random(1).sample(RECORDS[:80], 80)
    timing = {"timestamp": "at", "window": stc.Session(8), "batch_size": 16}
    found = await windows_of(shuffled, every_combiner(), key="key", **timing, **options)
    assert sum(value["all"]["count"] for *_, value in found) == 80
    for key, start, end, value in found:
        assert value == plainly([r for r in RECORDS[:80] if r["key"] == key and start <= r["at"] < end])


def test_the_four_functions_keep_the_laws():
    check_combiner(every_combiner(), RECORDS[:4])


def test_states_from_spark_combine_suit_the_four_functions():
    combiner, merged = every_combiner(), {}
    for key, state in spark_combine(combiner, max_keys=3)((record["key"], record) for record in RECORDS):
        merged[key] = combiner.merge_combiners(merged[key], state) if key in merged else state
    assert {key: combiner.finish(state) for key, state in merged.items()} == plainly_by_key(RECORDS)


async def test_a_condition_is_called_once_for_a_record():
    calls = count()
    parts = stc.Multi(n=stc.Count(), all=stc.Collect(), top=stc.Max(by=abs), total=stc.Reduce(add))
    found = await stc.combine_by_key([("a", n) for n in range(6)], parts.where(lambda _: next(calls) % 2))
    assert found == {"a": {"n": 3, "all": [1, 3, 5], "top": 5, "total": 9}}
    assert next(calls) == 6


async def test_each_condition_of_a_chain_guards_the_next():
    halves = stc.Collect().where(lambda v: v is not None).where(lambda v: v != 0).where(lambda v: 8 / v > 2)
    found = await stc.combine_by_key([("a", None), ("a", 0), ("a", 2), ("a", 4), ("b", 0)], halves)
    assert found == {"a": [2], "b": None}


async def test_a_condition_sees_what_the_combiner_would_where_it_stands():
    records = [("a", {"ok": ok, "n": n}) for ok, n in [(True, 1), (True, 5), (False, 7)]]
    inside = stc.Sum().where(lambda n: n > 2).on("n")
    assert await stc.combine_by_key(records, inside) == {"a": 12}
    assert await stc.combine_by_key(records, inside.where(stc.expr("ok"))) == {"a": 5}


async def test_a_value_that_is_left_out_is_not_validated():
    pairs = [("a", 1), ("a", "two")]
    assert await stc.combine_by_key(pairs, stc.Sum().where(lambda v: v != "two")) == {"a": 1}
    with pytest.raises(stc.RecordError):
        await stc.combine_by_key(pairs, stc.Sum().where(lambda v: v > 0))


@pytest.mark.slow
async def test_jit():
    need("numba")
    squares = stc.jit(lambda v: v * v, lambda c, v: c + v * v, lambda a, b: a + b, finish=str)
    found = await stc.combine_by_key(RECORDS, squares.on("n").where(stc.expr("ok")), key="key")
    kept = {key: [r["n"] ** 2 for r in RECORDS if r["key"] == key and r["ok"]] for key in "abcd"}
    assert found == {key: str(sum(values)) if values else None for key, values in kept.items()}


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: stc.Count().where("ms > 5"), r"pass expr\('ms > 5'\)"),
        (lambda: stc.Count().on(1.5), "must be a field name"),
        (lambda: stc.Max(by=1.5), "the by of Max"),
        (lambda: stc.Mean(weight=True), "the weight of Mean"),
        (lambda: stc.Correlation("x", 1.5), "the y of Correlation"),
        (lambda: stc.Quantile(0.5, exact=1), "exact must be True or False"),
    ],
)
def test_a_bad_argument_is_named(make, advice):
    with pytest.raises(stc.OptionError, match=advice):
        make()

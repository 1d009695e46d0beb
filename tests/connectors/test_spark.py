"""Our combiners inside PySpark, and Spark's family of pair functions against PySpark's own."""

import math
import operator
import os
import random
import shutil
import sys
from collections import Counter
from decimal import Decimal
from itertools import count, islice

import pytest

import streamcombine as stc
from streamcombine.connectors import spark_combine
from streamcombine.errors import OptionError, RecordError
from tests.support import doc_blocks, need, python_environment, run_example

KEYS = ["a", "b", "a key longer than sixteen bytes", "", None, 1, 1.0, True, -(2**70), b"a", ("a", None), 2.5]


def pairs(seed, size, keys=KEYS):
    chance = random.Random(seed)
    return [(chance.choice(keys), chance.randrange(-500, 500)) for _ in range(size)]


PAIRS = [
    *pairs(1, 4000),
    ("once", 1),
    ("nothing", None),
    ("huge", 2**63),
    ("huge", 1),
    ("cents", Decimal("0.1")),
]
LEFT, RIGHT = pairs(2, 60, KEYS[:9]), pairs(3, 40, KEYS[3:])


def every_combiner():
    """Each built-in, in one Multi. Functions are lambdas, which travel to Spark's workers by value."""
    return stc.Multi(
        count=stc.Count(),
        present=stc.Count(lambda value: value),
        total=stc.Sum(),
        extremes=stc.Multi(low=stc.Min(), high=stc.Max()).map(lambda found: tuple(found.values())),
        mean=stc.Mean(),
        variance=stc.Variance().map(lambda found: found and round(found, 3)),
        deviation=stc.StdDev().map(lambda found: found and round(found, 3)),
        values=stc.Collect().map(Counter),
        distinct=stc.Distinct(),
        approximate=stc.ApproxDistinct(),
        largest=stc.Largest(3),
        commonest=stc.MostCommon(3),
        quantiles=stc.Quantile([0.5, 0.99]),
        reduced=stc.Reduce(lambda left, right: left + right),
        aggregated=stc.Aggregate([], lambda held, v: held.append(v) or held, operator.iadd).map(len),
    )


def reduced(combiner, states):
    merged = {}
    for key, state in states:
        merged[key] = combiner.merge_combiners(merged[key], state) if key in merged else state
    return {key: combiner.finish(state) for key, state in merged.items()}


@pytest.mark.one_loop
@pytest.mark.parametrize("limits", [{}, {"max_keys": 5}, {"memory_limit": 1}], ids=str)
async def test_states_from_the_compiled_combine_suit_the_python_functions(limits):
    combiner = stc.Multi(every=every_combiner(), first=stc.First(), last=stc.Last(), order=stc.Collect())
    records = [*PAIRS, *pairs(4, 500)]
    states = spark_combine(combiner, **limits)(iter(records))
    assert reduced(combiner, states) == await stc.combine_by_key(records, combiner)


def test_a_state_can_take_more_values():
    combiner = every_combiner()
    combine = spark_combine(combiner)
    ((_, state),) = combine([("a", 1), ("a", 2)])
    assert {"a": combiner.finish(combiner.merge_value(state, 4))} == reduced(
        combiner, combine([("a", 1), ("a", 2), ("a", 4)])
    )


@pytest.mark.parametrize(
    ("combiner", "keys", "limits"),
    [(stc.Sum(), 10**9, {"max_keys": 100}), (stc.Collect(), 1, {"memory_limit": "200kB"})],
)
def test_states_come_out_before_an_endless_partition_ends(combiner, keys, limits):
    numbers = count()
    records = ((number % keys, number) for number in islice(numbers, 10**6))
    next(spark_combine(combiner, **limits)(records))
    assert next(numbers) < 50_000


def test_an_empty_partition_gives_nothing():
    assert list(spark_combine(stc.Mean())([])) == []


def test_bad_records_and_arguments_are_named():
    with pytest.raises(RecordError, match=r"record 1.*expected a number"):
        list(spark_combine(stc.Sum())([("a", 1), ("a", "x")]))
    with pytest.raises(OptionError, match="parentheses"):
        spark_combine(stc.Sum)
    with pytest.raises(OptionError, match="max_keys"):
        spark_combine(stc.Sum(), max_keys=0)


@pytest.fixture(scope="module")
def sc(tmp_path_factory):
    pyspark = need("pyspark")
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PySpark needs Java")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.local.dir": str(tmp_path_factory.mktemp("spark")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", python_environment()["PYTHONPATH"])
        with pyspark.SparkContext(
            "local[2]", "tests", conf=pyspark.SparkConf().setAll(settings.items())
        ) as sc:
            yield sc
    # The JVM would otherwise live as long as this process. It ends when its input does.
    gateway, pyspark.SparkContext._gateway, pyspark.SparkContext._jvm = (
        pyspark.SparkContext._gateway,
        None,
        None,
    )
    gateway.shutdown()
    gateway.proc.communicate()


def by_four_functions(rdd, c):
    return rdd.combineByKey(c.create_combiner, c.merge_value, c.merge_combiners).mapValues(c.finish)


def by_compiled_combine(rdd, c):
    return rdd.mapPartitions(spark_combine(c, max_keys=8)).reduceByKey(c.merge_combiners).mapValues(c.finish)


@pytest.mark.once
@pytest.mark.parametrize("in_spark", [by_four_functions, by_compiled_combine])
@pytest.mark.slow
async def test_every_combiner_gives_the_same_answer_in_spark(sc, in_spark):
    combiner = every_combiner()
    found = in_spark(sc.parallelize(PAIRS, 2), combiner).collectAsMap()
    assert found == await stc.combine_by_key(PAIRS, combiner)


@pytest.mark.once
@pytest.mark.parametrize(("in_spark", "partitions"), [(by_four_functions, 1), (by_compiled_combine, 3)])
@pytest.mark.slow
async def test_first_and_last_follow_the_order_of_the_rdd(sc, in_spark, partitions):
    combiner = stc.Multi(first=stc.First(), last=stc.Last())
    found = in_spark(sc.parallelize(PAIRS, partitions), combiner).collectAsMap()
    assert found == await stc.combine_by_key(PAIRS, combiner)


@pytest.mark.once
@pytest.mark.slow
def test_jit_in_spark(sc):
    need("numba")
    mean = stc.jit(
        lambda v: (v, 1),
        lambda c, v: (c[0] + v, c[1] + 1),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        lambda c: c[0] / c[1],
    )
    rdd = sc.parallelize([("a", 1), ("b", None), ("a", None), ("a", 2)], 1)
    for in_spark in (by_four_functions, by_compiled_combine):
        assert in_spark(rdd, mean).collectAsMap() == {"a": 1.5, "b": None}


@pytest.mark.once
@pytest.mark.slow
async def test_the_by_key_functions_agree_with_spark(sc):
    rdd = sc.parallelize(LEFT, 2)
    zero, include = set(), lambda held, value: held.add(value % 7) or held
    grouped = {key: sorted(values) for key, values in (await stc.group_by_key(LEFT)).items()}
    assert grouped == rdd.groupByKey().mapValues(sorted).collectAsMap()
    assert await stc.count_by_key(LEFT) == rdd.countByKey()
    assert await stc.reduce_by_key(LEFT, max) == rdd.reduceByKey(max).collectAsMap()
    assert await stc.fold_by_key(LEFT, 1, operator.mul) == rdd.foldByKey(1, operator.mul).collectAsMap()
    assert (
        await stc.aggregate_by_key(LEFT, zero, include, operator.ior)
        == rdd.aggregateByKey(zero, include, operator.ior).collectAsMap()
    )


@pytest.mark.once
@pytest.mark.slow
async def test_cogroup_agrees_with_spark(sc):
    sides = [LEFT, RIGHT, [("third", 0), ("a", None)]]
    first, *others = (sc.parallelize(side, 1) for side in sides)
    theirs = first.groupWith(*others).collectAsMap()
    ours = await stc.cogroup(*sides)
    assert {key: list(map(Counter, groups)) for key, groups in ours.items()} == {
        key: list(map(Counter, groups)) for key, groups in theirs.items()
    }


@pytest.mark.once
@pytest.mark.parametrize(
    ("how", "method"),
    [("inner", "join"), ("left", "leftOuterJoin"), ("right", "rightOuterJoin"), ("full", "fullOuterJoin")],
)
@pytest.mark.slow
async def test_joins_agree_with_spark(sc, how, method):
    theirs = getattr(sc.parallelize(LEFT, 1), method)(sc.parallelize(RIGHT, 1)).collect()
    assert Counter(await stc.join(LEFT, RIGHT, how=how)) == Counter(theirs)


@pytest.mark.once
@pytest.mark.slow
async def test_nan_keys_are_one_group_here_and_several_in_spark(sc):
    records = [(math.nan, 1), (float("nan"), 1)]
    assert list((await stc.reduce_by_key(records, operator.add)).values()) == [2]
    assert sc.parallelize(records, 1).reduceByKey(operator.add).values().collect() == [1, 1]


@pytest.mark.once
@pytest.mark.slow
async def test_the_documented_examples(sc):
    namespace = {"sc": sc}
    for code in doc_blocks("docs/spark.md", run_by="tests/connectors/test_spark.py"):
        await run_example(code, namespace)
    assert namespace["results"].count() == 2

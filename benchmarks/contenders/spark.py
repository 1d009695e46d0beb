"""PySpark's `combineByKey` at its best: the JVM is warm, and the records are already cached in it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from ..model import CORES, Contender
from .loops import Batches, create_combiner, finish, merge_combiners, merge_value


@contextmanager
def _warm_rdd(batches: Batches) -> Iterator[Any]:
    from pyspark import SparkConf, SparkContext

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = [("spark.ui.enabled", "false"), ("spark.ui.showConsoleProgress", "false")]
    with SparkContext(f"local[{CORES}]", "benchmark", conf=SparkConf().setAll(settings)) as context:
        context.setLogLevel("ERROR")
        rdd = context.parallelize(list(chain.from_iterable(batches)), CORES).cache()
        _mean(rdd)
        yield rdd


def _mean(rdd: Any) -> dict[Any, float]:
    return rdd.combineByKey(create_combiner, merge_value, merge_combiners).mapValues(finish).collectAsMap()


MEAN = Contender(
    "PySpark",
    _mean,
    setup=_warm_rdd,
    setup_figure="warm_up_s",
    needs=("pyspark",),
    peer="pyspark",
    out_of_process=True,
)

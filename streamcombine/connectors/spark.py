"""The compiled map-side combine, as a function for PySpark's `mapPartitions`."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from streamcombine import core
from streamcombine.combiners.base import Combiner, as_combiner
from streamcombine.combiners.layout import Layout
from streamcombine.combiners.tree import Mapped, Named, Tree
from streamcombine.core.encoding import load_states
from streamcombine.core.gated import GatedStates
from streamcombine.core.interface import KeyAt, States
from streamcombine.core.pieces import Partial, ranges
from streamcombine.core.spec import Slot
from streamcombine.core.table import UNBOUNDED, Table
from streamcombine.plan import options
from streamcombine.plan.reading import record_plan, view_reads
from streamcombine.plan.sources import SourcePlan

K = TypeVar("K")
V = TypeVar("V")
C = TypeVar("C")

_STEP = 4096  # records between looks at the table's size, and states boxed at a time


def spark_combine(
    combiner: Combiner[V, C, Any], *, max_keys: int = 1_000_000, memory_limit: int | str = "256MB"
) -> Callable[[Iterable[tuple[K, V]]], Iterator[tuple[K, C]]]:
    """A function that turns a partition's `(key, value)` pairs into `(key, state)` pairs.

    It hands over its table whenever that reaches `max_keys` or `memory_limit`, so a key may come out
    more than once. Follow it with `reduceByKey(combiner.merge_combiners).mapValues(combiner.finish)`.

    Args:
        combiner: Any combiner.
        max_keys: The most keys to hold at a time.
        memory_limit: The most state to hold at a time, in bytes or as text such as "1GB".

    Returns:
        A function to pass to `rdd.mapPartitions`.

    Example:
        >>> list(spark_combine(stc.Count())([("a", 1), ("b", 2), ("a", 3)]))
        [('a', 2), ('b', 1)]
    """
    limits = options.check({"max_keys": max_keys, "memory_limit": memory_limit})
    max_keys, max_bytes = limits.max_keys or UNBOUNDED, limits.memory_limit or UNBOUNDED
    return partial(_combine_partition, as_combiner((combiner,)), max_keys, max_bytes)


def _combine_partition(
    combiner: Combiner[Any, Any, Any], max_keys: int, memory_limit: int, pairs: Iterable[Any]
) -> Iterator[tuple[Any, Any]]:
    layout = Layout(combiner)
    settings, source = options.check({}), SourcePlan(pairs)
    plan = record_plan(view_reads(settings, layout, source), settings, source)
    intake = core.backend.Intake(plan, _partition_number(), time.time)
    table = Table([_unfinished(slot) for slot in layout.slots])
    records, more = iter(pairs), True
    while more:
        more = intake.read_iterator(records, _STEP)
        if intake.incident and intake.incident[1]:
            raise intake.incident[1]
        block, done = intake.cut(), 0
        while (done := table.add(block, done, max_keys - len(table))) < len(block):
            yield from _pairs(layout.tree, table.drain())
        if not more or table.nbytes() > memory_limit:
            yield from _pairs(layout.tree, table.drain())


def _partition_number() -> int:
    """The number of Spark's partition. It lets First and Last follow the RDD's order in any merge."""
    pyspark = sys.modules.get("pyspark")
    task = pyspark and pyspark.TaskContext.get()
    return int(task.partitionId()) if task else 0


def _unfinished(slot: Slot) -> Slot:
    """The states of `jit` have no stored form in Python, but without `finish` they are its results."""
    return slot._replace(kernel=replace(slot.kernel, finish=None)) if slot.kernel.new_states else slot


def _boxed(states: States, key_at: KeyAt) -> list[Any]:
    """The states as the combiner's own functions have them."""
    if isinstance(states, GatedStates):
        return states.spread([(state,) for state in _boxed(states.inner, key_at)], ()).tolist()
    if states.kernel.new_states:
        return states.finish(key_at).tolist()
    return load_states(states.kernel.kind, states.store())


def _pairs(tree: Tree, drained: Partial) -> Iterator[tuple[Any, Any]]:
    for rows in ranges(0, len(drained), _STEP):
        part = drained.take(rows)
        columns = (_boxed(states, part.keys.__getitem__) for states in part.columns)
        yield from zip(part.keys.tolist(), _nested(tree, columns), strict=True)


def _nested(tree: Tree, columns: Iterator[list[Any]]) -> Iterable[Any]:
    """The states of a combiner, from those of its kernels. A Multi's is the list of its parts'."""
    if isinstance(tree, Named):
        return map(list, zip(*[_nested(part, columns) for part in tree.parts.values()], strict=True))
    return _nested(tree.inner, columns) if isinstance(tree, Mapped) else next(columns)

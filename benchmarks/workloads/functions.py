"""Plain Python functions and expressions, against the loops and the queries that do the same."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

import streamcombine as stc

from .. import references
from ..contenders import columnar, loops, ours
from ..contenders.loops import Batches
from ..datasets import ARROW_BATCH, FEW_KEYS, SEED, Standard, batched, scaled
from ..model import OURS, Contender, Dataset, Observed, Target, Workload, speedup
from .arrow import rows_by_key_number

Span = tuple[float, float, int]
CALLS = 200


def start_span(value: float) -> Span:
    return value, value, 1


def widen_span(span: Span, value: float) -> Span:
    least, greatest, count = span
    if value < least:
        least = value
    if value > greatest:
        greatest = value
    return least, greatest, count + 1


def join_spans(left: Span, right: Span) -> Span:
    return min(left[0], right[0]), max(left[1], right[1]), left[2] + right[2]


def spans_in_a_loop(batches: Batches) -> dict[Any, Span]:
    spans: dict[Any, Span] = {}
    for batch in batches:
        for key, value in batch:
            span = spans.get(key)
            spans[key] = start_span(value) if span is None else widen_span(span, value)
    return spans


async def spans(batches: Batches) -> dict[Any, Span]:
    return await stc.combine_by_key(stc.from_batches(batches), start_span, widen_span, join_spans)


def checked_merge_value(state: loops.SumAndCount, value: float) -> loops.SumAndCount:
    """A `try` is not translated."""
    try:
        return state[0] + value, state[1] + 1
    except TypeError:
        return state


async def declined_mean(batches: Batches, **options: Any) -> dict[Any, float]:
    mean = stc.Combiner(loops.create_combiner, checked_merge_value, loops.merge_combiners, loops.finish)
    return await stc.combine_by_key(stc.from_batches(batches), mean, **options)


@contextmanager
def under_jit(batches: Batches) -> Iterator[tuple[Batches, Any]]:
    yield batches, stc.jit(*loops.MEAN_FUNCTIONS)


async def mean_under_jit(prepared: tuple[Batches, Any]) -> dict[Any, float]:
    batches, combiner = prepared
    return await stc.combine_by_key(stc.from_batches(batches), combiner)


def sales_columns(recipe: Standard, scale: float) -> dict[str, np.ndarray]:
    """A quarter of the sales have failed."""
    shops, prices = recipe.columns(scale)
    random = np.random.default_rng(SEED + 1)
    statuses = random.choice([200, 201, 404, 500], len(shops), p=[0.6, 0.15, 0.15, 0.1])
    return {"shop": shops, "price": prices, "qty": random.integers(1, 10, len(shops)), "status": statuses}


def revenues(sales: dict[str, np.ndarray]) -> np.ndarray:
    kept = sales["status"] < 400
    shops, _, totals = references.totals(sales["shop"][kept], (sales["price"] * sales["qty"])[kept])
    return np.column_stack([shops, totals])


def sales_as_dicts(recipe: Standard, scale: float) -> Dataset:
    sales = sales_columns(recipe, scale)
    rows = zip(*(column.tolist() for column in sales.values()), strict=True)
    records = (
        {"shop": recipe.key_of(shop), "price": price, "qty": qty, "status": status}
        for shop, price, qty, status in rows
    )
    return Dataset(
        len(sales["shop"]),
        batched(records),
        lambda: {recipe.key_of(int(shop)): total for shop, total in revenues(sales).tolist()},
    )


def sales_as_arrow(recipe: Standard, scale: float) -> Dataset:
    import pyarrow as pa

    sales = sales_columns(recipe, scale)
    names = pa.array(list(map(recipe.key_of, range(recipe.keys))))
    table = pa.table(sales | {"shop": names.take(sales["shop"])})
    return Dataset(len(table), pa.Table.from_batches(table.to_batches(ARROW_BATCH)), lambda: revenues(sales))


LAMBDAS = {"value": lambda sale: sale["price"] * sale["qty"], "where": lambda sale: sale["status"] < 400}


async def revenue(batches: Batches) -> dict[Any, float]:
    return await stc.combine_by_key(stc.from_batches(batches), stc.Sum(), key="shop", **LAMBDAS)


def revenue_in_a_loop(batches: Batches) -> dict[Any, float]:
    totals: dict[Any, float] = {}
    for batch in batches:
        for sale in batch:
            if sale["status"] < 400:
                shop = sale["shop"]
                totals[shop] = totals.get(shop, 0) + sale["price"] * sale["qty"]
    return totals


async def revenue_by_lambdas(table: Any) -> Any:
    return await ours.to_arrow(stc.stream(table, stc.Sum(), key="shop", **LAMBDAS))


async def revenue_by_expressions(table: Any) -> Any:
    value, where = stc.expr("price * qty"), stc.expr("status < 400")
    return await ours.to_arrow(stc.stream(table, stc.Sum(), key="shop", value=value, where=where))


def revenue_in_duckdb(connection: Any) -> Any:
    query = "SELECT shop, sum(price * qty) FROM records WHERE status < 400 GROUP BY shop"
    return connection.sql(query).to_arrow_table()


def revenue_in_polars(table: Any) -> Any:
    import polars as pl

    kept = pl.from_arrow(table, rechunk=False).lazy().filter(pl.col("status") < 400)
    return kept.group_by("shop").agg((pl.col("price") * pl.col("qty")).sum()).collect(engine="streaming")


def unseen(function: Callable[..., Any], number: int) -> Any:
    """A copy with code of its own, so that nothing learnt about the original applies to it."""
    return FunctionType(function.__code__.replace(co_name=f"copy_{number}"), function.__globals__)


def one_sale(scale: float) -> Dataset:
    sales = [{"shop": "a", "price": 2.5, "qty": 2, "status": 200}]
    return Dataset(1, (sales, scaled(CALLS, scale)), lambda: {"a": (5.0, 5.0, 1)})


async def translating(data: tuple[list[Any], int]) -> Observed:
    """The median time of a call with five functions that are new to it, less that with `compile=False`."""
    sales, calls = data
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for number in range(calls):
        for translates, times in seconds.items():
            combiner = [unseen(function, number) for function in (start_span, widen_span, join_spans)]
            fields = {name: unseen(function, number) for name, function in LAMBDAS.items()}
            began = time.perf_counter()
            answer = await stc.combine_by_key(sales, *combiner, key="shop", **fields, compile=translates)
            times.append(time.perf_counter() - began)
    return Observed(answer, {"added_ms": 1000 * float(np.median(seconds[True]) - np.median(seconds[False]))})


SPAN_LOOP = Contender(loops.FUNCTIONS.name, spans_in_a_loop)
UNTRANSLATED = Contender(f"{OURS}, compile=False", partial(declined_mean, compile=False))
table_entrant = partial(Contender, decode=rows_by_key_number, needs=("pyarrow",))
EXPRESSIONS = table_entrant(f"{OURS}, expr", revenue_by_expressions)
ENGINES = [
    table_entrant(
        "DuckDB", revenue_in_duckdb, setup=columnar.duckdb_connection, needs=("duckdb",), peer="duckdb"
    ),
    table_entrant("Polars streaming", revenue_in_polars, needs=("polars",), peer="polars"),
]

WORKLOADS = [
    Workload(
        "functions-mean",
        "Mean by three Python functions, 1k keys",
        FEW_KEYS.pairs,
        [ours.FUNCTIONS, loops.FUNCTIONS],
        [speedup(loops.FUNCTIONS, at_least=4)],
    ),
    Workload(
        "functions-span",
        "Least, greatest and count by three Python functions with `if`, 1k keys",
        partial(FEW_KEYS.pairs, reference=references.spans),
        [Contender(OURS, spans), SPAN_LOOP],
        [speedup(SPAN_LOOP, at_least=4)],
    ),
    Workload(
        "functions-declined",
        "Mean by three functions that cannot be translated, 1k keys",
        FEW_KEYS.pairs,
        [Contender(OURS, declined_mean), UNTRANSLATED, loops.FUNCTIONS],
        [speedup(UNTRANSLATED, at_least=0.97), speedup(loops.FUNCTIONS, at_least=0.95)],
    ),
    Workload(
        "functions-jit",
        "Mean by three functions under jit, 1k keys",
        FEW_KEYS.pairs,
        [
            Contender(OURS, mean_under_jit, setup=under_jit, setup_figure="compile_s", needs=("numba",)),
            loops.FUNCTIONS,
        ],
        [speedup(loops.FUNCTIONS, at_least=4)],
    ),
    Workload(
        "filter-dicts",
        "A filter and a product as lambdas over dicts, summed for 1k keys",
        partial(sales_as_dicts, FEW_KEYS),
        [Contender(OURS, revenue), Contender(loops.DICT_LOOP, revenue_in_a_loop)],
        [speedup(loops.DICT_LOOP, at_least=2)],
    ),
    Workload(
        "filter-arrow",
        "A filter and a product as lambdas over Arrow, summed for 1k text keys",
        partial(sales_as_arrow, Standard(8_000_000)),
        [table_entrant(OURS, revenue_by_lambdas), EXPRESSIONS, *ENGINES],
        [speedup(*ENGINES, at_least=1), speedup(*ENGINES, at_least=1, of=EXPRESSIONS.name)],
        needs=("pyarrow",),
    ),
    Workload(
        "translation",
        "What translating five new functions adds to a call",
        one_sale,
        [Contender(OURS, translating)],
        [Target("limit", 1, figure="added_ms")],
        repeats=1,
    ),
]

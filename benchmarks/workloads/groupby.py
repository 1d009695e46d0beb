"""db-benchmark's ten group-by questions, Arrow in and out, against DuckDB and Polars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import streamcombine as stc

from .. import groupby_data
from ..contenders import columnar, ours
from ..groupby_data import INTEGER_IDS, TEXT_IDS, VARIANTS, Groups, Variant
from ..model import OURS, Contender, Dataset, Target, Workload, speedup


class Question(NamedTuple):
    by: tuple[str, ...]
    combiners: dict[str, Any]
    sql: str
    polars: Callable[[Any], list[Any]]  # given `polars.col`
    reference: Callable[[Groups], list[np.ndarray]]


def _range(extremes: dict[str, Any]) -> Any:
    return None if None in (extremes["high"], extremes["low"]) else extremes["high"] - extremes["low"]


def _correlation_in_polars(col: Any) -> list[Any]:
    import polars as pl

    return [pl.corr(col("v1"), col("v2")) ** 2]


def _sum_of_v1(*by: str) -> Question:
    return Question(
        by, {"total": stc.Sum("v1")}, "sum(v1)", lambda col: [col("v1").sum()], lambda keys: [keys.sum("v1")]
    )


VALUES = ("v1", "v2", "v3")
# A column named `total` is a sum. That of only nulls is 0 in Polars and null elsewhere; either is right.
QUESTIONS = [
    _sum_of_v1("id1"),
    _sum_of_v1("id1", "id2"),
    Question(
        ("id3",),
        {"total": stc.Sum("v1"), "mean": stc.Mean("v3")},
        "sum(v1), avg(v3)",
        lambda col: [col("v1").sum(), col("v3").mean()],
        lambda keys: [keys.sum("v1"), keys.mean("v3")],
    ),
    Question(
        ("id4",),
        {name: stc.Mean(name) for name in VALUES},
        "avg(v1), avg(v2), avg(v3)",
        lambda col: [col(name).mean() for name in VALUES],
        lambda keys: list(map(keys.mean, VALUES)),
    ),
    Question(
        ("id6",),
        {f"total_{name}": stc.Sum(name) for name in VALUES},
        "sum(v1), sum(v2), sum(v3)",
        lambda col: [col(name).sum() for name in VALUES],
        lambda keys: list(map(keys.sum, VALUES)),
    ),
    Question(
        ("id4", "id5"),
        {"median": stc.Quantile(0.5, "v3", exact=True), "deviation": stc.StdDev("v3")},
        "quantile_disc(v3, 0.5), stddev(v3)",
        lambda col: [col("v3").quantile(0.5, "lower").alias("median"), col("v3").std()],
        lambda keys: [keys.at_rank("v3", (keys.count("v3") - 1) // 2), keys.deviation("v3")],
    ),
    Question(
        ("id3",),
        {"range": stc.Multi(high=stc.Max("v1"), low=stc.Min("v2")).map(_range)},
        "max(v1) - min(v2)",
        lambda col: [col("v1").max() - col("v2").min()],
        lambda keys: [keys.greatest("v1") - keys.at_rank("v2", 0)],
    ),
    Question(
        ("id6",),
        {"largest": stc.Largest(2, "v3")},
        "max(v3, 2)",
        lambda col: [col("v3").drop_nulls().top_k(2)],
        lambda keys: [keys.greatest("v3"), keys.greatest("v3", 2)],
    ),
    Question(
        ("id2", "id4"),
        {"squared": stc.Correlation("v1", "v2").map(lambda r: None if r is None else r * r)},
        "corr(v1, v2) ** 2",
        _correlation_in_polars,
        lambda keys: [keys.correlation("v1", "v2") ** 2],
    ),
    Question(
        TEXT_IDS + INTEGER_IDS,
        {"total": stc.Sum("v3"), "count": stc.Count()},
        "sum(v3), count(*)",
        lambda col: [col("v3").sum(), col("v1").len()],
        lambda keys: [keys.sum("v3"), keys.size()],
    ),
]


async def in_streamcombine(question: Question, table: Any) -> Any:
    key = question.by if len(question.by) > 1 else question.by[0]
    return await ours.to_arrow(stc.stream(table, stc.Multi(**question.combiners), key=key))


def in_duckdb(question: Question, connection: Any) -> Any:
    by = ", ".join(question.by)
    return connection.sql(f"SELECT {by}, {question.sql} FROM records GROUP BY {by}").to_arrow_table()


@contextmanager
def as_polars_frame(frames: dict[int, Any], table: Any) -> Iterator[Any]:
    """Polars is given its own form of the table, before the clock starts."""
    import polars as pl

    if id(table) not in frames:
        frames[id(table)] = pl.from_arrow(table)
    yield frames[id(table)]


def in_polars(question: Question, frame: Any) -> Any:
    import polars as pl

    return frame.lazy().group_by(question.by).agg(question.polars(pl.col)).collect(engine="streaming")


def rows_by_key(variant: Variant, question: Question, result: Any) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    table, ids, values = pa.table(result), [], []
    for name in question.by:
        column = table[name]
        if name in TEXT_IDS:
            column = pc.binary_slice(column.cast(pa.large_binary()), len(variant.prefix), 100)
        ids.append(column.cast(pa.int64()).fill_null(0).to_numpy())
    for name, column in zip(question.combiners, table.columns[len(ids) :], strict=True):
        if name == "largest":
            lists = [sorted(items or (), reverse=True) + [np.nan] * 2 for items in column.to_pylist()]
            values += [[items[place] for items in lists] for place in range(2)]
        else:
            values.append(column.cast(pa.float64()).fill_null(0 if "total" in name else np.nan).to_numpy())
    keys = groupby_data.key_numbers(ids)
    return np.column_stack([keys, *values])[np.argsort(keys)]


def dataset(variant: Variant, question: Question, scale: float) -> Dataset:
    def expected() -> np.ndarray:
        groups = Groups(groupby_data.columns(variant, scale), question.by)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.column_stack([groups.keys, *question.reference(groups)])

    table = groupby_data.table(variant, scale)
    return Dataset(len(table), table, expected)


def race(name: str, variant: Variant) -> Workload:
    contenders, speeds, as_frame = [], [], partial(as_polars_frame, {})
    for number, question in enumerate(QUESTIONS, start=1):
        entrant = partial(
            Contender,
            decode=partial(rows_by_key, variant, question),
            dataset=partial(dataset, variant, question),
        )
        own = entrant(f"{OURS}, q{number}", partial(in_streamcombine, question))
        peers = [
            entrant(f"{peer}, q{number}", partial(run, question), setup=setup, needs=(module,), peer=module)
            for peer, module, run, setup in (
                ("DuckDB", "duckdb", in_duckdb, columnar.duckdb_connection),
                ("Polars", "polars", in_polars, as_frame),
            )
        ]
        contenders += [own, *peers]
        speeds.append(speedup(*peers, of=own.name))
    summaries = [Target("geometric mean", 1.1, parts=(*speeds,)), Target("worst", 0.7, parts=(*speeds,))]
    return Workload(
        f"groupby-{name}",
        f"db-benchmark's ten questions, {variant.about}",
        contenders[0].dataset,
        contenders,
        summaries + speeds,
        needs=("pyarrow",),
        repeats=3,
    )


WORKLOADS = [race(*named) for named in VARIANTS.items()]

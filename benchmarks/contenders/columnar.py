"""The mean per key of an Arrow table's `key` and `value` columns. Each result stays in columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..model import CORES, OURS, Contender, Target, speedup
from . import ours

OURS_THREADED = f"{OURS}, {CORES} threads"


@contextmanager
def duckdb_connection(table: Any) -> Iterator[Any]:
    import duckdb

    with duckdb.connect(config={"threads": CORES}) as connection:
        connection.register("records", table)
        yield connection


def _duckdb_mean(connection: Any) -> Any:
    return connection.sql("SELECT key, avg(value) AS value FROM records GROUP BY key").to_arrow_table()


def _polars_mean(table: Any) -> Any:
    import polars as pl

    # The runner sets POLARS_MAX_THREADS, which is read at import.
    frame = pl.from_arrow(table, rechunk=False)
    return frame.lazy().group_by("key").agg(pl.col("value").mean()).collect(engine="streaming")


@contextmanager
def _pyarrow_threads(table: Any) -> Iterator[Any]:
    import pyarrow as pa

    pa.set_cpu_count(CORES)
    yield table


def _pyarrow_mean(table: Any) -> Any:
    return table.group_by("key").aggregate([("value", "mean")]).rename_columns({"value_mean": "value"})


def race(decode: Callable[[Any], Any], at_least: float | None) -> tuple[list[Contender], list[Target]]:
    """The contenders and their targets. Our defaults are judged; our threads are reported beside them."""
    entrant = partial(Contender, decode=decode, needs=("pyarrow",))
    peers = [
        entrant("DuckDB", _duckdb_mean, setup=duckdb_connection, needs=("duckdb",), peer="duckdb"),
        entrant("Polars streaming", _polars_mean, needs=("polars",), peer="polars"),
        entrant("pyarrow", _pyarrow_mean, setup=_pyarrow_threads, needs=("pyarrow.acero",), peer="pyarrow"),
    ]
    defaults = entrant(OURS, ours.arrow_mean)
    threaded = entrant(OURS_THREADED, partial(ours.arrow_mean, workers=CORES, executor="thread"))
    return [defaults, threaded, *peers], [
        speedup(*peers, at_least=at_least),
        speedup(*peers, of=threaded.name),
    ]

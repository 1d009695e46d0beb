"""The mean per key of an Arrow table's `key` and `value` columns. Each result stays in columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..model import CORES, OURS, Contender, Target, speedup
from . import ours

ON_ONE_THREAD = f"{OURS}, threads=1"
ON_WORKERS = f"{OURS}, {CORES} thread workers"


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


def race(
    decode: Callable[[Any], Any], at_least: float | None, by_threads: float | None = None
) -> tuple[list[Contender], list[Target]]:
    """The contenders and their targets: our defaults against the peers, and against one thread."""
    entrant = partial(Contender, decode=decode, needs=("pyarrow",))
    peers = [
        entrant("DuckDB", _duckdb_mean, setup=duckdb_connection, needs=("duckdb",), peer="duckdb"),
        entrant("Polars streaming", _polars_mean, needs=("polars",), peer="polars"),
        entrant("pyarrow", _pyarrow_mean, setup=_pyarrow_threads, needs=("pyarrow.acero",), peer="pyarrow"),
    ]
    own = [
        entrant(OURS, ours.arrow_mean),
        entrant(ON_ONE_THREAD, partial(ours.arrow_mean, threads=1)),
        entrant(ON_WORKERS, partial(ours.arrow_mean, workers=CORES, executor="thread")),
    ]
    return [*own, *peers], [
        speedup(*peers, at_least=at_least),
        speedup(ON_ONE_THREAD, at_least=by_threads),
        speedup(*peers, of=ON_WORKERS),
    ]

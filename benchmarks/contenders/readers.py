"""From a file to the answers of benchmarks/file_data.py, in a warm process and with default options."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import streamcombine as stc
from streamcombine.connectors import read_csv, read_jsonl, read_parquet

from ..file_data import FAILING
from ..model import CORES, OURS, Contender

_SPAN = ("min", "mean", "max")
_MEAN_SQL = "SELECT shop, avg(price) FROM '{}' GROUP BY shop"
_SQL = {
    "nested.jsonl": "SELECT shop.name, avg(\"order\".price) FROM '{}' "
    f"WHERE response.status >= {FAILING} GROUP BY 1",
    "measurements": "SELECT name, min(degrees), avg(degrees), max(degrees) FROM read_csv('{}', "
    "header = false, delim = ';', columns = {{'name': 'VARCHAR', 'degrees': 'DOUBLE'}}) GROUP BY name",
}


async def _ours(kind: str, path: Path) -> dict[Any, Any]:
    if kind == "measurements":
        span = stc.Multi(min=stc.Min("degrees"), mean=stc.Mean("degrees"), max=stc.Max("degrees"))
        return await stc.combine_by_key(read_csv(path, columns=["name", "degrees"]), span, key="name")
    if kind == "nested.jsonl":
        failed = stc.expr(f"response.status >= {FAILING}")
        return await stc.combine_by_key(
            read_jsonl(path), stc.Mean("order.price"), key="shop.name", where=failed
        )
    read = {"csv": read_csv, "jsonl": read_jsonl, "parquet": read_parquet}[kind]
    return await stc.combine_by_key(read(path), stc.Mean("price"), key="shop")


@contextmanager
def _connected(path: Path) -> Iterator[tuple[Any, Path]]:
    import duckdb

    # Otherwise it would keep a Parquet file's bytes from one turn to the next.
    with duckdb.connect(config={"threads": CORES, "enable_external_file_cache": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        yield connection, path


def _duckdb(kind: str, connected: tuple[Any, Path]) -> list[Any]:
    connection, path = connected
    return connection.sql(_SQL.get(kind, _MEAN_SQL).format(path)).fetchall()


def _polars(kind: str, path: Path) -> list[Any]:
    import polars as pl

    if kind == "measurements":
        rows = pl.scan_csv(
            path, has_header=False, separator=";", schema={"name": pl.String, "degrees": pl.Float64}
        )
        query = rows.group_by("name").agg(**{name: getattr(pl.col("degrees"), name)() for name in _SPAN})
    elif kind == "nested.jsonl":
        failed = pl.scan_ndjson(path).filter(pl.col("response").struct["status"] >= FAILING)
        query = failed.group_by(pl.col("shop").struct["name"]).agg(pl.col("order").struct["price"].mean())
    else:
        scan = {"csv": pl.scan_csv, "jsonl": pl.scan_ndjson, "parquet": pl.scan_parquet}[kind]
        query = scan(path).group_by("shop").agg(pl.col("price").mean())
    return query.collect(engine="streaming").rows()


def _by_key(rows: list[Any]) -> dict[Any, Any]:
    return {key: dict(zip(_SPAN, values, strict=True)) if values[1:] else values[0] for key, *values in rows}


def ours(kind: str) -> Contender:
    return Contender(OURS, partial(_ours, kind))


def peers(kind: str) -> list[Contender]:
    return [
        Contender("DuckDB", partial(_duckdb, kind), _by_key, _connected, needs=("duckdb",), peer="duckdb"),
        Contender("Polars streaming", partial(_polars, kind), _by_key, needs=("polars",), peer="polars"),
    ]

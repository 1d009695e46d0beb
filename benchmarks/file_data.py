"""Files as programs write them: several columns, quotes, and text that is not ASCII."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from . import references
from .datasets import SEED, START_MS, scaled
from .model import Dataset

ROWS_AT_A_TIME = 1 << 17  # also the size of a Parquet row group
FAILING = 500  # the status from which the filter keeps a row

_TOWNS = [
    "Zürich",
    "São Paulo",
    "Oslo",
    "Washington, D.C.",
    "Kraków",
    "Lyon",
    "東京",
    "Leeds",
    "Київ",
    "Perth",
]
_ITEMS = ["tea", 'disk, 3.5"', "crème brûlée", "jam", 'the "usual"', "nuts, bolts", "coffee", "smörgås"]
_STATUSES = [200, 200, 200, 200, 200, 200, 304, 404, 500, 503]
_ORDER_COLUMNS = ("at", "shop", "item", "qty", "price", "status")
_LINES = {
    "csv": "{at},{shop},{item},{qty},{price},{status}\n",
    "jsonl": '{"at":"{at}","shop":{shop},"item":{item},"qty":{qty},"price":{price},"status":{status}}\n',
    "nested.jsonl": '{"at":"{at}","shop":{"name":{shop},"open":true},"order":{"item":{item},"qty":{qty},'
    '"price":{price},"tags":["web","gift"]},"response":{"status":{status},"retry":null}}\n',
}


def new_path(name: str) -> Path:
    """The runner removes the working directory when the workload ends."""
    return Path(mkdtemp(dir=Path.cwd()), name)


def place_name(code: int) -> str:
    return f"{_TOWNS[code % len(_TOWNS)]} {code // len(_TOWNS)}"


def _csv_cell(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text


def _filled(line: str, columns: dict[str, Any]) -> bytes:
    """The line for each row, with the value of each column in the place of its {name}."""
    import pyarrow.compute as pc

    parts = re.split(r"\{(\w+)\}", line)
    parts[1::2] = [columns[name].cast("string") for name in parts[1::2]]
    lines = pc.binary_join_element_wise(*parts, "")
    return lines.buffers()[2].to_pybytes()[: pc.sum(pc.binary_length(lines)).as_py()]


def _order_columns(rows: int, keys: int, spell: Callable[[str], str]) -> Iterator[dict[str, Any]]:
    import pyarrow as pa

    random = np.random.default_rng(SEED)
    shops, items = pa.array(spell(place_name(code)) for code in range(keys)), pa.array(map(spell, _ITEMS))
    for start in range(0, rows, ROWS_AT_A_TIME):
        count = min(ROWS_AT_A_TIME, rows - start)
        codes, seconds = (
            random.integers(keys, size=count),
            START_MS // 1000 + np.arange(start, start + count) // 50,
        )
        yield {
            "code": pa.array(codes),
            "at": pa.array(seconds, pa.timestamp("s")),
            "shop": shops.take(codes),
            "item": items.take(random.integers(len(items), size=count)),
            "qty": pa.array(random.integers(1, 20, size=count)),
            "price": pa.array(random.integers(1, 50_000, size=count) / 100),
            "status": pa.array(random.choice(_STATUSES, size=count)),
        }


def _write_orders(path: Path, kind: str, rows: int, keys: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if kind == "parquet":
        table = pa.concat_tables(
            pa.table(part).select(_ORDER_COLUMNS) for part in _order_columns(rows, keys, str)
        )
        return pq.write_table(table, path, row_group_size=ROWS_AT_A_TIME)
    spell = _csv_cell if kind == "csv" else lambda text: json.dumps(text, ensure_ascii=False)
    with path.open("wb") as file:
        file.write(f"{','.join(_ORDER_COLUMNS)}\n".encode() if kind == "csv" else b"")
        file.writelines(_filled(_LINES[kind], part) for part in _order_columns(rows, keys, spell))


def orders(kind: str, rows: int, scale: float, keys: int = 1000, files: int = 1) -> Dataset:
    """The answer is the mean price in each shop; for nested JSON, of the orders that failed.

    Several files are a directory of links to one.
    """
    rows, path = scaled(rows, scale), new_path(f"orders.{kind}")
    _write_orders(path, kind, rows, keys)

    def expected() -> dict[Any, float]:
        parts = list(_order_columns(rows, keys, str))
        codes, prices, statuses = (
            np.concatenate([part[n] for part in parts]) for n in ("code", "price", "status")
        )
        kept = statuses >= (FAILING if kind == "nested.jsonl" else 0)
        return references.means(codes[kept], prices[kept], place_name)

    for number in range(1, files):
        path.with_name(f"{number}.{kind}").hardlink_to(path)
    return Dataset(rows * files, path if files == 1 else path.parent, expected)


def order_views(rows: int, scale: float) -> Dataset:
    """JSON Lines. The answer has each shop's mean price and failed orders, and each item's quantity."""
    import pyarrow as pa

    dataset = orders("jsonl", rows, scale)

    def expected() -> dict[Any, float]:
        table = pa.concat_tables(map(pa.table, _order_columns(dataset.records, 1000, str)))
        sold = table.group_by("item").aggregate([("qty", "sum")]).to_pydict()
        failed = Counter(table["shop"].filter(table["status"].to_numpy() >= FAILING).to_pylist())
        views = {
            "prices": dataset.expected(),
            "sold": dict(zip(sold["item"], sold["qty_sum"], strict=True)),
            "failures": failed,
        }
        return {(name, key): value for name, values in views.items() for key, value in values.items()}

    return Dataset(dataset.records, dataset.data, expected)


def measurements(stations: int, scale: float) -> Dataset:
    """The shape of the One Billion Row Challenge. The answer is each station's least, mean and greatest."""
    import pyarrow as pa

    random, rows, path = np.random.default_rng(SEED), scaled(100_000_000, scale), new_path("measurements.txt")
    names = [place_name(code) + " Observatory" * (code % 7 == 0) for code in range(stations)]
    texts = pa.array(f"{tenths / 10:.1f}" for tenths in range(-999, 1000))
    usual, counts = random.integers(-100, 300, size=stations), np.zeros(stations * len(texts), np.int64)
    with path.open("wb") as file:
        for start in range(0, rows, 8 * ROWS_AT_A_TIME):
            codes = random.integers(stations, size=min(8 * ROWS_AT_A_TIME, rows - start))
            steps = np.clip(random.normal(usual[codes], 100).round(), -999, 999).astype(np.int64) + 999
            np.add.at(counts, codes * len(texts) + steps, 1)
            file.write(
                _filled(
                    "{name};{degrees}\n", {"name": pa.array(names).take(codes), "degrees": texts.take(steps)}
                )
            )

    def expected() -> dict[str, dict[str, float]]:
        degrees = np.arange(-999, 1000) / 10
        return {
            name: {
                "min": degrees[row > 0].min(),
                "mean": degrees @ row / row.sum(),
                "max": degrees[row > 0].max(),
            }
            for name, row in zip(names, counts.reshape(stations, -1), strict=True)
            if row.any()
        }

    return Dataset(rows, path, expected)

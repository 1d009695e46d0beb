"""The table of db-benchmark's group-by, its variants, and the right answers to its ten questions.

The columns and questions are those of https://github.com/duckdblabs/db-benchmark, with K = 100.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .datasets import ARROW_BATCH, SEED, scaled

ROWS, K = 5_000_000, 100
TEXT_IDS, INTEGER_IDS = ("id1", "id2", "id3"), ("id4", "id5", "id6")
_KEY_BASE, _KEY_RANGE = 1_000_003, 1 << 53


@dataclass(frozen=True)
class Variant:
    about: str
    null_share: float = 0.0
    is_skewed: bool = False
    prefix: str = "id"


VARIANTS = {
    "plain": Variant("uniform keys"),
    "nulls": Variant("5% nulls in every column", null_share=0.05),
    "skewed": Variant("Zipf keys", is_skewed=True),
    "long": Variant("text keys of 45 to 52 bytes", prefix="https://shop.example/catalogue/garden/item"),
}


@cache
def columns(variant: Variant, scale: float) -> dict[str, np.ndarray]:
    """Ids count from 1, with 0 for a null. Values are floats, with NaN for a null."""
    random, rows = np.random.default_rng(SEED), scaled(ROWS, scale)

    def ids(count: int) -> np.ndarray:
        weights = 1 / np.arange(1, count + 1) if variant.is_skewed else np.ones(count)
        return random.choice(random.permutation(count) + 1, rows, p=weights / weights.sum())

    sizes = (K, K, max(rows // K, 1)) * 2
    made = {name: ids(size) for name, size in zip(TEXT_IDS + INTEGER_IDS, sizes, strict=True)}
    made["v1"], made["v2"] = (random.integers(1, most + 1, rows).astype(float) for most in (5, 15))
    made["v3"] = np.round(random.uniform(0, 100, rows), 6)
    for name, column in made.items():
        column[random.random(rows) < variant.null_share] = 0 if name.startswith("id") else np.nan
    return made


@cache
def table(variant: Variant, scale: float) -> Any:
    import pyarrow as pa

    arrays = {}
    for name, column in columns(variant, scale).items():
        is_null = column == 0 if name.startswith("id") else np.isnan(column)
        arrays[name] = pa.array(column, mask=is_null).cast(pa.float64() if name == "v3" else pa.int32())
        if name in TEXT_IDS:
            width = 10 if name == "id3" else 3
            texts = pa.array([f"{variant.prefix}{number:0{width}}" for number in range(column.max() + 1)])
            arrays[name] = texts.take(arrays[name])
    return pa.Table.from_batches(pa.table(arrays).to_batches(ARROW_BATCH))


def key_numbers(ids: Sequence[np.ndarray]) -> np.ndarray:
    """One number for each combination of ids, which a float holds exactly."""
    numbers = np.zeros(len(ids[0]), np.uint64)
    for column in ids:
        numbers = numbers * np.uint64(_KEY_BASE) + column.astype(np.uint64)
    return numbers % np.uint64(_KEY_RANGE)


class Groups:
    """The rows of each key. Each method gives one number for each key, and leaves out nulls."""

    def __init__(self, data: dict[str, np.ndarray], by: Sequence[str]) -> None:
        self._data = data
        self.keys, self._group = np.unique(key_numbers([data[name] for name in by]), return_inverse=True)

    def _total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._group, np.nan_to_num(values))

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self._total(values) / self._total(values * 0 + 1)

    def _distances(self, values: np.ndarray) -> np.ndarray:
        return values - self._mean(values)[self._group]

    def size(self) -> np.ndarray:
        return np.bincount(self._group)

    def count(self, name: str) -> np.ndarray:
        return self._total(self._data[name] * 0 + 1).astype(int)

    def sum(self, name: str) -> np.ndarray:
        """0 for a key with only nulls."""
        return self._total(self._data[name])

    def mean(self, name: str) -> np.ndarray:
        return self._mean(self._data[name])

    def deviation(self, name: str) -> np.ndarray:
        squares = self._total(self._distances(self._data[name]) ** 2)
        return np.sqrt(squares / np.maximum(self.count(name) - 1, 0))

    def correlation(self, first: str, second: str) -> np.ndarray:
        only_pairs = 0 * (self._data[first] + self._data[second])
        x, y = (self._distances(self._data[name] + only_pairs) for name in (first, second))
        return self._total(x * y) / np.sqrt(self._total(x * x) * self._total(y * y))

    def at_rank(self, name: str, ranks: np.ndarray | int) -> np.ndarray:
        """Ranks count from 0, for the least. One that a key lacks gives NaN."""
        values, sizes = self._data[name], self.size()
        ordered = values[np.lexsort((values, self._group))]
        exists = (ranks >= 0) & (ranks < self.count(name))
        return np.where(exists, ordered[np.cumsum(sizes) - sizes + np.where(exists, ranks, 0)], np.nan)

    def greatest(self, name: str, place: int = 1) -> np.ndarray:
        return self.at_rank(name, self.count(name) - place)

"""The standard input and its variations, the same on every run.

It is four million (key, float) records in lists of 4,096, or in Arrow batches of 65,536. Keys are "user-N",
and each record has a str object of its own, as a parser would give. Timed records are a millisecond apart.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from . import references
from .model import Dataset
from .references import WindowShape

BATCH = 4096
ARROW_BATCH = 65_536
KEY_PREFIX = "user-"
START_MS = 1_700_000_000_000
SEED = 1


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def batched(records: Iterable[Any]) -> list[list[Any]]:
    iterator = iter(records)
    return list(iter(lambda: list(islice(iterator, BATCH)), []))


@dataclass(frozen=True)
class Standard:
    """A recipe for records. Each public method makes them in one form, given the scale."""

    records: int = 4_000_000
    keys: int = 1000
    zipf: bool = False
    prefix: str = KEY_PREFIX

    def columns(self, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Each record's key number and value."""
        random = np.random.default_rng(SEED)
        count = scaled(self.records, scale)
        if self.zipf:
            weights = 1 / np.arange(1, self.keys + 1)
            codes = random.choice(self.keys, count, p=weights / weights.sum())
        else:
            codes = random.integers(self.keys, size=count)
        # Sums of binary fractions are exact in any order, which keeps checking quick.
        return codes, random.integers(102_400, size=count) / 1024

    def key_of(self, code: int) -> str:
        return f"{self.prefix}{code}"

    def pairs(self, scale: float, reference: Callable[..., Any] = references.means) -> Dataset:
        codes, values = self.columns(scale)
        batches = self._rows(codes, values)
        return Dataset(len(codes), batches, lambda: reference(codes, values, self.key_of))

    def pairs_to_sum(self, scale: float) -> Dataset:
        return self.pairs(scale, references.sums)

    def dicts(self, scale: float) -> Dataset:
        codes, values = self.columns(scale)
        batches = [
            [{"user": user, "ms": ms, "status": 200} for user, ms in batch]
            for batch in self._rows(codes, values)
        ]
        return Dataset(len(codes), batches, lambda: references.summaries(codes, values, self.key_of))

    def timed(self, shape: WindowShape, scale: float) -> Dataset:
        """Records of (key, value, epoch seconds)."""
        codes, values = self.columns(scale)
        millis = START_MS + np.arange(len(codes))
        batches = self._rows(codes, values, millis / 1000)
        return Dataset(
            len(codes), batches, lambda: references.window_totals(codes, values, millis, shape, self.key_of)
        )

    def arrow(self, text_keys: bool, scale: float) -> Dataset:
        import pyarrow as pa
        import pyarrow.compute as pc

        codes, values = self.columns(scale)
        if text_keys:
            numbers = np.arange(self.keys)
            keys = pc.binary_join_element_wise(self.prefix, pa.array(codes).cast(pa.string()), "")
        else:  # consecutive integers would need no hashing; these fit the floats in which rows are checked
            numbers = np.sort(np.random.default_rng(SEED).choice(2**53, self.keys, replace=False))
            keys = numbers[codes]
        return Dataset(
            len(codes), arrow_table(keys, values), lambda: references.mean_rows(codes, values, numbers)
        )

    def _rows(self, codes: np.ndarray, *columns: np.ndarray) -> list[list[tuple[Any, ...]]]:
        prefix = self.prefix
        batches = []
        for start in range(0, len(codes), BATCH):
            part = slice(start, start + BATCH)
            keys = [f"{prefix}{code}" for code in codes[part].tolist()]
            batches.append(list(zip(keys, *(column[part].tolist() for column in columns), strict=True)))
        return batches


def arrow_table(keys: Any, values: Any) -> Any:
    import pyarrow as pa

    return pa.Table.from_batches(pa.table({"key": keys, "value": values}).to_batches(ARROW_BATCH))


FEW_KEYS = Standard()
MANY_KEYS = Standard(keys=1_000_000)

"""The right answers, computed with NumPy from the key numbers that an input was made of.

No contender shares code with these. A windowed answer maps (key, window start in ms) to a total.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

KeyOf = Callable[[int], Hashable]
WindowTotals = dict[tuple[Hashable, int], float]


@dataclass(frozen=True)
class WindowShape:
    """Windows of `size` seconds that start each `every` seconds, or sessions with a gap of `size`."""

    size: float
    every: float | None = None


def totals(codes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The key numbers that occur, in order, with the count and the sum of each."""
    counts = np.bincount(codes)
    present = np.flatnonzero(counts)
    return present, counts[present], np.bincount(codes, values)[present]


def sums(codes: np.ndarray, values: np.ndarray, key_of: KeyOf) -> dict[Hashable, float]:
    present, _, total = totals(codes, values)
    return dict(zip(map(key_of, present.tolist()), total.tolist(), strict=True))


def means(codes: np.ndarray, values: np.ndarray, key_of: KeyOf) -> dict[Hashable, float]:
    present, count, total = totals(codes, values)
    return dict(zip(map(key_of, present.tolist()), (total / count).tolist(), strict=True))


def mean_rows(codes: np.ndarray, values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    present, count, total = totals(codes, values)
    return np.column_stack([numbers[present], total / count])


def spans(codes: np.ndarray, values: np.ndarray, key_of: KeyOf) -> dict[Hashable, tuple[float, float, int]]:
    """The least, the greatest and the count."""
    present, count, _ = totals(codes, values)
    least, greatest = np.full(codes.max() + 1, np.inf), np.full(codes.max() + 1, -np.inf)
    np.minimum.at(least, codes, values)
    np.maximum.at(greatest, codes, values)
    rows = zip(least[present].tolist(), greatest[present].tolist(), count.tolist(), strict=True)
    return dict(zip(map(key_of, present.tolist()), rows, strict=True))


def summaries(codes: np.ndarray, values: np.ndarray, key_of: KeyOf) -> dict[Hashable, dict[str, float]]:
    present, count, total = totals(codes, values)
    highest = np.full(codes.max() + 1, -np.inf)
    np.maximum.at(highest, codes, values)
    rows = np.column_stack([count, total / count, highest[present]]).tolist()
    return {
        key_of(code): dict(zip(("count", "mean", "max"), row, strict=True))
        for code, row in zip(present.tolist(), rows, strict=True)
    }


def window_totals(
    codes: np.ndarray, values: np.ndarray, millis: np.ndarray, shape: WindowShape, key_of: KeyOf
) -> WindowTotals:
    size = round(shape.size * 1000)
    if shape.every is None:
        owners, starts, total = _sessions(codes, values, millis, size)
    else:
        owners, starts, total = _windows(codes, values, millis, size, round(shape.every * 1000))
    names = zip(map(key_of, owners.tolist()), starts.tolist(), strict=True)
    return dict(zip(names, total.tolist(), strict=True))


def _windows(
    codes: np.ndarray, values: np.ndarray, millis: np.ndarray, size: int, every: int
) -> tuple[np.ndarray, ...]:
    overlap, keys = size // every, codes.max() + 1
    windows = np.concatenate([millis // every - back for back in range(overlap)])
    first = windows.min()
    cells, _, total = totals((windows - first) * keys + np.tile(codes, overlap), np.tile(values, overlap))
    return cells % keys, (cells // keys + first) * every, total


def _sessions(codes: np.ndarray, values: np.ndarray, millis: np.ndarray, gap: int) -> tuple[np.ndarray, ...]:
    order = np.lexsort((millis, codes))
    codes, millis = codes[order], millis[order]
    firsts = np.flatnonzero(np.r_[True, (np.diff(codes) != 0) | (np.diff(millis) >= gap)])
    return codes[firsts], millis[firsts], np.add.reduceat(values[order], firsts)

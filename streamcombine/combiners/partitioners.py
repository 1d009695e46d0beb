"""Ways to place keys in partitions."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from streamcombine.combiners.base import whole_number
from streamcombine.core.hashing import place, stable_hash, within_process
from streamcombine.errors import OptionError

PARTITION_SALT = 0
MAX_PARTITIONS = 1 << 31


def partition_count(name: str, count: Any) -> int:
    if whole_number(name, count) > MAX_PARTITIONS:
        raise OptionError(f"{name} must be at most {MAX_PARTITIONS}")
    return int(count)


class HashPartitioner:
    """Spreads keys by a hash that is the same in every process. Called with a key, it gives its partition.

    Args:
        n: The number of partitions.

    Example:
        >>> partitioner = stc.HashPartitioner(4)
        >>> sorted({partitioner(key) for key in range(100)})
        [0, 1, 2, 3]
    """

    def __init__(self, n: int) -> None:
        self.num_partitions = partition_count("n", n)

    def __call__(self, key: Any) -> int:
        return place(stable_hash(key, within_process), self.num_partitions, PARTITION_SALT)


class RangePartitioner:
    """Places keys by their order. Called with a key, it gives its partition.

    Args:
        bounds: Keys in ascending order. Partition `i` holds the keys above `bounds[i - 1]`, up to and
            including `bounds[i]`. One more partition holds the keys above the last bound.

    Example:
        >>> list(map(stc.RangePartitioner([10, 20]), [10, 11, 99]))
        [0, 1, 2]
    """

    def __init__(self, bounds: Iterable[Any]) -> None:
        try:
            self.bounds = list(bounds)
            ascending = self.bounds == sorted(self.bounds)
        except TypeError as error:
            raise OptionError(f"bounds must be a list of keys that have an order: {error}") from None
        if not ascending:
            raise OptionError(f"bounds must be sorted in ascending order, not {self.bounds!r:.80}")
        self.num_partitions = len(self.bounds) + 1

    def __call__(self, key: Any) -> int:
        return bisect_left(self.bounds, key)

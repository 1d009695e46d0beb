"""Finding the rows of a write in an older ledger, which kept only `crc32(ascii(rows))` of each write.

A CRC is a remainder of polynomials, so that of any stretch follows from the running CRC at its two ends.
Trying a place therefore costs the same however many rows the write had.
"""

from array import array
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from zlib import crc32

_POLYNOMIAL = 0xEDB88320  # as zlib has it, with x**0 in the highest bit
_SEPARATOR = b", "


def _product(one: int, other: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if one >> bit & 1:
            product ^= other
        other = other >> 1 ^ (_POLYNOMIAL if other & 1 else 0)
    return product


@lru_cache(4096)
def _shift_by(size: int) -> int:
    """x ** (8 * size), which carries a CRC past `size` bytes."""
    return 1 << 23 if size == 1 else _product(_shift_by(size // 2), _shift_by(size - size // 2))


class ChecksumSearch:
    """Gives out stretches of `rows` from the last to the first, as writes are undone."""

    def __init__(self, rows: Iterable[tuple[int, tuple[Any, ...]]], wanted: set[int]) -> None:
        self._wanted = wanted
        self._ids, self._offsets = array("q"), array("q", [0])
        self._before, self._after = array("L", [0]), array("L")  # the running CRC around each row
        for at, row in rows:
            text = ascii(row).encode()
            self._ids.append(at)
            self._offsets.append(self._offsets[-1] + len(text) + len(_SEPARATOR))
            self._after.append(crc32(text, self._before[-1]))
            self._before.append(crc32(_SEPARATOR, self._after[-1]))
        self._stop = len(self._ids)
        self._present: dict[int, set[int]] = {}  # by count of rows, once a search has tried every place

    def _checksum(self, start: int, stop: int) -> int:
        size = self._offsets[stop] - self._offsets[start] - len(_SEPARATOR)
        return crc32(
            b"]", self._after[stop - 1] ^ _product(self._before[start] ^ crc32(b"["), _shift_by(size))
        )

    def take(self, count: int, checksum: int, highest_id: int) -> list[int]:
        """The ids of the last `count` rows with this checksum that precede those taken so far, if any."""
        if checksum not in self._present.get(count, self._wanted):
            return []
        present = set()
        for stop in range(self._stop, count - 1, -1):
            found = self._checksum(stop - count, stop)
            if found == checksum and self._ids[stop - 1] <= highest_id:
                self._stop = stop - count
                return self._ids[self._stop : stop].tolist()
            if found in self._wanted:
                present.add(found)
        self._present[count] = present
        return []

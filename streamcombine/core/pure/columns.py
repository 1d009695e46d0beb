"""Columns of integers, keys and values, and the index from keys to rows."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter
from typing import Any, Self

from streamcombine.core import encoding
from streamcombine.core.hashing import Unknown, place, stable_hash
from streamcombine.core.records import canonical, may_hold_nan
from streamcombine.core.sizing import sampled_size
from streamcombine.core.spec import Stored


class _Column(list[Any]):
    @classmethod
    def of(cls, items: Iterable[Any]) -> Self:
        return cls(items)

    def take(self, picks: Ints) -> Self:
        return type(self)(map(self.__getitem__, picks))

    def tolist(self) -> list[Any]:
        return list(self)

    def nbytes(self) -> int:
        return sys.getsizeof(self) + sampled_size(self)

    def between(self, start: int, stop: int) -> list[Any]:
        """To be read only. Copying would touch every object once more."""
        return self if stop - start == len(self) else self[start:stop]

    def store(self) -> Stored:
        return [], list(self)

    def arrow(self) -> tuple[str, int, list[bytes | None]] | None:
        """The Arrow format, null count and buffers, if they can be had without boxing."""
        return None


class Ints(_Column):
    """Row numbers, labels or times."""

    @classmethod
    def range(cls, start: int, stop: int) -> Ints:
        return cls(range(start, stop))

    @classmethod
    def frombytes(cls, data: bytes) -> Ints:
        return cls(encoding.to_words(data))

    def tobytes(self) -> bytes:
        return encoding.from_words(self)

    def found(self) -> Ints:
        return Ints(row for row in self if row >= 0)

    def modulo(self, divisor: int) -> Ints:
        return Ints(number % divisor for number in self)

    def groups(self) -> list[tuple[int, Ints | None]]:
        """Each distinct number with where it stands; None stands for everywhere."""
        if len(set(self)) == 1:
            return [(self[0], None)]
        places: dict[int, Ints] = {label: Ints() for label in self}
        for at, label in enumerate(self):
            places[label].append(at)
        return list(places.items())


class Values(_Column):
    """What kernels take in and give out."""

    @classmethod
    def load(cls, stored: Stored) -> Values:
        return cls(encoding.load_values(stored))

    def numbers(self) -> tuple[bytes, bytes]:
        """The tag and the word of each value."""
        unboxed = [encoding.unbox(value) for value in self]
        return bytes(tag for tag, _ in unboxed), encoding.from_words([word for _, word in unboxed])


class Keys(_Column):
    """Keys in which all NaNs are one object."""

    @classmethod
    def of(cls, items: Iterable[Any]) -> Self:
        keys = cls(items)
        return cls(map(canonical, keys)) if any(map(may_hold_nan, set(map(type, keys)))) else keys

    @classmethod
    def load(cls, stored: Stored) -> Keys:
        return cls.of(encoding.load_keys(stored))

    def places(self, count: int, salt: int, unknown: Unknown) -> Ints:
        """For each key, one of `count` places, by the stable hash."""
        places = {key: place(stable_hash(key, unknown), count, salt) for key in dict.fromkeys(self)}
        return Ints(map(places.__getitem__, self))


class KeyIndex:
    """Numbers distinct keys from 0."""

    def __init__(self) -> None:
        self.keys = Keys()
        self._rows: dict[Any, int] = {}

    def nbytes(self) -> int:
        return self.keys.nbytes() + sys.getsizeof(self._rows) + 32 * len(self._rows)

    def lookup(self, keys: Keys, start: int, stop: int, limit: int) -> Ints:
        """The rows of `keys[start:stop]`, up to the first new key that would make more than `limit`."""
        wanted = keys.between(start, stop)
        if len(wanted) > 1:
            with suppress(KeyError):
                return Ints(itemgetter(*wanted)(self._rows))
        rows = Ints()
        for key in wanted:
            row = self._rows.get(key)
            if row is None:
                if len(self.keys) >= limit:
                    break
                row = self._rows[key] = len(self.keys)
                self.keys.append(key)
            rows.append(row)
        return rows

    def find(self, keys: Keys) -> Ints:
        """The row of each key, or -1."""
        return Ints([self._rows.get(key, -1) for key in keys])

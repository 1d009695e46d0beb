"""Columns of integers, keys and values, the index from keys to rows, and results built in bulk."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Self

from streamcombine.core import encoding, interface
from streamcombine.core.hashing import Unknown, place, stable_hash
from streamcombine.core.instants import to_datetime
from streamcombine.core.records import canonical, may_hold_nan
from streamcombine.core.sizing import sampled_size
from streamcombine.core.spec import Stored


def between(column: Any, start: int, stop: int) -> list[Any]:
    """Some items of a pure column, to be read only: all of it is given without a copy."""
    items: list[Any] = column
    return items if stop - start == len(items) else items[start:stop]


class _ListColumn(list[Any]):
    @classmethod
    def of(cls, items: Iterable[Any]) -> Self:
        return cls(items)

    @classmethod
    def joined(cls, parts: Iterable[Any]) -> Self:
        return cls(chain.from_iterable(parts))

    def take(self, picks: interface.Ints) -> Self:
        return type(self)(map(self.__getitem__, picks))

    def tolist(self) -> list[Any]:
        return list(self)

    def nbytes(self) -> int:
        return sys.getsizeof(self) + sampled_size(self)

    def store(self) -> Stored:
        return [], list(self)

    def arrow(self) -> interface.FlatArray | None:
        return None


class Ints(_ListColumn):
    @classmethod
    def range(cls, start: int, stop: int) -> Ints:
        return cls(range(start, stop))

    @classmethod
    def frombytes(cls, data: bytes) -> Ints:
        return cls(encoding.to_words(data))

    @classmethod
    def zeros(cls, count: int) -> Ints:
        return cls([0] * count)

    def tobytes(self) -> bytes:
        return encoding.from_words(self)

    def found(self) -> Ints:
        return Ints(row for row in self if row >= 0)

    def found_at(self) -> Ints:
        return Ints(at for at, row in enumerate(self) if row >= 0)

    def as_keys(self) -> Keys:
        return Keys(self)

    def modulo(self, divisor: int) -> Ints:
        return Ints(number % divisor for number in self)

    def groups(self) -> list[tuple[int, Ints | None]]:
        if len(set(self)) == 1:
            return [(self[0], None)]
        places: dict[int, Ints] = {label: Ints() for label in self}
        for at, label in enumerate(self):
            places[label].append(at)
        return list(places.items())


class Values(_ListColumn):
    @classmethod
    def load(cls, stored: Stored) -> Values:
        return cls(encoding.load_values(stored))

    def present(self, start: int, stop: int) -> Ints:
        return Ints(at for at, value in enumerate(between(self, start, stop)) if value is not None)

    def numbers(self) -> tuple[bytes, bytes]:
        unboxed = [encoding.unbox(value) for value in self]
        return bytes(tag for tag, _ in unboxed), encoding.from_words([word for _, word in unboxed])


class Keys(_ListColumn):
    @classmethod
    def of(cls, items: Iterable[Any]) -> Self:
        keys = cls(items)
        return cls(map(canonical, keys)) if any(map(may_hold_nan, set(map(type, keys)))) else keys

    @classmethod
    def load(cls, stored: Stored) -> Keys:
        return cls.of(encoding.load_keys(stored))

    def arrow_parts(self, width: int) -> list[interface.FlatArray] | None:
        return None

    def places(self, count: int, salt: int, unknown: Unknown) -> Ints:
        places = {key: place(stable_hash(key, unknown), count, salt) for key in dict.fromkeys(self)}
        return Ints(map(places.__getitem__, self))


class KeyIndex:
    def __init__(self) -> None:
        self.keys = Keys()
        self._rows: dict[Any, int] = {}

    def nbytes(self) -> int:
        return self.keys.nbytes() + sys.getsizeof(self._rows) + 32 * len(self._rows)

    def lookup(self, keys: interface.Keys, start: int, stop: int, limit: int) -> Ints:
        wanted = between(keys, start, stop)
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

    def find(self, keys: interface.Keys) -> Ints:
        return Ints([self._rows.get(key, -1) for key in between(keys, 0, len(keys))])

    def can_divide(self, keys: interface.Keys) -> bool:
        return False

    def divide(self, keys: interface.Keys, start: int, stop: int, owners: int, rows: Any) -> list[Ints]:
        positions = [Ints() for _ in range(owners + 1)]
        for at in range(start, stop):
            rows[at] = row = self._rows.get(keys[at], -1)
            positions[row % owners if row >= 0 else owners].append(at)
        return positions

    def lookup_picked(self, keys: interface.Keys, picks: interface.Ints, rows: Any) -> None:
        for at, row in zip(picks, self.lookup(keys.take(picks), 0, len(picks), sys.maxsize), strict=True):
            rows[at] = row


def datetimes(times: interface.Ints, zone: tzinfo | None) -> list[datetime]:
    return [to_datetime(time, zone) for time in times]


def tuples(kind: type[interface.T], *columns: list[Any]) -> Iterator[interface.T]:
    rows: Iterable[tuple[Any, ...]] = zip(*columns, strict=True)
    return iter(list(map(tuple.__new__, repeat(kind), rows)))

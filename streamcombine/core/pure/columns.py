"""Columns of integers, keys and values, the index from keys to rows, and results built in bulk."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Self

from streamcombine.core import encoding, interface
from streamcombine.core.hashing import Unknown, place, stable_hash, within_process
from streamcombine.core.instants import to_datetime
from streamcombine.core.records import canonical, may_hold_nan
from streamcombine.core.sizing import sampled_size
from streamcombine.core.spec import SHARDS, Stored

_SHARD_SALT = 99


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

    def first_places(self, row: int) -> Ints:
        places = Ints()
        for at, number in enumerate(self):
            if number == row + len(places):
                places.append(at)
        return places

    def plus(self, number: int) -> Ints:
        return Ints(item + number for item in self)

    def order(self) -> Ints:
        return Ints(sorted(range(len(self)), key=self.__getitem__))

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

    def note_for_shards(self, keys: interface.Keys) -> bool:
        return True


def keep_spares(keeps: bool) -> None:
    """Python's allocator does its own."""


def shards_of(keys: interface.Keys) -> interface.Ints:
    return keys.places(SHARDS, _SHARD_SALT, within_process)


def sorted_by_shard(block: interface.Block, with_origins: bool) -> interface.Block:
    shards = shards_of(block.keys)
    origins = shards.order()
    made, ordered = block.take(origins), shards.take(origins).tolist()
    made.shard_starts = [bisect_left(ordered, shard) for shard in range(SHARDS + 1)]
    made.origins = origins if with_origins else None
    return made


def datetimes(times: interface.Ints, zone: tzinfo | None) -> list[datetime]:
    moments = {time: to_datetime(time, zone) for time in set(times)}
    return list(map(moments.__getitem__, times))


def tuples(kind: type[interface.T], *columns: list[Any]) -> Iterator[interface.T]:
    rows: Iterable[tuple[Any, ...]] = zip(*columns, strict=True)
    return iter(list(map(tuple.__new__, repeat(kind), rows)))


def fill_dict(target: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    target.update(zip(keys, values, strict=True))

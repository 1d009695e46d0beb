"""The stable hash: the same in every process, on both backends, and for all keys that are equal.

It decides partitions and feeds ApproxDistinct, whose state is stored, so it must never change.
"""

import dataclasses
import enum
import math
import numbers
import struct
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID

from streamcombine.core.instants import EPOCH, MICROSECOND, NAIVE_EPOCH
from streamcombine.core.spec import Tag
from streamcombine.errors import SerializationError

MASK = (1 << 64) - 1
GOLDEN = 0x9E3779B97F4A7C15
_NAN_BITS = 0x7FF8 << 48
_RATIO, _SET, _TIME, _DELTA, _UUID, _ENUM, _DATACLASS = range(16, 23)

Unknown = Callable[[Any], int]


def mix(word: int) -> int:
    """The finalizer of SplitMix64."""
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
    return word ^ word >> 31


def _word(tag: int, word: int) -> int:
    return mix((word + GOLDEN * (tag + 1)) & MASK)


def _chain(tag: int, length: int, words: Iterable[int]) -> int:
    state = _word(tag, length)
    for word in words:
        state = mix(state ^ word)
    return state


def _bytes(tag: int, data: bytes) -> int:
    words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8))
    return _chain(tag, len(data), words)


def _number(number: Any) -> int:
    if number != number:
        return _word(Tag.FLOAT, _NAN_BITS)
    if -(1 << 63) <= number < 1 << 63 and number == int(number):
        return _word(Tag.INT, int(number))
    try:
        rounded = float(number)
    except OverflowError:
        rounded = math.inf
    if rounded == number:
        return _word(Tag.FLOAT, int.from_bytes(struct.pack("<d", rounded), "little"))
    return _bytes(_RATIO, b"%x/%x" % number.as_integer_ratio())


def _compares_as(key: Any, base: type) -> bool:
    """A subclass with an equality of its own may be equal to keys that hash differently here."""
    equality: object = type(key).__eq__
    return isinstance(key, base) and equality is base.__eq__


def stable_hash(key: Any, unknown: Unknown) -> int:
    """`unknown` gives the hash of a key, or a part of one, whose type has no stable hash."""
    if _compares_as(key, str):
        return _bytes(Tag.TEXT, str.encode(key, "utf-8", "surrogatepass"))
    if key is None:
        return _word(Tag.NONE, 0)
    if type(key).__module__ == "numpy" and key.dtype.kind in "biufcSU":
        return stable_hash(key.item(), unknown)
    if isinstance(key, numbers.Real | Decimal):
        return _number(key)
    if _compares_as(key, tuple):
        return _chain(Tag.TUPLE, len(key), [stable_hash(item, unknown) for item in key])
    if _compares_as(key, bytes):
        return _bytes(Tag.BYTES, key)
    if isinstance(key, date | time | timedelta):
        return _temporal(key)
    if isinstance(key, complex):
        return stable_hash((key.real, key.imag) if key.imag else key.real, unknown)
    if _compares_as(key, frozenset):
        return _word(_SET, sum(stable_hash(item, unknown) for item in key))
    if isinstance(key, UUID):
        return _bytes(_UUID, key.bytes)
    if isinstance(key, enum.Enum):
        return _word(_ENUM, stable_hash(key.value if isinstance(key, enum.Flag) else key.name, unknown))
    if _compares_by_fields(key):
        parts = tuple(getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
        return _word(_DATACLASS, stable_hash(parts, unknown))
    return unknown(key)


def _temporal(key: date | time | timedelta) -> int:
    if key != key:  # pandas' NaT
        return _word(_TIME, -1)
    if isinstance(key, datetime):
        if key.utcoffset() is None:
            return _word(Tag.NAIVE, (key - NAIVE_EPOCH) // MICROSECOND)
        return _word(Tag.UTC, (key.replace(fold=0) - EPOCH) // MICROSECOND)
    if isinstance(key, date):
        return _word(Tag.DATE, key.toordinal() - EPOCH.toordinal())
    if isinstance(key, timedelta):
        return _word(_DELTA, key // MICROSECOND)
    since_midnight = datetime.combine(NAIVE_EPOCH, key, None) - NAIVE_EPOCH
    return _word(_TIME, (since_midnight - (key.utcoffset() or timedelta())) // MICROSECOND)


def _compares_by_fields(key: Any) -> bool:
    if not dataclasses.is_dataclass(key) or isinstance(key, type):
        return False
    code = getattr(type(key).__eq__, "__code__", None)
    # Written by @dataclass. The file name would not tell: cloudpickle changes it, and `python -c` shares it.
    return code is not None and code.co_qualname == "__create_fn__.<locals>.__eq__"


def within_process(key: Any) -> int:
    return _word(Tag.INT, hash(key))


def across_processes(key: Any) -> NoReturn:
    raise SerializationError(
        f"keys of type {type(key).__name__} have no hash that is the same in every process; "
        "pass partitioner=, a function from a key to an integer"
    )


def _not_countable(value: Any) -> NoReturn:
    raise TypeError(f"ApproxDistinct has no stable hash for {type(value).__name__}; give it a field that has")


def portable_hash(value: Any) -> int:
    return stable_hash(value, _not_countable)


def place(hashed: int, count: int, salt: int) -> int:
    """One of `count` places. Each salt spreads keys independently of every other."""
    return (_word(salt, hashed) >> 32) * count >> 32

"""What an Arrow format string says about a column's layout and its Python values."""

from __future__ import annotations

from collections.abc import Callable
from datetime import time, timedelta
from decimal import Decimal
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from streamcombine.core.encoding import box
from streamcombine.core.instants import NAIVE_EPOCH
from streamcombine.core.spec import Tag


class Form(IntEnum):
    NULLS = 0
    BITS = 1
    SIGNED = 2
    UNSIGNED = 3
    REALS = 4
    OFFSETS = 5
    VIEWS = 6
    FIXED = 7


class ArrowType(NamedTuple):
    """A `tag` of OBJECT marks a type that only Python reads."""

    form: Form
    width: int  # bytes of one number or offset
    tag: Tag
    convert: Callable[[Any], Any] | None = None  # from the stored number or bytes
    multiply: int = 1  # these two lead from the stored unit to days or microseconds
    divide: int = 1
    dictionary: ArrowType | None = None

    @property
    def is_unboxed(self) -> bool:
        return (self.dictionary or self).tag != Tag.OBJECT


_SIMPLE = {
    "n": ArrowType(Form.NULLS, 0, Tag.NONE),
    "b": ArrowType(Form.BITS, 0, Tag.BOOL),
    **{code: ArrowType(Form.SIGNED, 1 << at, Tag.INT) for at, code in enumerate("csil")},
    **{code: ArrowType(Form.UNSIGNED, 1 << at, Tag.INT) for at, code in enumerate("CSIL")},
    "e": ArrowType(Form.REALS, 2, Tag.OBJECT),
    "f": ArrowType(Form.REALS, 4, Tag.FLOAT),
    "g": ArrowType(Form.REALS, 8, Tag.FLOAT),
    "u": ArrowType(Form.OFFSETS, 4, Tag.TEXT, bytes.decode),
    "U": ArrowType(Form.OFFSETS, 8, Tag.TEXT, bytes.decode),
    "vu": ArrowType(Form.VIEWS, 16, Tag.TEXT, bytes.decode),
    "z": ArrowType(Form.OFFSETS, 4, Tag.OBJECT),
    "Z": ArrowType(Form.OFFSETS, 8, Tag.OBJECT),
    "vz": ArrowType(Form.VIEWS, 16, Tag.OBJECT),
    "tdD": ArrowType(Form.SIGNED, 4, Tag.DATE, partial(box, Tag.DATE)),
    "tdm": ArrowType(Form.SIGNED, 8, Tag.DATE, partial(box, Tag.DATE), divide=86_400_000),
}
_TO_MICROS = {"s": (1_000_000, 1), "m": (1000, 1), "u": (1, 1), "n": (1, 1000)}
_REFUSED = {
    "+l": "list",
    "+L": "large_list",
    "+v": "list_view",
    "+w": "fixed_size_list",
    "+s": "struct",
    "+m": "map",
    "+u": "union",
    "+r": "run_end_encoded",
    "ti": "interval",
}


def _duration(micros: int) -> timedelta:
    return timedelta(0, 0, micros)


def _time_of_day(micros: int) -> time:
    return (NAIVE_EPOCH + _duration(micros)).time()


def _decimal(scale: int, stored: bytes) -> Decimal:
    # Text, because arithmetic would round to the context's precision.
    return Decimal(f"{int.from_bytes(stored, 'little', signed=True)}e{-scale}")


def parse_format(code: str) -> ArrowType | str:
    """The type; or, for one that cannot be read, its name."""
    head, _, detail = code.partition(":")
    if code in _SIMPLE:
        return _SIMPLE[code]
    if head == "w":
        return ArrowType(Form.FIXED, int(detail), Tag.OBJECT)
    if head == "d":
        _, scale, bits, *_ = map(int, f"{detail},128".split(","))
        return ArrowType(Form.FIXED, bits // 8, Tag.OBJECT, partial(_decimal, scale))
    family, unit = head[:2], head[2:]
    if family == "ts":
        tag = Tag.UTC if detail else Tag.NAIVE
        return ArrowType(Form.SIGNED, 8, tag, partial(box, tag), *_TO_MICROS[unit])
    if family == "tD":
        return ArrowType(Form.SIGNED, 8, Tag.OBJECT, _duration, *_TO_MICROS[unit])
    if family == "tt":
        return ArrowType(Form.SIGNED, 4 if unit in "sm" else 8, Tag.OBJECT, _time_of_day, *_TO_MICROS[unit])
    return _REFUSED.get(family, repr(code))

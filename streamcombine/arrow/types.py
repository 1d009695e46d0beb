"""What an Arrow format string says about a column's layout and its Python values."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from streamcombine.arrow import values
from streamcombine.core.encoding import box
from streamcombine.core.spec import Tag


class ArrowForm(IntEnum):
    """How an array's buffers hold its cells."""

    NULLS = 0
    BITS = 1
    SIGNED = 2
    UNSIGNED = 3
    REALS = 4
    OFFSETS = 5
    VIEWS = 6
    FIXED = 7
    LISTS = 8
    LIST_VIEWS = 9
    FIXED_LISTS = 10
    STRUCTS = 11
    RUNS = 12


class ArrowType(NamedTuple):
    """A `tag` of OBJECT marks a type that only Python reads."""

    form: ArrowForm
    width: int  # bytes of one number or offset, or the length of a fixed list
    tag: Tag
    convert: Callable[[Any], Any] | None = None  # from the stored number or bytes
    multiply: int = 1  # `multiply` and `divide` convert the stored unit to days or microseconds
    divide: int = 1
    dictionary: ArrowType | None = None
    children: tuple[ArrowType, ...] = ()
    names: tuple[str, ...] | None = None  # of a struct's fields; without them its cells are tuples
    is_zoned: bool = False  # has a zone other than UTC, which an unboxed value would lose

    @property
    def is_unboxed(self) -> bool:
        return (self.dictionary or self).tag != Tag.OBJECT

    def example(self) -> Any:
        """Some value of this type."""
        if self.dictionary or self.form == ArrowForm.RUNS:
            return (self.dictionary or self.children[1]).example()
        members = [child.example() for child in self.children]
        if self.form == ArrowForm.STRUCTS:
            return tuple(members) if self.names is None else dict(zip(self.names, members, strict=True))
        stored = _STORED_EXAMPLES.get(self.form, members or bytes(self.width))
        return stored if self.convert is None else self.convert(stored)

    @property
    def counts_nanos(self) -> bool:
        return self.divide == 1000


_STORED_EXAMPLES: dict[ArrowForm, Any] = {
    ArrowForm.NULLS: None,
    ArrowForm.BITS: True,
    ArrowForm.SIGNED: 1,
    ArrowForm.UNSIGNED: 1,
    ArrowForm.REALS: 1.0,
    ArrowForm.OFFSETS: b"1",
    ArrowForm.VIEWS: b"1",
}
_SIMPLE = {
    "n": ArrowType(ArrowForm.NULLS, 0, Tag.NONE),
    "b": ArrowType(ArrowForm.BITS, 0, Tag.BOOL),
    **{code: ArrowType(ArrowForm.SIGNED, 1 << at, Tag.INT) for at, code in enumerate("csil")},
    **{code: ArrowType(ArrowForm.UNSIGNED, 1 << at, Tag.INT) for at, code in enumerate("CSIL")},
    "e": ArrowType(ArrowForm.REALS, 2, Tag.OBJECT),
    "f": ArrowType(ArrowForm.REALS, 4, Tag.FLOAT),
    "g": ArrowType(ArrowForm.REALS, 8, Tag.FLOAT),
    "u": ArrowType(ArrowForm.OFFSETS, 4, Tag.TEXT, bytes.decode),
    "U": ArrowType(ArrowForm.OFFSETS, 8, Tag.TEXT, bytes.decode),
    "vu": ArrowType(ArrowForm.VIEWS, 16, Tag.TEXT, bytes.decode),
    "z": ArrowType(ArrowForm.OFFSETS, 4, Tag.OBJECT),
    "Z": ArrowType(ArrowForm.OFFSETS, 8, Tag.OBJECT),
    "vz": ArrowType(ArrowForm.VIEWS, 16, Tag.OBJECT),
    "tdD": ArrowType(ArrowForm.SIGNED, 4, Tag.DATE, partial(box, Tag.DATE)),
    "tdm": ArrowType(ArrowForm.SIGNED, 8, Tag.DATE, partial(box, Tag.DATE), divide=86_400_000),
    "tin": ArrowType(ArrowForm.FIXED, 16, Tag.OBJECT, partial(values.interval, "=iiq", 1)),
    "_pli128": ArrowType(ArrowForm.FIXED, 16, Tag.OBJECT, values.integer),  # Polars' own
    "_plu128": ArrowType(ArrowForm.FIXED, 16, Tag.OBJECT, partial(values.integer, signed=False)),
}
_TO_MICROS = {"s": (1_000_000, 1), "m": (1000, 1), "u": (1, 1), "n": (1, 1000)}
_NESTED = {
    "+l": (ArrowForm.LISTS, 4),
    "+L": (ArrowForm.LISTS, 8),
    "+m": (ArrowForm.LISTS, 4),
    "+vl": (ArrowForm.LIST_VIEWS, 4),
    "+vL": (ArrowForm.LIST_VIEWS, 8),
    "+s": (ArrowForm.STRUCTS, 0),
    "+r": (ArrowForm.RUNS, 0),
}
_REFUSED = {"+ud": "union", "+us": "union", "tiM": "month_interval", "tiD": "day_time_interval"}
_UTC_NAMES = {"UTC", "Etc/UTC", "Z", "+00:00"}

# For an extension's name and the format that stores it. Only our Parquet reader says "parquet.".
_EXTENSIONS = {
    ("arrow.uuid", "w:16"): ArrowType(ArrowForm.FIXED, 16, Tag.OBJECT, values.uuid),
    ("arrow.bool8", "c"): ArrowType(ArrowForm.SIGNED, 1, Tag.BOOL, bool),
    ("arrow.opaque hugeint", "w:16"): _SIMPLE["_pli128"],
    ("arrow.opaque uhugeint", "w:16"): _SIMPLE["_plu128"],
    ("parquet.interval", "w:12"): ArrowType(
        ArrowForm.FIXED, 12, Tag.OBJECT, partial(values.interval, "<3I", 1_000_000)
    ),
    **{("parquet.text", code): _SIMPLE[text] for code, text in (("z", "u"), ("Z", "U"), ("vz", "vu"))},
}
_TEXT_OR_NESTED = {
    ArrowForm.OFFSETS,
    ArrowForm.VIEWS,
    ArrowForm.LISTS,
    ArrowForm.FIXED_LISTS,
    ArrowForm.STRUCTS,
}


def extended(storage: ArrowType, code: str, extension: str) -> ArrowType | str:
    """The type of an extension column, or the extension's name if it cannot be read.

    An unknown one is read as its storage if that is text, bytes or nested. A number could stand for anything.
    """
    if (extension, code) in _EXTENSIONS:
        return _EXTENSIONS[extension, code]
    is_opaque = extension.startswith(("pandas.", "arrow.opaque"))
    form = (storage.dictionary or storage).form
    return storage if form in _TEXT_OR_NESTED and not is_opaque else extension


def nested(code: str, names: tuple[str, ...], children: tuple[ArrowType, ...]) -> ArrowType:
    form, width = _NESTED.get(code) or (ArrowForm.FIXED_LISTS, int(code.removeprefix("+w:")))
    if code == "+m":  # a list of (key, value) pairs, since keys may repeat or be unhashable
        children = (children[0]._replace(names=None),)
    return ArrowType(form, width, Tag.OBJECT, children=children, names=names)


def is_nested(code: str) -> bool:
    return code in _NESTED or code.startswith("+w:")


def parse_format(code: str, in_utc: bool = False) -> ArrowType | str:
    """The type of a column that is not nested; or, for one that cannot be read, its name."""
    head, _, detail = code.partition(":")
    if code in _SIMPLE:
        return _SIMPLE[code]
    if head == "w":
        return ArrowType(ArrowForm.FIXED, int(detail), Tag.OBJECT)
    if head == "d":
        _, scale, bits, *_ = map(int, f"{detail},128".split(","))
        return ArrowType(ArrowForm.FIXED, bits // 8, Tag.OBJECT, partial(values.decimal, scale))
    family, unit = head[:2], head[2:]
    if family == "ts":
        tag = Tag.UTC if detail else Tag.NAIVE
        is_zoned = bool(detail) and detail not in _UTC_NAMES and not in_utc
        convert = partial(values.zoned, detail) if is_zoned else partial(box, tag)
        return ArrowType(ArrowForm.SIGNED, 8, tag, convert, *_TO_MICROS[unit], is_zoned=is_zoned)
    if family == "tD":
        return ArrowType(ArrowForm.SIGNED, 8, Tag.OBJECT, values.duration, *_TO_MICROS[unit])
    if family == "tt":
        width = 4 if unit in "sm" else 8
        return ArrowType(ArrowForm.SIGNED, width, Tag.OBJECT, values.time_of_day, *_TO_MICROS[unit])
    return _REFUSED.get(head, repr(code))

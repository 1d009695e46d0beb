"""The stored form of unboxed keys, values and states, so that each backend reads the other's bytes.

Everything is little-endian. docs/checkpoints.md describes the layouts; they are part of the format.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from streamcombine.core import sketches
from streamcombine.core.instants import EPOCH, MICROSECOND, NAIVE_EPOCH
from streamcombine.core.records import INT64
from streamcombine.core.spec import CELL_WORDS, Kind, Stored, Tag
from streamcombine.core.totals import FloatTotal

# The last byte of a 16-byte key cell. Below SCALAR it is the length of the text in the cell.
SCALAR, PACKED, LONG_TEXT, LONG_PACKED = 16, 32, 64, 65
MAX_KEY_DEPTH = 8

# The first word of a state cell is `count << 3 | tag`, or this if the state is among the objects.
BOXED = -1
TOTALS = (Kind.SUM, Kind.MEAN)
_MOMENTS = (Kind.VARIANCE, Kind.STDDEV, Kind.CORRELATION)
_RANKED = (Kind.MIN_BY, Kind.MAX_BY)
COUNT_BITS = 45  # a sketch entry is `bucket << COUNT_BITS | count`


def to_words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}q", data)


def from_words(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}q", *words)


def _float(word: int) -> float:
    number: float = struct.unpack("<d", struct.pack("<q", word))[0]
    return number if number == number else math.nan


def _bits(number: float) -> int:
    return to_words(struct.pack("<d", number))[0]


def box(tag: int, word: int) -> Any:
    match tag:
        case Tag.NONE:
            return None
        case Tag.INT:
            return word
        case Tag.FLOAT:
            return _float(word)
        case Tag.BOOL:
            return bool(word)
        case Tag.DATE:
            return EPOCH.date() + timedelta(word)
        case Tag.NAIVE | Tag.UTC:
            return (EPOCH if tag == Tag.UTC else NAIVE_EPOCH) + timedelta(0, 0, word)
    raise ValueError(f"unknown tag {tag}")


def unbox(value: Any) -> tuple[Tag, int]:
    """The tag and word of `value`; the tag is OBJECT if a word cannot hold it exactly."""
    kind = type(value)
    if value is None:
        return Tag.NONE, 0
    if kind is float:
        return Tag.FLOAT, _bits(value)
    if kind is bool or (kind is int and value in INT64):
        return Tag.BOOL if kind is bool else Tag.INT, int(value)
    if kind is date:
        return Tag.DATE, (value - EPOCH.date()).days
    if kind is datetime and value.tzinfo is UTC:
        return Tag.UTC, (value - EPOCH) // MICROSECOND
    if kind is datetime and value.tzinfo is None and not value.fold:
        return Tag.NAIVE, (value - NAIVE_EPOCH) // MICROSECOND
    return Tag.OBJECT, 0


def _unpack_item(data: bytes, at: int, depth: int) -> tuple[Any, int]:
    tag, at = data[at], at + 1
    if tag == Tag.TUPLE and depth < MAX_KEY_DEPTH:
        count, at = data[at], at + 1
        items = []
        for _ in range(count):
            item, at = _unpack_item(data, at, depth + 1)
            items.append(item)
        return tuple(items), at
    if tag in (Tag.TEXT, Tag.BYTES):
        size, at = data[at], at + 1
        if size == 255:
            size, at = struct.unpack_from("<I", data, at)[0], at + 4
        (raw,) = struct.unpack_from(f"{size}s", data, at)
        return raw.decode() if tag == Tag.TEXT else raw, at + size
    return box(tag, struct.unpack_from("<q", data, at)[0]), at + 8


def load_keys(stored: Stored) -> list[Any]:
    buffers, objects = stored
    if not buffers:
        return objects
    cells, arena = buffers
    keys = []
    for body, form in struct.iter_unpack("15sB", cells):
        word, size = struct.unpack_from("<qI", body)
        if form >= LONG_TEXT:
            (body,) = struct.unpack_from(f"{size}s", arena, word)
        if form < SCALAR or form == LONG_TEXT:
            keys.append((body[:form] if form < SCALAR else body).decode())
        else:
            keys.append(box(form - SCALAR, word) if form < PACKED else _unpack_item(body, 0, 0)[0])
    return keys


def load_values(stored: Stored) -> list[Any]:
    buffers, objects = stored
    if not buffers:
        return objects
    tags, words = buffers
    pairs = zip(tags, to_words(words), strict=True)
    return [objects[word] if tag == Tag.OBJECT else box(tag, word) for tag, word in pairs]


def cell_state(kind: Kind, cell: Sequence[int]) -> Any:
    """The state, as the kernel's Python functions have it, of a cell that is not BOXED."""
    count, tag = cell[0] >> 3, cell[0] & 7
    if kind == Kind.COUNT:
        return count
    if kind in _MOMENTS:
        return count, *map(_float, cell[1:])
    if kind == Kind.WEIGHTED_MEAN:
        return tuple(FloatTotal(*map(_float, cell[at : at + 2])) for at in (1, 3)) if count else None
    value = box(tag, cell[1])
    if kind in _RANKED:
        return (value, box(cell[2], cell[3])) if count else None
    if kind in (Kind.FIRST, Kind.LAST):
        return cell[2], cell[3], value
    if kind in TOTALS and tag == Tag.FLOAT:
        value = FloatTotal(value, _float(cell[2]))
    return [value, count] if kind == Kind.MEAN else value


def _state_cell(kind: Kind, state: Any) -> tuple[int, ...] | None:
    rest: tuple[int, ...]
    if kind == Kind.COUNT:
        return (state << 3,)
    if kind in _MOMENTS:
        count, *reals = state
        return (count << 3, *map(_bits, reals)) if set(map(type, reals)) == {float} else None
    if state is None and kind in (Kind.WEIGHTED_MEAN, *_RANKED):
        return (0,) * CELL_WORDS[kind]
    if kind == Kind.WEIGHTED_MEAN:
        return 1 << 3, *(_bits(real) for total in state for real in (total, total.error))
    if kind in _RANKED:
        value, count, rest = state[0], 1, unbox(state[1])
        if rest[0] == Tag.OBJECT:
            return None
    elif kind in (Kind.FIRST, Kind.LAST):
        value, count, rest = state[2], 1, state[:2]
    else:
        value, count = state if kind == Kind.MEAN else (state, 0)
        rest = ()
        if kind in TOTALS:
            value, error = (float(value), value.error) if type(value) is FloatTotal else (value, 0.0)
            rest = (_bits(error),)
    tag, word = unbox(value)
    return None if tag == Tag.OBJECT else (count << 3 | tag, word, *rest)


def _sketch_words(sketch: sketches.Registers) -> list[int]:
    packed = [bucket << COUNT_BITS | count for bucket, count in sketches.entries(sketch)]
    return [len(packed), *packed]


def sketch_entries(data: bytes) -> Iterator[list[tuple[int, int]]]:
    """The buckets and counts of each stored sketch."""
    words, at = to_words(data), 0
    while at < len(words):
        size, at = words[at], at + 1
        if not 0 <= size <= len(words) - at:
            raise ValueError("a sketch runs past the end of its buffer")
        yield [divmod(word, 1 << COUNT_BITS) for word in words[at : at + size]]
        at += size


def store_states(kind: Kind, states: list[Any]) -> Stored:
    if kind == Kind.APPROX_DISTINCT:
        return [from_words([word for state in states for word in _sketch_words(state)])], []
    if kind == Kind.QUANTILE:
        counts = from_words([word for counts, _, _ in states for word in _sketch_words(counts)])
        return [counts, from_words([_bits(bound) for _, *bounds in states for bound in bounds])], []
    if kind not in CELL_WORDS:
        return [], states
    words: list[int] = []
    boxed = []
    for state in states:
        cell = _state_cell(kind, state)
        if cell is None:
            boxed.append(state)
        words += cell or (BOXED,) * CELL_WORDS[kind]
    return [from_words(words)], boxed


def load_states(kind: Kind, stored: Stored) -> list[Any]:
    buffers, objects = stored
    if kind == Kind.QUANTILE:
        counts, bounds = buffers
        parts = zip(sketch_entries(counts), struct.iter_unpack("<2d", bounds), strict=True)
        return [[dict(entries), least, greatest] for entries, (least, greatest) in parts]
    if kind != Kind.APPROX_DISTINCT and kind not in CELL_WORDS:
        return objects
    (data,) = buffers
    if kind == Kind.APPROX_DISTINCT:
        return [sketches.raise_registers({}, entries) for entries in sketch_entries(data)]
    boxed = objects[::-1]
    cells = struct.iter_unpack(f"<{CELL_WORDS[kind]}q", data)
    return [boxed.pop() if cell[0] == BOXED else cell_state(kind, cell) for cell in cells]

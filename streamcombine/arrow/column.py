"""One column of an imported Arrow batch, with its cells as objects."""

import math
import struct
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from copy import deepcopy
from ctypes import string_at
from itertools import pairwise
from typing import Any

from streamcombine.arrow.abi import ArrowArray, address_at
from streamcombine.arrow.rows import Unreadable
from streamcombine.arrow.types import ArrowForm, ArrowType

_STRUCT_CODES = {
    ArrowForm.SIGNED: {1: "b", 2: "h", 4: "i", 8: "q"},
    ArrowForm.UNSIGNED: {1: "B", 2: "H", 4: "I", 8: "Q"},
    ArrowForm.REALS: {2: "e", 4: "f", 8: "d"},
}
_INLINE_VIEW = 12
# Decoding one dictionary entry alone costs about as much as this many in a run.
_LOOKUP_COST = 16


class BatchColumn:
    """`buffers` are the validity bits (0 if there are no nulls), the data, then any text.

    `owner` keeps that memory alive. `skip` is the offset of the batch, which adds to the column's own.
    """

    def __init__(self, kind: ArrowType, array: ArrowArray, skip: int, length: int, owner: object) -> None:
        self.kind = kind
        self.form, self.width = kind.form, kind.width
        self.multiply, self.divide = kind.multiply, kind.divide
        self.offset: int = array.offset + skip
        self.length = length
        self._owner = owner
        self._met_nanos = False
        self.buffers = [address_at(array.buffers, at) for at in range(array.n_buffers)] or [0]
        if array.null_count == 0:
            self.buffers[0] = 0

        def inner(kind: ArrowType, address: int) -> BatchColumn:
            held = ArrowArray.from_address(address)
            return BatchColumn(kind, held, 0, held.length, owner)

        self.dictionary = None if kind.dictionary is None else inner(kind.dictionary, array.dictionary)
        self._children: list[BatchColumn] = [
            inner(child, address_at(array.children, at)) for at, child in enumerate(kind.children)
        ]

    @property
    def dropped_nanos(self) -> bool:
        """Whether a time that was read so far had digits past its microseconds."""
        inner = [self.dictionary] if self.dictionary else self._children
        return self._met_nanos or any(column.dropped_nanos for column in inner)

    def cells(self, start: int, stop: int) -> list[Any]:
        """The values of some rows, any of which may be Unreadable."""
        if not 0 <= start <= stop <= self.length:
            raise IndexError(f"rows {start} to {stop} of {self.length}")
        if self.form == ArrowForm.NULLS or start == stop:
            return [None] * (stop - start)
        cells = self._present(self.offset + start, stop - start)
        if self.dictionary is not None:
            return self.dictionary._entries(cells)
        if self.form == ArrowForm.VIEWS:
            cells = [view and self._viewed(view) for view in cells]
        if self.form == ArrowForm.LIST_VIEWS:
            cells = [span and _whole(self._children[0].cells(*span)) for span in cells]
        if self.kind.counts_nanos:
            self._met_nanos = self._met_nanos or math.gcd(1000, *filter(None, cells)) < 1000
        if self.multiply != self.divide:
            cells = [cell and cell * self.multiply // self.divide for cell in cells]
        return cells if self.kind.convert is None else _converted(cells, self.kind.convert)

    def _present(self, first: int, count: int) -> list[Any]:
        """The stored cells, with None for nulls. A null's bytes are arbitrary, and must not be decoded."""
        cells = self._stored(first, count)
        if not self.buffers[0]:
            return cells
        valid = _bits(self.buffers[0], first, count)
        return [cell if present else None for cell, present in zip(cells, valid, strict=True)]

    def _stored(self, first: int, count: int) -> list[Any]:
        width = self.width
        match self.form:
            case ArrowForm.BITS:
                return _bits(self.buffers[1], first, count)
            case ArrowForm.VIEWS | ArrowForm.FIXED:
                raw = _read(self.buffers[1] + first * width, count * width)
                return [raw[at * width : (at + 1) * width] for at in range(count)]
            case ArrowForm.OFFSETS:
                ends = self._numbers(1, first, count + 1)
                return _parts(_read(self.buffers[2] + ends[0], ends[-1] - ends[0]), ends)
            case ArrowForm.LISTS:
                return self._lists(self._numbers(1, first, count + 1))
            case ArrowForm.FIXED_LISTS:
                return self._lists([row * width for row in range(first, first + count + 1)])
            case ArrowForm.LIST_VIEWS:
                spans = zip(self._numbers(1, first, count), self._numbers(2, first, count), strict=True)
                return [(begin, begin + size) for begin, size in spans]
            case ArrowForm.STRUCTS:
                return self._structs(first, count)
            case ArrowForm.RUNS:
                return self._runs(first, count)
        return self._numbers(1, first, count)

    def _numbers(self, buffer: int, first: int, count: int) -> list[Any]:
        layout = f"={count}{_STRUCT_CODES.get(self.form, _STRUCT_CODES[ArrowForm.SIGNED])[self.width]}"
        raw = _read(self.buffers[buffer] + first * self.width, count * self.width)
        return list(struct.unpack(layout, raw))

    def _lists(self, ends: list[int]) -> list[Any]:
        items = self._children[0].cells(ends[0], ends[-1])
        return list(map(_whole, _parts(items, ends))) if has_unreadable(items) else _parts(items, ends)

    def _structs(self, first: int, count: int) -> list[Any]:
        fields, names = [child.cells(first, first + count) for child in self._children], self.kind.names
        rows: list[Any] = list(zip(*fields, strict=True)) if fields else [()] * count
        if any(map(has_unreadable, fields)):
            rows = list(map(_whole, rows))
        if names is None:
            return rows
        return [dict(zip(names, row, strict=True)) if type(row) is tuple else row for row in rows]

    def _runs(self, first: int, count: int) -> list[Any]:
        ends, values = self._children
        low, high = (
            bisect_right(range(ends.length), row, key=lambda run: ends.cells(run, run + 1)[0])
            for row in (first, first + count - 1)
        )
        codes: list[int | None] = []
        for run, (begin, end) in enumerate(pairwise([first, *ends.cells(low, high), first + count]), low):
            codes += [run] * (end - begin)
        return values._entries(codes)

    def _viewed(self, view: bytes) -> bytes:
        size, _, buffer, offset = struct.unpack("=4i", view)
        return view[4 : 4 + size] if size <= _INLINE_VIEW else _read(self.buffers[2 + buffer] + offset, size)

    def _entries(self, codes: list[int | None]) -> list[Any]:
        used = {code for code in codes if code is not None and 0 <= code < self.length}
        low, high = min(used, default=0), max(used, default=-1) + 1
        entries: dict[int | None, Any] = {None: None}
        if len(used) * _LOOKUP_COST < high - low:
            entries.update((code, self.cells(code, code + 1)[0]) for code in used)
        else:
            entries.update(enumerate(self.cells(low, high), low))
        stray = Unreadable("its code is not in the column's dictionary")
        cells = [entries.get(code, stray) for code in codes]
        return list(map(deepcopy, cells)) if self._children else cells  # a combiner may change its list


def has_unreadable(cells: Iterable[Any]) -> bool:
    return Unreadable in set(map(type, cells))


def _whole(members: Sequence[Any]) -> Any:
    """The first Unreadable member of a list or struct, or else all its members."""
    return next((member for member in members if type(member) is Unreadable), members)


def _parts(items: Sequence[Any], ends: list[int]) -> list[Any]:
    base = ends[0]
    return [items[begin - base : end - base] for begin, end in pairwise(ends)]


def _read(address: int, size: int) -> bytes:
    """The bytes at `address`, read in parts because ctypes takes the size as a C int."""
    step = 1 << 30
    return b"".join(string_at(address + at, min(step, size - at)) for at in range(0, size, step))


def _bits(address: int, first: int, count: int) -> list[bool]:
    raw = _read(address + first // 8, (first % 8 + count + 7) // 8)
    digits = f"{int.from_bytes(raw, 'little'):0{8 * len(raw)}b}"[::-1]
    return list(map("1".__eq__, digits[first % 8 :][:count]))


def _converted(cells: list[Any], convert: Any) -> list[Any]:
    for at, cell in enumerate(cells):
        if cell is not None:
            try:
                cells[at] = convert(cell)
            except OverflowError:
                cells[at] = Unreadable("it is outside the years 1 to 9999")
            except UnicodeDecodeError as error:
                cells[at] = Unreadable(f"it is not UTF-8 text: {error}")
            except ValueError as error:
                cells[at] = Unreadable(str(error))
    return cells

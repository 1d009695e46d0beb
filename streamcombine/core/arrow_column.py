"""One column of an imported Arrow batch: its addresses for the extension, and its cells as objects."""

import struct
from ctypes import string_at
from itertools import pairwise
from typing import Any

from streamcombine.core.arrow_abi import ArrowArray, address_at
from streamcombine.core.arrow_types import ArrowType, Form

_STRUCT_CODES = {
    Form.SIGNED: {1: "b", 2: "h", 4: "i", 8: "q"},
    Form.UNSIGNED: {1: "B", 2: "H", 4: "I", 8: "Q"},
    Form.REALS: {2: "e", 4: "f", 8: "d"},
    Form.OFFSETS: {4: "i", 8: "q"},
}
_INLINE_VIEW = 12
# Decoding one dictionary entry alone costs about as much as this many in a run.
_LOOKUP_COST = 16


class Column:
    """`buffers` are the validity bits (0 if there are no nulls), the data, then any text.

    `owner` keeps that memory alive. `skip` is the offset of the batch, which adds to the column's own.
    """

    def __init__(self, kind: ArrowType, array: ArrowArray, skip: int, length: int, owner: object) -> None:
        self.form, self.width, self.tag, self._convert, self.multiply, self.divide, entries = kind
        self.offset: int = array.offset + skip
        self.length = length
        self._owner = owner
        self.buffers = [address_at(array.buffers, at) for at in range(array.n_buffers)] or [0]
        if array.null_count == 0:
            self.buffers[0] = 0
        self.dictionary: Column | None = None
        if entries is not None:
            held = ArrowArray.from_address(array.dictionary)
            self.dictionary = Column(entries, held, 0, held.length, owner)

    def cells(self, start: int, stop: int) -> list[Any]:
        """The values of some rows. A cell that Python cannot hold gives the exception that says why."""
        if not 0 <= start <= stop <= self.length:
            raise IndexError(f"rows {start} to {stop} of {self.length}")
        if self.form == Form.NULLS or start == stop:
            return [None] * (stop - start)
        first, count = self.offset + start, stop - start
        cells = self._stored(first, count)
        if self.buffers[0]:  # what lies under a null may be anything, so it goes before it is followed
            valid = _bits(self.buffers[0], first, count)
            cells = [cell if present else None for cell, present in zip(cells, valid, strict=True)]
        if self.dictionary is not None:
            return self.dictionary._entries(cells)
        if self.form == Form.VIEWS:
            cells = [view and self._viewed(view) for view in cells]
        if self.multiply != self.divide:
            cells = [cell and cell * self.multiply // self.divide for cell in cells]
        return cells if self._convert is None else _converted(cells, self._convert)

    def _stored(self, first: int, count: int) -> list[Any]:
        data, width = self.buffers[1], self.width
        if self.form == Form.BITS:
            return _bits(data, first, count)
        if self.form in (Form.VIEWS, Form.FIXED):
            raw = _read(data + first * width, count * width)
            return [raw[at * width : (at + 1) * width] for at in range(count)]
        count += self.form == Form.OFFSETS
        layout = f"={count}{_STRUCT_CODES[self.form][width]}"
        numbers = list(struct.unpack(layout, _read(data + first * width, count * width)))
        if self.form != Form.OFFSETS:
            return numbers
        base = numbers[0]
        text = _read(self.buffers[2] + base, numbers[-1] - base)
        return [text[begin - base : end - base] for begin, end in pairwise(numbers)]

    def _viewed(self, view: bytes) -> bytes:
        size, _, buffer, offset = struct.unpack("=4i", view)
        return view[4 : 4 + size] if size <= _INLINE_VIEW else _read(self.buffers[2 + buffer] + offset, size)

    def _entries(self, codes: list[int | None]) -> list[Any]:
        used = {code for code in codes if code is not None and 0 <= code < self.length}
        entries: dict[int | None, Any] = {None: None}
        if len(used) * _LOOKUP_COST < self.length:
            entries.update((code, self.cells(code, code + 1)[0]) for code in used)
        else:
            entries.update(enumerate(self.cells(0, self.length)))
        stray = ValueError("its code is not in the column's dictionary")
        return [entries.get(code, stray) for code in codes]


def _read(address: int, size: int) -> bytes:
    """In parts, since ctypes takes the size as a C int."""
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
                cells[at] = ValueError("it is outside the years 1 to 9999; check the column's unit")
            except UnicodeDecodeError as error:
                cells[at] = ValueError(f"it is not UTF-8 text: {error}")
    return cells

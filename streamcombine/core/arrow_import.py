"""Reading an Arrow C stream, batch by batch, without copying and without pyarrow."""

from collections.abc import Generator
from ctypes import PYFUNCTYPE, addressof, c_char_p, c_void_p, py_object, pythonapi, string_at
from os import strerror
from typing import Any

from streamcombine.core.arrow_abi import (
    CAPSULE_NAME,
    ArrowArray,
    ArrowArrayStream,
    ArrowSchema,
    Fetch,
    LastError,
    Release,
    address_at,
)
from streamcombine.core.arrow_column import Column
from streamcombine.core.arrow_types import ArrowType, Form, parse_format
from streamcombine.errors import ConnectorError, OptionError

_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class _OwnedArray(ArrowArray):
    """Released when the last column that points into it is gone."""

    # On the class, so that both outlive this module at exit. Releasing is brief, and keeps the GIL.
    _function = PYFUNCTYPE(None, c_void_p)
    _address = staticmethod(addressof)

    def __del__(self) -> None:
        if self.release:
            self._function(self.release)(self._address(self))


class ArrowBatch:
    """`types` has, for a column that cannot be read, the name of its type."""

    def __init__(self, names: tuple[str, ...], types: tuple[ArrowType | str, ...], array: ArrowArray) -> None:
        self.names = names
        self.types = types
        self._array = array
        self._length: int = array.length
        if array.n_children != len(names):
            raise ConnectorError(f"an Arrow batch has {array.n_children} columns, its schema {len(names)}")
        if array.null_count > 0:
            raise ConnectorError("whole rows of an Arrow batch are null; drop them first")

    def __len__(self) -> int:
        return self._length

    def column(self, index: int) -> Column:
        kind, parent = self.types[index], self._array
        if isinstance(kind, str):
            raise OptionError(
                f"column {self.names[index]!r} has the Arrow type {kind}, which cannot be read; "
                "cast it, or leave it out of the table"
            )
        array = ArrowArray.from_address(address_at(parent.children, index))
        if not _has_layout(array, kind):
            raise ConnectorError(
                f"column {self.names[index]!r} of an Arrow batch has another type than its stream's schema"
            )
        if array.length < parent.offset + self._length:
            raise ConnectorError(f"column {self.names[index]!r} is shorter than its Arrow batch")
        return Column(kind, array, parent.offset, self._length, parent)


def _has_layout(array: ArrowArray, kind: ArrowType) -> bool:
    """Arrays carry no type, and pyarrow's readers pass on whatever batches they are given."""
    if array.n_children or bool(array.dictionary) != bool(kind.dictionary):
        return False
    if kind.dictionary and not _has_layout(ArrowArray.from_address(array.dictionary), kind.dictionary):
        return False
    buffers: int = array.n_buffers
    if kind.form == Form.NULLS:
        return buffers <= 1
    return buffers >= 3 if kind.form == Form.VIEWS else buffers == (3 if kind.form == Form.OFFSETS else 2)


def batches(source: Any) -> Generator[ArrowBatch, None, None]:
    """The batches, other than empty ones, of an object with `__arrow_c_stream__`. Each step may block."""
    capsule = source.__arrow_c_stream__()
    offered = ArrowArrayStream.from_address(_capsule_pointer(capsule, CAPSULE_NAME))
    # Moved out, so that a second reader of the same capsule cannot release it under this one.
    stream, offered.release = ArrowArrayStream.from_buffer_copy(offered), None
    if not stream.release:
        raise ConnectorError("this Arrow stream has already been read")
    try:
        names, types = _read_schema(stream)
        while True:
            array = _OwnedArray()
            _fetch(stream, stream.get_next, array)
            if not array.release:
                return
            if array.length:
                yield ArrowBatch(names, types, array)
    finally:
        # Not left to the capsule, which would hold the GIL while the producer waits for its threads.
        Release(stream.release)(addressof(stream))


def _fetch(stream: ArrowArrayStream, function: int, target: ArrowArray | ArrowSchema) -> None:
    code = Fetch(function)(addressof(stream), addressof(target))
    if code:
        target.release = None  # after an error its contents mean nothing
        message = LastError(stream.get_last_error)(addressof(stream))
        reason = string_at(message).decode(errors="replace") if message else strerror(code)
        raise ConnectorError(f"the Arrow stream failed: {reason}")


def _read_schema(stream: ArrowArrayStream) -> tuple[tuple[str, ...], tuple[ArrowType | str, ...]]:
    schema = ArrowSchema()
    _fetch(stream, stream.get_schema, schema)
    try:
        if schema.format != b"+s":
            raise OptionError("this Arrow source is a single column; pass a table or record batches")
        fields = [
            ArrowSchema.from_address(address_at(schema.children, at)) for at in range(schema.n_children)
        ]
        return tuple((field.name or b"").decode() for field in fields), tuple(map(_type_of, fields))
    finally:
        Release(schema.release)(addressof(schema))


def _type_of(field: ArrowSchema) -> ArrowType | str:
    kind = parse_format(field.format.decode())
    if not field.dictionary or isinstance(kind, str):
        return kind
    entries = _type_of(ArrowSchema.from_address(field.dictionary))
    if isinstance(entries, str) or entries.dictionary:
        return f"dictionary of {entries if isinstance(entries, str) else 'dictionary'}"
    return kind._replace(dictionary=entries)

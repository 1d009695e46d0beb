"""Reading an Arrow C stream, batch by batch, without copying and without pyarrow."""

import dataclasses
import re
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from ctypes import PYFUNCTYPE, addressof, c_char_p, c_int32, c_void_p, py_object, pythonapi, string_at
from functools import partial
from os import strerror
from typing import Any

from streamcombine.arrow import abi
from streamcombine.arrow.abi import ArrowArray, ArrowArrayStream, ArrowSchema, Release, address_at
from streamcombine.arrow.column import BatchColumn
from streamcombine.arrow.types import ArrowForm, ArrowType, extended, is_nested, nested, parse_format
from streamcombine.core.spec import FORMAT
from streamcombine.errors import ConnectorError, OptionError

_BUFFERS = {
    ArrowForm.OFFSETS: 3,
    ArrowForm.LIST_VIEWS: 3,
    ArrowForm.FIXED_LISTS: 1,
    ArrowForm.STRUCTS: 1,
    ArrowForm.RUNS: 0,
}
_OPAQUE_NAME = re.compile(rb'"type_name"\s*:\s*"([^"]*)"')

_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class _OwnedArray(ArrowArray):
    """Released when the last column that points into it is gone."""

    # On the class, so that both outlive this module at exit. Releasing is brief, and keeps the GIL.
    _function = PYFUNCTYPE(None, c_void_p)
    _address = staticmethod(addressof)

    def __del__(self) -> None:
        if self.release:
            self._function(self.release)(self._address(self))


@dataclasses.dataclass(frozen=True)
class NotedTable:
    """An Arrow stream, with what its schema does not say about the columns of these names."""

    table: Any
    # The extension type of each leaf of a column, in order, or "".
    extensions: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    # Gives the cells from one row up to another, in place of those in the stream.
    objects: Mapping[str, Callable[[int, int], list[Any]]] = dataclasses.field(default_factory=dict)
    dropped_nanos: Collection[str] = ()
    # The same rows, for a job that began in a format 1 checkpoint.
    in_format_1: "NotedTable | None" = None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


def _noted(source: Any) -> NotedTable:
    if isinstance(source, NotedTable):
        return source
    if not (type(source).__module__.startswith("polars.") and hasattr(source, "get_columns")):
        return NotedTable(source)
    # Polars exports a column of Python objects, such as UUIDs, as their addresses.
    held = [column for column in source.get_columns() if column.dtype.is_object()]
    return NotedTable(source, objects={column.name: partial(_polars_cells, column) for column in held})


def _polars_cells(column: Any, start: int, stop: int) -> list[Any]:
    return list(column[start:stop])


@dataclasses.dataclass(eq=False)
class ArrowBatch:
    """One batch of a stream, which begins at row `first` of `table`."""

    names: tuple[str, ...]
    types: tuple[ArrowType | str, ...]  # for a column that cannot be read, the name of its type
    _array: ArrowArray
    table: NotedTable
    first: int

    def __post_init__(self) -> None:
        array, names = self._array, self.names
        self._length: int = array.length
        if array.n_children != len(names):
            raise ConnectorError(f"an Arrow batch has {array.n_children} columns, its schema {len(names)}")
        if array.null_count > 0:
            raise ConnectorError("whole rows of an Arrow batch are null; drop them first")

    def __len__(self) -> int:
        return self._length

    @property
    def address(self) -> int:
        return addressof(self._array)

    def column(self, index: int) -> BatchColumn:
        kind, parent = self.types[index], self._array
        if isinstance(kind, str):
            raise OptionError(f"column {self.names[index]!r} cannot be read: {refusal(kind)}")
        array = ArrowArray.from_address(address_at(parent.children, index))
        if not _has_layout(array, kind):
            raise ConnectorError(
                f"column {self.names[index]!r} of an Arrow batch has another type than its stream's schema"
            )
        if array.length < parent.offset + self._length:
            raise ConnectorError(f"column {self.names[index]!r} is shorter than its Arrow batch")
        return BatchColumn(kind, array, parent.offset, self._length, parent)


def refusal(type_name: str) -> str:
    return f"it holds the Arrow type {type_name}; store it as text, numbers or timestamps instead"


def _has_layout(array: ArrowArray, kind: ArrowType) -> bool:
    """Whether the array's buffers and children fit `kind`. pyarrow passes on batches without checking."""
    if array.n_children != len(kind.children) or bool(array.dictionary) != bool(kind.dictionary):
        return False
    for at, child in enumerate(kind.children):
        if not _has_layout(ArrowArray.from_address(address_at(array.children, at)), child):
            return False
    if kind.dictionary and not _has_layout(ArrowArray.from_address(array.dictionary), kind.dictionary):
        return False
    buffers: int = array.n_buffers
    if kind.form == ArrowForm.NULLS:
        return buffers <= 1
    return buffers >= 3 if kind.form == ArrowForm.VIEWS else buffers == _BUFFERS.get(kind.form, 2)


def batches(
    source: Any, first_format: int = FORMAT, on_schema: Callable[[dict[str, Any]], None] | None = None
) -> Generator[ArrowBatch, None, None]:
    """The batches, other than empty ones, of an object with `__arrow_c_stream__`. Each step may block.

    `on_schema` is first given a row that shows each column's type.
    """
    table, first = _noted(source), 0
    if first_format == 1:
        table = table.in_format_1 or table
    capsule = table.table.__arrow_c_stream__()
    offered = ArrowArrayStream.from_address(_capsule_pointer(capsule, abi.CAPSULE_NAME))
    # Moved out, so that a second reader of the same capsule cannot release it under this one.
    stream, offered.release = ArrowArrayStream.from_buffer_copy(offered), None
    if not stream.release:
        raise ConnectorError("this Arrow stream has already been read")
    try:
        names, types = _read_schema(stream, table, first_format == 1)
        if on_schema:
            on_schema(
                {
                    name: None if isinstance(kind, str) or name in table.objects else kind.example()
                    for name, kind in zip(names, types, strict=True)
                }
            )
        get_next = abi.Fetch(stream.get_next)
        while True:
            array = _OwnedArray()
            _fetch(stream, get_next, array)
            if not array.release:
                return
            if array.length:
                yield ArrowBatch(names, types, array, table, first)
                first += array.length
    finally:
        # Not left to the capsule, which would hold the GIL while the producer waits for its threads.
        Release(stream.release)(addressof(stream))


def _fetch(stream: ArrowArrayStream, function: Any, target: ArrowArray | ArrowSchema) -> None:
    code = function(addressof(stream), addressof(target))
    if code:
        target.release = None  # after an error its contents mean nothing
        message = abi.LastError(stream.get_last_error)(addressof(stream))
        reason = string_at(message).decode(errors="replace") if message else strerror(code)
        raise ConnectorError(f"the Arrow stream failed: {reason}")


def _read_schema(
    stream: ArrowArrayStream, table: NotedTable, is_format_1: bool
) -> tuple[tuple[str, ...], tuple[ArrowType | str, ...]]:
    schema = ArrowSchema()
    _fetch(stream, abi.Fetch(stream.get_schema), schema)
    try:
        if schema.format != b"+s":
            raise OptionError("this Arrow source is a single column; pass a table or record batches")
        names, fields = _fields_of(schema)
        leaves = (iter(table.extensions.get(name, ())) for name in names)
        return names, tuple(map(partial(_type_of, is_format_1=is_format_1), fields, leaves))
    finally:
        Release(schema.release)(addressof(schema))


def _fields_of(schema: ArrowSchema) -> tuple[tuple[str, ...], list[ArrowSchema]]:
    fields = [ArrowSchema.from_address(address_at(schema.children, at)) for at in range(schema.n_children)]
    return tuple((field.name or b"").decode() for field in fields), fields


def _type_of(field: ArrowSchema, leaves: Iterator[str], is_format_1: bool) -> ArrowType | str:
    """The field's type, or its name if it cannot be read.

    A job that began in a format 1 checkpoint reads without extensions and in UTC, as its stored keys were.
    """
    code, extension = field.format.decode(), _extension_of(field)
    kind: ArrowType | str
    if is_nested(code):
        names, fields = _fields_of(field)
        children = [_type_of(child, leaves, is_format_1) for child in fields]
        readable = tuple(child for child in children if not isinstance(child, str))
        refused = next((child for child in children if isinstance(child, str)), None)
        kind = refused or nested(code, names, readable)
    elif isinstance(kind := parse_format(code, in_utc=is_format_1), str):
        return kind
    elif field.dictionary:
        entries = _type_of(ArrowSchema.from_address(field.dictionary), leaves, is_format_1)
        if isinstance(entries, str) or entries.dictionary:
            return entries if isinstance(entries, str) else "dictionary of dictionary"
        kind = kind._replace(dictionary=entries)
    else:
        extension = next(leaves, "") or extension
    return kind if isinstance(kind, str) or is_format_1 or not extension else extended(kind, code, extension)


def _extension_of(field: ArrowSchema) -> str:
    """The name of the field's extension type. Metadata is a count of pairs, then each text after its size."""
    if not field.metadata:
        return ""
    texts, at = [], field.metadata + 4
    for _ in range(2 * c_int32.from_address(field.metadata).value):
        texts.append(string_at(at + 4, c_int32.from_address(at).value))
        at += 4 + len(texts[-1])
    metadata = dict(zip(texts[::2], texts[1::2], strict=True))
    name = metadata.get(b"ARROW:extension:name", b"")
    if name == b"arrow.opaque" and (
        found := _OPAQUE_NAME.search(metadata.get(b"ARROW:extension:metadata", b""))
    ):
        name += b" " + found[1]
    return name.decode(errors="replace")

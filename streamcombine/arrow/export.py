"""An Arrow C stream whose callbacks are Python functions.

Each struct that is handed out keeps its memory alive through an entry in `_held`, named by its
`private_data`, until the consumer releases it. A consumer may move a child out and release it later.

A consumer may be freed, and so call `release`, while an exception unwinds. ctypes cannot carry an
exception across a callback, and the interpreter crashes if it finds none afterwards. So capsules have
no destructor, the data moves into pyarrow's own memory where that is installed, and otherwise such
an exception is printed and goes on as a SystemError.
"""

import struct
import sys
import traceback
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from ctypes import PYFUNCTYPE, addressof, c_char_p, c_void_p, cast, py_object, pythonapi
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple, SupportsBytes

from streamcombine.arrow import abi
from streamcombine.arrow.abi import ArrowArray, ArrowArrayStream, ArrowSchema, Fetch, LastError, Release

_NULLABLE = 2

_held: dict[int, Any] = {}
_tickets = count(1)
_capsules: deque[tuple[object, ArrowArrayStream]] = deque()

_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))
_keep_for_ever = PYFUNCTYPE(None, py_object)(("Py_IncRef", pythonapi))
_raise_pending = PYFUNCTYPE(c_void_p)(("PyErr_Occurred", pythonapi))
_SET_SYSTEM_ERROR = cast(pythonapi.PyErr_BadInternalCall, c_void_p).value


class OutArray(NamedTuple):
    """One Arrow array and its field."""

    name: str
    format: str
    length: int
    null_count: int
    buffers: Sequence[SupportsBytes | None]
    children: Sequence["OutArray"] = ()
    extension: str = ""

    @property
    def type(self) -> tuple[Any, ...]:
        return self.name, self.format, self.extension, [child.type for child in self.children]

    @property
    def has_extensions(self) -> bool:
        return bool(self.extension) or any(child.has_extensions for child in self.children)


def _callback(prototype: Any, function: Any) -> int | None:
    """The address of `function`, valid even while the interpreter shuts down."""
    callback = prototype(function)
    _keep_for_ever(callback)
    return cast(callback, c_void_p).value


def _releaser(kind: Any) -> int | None:
    # Bound here, because a consumer may release at exit, after the module's globals are cleared.
    held, address_of, raise_pending = _held, addressof, _raise_pending

    def release(address: int) -> object:
        outcome = None
        try:
            raise_pending()
        except BaseException as unwinding:
            traceback.print_exception(unwinding)
            outcome = _new_capsule(1, None, _SET_SYSTEM_ERROR)  # freeing it sets the SystemError
        released = kind.from_address(address)
        for child in held.pop(released.private_data)[0]:
            if child.release:
                release(address_of(child))
        released.release = None
        return outcome

    return _callback(Release, release)


_RELEASERS = {kind: _releaser(kind) for kind in (ArrowSchema, ArrowArray, ArrowArrayStream)}


def _hand_out(target: Any, children: list[Any], *memory: Any) -> None:
    target.release, target.private_data = _RELEASERS[type(target)], next(_tickets)
    _held[target.private_data] = (children, *memory)


def _pointers(addresses: list[int | None]) -> Any:
    return (c_void_p * len(addresses))(*addresses)


def _metadata(extension: str) -> bytes:
    """A count of pairs, then each key and value after its size."""
    texts = [b"ARROW:extension:name", extension.encode(), b"ARROW:extension:metadata", b""]
    return struct.pack("=i", 2) + b"".join(struct.pack("=i", len(text)) + text for text in texts)


def _export_schema(node: OutArray, schema: ArrowSchema) -> ArrowSchema:
    children = [_export_schema(child, ArrowSchema()) for child in node.children]
    pointers = _pointers([addressof(child) for child in children])
    schema.format, schema.name = texts = node.format.encode(), node.name.encode()
    schema.flags, schema.n_children, schema.children = _NULLABLE, len(children), addressof(pointers)
    metadata = _metadata(node.extension) if node.extension else None
    schema.metadata, schema.dictionary = cast(c_char_p(metadata), c_void_p).value, None
    _hand_out(schema, children, pointers, texts, metadata)
    return schema


def _export_array(node: OutArray, array: ArrowArray) -> ArrowArray:
    children = [_export_array(child, ArrowArray()) for child in node.children]
    pointers = _pointers([addressof(child) for child in children])
    memory = [None if data is None else bytes(data) for data in node.buffers]
    buffers = _pointers([cast(c_char_p(data), c_void_p).value for data in memory])
    array.length, array.null_count, array.offset, array.dictionary = node.length, node.null_count, 0, None
    array.n_buffers, array.buffers = len(buffers), addressof(buffers)
    array.n_children, array.children = len(children), addressof(pointers)
    _hand_out(array, children, pointers, buffers, memory)
    return array


def _get_schema(stream: int, target: int) -> int:
    _, root, _ = _held[ArrowArrayStream.from_address(stream).private_data]
    _export_schema(root, ArrowSchema.from_address(target))
    return 0


def _get_next(stream: int, target: int) -> int:
    _, _, unread = _held[ArrowArrayStream.from_address(stream).private_data]
    array = ArrowArray.from_address(target)
    array.release = None
    if unread:
        _export_array(unread.pop(), array)
    return 0


_METHODS = _callback(Fetch, _get_schema), _callback(Fetch, _get_next), _callback(LastError, lambda _: None)


def _references(entry: tuple[object, ...]) -> int:
    return sys.getrefcount(entry[0])


_ALONE = _references((object(),))  # measured, since interpreters count their own references differently


def _sweep() -> None:
    """Forget the capsules that nobody else holds, releasing a stream that was never taken out."""
    for _ in range(len(_capsules)):
        with suppress(IndexError):  # another thread is sweeping too
            entry = _capsules.popleft()
            stream = entry[1]
            if _references(entry) > _ALONE:
                _capsules.append(entry)
            elif stream.release:
                Release(stream.release)(addressof(stream))


def _capsule_of(roots: list[OutArray]) -> object:
    _sweep()
    stream = ArrowArrayStream(*_METHODS)
    _hand_out(stream, [], roots[0], roots[::-1])
    capsule = _new_capsule(addressof(stream), abi.CAPSULE_NAME, None)
    _capsules.append((capsule, stream))
    return capsule


def export_stream(roots: list[OutArray]) -> object:
    """A capsule with a stream of these struct arrays, which are of one type."""
    capsule = _capsule_of(roots)
    try:
        import pyarrow
    except ImportError:
        return capsule
    source = SimpleNamespace(__arrow_c_stream__=lambda requested_schema=None: capsule)
    batches = pyarrow.RecordBatchReader.from_stream(source)
    copies = [pyarrow.ipc.read_record_batch(batch.serialize(), batch.schema) for batch in batches]
    return pyarrow.Table.from_batches(copies).__arrow_c_stream__()

"""Columns of results as an Arrow C stream."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import Any, NamedTuple

from streamcombine import core
from streamcombine.arrow.export import OutArray, export_stream
from streamcombine.arrow.objects import array_of, offsets_of, zone_name
from streamcombine.core.interface import FlatArray, Ints, Keys
from streamcombine.core.nested import Lists, Structs
from streamcombine.errors import SerializationError


class Instants(NamedTuple):
    """A column of timestamps, shown in `zone` or else UTC."""

    times: Ints
    zone: tzinfo | None


class KeyPart:
    """One item of keys that are tuples. `array` has it for Arrow, if that took no objects."""

    def __init__(self, keys: Keys, at: int, array: FlatArray | None) -> None:
        self._keys, self._at, self._array = keys, at, array

    def __len__(self) -> int:
        return len(self._keys)

    def tolist(self) -> list[Any]:
        return [key[self._at] for key in self._keys.tolist()]

    def arrow(self) -> FlatArray | None:
        return self._array


def key_parts(keys: Keys, width: int) -> list[KeyPart]:
    return [KeyPart(keys, *part) for part in enumerate(keys.arrow_parts(width) or [None] * width)]


def batch_array(columns: Mapping[str, Any], examples: Mapping[str, Sequence[Any]]) -> OutArray:
    """Columns of equal length, as one struct array.

    A column gets a type that would hold its `examples` too, so that it keeps that type when it is empty.
    """
    children = [_column(name, column, examples.get(name, ())) for name, column in columns.items()]
    (length,) = {child.length for child in children} or {0}
    return OutArray("", "+s", length, 0, [None], children)


def stream_capsule(batches: list[OutArray]) -> object:
    """What `__arrow_c_stream__` returns for batches of one type."""
    # The name of an extension type goes in metadata, which the compiled exporter does not write.
    if core.backend.arrow_stream is None or batches[0].has_extensions:
        return export_stream(batches)
    return core.backend.arrow_stream(batches)


def _column(name: str, column: Any, examples: Sequence[Any]) -> OutArray:
    if isinstance(column, Instants):
        times = column.times
        return OutArray(name, f"tsu:{zone_name(column.zone)}", len(times), 0, [None, times.tobytes()])
    unboxed = None if type(column) is list else _unboxed(name, column)
    if examples:
        with suppress(ValueError, OverflowError):  # a value of another type than the input led one to expect
            if unboxed and unboxed.type == array_of(name, list(examples)).type:
                return unboxed
            return _shortened(array_of(name, [*_objects(column), *examples]), len(column))
    try:
        return unboxed or array_of(name, _objects(column))
    except (ValueError, OverflowError) as error:
        raise SerializationError(f"column {name!r} cannot be given to Arrow: {error}") from error


def _objects(column: Any) -> list[Any]:
    return column if type(column) is list else column.tolist()


def _unboxed(name: str, column: Any) -> OutArray | None:
    if isinstance(column, Lists):
        items, (large, offsets) = _unboxed("item", column.items), offsets_of(column.sizes)
        return items and OutArray(name, "+L" if large else "+l", len(column), 0, [None, offsets], [items])
    if isinstance(column, Structs):
        names = column.names or list(map(str, range(len(column.columns))))
        fields = list(filter(None, map(_unboxed, names, column.columns)))
        return OutArray(name, "+s", len(column), 0, [None], fields) if len(fields) == len(names) else None
    flat = column.arrow()
    return flat and OutArray(name, flat[0], len(column), flat[1], flat[2])


def _shortened(array: OutArray, length: int) -> OutArray:
    """Its first rows. Buffers, and the items of lists, may be longer than an array needs."""
    nulls = length if array.format == "n" else 0
    if array.buffers and (validity := array.buffers[0]):
        nulls = length - (int.from_bytes(bytes(validity), "little") & (1 << length) - 1).bit_count()
    fields = [_shortened(field, length) for field in array.children] if array.format == "+s" else None
    return array._replace(length=length, null_count=nulls, children=fields or array.children)

"""Saving the classes that people use as keys, with no pickle.

An instance is stored as the name of its class and its values. Loading imports nothing: it looks among the
classes that the program has defined already, and only at enums, named tuples and frozen dataclasses.
"""

import dataclasses
import sys
from collections.abc import Iterator
from enum import Enum
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from streamcombine.errors import SerializationError
from streamcombine.model.protocols import Serializer
from streamcombine.state.serializers import Form, Msgpack

# The codes are part of the checkpoint format.
_ENUM, _NAMED_TUPLE, _DATACLASS, _NUMPY, _ADDRESS, _NETWORK, _PATH = range(32, 39)
_PATHS = {kind.__name__: kind for kind in (PurePosixPath, PureWindowsPath, type(Path()))}


class ClassMismatch(SerializationError):
    """The stored bytes are sound, but name a class that this program lacks or has changed."""


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_frozen_dataclass(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield child
        yield from _descendants(child)


def _named(value: Any, contents: Any) -> list[Any]:
    return [type(value).__module__, type(value).__qualname__, contents]


def _enum_member(kind: Any, value: Any) -> Any:
    try:
        return kind(value)
    except ValueError as error:
        raise ClassMismatch(f"{error} any more; put that member back") from None


def _check_fields(kind: type, present: list[str], stored: dict[str, Any]) -> None:
    if set(present) != stored.keys():
        raise ClassMismatch(f"{kind.__name__} had the fields {list(stored)}, but now has {present}")


def _named_tuple(kind: Any, fields: dict[str, Any]) -> Any:
    _check_fields(kind, list(kind._fields), fields)
    return tuple.__new__(kind, map(fields.get, kind._fields))


def _dataclass_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _dataclass(kind: Any, fields: dict[str, Any]) -> Any:
    _check_fields(kind, [field.name for field in dataclasses.fields(kind)], fields)
    made = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


def _numpy_scalar(parts: list[Any]) -> Any:
    import numpy

    dtype, data = parts
    return numpy.frombuffer(data, dtype)[0] if data else numpy.dtype(dtype).type()


class CheckpointMsgpack(Msgpack):
    def __init__(self) -> None:
        self._classes: dict[tuple[int, str, str], type] = {}
        instance = partial(partial, self._instance)
        forms = [
            Form(_ENUM, lambda member: _named(member, member.value), instance(_ENUM, _enum_member)),
            Form(_NAMED_TUPLE, lambda row: _named(row, row._asdict()), instance(_NAMED_TUPLE, _named_tuple)),
            Form(
                _DATACLASS, lambda row: _named(row, _dataclass_fields(row)), instance(_DATACLASS, _dataclass)
            ),
            Form(_NUMPY, lambda scalar: [scalar.dtype.str, scalar.tobytes()[: scalar.nbytes]], _numpy_scalar),
            Form(_ADDRESS, lambda address: [str(address)], lambda parts: ip_address(parts[0])),
            Form(_NETWORK, lambda network: [str(network)], lambda parts: ip_network(parts[0])),
            Form(_PATH, lambda path: [type(path).__name__, str(path)], lambda p: _PATHS[p[0]](p[1])),
        ]
        self._forms = {form.code: form for form in forms}

    def _form_of(self, kind: type) -> Form | None:
        return super()._form_of(kind) or self._forms.get(_code_of(kind))

    def _form_with(self, code: int, data: bytes) -> Form:
        return self._forms.get(code) or super()._form_with(code, data)

    def _instance(self, code: int, build: Any, parts: list[Any]) -> Any:
        module, name, contents = parts
        if (code, module, name) not in self._classes:
            self._classes[code, module, name] = _find_class(code, module, name)
        return build(self._classes[code, module, name], contents)


def _code_of(kind: type) -> int:
    """0 for a class that is not saved here."""
    numpy = sys.modules.get("numpy")
    if issubclass(kind, Enum):
        return _ENUM
    if _is_named_tuple(kind):
        return _NAMED_TUPLE
    if _is_frozen_dataclass(kind):
        return _DATACLASS
    if numpy and issubclass(kind, numpy.generic) and kind is not numpy.void:
        return _NUMPY
    if kind in (IPv4Address, IPv6Address):
        return _ADDRESS
    if kind in (IPv4Network, IPv6Network):
        return _NETWORK
    return _PATH if issubclass(kind, PurePath) and _PATHS.get(kind.__name__) is kind else 0


def _find_class(code: int, module: str, name: str) -> type:
    """The class that its module has by that name; or the newest one, as for a class made in a function."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and _code_of(found) == code:
        return found
    namesakes = [
        kind for kind in _descendants(object) if kind.__qualname__ == name and _code_of(kind) == code
    ]
    # A script's classes are in `__main__` when it is run, and in its own module when it is imported.
    namesakes = [
        kind for kind in namesakes if "__main__" in (module, kind.__module__) or kind.__module__ == module
    ]
    if not namesakes:
        raise ClassMismatch(f"it holds a {module}.{name}; define or import that class before the run starts")
    return namesakes[-1]


def for_checkpoints(serializer: Serializer) -> Serializer:
    return CheckpointMsgpack() if type(serializer) is Msgpack else serializer

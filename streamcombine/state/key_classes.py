"""Saving the classes that people use as keys, with no pickle.

An instance is stored as the name of its class and its values. Loading imports nothing: it looks among the
classes that the program has defined already, and only at enums, named tuples and frozen dataclasses.
"""

import dataclasses
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from streamcombine.errors import SerializationError
from streamcombine.model.protocols import Serializer
from streamcombine.state.serializers import Form, Msgpack, Packer

# The codes are part of the checkpoint format.
_ENUM, _NAMED_TUPLE, _DATACLASS, _NUMPY, _ADDRESS, _NETWORK, _PATH = range(32, 39)
_PATHS = {kind.__name__: kind for kind in (PurePosixPath, PureWindowsPath, type(Path()))}


class ProgramMismatch(SerializationError):
    """The stored bytes are sound, but do not fit this program, as when it lacks a class that they name."""


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield child
        yield from _descendants(child)


def _instance_parts(value: Any) -> list[Any]:
    if isinstance(value, Enum):
        contents = value.value
    elif _code_of(type(value)) == _NAMED_TUPLE:
        contents = value._asdict()
    else:
        contents = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return [type(value).__module__, type(value).__qualname__, contents]


def _instance(code: int, kind: Any, contents: Any) -> Any:
    """Rebuild an instance. A constructor is not called, since it may change or refuse the stored fields."""
    if code == _ENUM:
        try:
            return kind(contents)
        except ValueError as error:
            raise ProgramMismatch(f"{error} any more; put that member back") from None
    names = list(kind._fields) if code == _NAMED_TUPLE else [field.name for field in dataclasses.fields(kind)]
    if set(names) != contents.keys():
        raise ProgramMismatch(f"{kind.__name__} had the fields {list(contents)}, but now has {names}")
    if code == _NAMED_TUPLE:
        return tuple.__new__(kind, map(contents.get, names))
    made = object.__new__(kind)
    for name, value in contents.items():
        object.__setattr__(made, name, value)
    return made


def _numpy_scalar(parts: list[Any]) -> Any:
    import numpy

    dtype, data = parts
    return numpy.frombuffer(data, dtype)[0] if data else numpy.dtype(dtype).type()


class CheckpointMsgpack(Packer):
    def __init__(self) -> None:
        find_class = cache(_find_class)  # for one run only: a later run may define a class anew

        def build(code: int, parts: list[Any]) -> Any:
            module, name, contents = parts
            return _instance(code, find_class(code, module, name), contents)

        forms = [
            Form(_ENUM, _instance_parts, partial(build, _ENUM)),
            Form(_NAMED_TUPLE, _instance_parts, partial(build, _NAMED_TUPLE)),
            Form(_DATACLASS, _instance_parts, partial(build, _DATACLASS)),
            Form(_NUMPY, lambda scalar: [scalar.dtype.str, scalar.tobytes()[: scalar.nbytes]], _numpy_scalar),
            Form(_ADDRESS, lambda address: [str(address)], lambda parts: ip_address(parts[0])),
            Form(_NETWORK, lambda network: [str(network)], lambda parts: ip_network(parts[0])),
            Form(_PATH, lambda path: [type(path).__name__, str(path)], lambda p: _PATHS[p[0]](p[1])),
        ]
        self.by_code = {form.code: form for form in (*Packer.by_code.values(), *forms)}

    def form_of_type(self, kind: type) -> Form | None:
        return super().form_of_type(kind) or self.by_code.get(_code_of(kind))


def _code_of(kind: type) -> int:
    """The code of the form that saves instances of `kind`, or -1 if there is none."""
    numpy = sys.modules.get("numpy")
    if issubclass(kind, Enum):
        return _ENUM
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _NAMED_TUPLE
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return _DATACLASS
    if numpy and issubclass(kind, numpy.generic) and kind is not numpy.void:
        return _NUMPY
    if kind in (IPv4Address, IPv6Address):
        return _ADDRESS
    if kind in (IPv4Network, IPv6Network):
        return _NETWORK
    return _PATH if issubclass(kind, PurePath) and _PATHS.get(kind.__name__) is kind else -1


def _find_class(code: int, module: str, name: str) -> type:
    """The class that its module has by that name; or the newest one, as for a class made in a function."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and _code_of(found) == code:
        return found
    # A script's classes are in `__main__` when it is run, and in its own module when it is imported.
    named = (kind for kind in _descendants(object) if kind.__qualname__ == name and _code_of(kind) == code)
    namesakes = [kind for kind in named if module == "__main__" or kind.__module__ in (module, "__main__")]
    if not namesakes:
        raise ProgramMismatch(
            f"it holds a {module}.{name}; define or import that class before the run starts"
        )
    return namesakes[-1]


def for_checkpoints(serializer: Serializer) -> Serializer:
    return CheckpointMsgpack() if type(serializer) is Msgpack else serializer

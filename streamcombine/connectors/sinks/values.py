"""How any Python value is written where only text, numbers and JSON exist."""

import dataclasses
from base64 import b64encode
from collections.abc import Collection, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

from streamcombine.errors import ConnectorError

# JSON has no such numbers, so they go as text that float() reads back.
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def unwrapped(value: Any) -> Any:
    """The built-in value that an enum, a UUID, a NumPy value, a dataclass or a set stands for."""
    if isinstance(value, Enum):
        return unwrapped(value.value)
    if isinstance(value, UUID):
        return str(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    if isinstance(value, Set):
        return sorted(map(unwrapped, value), key=_set_order)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def _set_order(value: Any) -> tuple[int, Any]:
    """A set's own order differs from one process to the next."""
    is_ordered_number = isinstance(value, int | float | Decimal) and value == value
    return (0, value) if is_ordered_number else (1, as_text(value))


def plain(value: Any) -> Any:
    """`value` as None, a bool, a finite number, text, a list or a dict. Members stay as they are."""
    value = unwrapped(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return _NOT_FINITE.get(repr(value), value)
    if isinstance(value, Decimal):
        return value if value.is_finite() else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if isinstance(value, Collection):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if not any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        raise ConnectorError(
            f"a {type(value).__name__} has no written form; turn it into plain values with combiner.map(...)"
        )
    return str(value)


def as_json(value: Any) -> str:
    """Unlike `json.dumps`, this keeps a Decimal an exact number and takes any key in a dict."""
    value = plain(value)
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, dict):
        members = (f"{encode_basestring(as_text(name))}:{as_json(item)}" for name, item in value.items())
        return f"{{{','.join(members)}}}"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    value = plain(value)
    return value if isinstance(value, str) else as_json(value)

"""The PostgreSQL type of a column of results, and its values in the text format of COPY."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import tee
from types import NoneType
from typing import Any

from streamcombine.connectors.sinks.lines import converted
from streamcombine.connectors.sinks.values import as_json, as_text, plain, unwrapped

NULL = "\\N"
TEXT, BIGINT, DOUBLE, NUMERIC, JSONB = "text", "bigint", "double precision", "numeric", "jsonb"
BOOLEAN, INSTANT = "boolean", "timestamp with time zone"

_NULL_FOR_NONE: dict[Any, str] = {None: NULL}
_TYPES = {
    bool: BOOLEAN,
    int: BIGINT,
    float: DOUBLE,
    Decimal: NUMERIC,
    str: TEXT,
    bytes: "bytea",
    date: "date",
    timedelta: "interval",
}
# PostgreSQL can hold neither a NUL nor a lone surrogate, so each is stored as its JSON escape.
_SPECIAL = re.compile("[\\\\\t\n\r\0\ud800-\udfff]")
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_SPECIAL_IN_JSON = re.compile("\\\\u0000|[\ud800-\udfff]|(\\\\.)")


def _type_of(value: Any) -> str:
    value = unwrapped(value)
    if isinstance(value, datetime | time):
        kind = "timestamp" if isinstance(value, datetime) else "time"
        return f"{kind} {'without' if value.tzinfo is None else 'with'} time zone"
    if type(value) is int and not -(1 << 63) <= value < 1 << 63:
        return NUMERIC
    return _TYPES.get(type(value)) or (JSONB if isinstance(plain(value), list | dict) else TEXT)


def type_of(values: list[Any], kinds: set[type]) -> str | None:
    """None if they are all None. `kinds` are their classes."""
    if kinds == {int}:
        return BIGINT if _type_of(min(values)) == _type_of(max(values)) == BIGINT else NUMERIC
    if (kinds := kinds - {NoneType}) <= _TYPES.keys() - {int}:
        types = {_TYPES[kind] for kind in kinds}
    else:
        types = set(converted(values, lambda value: "" if value is None else _type_of(value))) - {""}
    if len(types) <= 1:
        return types.pop() if types else None
    if types <= {BIGINT, DOUBLE, NUMERIC}:
        return NUMERIC if NUMERIC in types else DOUBLE
    return TEXT


def widened(present: str, needed: str) -> str | None:
    """A type for both, in which the rows in the log still equal those in the table. None if there is none."""
    if present in (TEXT, JSONB) or (present in (DOUBLE, NUMERIC) and needed in (BIGINT, DOUBLE, NUMERIC)):
        return present
    if present == BIGINT and needed in (DOUBLE, NUMERIC):
        return needed
    return TEXT if present in (BIGINT, NUMERIC, BOOLEAN) else None


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ESCAPES.get(found[0]) or f"\\\\u{ord(found[0]):04x}", text)


def _json_cell(value: Any) -> str:
    def stored(found: re.Match[str]) -> str:
        return found[1] or f"\\\\u{0 if len(found[0]) > 1 else ord(found[0]):04x}"

    return NULL if value is None else _escaped(_SPECIAL_IN_JSON.sub(stored, as_json(value)))


def _cell(value: Any) -> str:
    value = unwrapped(value)
    if value is None:
        return NULL
    if isinstance(value, bytes):
        return f"\\\\x{value.hex()}"
    if isinstance(value, timedelta):
        return f"{value.days:+} days +{value.seconds}.{value.microseconds:06} seconds"
    return _escaped(as_text(value))


def cells_of(values: list[Any], kinds: set[type], column_type: str) -> Iterable[str]:
    present = kinds - {NoneType}
    if column_type in ("json", JSONB):
        return map(_json_cell, values)
    if kinds <= {int, float}:
        return map(repr, values)
    if present <= {int, float}:
        texts, same = tee(map(repr, values))
        return map({"None": NULL}.get, texts, same)
    if present == {str} and not _SPECIAL.search("".join(filter(None, values))):
        return map(_NULL_FOR_NONE.get, values, values) if NoneType in kinds else values
    if kinds == {datetime}:
        return converted(values, datetime.isoformat)
    if present == {bool}:
        return map({None: NULL, True: "true", False: "false"}.__getitem__, values)
    return converted(values, _cell)

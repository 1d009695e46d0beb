"""The Arrow type of a column of results. What has no one type becomes text, as in a CSV file."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa

from streamcombine.connectors.sinks.values import as_text, unwrapped

_SCALARS = {bool, int, float, Decimal, str, bytes, date, datetime, time, timedelta}
_INT64_DIGITS = 19


def to_array(values: list[Any]) -> Any:
    typed = _typed(values)
    return _texts(values) if typed is None else typed


def _texts(values: list[Any]) -> Any:
    return pa.array([None if value is None else as_text(value) for value in values], pa.string())


def _kinds(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {NoneType}


def _typed(values: list[Any]) -> Any:
    """An Arrow array, or None for a mix of types, which pyarrow would refuse or quietly convert."""
    kinds = _kinds(values)
    if not kinds <= _SCALARS:
        values = list(map(unwrapped, values))
        kinds = _kinds(values)
    if kinds == {list}:
        members = _typed(list(chain.from_iterable(filter(None, values))))
        if members is None:
            return None
        offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
        return pa.ListArray.from_arrays(offsets, members, mask=pa.array([value is None for value in values]))
    if len(kinds) > 1 and kinds <= {int, float, Decimal}:
        return _as_numbers(float if float in kinds else Decimal, values)
    if len(kinds) > 1 or not kinds <= _SCALARS:
        return None
    if kinds & {datetime, time}:
        naive = {value.tzinfo is None for value in values if value is not None}
        if False in naive:
            return None if True in naive or time in kinds else _as_instants(values)
    if kinds == {Decimal}:
        return _as_numbers(Decimal, values)
    try:
        return pa.array(values)
    except OverflowError:
        return _as_numbers(Decimal, values) if kinds == {int} else None


def _as_instants(values: list[Any]) -> Any:
    """In the zone that all the values share, if Arrow has a name for it, or else in UTC."""
    samples = {id(value.tzinfo): value for value in values if value is not None}
    try:
        kinds = {pa.scalar(value).type for value in samples.values()}
    except (pa.ArrowException, NotImplementedError):
        kinds = set()
    return pa.array(values, kinds.pop() if len(kinds) == 1 else pa.timestamp("us", "UTC"))


def _as_numbers(kind: type, values: list[Any]) -> Any:
    try:
        return pa.array([None if value is None else kind(value) for value in values])
    except (OverflowError, TypeError, pa.ArrowInvalid):  # too many digits, or a Decimal that is not finite
        return None


def common_type(one: Any, other: Any) -> Any:
    """The type that holds the values of both."""
    common = widened(one, other)
    return pa.string() if common is None else common


def _usual(kind: Any) -> Any:
    """The type that the sink itself gives to values that another writer has stored as `kind`."""
    if pa.types.is_dictionary(kind):
        return _usual(kind.value_type)
    if pa.types.is_integer(kind):
        return pa.decimal128(20) if kind == pa.uint64() else pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_large_list(kind):
        return pa.list_(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz)
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(kind, kind)


def widened(one: Any, other: Any) -> Any:
    """The type that holds the values of both, or None if only text could."""
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    both = one, other = _usual(one), _usual(other)
    if one == other:
        return one
    if all(map(pa.types.is_list, both)):
        member = widened(one.value_type, other.value_type)
        return None if member is None else pa.list_(member)
    if all(map(pa.types.is_timestamp, both)) and bool(one.tz) == bool(other.tz):
        unit = one.unit if one.unit == other.unit else "ns"
        return pa.timestamp(unit, one.tz if one.tz == other.tz else "UTC")
    if not all(kind in (pa.int64(), pa.float64()) or pa.types.is_decimal(kind) for kind in both):
        return None
    if pa.float64() in both:
        return pa.float64()
    scale = max(getattr(kind, "scale", 0) for kind in both)
    digits = scale + max(
        _INT64_DIGITS if kind == pa.int64() else kind.precision - kind.scale for kind in both
    )
    if digits > 76:
        return None
    return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(digits, scale)


def cast(table: Any, schema: Any) -> Any:
    """A column that the table lacks is all null."""
    columns = [
        _as_type(table[field.name], field.type)
        if field.name in table.column_names
        else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _as_type(column: Any, wanted: Any) -> Any:
    if column.type == wanted:
        return column
    if wanted == pa.string():
        return _texts(column.to_pylist())
    # A safe cast refuses to round a large integer that shares its column with floats.
    return column.cast(wanted, safe=pa.types.is_timestamp(wanted))

"""The Arrow type of a column of results. What has no one type becomes text, as in a CSV file."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa

from streamcombine.connectors.cells import as_text, unwrapped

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
    """None for a mix of types, which pyarrow would refuse or quietly convert."""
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
        if False in naive and (True in naive or time in kinds):
            return None
    if kinds == {Decimal}:
        return _as_numbers(Decimal, values)
    try:
        return pa.array(values)
    except OverflowError:
        return _as_numbers(Decimal, values) if kinds == {int} else None


def _as_numbers(kind: type, values: list[Any]) -> Any:
    try:
        return pa.array([None if value is None else kind(value) for value in values])
    except (OverflowError, TypeError, pa.ArrowInvalid):  # too many digits, or a Decimal that is not finite
        return None


def common_type(one: Any, other: Any) -> Any:
    """The type that holds the values of both."""
    common = _widened(one, other)
    return pa.string() if common is None else common


def _widened(one: Any, other: Any) -> Any:
    both = (one, other)
    if one == other or pa.null() in both:
        return other if one == pa.null() else one
    if all(map(pa.types.is_list, both)):
        member = _widened(one.value_type, other.value_type)
        return None if member is None else pa.list_(member)
    if all(pa.types.is_timestamp(kind) and kind.tz for kind in both):
        return pa.timestamp("us", "UTC")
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


def as_type(column: Any, wanted: Any) -> Any:
    if column.type == wanted:
        return column
    # Not `safe`, which refuses to round a large integer that shares its column with floats.
    return _texts(column.to_pylist()) if wanted == pa.string() else column.cast(wanted, safe=False)

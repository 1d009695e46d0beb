"""Arrow arrays from Python values, whose types decide the array's."""

import re
import struct
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import accumulate, chain
from numbers import Integral, Real
from types import NoneType
from typing import Any
from uuid import UUID

from streamcombine.arrow.export import OutArray
from streamcombine.core.instants import EPOCH, MICROSECOND, NAIVE_EPOCH
from streamcombine.core.records import INT64, brief

_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76
_MAX_DEPTH = 32
# The name of a fixed offset that came from an Arrow column. Polars refuses those with minutes.
_WHOLE_HOURS = re.compile(r"[+-]\d\d:00")


def zone_name(zone: tzinfo | None) -> str:
    if isinstance(zone, timezone) and zone.utcoffset(None):
        offset = EPOCH.astimezone(zone).strftime("%z")
        return f"{offset[:3]}:{offset[3:5]}"
    return getattr(zone, "key", None) or "UTC"


def _shared_zone(moments: list[datetime]) -> str:
    """The one named zone that shows all these times as they are, or else UTC.

    A bare offset, as in ISO 8601 text, is no name: it may change from one batch to the next.
    """
    zones = {moment.tzinfo for moment in moments}
    named = [zone for zone in zones if getattr(zone, "key", None)] or [
        zone for zone in zones if isinstance(zone, timezone) and _WHOLE_HOURS.fullmatch(zone.tzname(None))
    ]
    if len(named) != 1:
        return "UTC"
    others = (moment for moment in moments if moment.tzinfo != named[0])
    agree = all(moment.astimezone(named[0]).utcoffset() == moment.utcoffset() for moment in others)
    return zone_name(named[0]) if agree else "UTC"


def _bitmap(flags: Iterable[bool], length: int) -> bytes:
    digits = "".join(map("01".__getitem__, flags))
    return int(digits[::-1] or "0", 2).to_bytes((length + 7) // 8, "little")


def _packed(code: str, values: list[Any], convert: Callable[[Any], Any]) -> bytes:
    return struct.pack(f"={len(values)}{code}", *[0 if value is None else convert(value) for value in values])


def offsets_of(sizes: Iterable[int]) -> tuple[bool, bytes]:
    """Whether the offsets need 64 bits, and their buffer."""
    ends = list(accumulate(sizes, initial=0))
    large = ends[-1] >= 1 << 31
    return large, struct.pack(f"={len(ends)}{'q' if large else 'i'}", *ends)


def array_of(name: str, values: list[Any], depth: int = 0) -> OutArray:
    if depth > _MAX_DEPTH:
        raise ValueError(f"its values are nested more than {_MAX_DEPTH} deep")
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return OutArray(name, "n", len(values), len(values), [])
    if any(kind.__module__ == "numpy" for kind in kinds):
        values = [value.tolist() if type(value).__module__ == "numpy" else value for value in values]
        kinds = set(map(type, values)) - {NoneType}
    present = [value is not None for value in values]
    nulls = present.count(False)
    validity = _bitmap(present, len(values)) if nulls else None

    def all_are(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if all_are(dict):
        return OutArray(name, "+s", len(values), nulls, [validity], _fields(values, depth))
    if all_are(tuple) and (children := _parts(values, depth)):
        return OutArray(name, "+s", len(values), nulls, [validity], children)
    if all_are(list, tuple, set, frozenset):
        lists = [value or () for value in values]
        large, offsets = offsets_of(map(len, lists))
        items = array_of("item", list(chain.from_iterable(lists)), depth + 1)
        return OutArray(name, "+L" if large else "+l", len(values), nulls, [validity, offsets], [items])
    if all_are(UUID):
        data = b"".join(bytes(16) if value is None else value.bytes for value in values)
        return OutArray(name, "w:16", len(values), nulls, [validity, data], extension="arrow.uuid")
    if not (flat := _flat(values, all_are)):
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise ValueError(f"no Arrow type holds {names}; convert the values with the combiner's map()")
    return OutArray(name, flat[0], len(values), nulls, [validity, *flat[1:]])


def _fields(values: list[Any], depth: int) -> list[OutArray]:
    names = dict.fromkeys(chain.from_iterable(filter(None, values)))
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"a dict becomes a struct, whose field names are text, not {brief(name)}")
    return [array_of(name, [row.get(name) if row else None for row in values], depth + 1) for name in names]


def _parts(values: list[Any], depth: int) -> list[OutArray]:
    """Tuples of one length are a struct. Its fields have the tuples' names, or else their positions."""
    rows = [row for row in values if row is not None]
    if len(set(map(len, rows))) > 1:
        return []
    names = getattr(rows[0], "_fields", range(len(rows[0])))
    return [
        array_of(str(name), [row and row[at] for row in values], depth + 1) for at, name in enumerate(names)
    ]


def _flat(values: list[Any], all_are: Callable[..., bool]) -> tuple[str, *tuple[bytes, ...]] | None:
    """The format, and the buffers after the validity bits."""
    present = [value for value in values if value is not None]
    if all_are(bool):
        return "b", _bitmap(map(bool, values), len(values))
    if all_are(Integral) and int(min(present)) in INT64 and int(max(present)) in INT64:
        return "l", _packed("q", values, int)
    if all_are(Integral, Decimal):
        return _decimals(values)
    if all_are(Real):
        return "g", _packed("d", values, float)
    if (text := all_are(str)) or all_are(bytes, bytearray):
        items = [b"" if value is None else value.encode() if text else value for value in values]
        large, offsets = offsets_of(map(len, items))
        code = "u" if text else "z"
        return code.upper() if large else code, offsets, b"".join(items)
    if all_are(datetime):
        naive = {value.utcoffset() is None for value in present}
        if len(naive) > 1:
            raise ValueError("it has both naive and aware datetimes")
        code, epoch = ("tsu:", NAIVE_EPOCH) if True in naive else (f"tsu:{_shared_zone(present)}", EPOCH)
        return code, _packed("q", values, lambda moment: (moment - epoch) // MICROSECOND)
    if all_are(date) and not any(isinstance(value, datetime) for value in present):
        return "tdD", _packed("i", values, lambda day: day.toordinal() - EPOCH.toordinal())
    if all_are(time) and not any(value.tzinfo for value in present):
        return "ttu", _packed("q", values, lambda at: _micros(datetime.combine(EPOCH, at) - NAIVE_EPOCH))
    if all_are(timedelta):
        return "tDu", _packed("q", values, _micros)
    return None


def _micros(duration: timedelta) -> int:
    if duration // MICROSECOND not in INT64:
        raise ValueError(f"{duration} is too long for a duration")
    return duration // MICROSECOND


def _decimals(values: list[Any]) -> tuple[str, bytes]:
    """Also for integers past 64 bits, which stay exact this way."""
    numbers = [Decimal(0 if value is None else value) for value in values]
    if not all(number.is_finite() for number in numbers):
        raise ValueError("an Arrow decimal cannot be NaN or infinite")
    scale = max(0, -min(int(number.as_tuple().exponent) for number in numbers))
    whole_digits = max([0, *(number.adjusted() + 1 for number in numbers if number)])
    if whole_digits + scale > _DECIMAL256_DIGITS:
        raise ValueError(f"its numbers need more than the {_DECIMAL256_DIGITS} digits of an Arrow decimal")
    is_wide = whole_digits + scale > _DECIMAL128_DIGITS
    code = f"d:{_DECIMAL256_DIGITS},{scale},256" if is_wide else f"d:{_DECIMAL128_DIGITS},{scale}"
    ratios = (number.as_integer_ratio() for number in numbers)
    units = (numerator * 10**scale // denominator for numerator, denominator in ratios)
    return code, b"".join(unit.to_bytes(32 if is_wide else 16, "little", signed=True) for unit in units)

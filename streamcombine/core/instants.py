"""Conversions between timestamps as users give them and integer microseconds."""

import math
import numbers
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from streamcombine.core.time_text import UnknownFormError, parse_time

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NAIVE_EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
DAY = 86_400 * SECOND

# Two days inside datetime's own range, so that every zone can show them.
EARLIEST = (datetime(1, 1, 3) - NAIVE_EPOCH) // MICROSECOND
LATEST = (datetime(9999, 12, 29) - NAIVE_EPOCH) // MICROSECOND


def to_micros(stamp: Any, ticks_per_second: int = 1, zone: tzinfo | None = None) -> int:
    """The instant that `stamp` names. A naive one is in `zone`, or else UTC."""
    if type(stamp).__module__ == "numpy":
        stamp = (stamp.astype("datetime64[us]") if stamp.dtype.kind == "M" else stamp).item()
    if isinstance(stamp, str):
        stamp = _parse(stamp)
    if isinstance(stamp, date):
        micros = _since_epoch(stamp, zone)
        if not EARLIEST <= micros <= LATEST:
            raise ValueError(f"{stamp!r} is outside the years 1 to 9999")
        return micros
    if isinstance(stamp, bool) or not isinstance(stamp, numbers.Real | Decimal):
        raise TypeError(f"expected an epoch number, a datetime, a date or ISO 8601 text, not {stamp!r:.80}")
    if isinstance(stamp, int):
        scaled: float = stamp * SECOND // ticks_per_second
    else:
        # Nearest, not floor: 0.3 is stored a little below three tenths.
        scaled = float(stamp) * (SECOND / ticks_per_second) + 0.5
    if scaled != scaled:
        raise ValueError("a timestamp cannot be NaN")
    if not EARLIEST <= scaled <= LATEST:
        raise ValueError(
            f"{stamp!r:.80} is outside the years 1 to 9999; "
            'if it does not count seconds, pass timestamp_unit="ms", "us" or "ns"'
        )
    return math.floor(scaled)


def _parse(text: str) -> datetime:
    try:
        return parse_time(text)
    except UnknownFormError as error:
        raise ValueError(f"{error}; pass a function as timestamp= to convert it") from None


def _since_epoch(moment: date, zone: tzinfo | None) -> int:
    if moment != moment:
        raise ValueError("a timestamp cannot be NaT")
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=zone or UTC)
    return (moment - EPOCH) // MICROSECOND


def to_datetime(micros: int, zone: tzinfo | None = None) -> datetime:
    """The aware datetime of an instant, held within the range that datetime can show."""
    moment = EPOCH + timedelta(0, 0, min(max(micros, EARLIEST), LATEST))
    return moment if zone is None else moment.astimezone(zone)


def zone_offsets(zone: tzinfo) -> Callable[[int], tuple[int, int, int]]:
    """For a wall time, a span around it in which `zone` keeps one offset, and that offset."""
    return partial(_steady_offset, zone)


def _steady_offset(zone: tzinfo, wall_micros: int) -> tuple[int, int, int]:
    for length in (DAY, 900 * SECOND, SECOND):
        start = wall_micros // length * length
        first, last = (
            wall - _since_epoch(NAIVE_EPOCH + timedelta(0, 0, wall), zone)
            for wall in (start, start + length - 1)
        )
        if first == last:
            break
    return start, start + length, first

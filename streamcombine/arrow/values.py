"""The Python value of what Arrow stores. Each function raises ValueError if there is none."""

import re
import struct
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from uuid import UUID
from zoneinfo import ZoneInfo

from streamcombine.core.encoding import box
from streamcombine.core.instants import DAY, NAIVE_EPOCH
from streamcombine.core.spec import Tag
from streamcombine.wording import log

_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)?")


def duration(micros: int) -> timedelta:
    try:
        return timedelta(0, 0, micros)
    except OverflowError:
        raise ValueError(f"it is longer than {timedelta.max.days:,} days") from None


def time_of_day(micros: int) -> time:
    if not 0 <= micros < DAY:
        raise ValueError("it is not a time from 00:00:00 to 23:59:59")
    return (NAIVE_EPOCH + duration(micros)).time()


def interval(layout: str, nanos_per_tick: int, stored: bytes) -> timedelta:
    """`layout` unpacks months, days and ticks."""
    months, days, ticks = struct.unpack(layout, stored)
    if months:
        raise ValueError("it is an interval of months, which have no fixed length")
    micros, nanos = divmod(ticks * nanos_per_tick, 1000)
    if nanos:
        raise ValueError("it is an interval with nanoseconds, which a timedelta cannot hold")
    return duration(days * DAY + micros)


def integer(stored: bytes, signed: bool = True) -> int:
    return int.from_bytes(stored, "little", signed=signed)


def decimal(scale: int, stored: bytes) -> Decimal:
    # Text, because arithmetic would round to the context's precision.
    return Decimal(f"{integer(stored)}e{-scale}")


def uuid(stored: bytes) -> UUID:
    return UUID(bytes=stored)


@lru_cache
def _zone(name: str) -> tzinfo:
    if found := _OFFSET.fullmatch(name):
        sign, hours, minutes = found.groups("00")
        offset = timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
        return timezone(offset, f"{sign}{hours}:{minutes}")
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        log.warning(
            "a column's time zone, %r, is unknown here, so its times are given in UTC; "
            "if that name is right, install the tzdata package",
            name,
        )
        return UTC


def zoned(name: str, micros: int) -> datetime:
    instant: datetime = box(Tag.UTC, micros)
    try:
        moment = instant.astimezone(_zone(name))
    except OverflowError:  # within hours of the year 1 or 10000
        return instant
    # Python compares the times of one zone by their clocks, so it would merge the two passes through
    # an hour that is repeated; and it finds them unequal to all other times. A fixed offset has no such hour.
    if moment != instant:
        return instant.astimezone(timezone(moment.utcoffset() or timedelta(), moment.tzname() or name))
    return moment

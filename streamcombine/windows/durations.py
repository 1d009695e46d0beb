"""Durations as users write them, in microseconds."""

import math
import re
from datetime import timedelta
from fractions import Fraction
from typing import Any, TypeAlias

from streamcombine.core.instants import DAY, MICROSECOND, SECOND
from streamcombine.core.spec import END
from streamcombine.errors import OptionError

Duration: TypeAlias = float | timedelta | str

_UNITS = {"us": 1, "ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": DAY}
_TERM = r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?(us|ms|s|m|h|d) ?"
_CALENDAR = re.compile(r"([0-9]{1,4}) ?(w|mo)")
_LONGEST = 1000 * 366 * DAY


def calendar_units(duration: Any) -> tuple[int, str] | None:
    """The count and unit of text such as "2w" or "1mo"."""
    match = _CALENDAR.fullmatch(duration.strip()) if isinstance(duration, str) else None
    return (int(match[1]), match[2]) if match else None


def _parse(duration: Any) -> int | None:
    if isinstance(duration, timedelta):
        return duration // MICROSECOND
    if isinstance(duration, str) and (match := re.fullmatch(f"(-?)(?:{_TERM}){{1,6}}", duration.strip())):
        total = sum(Fraction(number) * _UNITS[unit] for number, unit in re.findall(_TERM, duration))
        return round(-total if match[1] else total)
    if isinstance(duration, bool) or not isinstance(duration, int | float) or not abs(duration) < math.inf:
        return None
    return round(Fraction(duration) * SECOND)


def micros(name: str, duration: Any, least: int = 1, endless: bool = False) -> int:
    """The option `name` in microseconds, at least `least`. With `endless`, `math.inf` gives END."""
    if endless and duration == math.inf:
        return END
    if calendar_units(duration):
        raise OptionError(
            f'{name}={duration!r}: weeks and months are only for Tumbling with tz=, such as tz="UTC"; '
            'elsewhere write days, such as "7d"'
        )
    parsed = _parse(duration)
    if parsed is None:
        raise OptionError(
            f'{name} must be seconds, a timedelta, or text such as "250ms", "5s", "1m", "1h" or "1d"; '
            f"not {duration!r:.80}"
        )
    if abs(parsed) > _LONGEST:
        hint = "; math.inf means no limit" if endless else ""
        raise OptionError(f"{name} must be at most 1,000 years{hint}")
    if parsed < least:
        wanted = "positive, at least a microsecond" if least else "zero or positive, not negative"
        raise OptionError(f'{name} must be {wanted}, such as "5s"; not {duration!r:.80}')
    return parsed

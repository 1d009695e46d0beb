"""The four kinds of window."""

import re
from datetime import tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from streamcombine.combiners.base import whole_number
from streamcombine.core.instants import DAY, SECOND
from streamcombine.core.spec import END, GridSpec
from streamcombine.errors import OptionError
from streamcombine.windows.calendar import FIRST_MONDAY, Calendar
from streamcombine.windows.durations import Duration, calendar_units, micros
from streamcombine.windows.rules import CountRule, GridRule, SessionRule, WindowRule
from streamcombine.wording import duration_text


def time_zone(tz: Any) -> tzinfo:
    if isinstance(tz, tzinfo):
        return tz
    try:
        return ZoneInfo(tz)
    except (KeyError, ValueError, TypeError, OSError):
        raise OptionError(
            f'tz must be a tzinfo or a zone name such as "America/New_York", not {tz!r:.80}'
        ) from None


class Windowing:
    """A kind of window. Its `repr`, made of `arguments`, is part of a checkpoint's identity.

    There a bare number is a length in seconds (see `as_written`), so any other argument is quoted.
    """

    def __init__(self, rule: WindowRule, *arguments: object) -> None:
        self._rule, self._arguments = rule, arguments

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._arguments))})"


def rule_of(window: Windowing | None) -> WindowRule:
    return WindowRule() if window is None else window._rule


def _seconds(length: int) -> str:
    return f"{length / 1e6:.6f}".rstrip("0").rstrip(".")


class Tumbling(Windowing):
    """Windows of one size, end to end.

    Args:
        size: Seconds, a timedelta, or text such as "5m". With `tz` it may also be weeks from Monday ("1w") or
            months ("1mo").
        offset: How far the windows are shifted from the epoch.
        tz: A tzinfo or a zone name such as "Europe/Oslo", whose wall clock the windows follow.

    Example:
        >>> clicks = [("ann", 0), ("ann", 20), ("ann", 70)]
        >>> window = stc.Tumbling("1m")
        >>> async with stc.stream(clicks, stc.Count(), key=0, timestamp=1, window=window) as run:
        ...     print([result.value async for result in run])
        [2, 1]
    """

    def __init__(self, size: Duration, offset: Duration = 0, tz: str | tzinfo | None = None) -> None:
        shift = micros("offset", offset, least=-END)
        units = calendar_units(size) if tz is not None else None
        if units is None:
            length, months, origin = micros("size", size), 0, 0
        elif units[1] == "w":
            length, months, origin = 7 * DAY * whole_number("size", units[0]), 0, FIRST_MONDAY
        else:
            length, months, origin = 31 * DAY * whole_number("size", units[0]), units[0], 0
        zone = None if tz is None else time_zone(tz)
        locate = Calendar(zone, length, months, origin + shift).locate if zone else None
        super().__init__(
            GridRule(GridSpec(length, length, shift, locate), zone),
            repr(f"{units[0]}{units[1]}") if units else _seconds(length),
            f"offset={_seconds(shift)}",
            *([f"tz={str(zone)!r}"] if zone else []),
        )


class Sliding(Windowing):
    """Windows that overlap. A record is combined once, however many windows hold it.

    Args:
        size: Seconds, a timedelta, or text such as "5m".
        every: The time from one window's start to the next, at most `size`.

    Example:
        >>> clicks = [("ann", 0), ("ann", 20), ("ann", 70)]
        >>> window = stc.Sliding("2m", every="1m")
        >>> async with stc.stream(clicks, stc.Count(), key=0, timestamp=1, window=window) as run:
        ...     print([result.value async for result in run])
        [2, 3, 1]
    """

    def __init__(self, size: Duration, every: Duration) -> None:
        grid = GridSpec(micros("size", size), micros("every", every))
        if grid.every > grid.size:
            raise OptionError(
                f"every={every!r} is longer than size={size!r}, so some records would be in no window; "
                "write Sliding(size, every) with every at most size"
            )
        super().__init__(GridRule(grid), _seconds(grid.size), _seconds(grid.every))


class Session(Windowing):
    """For each key, a window around each burst of records.

    Args:
        gap: Records less than this far apart share a session, which ends this long after its last record.
            Seconds, a timedelta, or text such as "5m".

    Example:
        >>> clicks = [("ann", 0), ("ann", 20), ("ann", 70)]
        >>> window = stc.Session("30s")
        >>> async with stc.stream(clicks, stc.Count(), key=0, timestamp=1, window=window) as run:
        ...     print([result.value async for result in run])
        [2, 1]
    """

    def __init__(self, gap: Duration) -> None:
        length = micros("gap", gap)
        super().__init__(SessionRule(length), _seconds(length))


class CountWindow(Windowing):
    """For each key, a window for every so many records, in order of arrival. It takes one source and worker.

    Args:
        n: How many records fill a window.
        timeout: Closes a window with fewer, this long on the clock after its first record. Default: never.

    Example:
        >>> async with stc.stream([("a", 1)] * 5, stc.Sum(), window=stc.CountWindow(2)) as run:
        ...     print([result.value async for result in run])
        [2, 2, 1]
    """

    def __init__(self, n: int, timeout: Duration | None = None) -> None:
        rule = CountRule(whole_number("n", n), END if timeout is None else micros("timeout", timeout))
        super().__init__(rule, n, *([] if timeout is None else [_seconds(rule.timeout)]))


def as_written(stored: str) -> str:
    """A stored `repr` for a message: "Tumbling(3600, offset=0)" becomes 'Tumbling("1h")'."""

    def duration(found: re.Match[str]) -> str:
        return found[1] or repr(duration_text(round(Decimal(found[0]) * SECOND)))

    stored = stored.replace(", offset=0,", ",").replace(", offset=0)", ")")
    return re.sub(r"('[^']*'|CountWindow\(\d+)|-?\d+(?:\.\d+)?", duration, stored).replace("'", '"')

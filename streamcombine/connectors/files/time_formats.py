"""Reading times in a strptime format, and mending what `strptime` refuses or silently ignores."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product
from typing import Any

from streamcombine.core.records import brief
from streamcombine.core.time_text import UnknownZoneError, in_zone, zone_named
from streamcombine.wording import log

ZONE_ADVICE = "pass a time_format= with that name written out in it, and the zone that it stands for as tz="

# The year that strptime assumes, and then the leap year before it, for 29 February. A later leap year
# would move the watermark past the rest of the file.
_ASSUMED_YEARS = (1900, 1896)
_TOKEN = re.compile(r"%.|\s+|.", re.DOTALL)
_WRITTEN_UTC = re.compile(r"(?<![A-Za-z])(Z|UTC|GMT)(?![A-Za-z+-])")
# Only exact enough to find the three named parts. strptime does the checking.
_SHAPES = {
    **dict.fromkeys(["%d", "%m", "%y", "%H", "%I", "%M", "%U", "%V", "%W"], r" ?\d\d?"),
    **dict.fromkeys(["%Y", "%G"], r"\d{4}"),
    **dict.fromkeys(["%a", "%A", "%b", "%B", "%p"], r"\D+?"),
    "%j": r"\d{1,3}",
    "%z": r"(?:Z|[+-][\d:.]+)",
    "%S": r"(?P<second>\d\d?)",
    "%f": r"(?P<fraction>\d+)",
    "%Z": r"(?P<zone>[A-Z][\w/+:-]*?|[+-][\d:]+)",
}
_SCANNED_PARTS = {
    f"%{letter}": part for part in ("Yy", "mb", "d", "HI", "p", "M", "S", "f", "z") for letter in part
}


def _shape_of(token: str) -> str:
    if token.isspace():
        return r"\s+"
    return _SHAPES.get(token, ".+?") if token.startswith("%") else re.escape(token)


class TimeFormat:
    def __init__(self, time_format: str) -> None:
        self._format = time_format
        self._tokens = tokens = _TOKEN.findall(time_format)
        self._has_year = not {"%Y", "%y", "%G", "%c", "%x"}.isdisjoint(tokens)
        self._says_utc = bool(_WRITTEN_UTC.search(re.sub("%.", " ", time_format)))
        self._shape = "(?i)" + "".join(map(_shape_of, tokens))

        # strptime ignores AM and PM beside %H.
        twelve_hour = ["".join("%I" if token == "%H" else token for token in tokens)] * ("%p" in tokens)
        formats = dict.fromkeys([*twelve_hour, time_format])
        years = [("", "")] if self._has_year else [(f"|{year}", "|%Y") for year in _ASSUMED_YEARS]
        self._attempts = [(year, each + directive) for each, (year, directive) in product(formats, years)]

    def as_scanned(self) -> dict[str, Any] | None:
        """The options of a CellRule, if a scanner reads this format as strptime does."""
        directives = [token for token in self._tokens if token.startswith("%")]
        parts = [_SCANNED_PARTS.get(directive) for directive in directives]
        is_plain = (
            self._has_year
            and None not in parts
            and len(set(parts)) == len(parts)
            and ("%I" in directives) == ("%p" in directives)
            and "%z" not in self._tokens[:-1]
            and self._format.isprintable()
            and datetime(2001, 5, 1, 13).strftime("%b %p") == "May PM"  # the names follow the locale
        )
        return {"time_format": self._format, "is_utc": self._says_utc} if is_plain else None

    def warn_of_gaps(self) -> None:
        if not self._has_year:
            log.warning(
                "time_format=%r has no year, so times are dated %d (29 February, %d) and different years "
                "fall in the same windows; to keep them apart, write the year in the file and add %%Y",
                self._format,
                *_ASSUMED_YEARS,
            )
        if "%I" in self._tokens and "%p" not in self._tokens:
            log.warning(
                "time_format=%r has %%I without %%p, so every time is read as before noon; "
                "add %%p for AM and PM, or use %%H for a 24-hour clock",
                self._format,
            )

    def parse(self, text: str) -> datetime:
        try:
            if "%Z" not in self._tokens:
                with suppress(ValueError):
                    return self._strptime(text)
            return self._parse_by_parts(text)
        except UnknownZoneError as error:
            raise ValueError(f"{brief(text)}: {error}; {ZONE_ADVICE}") from None
        except (ValueError, re.error):
            raise ValueError(f"{brief(text)} is not a time in time_format={self._format!r}") from None

    def _strptime(self, text: str) -> datetime:
        for year, time_format in self._attempts:
            with suppress(ValueError):
                moment = datetime.strptime(text + year, time_format)
                return moment.replace(tzinfo=UTC) if self._says_utc and not moment.tzinfo else moment
        raise ValueError(text)

    def _parse_by_parts(self, text: str) -> datetime:
        """Gives strptime stand-ins for a zone's name, a leap second and a long fraction."""
        match = re.fullmatch(self._shape, text)
        if not match:
            raise ValueError(text)
        parts = match.groupdict()
        is_leap = parts.get("second") == "60"
        stand_ins = {"zone": "UTC", "second": "59" if is_leap else parts.get("second")}
        for name in sorted(parts, key=match.start, reverse=True):
            stand_in = stand_ins.get(name) or parts[name][:6]
            text = text[: match.start(name)] + stand_in + text[match.end(name) :]
        moment = self._strptime(text)
        if is_leap:
            moment = moment.replace(microsecond=999_999)
        # An offset settles the instant, whatever name stands beside it.
        if "zone" not in parts or "%z" in self._tokens:
            return moment
        return in_zone(moment.replace(tzinfo=None), zone_named(parts["zone"]))


time_format_of = lru_cache(64)(TimeFormat)

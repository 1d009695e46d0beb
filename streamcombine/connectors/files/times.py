"""The times that people write in files. What could mean two things is refused."""

import re
from datetime import datetime, timedelta

from streamcombine.core.records import brief
from streamcombine.errors import OptionError

EPOCH, SPREADSHEET = "epoch", "spreadsheet"

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]+(\d\d?)(:.*))?")
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b")
DATE_LIKE = re.compile(r"\d{1,4}([-/.])\d\d?\1(\d{4}|\d\d?)(?![\d.,])|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)
_SPREADSHEET_DAYS_2000_TO_2050 = (36_526, 54_789)


def check_time_format(time_format: object) -> None:
    if time_format in (None, EPOCH, SPREADSHEET) or (isinstance(time_format, str) and "%" in time_format):
        return
    raise OptionError(
        f"time_format must be a strptime format such as '%d/%m/%Y %H:%M', {EPOCH!r} or {SPREADSHEET!r}, "
        f"not {time_format!r}"
    )


def to_time(text: str, time_format: str | None) -> datetime:
    if time_format not in (None, EPOCH, SPREADSHEET):
        try:
            return datetime.strptime(text, str(time_format))
        except (ValueError, re.error):
            raise ValueError(f"{brief(text)} is not a time in time_format={time_format!r}") from None
    iso = text.removesuffix(" UTC") + "Z" if text.endswith(" UTC") else text
    if match := _YEAR_FIRST.fullmatch(iso):
        year, month, day, hour, rest = match.groups()
        iso = f"{year}-{month:0>2}-{day:0>2}" + (f"T{hour:0>2}{rest}" if hour else "")
    try:
        return datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError(f"{brief(text)} {_why_not_a_time(text)}") from None


def _why_not_a_time(text: str) -> str:
    match = _YEAR_LAST.match(text)
    if not match:
        return "is not a time such as '2024-03-01 10:00'; for another form pass time_format="
    year = "%Y" if len(match[2]) == 4 else "%y"
    clock = ("", " %H:%M", " %H:%M:%S")[min(2, text.count(":"))]
    day_first, month_first = (match[1].join([*order, year]) + clock for order in (("%d", "%m"), ("%m", "%d")))
    return (
        "is in a form that may have the day or the month first; "
        f"pass time_format={day_first!r} or time_format={month_first!r}"
    )


def from_spreadsheet(days: float) -> datetime:
    # A spreadsheet keeps a time only to about a millisecond, and 10:00 may be stored just below it.
    return _SPREADSHEET_DAY_ZERO + timedelta(milliseconds=round(days * 86_400_000))


def doubt_about_epoch(cells: list[str]) -> str | None:
    """Says why these numbers may not count from 1970, if they all look like dates of another kind."""
    if not cells:
        return None
    low, high = _SPREADSHEET_DAYS_2000_TO_2050
    if all(map(_COMPACT_DATE.fullmatch, cells)):
        kind, time_format = "a date without separators", "%Y%m%d" if len(cells[0]) == 8 else "%Y%m%d%H%M%S"
    elif all(re.fullmatch(r"\d{5}([.,]\d+)?", cell) and low <= int(cell[:5]) < high for cell in cells):
        kind, time_format = "a spreadsheet's day number", SPREADSHEET
    else:
        return None
    return (
        f"{cells[0]} may be {kind} or an epoch number; "
        f"pass time_format={time_format!r} or time_format={EPOCH!r}"
    )

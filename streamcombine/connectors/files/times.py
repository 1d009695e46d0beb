"""The times that people write in files. What could mean two things is refused."""

import re
from datetime import datetime, timedelta
from typing import Any

from streamcombine.connectors.files.time_formats import ZONE_ADVICE, time_format_of
from streamcombine.core.records import brief
from streamcombine.core.scan import CellForm
from streamcombine.core.time_text import UnknownFormError, UnknownZoneError, parse_time
from streamcombine.errors import OptionError

EPOCH, SPREADSHEET = "epoch", "spreadsheet"

_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)(?!\d)")
_CLOCK_PARTS = (
    (r"\d\d?:\d\d", "%H:%M"),
    (r"(?<=%M):\d\d", ":%S"),
    (r"(?<=%S[.,])\d+", "%f"),
    (r"(?i)[AP]M\b", "%p"),
    (r"[+-]\d\d:?\d\d", "%z"),
    (r"(Z|UTC|GMT)\b", "%Z"),
)
DATE_LIKE = re.compile(r"\d{1,4}([-/.])\d\d?\1(\d{4}|\d\d?)(?![\d.,])|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)
_SPREADSHEET_DAYS_2000_TO_2050 = (36_526, 54_789)


def check_time_format(time_format: object) -> None:
    if time_format in (None, EPOCH, SPREADSHEET):
        return
    if not isinstance(time_format, str) or "%" not in time_format:
        raise OptionError(
            f"time_format must be a strptime format such as '%d/%m/%Y %H:%M', {EPOCH!r} or {SPREADSHEET!r}, "
            f"not {time_format!r}"
        )
    time_format_of(time_format).warn_of_gaps()


def to_time(text: str, time_format: str | None) -> datetime:
    if time_format not in (None, EPOCH, SPREADSHEET):
        return time_format_of(str(time_format)).parse(text)
    try:
        return parse_time(text)
    except UnknownZoneError as error:
        raise ValueError(f"{error}; {ZONE_ADVICE}") from None
    except UnknownFormError as error:
        raise ValueError(_either_order(text) or f"{error}; for another form pass time_format=") from None


def scanned_as(time_format: str | None, unformatted: CellForm) -> dict[str, Any]:
    """The options of a CellRule for times in this format."""
    if time_format is None or time_format == EPOCH:
        return {"form": unformatted if time_format is None else CellForm.NUMBER}
    options = None if time_format == SPREADSHEET else time_format_of(time_format).as_scanned()
    return {"form": CellForm.OTHER} if options is None else {"form": CellForm.FORMATTED, **options}


def _either_order(text: str) -> str | None:
    """The message for a date that does not begin with a four-digit year, with formats that would read it."""
    match = _YEAR_LAST.match(text)
    if not match:
        return None
    clock = text[match.end() :]
    for shape, directives in _CLOCK_PARTS:
        clock = re.sub(shape, directives, clock, count=1)
    clock = clock.replace("%H", "%I") if "%p" in clock else clock
    year = "%Y" if len(match[2]) == 4 else "%y"
    orders = [("%d", "%m", year), ("%m", "%d", year)]
    if year == "%y" and text[:2].isdigit():
        orders.append((year, "%m", "%d"))
    choices = " or ".join(f"time_format={match[1].join(order) + clock!r}" for order in orders)
    return f"{brief(text)} is in a form that may have the day or the month first; pass {choices}"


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

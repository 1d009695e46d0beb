"""The one parser of times written as text, for Python records, Arrow columns and files alike.

It reads ISO 8601, RFC 3339 and RFC 9557, and looser forms that have the year first. `datetime.fromisoformat`
is trusted only with PLAIN text: it takes the fraction in `10:30.5` for one of a second, for example.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

# read_plain_time in native/timestamps.pxi accepts the same shapes.
PLAIN = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d([.,]\d+)?)?)?( ?(Z|[+-]\d\d(:?[0-5]\d)?))?)?", re.ASCII
)
# Eight digits are a date, as in 20240301. Other digits are meant as an epoch number.
EPOCH_NUMBER = re.compile(r"(?!\d{8}\Z)-?\d+(\.\d*)?")

_OFFSET = r"[+-]\d\d?(?::?[0-5]\d(?::?[0-5]\d(?:\.\d+)?)?)?"
_TIME = re.compile(
    rf"""
    (?P<year>\d{{4}})
    (?: [-/.] (?P<month>\d\d?) [-/.] (?P<day>\d\d?)
      | (?P<basic_month>\d\d) (?P<basic_day>\d\d)
      | -? W (?P<week>\d\d) (?: -? (?P<weekday>\d) )?
      | -? (?P<ordinal>\d{{3}})
      | - (?P<whole_month>\d\d) \Z
    ) (?!\d)
    (?: (?!\+\d\d:\d\d\Z)  # 2024-03-01+02:00 is a date and its offset
        (?P<separator>[T ]+|,\ |\D)
        (?P<hour>\d\d|\d(?=:))
        (?: (?P<colon>:?) (?P<minute>\d\d) (?: (?P=colon) (?P<second>\d\d) )? )?
        (?: (?(second)[.,:]?|[.,]) (?P<fraction>\d*) )?
        (?: \s* (?P<half>[AP]M) \b )?
    )?
    (?: \s* (?:UTC|GMT)? (?P<offset>{_OFFSET}) )?
    (?: \s* (?P<zone>[A-Z][\w/+-]*) )?
    (?P<suffixes> (?: \[ [^][]+ \] )* )
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_NAMED_OFFSET = re.compile(rf"(?:UTC|GMT)?({_OFFSET})", re.ASCII | re.IGNORECASE)
_UTC_NAMES = ("UTC", "GMT", "UT", "Z")
_LAST_MICROSECOND = timedelta(seconds=59, microseconds=999_999)


class UnknownFormError(ValueError):
    """The text is in no form that this module reads. The caller adds the advice that suits its source."""


class UnknownZoneError(UnknownFormError):
    """The text names a zone whose offset cannot be known."""


def parse_time(text: str) -> datetime:
    """The time that `text` names: naive, or with a fixed offset."""
    if PLAIN.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    tidy = text.strip().replace("\N{MINUS SIGN}", "-")
    parts = None if EPOCH_NUMBER.fullmatch(tidy) else _TIME.fullmatch(tidy)
    if parts is None or _may_be_dotted_clock(parts):
        raise UnknownFormError(f"{text!r:.80} is not a time such as '2024-03-01T10:00:00Z'")
    try:
        return _with_zone(_midnight(parts) + _time_of_day(parts), parts)
    except UnknownZoneError as error:
        raise UnknownZoneError(f"{text!r:.80}: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{text!r:.80} is not a time: {error}") from None


def zone_named(name: str) -> tzinfo:
    """UTC, an offset or an IANA zone. The answer never depends on the machine's own zone."""
    if name.upper() in _UTC_NAMES:
        return UTC
    if offset := _NAMED_OFFSET.fullmatch(name):
        return _fixed_zone(offset[1])
    # The IANA database also has a few abbreviations, such as EST, which mean other offsets elsewhere.
    if "/" in name:
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
    raise UnknownZoneError(
        f"the offset of the zone {name!r:.80} cannot be known, "
        "as it is not UTC, GMT or a full name such as 'America/New_York'"
    )


def in_zone(wall: datetime, zone: tzinfo) -> datetime:
    """`wall` with the offset that `zone` has then, so that it compares as an instant does."""
    return wall.replace(tzinfo=timezone(zone.utcoffset(wall) or timedelta()))


def _may_be_dotted_clock(parts: re.Match[str]) -> bool:
    """Outside ISO 8601, which has a T, 10.30 is more often half past ten than 10.3 hours."""
    return bool(parts["fraction"]) and not parts["minute"] and parts["separator"].upper() != "T"


def _midnight(parts: re.Match[str]) -> datetime:
    year = int(parts["year"])
    if parts["week"]:
        return datetime.fromisocalendar(year, int(parts["week"]), int(parts["weekday"] or 1))
    if parts["ordinal"]:
        day = datetime.fromordinal(date(year, 1, 1).toordinal() + int(parts["ordinal"]) - 1)
        if day.year != year:
            raise ValueError(f"{year} has no day {parts['ordinal']}")
        return day
    month = parts["month"] or parts["basic_month"] or parts["whole_month"]
    return datetime(year, int(month), int(parts["day"] or parts["basic_day"] or 1))


def _time_of_day(parts: re.Match[str]) -> timedelta:
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    unit_seconds = 1 if parts["second"] else 60 if parts["minute"] else 3600
    fraction = _fraction(parts["fraction"] or "", unit_seconds)
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(f"an hour with {parts['half']} must be from 1 to 12")
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    if minute > 59 or second > 60 or (hour, minute, second, fraction) > (24, 0, 0, timedelta()):
        raise ValueError("the hour, minute or second is out of range")
    # A leap second has no instant of its own, and must not move into the next minute's window.
    rest = _LAST_MICROSECOND if second == 60 else timedelta(seconds=second) + fraction
    return timedelta(hours=hour, minutes=minute) + rest


def _fraction(digits: str, unit_seconds: int) -> timedelta:
    """Rounded down, so that a time never moves into a later window."""
    return timedelta(microseconds=int(digits[:18].ljust(18, "0")) * unit_seconds // 10**12)


def _fixed_zone(offset: str) -> tzinfo:
    clock, _, fraction = offset[1:].replace(":", "").partition(".")
    clock = ("0" * (len(clock) % 2) + clock).ljust(6, "0")
    size = timedelta(hours=int(clock[:2]), minutes=int(clock[2:4]), seconds=int(clock[4:]))
    if size.days:
        raise ValueError(f"the offset {offset} is a day or more")
    size += _fraction(fraction, 1)
    return timezone(-size if offset[0] == "-" else size)


def _with_zone(wall: datetime, parts: re.Match[str]) -> datetime:
    """An offset settles the instant, whatever name follows it."""
    stated = parts["offset"] or parts["zone"]
    moment = in_zone(wall, zone_named(stated)) if stated else wall
    # In RFC 9557, a suffix that begins with "!" may not be ignored.
    for mark, suffix in re.findall(r"\[(!?)([^]]+)\]", parts["suffixes"]):
        if "=" in suffix:
            if mark and suffix not in ("u-ca=iso8601", "u-ca=gregory"):
                raise ValueError(f"the suffix [!{suffix}] is not supported")
        elif moment.tzinfo is None:
            moment = in_zone(wall, zone_named(suffix))
        elif mark and parts["offset"] not in (None, "-00:00"):
            local = moment.astimezone(zone_named(suffix))
            if local.utcoffset() != moment.utcoffset():
                raise ValueError(f"{suffix} has another offset at that time")
    return moment

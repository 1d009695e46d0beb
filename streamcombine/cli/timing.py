"""From the flags about time to a window and durations."""

from streamcombine.errors import OptionError
from streamcombine.windows.durations import Duration, calendar_units
from streamcombine.windows.kinds import Session, Sliding, Tumbling, Windowing


def duration(text: str) -> Duration:
    """A bare number is seconds."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def optional_duration(text: str | None) -> Duration | None:
    return None if text is None else duration(text)


def window_of(size: str | None, every: str | None, gap: str | None, zone: str | None) -> Windowing | None:
    if gap is not None and size is not None:
        raise OptionError("--window and --session are two kinds of window; pass one")
    if every is not None and size is None:
        raise OptionError("--every slides a window, so it needs --window, as in --window 1h --every 5m")
    if zone is not None and (size is None or every is not None):
        raise OptionError("--tz aligns --window to a zone's calendar; it cannot go with --every or --session")
    if size is None:
        return None if gap is None else Session(duration(gap))
    if every is not None:
        return Sliding(duration(size), duration(every))
    return Tumbling(duration(size), tz=zone or ("UTC" if calendar_units(size) else None))

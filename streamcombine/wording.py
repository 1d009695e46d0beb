"""The library's logger, and pieces of messages that several of its parts need."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

log = logging.getLogger("streamcombine")

_UNITS = {"d": 86_400_000_000, "h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000, "ms": 1000, "us": 1}


def near_names(name: str, names: Iterable[object]) -> str:
    """A clause, to end a message with, that suggests what a misspelt name stands for; or nothing."""
    by_folded = {other.casefold(): other for other in names if isinstance(other, str)}
    near = get_close_matches(name.casefold(), by_folded)
    return f"; did you mean {' or '.join(repr(by_folded[folded]) for folded in near)}?" if near else ""


def duration_text(micros: int) -> str:
    """As people write it, such as 1h30m."""
    text, left = "", abs(micros)
    for unit, length in _UNITS.items():
        count, left = divmod(left, length)
        text += f"{count}{unit}" if count else ""
    return f"-{text}" if micros < 0 else text or "0s"

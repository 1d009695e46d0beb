"""Checks of the options that several connectors take."""

from collections.abc import Iterable
from typing import Any

from streamcombine.errors import OptionError


def one_or_many(given: Any) -> tuple[Any, ...]:
    """The members of a collection, or else the one value that was given."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else (given,)


def checked_texts(option: str, given: Iterable[str], meaning: str) -> tuple[str, ...]:
    texts = one_or_many(given)
    if not all(isinstance(text, str) for text in texts):
        raise OptionError(f"{option} must be {meaning}, not {given!r}")
    return texts


def check_bool(option: str, given: bool) -> None:
    if not isinstance(given, bool):
        raise OptionError(f"{option} must be True or False, not {given!r:.80}")

"""Checks of the options that several connectors take."""

import inspect
from collections.abc import Iterable, Mapping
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


def checked_config(config: Mapping[str, Any] | None, reserved: Mapping[str, str]) -> dict[str, Any]:
    """`reserved` gives the reason for each setting that the user cannot choose."""
    if not isinstance(config, Mapping | None):
        raise OptionError(f"config must be a dict of the client's settings, not a {type(config).__name__}")
    for setting, reason in reserved.items():
        if config and setting in config:
            raise OptionError(f"config cannot set {setting}: {reason}")
    for setting, value in (config or {}).items():
        refuse_async(f"{setting} in config=", value)
    return dict(config or {})


def refuse_async(name: str, function: Any) -> None:
    calls = [function, type(function).__call__] if callable(function) else []
    if any(inspect.iscoroutinefunction(call) or inspect.isasyncgenfunction(call) for call in calls):
        raise OptionError(
            f"{name} must be a plain function, not `async def`; it runs on a thread, where it may block"
        )


def without_secrets(text: str, settings: Mapping[str, Any]) -> str:
    """A client's message, which may quote its settings, with passwords masked."""
    for name, value in settings.items():
        if value and isinstance(value, str) and any(word in name for word in ("password", "secret")):
            text = text.replace(value, "***")
    return text

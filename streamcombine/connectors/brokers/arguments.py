"""The arguments that the Kafka and Redis connectors share."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

from streamcombine.connectors.options import one_or_many
from streamcombine.errors import OptionError

Start: TypeAlias = Literal["earliest", "latest"]

# A reader with nothing to give comes back this often, so that it can be stopped.
WAIT_SECONDS = 0.1


def checked_names(option: str, names: str | Iterable[str]) -> tuple[str, ...]:
    listed = one_or_many(names)
    if not listed or not all(isinstance(name, str) and name.strip() for name in listed):
        raise OptionError(f"{option} must be a name or a list of names, not {names!r:.80}")
    return tuple(dict.fromkeys(listed))


def check_reading(start: Start, decode: Callable[..., Any] | None) -> None:
    if start not in ("earliest", "latest"):
        raise OptionError(f'start must be "earliest" or "latest", not {start!r:.80}')
    if decode is not None and not callable(decode):
        raise OptionError(f"decode must be a function, not {decode!r:.80}")
    _refuse_async("decode", decode)


def checked_config(config: Mapping[str, Any] | None, reserved: Mapping[str, str]) -> dict[str, Any]:
    """`reserved` gives the reason for each setting that the user cannot choose."""
    if not isinstance(config, Mapping | None):
        raise OptionError(f"config must be a dict of the client's settings, not a {type(config).__name__}")
    for setting, reason in reserved.items():
        if config and setting in config:
            raise OptionError(f"config cannot set {setting}: {reason}")
    for setting, value in (config or {}).items():
        _refuse_async(f"{setting} in config=", value)
    return dict(config or {})


def _refuse_async(name: str, function: Any) -> None:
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

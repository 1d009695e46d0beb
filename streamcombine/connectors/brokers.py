"""What the Kafka and Redis sources share: their arguments, and the decoding of messages."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

from streamcombine.errors import OptionError
from streamcombine.model.protocols import Malformed

Start: TypeAlias = Literal["earliest", "latest"]

# A reader with nothing to give comes back this often, so that it can be stopped.
WAIT_SECONDS = 0.1


def checked_names(option: str, names: str | Iterable[str]) -> tuple[str, ...]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed or not all(isinstance(name, str) and name.strip() for name in listed):
        raise OptionError(f"{option} must be a name or a list of names, not {names!r:.80}")
    return tuple(dict.fromkeys(listed))


def check_reading(start: Start, decode: Callable[..., Any] | None) -> None:
    if start not in ("earliest", "latest"):
        raise OptionError(f'start must be "earliest" or "latest", not {start!r:.80}')
    if decode is not None and not callable(decode):
        raise OptionError(f"decode must be a function, not {decode!r:.80}")


def checked_config(config: Mapping[str, Any] | None, reserved: Mapping[str, str]) -> dict[str, Any]:
    """`reserved` gives the reason for each setting that the user cannot choose."""
    if not isinstance(config, Mapping | None):
        raise OptionError(f"config must be a dict of the client's settings, not a {type(config).__name__}")
    for setting, reason in reserved.items():
        if config and setting in config:
            raise OptionError(f"config cannot set {setting}: {reason}")
    return dict(config or {})


def decoded(messages: Iterable[Any], decode: Callable[[Any], Any], raw: Callable[[Any], Any]) -> list[Any]:
    """One record for each message. `raw` gives what `on_error` sees of one that does not decode."""
    records = []
    for message in messages:
        try:
            records.append(decode(message))
        except Exception as error:
            records.append(Malformed(raw(message), error))
    return records

"""The arguments that the Kafka and Redis connectors share."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from streamcombine.connectors.options import one_or_many, refuse_async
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
    refuse_async("decode", decode)

"""What a run's functions and expressions look up in a record, for the built-in readers."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

from streamcombine.wording import near_names

USES = SUMS, KEYS, ORDER = "sums", "keys", "order"
_ALIAS = re.compile(rf"(.*) \(for (?:{'|'.join(USES)})\)", re.DOTALL)


class PathUse(NamedTuple):
    path: tuple[str | int, ...]
    is_used: bool  # its value is computed with or kept; a timestamp or a count does not use it
    containers: int  # those of core/scan.py that may stand there without the record going to Python


class Lookups(NamedTuple):
    """A record may lack any of these fields."""

    reached: tuple[str, ...] | None = None  # all that the run may look at; None if that is not known
    expected: tuple[str, ...] = ()  # names and dotted paths that give None where they lead nowhere
    # Fields of text that expressions need as numbers. A reader adds each again, under its `number_copy`
    # name, so that its other uses keep the text. Text that is no number stays text there too.
    numbers: tuple[str, ...] = ()
    paths: tuple[PathUse, ...] | None = None  # all that the run's program reaches, if columns can serve it
    takes_scans: bool = False  # whether a batch's records may be a `Scanned`
    sets_aside: bool = False  # bad rows go to a callback
    has_where_function: bool = False  # it may leave out all the records that lack a field
    crew: Any = None  # the run's threads


def number_copy(name: str) -> str:
    return f"{name} (as a number)"


def alias(name: str, use: str) -> str:
    """A second name for a field of text, under which a reader decodes it for one of USES."""
    return f"{name} (for {use})"


def unaliased(name: str) -> str:
    found = _ALIAS.fullmatch(name)
    return found[1] if found else name


def without_copies(names: Collection[str], record: Any) -> Any:
    """The record as a user sees it. A field that was decoded only as a copy has its own name again."""
    if not isinstance(record, dict):
        return record
    shown = dict(record)
    for name in names:
        for copy in _copies_of(name):
            if copy in shown:
                shown.setdefault(name, shown.pop(copy))
    return shown


@lru_cache(1024)
def _copies_of(name: str) -> tuple[str, ...]:
    return number_copy(name), *(alias(name, use) for use in USES)


def root_of(name: str, present: Collection[str]) -> str:
    """The field that a name leads into: the one of that very name, or else the first of its dotted path."""
    return name if name in present else name.partition(".")[0]


def absence_warnings(expected: Collection[str], present: Collection[str]) -> dict[str, str]:
    """For each name that leads into none of the fields that are present, what to tell the user."""
    return {
        name: f"there is no field {name!r}, so it is read as None{near_names(name, list(present))}"
        for name in expected
        if root_of(name, present) not in present
    }

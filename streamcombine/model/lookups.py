"""What a run's functions and expressions look up in a record, for the built-in readers."""

from collections.abc import Collection
from typing import Any, NamedTuple

from streamcombine.wording import near_names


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


def without_copies(numbers: Collection[str], record: Any) -> Any:
    """The record as a user sees it. A field that was decoded only as a number has its own name again."""
    if not isinstance(record, dict):
        return record
    shown = dict(record)
    for name in numbers:
        if number_copy(name) in shown:
            shown.setdefault(name, shown.pop(number_copy(name)))
    return shown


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

"""Matching the names that a run asks for with the columns of a file."""

import difflib
import unicodedata
from collections.abc import Sequence

from streamcombine.connectors.files.inputs import label
from streamcombine.errors import ConnectorError

_MOST_LISTED = 100


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", "".join(name.split()).casefold())


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(f"{name!r:.80}" for name in names[:_MOST_LISTED]) + more


def near_names(name: str, choices: Sequence[str]) -> str:
    """Gives "did you mean 'x'? ", or nothing if no choice is close."""
    by_folded = {folded(choice): choice for choice in choices}
    near = [repr(by_folded[match]) for match in difflib.get_close_matches(folded(name), by_folded)]
    return f"did you mean {' or '.join(near)}? " if near else ""


def find_column(name: str, columns: Sequence[str], path: str) -> int:
    """An exact match wins. Otherwise spaces and case are ignored."""
    found = [at for at, column in enumerate(columns) if column == name] or [
        at for at, column in enumerate(columns) if folded(column) == folded(name)
    ]
    if len(found) > 1:
        places = " and ".join(str(at + 1) for at in found[:2])
        raise ConnectorError(f"{label(path)}: columns {places} are both named {name!r}; rename one")
    if not found:
        present = [column for column in columns if column]
        near = near_names(name, present)
        raise ConnectorError(f"{label(path)} has no column {name!r}; {near}its columns are {listed(present)}")
    return found[0]

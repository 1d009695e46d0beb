"""Matching the names that a run asks for with the columns of a file."""

import unicodedata
from collections.abc import Sequence

from streamcombine.connectors.files.inputs import label
from streamcombine.connectors.warn_once import listed
from streamcombine.errors import ConnectorError
from streamcombine.wording import near_names

_MOST_LISTED = 100


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", "".join(name.split()).casefold())


def listed_names(names: Sequence[str]) -> str:
    return listed([f"{name!r:.80}" for name in names], _MOST_LISTED)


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
        known = listed_names(present) + near_names(name, present)
        raise ConnectorError(f"{label(path)} has no column {name!r}; its columns are {known}")
    return found[0]

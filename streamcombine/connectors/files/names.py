"""Matching the names that a run asks for with the columns of a file."""

import unicodedata
from collections.abc import Iterable, Sequence

from streamcombine.connectors.files.inputs import label
from streamcombine.connectors.warn_once import listed
from streamcombine.errors import ConnectorError
from streamcombine.wording import near_names

_MOST_LISTED = 100


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", "".join(name.split()).casefold())


def listed_names(names: Sequence[str]) -> str:
    return listed([f"{name!r:.80}" for name in names], _MOST_LISTED)


def _matches(name: str, columns: Sequence[str]) -> list[int]:
    """An exact match wins. Otherwise spaces and case are ignored."""
    return [at for at, column in enumerate(columns) if column == name] or [
        at for at, column in enumerate(columns) if folded(column) == folded(name)
    ]


def optional_columns(names: Iterable[str], columns: Sequence[str], path: str) -> dict[str, int]:
    """The places of the columns that these names, or the first steps of these paths, stand for, if any."""
    places = {}
    for name in names:
        root = name if _matches(name, columns) else name.partition(".")[0]
        if _matches(root, columns):
            places[root] = find_column(root, columns, path)
    return places


def find_column(name: str, columns: Sequence[str], path: str) -> int:
    found = _matches(name, columns)
    if len(found) > 1:
        places = " and ".join(str(at + 1) for at in found[:2])
        raise ConnectorError(f"{label(path)}: columns {places} are both named {name!r}; rename one")
    if not found:
        present = [column for column in columns if column]
        known = listed_names(present) + near_names(name, present)
        raise ConnectorError(f"{label(path)} has no column {name!r}; its columns are {known}")
    return found[0]

"""Matching the names that a run asks for with the columns of a file."""

import unicodedata
from collections.abc import Iterable, Sequence

from streamcombine.connectors.files.stored import label
from streamcombine.connectors.warn_once import listed
from streamcombine.errors import ConnectorError
from streamcombine.model.lookups import unaliased
from streamcombine.model.protocols import Needs
from streamcombine.wording import near_names

_MOST_LISTED = 100


def named_fields(needs: Needs) -> list[str]:
    """Every field that the run names, whether or not it also takes whole records."""
    timestamp = () if needs.timestamp is None else (needs.timestamp,)
    names = [*needs.keys, *(needs.fields or ()), *needs.numbers, *needs.ordered, *timestamp]
    return list(dict.fromkeys(names))


def named_columns(needs: Needs) -> list[str]:
    """Those, and the fields that combiners take as they are. `where=` adds none."""
    return list(dict.fromkeys([*named_fields(needs), *needs.verbatim, *needs.counted]))


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", "".join(name.split()).casefold())


def listed_names(names: Sequence[str]) -> str:
    return listed([f"{name!r:.80}" for name in names], _MOST_LISTED)


def _matches(name: str, columns: Sequence[str]) -> list[int]:
    """An exact match wins. Otherwise spaces and case are ignored."""
    if name not in columns:
        name = unaliased(name)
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
    found, name = _matches(name, columns), unaliased(name)
    if len(found) > 1:
        places = " and ".join(str(at + 1) for at in found[:2])
        raise ConnectorError(f"{label(path)}: columns {places} are both named {name!r}; rename one")
    if not found:
        present = [column for column in columns if column]
        known = listed_names(present) + near_names(name, present)
        raise ConnectorError(f"{label(path)} has no column {name!r}; its columns are {known}")
    return found[0]

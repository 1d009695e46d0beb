"""Columns of results that are lists or records, held as flat columns until objects are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, repeat
from typing import Any, TypeGuard, TypeVar

from streamcombine import core
from streamcombine.core.interface import Finished, Ints

T = TypeVar("T")


@dataclass(frozen=True)
class Lists:
    """Row `n` is a `container` of the next `sizes[n]` items."""

    sizes: Ints
    items: Finished
    container: type = list

    def __len__(self) -> int:
        return len(self.sizes)

    def tolist(self) -> list[Any]:
        ends = list(accumulate(self.sizes, initial=0))
        lists = map(self.items.tolist().__getitem__, map(slice, ends, ends[1:]))
        return list(lists if self.container is list else map(self.container, lists))


@dataclass(frozen=True)
class Structs:
    """Each row is a dict with these `names`; or, without them, a tuple."""

    columns: Sequence[Finished]
    names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def tolist(self) -> list[Any]:
        rows = zip(*(column.tolist() for column in self.columns), strict=True)
        return list(rows if self.names is None else map(dict, map(zip, repeat(self.names), rows)))


def _all_are(parts: Sequence[Any], kind: type[T]) -> TypeGuard[Sequence[T]]:
    return bool(parts) and all(isinstance(part, kind) for part in parts)


def joined(parts: Sequence[Finished]) -> Finished:
    """The results of one combiner for several pieces, one after another."""
    if len(parts) == 1:
        return parts[0]
    if _all_are(parts, Lists):
        sizes = core.backend.Ints.joined(part.sizes for part in parts)
        return Lists(sizes, joined([part.items for part in parts]), parts[0].container)
    if _all_are(parts, Structs):
        columns = zip(*(part.columns for part in parts), strict=True)
        return Structs(list(map(joined, columns)), parts[0].names)
    if _all_are(parts, core.backend.Values):
        return core.backend.Values.joined(parts)
    return core.backend.Values.of(chain.from_iterable(part.tolist() for part in parts))

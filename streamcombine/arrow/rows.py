"""The rows of a table that cannot be plain dicts or tuples."""

from collections import UserDict
from collections.abc import Iterable, Iterator
from typing import Any, Self


class Unreadable(ValueError):
    """Stands for a cell that Python cannot hold, and says why."""

    def __repr__(self) -> str:
        return "<unreadable>"


def _checked(cell: Any) -> Any:
    if type(cell) is Unreadable:
        raise ValueError(str(cell))
    return cell


class NamedRow(tuple[Any, ...]):
    """A record for a plan that picks some columns by name and others by index."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, names: tuple[str, ...], cells: Iterable[Any]) -> Self:
        row = cls(cells)
        row.names = names
        return row

    def keys(self) -> tuple[str, ...]:
        return self.names

    def __getitem__(self, field: Any) -> Any:
        if isinstance(field, str) and field not in self.names:
            raise KeyError(field)
        return super().__getitem__(self.names.index(field) if isinstance(field, str) else field)


class _GuardedRow(NamedRow):
    def __getitem__(self, field: Any) -> Any:
        found = super().__getitem__(field)
        return tuple(map(_checked, found)) if isinstance(field, slice) else _checked(found)

    def __iter__(self) -> Iterator[Any]:
        return map(_checked, super().__iter__())


class _GuardedDict(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _checked(self.data[name])


def guarded(names: tuple[str, ...], row: Any) -> Any:
    """A row that raises only when one of its Unreadable cells is read."""
    return _GuardedDict(row) if type(row) is dict else _GuardedRow.of(names, row)


def plain(record: Any) -> Any:
    """The record as a callback gets it: a guarded row has None for each Unreadable cell."""
    if type(record) is _GuardedDict:
        return dict(zip(record.data, _blanked(record.data.values()), strict=True))
    if type(record) is _GuardedRow:
        return NamedRow.of(record.names, _blanked(tuple.__iter__(record)))
    return record


def _blanked(cells: Iterable[Any]) -> list[Any]:
    return [None if type(cell) is Unreadable else cell for cell in cells]

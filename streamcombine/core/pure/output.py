"""Building results in bulk."""

from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from itertools import repeat
from typing import Any, TypeVar

from streamcombine.core.instants import to_datetime
from streamcombine.core.pure.columns import Ints

T = TypeVar("T", bound=tuple[Any, ...])


def datetimes(times: Ints, zone: tzinfo | None) -> list[datetime]:
    return [to_datetime(time, zone) for time in times]


def tuples(kind: type[T], *columns: list[Any]) -> Iterator[T]:
    """Named tuples of `kind`, one from each row of the columns. `length_hint` says how many are left."""
    rows: Iterable[tuple[Any, ...]] = zip(*columns, strict=True)
    return iter(list(map(tuple.__new__, repeat(kind), rows)))


def arrow_stream(root: Any) -> object:
    """A capsule with an Arrow C stream of the one struct array `root`."""
    from streamcombine.core.pure.arrow_export import stream_capsule  # ctypes is slow to import

    return stream_capsule(root)

"""Refusing to copy an object that its copy would not equal, which would split a key or a distinct value."""

from collections.abc import Iterable, Iterator
from itertools import chain
from types import NoneType
from typing import Any

from streamcombine.errors import SerializationError
from streamcombine.model.protocols import Serializer

_PLAIN = {NoneType, bool, int, float, complex, str, bytes}


def _samples(objects: list[Any]) -> Iterator[Any]:
    """One object of each type that is not plain, from any depth of tuples and frozensets."""
    while objects:
        one_of_each = dict(zip(map(type, objects), objects, strict=True))
        nesting = {kind for kind in one_of_each if issubclass(kind, tuple | frozenset)}
        yield from (one_of_each[kind] for kind in one_of_each.keys() - _PLAIN - nesting)
        nested = (item for item in objects if type(item) in nesting) if nesting else ()
        objects = list(chain.from_iterable(nested))


def check_copies_match(objects: Iterable[Any], what: str, serializer: Serializer) -> None:
    """`what` names the objects in the error."""
    for sample in _samples(list(objects)):
        (copy,) = serializer.loads(serializer.dumps([sample]))
        if copy is not sample and copy != sample:
            raise SerializationError(
                f"{what} of type {type(sample).__name__} compare by identity, so they would not match after "
                "a trip to disk or to another process; give the class __eq__ and __hash__, or use an id"
            )

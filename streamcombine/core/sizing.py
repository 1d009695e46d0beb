"""Estimates of the memory that Python objects hold, from samples."""

import sys
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from streamcombine.core.spec import Kind

_SAMPLE = 24
_MAX_DEPTH = 6


def values_held(kind: int, state: Any) -> int:
    """How many values a state keeps, which is about what it costs to copy or finish it."""
    held = state[0] if kind == Kind.QUANTILE else state
    return len(held) if type(held) in (list, set, dict, bytearray) else 0


def sampled_size(objects: Sequence[Any], depth: int = 0) -> int:
    """About how many bytes `objects` keep alive, not counting the sequence itself."""
    if not objects or depth > _MAX_DEPTH:
        return 0
    wanted = max(2, _SAMPLE >> 2 * depth)
    if len(objects) <= wanted:
        return sum(_deep_size(item, depth) for item in objects)
    # Steps of the golden ratio cannot fall in with a period in the data.
    picks = (int(step * 0.6180339887 % 1 * len(objects)) for step in range(wanted))
    return sum(_deep_size(objects[pick], depth) for pick in picks) * len(objects) // wanted


def _members_size(members: Collection[Any], depth: int) -> int:
    first = list(islice(members, 8))
    return sampled_size(first, depth) * len(members) // max(len(first), 1)


def _deep_size(item: Any, depth: int) -> int:
    size = (sys.getsizeof(item, 0) + 15) & ~15
    if isinstance(item, list | tuple):
        return size + sampled_size(item, depth + 1)
    if isinstance(item, dict):
        return size + _members_size(item, depth + 1) + _members_size(item.values(), depth + 1)
    if item is None or isinstance(item, str | bytes | bytearray | int | float | type):
        return size
    if type(item).__module__ in ("builtins", "collections") and isinstance(item, Collection):
        return size + _members_size(item, depth + 1)
    slots = [getattr(item, name, None) for name in getattr(type(item), "__slots__", ())]
    return size + sampled_size([*slots, getattr(item, "__dict__", None)], depth + 1)

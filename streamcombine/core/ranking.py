"""The built-in combiners that put values in order, as plain functions. The compiled loops must agree."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from streamcombine.core.folds import by_merging, tie_order
from streamcombine.core.sketches import Rank
from streamcombine.core.spec import Kernel, Kind

Entry: TypeAlias = tuple[Any, Any]  # what a value is ranked by, and the value
_BY_AND_FIELD = ("by", "field")


def _top(k: int, values: list[Any]) -> list[Any]:
    nans = [value for value in values if value != value]
    return (nans + sorted((value for value in values if value == value), reverse=True))[:k]


def _list_unless_none(value: Any) -> list[Any]:
    return [] if value is None else [value]


def _offer(k: int, best: list[Any], value: Any) -> list[Any]:
    """`best` is in descending order, with NaNs first."""
    if value is None:
        return best
    low, high = 0, len(best)
    if value != value:
        high = 0
    while low < high:
        middle = (low + high) // 2
        if best[middle] == best[middle] and best[middle] < value:
            high = middle
        else:
            low = middle + 1
    best.insert(low, value)
    del best[k:]
    return best


def _merge_tops(k: int, left: list[Any], right: list[Any]) -> list[Any]:
    return _top(k, left + right)


def _outranks(beats: Callable[[Any, Any], Any], entry: Entry, other: Entry) -> bool:
    """A NaN wins, as it does in Min and Max. In a tie the lesser value wins, so order cannot matter."""
    by, other_by = entry[0], other[0]
    is_nan, is_other_nan = by != by, other_by != other_by
    if is_nan != is_other_nan:
        return bool(is_nan)
    if not is_nan and by != other_by:
        return bool(beats(by, other_by))
    return tie_order(entry[1]) < tie_order(other[1])


def _entry_of(entry: Entry) -> Entry | None:
    return None if entry[0] is None else entry


def _better(beats: Callable[[Any, Any], Any], best: Entry | None, entry: Entry | None) -> Entry | None:
    return entry if best is None or (entry is not None and _outranks(beats, entry, best)) else best


def _value_of(best: Entry | None) -> Any:
    return None if best is None else best[1]


def _extreme_by(name: str, kind: Kind, beats: Callable[[Any, Any], Any]) -> Kernel:
    kernel = by_merging(name, kind, _entry_of, partial(_better, beats), _value_of)
    return replace(kernel, pair_names=_BY_AND_FIELD)


MIN_BY = _extreme_by("Min", Kind.MIN_BY, operator.lt)
MAX_BY = _extreme_by("Max", Kind.MAX_BY, operator.gt)


def _entries_of(entry: Entry) -> list[Entry]:
    return [] if entry[0] is None else [entry]


def _offer_entry(k: int, best: list[Entry], entry: Entry) -> list[Entry]:
    if entry[0] is not None:
        best.insert(bisect_left(best, True, key=partial(_outranks, operator.gt, entry)), entry)
        del best[k:]
    return best


def _merge_entries(k: int, best: list[Entry], others: list[Entry]) -> list[Entry]:
    for entry in others:
        _offer_entry(k, best, entry)
    return best


def _values_of(best: list[Entry]) -> list[Any]:
    return [value for _, value in best]


def largest(k: int) -> Kernel:
    functions = _list_unless_none, partial(_offer, k), partial(_merge_tops, k)
    return Kernel("Largest", Kind.LARGEST, *functions, None, list.copy, keep=k)


def largest_by(k: int) -> Kernel:
    functions = _entries_of, partial(_offer_entry, k), partial(_merge_entries, k), _values_of
    return Kernel("Largest", Kind.LARGEST, *functions, list.copy, keep=k, pair_names=_BY_AND_FIELD)


def _append_unless_none(values: list[Any], value: Any) -> list[Any]:
    if value is not None:
        values.append(value)
    return values


def _ranks(q: float | tuple[float, ...], rank_of: Rank, count: int) -> int | list[int]:
    return [rank_of(fraction, count) for fraction in q] if isinstance(q, tuple) else rank_of(q, count)


def _at_ranks(ranks_of: Callable[[int], int | list[int]], values: list[Any]) -> Any:
    if not values:
        return None
    has_nan = any(map(operator.ne, values, values))
    ordered, ranks = [math.nan] * len(values) if has_nan else sorted(values), ranks_of(len(values))
    return [ordered[rank] for rank in ranks] if isinstance(ranks, list) else ordered[ranks]


def exact_quantile(q: float | tuple[float, ...], rank_of: Rank) -> Kernel:
    ranks = partial(_ranks, q, rank_of)
    functions = _list_unless_none, _append_unless_none, operator.iadd, partial(_at_ranks, ranks)
    return Kernel("Quantile", Kind.EXACT_QUANTILE, *functions, list.copy, ranks=ranks, skips_none=True)

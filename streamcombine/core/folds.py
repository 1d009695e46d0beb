"""The built-in combiners, sketches aside, as plain functions. The compiled loops must agree with them."""

import heapq
import math
import operator
import sys
from collections.abc import Callable, Hashable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from streamcombine.core.records import canonical, may_hold_nan
from streamcombine.core.spec import Kernel, Kind
from streamcombine.core.totals import as_total, settled

EXACT_IN_FLOAT = 1 << 53


def same(value: Any) -> Any:
    return value


def by_merging(name: str, kind: Kind, create: Any, merge: Any, finish: Any = None) -> Kernel:
    """A kernel for which adding a value is merging with the state of that value alone."""

    def merge_value(state: Any, value: Any) -> Any:
        return merge(state, create(value))

    adds = merge if create is same else merge_value
    return Kernel(name, kind, create, adds, merge, finish, skips_none=kind not in (Kind.FIRST, Kind.LAST))


def _one_if_present(value: Any) -> int:
    return 0 if value is None else 1


def _add(left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else left + right


def _total_and_count(value: Any) -> list[Any]:
    return [as_total(value), _one_if_present(value)]


def _add_totals(left: list[Any], right: list[Any]) -> list[Any]:
    return [_add(left[0], right[0]), left[1] + right[1]]


def _mean(state: list[Any]) -> Any:
    return settled(state[0]) / state[1] if state[1] else None


def _extreme(beats: Callable[[Any, Any], Any], best: Any, value: Any) -> Any:
    if value is None or best != best:
        return best
    return value if best is None or value != value or beats(value, best) else best


def _moments(value: Any) -> tuple[int, Any, Any]:
    """The count, the mean, and the sum of squared distances from the mean."""
    if value is None:
        return 0, 0.0, 0.0
    if isinstance(value, int):
        value = float(value) if abs(value) <= EXACT_IN_FLOAT else Fraction(value)
    return 1, value, value - value


def _as_decimal(number: Any) -> Decimal:
    return Decimal(number.numerator) / number.denominator if isinstance(number, Fraction) else Decimal(number)


def _merge_moments(left: tuple[int, Any, Any], right: tuple[int, Any, Any]) -> tuple[int, Any, Any]:
    if not left[0] or not right[0]:
        return left if left[0] else right
    parts: tuple[Any, ...] = (*left[1:], *right[1:])
    if isinstance(left[1], Decimal) != isinstance(right[1], Decimal):
        parts = tuple(map(_as_decimal, parts))
    mean, squares, other_mean, other_squares = parts
    count = left[0] + right[0]
    distance = other_mean - mean
    step = distance * right[0] / count
    return count, mean + step, squares + other_squares + distance * step * left[0]


def _variance(state: tuple[int, Any, Any]) -> Any:
    if state[0] < 2:
        return None
    variance = state[2] / (state[0] - 1)
    return variance if isinstance(variance, Decimal) else float(variance)


def _deviation(state: tuple[int, Any, Any]) -> Any:
    variance = _variance(state)
    if variance is None:
        return None
    return variance.sqrt() if isinstance(variance, Decimal) else math.sqrt(variance)


# First and Last fold (timestamp, place in the input, value).
def _earlier(left: tuple[int, int, Any], right: tuple[int, int, Any]) -> tuple[int, int, Any]:
    return right if right[:2] < left[:2] else left


def _later(left: tuple[int, int, Any], right: tuple[int, int, Any]) -> tuple[int, int, Any]:
    return right if right[:2] >= left[:2] else left


def _list_of(value: Any) -> list[Any]:
    return [value]


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values


def _set_of(value: Hashable) -> set[Any]:
    return {value}


def _include(values: set[Any], value: Hashable) -> set[Any]:
    values.add(value)
    return values


def _with_one_nan(values: set[Any]) -> set[Any]:
    """The set with its NaNs made one: serialized NaNs come back as separate objects."""
    return set(map(canonical, values)) if any(map(may_hold_nan, set(map(type, values)))) else values


def _tally_of(value: Hashable) -> dict[Any, int]:
    return {value: 1}


def _tally(counts: dict[Any, int], value: Hashable) -> dict[Any, int]:
    counts[value] = counts.get(value, 0) + 1
    return counts


def _add_tallies(counts: dict[Any, int], others: dict[Any, int]) -> dict[Any, int]:
    for value, count in others.items():
        value = canonical(value)
        counts[value] = counts.get(value, 0) + count
    return counts


def tie_order(value: Any) -> tuple[Any, ...]:
    """A total order over values of any mix of types, which agrees with equality."""
    if isinstance(value, int | float | Decimal | Fraction):
        return (0, value) if value == value else (1,)
    if isinstance(value, str):
        return 2, value
    if isinstance(value, tuple):
        return 3, [tie_order(item) for item in value]
    if isinstance(value, frozenset):
        return 4, sorted(map(tie_order, value))
    return 5, type(value).__name__, value if isinstance(value, bytes) else str(value)


def _most_common(k: int, counts: dict[Any, int]) -> list[tuple[Any, int]]:
    if any(map(may_hold_nan, set(map(type, counts)))):
        counts = _add_tallies({}, counts)
    least = min(heapq.nlargest(k, counts.values()), default=0)
    candidates = [item for item in counts.items() if item[1] >= least]
    return heapq.nsmallest(k, candidates, key=lambda item: (-item[1], tie_order(item[0])))


COUNT = by_merging("Count", Kind.COUNT, _one_if_present, operator.add)
SUM = by_merging("Sum", Kind.SUM, as_total, _add, settled)
MEAN = by_merging("Mean", Kind.MEAN, _total_and_count, _add_totals, _mean)
MIN = by_merging("Min", Kind.MIN, same, partial(_extreme, operator.lt))
MAX = by_merging("Max", Kind.MAX, same, partial(_extreme, operator.gt))
VARIANCE = by_merging("Variance", Kind.VARIANCE, _moments, _merge_moments, _variance)
STDDEV = by_merging("StdDev", Kind.STDDEV, _moments, _merge_moments, _deviation)
FIRST = by_merging("First", Kind.FIRST, same, _earlier, operator.itemgetter(2))
LAST = by_merging("Last", Kind.LAST, same, _later, operator.itemgetter(2))
COLLECT = Kernel(
    "Collect", Kind.COLLECT, _list_of, _append, operator.iadd, None, list.copy, order_matters=True
)
DISTINCT = Kernel("Distinct", Kind.DISTINCT, _set_of, _include, operator.ior, _with_one_nan, set.copy)


def most_common(k: int) -> Kernel:
    functions = _tally_of, _tally, _add_tallies, partial(_most_common, k)
    return Kernel("MostCommon", Kind.TALLY, *functions, dict.copy, shown=min(k, sys.maxsize))

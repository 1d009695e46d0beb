"""The built-in combiners of two numbers a record, as plain functions. The compiled loops must agree."""

import math
from dataclasses import replace
from typing import Any, TypeAlias

from streamcombine.core.folds import by_merging
from streamcombine.core.spec import Kind
from streamcombine.core.totals import FloatTotal, settled

Weighted: TypeAlias = tuple[FloatTotal, FloatTotal] | None  # the weighted total, and the total of the weights
# The count, two means, two sums of squared distances from them, and the sum of the distances' products.
Comoments: TypeAlias = tuple[int, float, float, float, float, float]


def _weighted(pair: tuple[Any, Any]) -> Weighted:
    value, weight = pair
    if value is None or weight is None:
        return None
    return FloatTotal(float(value) * float(weight)), FloatTotal(weight)


def _add_weighted(left: Weighted, right: Weighted) -> Weighted:
    return (left[0] + right[0], left[1] + right[1]) if left and right else left or right


def _weighted_mean(state: Weighted) -> Any:
    return None if state is None or settled(state[1]) == 0 else settled(state[0]) / settled(state[1])


def _comoments(pair: tuple[Any, Any]) -> Comoments:
    if pair[0] is None or pair[1] is None:
        return 0, 0.0, 0.0, 0.0, 0.0, 0.0
    x, y = map(float, pair)
    return 1, x, y, x - x, y - y, 0.0


def _add_comoments(left: Comoments, right: Comoments) -> Comoments:
    """Chan's update, which does not lose the spread of numbers that lie far from zero."""
    if not left[0] or not right[0]:
        return left if left[0] else right
    share = right[0] / (left[0] + right[0])
    weight, x, y = share * left[0], right[1] - left[1], right[2] - left[2]
    return (
        left[0] + right[0],
        left[1] + x * share,
        left[2] + y * share,
        left[3] + right[3] + x * x * weight,
        left[4] + right[4] + y * y * weight,
        left[5] + right[5] + x * y * weight,
    )


def _correlation(state: Comoments) -> float | None:
    count, _, _, x_squares, y_squares, products = state
    if count < 2 or x_squares == 0 or y_squares == 0:
        return None
    found = products / math.sqrt(x_squares) / math.sqrt(y_squares)
    return math.copysign(1, found) if abs(found) > 1 else found  # rounding can take it just past 1


WEIGHTED_MEAN = replace(
    by_merging("Mean", Kind.WEIGHTED_MEAN, _weighted, _add_weighted, _weighted_mean),
    pair_names=("field", "weight"),
)
CORRELATION = replace(
    by_merging("Correlation", Kind.CORRELATION, _comoments, _add_comoments, _correlation),
    pair_names=("x", "y"),
)

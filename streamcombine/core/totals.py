"""Float totals that keep what rounding drops, so that a long sum does not drift."""

import math
from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any

_FEW = 16  # up to this many numbers are quicker to add one by one


class FloatTotal(float):
    """A running total, and in `error` the sum of what each addition rounded away (Knuth's TwoSum).

    It is a float, so code that takes the state of a `Sum` for its result still gets a number.
    """

    __slots__ = ("error",)
    error: float

    def __new__(cls, total: float, error: float = 0.0) -> "FloatTotal":
        made = super().__new__(cls, total)
        made.error = error
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return FloatTotal, (float(self), self.error)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int | float):
            return settled(self) + other
        total, number = float(self), float(other)
        rounded = total + number
        taken = rounded - total
        error = self.error + getattr(other, "error", 0.0)
        return FloatTotal(rounded, error + ((total - (rounded - taken)) + (number - taken)))

    def plus_all(self, numbers: list[float]) -> "FloatTotal":
        """What adding them one by one gives, but for rounding in the error itself."""
        if len(numbers) > _FEW:
            rounded = reduce(add, numbers, float(self))
            with suppress(OverflowError, ValueError):  # fsum refuses what is not finite
                return FloatTotal(rounded, math.fsum([float(self), self.error, *numbers, -rounded]))
        return reduce(add, numbers, self)

    def __radd__(self, other: Any) -> Any:
        return self + other if isinstance(other, int | float) else other + settled(self)


def as_total(value: Any) -> Any:
    return FloatTotal(value) if type(value) is float else value


def settled(total: Any) -> Any:
    """The number that a total stands for. Once it has been infinite, its error means nothing."""
    if type(total) is not FloatTotal:
        return total
    return float(total) + total.error if total.error and math.isfinite(total.error) else float(total)

"""The built-in combiners. In each, `field` picks a name, an index or a function of the value."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from streamcombine.combiners.base import Combiner, Leaf, checked_field, plain_function, whole_number
from streamcombine.core import folds, sketches
from streamcombine.core.records import admit, read_field
from streamcombine.core.spec import Field, Kernel, KernelInput, Kind, Role
from streamcombine.errors import OptionError

R = TypeVar("R")


class Builtin(Combiner[Any, Any, R]):
    """Runs as its kernel. The four functions give the same answers one value at a time."""

    def __init__(self, kernel: Kernel, role: Role | None, field: Field | None) -> None:
        if field is not None:
            checked_field(f"the field of {kernel.name}", field)

        def read(value: Any) -> Any:
            if role is None:
                return 1
            item = admit(role, value if field is None else read_field(value, field))
            return (0, 0, item) if kernel.kind in (Kind.FIRST, Kind.LAST) else item

        super().__init__(
            lambda value: kernel.create(read(value)),
            lambda state, value: kernel.merge_value(state, read(value)),
            kernel.merge_combiners,
            kernel.finish or folds.same,
        )
        self._tree = Leaf(kernel, None if role is None else KernelInput(field, role))


def _warning_of_conditions(field: Callable[[Any], Any]) -> Callable[[Any], Any]:
    has_warned = False

    def read(value: Any) -> Any:
        nonlocal has_warned
        found = field(value)
        if not has_warned and type(found).__name__ in ("bool", "bool_"):  # NumPy's too
            has_warned = True
            logging.getLogger("streamcombine").warning(
                "Count(function) counts every result but None, so False counts too; "
                "to count the records for which a condition is true, write Sum(function)"
            )
        return found

    read.__name__ = getattr(field, "__name__", type(field).__name__)
    return read


class Count(Builtin[int]):
    """How many records there are; with `field`, how many have a value there other than None."""

    def __init__(self, field: Field | None = None) -> None:
        if callable(field):
            field = _warning_of_conditions(plain_function("the field of Count", field))
        super().__init__(folds.COUNT, None if field is None else Role.PRESENT, field)


class Sum(Builtin[Any]):
    """The total, exact for integers; None if there are no values."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.SUM, Role.NUMBER, field)


class Mean(Builtin[Any]):
    """The arithmetic mean; None if there are no values."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.MEAN, Role.NUMBER, field)


class Min(Builtin[Any]):
    """The least of any values that have an order."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.MIN, Role.ORDERED, field)


class Max(Builtin[Any]):
    """The greatest of any values that have an order."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.MAX, Role.ORDERED, field)


class Variance(Builtin[Any]):
    """The sample variance; None for fewer than two values."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.VARIANCE, Role.REAL, field)


class StdDev(Builtin[Any]):
    """The sample standard deviation; None for fewer than two values."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.STDDEV, Role.REAL, field)


class First(Builtin[Any]):
    """The first value by timestamp, then source, then position."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.FIRST, Role.ANY, field)


class Last(Builtin[Any]):
    """The last value by timestamp, then source, then position."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.LAST, Role.ANY, field)


class Collect(Builtin[list[Any]]):
    """A list of all the values."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.COLLECT, Role.ANY, field)


class Distinct(Builtin[set[Any]]):
    """The set of the values."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.DISTINCT, Role.HASHABLE, field)


class Largest(Builtin[list[Any]]):
    """The `k` greatest values, greatest first."""

    def __init__(self, k: int, field: Field | None = None) -> None:
        super().__init__(folds.largest(whole_number("k", k)), Role.ORDERED, field)


class MostCommon(Builtin[list[tuple[Any, int]]]):
    """The `k` commonest values with their exact counts. Of equally common values, the lesser is first."""

    def __init__(self, k: int, field: Field | None = None) -> None:
        super().__init__(folds.most_common(whole_number("k", k)), Role.HASHABLE, field)


class ApproxDistinct(Builtin[int]):
    """About how many distinct values other than None there are: a HyperLogLog with 0.8% standard error."""

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(sketches.APPROX_DISTINCT, Role.HASHED, field)


class Quantile(Builtin[Any]):
    """Within 1% of the value at a rank, by a DDSketch, and never outside the values seen.

    A list of `q` gives a list. Of `n` values in order, `"lower"` takes the one at `floor(q * (n - 1))`,
    counting from 0. `"nearest_rank"` takes number `ceil(q * n)`, counting from 1, which suits latencies:
    its 0.99 of two values is the slower.
    """

    def __init__(
        self,
        q: float | Sequence[float],
        field: Field | None = None,
        *,
        method: Literal["lower", "nearest_rank"] = "lower",
    ) -> None:
        if not isinstance(method, str) or method not in sketches.RANKS:
            raise OptionError(f'method must be "lower" or "nearest_rank", not {method!r:.80}')
        many = isinstance(q, Sequence)
        fractions = tuple(q) if isinstance(q, Sequence) else (q,)
        if not fractions or not all(isinstance(f, int | float) and 0 <= f <= 1 for f in fractions):
            raise OptionError(
                f"q must be from 0 to 1, such as 0.99, or a list of such numbers; not {q!r:.80}"
            )
        kernel = sketches.quantile(fractions if many else fractions[0], sketches.RANKS[method])
        super().__init__(kernel, Role.FLOAT, field)


class Sides(Builtin[tuple[list[Any], ...]]):
    """The values from each of `count` sides of a cogroup."""

    def __init__(self, count: int) -> None:
        def by_side(pairs: list[tuple[int, Any]]) -> tuple[list[Any], ...]:
            return tuple([value for side, value in pairs if side == wanted] for wanted in range(count))

        super().__init__(replace(folds.COLLECT, name="cogroup", finish=by_side), Role.SIDED, None)

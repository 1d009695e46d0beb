"""The built-in combiners. In each, `field` picks a name, an index or a function of the value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, overload

from streamcombine.combiners.base import Combiner, checked_field, plain_function, set_tree, whole_number
from streamcombine.combiners.tree import Leaf, functions_of
from streamcombine.compiler.fields import Counted
from streamcombine.core import folds, paired, ranking, sketches
from streamcombine.core.spec import Field, Kernel, KernelInput, Role
from streamcombine.errors import OptionError

if TYPE_CHECKING:  # the default keeps a bare `Sum` valid in annotations; `typing` has defaults from 3.13
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")
R = TypeVar("R")
Method: TypeAlias = Literal["lower", "nearest_rank"]


class Builtin(Combiner[Any, Any, R]):
    """The engine runs `kernel` on whole columns. The `Combiner` methods apply it to one value at a time."""

    def __init__(
        self, kernel: Kernel, role: Role | None, field: Field | None, second: KernelInput | None = None
    ) -> None:
        leaf = Leaf(kernel, None if role is None else KernelInput(field, role), second)
        for name, wanted in zip(kernel.pair_names or ["field"], (leaf.input, second), strict=False):
            if wanted is not None and wanted.field is not None:
                checked_field(f"the {name} of {kernel.name}", wanted.field)
        super().__init__(*functions_of(leaf))
        set_tree(self, leaf)


def _ranked(
    plain: Kernel, ranked: Kernel, field: Field | None, by: Field | None
) -> tuple[Kernel, Role, Field | None, KernelInput | None]:
    """The arguments for `Builtin`."""
    if by is None:
        return plain, Role.ORDERED, field, None
    return ranked, Role.ORDERED, by, KernelInput(field, Role.ANY)


class Count(Builtin[int]):
    """How many records there are.

    Args:
        field: A name, an index or a function of the value. If given, only the records in which it is not None
            count. False counts too: to count where a condition is true, use `Count().where(condition)`.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", None)], stc.Count())
        {'a': 2}
    """

    def __init__(self, field: Field | None = None) -> None:
        if callable(field):
            field = Counted(plain_function("the field of Count", field))
        super().__init__(folds.COUNT, None if field is None else Role.PRESENT, field)


# The parameter of Sum and Mean is the type of `field`. Where it is None, the overloads in api.py take the
# type of the result from the source's values.
class Sum(Builtin[Any], Generic[T]):
    """The total, exact for integers. None is skipped, and a key with no other value gives None.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", 2)], stc.Sum())
        {'a': 3}
    """

    @overload
    def __init__(self: Sum[None], field: None = None) -> None: ...
    @overload
    def __init__(self: Sum[Field], field: Field | None) -> None: ...
    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.SUM, Role.NUMBER, field)


class Mean(Builtin[float | Any], Generic[T]):
    """The arithmetic mean. None is skipped, and a key with no other value gives None.

    It is a float, except that Decimals, Fractions, timedeltas and complex numbers keep their type.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.
        weight: Picks each value's weight. The mean is then a float, or None if the weights add up to 0.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", 2)], stc.Mean())
        {'a': 1.5}
    """

    @overload
    def __init__(self: Mean[None], field: None = None, weight: None = None) -> None: ...
    @overload
    def __init__(self: Mean[Field], field: Field | None = None, weight: Field | None = None) -> None: ...
    def __init__(self, field: Field | None = None, weight: Field | None = None) -> None:
        if weight is None:
            super().__init__(folds.MEAN, Role.NUMBER, field)
        else:
            super().__init__(paired.WEIGHTED_MEAN, Role.FLOAT, field, KernelInput(weight, Role.FLOAT))


class Min(Builtin[Any]):
    """The least of values that have an order. None is skipped, and a key with no other value gives None.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.
        by: Picks what to compare. The result is then the `field` of the value whose `by` is least, and in a
            tie the lesser `field`.

    Example:
        >>> await stc.combine_by_key([("a", 2), ("a", 1)], stc.Min())
        {'a': 1}
    """

    def __init__(self, field: Field | None = None, by: Field | None = None) -> None:
        super().__init__(*_ranked(folds.MIN, ranking.MIN_BY, field, by))


class Max(Builtin[Any]):
    """The greatest of values that have an order. None is skipped, and a key with no other value gives None.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.
        by: Picks what to compare. The result is then the `field` of the value whose `by` is greatest, and
            in a tie the lesser `field`.

    Example:
        >>> await stc.combine_by_key([("a", 2), ("a", 1)], stc.Max())
        {'a': 2}
    """

    def __init__(self, field: Field | None = None, by: Field | None = None) -> None:
        super().__init__(*_ranked(folds.MAX, ranking.MAX_BY, field, by))


class Variance(Builtin[Any]):
    """The sample variance. None is skipped, and fewer than two values give None.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", 3), ("a", 5)], stc.Variance())
        {'a': 4.0}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.VARIANCE, Role.REAL, field)


class StdDev(Builtin[Any]):
    """The sample standard deviation. None is skipped, and fewer than two values give None.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", 3), ("a", 5)], stc.StdDev())
        {'a': 2.0}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.STDDEV, Role.REAL, field)


class Correlation(Builtin[float | None]):
    """Pearson's correlation, over the values that have both fields.

    It is None for fewer than two, or if either field never varies.

    Args:
        x: A name, dotted path, index, function or `expr` that picks one number from each value.
        y: Picks the other.

    Example:
        >>> points = [("a", (1, 9)), ("a", (2, 7)), ("a", (4, 3))]
        >>> await stc.combine_by_key(points, stc.Correlation(0, 1).map(round))
        {'a': -1}
    """

    def __init__(self, x: Field, y: Field) -> None:
        super().__init__(paired.CORRELATION, Role.FLOAT, x, KernelInput(y, Role.FLOAT))


class First(Builtin[Any]):
    """The first value by timestamp, then source, then position. None counts as a value.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7)], stc.First())
        {'a': 5}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.FIRST, Role.ANY, field)


class Last(Builtin[Any]):
    """The last value by timestamp, then source, then position. None counts as a value.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7)], stc.Last())
        {'a': 7}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.LAST, Role.ANY, field)


class Collect(Builtin[list[Any]]):
    """A list of all the values, None included.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7)], stc.Collect())
        {'a': [5, 7]}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.COLLECT, Role.ANY, field)


class Distinct(Builtin[set[Any]]):
    """The set of the values, None included. They must be hashable.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", 2), ("a", 1)], stc.Distinct())
        {'a': {1, 2}}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(folds.DISTINCT, Role.HASHABLE, field)


class Largest(Builtin[list[Any]]):
    """A list of the greatest values, greatest first. None is skipped.

    Args:
        k: How many to keep.
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.
        by: Picks what to compare. The list then has the `field` of the values whose `by` is greatest, and in
            a tie the lesser `field` first.

    Example:
        >>> await stc.combine_by_key([("a", 1), ("a", 3), ("a", 2)], stc.Largest(2))
        {'a': [3, 2]}
    """

    def __init__(self, k: int, field: Field | None = None, by: Field | None = None) -> None:
        whole_number("k", k)
        super().__init__(*_ranked(ranking.largest(k), ranking.largest_by(k), field, by))


class MostCommon(Builtin[list[tuple[Any, int]]]):
    """A list of the commonest values as `(value, exact count)`. In a tie the lesser value comes first.

    Args:
        k: How many to give.
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7), ("a", 7)], stc.MostCommon(1))
        {'a': [(7, 2)]}
    """

    def __init__(self, k: int, field: Field | None = None) -> None:
        super().__init__(folds.most_common(whole_number("k", k)), Role.HASHABLE, field)


class ApproxDistinct(Builtin[int]):
    """About how many distinct values other than None there are: a HyperLogLog with 0.8% standard error.

    Args:
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7), ("a", 7)], stc.ApproxDistinct())
        {'a': 2}
    """

    def __init__(self, field: Field | None = None) -> None:
        super().__init__(sketches.APPROX_DISTINCT, Role.HASHED, field)


class Quantile(Builtin[T]):
    """Within 1% of the value at a rank, by a DDSketch, and never outside the values seen.

    None is skipped, and a key with no other value gives None.

    Args:
        q: A fraction from 0 to 1. A list of fractions gives a list of results.
        field: A name, dotted path, index, function or `expr` that picks from each value. Default: all of it.
        exact: Keeps all the values, at 9 bytes for a number, and gives the very one at the rank.
        method: Of `n` values in order, "lower" takes the one at `floor(q * (n - 1))`, counting from 0.
            "nearest_rank" takes number `ceil(q * n)`, counting from 1, which suits latencies: its 0.99 of two
            values is the slower.

    Example:
        >>> await stc.combine_by_key([("a", ms) for ms in range(101)], stc.Quantile(0.5).map(round))
        {'a': 50}
    """

    @overload
    def __init__(
        self: Quantile[float], q: float, field: Field | None = None, exact: bool = ..., method: Method = ...
    ) -> None: ...
    @overload
    def __init__(
        self: Quantile[list[float]],
        q: Sequence[float],
        field: Field | None = None,
        exact: bool = ...,
        method: Method = ...,
    ) -> None: ...
    def __init__(
        self,
        q: float | Sequence[float],
        field: Field | None = None,
        exact: bool = False,
        method: Method = "lower",
    ) -> None:
        if not isinstance(method, str) or method not in sketches.RANKS:
            raise OptionError(f'method must be "lower" or "nearest_rank", not {method!r:.80}')
        fractions = tuple(q) if isinstance(q, Sequence) else (q,)
        if not fractions or not all(isinstance(f, int | float) and 0 <= f <= 1 for f in fractions):
            raise OptionError(
                f"q must be from 0 to 1, such as 0.99, or a list of such numbers; not {q!r:.80}"
            )
        if not isinstance(exact, bool):
            raise OptionError(f"exact must be True or False, not {exact!r:.80}")
        make, role = (ranking.exact_quantile, Role.REAL) if exact else (sketches.quantile, Role.FLOAT)
        super().__init__(
            make(fractions if isinstance(q, Sequence) else q, sketches.RANKS[method]), role, field
        )


class Sides(Builtin[tuple[list[Any], ...]]):
    """The values from each of `count` sides of a cogroup."""

    def __init__(self, count: int) -> None:
        def by_side(pairs: list[tuple[int, Any]]) -> tuple[list[Any], ...]:
            return tuple([value for side, value in pairs if side == wanted] for wanted in range(count))

        super().__init__(replace(folds.COLLECT, name="cogroup", finish=by_side), Role.SIDED, None)

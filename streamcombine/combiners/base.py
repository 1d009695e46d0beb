"""Combiner, and the checks of what users pass to one."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import reduce
from types import FunctionType
from typing import Any, Generic, TypeVar, overload

from streamcombine.combiners.tree import Leaf, Mapped, Tree, filtered, functions_of, within
from streamcombine.core.folds import same
from streamcombine.core.spec import Field, Kernel, KernelInput, Kind, Role
from streamcombine.errors import OptionError

V = TypeVar("V")
C = TypeVar("C")
R = TypeVar("R")
T = TypeVar("T")


def plain_function(name: str, function: T) -> T:
    # `inspect` is slow for a short run. A function that is only marked as async has attributes.
    is_bare = type(function) is FunctionType and not vars(function)
    if is_bare and not function.__code__.co_flags & inspect.CO_COROUTINE:  # type: ignore[attr-defined]
        return function
    if not callable(function):
        raise OptionError(f"{name} must be a function, not {function!r:.80}")
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        raise OptionError(
            f"{name} must be a plain function, not `async def`; await in the source or the sink"
        )
    return function


def checked_condition(name: str, condition: T) -> T:
    if isinstance(condition, str):
        raise OptionError(f"{name} must be a function; for an expression, pass expr({condition!r:.80})")
    return plain_function(name, condition)


def checked_field(name: str, field: Any) -> Field:
    if isinstance(field, str | int) and not isinstance(field, bool):
        return field
    if not callable(field):
        raise OptionError(f"{name} must be a field name, an index or a function, not {field!r:.80}")
    return plain_function(name, field)  # type: ignore[no-any-return]


def whole_number(name: str, number: Any) -> int:
    if isinstance(number, bool) or not isinstance(number, int) or not 1 <= number < 1 << 62:
        raise OptionError(f"{name} must be a whole number from 1 up, not {number!r:.80}")
    return number


class Combiner(Generic[V, C, R]):
    """Spark's three functions, and an optional fourth that turns the state into the result.

    The engine owns each state. Both merges may mutate and return their first argument; `finish` must leave
    its argument as it is. All four are kept as attributes. Simple functions of numbers run in the compiled
    core, with Python's meaning; `run.explain()` says whether these do.

    Args:
        create_combiner: Makes a state from one value.
        merge_value: Takes a state and a value, and gives the new state.
        merge_combiners: Merges two states.
        finish: Turns a state into the result. By default the state is the result.

    Example:
        >>> letters = stc.Combiner(set, set.union, set.union, finish=len)
        >>> await stc.combine_by_key([("a", "to"), ("a", "top")], letters)
        {'a': 3}
    """

    create_combiner: Callable[[V], C]
    merge_value: Callable[[C, V], C]
    merge_combiners: Callable[[C, C], C]
    finish: Callable[[C], R]

    @overload
    def __init__(
        self: Combiner[V, C, C],
        create_combiner: Callable[[V], C],
        merge_value: Callable[[C, V], C],
        merge_combiners: Callable[[C, C], C],
        finish: None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        create_combiner: Callable[[V], C],
        merge_value: Callable[[C, V], C],
        merge_combiners: Callable[[C, C], C],
        finish: Callable[[C], R],
    ) -> None: ...

    def __init__(
        self, create_combiner: Any, merge_value: Any, merge_combiners: Any, finish: Any = None
    ) -> None:
        self.create_combiner = plain_function("create_combiner", create_combiner)
        self.merge_value = plain_function("merge_value", merge_value)
        self.merge_combiners = plain_function("merge_combiners", merge_combiners)
        self.finish = same if finish is None else plain_function("finish", finish)
        kernel = Kernel(
            "Combiner", Kind.CUSTOM, create_combiner, merge_value, merge_combiners, finish, order_matters=True
        )
        self._tree: Tree = Leaf(kernel, KernelInput(None, Role.ANY))
        self._before_where: tuple[Tree, tuple[Callable[[Any], Any], ...]] | None = None

    def map(self, function: Callable[[R], T]) -> Combiner[V, C, T]:
        """Apply a function to each result. Combining stays as fast as it was.

        Args:
            function: Takes a result, and gives the one to use in its place.

        Returns:
            A new combiner.

        Example:
            >>> await stc.combine_by_key([("a", 2), ("a", 1)], stc.Distinct().map(sorted))
            {'a': [1, 2]}
        """
        plain_function("the argument of map", function)
        finish = self.finish
        mapped = Combiner(
            self.create_combiner,
            self.merge_value,
            self.merge_combiners,
            lambda state: function(finish(state)),
        )
        mapped._tree = Mapped(self._tree, function)
        return mapped

    def where(self, condition: Callable[[Any], object]) -> Combiner[V, Any, R | Any]:
        """Take only the values for which a condition is true. With none, a count is 0 and all else is None.

        Args:
            condition: A function of the value, or an `expr`. Those of a chain are tested from left to right.

        Returns:
            A new combiner.

        Example:
            >>> await stc.combine_by_key([("a", 200), ("a", 503)], stc.Count().where(lambda v: v >= 500))
            {'a': 1}
        """
        tree, earlier = self._before_where or (self._tree, ())
        conditions = (*earlier, checked_condition("the argument of where", condition))
        derived = _combiner_of(reduce(filtered, reversed(conditions), tree))
        derived._before_where = tree, conditions
        return derived

    def on(self, field: Field) -> Combiner[Any, C, R]:
        """Combine one field of each value.

        Args:
            field: A name, a dotted path, an index, a function of the value, or an `expr`.

        Returns:
            A new combiner.

        Example:
            >>> await stc.combine_by_key([("a", {"ms": 5}), ("a", {"ms": 7})], stc.Reduce(max).on("ms"))
            {'a': 7}
        """
        return _combiner_of(within(self._tree, checked_field("the argument of on", field)))


def _combiner_of(tree: Tree) -> Combiner[Any, Any, Any]:
    combiner = Combiner(*functions_of(tree))
    set_tree(combiner, tree)
    return combiner


def tree_of(combiner: Combiner[Any, Any, Any]) -> Tree:
    return combiner._tree


def set_tree(combiner: Combiner[Any, Any, Any], tree: Tree) -> None:
    """Have the engine run `tree` in place of the combiner's four functions. The two must agree."""
    combiner._tree = tree


def as_combiner(parts: tuple[Any, ...]) -> Combiner[Any, Any, Any]:
    """The combiner that the positional arguments after a source stand for."""
    if len(parts) == 3:
        return Combiner(*parts)
    if len(parts) == 1 and isinstance(parts[0], Combiner):
        return parts[0]
    if len(parts) == 1 and isinstance(parts[0], type) and issubclass(parts[0], Combiner):
        raise OptionError(f"pass {parts[0].__name__}(), with the parentheses")
    if len(parts) == 4 and callable(parts[3]):
        raise OptionError(
            "a fourth function is not taken by position: pass Combiner(create_combiner, merge_value, "
            "merge_combiners, finish) to finish results, or partitioner= to place keys"
        )
    if len(parts) > 3 or (len(parts) == 2 and isinstance(parts[1], int)):
        raise OptionError("options go by name: write num_partitions= for Spark's numPartitions")
    raise OptionError(
        "after the source, pass one Combiner such as Sum() or Reduce(f), "
        "or three functions: create_combiner, merge_value, merge_combiners"
    )

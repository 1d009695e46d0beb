"""Combiners made from a user's functions or from other combiners."""

from collections.abc import Callable
from typing import Any, TypeVar

from streamcombine.combiners.base import Combiner, plain_function, set_tree, tree_of
from streamcombine.combiners.tree import Named, functions_of
from streamcombine.compiler.programs import FromZero
from streamcombine.core.folds import same
from streamcombine.errors import OptionError

V = TypeVar("V")
C = TypeVar("C")


class Reduce(Combiner[V, V, V]):
    """Merges values with one function.

    Args:
        f: An associative function that merges two values into one.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7)], stc.Reduce(max))
        {'a': 7}
    """

    def __init__(self, f: Callable[[V, V], V]) -> None:
        super().__init__(same, plain_function("f", f), f, same)


class Aggregate(Combiner[V, C, C]):
    """Adds values to a state, which may be of another type. The state is the result.

    Args:
        zero: The starting state. It is deep-copied for each use, and must be neutral, since a key may use it
            more than once.
        seq: Takes a state and a value, and gives the new state.
        comb: Merges two states.

    Example:
        >>> await stc.combine_by_key([("a", [1]), ("a", [2])], stc.Aggregate(set(), set.union, set.union))
        {'a': {1, 2}}
    """

    def __init__(self, zero: C, seq: Callable[[C, V], C], comb: Callable[[C, C], C]) -> None:
        super().__init__(FromZero(zero, seq), plain_function("seq", seq), plain_function("comb", comb), same)


class Fold(Aggregate[V, V]):
    """Merges values with one function, starting from `zero`.

    Args:
        zero: The starting state. It is deep-copied for each use, and must be neutral, since a key may use it
            more than once.
        f: An associative function that merges two values into one.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7)], stc.Fold(1, lambda x, y: x * y))
        {'a': 35}
    """

    def __init__(self, zero: V, f: Callable[[V, V], V]) -> None:
        super().__init__(zero, plain_function("f", f), f)


class Multi(Combiner[Any, list[Any], dict[str, Any]]):
    """Several combiners in one pass and one lookup. The result is a dict with their names.

    Args:
        **named: At least one combiner, each under the name that its result will have.

    Example:
        >>> await stc.combine_by_key([("a", 5), ("a", 7)], stc.Multi(n=stc.Count(), total=stc.Sum()))
        {'a': {'n': 2, 'total': 12}}
    """

    def __init__(self, /, **named: Combiner[Any, Any, Any]) -> None:
        if not named:
            raise OptionError('Multi needs named combiners, as in Multi(n=Count(), avg=Mean("ms"))')
        for name, part in named.items():
            if not isinstance(part, Combiner):
                raise OptionError(f"{name}= in Multi must be a Combiner such as Sum(), not {part!r:.80}")
        tree = Named({name: tree_of(part) for name, part in named.items()})
        super().__init__(*functions_of(tree))
        set_tree(self, tree)

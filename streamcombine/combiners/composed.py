"""Combiners made from a user's functions or from other combiners."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

from streamcombine.combiners.base import Combiner, Named, plain_function
from streamcombine.core.folds import same
from streamcombine.errors import OptionError

V = TypeVar("V")
C = TypeVar("C")


class Reduce(Combiner[V, V, V]):
    """Merges values with one associative function."""

    def __init__(self, f: Callable[[V, V], V]) -> None:
        super().__init__(same, plain_function("f", f), f, same)


class Aggregate(Combiner[V, C, C]):
    """Starts each state from a deep copy of `zero`, which must be neutral: it may be used more than once."""

    def __init__(self, zero: C, seq: Callable[[C, V], C], comb: Callable[[C, C], C]) -> None:
        def start(value: V) -> C:
            return seq(deepcopy(zero), value)

        super().__init__(start, plain_function("seq", seq), plain_function("comb", comb), same)


class Fold(Aggregate[V, V]):
    """Aggregate with one function for both merges."""

    def __init__(self, zero: V, f: Callable[[V, V], V]) -> None:
        super().__init__(zero, plain_function("f", f), f)


class Multi(Combiner[Any, list[Any], dict[str, Any]]):
    """Several combiners in one pass and one lookup. The result is a dict with their names."""

    def __init__(self, /, **named: Combiner[Any, Any, Any]) -> None:
        if not named:
            raise OptionError('Multi needs named combiners, as in Multi(n=Count(), avg=Mean("ms"))')
        for name, part in named.items():
            if not isinstance(part, Combiner):
                raise OptionError(f"{name}= in Multi must be a Combiner such as Sum(), not {part!r:.80}")
        parts = list(named.values())
        super().__init__(
            lambda value: [part.create_combiner(value) for part in parts],
            lambda states, value: [p.merge_value(s, value) for p, s in zip(parts, states, strict=True)],
            lambda left, right: [p.merge_combiners(a, b) for p, a, b in zip(parts, left, right, strict=True)],
            lambda states: {n: p.finish(s) for n, p, s in zip(named, parts, states, strict=True)},
        )
        self._tree = Named({name: part._tree for name, part in named.items()})

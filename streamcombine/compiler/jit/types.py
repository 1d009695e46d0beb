"""Working out, with Numba, what type of state a user's three functions keep."""

import inspect
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from streamcombine.errors import OptionError

# The `struct` codes of a state's parts, each able to hold those before it.
BOOL, INT, FLOAT = _WIDENING = "?qd"
_EXAMPLES = {BOOL: False, INT: 0, FLOAT: 0.0}


class StateType(NamedTuple):
    codes: str
    container: Any  # None for a lone number, else tuple or a named tuple's class

    def boxed(self, parts: tuple[Any, ...]) -> Any:
        if self.container is None:
            return parts[0]
        return parts if self.container is tuple else self.container(*parts)

    def example(self) -> Any:
        return self.boxed(tuple(_EXAMPLES[code] for code in self.codes))

    def layout(self) -> struct.Struct:
        """Each part takes one word."""
        return struct.Struct("<" + self.codes.replace(BOOL, f"{BOOL}7x"))


class JitFunction:
    """One of the user's three functions, compiled by Numba."""

    def __init__(self, role: str, function: Callable[..., Any], arity: int) -> None:
        self.title = f"{role} ({getattr(function, '__name__', type(function).__name__)})"
        plain = function
        if not inspect.isfunction(function):  # Numba can call `max` or `operator.add`, but not compile them
            plain = (lambda a: function(a)) if arity == 1 else (lambda a, b: function(a, b))
        self.compiled = numba.njit(plain, boundscheck=True)

    def widen(self, state: StateType | None, *examples: Any) -> StateType:
        """The type that holds both `state` and what this returns for arguments like `examples`."""
        found = self._state_type(self._returned(tuple(map(numba.typeof, examples))))
        if state is None:
            return found
        if len(found.codes) != len(state.codes) or found.container is not state.container:
            raise OptionError(
                f"jit needs one form of state, but {self.title} returns one like {found.example()} "
                f"where create_combiner returns one like {state.example()}"
            )
        pairs = zip(state.codes, found.codes, strict=True)
        return state._replace(codes="".join(max(pair, key=_WIDENING.index) for pair in pairs))

    def _returned(self, arguments: tuple[Any, ...]) -> Any:
        try:
            self.compiled.compile(arguments)
        except Exception as error:
            raise OptionError(
                f"jit cannot compile {self.title} for ({', '.join(map(str, arguments))}); "
                f"Combiner(...) runs any Python. Numba says: {error}"
            ) from error
        return self.compiled.overloads[arguments].signature.return_type

    def _state_type(self, returned: Any) -> StateType:
        types = numba.types
        is_tuple = isinstance(returned, types.BaseTuple)
        known = ((types.Boolean, BOOL), (types.Integer, INT), (types.Float, FLOAT))
        codes = [
            next((code for kind, code in known if isinstance(part, kind)), "")
            for part in (returned if is_tuple else [returned])
        ]
        if not codes or not all(codes):
            raise OptionError(
                f"jit keeps a number or a flat tuple of numbers, but {self.title} returns {returned}"
            )
        return StateType("".join(codes), getattr(returned, "instance_class", tuple) if is_tuple else None)


def settle(steps: list[JitFunction], value: float, start: StateType | None) -> StateType:
    """The narrowest type, from `start` up, that all three keep to when given values like `value`."""
    create, merge_value, merge_combiners = steps
    state, before = create.widen(start, value), None
    while state != before:
        before = state
        state = merge_value.widen(state, state.example(), value)
        state = merge_combiners.widen(state, state.example(), state.example())
    return state

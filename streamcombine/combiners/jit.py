"""`jit`: Spark's three functions, compiled by Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

from streamcombine.combiners.base import Combiner, Leaf, plain_function, set_tree
from streamcombine.core.folds import same
from streamcombine.core.spec import Kernel, KernelInput, Kind, Role
from streamcombine.extras import require


def jit(
    create_combiner: Callable[[Any], Any],
    merge_value: Callable[[Any, Any], Any],
    merge_combiners: Callable[[Any, Any], Any],
    finish: Callable[[Any], Any] | None = None,
) -> Combiner[Any, Any, Any]:
    """Compile Spark's three functions to machine code, which takes a second. Needs the `jit` extra.

    Values are numbers, and None is skipped: a key with no other value gives None. The state is a number or a
    tuple of numbers. Integers have 64 bits, and wrap. Each of the three functions must compile in Numba's
    nopython mode and depend only on its arguments.

    Args:
        create_combiner: Makes a state from one value.
        merge_value: Takes a state and a value, and gives the new state.
        merge_combiners: Merges two states.
        finish: Turns a state into the result. It runs once for each result, and may be any Python.

    Returns:
        A `Combiner`.

    Example:
        >>> squares = stc.jit(lambda v: v * v, lambda total, v: total + v * v, lambda a, b: a + b)
        >>> await stc.combine_by_key([("a", 3), ("a", 4)], squares)
        {'a': 25}
    """
    functions = (
        plain_function("create_combiner", create_combiner),
        plain_function("merge_value", merge_value),
        plain_function("merge_combiners", merge_combiners),
    )
    last_step = same if finish is None else plain_function("finish", finish)
    require("numba", "jit", "jit")
    from streamcombine.compiler.jit.loops import Program
    from streamcombine.compiler.jit.states import JitStates

    program = Program(*functions)
    combiner = Combiner(
        partial(_fold_value, create_combiner, merge_value, None),
        partial(_fold_value, create_combiner, merge_value),
        partial(_merge_states, merge_combiners),
        lambda state: None if state is None else last_step(state),
    )
    new_states = partial(JitStates, program)
    kernel = Kernel("jit", Kind.CUSTOM, *functions, finish, order_matters=True, new_states=new_states)
    role = Role.MACHINE if program.takes_floats else Role.INTEGER
    set_tree(combiner, Leaf(kernel, KernelInput(None, role)))
    return combiner


# The combiner's own four functions skip None as the compiled loops do.
def _fold_value(create: Any, merge_value: Any, state: Any, value: Any) -> Any:
    return state if value is None else create(value) if state is None else merge_value(state, value)


def _merge_states(merge_combiners: Any, left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else merge_combiners(left, right)

"""`jit`: Spark's three functions, compiled by Numba."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from streamcombine.combiners.base import Combiner, plain_function, set_tree
from streamcombine.combiners.tree import Leaf
from streamcombine.core.spec import Kernel, KernelInput, Kind, Role
from streamcombine.extras import require

_NAME = ("__name__",)  # an error names the function that raised it


def jit(
    create_combiner: Callable[[Any], Any],
    merge_value: Callable[[Any, Any], Any],
    merge_combiners: Callable[[Any, Any], Any],
    finish: Callable[[Any], Any] | None = None,
) -> Combiner[Any, Any, Any]:
    """Compile Spark's three functions to machine code, which takes a second. Needs the `jit` extra.

    It is for functions with loops or heavy mathematics: simple ones run compiled without it.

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
    if finish is not None:
        plain_function("finish", finish)
    require("numba", "jit", "jit")
    from streamcombine.compiler.jit.loops import JitLoops
    from streamcombine.compiler.jit.states import JitStates

    program = JitLoops(*functions)
    create, add, merge = (
        update_wrapper(partial(_fold_value, create_combiner, merge_value, None), create_combiner, _NAME, ()),
        update_wrapper(partial(_fold_value, create_combiner, merge_value), merge_value, _NAME, ()),
        update_wrapper(partial(_merge_states, merge_combiners), merge_combiners, _NAME, ()),
    )
    last_step = finish and update_wrapper(partial(_finish_state, finish), finish, _NAME, ())
    combiner: Combiner[Any, Any, Any] = Combiner(create, add, merge, last_step)
    kernel = Kernel(
        "jit",
        Kind.CUSTOM,
        create,
        add,
        merge,
        last_step,
        order_matters=True,
        new_states=partial(JitStates, program),
        skips_none=True,
    )
    role = Role.MACHINE if program.takes_floats else Role.INTEGER
    set_tree(combiner, Leaf(kernel, KernelInput(None, role)))
    return combiner


# The combiner's own four functions skip None as the compiled loops do.
def _fold_value(create: Any, merge_value: Any, state: Any, value: Any) -> Any:
    return state if value is None else create(value) if state is None else merge_value(state, value)


def _merge_states(merge_combiners: Any, left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else merge_combiners(left, right)


def _finish_state(finish: Any, state: Any) -> Any:
    return None if state is None else finish(state)

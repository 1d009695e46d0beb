"""The types that a program gives, found by running its steps on a row that shows the input's types.

An example is any value of a type. None stands for a type that is not known.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from streamcombine.compiler.graph import TESTS
from streamcombine.core.program import REACHING_OPS, Op, Program, Step
from streamcombine.core.records import ABSENT, step_into

# Ones keep the next step from dividing by zero, or taking the logarithm of a negative number.
_ONES = {int: 1, float: 1.0, bool: True, str: "1"}
_CHOOSING = {Op.SELECT: slice(1, 3), Op.DEFAULT: slice(2), Op.LEAST: slice(2), Op.GREATEST: slice(2)}
_SETTLED = {Op.IS_SEQUENCE: True, Op.BOTH: True, Op.EITHER: True, Op.SPLIT_AT: "1"}


def field_example(value: Any, key: str | int) -> Any:
    if isinstance(value, dict) and isinstance(key, int):  # a row may be read by position
        value = list(value.values())
    found = step_into(value, 0 if isinstance(value, list) and len(value) == 1 else key)
    return None if found is ABSENT else found


def _widest(examples: Sequence[Any]) -> Any:
    known = [example for example in examples if example is not None]
    kinds = set(map(type, known))
    return 1.0 if kinds == {int, float} else known[0] if len(kinds) == 1 else None


def _result(step: Step, operands: list[Any]) -> Any:
    if step.op is Op.CONSTANT:
        return step.detail
    if step.op is Op.GLOBAL:
        return step.detail[0].get(step.detail[2])
    if step.op is Op.CELL:
        return step.detail.cell_contents
    if step.op in REACHING_OPS:  # an attribute of a user's object might be a property
        return field_example(operands[0], step.detail) if type(operands[0]) in (dict, list, tuple) else None
    if step.op in _CHOOSING:
        return _widest(operands[_CHOOSING[step.op]])
    if step.op in _SETTLED or step.op is Op.AFTER:
        return _SETTLED.get(step.op, operands[0])
    if not all(type(operand) in _ONES for operand in operands):
        return True if step.op in TESTS else None
    found = step.detail(*operands)
    return _ONES.get(type(found))


def output_examples(program: Program, row: dict[str, Any]) -> list[Any]:
    """One for each of the program's outputs. No function of a user's is called."""
    registers: list[Any] = [row]
    for step in program.steps[1:]:
        registers.append(None)
        with suppress(Exception):
            registers[-1] = _result(step, [registers[at] for at in step.operands])
    return [
        tuple(registers[at] for at in output) if isinstance(output, tuple) else registers[output]
        for output in program.outputs
    ]

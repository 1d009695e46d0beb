"""What a front end builds: a graph of operations, and its assembly into a program."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, cast

from streamcombine.core.program import (
    EMPTY_DICT,
    MAX_STEPS,
    REACHING_OPS,
    FieldPath,
    Op,
    Output,
    Program,
    Step,
)

UNKNOWN: Any = object()

# What each operation on values means.
MEANINGS: dict[Op, Callable[..., Any]] = {
    Op.IS: operator.is_,
    Op.TRUTH: bool,
    Op.NOT: operator.not_,
    Op.LESS: operator.lt,
    Op.AT_MOST: operator.le,
    Op.EQUAL: operator.eq,
    Op.UNEQUAL: operator.ne,
    Op.AT_LEAST: operator.ge,
    Op.GREATER: operator.gt,
    Op.LEAST: min,
    Op.GREATEST: max,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.FLOOR_DIVIDE: operator.floordiv,
    Op.MODULO: operator.mod,
    Op.POWER: operator.pow,
    Op.BIT_AND: operator.and_,
    Op.BIT_OR: operator.or_,
    Op.BIT_XOR: operator.xor,
    Op.SHIFT_LEFT: operator.lshift,
    Op.SHIFT_RIGHT: operator.rshift,
    Op.NEGATE: operator.neg,
    Op.PLUS: operator.pos,
    Op.INVERT: operator.invert,
    Op.ABS: abs,
    Op.TO_INT: int,
    Op.TO_FLOAT: float,
    Op.ROUND: round,
    Op.FLOOR: math.floor,
    Op.CEIL: math.ceil,
    Op.FABS: math.fabs,
    Op.SQRT: math.sqrt,
    Op.LOG: math.log,
    Op.EXP: math.exp,
    Op.LEN: len,
    Op.CONTAINS: operator.contains,
    Op.STARTS_WITH: str.startswith,
    Op.ENDS_WITH: str.endswith,
    Op.LOWER: str.lower,
    Op.UPPER: str.upper,
    Op.STRIP: str.strip,
}
BINARY_OPS = {
    "+": Op.ADD,
    "-": Op.SUBTRACT,
    "*": Op.MULTIPLY,
    "/": Op.DIVIDE,
    "//": Op.FLOOR_DIVIDE,
    "%": Op.MODULO,
    "**": Op.POWER,
    "&": Op.BIT_AND,
    "|": Op.BIT_OR,
    "^": Op.BIT_XOR,
    "<<": Op.SHIFT_LEFT,
    ">>": Op.SHIFT_RIGHT,
}
COMPARISONS = {
    "<": Op.LESS,
    "<=": Op.AT_MOST,
    "==": Op.EQUAL,
    "!=": Op.UNEQUAL,
    ">=": Op.AT_LEAST,
    ">": Op.GREATER,
}
TESTS = {*COMPARISONS.values(), Op.IS, Op.TRUTH, Op.NOT, Op.CONTAINS, Op.STARTS_WITH, Op.ENDS_WITH}


class Declined(Exception):
    """A function cannot be translated. The message says why, and goes on from "it"."""


class Node:
    """One operation. `known` is its value at the time of translation, if it depends on no argument."""

    __slots__ = ("detail", "known", "op", "operands", "skips_none")

    def __init__(
        self, op: Op, *operands: Node, detail: Any = None, skips_none: bool = False, known: Any = UNKNOWN
    ) -> None:
        self.op, self.operands, self.skips_none, self.known = op, operands, skips_none, known
        self.detail: Any = MEANINGS.get(op) if detail is None else detail


def constant(value: Any) -> Node:
    return Node(Op.CONSTANT, detail=value, known=value)


NONE, TRUE, FALSE, FAILED = constant(None), constant(True), constant(False), Node(Op.FAIL)


def select(test: Node, chosen: Node, other: Node) -> Node:
    return Node(Op.SELECT, test, chosen, other)


def truth(node: Node) -> Node:
    return node if node.op in TESTS and not node.skips_none else Node(Op.TRUTH, node)


def after(value: Node, checks: Iterable[Node]) -> Node:
    for check in checks:
        value = Node(Op.AFTER, value, check)
    return value


def rounded(number: Any, digits: Any) -> Any:
    if digits is not None and digits < -400:  # Python would first compute ten to that power
        raise OverflowError("round() was asked for too few digits")
    return round(number, digits)


_ARGUMENT, _CONSTANT, _GLOBAL, _VARYING = range(4)  # the sections of a program, in order
_LIVE_OPS = {Op.GLOBAL, Op.CELL, Op.LOOK_UP, *REACHING_OPS}  # the same operands may give another result later
# Operands that may become the result as they are.
_PASSED_ON = {Op.DEFAULT: (0, 1), Op.SELECT: (1, 2), Op.AFTER: (0,)}


def assemble(
    arguments: Sequence[Node], outputs: Sequence[Node | tuple[Node, ...]], unused: Collection[int] = ()
) -> Program:
    """Equal nodes share a step. The outputs at the indexes `unused` do not count toward `used_paths`."""
    assembler = _Assembler(arguments)
    assembler.add_all(
        node for output in outputs for node in (output if isinstance(output, tuple) else [output])
    )
    numbers, sections = assembler.numbers, assembler.sections
    origins, used = assembler.origins, assembler.used
    order = sorted(range(len(sections)), key=sections.__getitem__)
    moved = sorted(range(len(order)), key=order.__getitem__)

    def step(old: int) -> Step:
        node = assembler.nodes[old]
        operands = tuple([moved[numbers[operand]] for operand in node.operands])
        has_path = node.op in REACHING_OPS or old < len(arguments)
        return Step(node.op, operands, node.detail, node.skips_none, origins[old] if has_path else None)

    def register(node: Node, counts: bool) -> int:
        used.add(origins[numbers[node]] if counts else None)
        return moved[numbers[node]]

    registers: list[Output] = [
        tuple([register(part, True) for part in output])
        if isinstance(output, tuple)
        else register(output, at not in unused)
        for at, output in enumerate(outputs)
    ]
    constants_end = len(arguments) + sections.count(_CONSTANT)
    globals_end = constants_end + sections.count(_GLOBAL)
    used_paths = {path for path in used if path is not None}
    steps, tested = list(map(step, order)), {path for path in assembler.tested if path is not None}
    return Program(steps, len(arguments), constants_end, globals_end, registers, used_paths, tested)


class _Assembler:
    """Numbers a graph's distinct nodes, operands first. Each list has an entry for each number."""

    def __init__(self, arguments: Sequence[Node]) -> None:
        self.numbers = {argument: number for number, argument in enumerate(arguments)}
        self.nodes = list(arguments)
        self.sections = [_ARGUMENT] * len(arguments)
        self.origins: list[FieldPath | None] = [(), *[None] * (len(arguments) - 1)]
        self.used: set[FieldPath | None] = set()
        self.tested: set[FieldPath | None] = set()
        self._shared: dict[tuple[Any, ...], int] = {}

    def add_all(self, nodes: Iterable[Node]) -> None:
        numbers, waiting = self.numbers, list(nodes)[::-1]
        while waiting:
            node = waiting.pop()
            if node not in numbers:
                operands = tuple(map(numbers.get, node.operands))
                if None in operands:
                    waiting += node, *node.operands
                else:
                    numbers[node] = self._number(node, cast("tuple[int, ...]", operands))

    def _number(self, node: Node, operands: tuple[int, ...]) -> int:
        op, detail, count = node.op, node.detail, len(self.nodes)
        if operands and node.operands[-1] is TRUE and op is Op.AFTER:
            return operands[0]
        name = _identity(detail) if operands or op is not Op.GLOBAL else (id(detail[0]), detail[2])
        number = self._shared.setdefault((op, operands, name, node.skips_none), count)
        if number < count:
            return number
        if count == MAX_STEPS:
            raise Declined(f"has more than {MAX_STEPS} steps")
        # A container that is a constant may still be changed from outside.
        is_mutable = type(detail) in (dict, list, set) and detail is not EMPTY_DICT
        section, origins = _GLOBAL if is_mutable or op in _LIVE_OPS else _CONSTANT, []
        for operand in operands:
            origins.append(self.origins[operand])
            if (theirs := self.sections[operand] or _VARYING) > section:
                section = theirs
        self.nodes.append(node)
        self.sections.append(section)
        if op is Op.TRUTH or op is Op.IS_SEQUENCE:
            self.tested.update(origins)
        is_of_a_field = origins.count(None) < len(origins)
        self.origins.append(_origin(op, detail, origins, self.used) if is_of_a_field else None)
        return number


def _identity(detail: Any) -> Any:
    """Equal for details that may share a step. 0.0 and -0.0 may not."""
    kind = type(detail)
    return (kind, detail.hex() if kind is float else detail) if kind in (str, int, float) else id(detail)


def _origin(
    op: Op, key: Any, origins: list[FieldPath | None], used: set[FieldPath | None]
) -> FieldPath | None:
    """The field that a step's result may be, from those of its operands. One it computes with is `used`."""
    if op in REACHING_OPS:
        return None if origins[0] is None else (*origins[0], key)
    if op in _PASSED_ON:
        passed = {origins[at] for at in _PASSED_ON[op]} - {None}
        if len(passed) == 1:
            return passed.pop()
        used |= passed
    elif op is not Op.IS_SEQUENCE and (op not in (Op.IS, Op.TRUTH) or () in origins):
        used.update(origins)
    return None

"""From the text of an expression to a tree of nodes. Nothing in the text is ever run as Python."""

import ast
import math
import re
import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

from streamcombine.compiler.fields import named_or_path, path_from
from streamcombine.compiler.graph import (
    BINARY_OPS,
    COMPARISONS,
    FALSE,
    NONE,
    Node,
    constant,
    rounded,
    select,
    truth,
)
from streamcombine.core.program import Op
from streamcombine.errors import OptionError
from streamcombine.wording import near_names

MAX_CHARACTERS = 4000
MAX_DEPTH = 100
# Of nodes, which are walked by recursion. Each argument of `min` and each dot of a path makes one more.
_MOST_LEVELS = 2 * MAX_DEPTH
_MOST_COMPARED = 16  # members of a list that are compared one by one rather than looked up

RECORD = Node(Op.ARGUMENT)

_BINARY = [ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow]
_BINARY += [ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift]
_OPERATORS: dict[type, Op] = {
    **dict(zip(_BINARY, BINARY_OPS.values(), strict=True)),
    **dict(zip([ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.GtE, ast.Gt], COMPARISONS.values(), strict=True)),
    ast.USub: Op.NEGATE,
    ast.UAdd: Op.PLUS,
    ast.Invert: Op.INVERT,
    ast.Not: Op.NOT,
    ast.And: Op.BOTH,
    ast.Or: Op.EITHER,
}
# What each function is, by the number of its arguments.
_FUNCTIONS: dict[str, dict[int, Op | Callable[..., Any]]] = {
    "abs": {1: Op.ABS},
    "round": {1: Op.ROUND, 2: rounded},
    "len": {1: Op.LEN},
    "floor": {1: Op.FLOOR},
    "ceil": {1: Op.CEIL},
    "sqrt": {1: Op.SQRT},
    "log": {1: Op.LOG, 2: math.log},
    "exp": {1: Op.EXP},
    "int": {1: Op.TO_INT},
    "float": {1: Op.TO_FLOAT},
    "str": {1: str},
    "lower": {1: Op.LOWER},
    "upper": {1: Op.UPPER},
    "strip": {1: Op.STRIP, 2: str.strip},
    "startswith": {2: Op.STARTS_WITH},
    "endswith": {2: Op.ENDS_WITH},
}
_NAMES = sorted([*_FUNCTIONS, "min", "max", "coalesce", "matches", "split", "field"])


def _strict(op: Op, *operands: Node, detail: Any = None) -> Node:
    return Node(op, *operands, detail=detail, skips_none=True)


def _matches(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.search(text) is not None


class Parser:
    def __init__(self, text: str) -> None:
        self._text = text.strip()
        self._nodes_left = MAX_CHARACTERS
        self.names: list[str] = []  # of the fields that the text reads

    def parse(self) -> Node:
        if len(self._text) > MAX_CHARACTERS:
            raise OptionError(
                f"an expression has at most {MAX_CHARACTERS:,} characters, not {len(self._text):,}"
            )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of backslashes in a pattern
                tree = ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            hint = "; to compare, write ==" if re.search(r"(?<![=!<>])=(?!=)", self._text) else ""
            self._refuse_at(error.lineno or 1, (error.offset or len(self._text) + 1) - 1, error.msg + hint)
        except (RecursionError, MemoryError):
            raise OptionError(f"an expression is nested at most {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise OptionError(f"cannot read the expression {self._text!r:.80}: {error}") from None
        node = self._node(tree, 0)
        if _is_deeper(node, _MOST_LEVELS):
            self._refuse(tree, f"an expression is nested at most {MAX_DEPTH} deep")
        return node

    def _refuse_at(self, line: int, column: int, problem: str) -> NoReturn:
        rest = "".join(self._text.splitlines()[line - 1 : line])[max(column, 0) :]
        where = f"at {rest!r:.30}" if rest else "at its end"
        place = f"line {line}, column {column + 1}" if line > 1 else f"column {column + 1}"
        raise OptionError(f"in the expression {self._text!r:.200}, {place}, {where}: {problem}") from None

    def _refuse(self, tree: ast.expr, problem: str) -> NoReturn:
        line = self._text.encode().splitlines()[tree.lineno - 1]
        self._refuse_at(tree.lineno, len(line[: tree.col_offset].decode()), problem)

    def _literal(self, tree: ast.expr, kinds: tuple[type, ...], wanted: str) -> Any:
        match tree:
            case ast.Constant(value) if type(value) in kinds:
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)) if type(value) in kinds:
                return -value
        self._refuse(tree, f"expected {wanted}")

    def _name(self, tree: ast.Name | ast.Attribute) -> str:
        """As it was typed. Python folds some letters together in names, such as µ and μ."""
        name = tree.id if isinstance(tree, ast.Name) else tree.attr
        if self._text.isascii():
            return name
        return (ast.get_source_segment(self._text, tree) or name).rpartition(".")[2].strip()

    def _dotted(self, tree: ast.expr) -> str | None:
        names: list[str] = []
        while isinstance(tree, ast.Attribute):
            names.append(self._name(tree))
            tree = tree.value
        return ".".join([self._name(tree), *reversed(names)]) if isinstance(tree, ast.Name) else None

    def _field(self, name: str) -> Node:
        self.names.append(name)
        return named_or_path(RECORD, name)

    def _node(self, tree: ast.expr, depth: int) -> Node:
        self._nodes_left -= 1  # a chained comparison reads its middle terms twice, and they may be chains too
        if self._nodes_left < 0:
            self._refuse(tree, "the expression is too large")
        if depth > MAX_DEPTH or (self._dotted(tree) or "").count(".") > MAX_DEPTH:
            self._refuse(tree, f"an expression is nested at most {MAX_DEPTH} deep")
        inner = partial(self._node, depth=depth + 1)
        match tree:
            case ast.Constant():
                return constant(self._literal(tree, (type(None), bool, int, float, str), "a number or text"))
            case ast.Name() | ast.Attribute() if name := self._dotted(tree):
                return self._field(name)
            case ast.Attribute(value):
                return path_from(inner(value), [self._name(tree)])
            case ast.Subscript(ast.Call() as call, index) if self._signature(call)[0] == "split":
                arguments = list(map(inner, self._arguments(call, [2])))
                position = constant(self._literal(index, (int,), "a whole number"))
                return Node(Op.DEFAULT, _strict(Op.SPLIT_AT, *arguments, position), NONE)
            case ast.Subscript(value, index):
                return path_from(
                    inner(value), [self._literal(index, (int, str), "a whole number or a name in quotes")]
                )
            case ast.UnaryOp(op, operand):
                return _strict(_OPERATORS[type(op)], inner(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _strict(_OPERATORS[type(op)], inner(left), inner(right))
            case ast.BoolOp(op, values):
                return _balanced(partial(Node, _OPERATORS[type(op)]), list(map(inner, values)))
            case ast.IfExp(test, body, orelse):
                return select(truth(inner(test)), inner(body), inner(orelse))
            case ast.Compare(left, ops, rights):
                tests = map(partial(self._comparison, inner), [left, *rights], ops, rights)
                return _balanced(partial(Node, Op.BOTH), list(tests))
            case ast.Call():
                return self._call(tree, inner)
        self._refuse(tree, "this is not part of the language; it has fields, operators and a few functions")

    def _comparison(
        self, inner: Callable[[ast.expr], Node], left: ast.expr, op: ast.cmpop, right: ast.expr
    ) -> Node:
        if isinstance(op, ast.Is | ast.IsNot):
            test = Node(
                Op.IS, inner(left), constant(self._literal(right, (type(None), bool), "None, True or False"))
            )
        elif isinstance(op, ast.In | ast.NotIn):
            test = self._membership(inner, inner(left), right)
        elif any(isinstance(side, ast.Constant) and side.value is None for side in (left, right)):
            self._refuse(right, "a comparison with None is never true; write `is None` or `is not None`")
        else:
            return _strict(_OPERATORS[type(op)], inner(left), inner(right))
        return _strict(Op.NOT, test) if isinstance(op, ast.IsNot | ast.NotIn) else test

    def _membership(self, inner: Callable[[ast.expr], Node], wanted: Node, container: ast.expr) -> Node:
        if not isinstance(container, ast.Tuple | ast.List | ast.Set):
            return _strict(Op.CONTAINS, inner(container), wanted)
        members = list(map(inner, container.elts))
        if len(members) > _MOST_COMPARED and all(
            m.op is Op.CONSTANT and m.known is not None for m in members
        ):
            return _strict(Op.CONTAINS, constant(frozenset(member.known for member in members)), wanted)
        return _balanced(partial(Node, Op.EITHER), [_strict(Op.EQUAL, wanted, m) for m in members] or [FALSE])

    def _signature(self, call: ast.Call) -> tuple[str, list[ast.expr]]:
        """The function's name and arguments. `text.lower()` is `lower(text)`."""
        if isinstance(call.func, ast.Attribute):
            return call.func.attr, [call.func.value, *call.args]
        return call.func.id if isinstance(call.func, ast.Name) else "", call.args

    def _arguments(self, call: ast.Call, counts: Any) -> list[ast.expr]:
        name, arguments = self._signature(call)
        if call.keywords or len(arguments) not in counts:
            wanted = "2 or more" if len(counts) > 2 else " or ".join(map(str, counts))
            self._refuse(call, f"{name} takes {wanted} arguments, by position")
        return arguments

    def _call(self, call: ast.Call, inner: Callable[[ast.expr], Node]) -> Node:
        name, _ = self._signature(call)
        if name == "field":
            return self._field(self._literal(self._arguments(call, [1])[0], (str,), "a name in quotes"))
        if name == "matches":
            text, pattern = self._arguments(call, [2])
            return _strict(Op.CALL, inner(text), detail=partial(_matches, self._pattern(pattern)))
        if name in ("min", "max", "coalesce"):
            operands = list(map(inner, self._arguments(call, range(2, MAX_DEPTH))))
            if name == "coalesce":
                return reduce(
                    lambda rest, first: select(Node(Op.IS, first, NONE), rest, first), operands[::-1]
                )
            return reduce(partial(_strict, Op.LEAST if name == "min" else Op.GREATEST), operands)
        if name == "split":
            self._refuse(call, "take one part of a split, as in split('/')[0]")
        if name not in _FUNCTIONS:
            self._refuse(
                call, f"there is no such function; there are {', '.join(_NAMES)}{near_names(name, _NAMES)}"
            )
        arguments = self._arguments(call, _FUNCTIONS[name])
        meaning = _FUNCTIONS[name][len(arguments)]
        if not isinstance(meaning, Op):
            return _strict(Op.CALL, *map(inner, arguments), detail=meaning)
        if isinstance(ends := arguments[-1], ast.Tuple) and ends.elts and len(arguments) == 2:
            tests = [_strict(meaning, inner(arguments[0]), inner(end)) for end in ends.elts]
            return _balanced(partial(Node, Op.EITHER), tests)
        return _strict(meaning, *map(inner, arguments))

    def _pattern(self, tree: ast.expr) -> re.Pattern[str]:
        pattern = self._literal(tree, (str,), "a regular expression in quotes")
        try:
            return re.compile(pattern)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            self._refuse(tree, f"this is not a regular expression: {error}")


def _is_deeper(node: Node, levels: int) -> bool:
    level = {node}
    while level and levels:
        level, levels = {operand for node in level for operand in node.operands}, levels - 1
    return bool(level)


def _balanced(join: Callable[[Node, Node], Node], nodes: list[Node]) -> Node:
    """A long chain of `and` or `or` then makes a shallow tree."""
    half = len(nodes) // 2
    return join(_balanced(join, nodes[:half]), _balanced(join, nodes[half:])) if half else nodes[0]

"""`expr`: an expression over a record's fields, as a function and as part of a program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Number
from typing import Any

from streamcombine.compiler.expression_parser import RECORD, Parser
from streamcombine.compiler.fields import FieldTranslator, Formula, path_from
from streamcombine.compiler.graph import BINARY_OPS, COMPARISONS, Declined, Node
from streamcombine.compiler.operations import Pack, Symbol, as_node
from streamcombine.core.program import Op
from streamcombine.core.records import ABSENT, step_into
from streamcombine.errors import OptionError
from streamcombine.model.lookups import number_copy

_MOST_BITS = 1 << 16
_ON_NUMBERS = {*BINARY_OPS.values(), Op.NEGATE, Op.PLUS, Op.INVERT, Op.ABS, Op.ROUND, Op.FLOOR, Op.CEIL}
_ON_NUMBERS |= {Op.SQRT, Op.LOG, Op.EXP, Op.TO_FLOAT}
_ORDERING = {Op.LESS, Op.AT_MOST, Op.AT_LEAST, Op.GREATER, Op.LEAST, Op.GREATEST}
_GIVES_TEXT = {Op.LOWER, Op.UPPER, Op.STRIP, Op.SPLIT_AT}
# Their operands are of one type, and where they give one of them, so is their result.
_AMONG_EQUALS = {*COMPARISONS.values(), Op.LEAST, Op.GREATEST}


def expr(text: str) -> Callable[[Any], Any]:
    """An expression over a record's fields. It goes wherever a function of a record goes, and runs compiled.

    It has Python's syntax, but is never run as Python. A name is a field, `a.b` and `a[0]` reach inside
    one, and `field("Unit Price")` names any other. An absent field is None, which spreads as NULL does in
    SQL. The functions are `abs round min max len floor ceil sqrt log exp int float str coalesce matches`,
    and for text `lower upper strip startswith endswith split(sep)[i]`.

    Args:
        text: The expression. A mistake in it is an `OptionError` that points at it.

    Returns:
        A function of a record.

    Example:
        >>> sales = [{"price": 3, "qty": 2}, {"price": 5}]
        >>> await stc.combine_by_key(sales, stc.Sum(stc.expr("price * qty")), key=())
        {(): 6}
    """
    if not isinstance(text, str):
        raise OptionError(f'expr takes text, as in expr("price * qty"); not {text!r:.80}')
    return Expression(text)


class Expression(Formula):
    """With `reads_text`, fields that meet numbers are read from their number copies."""

    def __init__(self, text: str, reads_text: bool = False, as_number: bool = False) -> None:
        self._arguments = text, reads_text, as_number
        self.__name__ = text
        self._numbers: dict[str, None] = {}
        parser = Parser(text)
        tree, self._names = parser.parse(), parser.names
        self._tree = _NumberReader(self._numbers).rewritten(tree, as_number) if reads_text else tree

    def __repr__(self) -> str:
        return f"expr({self.__name__!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, self._arguments

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._arguments == other._arguments

    def __hash__(self) -> int:
        return hash(self._arguments)

    def __call__(self, value: Any) -> Any:
        return self._function(value, {})

    @cached_property
    def _function(self) -> Evaluate:
        return _Closures(self._tree).of(self._tree)

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        if isinstance(value, Pack):
            raise Declined("reads a tuple that a function built")
        copies = {RECORD: as_node(value)}

        def copy(node: Node) -> Node:
            if node.operands and node not in copies:
                operands = map(copy, node.operands)
                copies[node] = Node(node.op, *operands, detail=node.detail, skips_none=node.skips_none)
            return copies.get(node, node)

        return translator.note(copy(self._tree))

    def identity(self) -> str:
        return repr(self)

    def names(self) -> Iterable[str]:
        return self._names

    def over_text(self, numbers: dict[str, None], as_number: bool) -> Formula:
        rewritten = Expression(self.__name__, True, as_number)
        numbers |= rewritten._numbers
        return rewritten


def _column_of(node: Node) -> str | None:
    """The name of the record's own field that this node is, if it is one."""
    found = node.operands[0] if node.op is Op.DEFAULT else node
    is_column = found.op is Op.PATH and found.operands[0] is RECORD and isinstance(found.detail, str)
    return found.detail if is_column else None


class _NumberReader:
    """Rewrites an expression so that each field that meets arithmetic or a number is read as a number."""

    def __init__(self, numbers: dict[str, None]) -> None:
        self._numbers = numbers
        self._types: dict[Node, set[type]] = {}
        self._rewritten: dict[tuple[Node, bool], Node] = {}

    def _types_of(self, node: Node) -> set[type]:
        """Which of Number and str it is known to give."""
        if node not in self._types:
            op, found = node.op, set[type]()
            if op is Op.CONSTANT:
                found = {kind for kind in (Number, str) if isinstance(node.known, kind)}
            elif op in (Op.SELECT, Op.DEFAULT, Op.ADD, Op.LEAST, Op.GREATEST, Op.BOTH, Op.EITHER):
                found = found.union(*map(self._types_of, node.operands[op is Op.SELECT :]))
                if op is Op.ADD or (op in _ORDERING and not found):
                    found = {str if str in found else Number}
            elif op in _GIVES_TEXT or node.detail in (str, str.strip):
                found = {str}
            elif op in _ON_NUMBERS or op in (Op.LEN, Op.TO_INT) or _is_numeric_call(node):
                found = {Number}
            self._types[node] = found
        return self._types[node]

    def rewritten(self, node: Node, as_number: bool) -> Node:
        if (node, as_number) not in self._rewritten:
            self._rewritten[node, as_number] = self._rewrite(node, as_number)
        return self._rewritten[node, as_number]

    def _rewrite(self, node: Node, as_number: bool) -> Node:
        if (column := _column_of(node)) is not None and as_number:
            self._numbers[column] = None
            return path_from(RECORD, [number_copy(column)])
        if column is not None or not node.operands:
            return node
        op, types = node.op, set[type]().union(*map(self._types_of, node.operands[node.op is Op.SELECT :]))
        if op in _AMONG_EQUALS or op in (Op.SELECT, Op.BOTH, Op.EITHER):
            passes_on = op not in COMPARISONS.values()
            has_number = types == {Number} and op not in (Op.BOTH, Op.EITHER)
            has_number |= op in _ORDERING and not types  # two cells: as text, 9 would come after 10
            has_number |= op is Op.EITHER and node.operands[1].op is Op.CONSTANT and types == {Number}
            wants_numbers = has_number or (as_number and passes_on)
        else:
            wants_numbers = (op in _ON_NUMBERS and str not in types) or _is_numeric_call(node)
        operands = (
            self.rewritten(operand, wants_numbers and not (op is Op.SELECT and at == 0))
            for at, operand in enumerate(node.operands)
        )
        return Node(op, *operands, detail=node.detail, skips_none=node.skips_none)


def _is_numeric_call(node: Node) -> bool:
    return node.op is Op.CALL and getattr(node.detail, "__name__", "") in ("rounded", "log")


def _on_numbers(function: Callable[[Any, Any], Any], bits: Callable[[int, int], int]) -> Callable[..., Any]:
    """Python would repeat or format text with these, or compute an integer of any size."""

    def checked(left: Any, right: Any) -> Any:
        if isinstance(left, str | bytes | list | tuple) or isinstance(right, str | bytes | list | tuple):
            raise TypeError(f"expected two numbers, got {type(left).__name__} and {type(right).__name__}")
        if isinstance(left, int) and isinstance(right, int) and bits(left, right) > _MOST_BITS:
            raise OverflowError(f"the result would have more than {_MOST_BITS:,} bits")
        return function(left, right)

    return checked


def _split_at(text: str, separator: str, position: int) -> Any:
    parts = str.split(text, separator)
    return parts[position] if -len(parts) <= position < len(parts) else ABSENT


_IN_EXPRESSIONS = {
    Op.MULTIPLY: _on_numbers(operator.mul, lambda a, b: a.bit_length() + b.bit_length()),
    Op.MODULO: _on_numbers(operator.mod, lambda a, b: 0),
    Op.POWER: _on_numbers(operator.pow, lambda a, b: (a.bit_length() - 1) * max(b, 0)),
    Op.SHIFT_LEFT: _on_numbers(operator.lshift, lambda a, b: a.bit_length() + b),
    Op.SPLIT_AT: _split_at,
}

# Takes the record, and the values so far of the nodes that are used more than once.
Evaluate = Callable[[Any, dict[Node, Any]], Any]


class _Closures:
    """An expression as nested Python functions: the specification of its program."""

    def __init__(self, tree: Node) -> None:
        self._made: dict[Node, Evaluate] = {}
        self._shared: set[Node] = set()
        seen, waiting = set(), [tree]
        while waiting:
            if (node := waiting.pop()) in seen:
                self._shared.add(node)
            else:
                seen.add(node)
                waiting += node.operands

    def of(self, node: Node) -> Evaluate:
        if node not in self._made:
            function = self._function(node)

            def once(record: Any, values: dict[Node, Any]) -> Any:
                return values[node] if node in values else values.setdefault(node, function(record, values))

            self._made[node] = once if node.operands and node in self._shared else function
        return self._made[node]

    def _function(self, node: Node) -> Evaluate:
        detail, operands = node.detail, list(map(self.of, node.operands))
        match node.op, operands:
            case Op.ARGUMENT, _:
                return lambda record, values: record
            case Op.CONSTANT, _:
                return lambda record, values: detail
            case Op.PATH, [a]:
                return lambda *given: step_into(a(*given), detail)
            case Op.DEFAULT, [a, b]:
                return lambda *given: b(*given) if (found := a(*given)) is ABSENT else found
            case Op.SELECT, [a, b, c]:
                return lambda *given: b(*given) if a(*given) else c(*given)
            case Op.BOTH | Op.EITHER, [a, b]:
                return _junction(a, b, decisive=node.op is Op.EITHER)
        meaning, skips_none = _IN_EXPRESSIONS.get(node.op, detail), node.skips_none

        def apply(*given: Any) -> Any:
            found = [operand(*given) for operand in operands]
            for value in found if skips_none else ():
                if value is None:
                    return None
            return meaning(*found)

        return apply


def _junction(left: Evaluate, right: Evaluate, decisive: bool) -> Evaluate:
    """An operand whose truth is `decisive` is the result. Failing that, None on either side gives None."""

    def join(*given: Any) -> Any:
        first = left(*given)
        if first is not None and bool(first) is decisive:
            return first
        second = right(*given)
        return second if first is not None or (second is not None and bool(second) is decisive) else None

    return join

"""Python's operations on values that are not known yet: each adds nodes to a graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from streamcombine.compiler.graph import (
    FAILED,
    FALSE,
    MEANINGS,
    NONE,
    TRUE,
    UNKNOWN,
    Declined,
    Node,
    constant,
    rounded,
    select,
    truth,
)
from streamcombine.core.program import Op

_MOST_COMPARED = 16  # members of a constant set that are compared one by one rather than looked up


class Pack(NamedTuple):
    """A tuple or list that the function builds. A list's `identity` is shared by all names for it."""

    items: tuple[Node, ...]
    kind: type = tuple
    identity: object = None


class BoundMethod(NamedTuple):
    """A method that was looked up, and is about to be called."""

    receiver: Symbol
    name: str


class SplitText(NamedTuple):
    """`text.split(separator)`, of which one item may be taken. `check` fails if the split itself would."""

    text: Node
    separator: Node
    check: Node


Symbol: TypeAlias = Node | Pack | BoundMethod | SplitText

_ONE_OPERAND = {
    Op.NOT,
    Op.TRUTH,
    Op.NEGATE,
    Op.PLUS,
    Op.INVERT,
    Op.ABS,
    Op.TO_INT,
    Op.TO_FLOAT,
    Op.ROUND,
    Op.LEN,
}
_ONE_OPERAND |= {Op.FLOOR, Op.CEIL, Op.FABS, Op.SQRT, Op.LOG, Op.EXP, Op.LOWER, Op.UPPER, Op.STRIP}
# By the id of the function, since a callable need not be hashable.
_OPS = {id(function): op for op, function in MEANINGS.items()}
_OPS |= {id(operator.abs): Op.ABS, id(operator.truth): Op.TRUTH, id(operator.iadd): Op.ADD}
_MATH = (
    "acos asin atan atan2 cbrt copysign cos cosh degrees erf erfc exp2 expm1 fmod gcd hypot isclose isqrt log"
)
_MATH += " log10 log1p log2 pow radians remainder sin sinh tan tanh trunc"
_TEXT_METHODS = (
    "casefold endswith isalpha isdigit lower lstrip removeprefix removesuffix rstrip startswith strip upper"
)
_WITHOUT_EFFECTS = {id(getattr(math, name)) for name in _MATH.split()} | {id(str)}
_WITHOUT_EFFECTS |= {id(getattr(str, name)) for name in _TEXT_METHODS.split()}
_FLOAT_TESTS: dict[int, Callable[[Node], tuple[Op, Node]]] = {
    id(math.isnan): lambda size: (Op.UNEQUAL, size),
    id(math.isinf): lambda size: (Op.EQUAL, constant(math.inf)),
    id(math.isfinite): lambda size: (Op.LESS, constant(math.inf)),
}


def as_node(symbol: Symbol) -> Node:
    if not isinstance(symbol, Node):
        what = f"a {symbol.kind.__name__}" if isinstance(symbol, Pack) else "a method's result or a method"
        raise Declined(f"uses {what} where only a single value is compiled")
    return symbol


def symbol_of(value: Any) -> Symbol:
    """For a constant."""
    if type(value) is tuple and len(value) <= _MOST_COMPARED:
        return Pack(tuple(map(constant, value)))
    return constant(value)


class Operations:
    """`unchecked` holds the nodes that were computed and that nothing has used yet.

    Python would have raised for any of them, so a program must fail if one does, used or not.
    """

    def __init__(self, record: Node | None = None) -> None:
        self.unchecked: dict[Node, None] = {}
        self.names_may_change = False
        self._record = record

    def note(self, node: Node, *used: Node) -> Node:
        """`node` fails if any of `used` does."""
        for operand in used:
            self.unchecked.pop(operand, None)
        self.unchecked[node] = None
        return node

    def apply(self, op: Op, *operands: Symbol, detail: Any = None) -> Node:
        nodes = list(map(as_node, operands))
        return self.note(Node(op, *nodes, detail=detail), *nodes)

    def test(self, symbol: Symbol) -> Node:
        node = as_node(symbol)
        return self.note(truth(node), node)

    def require(self, test: Node) -> None:
        self.note(select(test, TRUE, FAILED), test)

    def pinned(self, symbol: Symbol) -> Any:
        """The present value of a constant or a global. Once the global is rebound, the program fails."""
        node = as_node(symbol)
        if node.op is not Op.CONSTANT and node.known is not UNKNOWN:
            same = Op.EQUAL if type(node.known) is str else Op.IS
            self.require(self.apply(same, node, constant(node.known)))
        return node.known

    def attribute(self, symbol: Symbol, name: str) -> Symbol:
        node = as_node(symbol)
        is_method = type(node.known) in (dict, str) and hasattr(node.known, name)
        if is_method or (node.known is str and name in _TEXT_METHODS.split()):
            return BoundMethod(node, name)
        found = self.apply(Op.ATTRIBUTE, node, detail=name)
        if type(node.known) is ModuleType:
            found.known = vars(node.known).get(name, UNKNOWN)
        return found

    def _key(self, key: Symbol) -> str | int | None:
        """A name or index that is the same for every record."""
        node = as_node(key)
        if node.op is Op.CONSTANT and type(node.known) in (str, int):
            return node.known  # type: ignore[no-any-return]
        if type(node.known) is not str:
            return None
        self.names_may_change = True
        return self.pinned(node)  # type: ignore[no-any-return]

    def item(self, container: Symbol, key: Symbol) -> Symbol:
        index = as_node(key)
        if isinstance(container, SplitText):
            self.unchecked.pop(container.check, None)
            return self.or_else(self.apply(Op.SPLIT_AT, container.text, container.separator, index), FAILED)
        if isinstance(container, Pack):
            return container.items[self.position(container, index)]
        if index.op is Op.CONSTANT and type(index.known) is slice:
            return self.apply(Op.CALL, container, detail=operator.itemgetter(index.known))
        if (name := self._key(key)) is None:
            return self.apply(Op.LOOK_UP, container, key, detail=operator.getitem)
        return self.apply(Op.ITEM, container, detail=name)

    def position(self, pack: Pack, index: Node) -> int:
        size = len(pack.items)
        if index.op is not Op.CONSTANT or type(index.known) is not int or not -size <= index.known < size:
            raise Declined(f"indexes a {pack.kind.__name__} by something other than a fixed position in it")
        return index.known % size

    def or_else(self, found: Node, default: Node) -> Node:
        return self.note(Node(Op.DEFAULT, found, default), found)

    def unpack(self, symbol: Symbol, count: int, only_tuple: bool = False) -> Sequence[Node]:
        if isinstance(symbol, Pack) and len(symbol.items) == count:
            return symbol.items
        self.require(self.apply(Op.IS_SEQUENCE, symbol, constant(count), constant(only_tuple)))
        return [self.apply(Op.ITEM, symbol, detail=index) for index in range(count)]

    def _any(self, tests: Sequence[Node]) -> Node:
        return reduce(lambda a, b: self.apply(Op.BIT_OR, a, b), tests) if tests else FALSE

    def _text(self, node: Node) -> Node:
        """The node, but failing unless it is text."""
        is_text = node.op is Op.CONSTANT and type(node.known) is str
        return node if is_text else self.apply(Op.ADD, node, constant(""))

    def contains(self, container: Symbol, wanted: Symbol) -> Node:
        members = container.known if isinstance(container, Node) and container.op is Op.CONSTANT else None
        if type(members) is frozenset and 0 < len(members) <= _MOST_COMPARED:
            container = symbol_of(tuple(members))
        if isinstance(container, Pack):
            if not all(item.op is Op.CONSTANT and item.known == item.known for item in container.items):
                self.require(self.apply(Op.EQUAL, wanted, wanted))  # a NaN would be found by identity
            return self._any([self.apply(Op.EQUAL, wanted, item) for item in container.items])
        if container is self._record and isinstance(name := self._key(wanted), str):
            absent = constant(object())
            found = self.or_else(self.apply(Op.GET, container, detail=name), absent)
            return self.apply(Op.NOT, self.apply(Op.IS, found, absent))
        return self.apply(Op.CONTAINS, container, wanted)

    def call(self, callee: Symbol, arguments: Sequence[Symbol]) -> Symbol:
        if not isinstance(callee, BoundMethod):
            return self.call_builtin(self.pinned(callee), arguments)
        receiver, name = as_node(callee.receiver), callee.name
        if type(receiver.known) is ModuleType:
            return self.call(self.attribute(receiver, name), arguments)
        if name == "get" and len(arguments) in (1, 2):
            key, default = arguments[0], as_node(arguments[1]) if arguments[1:] else NONE
            if (field := self._key(key)) is None:
                return self.apply(Op.LOOK_UP, receiver, key, default, detail=dict.get)
            return self.or_else(self.apply(Op.GET, receiver, detail=field), default)
        if name == "split" and len(arguments) == 1:
            separator = as_node(arguments[0])
            return SplitText(receiver, separator, self.apply(Op.SPLIT_AT, receiver, separator, constant(0)))
        if name not in _TEXT_METHODS.split():
            raise Declined(f"calls the method {name}")
        is_unbound = receiver.known is str and self.pinned(receiver)
        return self.call_builtin(getattr(str, name), arguments if is_unbound else [receiver, *arguments])

    def call_builtin(self, function: Any, arguments: Sequence[Symbol]) -> Symbol:
        op, count = _OPS.get(id(function)), len(arguments)
        first = arguments[0] if arguments else NONE
        if op in (Op.LEAST, Op.GREATEST):
            items = first.items if count == 1 and isinstance(first, Pack) else arguments
            if len(items) > 1:
                return reduce(lambda a, b: self.apply(op, a, b), items)
        elif op is Op.LEN and count == 1 and isinstance(first, Pack):
            return constant(len(first.items))
        elif op is Op.CONTAINS and count == 2:
            return self.contains(*arguments)
        elif op in (Op.STARTS_WITH, Op.ENDS_WITH) and count == 2 and isinstance(arguments[1], Pack):
            ends = arguments[1].items if arguments[1].kind is tuple else ()  # Python refuses a list
            return self._any([self.apply(op, first, self._text(end)) for end in ends or [FAILED]])
        elif op is Op.NOT and count == 1:
            return self.apply(op, self.test(first))
        elif op is not None and count == (1 if op in _ONE_OPERAND else 2):
            return self.apply(op, *arguments)
        elif function is round and count == 2:
            return self.apply(Op.CALL, *arguments, detail=rounded)
        elif function is pow and count == 2:
            return self.apply(Op.POWER, *arguments)
        elif function is operator.getitem and count == 2:
            return self.item(*arguments)
        elif id(function) in _FLOAT_TESTS and count == 1:
            size = self.apply(Op.FABS, first)
            comparison, other = _FLOAT_TESTS[id(function)](size)
            return self.apply(comparison, size, other)
        elif id(function) in _WITHOUT_EFFECTS and 1 <= count <= 3:
            if function is math.copysign:  # a program does not keep the sign of a NaN
                self.require(self.apply(Op.EQUAL, arguments[-1], arguments[-1]))
            return self.apply(Op.CALL, *arguments, detail=function)
        elif type(function) in (operator.itemgetter, operator.attrgetter) and count == 1:
            return self._get(function, first)
        what = "something that is not known beforehand" if function is UNKNOWN else name_of(function)
        raise Declined(f"calls {what}")

    def _get(self, getter: Any, symbol: Symbol) -> Symbol:
        names = getter.__reduce__()[1]
        if type(getter) is operator.itemgetter:
            found = [self.item(symbol, constant(name)) for name in names]
        else:
            found = [reduce(self.attribute, name.split("."), symbol) for name in names]
        return found[0] if len(found) == 1 else Pack(tuple(map(as_node, found)))


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else f"a {type(function).__name__}"

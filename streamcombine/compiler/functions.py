"""Translating a plain Python function, by running its bytecode on values that are not known yet.

Both sides of each branch are run. Where they meet again, each value that differs becomes a SELECT.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from streamcombine.compiler.bytecode import actions_of
from streamcombine.compiler.graph import (
    BINARY_OPS,
    COMPARISONS,
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Declined,
    Node,
    after,
    constant,
    select,
)
from streamcombine.compiler.operations import BoundMethod, Operations, Pack, Symbol, as_node, symbol_of
from streamcombine.core.program import EMPTY_DICT, Op

_RETURN = -1  # in place of an offset: where every `return` jumps to

Condition = tuple[tuple[Node, bool], ...]  # tests, each with the outcome that leads here


def translate(operations: Operations, function: Any, arguments: Sequence[Symbol]) -> Symbol:
    """What `function(*arguments)` gives. Raises Declined."""
    if type(function) is MethodType and type(function.__func__) is FunctionType:
        function, arguments = function.__func__, [constant(function.__self__), *arguments]
    if type(function) is not FunctionType:
        return operations.call_builtin(function, arguments)
    return _Interpreter(operations, function, arguments).run()


@dataclass
class _Branch:
    """One way through the function, as far as it has come."""

    condition: Condition
    stack: list[Symbol]
    variables: dict[str, Symbol]
    unchecked: dict[Node, None]


def _all_of(condition: Condition) -> Node:
    """A later test counts only where the earlier ones hold, since only there did Python make it."""
    *earlier, (test, outcome) = condition
    node = test if outcome else Node(Op.NOT, test)
    for test, outcome in reversed(earlier):
        node = select(test, node, FALSE) if outcome else select(test, FALSE, node)
    return node


class _Join:
    """Two branches that meet, as one."""

    def __init__(self, one: _Branch, other: _Branch) -> None:
        shared = 0
        while one.condition[shared] == other.condition[shared]:
            shared += 1
        ours, theirs, condition = one.condition[shared:], other.condition[shared:], one.condition[:shared]
        if len(ours) == len(theirs) == 1 and ours[0][0] is theirs[0][0]:
            self._test = ours[0][0]
            one, other = (one, other) if ours[0][1] else (other, one)
        else:
            self._test = _all_of(ours)
            condition += ((select(self._test, TRUE, _all_of(theirs)), True),)
        self.mixes_lists = False
        self._unchecked = {node: None for node in one.unchecked if node in other.unchecked}
        self._ours = {node: None for node in one.unchecked if node not in other.unchecked}
        self._theirs = {node: None for node in other.unchecked if node not in one.unchecked}
        stack = [self._either(a, b) for a, b in zip(one.stack, other.stack, strict=True)]
        if any(symbol is None for symbol in stack):
            raise Declined("gives values of different shapes in its branches")
        variables = {name: self._either(a, other.variables.get(name)) for name, a in one.variables.items()}
        if self._ours or self._theirs:
            self._check(select(self._test, after(TRUE, self._ours), after(TRUE, self._theirs)))
        self.branch = _Branch(
            condition,
            [symbol for symbol in stack if symbol is not None],
            {name: symbol for name, symbol in variables.items() if symbol is not None},
            self._unchecked,
        )

    def _check(self, chosen: Node) -> None:
        self._unchecked.pop(self._test, None)
        self._unchecked[chosen] = None

    def _choose(self, a: Node, b: Node) -> Node:
        if a is b:
            return a
        chosen = select(self._test, a, b)
        if a in self._ours or b in self._theirs or self._test in self._unchecked:
            self._ours.pop(a, None)
            self._theirs.pop(b, None)
            self._check(chosen)
        return chosen

    def _either(self, a: Symbol, b: Symbol | None) -> Symbol | None:
        if a is b:
            return a
        if isinstance(a, Node) and isinstance(b, Node):
            return self._choose(a, b)
        if isinstance(a, Pack) and isinstance(b, Pack) and (a.kind, len(a.items)) == (b.kind, len(b.items)):
            self.mixes_lists |= a.identity is not b.identity
            return a._replace(items=tuple(map(self._choose, a.items, b.items)))
        return None


class _Interpreter:
    """Has a method `on_...` for each action of bytecode.py."""

    def __init__(self, operations: Operations, function: FunctionType, arguments: Sequence[Symbol]) -> None:
        code, self._function, self._ops = function.__code__, function, operations
        self._actions = actions_of(code)
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        variables = {
            name: symbol_of(value) for name, value in (defaults | (function.__kwdefaults__ or {})).items()
        }
        variables |= zip(names, arguments, strict=False)
        if len(arguments) > len(names) or len(variables) < len(names) + code.co_kwonlyargcount:
            raise Declined(f"cannot be called with {len(arguments)} arguments")
        self._branch = _Branch((), [], variables, operations.unchecked)
        self._waiting: dict[int, list[_Branch]] = {}  # by the offset that they have jumped to
        self._is_reachable, self._may_change_lists = True, True

    def run(self) -> Symbol:
        for offset, actions in self._actions:
            if offset in self._waiting:
                self._gather(offset)
            for name, argument in actions if self._is_reachable else ():
                if (result := getattr(self, f"on_{name}")(argument)) is not None:
                    self._branch.stack.append(result)
        self._gather(_RETURN)
        return self._pop()

    def _gather(self, offset: int) -> None:
        branches = self._waiting.pop(offset) + [self._branch] * self._is_reachable
        while len(branches) > 1:  # the latest to part are joined first, which keeps conditions short
            join = _Join(branches.pop(), branches.pop())
            self._may_change_lists &= not join.mixes_lists
            branches.append(join.branch)
        self._branch, self._is_reachable = branches[0], True
        self._ops.unchecked = self._branch.unchecked

    def _pop(self) -> Symbol:
        return self._branch.stack.pop()

    def _take(self, count: int) -> list[Symbol]:
        return [self._pop() for _ in range(count)][::-1]

    def on_jump(self, offset: int) -> None:
        self._waiting.setdefault(offset, []).append(self._branch)
        self._is_reachable = False

    def on_give(self, _: None) -> None:
        self._branch = _Branch(self._branch.condition, [self._pop()], {}, self._branch.unchecked)
        self.on_jump(_RETURN)

    def on_jump_if(self, offset: int, outcome: bool = True) -> None:
        # Conditions are told apart by the identity of their tests, so each jump gets a node of its own.
        test, here = self._ops.apply(Op.AFTER, self._ops.test(self._pop()), TRUE), self._branch
        condition = (*here.condition, (test, outcome))
        taken = _Branch(condition, here.stack.copy(), here.variables.copy(), here.unchecked.copy())
        self._waiting.setdefault(offset, []).append(taken)
        here.condition += ((test, not outcome),)

    def on_jump_unless(self, offset: int) -> None:
        self.on_jump_if(offset, outcome=False)

    def on_drop(self, _: None) -> None:
        self._pop()

    def on_copy(self, depth: int) -> Symbol:
        return self._branch.stack[-depth]

    def on_swap(self, depth: int) -> None:
        stack = self._branch.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    def on_constant(self, value: Any) -> Symbol:
        return symbol_of(value)

    def on_load(self, name: str) -> Symbol:
        if name not in self._branch.variables:
            raise Declined(f"may leave {name} unset, or give it values of different shapes")
        return self._branch.variables[name]

    def on_store(self, name: str) -> None:
        self._branch.variables[name] = self._pop()

    def on_load_global(self, name: str) -> Symbol:
        function: Any = self._function  # its declared type lacks __builtins__
        scope, builtins = function.__globals__, function.__builtins__
        if type(scope) is not dict or type(builtins) is not dict:
            raise Declined("has globals that are not a plain dict")
        known = scope.get(name, builtins.get(name, UNKNOWN))
        return self._ops.note(Node(Op.GLOBAL, detail=(scope, builtins, name), known=known))

    def on_load_cell(self, name: str) -> Symbol:
        cell = (self._function.__closure__ or ())[self._function.__code__.co_freevars.index(name)]
        try:
            known = cell.cell_contents
        except ValueError:  # it is assigned later
            known = UNKNOWN
        return self._ops.note(Node(Op.CELL, detail=cell, known=known))

    def on_attribute(self, name: str) -> Symbol:
        return self._ops.attribute(self._pop(), name)

    def on_method(self, name: str) -> Symbol:
        return BoundMethod(self._pop(), name)

    def on_call(self, count: int) -> Symbol:
        callee, *arguments = self._take(count + 1)
        return self._ops.call(callee, arguments)

    def on_item(self, _: None) -> Symbol:
        return self._ops.item(*self._take(2))

    def on_store_item(self, _: None) -> None:
        value, target, index = self._take(3)
        if not (isinstance(target, Pack) and target.kind is list and self._may_change_lists):
            raise Declined("changes an item of something other than its own list of fixed length")
        items = list(target.items)
        items[self._ops.position(target, as_node(index))] = as_node(value)
        changed, branch = target._replace(items=tuple(items)), self._branch

        def updated(symbol: Symbol) -> Symbol:
            return changed if isinstance(symbol, Pack) and symbol.identity is target.identity else symbol

        branch.stack = list(map(updated, branch.stack))
        branch.variables = {name: updated(symbol) for name, symbol in branch.variables.items()}

    def on_slice(self, count: int) -> Symbol:
        bounds = list(map(as_node, self._take(count)))
        if any(bound.op is not Op.CONSTANT for bound in bounds):
            raise Declined("takes a slice whose bounds vary")
        return constant(slice(*(bound.known for bound in bounds)))

    def on_tuple(self, count: int) -> Symbol:
        return Pack(tuple(map(as_node, self._take(count))))

    def on_list(self, count: int) -> Symbol:
        return Pack(tuple(map(as_node, self._take(count))), list, object())

    def on_extend(self, depth: int) -> Symbol:
        target, more = self._take(2)
        if not (depth == 1 and isinstance(target, Pack) and isinstance(more, Pack)):
            raise Declined("builds a list whose length may vary")
        return target._replace(items=target.items + more.items)

    def on_dict(self, count: int) -> Symbol:
        """For `.get(name, {})`. This one dict stands for all, so it fails if it would become a result."""
        if count:
            raise Declined("builds a dict")
        return constant(EMPTY_DICT)

    def on_unpack(self, count: int) -> None:
        self._branch.stack += reversed(self._ops.unpack(self._pop(), count))

    def on_binary(self, sign: str) -> Symbol:
        if sign not in BINARY_OPS:
            raise Declined(f"uses the operator {sign}")
        return self._ops.apply(BINARY_OPS[sign], *self._take(2))

    def on_compare(self, sign: str) -> Symbol:
        return self._ops.apply(COMPARISONS[sign], *self._take(2))

    def _negated_if(self, negate: int, test: Node) -> Node:
        return self._ops.apply(Op.NOT, test) if negate else test

    def _is(self, one: Symbol, other: Symbol) -> Node:
        if (
            isinstance(one, Pack)
            and isinstance(other, Node)
            and other.op is Op.CONSTANT
            and other.known is None
        ):
            return FALSE
        return self._ops.apply(Op.IS, one, other)

    def on_identical(self, negate: int) -> Symbol:
        return self._negated_if(negate, self._is(*self._take(2)))

    def on_is_none(self, _: int) -> Symbol:
        return self._is(self._pop(), NONE)

    def on_contains(self, negate: int) -> Symbol:
        wanted, container = self._take(2)
        return self._negated_if(negate, self._ops.contains(container, wanted))

    def on_truth(self, _: None) -> Symbol:
        return self._ops.test(self._pop())

    def on_negation(self, _: None) -> Symbol:
        return self._ops.apply(Op.NOT, self._ops.test(self._pop()))

    def on_negative(self, _: None) -> Symbol:
        return self._ops.apply(Op.NEGATE, self._pop())

    def on_positive(self, _: None) -> Symbol:
        return self._ops.apply(Op.PLUS, self._pop())

    def on_inverse(self, _: None) -> Symbol:
        return self._ops.apply(Op.INVERT, self._pop())

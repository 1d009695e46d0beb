"""CPython's bytecode, as a few instructions that are alike in every version. Only this file knows versions.

The stack here has no NULL or `self` beneath a callable: a call takes its arguments and one thing to call.
"""

import dis
import inspect
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, TypeAlias

from streamcombine.compiler.graph import Declined

_KNOWN_VERSIONS = [(3, 11), (3, 12), (3, 13), (3, 14)]
_MOST_BYTES = 4000

Action: TypeAlias = tuple[str, Any]

_IGNORED = {"RESUME", "NOP", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "EXTENDED_ARG", "NOT_TAKEN"}
# The actions of each instruction. Each is given the instruction's argument.
_ACTIONS = {
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
    "RETURN_CONST": "constant give",
    "RETURN_VALUE": "give",
    "LOAD_FAST": "load",
    "LOAD_FAST_CHECK": "load",
    "LOAD_FAST_BORROW": "load",
    "STORE_FAST": "store",
    "LOAD_GLOBAL": "load_global",
    "LOAD_DEREF": "load_cell",
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "method",
    "CALL": "call",
    "POP_TOP": "drop",
    "COPY": "copy",
    "SWAP": "swap",
    "BINARY_SUBSCR": "item",
    "STORE_SUBSCR": "store_item",
    "BUILD_SLICE": "slice",
    "BUILD_TUPLE": "tuple",
    "BUILD_LIST": "list",
    "LIST_EXTEND": "extend",
    "BUILD_MAP": "dict",
    "UNPACK_SEQUENCE": "unpack",
    "COMPARE_OP": "compare",
    "IS_OP": "identical",
    "CONTAINS_OP": "contains",
    "TO_BOOL": "truth",
    "UNARY_NOT": "negation",
    "UNARY_NEGATIVE": "negative",
    "UNARY_POSITIVE": "positive",
    "UNARY_INVERT": "inverse",
    "JUMP_FORWARD": "jump",
    "POP_JUMP_IF_TRUE": "jump_if",
    "POP_JUMP_IF_FALSE": "jump_unless",
    "POP_JUMP_IF_NONE": "is_none jump_if",
    "POP_JUMP_IF_NOT_NONE": "is_none jump_unless",
}
# Instructions whose argument is two names, one for each action.
_PAIRED = {
    "LOAD_FAST_LOAD_FAST": ("load", "load"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("load", "load"),
    "STORE_FAST_LOAD_FAST": ("store", "load"),
    "STORE_FAST_STORE_FAST": ("store", "store"),
}
_IN_WORDS = {
    "ITER": "has a loop",
    "BACKWARD": "has a loop",
    "RAISE": "can raise",
    "ASSERTION": "can raise",
    "FORMAT": "formats text",
    "KW": "passes an argument by name",
    "STORE_": "changes something outside itself",
    "MAKE_": "defines a function",
}
# BINARY_OP's signs by its argument: plain, in place, and from Python 3.14 an item.
_SIGNS = [*["+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^"] * 2, "[]"]
_COMPARISON_SHIFT = 5 if sys.version_info >= (3, 13) else 4 if sys.version_info >= (3, 12) else 0
_UNARY_POSITIVE = 5  # the argument of CALL_INTRINSIC_1
_NAMES = [name.replace("_FORWARD_IF", "_IF") for name in dis.opname]


def _variable(code: CodeType, number: int) -> str:
    """A function with cells of its own is declined at MAKE_CELL, so none stand between these two."""
    return (code.co_varnames + code.co_freevars)[number]


def _actions(code: CodeType, name: str, number: int, next_offset: int) -> list[Action]:
    """`number` is the instruction's argument. `dis` would decode it, at four times the cost."""
    argument: Any = number
    if name in _PAIRED:
        first, second = _PAIRED[name]
        return [(first, _variable(code, number >> 4)), (second, _variable(code, number & 15))]
    if "_FAST" in name or name == "LOAD_DEREF":
        argument = _variable(code, number)
    elif name in ("LOAD_CONST", "RETURN_CONST"):
        argument = code.co_consts[number]
    elif name == "LOAD_ATTR" and sys.version_info >= (3, 12):
        name, argument = "LOAD_METHOD" if number & 1 else name, code.co_names[number >> 1]
    elif name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
        argument = code.co_names[number >> (name == "LOAD_GLOBAL")]
    elif name == "COMPARE_OP":
        argument = dis.cmp_op[number >> _COMPARISON_SHIFT]
    elif "JUMP" in name:
        argument = next_offset + 2 * number
    if name in _ACTIONS:
        return [(action, argument) for action in _ACTIONS[name].split()]
    if name == "BINARY_OP":
        return [("item", None) if _SIGNS[number] == "[]" else ("binary", _SIGNS[number])]
    if name == "BINARY_SLICE":
        return [("slice", 2), ("item", None)]
    if name in ("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"):
        return [("copy", 1), ("jump_if" if "TRUE" in name else "jump_unless", argument), ("drop", None)]
    if name == "CALL_INTRINSIC_1" and number == _UNARY_POSITIVE:
        return [("positive", None)]
    if name == "LOAD_COMMON_CONSTANT" and number == 0:
        name = "LOAD_ASSERTION_ERROR"
    said = (words for part, words in _IN_WORDS.items() if part in name)
    raise Declined(next(said, f"uses the instruction {name}"))


@lru_cache(256)
def actions_of(code: CodeType) -> list[tuple[int, list[Action]]]:
    """The offset and actions of each instruction. Every jump goes forward."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] not in _KNOWN_VERSIONS:
        raise Declined("is bytecode of a Python that this version of streamcombine does not know")
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR):
        raise Declined("is a generator, or takes any number of arguments")
    if code.co_exceptiontable:
        raise Declined("has a `try`, a `with` or a comprehension")
    raw = code.co_code
    if len(raw) > _MOST_BYTES:
        raise Declined("is too long")
    offsets = [at for at in range(0, len(raw), 2) if raw[at]]  # opcode 0 is an instruction's inline cache
    decoded, high_bits = [], 0
    for offset, next_offset in pairwise([*offsets, len(raw)]):
        name, number = _NAMES[raw[offset]], high_bits | raw[offset + 1]
        high_bits = number << 8 if name == "EXTENDED_ARG" else 0
        decoded.append((offset, [] if name in _IGNORED else _actions(code, name, number, next_offset)))
    return decoded

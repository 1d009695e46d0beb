"""CPython's bytecode, as a few instructions that are alike in every version. Only this file knows versions.

The stack here has no NULL or `self` beneath a callable: a call takes its arguments and one thing to call.
"""

import dis
import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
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


def _actions(instruction: dis.Instruction) -> Iterator[Action]:
    name, argument = instruction.opname.replace("_FORWARD_IF", "_IF"), instruction.argval
    if name == "LOAD_ATTR" and sys.version_info >= (3, 12) and (instruction.arg or 0) & 1:
        name = "LOAD_METHOD"
    elif name == "LOAD_COMMON_CONSTANT" and instruction.argrepr == "AssertionError":
        name = "LOAD_ASSERTION_ERROR"
    if name in _ACTIONS:
        yield from ((action, argument) for action in _ACTIONS[name].split())
    elif name in _PAIRED:
        yield from zip(_PAIRED[name], argument, strict=True)
    elif name == "BINARY_OP":
        yield ("item", None) if instruction.argrepr == "[]" else ("binary", instruction.argrepr.rstrip("="))
    elif name == "BINARY_SLICE":
        yield from [("slice", 2), ("item", None)]
    elif name in ("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"):
        yield from [("copy", 1), ("jump_if" if "TRUE" in name else "jump_unless", argument), ("drop", None)]
    elif instruction.argrepr == "INTRINSIC_UNARY_POSITIVE":
        yield "positive", None
    elif name not in _IGNORED:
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
    if len(code.co_code) > _MOST_BYTES:
        raise Declined("is too long")
    try:
        instructions = list(dis.get_instructions(code))
    except ValueError:  # `dis` makes the repr of each constant
        raise Declined("has an integer of thousands of digits") from None
    return [(instruction.offset, list(_actions(instruction))) for instruction in instructions]

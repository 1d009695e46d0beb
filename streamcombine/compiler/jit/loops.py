"""The compiled loops around a user's three functions.

A row is a tag and then one word for each part of the state. The tag is NONE before the first value,
INT while all values were integers, and FLOAT from the first float on; so integers stay exact, and a
key's result does not depend on the other keys. The loops are written out as text because Numba
cannot loop over a tuple of mixed types. Nothing of the user's goes into that text.
"""

from collections.abc import Callable
from typing import Any

import numba

from streamcombine.compiler.jit.types import BOOL, FLOAT, INT, JitFunction, StateType, settle
from streamcombine.core.spec import Tag
from streamcombine.errors import OptionError

_CASTS = {BOOL: "bool", INT: "int", FLOAT: "float"}

# `reals` is `words` seen as floats. `reached` tells the caller where an exception came from.
_FOLD = """
def fold(words, reals, rows, tags, integers, floats, reached):
    for at in range(len(rows)):
        if tags[at] == NONE:
            continue
        reached[0] = at
        cell = rows[at] * WIDTH
        held = words[cell]
"""
_FOLD_AS = """
        if {applies}:
            value{tag} = {value}
            if held == NONE:
                created{tag} = create(value{tag})
                {store_created}
            else:
                merged{tag} = merge_value({held}, value{tag})
                {store_merged}
            continue
"""
_MERGE = """
def merge(words, reals, rows, other_words, other_reals, picks, reached):
    for at in range(len(rows)):
        reached[0] = at
        cell, other_cell = rows[at] * WIDTH, picks[at] * WIDTH
        held, other_held = words[cell], other_words[other_cell]
        if held == NONE:
            for part in range(WIDTH):
                words[cell + part] = other_words[other_cell + part]
        if held == NONE or other_held == NONE:
            continue
"""
_MERGE_AS = """
        if {applies}:
            merged{tag} = merge_combiners({held}, {incoming})
            {store_merged}
            continue
"""


def _array(code: str) -> str:
    return "reals" if code == FLOAT else "words"


def _load(stored: StateType, wanted: StateType, prefix: str) -> str:
    parts = ", ".join(
        f"{_CASTS[cast]}({prefix}{_array(code)}[{prefix}cell + {at}])"
        for at, (code, cast) in enumerate(zip(stored.codes, wanted.codes, strict=True), 1)
    )
    if wanted.container is None:
        return parts
    return f"({parts},)" if wanted.container is tuple else f"Named({parts})"


def _store(state: StateType, tag: int, name: str) -> str:
    parts = [
        f"{_array(code)}[cell + {at + 1}] = {name}{tag}{'' if state.container is None else [at]}"
        for at, code in enumerate(state.codes)
    ]
    return "; ".join([*parts, f"words[cell] = {tag}"])


def _state_types(steps: list[JitFunction]) -> dict[int, StateType]:
    """By tag. Functions may compile for only one of integers and floats."""
    found: dict[int, StateType] = {}
    refusals = []
    for tag, value in ((Tag.INT.value, 0), (Tag.FLOAT.value, 0.0)):
        try:
            found[tag] = settle(steps, value, found.get(Tag.INT))
        except OptionError as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0]
    return found


class JitLoops:
    """The compiled `fold` and `merge` loops of three functions. Unpickling compiles them again."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._functions = functions
        names = ("create_combiner", "merge_value", "merge_combiners")
        steps = [JitFunction(*step) for step in zip(names, functions, (1, 2, 2), strict=True)]
        self.states = _state_types(steps)
        widest = self.states[max(self.states)]
        self.width = 1 + len(widest.codes)
        self.takes_floats = Tag.FLOAT in self.states
        self.signature = " ".join(f"{tag}{state.codes}" for tag, state in self.states.items()).encode()

        scope: dict[str, Any] = {tag.name: tag.value for tag in Tag}
        scope.update(WIDTH=self.width, Named=widest.container, __name__=__name__)
        scope["create"], scope["merge_value"], scope["merge_combiners"] = (step.compiled for step in steps)
        exec(self._source(), scope)
        self.fold, self.merge = _compile(scope["fold"], "QDqbqdQ"), _compile(scope["merge"], "QDqqdqQ")

    def __reduce__(self) -> tuple[Any, ...]:
        return JitLoops, self._functions

    def _source(self) -> str:
        fold, merge = _FOLD, _MERGE
        for tag, state in self.states.items():
            narrow = tag == Tag.INT and self.takes_floats
            value = "integers[at]" if tag == Tag.INT else "floats[at] if tags[at] == FLOAT else integers[at]"
            parts = {"tag": tag, "held": self._held(tag, ""), "store_merged": _store(state, tag, "merged")}
            fold += _FOLD_AS.format(
                applies="tags[at] == INT and held != FLOAT" if narrow else "True",
                value=value,
                store_created=_store(state, tag, "created"),
                **parts,
            )
            merge += _MERGE_AS.format(
                applies="held == INT and other_held == INT" if narrow else "True",
                incoming=self._held(tag, "other_"),
                **parts,
            )
        return fold + merge

    def _held(self, tag: int, prefix: str) -> str:
        """The state in a row, as the type of `tag`."""
        wanted = self.states[tag]
        loaded = _load(wanted, wanted, prefix)
        narrow = self.states.get(Tag.INT, wanted)
        if narrow == wanted:
            return loaded
        return f"({_load(narrow, wanted, prefix)} if {prefix}held == INT else {loaded})"


def _compile(loop: Callable[..., None], arrays: str) -> Any:
    """`arrays` has a letter for the items of each argument; a capital if the loop writes to it."""
    items = {"q": numba.int64, "d": numba.float64, "b": numba.uint8}
    arguments = [numba.types.Array(items[code.lower()], 1, "C", readonly=code.islower()) for code in arrays]
    return numba.njit(numba.void(*arguments), nogil=True, boundscheck=True)(loop)

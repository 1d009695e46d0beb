"""A combiner as the engine runs it: flat columns of state, and the way back to its results."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from streamcombine import core
from streamcombine.combiners.base import Combiner, Leaf, Mapped, Named, Tree, tree_of
from streamcombine.core.interface import States, Values
from streamcombine.core.pieces import Partial
from streamcombine.core.records import blamed, brief
from streamcombine.core.spec import KernelInput, Kind, Slot


def _leaves(tree: Tree) -> list[Leaf]:
    if isinstance(tree, Named):
        return [leaf for part in tree.parts.values() for leaf in _leaves(part)]
    return _leaves(tree.inner) if isinstance(tree, Mapped) else [tree]


def field_identity(field: Any) -> Any:
    """A field as a checkpoint records it. All functions look alike, so their code may change."""
    return "<function>" if callable(field) else field


def _identity(tree: Tree) -> str:
    if isinstance(tree, Named):
        return f"Multi({', '.join(f'{name}={_identity(part)}' for name, part in tree.parts.items())})"
    if isinstance(tree, Mapped):
        return _identity(tree.inner)
    field = None if tree.input is None else field_identity(tree.input.field)
    arguments = ([str(tree.kernel.keep)] if tree.kernel.keep else []) + (
        [] if field is None else [repr(field)]
    )
    return f"{tree.kernel.name}({', '.join(arguments)})"


def dicts(names: list[str], columns: list[Values]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return list(map(dict, map(zip, repeat(names), rows)))


class Layout:
    def __init__(self, combiner: Combiner[Any, Any, Any]) -> None:
        self.tree = tree = tree_of(combiner)
        leaves = _leaves(tree)
        # Kernels that read the same field in the same way share a column.
        self.inputs: list[KernelInput] = []
        for leaf in leaves:
            if leaf.input is not None and leaf.input not in self.inputs:
                self.inputs.append(leaf.input)
        self.slots = tuple(
            Slot(leaf.kernel, None if leaf.input is None else self.inputs.index(leaf.input))
            for leaf in leaves
        )
        self.identity = _identity(tree)
        self.is_multi = isinstance(tree, Named)
        self.outputs: dict[str, Tree] = tree.parts if isinstance(tree, Named) else {"value": tree}

    def uses(self, *kinds: Kind) -> bool:
        return any(slot.kernel.kind in kinds for slot in self.slots)

    def finish(self, partial: Partial) -> list[Values]:
        """One column of results for each of `outputs`."""
        states = iter(partial.columns)
        return [self._finish(tree, states, partial.keys.__getitem__) for tree in self.outputs.values()]

    def _finish(self, tree: Tree, states: Iterator[States], key_at: Callable[[int], Any]) -> Values:
        if isinstance(tree, Leaf):
            return next(states).finish(key_at)
        if isinstance(tree, Named):
            columns = [self._finish(part, states, key_at) for part in tree.parts.values()]
            return core.backend.Values.of(dicts(list(tree.parts), columns))
        mapped: list[Any] = []
        values = self._finish(tree.inner, states, key_at).tolist()
        try:
            for value in values:
                mapped.append(tree.function(value))
        except Exception as error:
            name = getattr(tree.function, "__name__", "function")
            raise blamed(error, f"map ({name}) for key {brief(key_at(len(mapped)))}")  # noqa: B904
        return core.backend.Values.of(mapped)

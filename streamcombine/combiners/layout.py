"""A combiner as the engine runs it: flat columns of state, and the way back to its results."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from streamcombine import core
from streamcombine.combiners.base import Combiner, tree_of
from streamcombine.combiners.tree import Leaf, Mapped, Named, Tree, leaves
from streamcombine.compiler.fields import asking_once, field_identity
from streamcombine.compiler.programs import fold_programs
from streamcombine.core.gated import GatedStates
from streamcombine.core.interface import Finished, States
from streamcombine.core.nested import Structs
from streamcombine.core.pieces import Partial
from streamcombine.core.program import Translation
from streamcombine.core.records import blamed, brief
from streamcombine.core.spec import Kernel, KernelInput, Kind, Slot
from streamcombine.core.table import new_states


def _identity(tree: Tree) -> str:
    if isinstance(tree, Named):
        return f"Multi({', '.join(f'{name}={_identity(part)}' for name, part in tree.parts.items())})"
    if isinstance(tree, Mapped):
        return _identity(tree.inner)
    kernel, arguments = tree.kernel, [str(tree.kernel.keep)] * bool(tree.kernel.keep)
    fields = [field_identity(each.field) for each in (tree.input, tree.second) if each is not None]
    if kernel.pair_names:
        arguments += (f"{name}={field!r}" for name, field in zip(kernel.pair_names, fields, strict=True))
    else:
        arguments += (repr(field) for field in fields if field is not None)
    arguments += ["exact=True"] * (kernel.kind == Kind.EXACT_QUANTILE)
    return f"{kernel.name}({', '.join(arguments)})"


def calls_functions(kernel: Kernel) -> bool:
    """Whether the kernel is three plain functions, as opposed to a built-in or `jit`."""
    return kernel.kind == Kind.CUSTOM and kernel.new_states is None


def _kernel_to_run(leaf: Leaf, translates: bool) -> Kernel:
    kernel = leaf.kernel
    if translates and calls_functions(kernel):
        kernel = replace(kernel, translation=Translation(partial(fold_programs, kernel)))
    if leaf.gate is not None:
        kernel = replace(kernel, new_states=partial(GatedStates, partial(new_states, kernel)))
    return kernel


class Layout:
    def __init__(self, combiner: Combiner[Any, Any, Any], translates: bool = True) -> None:
        self.tree = tree = tree_of(combiner)
        # Kernels that read the same field in the same way share a column.
        inputs: list[KernelInput] = []

        def column(wanted: KernelInput | None) -> int | None:
            if wanted is not None and wanted not in inputs:
                inputs.append(wanted)
            return None if wanted is None else inputs.index(wanted)

        self.slots = tuple(
            Slot(_kernel_to_run(leaf, translates), *map(column, leaf[1:])) for leaf in leaves(tree)
        )
        verdicts: dict[tuple[int, ...], list[bool]] = {}
        self.inputs = [KernelInput(asking_once(field, verdicts), role) for field, role in inputs]
        self.is_multi = isinstance(tree, Named)
        self.outputs: dict[str, Tree] = tree.parts if isinstance(tree, Named) else {"value": tree}

    @property
    def identity(self) -> str:
        return _identity(self.tree)

    def uses(self, *kinds: Kind) -> bool:
        return any(slot.kernel.kind in kinds for slot in self.slots)

    def unboxed_inputs(self) -> tuple[int, ...]:
        """The columns that take any value, for a kernel that holds numbers unboxed."""
        translated = (
            slot for slot in self.slots if slot.kernel.translation and slot.kernel.translation.programs
        )
        columns = {slot.column for slot in translated} | {slot.second for slot in self.slots}
        return tuple(column for column in columns if column is not None)

    def finish(self, piece: Partial) -> list[Finished]:
        """One column of results for each of `outputs`."""
        states = iter(piece.columns)
        return [self._finish(tree, states, piece.keys.__getitem__) for tree in self.outputs.values()]

    def _finish(self, tree: Tree, states: Iterator[States], key_at: Callable[[int], Any]) -> Finished:
        if isinstance(tree, Leaf):
            return next(states).finish(key_at)
        if isinstance(tree, Named):
            columns = [self._finish(part, states, key_at) for part in tree.parts.values()]
            return Structs(columns, list(tree.parts))
        mapped: list[Any] = []
        values = self._finish(tree.inner, states, key_at).tolist()
        try:
            for value in values:
                mapped.append(tree.apply(value))
        except Exception as error:
            name = getattr(tree.function, "__name__", "function")
            raise blamed(error, f"map ({name}) for key {brief(key_at(len(mapped)))}")  # noqa: B904
        return core.backend.Values.of(mapped)

"""A combiner as the engine runs it: flat columns of state, and the way back to its results."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from streamcombine import core
from streamcombine.combiners.base import Combiner, tree_of
from streamcombine.combiners.tree import (
    FieldNames,
    Leaf,
    Mapped,
    Named,
    Tree,
    leaves,
    paths_of_leaves,
    sparing_none,
)
from streamcombine.compiler.fields import asking_once, field_identity
from streamcombine.compiler.programs import fold_programs
from streamcombine.core.gated import GatedStates
from streamcombine.core.interface import Finished, States
from streamcombine.core.nested import Structs
from streamcombine.core.pieces import Partial
from streamcombine.core.program import Translation
from streamcombine.core.records import blamed, brief
from streamcombine.core.spec import BEGIN, Kernel, KernelInput, Kind, Slot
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
    return kernel if leaf.gate is None else _with_gated_states(kernel)


def _with_gated_states(kernel: Kernel) -> Kernel:
    return replace(kernel, new_states=partial(GatedStates, partial(new_states, kernel)))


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
        # Fields that an upgrade added, each with the time before which a window began too early to have it.
        self.added: dict[FieldNames, int] = {}

    def resumed(self, added: dict[FieldNames, int], order: Sequence[str]) -> "Layout":
        """With these fields added to older state, and with the outputs that `order` names first."""
        layout, slots = copy(self), []
        for slot, leaf, path in zip(self.slots, leaves(self.tree), paths_of_leaves(self.tree), strict=True):
            is_added = any(path[: len(names)] == names for names in added)
            needs_gate = is_added and leaf.gate is None and not leaf.kernel.skips_none  # for older keys
            slots.append(slot._replace(kernel=_with_gated_states(slot.kernel)) if needs_gate else slot)
        layout.slots, layout.added = tuple(slots), added
        layout.outputs = {name: self.outputs[name] for name in order if name in self.outputs} | self.outputs
        return layout

    @property
    def fields(self) -> dict[str, Tree]:
        """As `outputs`, in the order of the slots."""
        return self.tree.parts if isinstance(self.tree, Named) else self.outputs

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
        if not isinstance(self.tree, Named):
            return [self._finish(self.tree, states, piece, ())]
        columns = {
            name: self._finish_field(part, states, piece, (name,)) for name, part in self.fields.items()
        }
        return [columns[name] for name in self.outputs]

    def _finish_field(
        self, tree: Tree, states: Iterator[States], piece: Partial, path: FieldNames
    ) -> Finished:
        if (since := self.added.get(path)) is None:
            return self._finish(tree, states, piece, path)
        tree, own = sparing_none(tree), replace(piece, columns=list(islice(states, len(leaves(tree)))))
        starts = own.starts
        if starts is None or since == BEGIN:
            starts = core.backend.Ints.of([own.span[0] if own.span else since] * len(own))
        whole = starts.plus(-since).found_at()
        if len(whole) == len(own):
            return self._finish(tree, iter(own.columns), own, path)
        own = own.take(whole)
        values = dict(zip(whole, self._finish(tree, iter(own.columns), own, path).tolist(), strict=True))
        return core.backend.Values.of(map(values.get, range(len(piece))))

    def _finish(self, tree: Tree, states: Iterator[States], piece: Partial, path: FieldNames) -> Finished:
        key_at = piece.keys.__getitem__
        if isinstance(tree, Leaf):
            return next(states).finish(key_at)
        if isinstance(tree, Named):
            parts = tree.parts.items()
            columns = [self._finish_field(part, states, piece, (*path, name)) for name, part in parts]
            return Structs(columns, list(tree.parts))
        mapped: list[Any] = []
        values = self._finish(tree.inner, states, piece, path).tolist()
        try:
            for value in values:
                mapped.append(tree.apply(value))
        except Exception as error:
            name = getattr(tree.function, "__name__", "function")
            raise blamed(error, f"map ({name}) for key {brief(key_at(len(mapped)))}")  # noqa: B904
        return core.backend.Values.of(mapped)

"""The tree of kernels that the engine runs in a combiner's place, and the ways to derive one from another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from streamcombine.compiler.fields import Always, Masked, Within
from streamcombine.core.folds import same
from streamcombine.core.records import admit, read_field
from streamcombine.core.spec import Field, Kernel, KernelInput, Kind, Role

_EVERY_RECORD = KernelInput(Always(), Role.PRESENT)


class Leaf(NamedTuple):
    """The kernel takes a value only if its `gate`, where it has one, is not None."""

    kernel: Kernel
    input: KernelInput | None
    second: KernelInput | None = None
    gate: KernelInput | None = None


class Named(NamedTuple):
    parts: dict[str, Tree]


class Mapped(NamedTuple):
    inner: Tree
    function: Callable[[Any], Any]
    skips_none: bool = False  # under a `where`, None says that there were no values to have a result

    def apply(self, result: Any) -> Any:
        return None if result is None and self.skips_none else self.function(result)


Tree: TypeAlias = Leaf | Named | Mapped
FieldNames: TypeAlias = tuple[str, ...]  # a field of a Multi, after those that it lies within


def leaves(tree: Tree) -> list[Leaf]:
    if isinstance(tree, Named):
        return [leaf for part in tree.parts.values() for leaf in leaves(part)]
    return leaves(tree.inner) if isinstance(tree, Mapped) else [tree]


def paths_of_leaves(tree: Tree, path: FieldNames = ()) -> list[FieldNames]:
    """For each of `leaves`, the names of the fields of Multi that lead to it."""
    if isinstance(tree, Named):
        return [found for name, part in tree.parts.items() for found in paths_of_leaves(part, (*path, name))]
    return paths_of_leaves(tree.inner, path) if isinstance(tree, Mapped) else [path]


def sparing_none(tree: Tree) -> Tree:
    """The tree, with no `map` called on the None that stands for no values."""
    if isinstance(tree, Named):
        return Named({name: sparing_none(part) for name, part in tree.parts.items()})
    return Mapped(sparing_none(tree.inner), tree.function, True) if isinstance(tree, Mapped) else tree


def has_map(tree: Tree) -> bool:
    return any(map(has_map, tree.parts.values())) if isinstance(tree, Named) else isinstance(tree, Mapped)


def _with_fields(leaf: Leaf, change: Callable[[Field | None], Field]) -> Leaf:
    return Leaf(leaf.kernel, *(each and KernelInput(change(each.field), each.role) for each in leaf[1:]))


def filtered(tree: Tree, condition: Callable[[Any], Any]) -> Tree:
    if isinstance(tree, Named):
        return Named({name: filtered(part, condition) for name, part in tree.parts.items()})
    if isinstance(tree, Mapped):
        return Mapped(filtered(tree.inner, condition), tree.function, skips_none=True)
    gate = None if tree.kernel.skips_none else tree.gate or _EVERY_RECORD
    leaf = tree._replace(input=tree.input or _EVERY_RECORD, gate=gate)
    return _with_fields(leaf, lambda field: Masked(condition, field))


def within(tree: Tree, outer: Field) -> Tree:
    if isinstance(tree, Named):
        return Named({name: within(part, outer) for name, part in tree.parts.items()})
    if isinstance(tree, Mapped):
        return tree._replace(inner=within(tree.inner, outer))
    return _with_fields(tree, lambda field: outer if field is None else Within(outer, field))


class Functions(NamedTuple):
    create_combiner: Callable[[Any], Any]
    merge_value: Callable[[Any, Any], Any]
    merge_combiners: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]


def functions_of(tree: Tree) -> Functions:
    """What the engine does with whole columns, for one value at a time. A Multi's state is a list."""
    if isinstance(tree, Leaf):
        return _leaf_functions(tree) if tree.gate is None else _gated(_leaf_functions(tree), tree.gate)
    if isinstance(tree, Mapped):
        inner = functions_of(tree.inner)
        return inner._replace(finish=lambda state: tree.apply(inner.finish(state)))
    parts = list(map(functions_of, tree.parts.values()))
    return Functions(
        lambda value: [part.create_combiner(value) for part in parts],
        lambda states, value: [p.merge_value(s, value) for p, s in zip(parts, states, strict=True)],
        lambda left, right: [p.merge_combiners(a, b) for p, a, b in zip(parts, left, right, strict=True)],
        lambda states: {n: p.finish(s) for n, p, s in zip(tree.parts, parts, states, strict=True)},
    )


def _read(wanted: KernelInput, value: Any) -> Any:
    return admit(wanted.role, value if wanted.field is None else read_field(value, wanted.field))


def _leaf_functions(leaf: Leaf) -> Functions:
    kernel, first, second, _ = leaf

    def read(value: Any) -> Any:
        item = 1 if first is None else _read(first, value)
        if second is not None:
            return item, _read(second, value)
        return (0, 0, item) if kernel.kind in (Kind.FIRST, Kind.LAST) else item

    return Functions(
        lambda value: kernel.create(read(value)),
        lambda state, value: kernel.merge_value(state, read(value)),
        kernel.merge_combiners,
        kernel.finish or same,
    )


def _gated(inner: Functions, gate: KernelInput) -> Functions:
    """The state is `()` until a value passes the gate, and then a tuple of the inner state."""

    def add(state: tuple[Any, ...], value: Any) -> tuple[Any, ...]:
        if _read(gate, value) is None:
            return state
        return (inner.merge_value(state[0], value) if state else inner.create_combiner(value),)

    return Functions(
        lambda value: add((), value),
        add,
        lambda left, right: (inner.merge_combiners(left[0], right[0]),) if left and right else left or right,
        lambda state: inner.finish(state[0]) if state else None,
    )

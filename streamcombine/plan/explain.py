"""The text of `run.explain()`: how each part of a plan runs, and why any part is in Python."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from streamcombine import core
from streamcombine.combiners.layout import calls_functions
from streamcombine.combiners.tree import Leaf, Mapped, Named, Tree
from streamcombine.compiler.fields import AfterGate, Within, field_name
from streamcombine.compiler.programs import refusal_of
from streamcombine.core.spec import Field, Kernel, RecordPlan
from streamcombine.plan.plan import Aggregation, Plan

_COMPILED = "compiled"

Line = tuple[str, str]  # a part of the run, and how it runs


class Observed(NamedTuple):
    """What only reading can show. It covers the sources that are read in the caller's process."""

    uncompiled: int = 0  # records that a program left to Python
    why_rows: tuple[str, ...] = ()  # the reasons why Arrow batches were read as Python rows


def explain(plan: Plan, observed: Observed) -> str:
    parts: list[Line] = []
    if gate := next((reading.gate for reading in plan.input.readings), None):
        reading = _reader_of(gate, plan.input.translates)
        ids = [("dedupe", part.outer) for part in gate.key if isinstance(part, Within)]
        parts += (reading(*part) for part in [("where", gate.where)] * (gate.where is not None) + ids)
    for aggregation in plan.aggregations:
        named = f"view {aggregation.name!r}, " if aggregation.name else ""
        parts += ((named + part, how) for part, how in _parts_of(aggregation))
    if core.backend.NAME == "python":
        parts = [(part, "in Python, since the compiled core is not in use") for part, _ in parts]
    else:
        parts += (("Arrow input", f"as Python rows, since {reason}") for reason in observed.why_rows)
        if observed.uncompiled:
            parts.append(("records left to Python so far", f"{observed.uncompiled:,}"))
    return "\n".join(f"{part}: {how}" for part, how in dict.fromkeys(parts))


def _reader_of(plan: RecordPlan | None, translates: bool) -> Callable[[str, Any], Line]:
    return partial(_reading, plan.translation.refusal if plan and plan.translation else None, translates)


def _parts_of(aggregation: Aggregation) -> list[Line]:
    plan, layout = next(iter(aggregation.record_plans), None), aggregation.layout
    reading = _reader_of(plan, aggregation.translates)
    parts = [] if plan is None else [reading(*part) for part in _options(plan)]
    return [*parts, *_combining("combiner", layout.tree, (slot.kernel for slot in layout.slots), reading)]


def _options(plan: RecordPlan) -> list[tuple[str, Field]]:
    where = plan.where.condition if isinstance(plan.where, AfterGate) else plan.where
    fields: list[tuple[str, Field | None]] = [("where", where), *(("key", part) for part in plan.key)]
    fields += [("timestamp", plan.timestamp), ("value", plan.value)]
    return [(part, field) for part, field in fields if field is not None]


def _reading(refusal: str | None, translates: bool, part: str, field: Field) -> Line:
    """One program reads a whole record, so a part that cannot be translated takes the others with it."""
    how = _COMPILED
    if refusal and callable(field):
        own = refusal_of(field, translates)
        how = f"in Python, since it {own}" if own else f"in Python, since {refusal}"
    return f"{part} ({f'item {field}' if isinstance(field, int) else field_name(field)})", how


def _combining(
    name: str, tree: Tree, kernels: Iterator[Kernel], reading: Callable[[str, Field], Line]
) -> Iterator[Line]:
    if isinstance(tree, Named):
        for part_name, part in tree.parts.items():
            yield from _combining(f"{name} {part_name}", part, kernels, reading)
    elif isinstance(tree, Mapped):
        yield from _combining(name, tree.inner, kernels, reading)
        yield f"{name}, map ({field_name(tree.function)})", "in Python, once for each result"
    else:
        yield f"{name} ({tree.kernel.name})", _folding(tree, next(kernels))
        for part_name, read in zip(
            tree.kernel.pair_names or ["field"], (tree.input, tree.second), strict=False
        ):
            if read is not None and read.field is not None:
                yield reading(f"{name}, {part_name}", read.field)


def _folding(leaf: Leaf, kernel: Kernel) -> str:
    if not calls_functions(leaf.kernel):
        return _COMPILED
    if kernel.translation is None:
        return "in Python, since compile=False"
    refusal = kernel.translation.refusal
    return _COMPILED if refusal is None else f"in Python, since {refusal}"

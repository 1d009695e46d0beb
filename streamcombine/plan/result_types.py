"""The types of a run's results, where its input declares those of its columns.

Each type is held as an example, which is any value of that type; None stands for one that is not known.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from streamcombine.combiners.tree import Leaf, Mapped, Tree, leaves
from streamcombine.compiler.examples import field_example, output_examples
from streamcombine.compiler.programs import FIRST_INPUT, KEY_OUTPUT
from streamcombine.core.records import admit
from streamcombine.core.spec import Field, Kind, RecordPlan, Slot
from streamcombine.plan.plan import Aggregation

_ALWAYS = {Kind.COUNT: 1, Kind.APPROX_DISTINCT: 1, Kind.CORRELATION: 1.0, Kind.WEIGHTED_MEAN: 1.0}
_OF_FLOATS = {Kind.MEAN, Kind.WEIGHTED_MEAN, Kind.VARIANCE, Kind.STDDEV, Kind.CORRELATION, Kind.QUANTILE}


def _field(value: Any, field: Field | None) -> Any:
    if field is None or callable(field):
        return None if field else value
    is_path = isinstance(field, str) and not (isinstance(value, dict) and field in value)
    return reduce(field_example, str(field).split(".") if is_path else [field], value)


def _key_and_inputs(plan: RecordPlan, row: dict[str, Any]) -> tuple[Any, list[Any]]:
    if plan.program is not None:
        outputs = output_examples(plan.program, row)
        return outputs[KEY_OUTPUT], outputs[FIRST_INPUT:]
    key = tuple(_field(row, field) for field in plan.key)
    value = _field(row, plan.value)
    return key if plan.composite else key[0], [_field(value, field) for field, _ in plan.inputs]


def _leaf_result(leaf: Leaf, given: Sequence[Any]) -> Any:
    """A built-in's functions are run on two like values."""
    kernel = leaf.kernel
    if kernel.kind in _ALWAYS:
        return _ALWAYS[kernel.kind]
    if kernel.kind == Kind.CUSTOM or any(example is None for example in given):
        return None
    if kernel.kind in (Kind.FIRST, Kind.LAST):
        return given[0]
    with suppress(Exception):  # the combiner cannot take this type, which the records will report
        inputs = zip(filter(None, (leaf.input, leaf.second)), given, strict=True)
        values = tuple(admit(wanted.role, example) for wanted, example in inputs)
        value = values if leaf.second else values[0]
        state = kernel.merge_value(kernel.create(value), value)
        return kernel.finish(state) if kernel.finish else state
    return None


def _result(tree: Tree, slots: Iterator[Slot], inputs: Sequence[Any]) -> Any:
    if isinstance(tree, Leaf):
        slot = next(slots)
        return _leaf_result(tree, [inputs[at] for at in (slot.column, slot.second) if at is not None])
    if isinstance(tree, Mapped):
        for _ in leaves(tree):
            next(slots)
        return None
    return {name: _result(part, slots, inputs) for name, part in tree.parts.items()}


class ResultTypes:
    def __init__(self, aggregation: Aggregation) -> None:
        self._aggregation = aggregation
        self._rows: dict[int, dict[str, Any]] = {}
        self._examples: dict[str, list[Any]] | None = None

    def declare(self, source: int, row: dict[str, Any]) -> None:
        """`row` shows the types of the source's columns. The first for each source counts."""
        if source not in self._rows:
            self._rows[source], self._examples = row, None

    def examples(self) -> dict[str, list[Any]]:
        """For each column of the results, its example from each source that has one."""
        if self._examples is None:
            examples: dict[str, list[Any]] = {}
            for source, row in sorted(self._rows.items()):
                for name, example in self._columns(self._aggregation.record_plans[source], row):
                    examples.setdefault(name, []).extend([] if example is None else [example])
            self._examples = examples
        return self._examples

    def _columns(self, plan: RecordPlan, row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        aggregation = self._aggregation
        key, inputs = _key_and_inputs(plan, row)
        yield from zip(aggregation.key_names, key if aggregation.splits_key else [key], strict=True)
        slots = iter(aggregation.layout.slots)
        for name, tree in aggregation.layout.fields.items():
            yield name, _result(tree, slots, inputs)


def float_outputs(aggregation: Aggregation) -> set[str]:
    """The columns that nearly always hold floats, whatever the input."""
    fields = aggregation.layout.fields.items()
    return {name for name, tree in fields if isinstance(tree, Leaf) and tree.kernel.kind in _OF_FLOATS}

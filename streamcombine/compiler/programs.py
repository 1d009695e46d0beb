"""The programs of a run: one that reads a record, and three for each kernel's functions."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from streamcombine.compiler.fields import FieldTranslator, field_name
from streamcombine.compiler.functions import translate
from streamcombine.compiler.graph import FALSE, NONE, TRUE, Declined, Node, after, assemble, constant, select
from streamcombine.compiler.operations import Operations, Pack, Symbol, as_node, name_of, symbol_of
from streamcombine.core.program import MAX_STATE_WIDTH, FoldPrograms, Op, Program
from streamcombine.core.spec import Field, Kernel, RecordPlan, Role, Shape

KEY_OUTPUT, _TIMESTAMP_OUTPUT, FIRST_INPUT = 1, 2, 3


def _output(symbol: Symbol) -> Node | tuple[Node, ...]:
    return symbol.items if isinstance(symbol, Pack) and symbol.kind is tuple else as_node(symbol)


def record_program(plan: RecordPlan, takes_functions: bool) -> Program | str:
    """Its outputs are whether the record is kept, the key, the timestamp, and then the inputs."""
    record = Node(Op.ARGUMENT)
    translator, doing = FieldTranslator(record, takes_functions), "the run"

    def read(part: str, field: Field | None, value: Symbol = record) -> Symbol:
        nonlocal doing
        doing = f"{part} ({field_name(field)})"
        return translator.read(field, value)

    try:
        is_kept = TRUE if plan.where is None else translator.test(read("where", plan.where))
        translator.unchecked.pop(is_kept, None)
        is_kept, translator.unchecked = after(is_kept, [record, *translator.unchecked]), {}
        if plan.shape != Shape.FREE:
            length = constant(2) if plan.shape == Shape.PAIR else NONE
            translator.require(translator.apply(Op.IS_SEQUENCE, record, length, FALSE))
        parts = [read("key", field) for field in plan.key]
        outputs = [tuple(map(as_node, parts)) if plan.composite else _output(parts[0])]
        outputs.append(NONE if plan.timestamp is None else as_node(read("timestamp", plan.timestamp)))
        value = read("value", plan.value)
        outputs += (
            _output(value if f is None else read("a combiner's field", f, value)) for f, _ in plan.inputs
        )
        doing = "reading a record"
        kept = {node for output in outputs for node in (output if isinstance(output, tuple) else [output])}
        checked = after(TRUE, [node for node in translator.unchecked if node not in kept])
        verdict = after(checked, [record]) if plan.where is None else select(is_kept, checked, FALSE)
        counted = [at for at, (_, role) in enumerate(plan.inputs, FIRST_INPUT) if role == Role.PRESENT]
        program = assemble([record], [verdict, *outputs], unused=[_TIMESTAMP_OUTPUT, *counted])
    except Declined as reason:
        return f"{doing} {reason}"
    program.names_may_change = translator.names_may_change
    return program


def refusal_of(field: Field, takes_functions: bool) -> str | None:
    """Why this field, taken alone, cannot be translated."""
    value = Node(Op.ARGUMENT)
    try:
        FieldTranslator(value, takes_functions).read(field, value)
    except Declined as reason:
        return str(reason)
    return None


@dataclass(frozen=True)
class FromZero:
    """The `create` of a kernel that adds its first value to a copy of `zero`."""

    zero: Any
    add: Callable[[Any, Any], Any]

    @property
    def __name__(self) -> str:
        return name_of(self.add)

    def __call__(self, value: Any) -> Any:
        return self.add(deepcopy(self.zero), value)

    def zero_symbol(self) -> Symbol:
        is_flat = type(self.zero) in (tuple, list)
        parts = self.zero if is_flat else [self.zero]
        if not all(part is None or type(part) in (bool, int, float) for part in parts):
            raise Declined("starts from a zero that is not a number, or a tuple or list of numbers")
        return (
            Pack(tuple(map(constant, parts)), type(self.zero), object()) if is_flat else symbol_of(self.zero)
        )


class _FoldTranslator:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._container: type | None = None
        self._width = 1
        self.doing = ""

    def programs(self) -> FoldPrograms:
        kernel = self._kernel
        value = Node(Op.ARGUMENT)
        operations, created = self._call("create_combiner", kernel.create, [value])
        if isinstance(created, Node) and created is value:  # only the merges can show that it is a tuple
            _, merged = self._call("merge_combiners", kernel.merge_combiners, [value, Node(Op.ARGUMENT)])
            if isinstance(merged, Pack) and merged.kind is tuple:
                created = Pack(tuple(operations.unpack(value, len(merged.items), only_tuple=True)))
        if isinstance(created, Pack):
            self._container, self._width = created.kind, len(created.items)
        if not 1 <= self._width <= MAX_STATE_WIDTH:
            raise Declined(f"makes a state that does not have 1 to {MAX_STATE_WIDTH} parts")
        create = self._assemble([value], operations, created)
        (parts, state), (other_parts, other) = self._state(), self._state()
        merge_value = self._assemble(
            [*parts, value], *self._call("merge_value", kernel.merge_value, [state, value])
        )
        merging = self._call("merge_combiners", kernel.merge_combiners, [state, other])
        merge_combiners = self._assemble(parts + other_parts, *merging)
        return FoldPrograms(create, merge_value, merge_combiners, self._container, self._width)

    def _state(self) -> tuple[list[Node], Symbol]:
        parts = [Node(Op.ARGUMENT) for _ in range(self._width)]
        return parts, parts[0] if self._container is None else Pack(tuple(parts), self._container, object())

    def _call(self, role: str, function: Any, arguments: Sequence[Symbol]) -> tuple[Operations, Symbol]:
        self.doing, operations = f"{role} ({name_of(function)})", Operations()
        if isinstance(function, FromZero):
            function, arguments = function.add, [function.zero_symbol(), *arguments]
        return operations, translate(operations, function, arguments)

    def _assemble(self, arguments: list[Node], operations: Operations, state: Symbol) -> Program:
        container, parts = (state.kind, state.items) if isinstance(state, Pack) else (None, (as_node(state),))
        if (container, len(parts)) != (self._container, self._width):
            raise Declined("gives a state of another shape than create_combiner does")
        checks = [node for node in operations.unchecked if node not in parts]
        return assemble(arguments, [after(TRUE, checks), *parts])


def fold_programs(kernel: Kernel) -> FoldPrograms | str:
    translator = _FoldTranslator(kernel)
    try:
        return translator.programs()
    except Declined as reason:
        return f"{translator.doing} {reason}"

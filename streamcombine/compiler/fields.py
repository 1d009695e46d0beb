"""Fields that the library composes. Each is a function of a value, and also says how it is translated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from streamcombine.compiler.functions import translate
from streamcombine.compiler.graph import FAILED, NONE, TRUE, Declined, Node, after, constant, select
from streamcombine.compiler.operations import Operations, Pack, Symbol, as_node, name_of
from streamcombine.core.program import Op
from streamcombine.core.records import OptionalName, RequiredPath, read_field
from streamcombine.core.spec import Field, FieldRead, Purpose
from streamcombine.model.lookups import without_copies
from streamcombine.wording import log


class FieldTranslator(Operations):
    """With `takes_functions` false, it declines users' functions, as `compile=False` asks."""

    def __init__(self, record: Node, takes_functions: bool) -> None:
        super().__init__(record)
        self._takes_functions = takes_functions

    def read(self, field: Field | None, value: Symbol) -> Symbol:
        """As `read_field` does. A field of None is the value itself."""
        if field is None:
            return value
        if isinstance(field, Formula):
            return field.translate(self, value)
        if callable(field):
            if not self._takes_functions:
                raise Declined("is a function, and compile=False")
            return translate(self, field, [value])
        if isinstance(value, Pack):
            return self.item(value, constant(field))
        if isinstance(field, str) and ("." in field or type(field) is OptionalName):
            otherwise = FAILED if type(field) is RequiredPath else NONE
            return self.note(named_or_path(as_node(value), str(field), otherwise), as_node(value))
        return self.apply(Op.FIELD, value, detail=field)


def path_from(value: Node, steps: list[Any], otherwise: Node = NONE) -> Node:
    found = reduce(lambda node, key: Node(Op.PATH, node, detail=key), steps, value)
    return Node(Op.DEFAULT, found, otherwise)


def named_or_path(value: Node, name: str, otherwise: Node = NONE) -> Node:
    """The field of this very name; or else the one that its dots lead to."""
    if "." not in name:
        return path_from(value, [name], otherwise)
    return Node(Op.DEFAULT, Node(Op.PATH, value, detail=name), path_from(value, name.split("."), otherwise))


class Formula(ABC):
    """Calling it and running its translation must give the same."""

    @abstractmethod
    def __call__(self, value: Any) -> Any: ...

    @abstractmethod
    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol: ...

    @abstractmethod
    def identity(self) -> str:
        """What a checkpoint records of it."""

    def names(self) -> Iterable[str]:
        """The names and dotted paths that its expressions look up in the value."""
        return ()

    def over_text(self, numbers: dict[str, None], as_number: bool) -> Formula:
        """This formula for records whose fields are all text. `as_number` asks for a number as its result.

        It adds to `numbers` each field whose number copy it reads.
        """
        return self


def over_text(field: Any, numbers: dict[str, None], as_number: bool = False) -> Any:
    return field.over_text(numbers, as_number) if isinstance(field, Formula) else field


def field_identity(field: Any) -> Any:
    """A field as a checkpoint records it. All functions look alike, so their code may change."""
    return field.identity() if isinstance(field, Formula) else "<function>" if callable(field) else field


def field_name(field: Field | None) -> str:
    return name_of(field) if callable(field) else str(field)


@dataclass(frozen=True)
class Within(Formula):
    """A field of a field."""

    outer: Field
    inner: Field

    @property
    def __name__(self) -> str:
        return f"{field_name(self.outer)}.{field_name(self.inner)}"

    def __call__(self, value: Any) -> Any:
        return read_field(read_field(value, self.outer), self.inner)

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        return translator.read(self.inner, translator.read(self.outer, value))

    def identity(self) -> str:
        return f"{field_identity(self.inner)} of {field_identity(self.outer)}"

    def over_text(self, numbers: dict[str, None], as_number: bool) -> Formula:
        return Within(over_text(self.outer, numbers, as_number), self.inner)


@dataclass(frozen=True)
class Masked(Formula):
    """A field, where a condition is true. Elsewhere it is not read, and is None.

    Fields that are read in turn under one condition share `verdict`, and only the first `asks`. So a
    condition with effects, such as a random sample, is called once for a record.
    """

    condition: Callable[[Any], Any]
    field: Field | None
    verdict: list[bool] | None = None
    asks: bool = True

    @property
    def __name__(self) -> str:
        return (
            f"{'the value' if self.field is None else field_name(self.field)} where {name_of(self.condition)}"
        )

    def __call__(self, value: Any) -> Any:
        verdict = self.verdict or [False]
        if self.asks:
            verdict[0] = bool(self.condition(value))
        if not verdict[0]:
            return None
        return value if self.field is None else read_field(value, self.field)

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        test = translator.test(translator.read(self.condition, value))
        outside, translator.unchecked = translator.unchecked, {}
        found = as_node(translator.read(self.field, value))
        inside, translator.unchecked = translator.unchecked, outside
        inside.pop(found, None)
        return translator.note(select(test, after(found, inside), NONE), test)

    def identity(self) -> str:
        field = "the value" if self.field is None else field_identity(self.field)
        return f"{field} where {field_identity(self.condition)}"

    def over_text(self, numbers: dict[str, None], as_number: bool) -> Formula:
        condition, field = over_text(self.condition, numbers), over_text(self.field, numbers, as_number)
        return replace(self, condition=condition, field=field)


def asking_once(field: Any, verdicts: dict[tuple[int, ...], list[bool]], outer: tuple[int, ...] = ()) -> Any:
    """The field, sharing the verdict of each condition with the fields that went through here before it."""
    if isinstance(field, Within):
        return Within(field.outer, asking_once(field.inner, verdicts, (*outer, id(field.outer))))
    if not isinstance(field, Masked):
        return field
    outer += (id(field.condition),)
    asks, verdict = outer not in verdicts, verdicts.setdefault(outer, [False])
    return Masked(field.condition, asking_once(field.field, verdicts, outer), verdict, asks)


@dataclass(frozen=True)
class WithoutCopies(Formula):
    """A function of a whole record, or the record itself, with the copies of the `hidden` fields removed.

    Each copy in `own` first takes the place of the field that it is paired with.
    """

    hidden: tuple[str, ...]
    function: Callable[[Any], Any] | None
    own: tuple[tuple[str, str], ...] = ()

    @property
    def __name__(self) -> str:
        return "the record" if self.function is None else name_of(self.function)

    def __call__(self, value: Any) -> Any:
        if self.own:
            value = value | {name: value[copy] for name, copy in self.own if copy in value}
        record = without_copies(self.hidden, value)
        return record if self.function is None else self.function(record)

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        translator.read(self.function, value)  # its own reason, if it has one, says more
        raise Declined(
            "reads a field that another view decodes otherwise" if self.own else "is given whole rows of text"
        )

    def identity(self) -> str:
        return str(field_identity(self.function))


def hiding_copies(field: Any, hidden: tuple[str, ...], own: tuple[tuple[str, str], ...] = ()) -> Any:
    """A field of a record that has copies, which only expressions may see. None is the record."""

    def hide(part: Any) -> Any:
        if isinstance(part, Formula):
            return WithoutCopies((), part, own) if own and part.names() else part
        return part if isinstance(part, str | int) else WithoutCopies(hidden, part, own)

    return with_first_steps(field, hide)


def with_first_steps(field: Any, change: Callable[[Any], Any]) -> Any:
    """A field, with `change` applied to each part of it that is given the record itself."""
    if isinstance(field, Masked):
        condition, inner = (with_first_steps(each, change) for each in (field.condition, field.field))
        return replace(field, condition=condition, field=inner)
    if isinstance(field, Within):
        return replace(field, outer=with_first_steps(field.outer, change))
    if isinstance(field, Counted):
        function = with_first_steps(field.function, change)
        return field if function is field.function else Counted(function)
    return change(field)


def unfolded(read: FieldRead) -> Iterator[FieldRead]:
    """What a read comes to once its conditions and fields of fields are taken apart."""
    for at, step in enumerate(read.steps):
        before, rest = read.steps[:at], read.steps[at + 1 :]
        if isinstance(step, Within):
            yield from unfolded(read._replace(steps=(*before, step.outer, step.inner, *rest)))
            return
        if isinstance(step, Masked):
            yield FieldRead(Purpose.WHERE, (*before, step.condition), None)
            field = () if step.field is None else (step.field,)
            yield from unfolded(read._replace(steps=(*before, *field, *rest)))
            return
    if not (read.steps and isinstance(read.steps[-1], Always)):
        yield read


@dataclass(frozen=True)
class Always(Formula):
    """Something other than None, for any value."""

    __name__ = "the record"

    def __call__(self, value: Any) -> Any:
        return True

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        return TRUE

    def identity(self) -> str:
        return "records"


class Counted(Formula):
    """The function given to Count. It warns once if that turns out to be a condition."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self.__name__ = name_of(function)
        self.has_warned = False

    def __call__(self, value: Any) -> Any:
        found = self.function(value)
        if not self.has_warned and type(found).__name__ in ("bool", "bool_"):  # NumPy's too
            self.has_warned = True
            log.warning(
                "Count(function) counts every result but None, so False counts too; to count the records "
                "for which a condition is true, write Count().where(function) or Sum(function)"
            )
        return found

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        found = as_node(translator.read(self.function, value))
        is_bool = Node(Op.BIT_OR, Node(Op.IS, found, TRUE), Node(Op.IS, found, constant(False)))
        has_warned = Node(Op.ATTRIBUTE, constant(self), detail="has_warned")
        return translator.note(select(has_warned, found, select(is_bool, FAILED, found)), found)

    def identity(self) -> str:
        return str(field_identity(self.function))

    def names(self) -> Iterable[str]:
        return self.function.names() if isinstance(self.function, Formula) else ()

    def over_text(self, numbers: dict[str, None], as_number: bool) -> Formula:
        function = over_text(self.function, numbers)
        return self if function is self.function else Counted(function)


@dataclass(frozen=True)
class PresentId(Formula):
    """The value as it is, unless it is None or empty text."""

    __name__ = "the id"

    def __call__(self, value: Any) -> Any:
        if value is None or value == "":
            raise ValueError("the id for dedupe= is missing")
        return value

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        found = as_node(value)
        is_empty = Node(Op.EQUAL, found, constant(""))
        return translator.note(select(Node(Op.IS, found, NONE), FAILED, select(is_empty, FAILED, found)))

    def identity(self) -> str:
        return "the id"


@dataclass(frozen=True)
class AfterGate(Formula):
    """A view's `where`, in a flow that has one too.

    A program tests both, since it is given whole columns. A Python record comes here only once it has passed
    the flow's, which is therefore not called again.
    """

    gate: Callable[[Any], Any]
    condition: Callable[[Any], Any] | None

    @property
    def __name__(self) -> str:
        return name_of(self.condition or self.gate)

    def __call__(self, value: Any) -> Any:
        return self.condition is None or self.condition(value)

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        return Masked(self.gate, self.condition or Always()).translate(translator, value)

    def identity(self) -> str:
        return str(field_identity(self.condition))

"""Decoding one field in two ways, where views of one flow would each have it decoded otherwise.

A reader of text makes a column numbers if it is summed, and leaves it as it is if it is a key. So a view that
differs from the others in that reads a copy of the field.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamcombine.compiler.fields import FieldTranslator, Formula
from streamcombine.compiler.operations import Symbol
from streamcombine.core.records import OptionalName
from streamcombine.model.lookups import KEYS, ORDER, SUMS, alias, number_copy
from streamcombine.model.protocols import Needs

_AS_IT_IS = ""


@dataclass(frozen=True)
class NumberCopy(Formula):
    """A field of JSON, with a number in quotes read as that number."""

    name: str

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, value: Any) -> Any:
        return value.get(number_copy(self.name))

    def translate(self, translator: FieldTranslator, value: Symbol) -> Symbol:
        return translator.read(OptionalName(number_copy(self.name)), value)

    def identity(self) -> str:
        return self.name


class Copies(NamedTuple):
    """What one view must know of the copies in a source's records."""

    hidden: tuple[str, ...] = ()  # the fields of which any view has a copy
    own: Mapping[str, str | NumberCopy] = {}  # what it reads in the place of each field
    for_functions: tuple[tuple[str, str], ...] = ()  # those that its functions read too, with their copies

    def renamed(self, field: Any) -> Any:
        return self.own.get(field, field) if isinstance(field, str) else field

    @property
    def numbers(self) -> list[str]:
        return [name for name, copy in self.own.items() if isinstance(copy, NumberCopy)]


NO_COPIES = Copies()


class FieldUses(NamedTuple):
    """What one view would ask of a source if it were alone."""

    needs: Needs
    computed: set[str] | None  # the fields that its functions look at; None if they may look at any

    def is_computed(self, name: str) -> bool:
        return self.computed is None or not self.computed.isdisjoint([name, name.partition(".")[0]])

    def use_of(self, name: str, is_text: bool) -> str | None:
        """How the field would be decoded for it. None if it does not read the field."""
        needs = self.needs
        if name in needs.numbers and (is_text or name not in needs.keys):
            return SUMS
        if name in needs.keys or name in needs.ordered:
            return _AS_IT_IS if not is_text else KEYS if name in needs.keys else ORDER
        is_read = name in (*needs.verbatim, *needs.counted, *(needs.fields or ())) or self.is_computed(name)
        return _AS_IT_IS if is_read else None


def copies_for(views: Sequence[FieldUses], is_text: bool, numbers: Sequence[str]) -> list[Copies]:
    """`is_text` is false for JSON. `numbers` are the fields of which expressions have copies."""
    own: list[dict[str, str | NumberCopy]] = [{} for _ in views]
    named = (name for view in views for name in (*view.needs.numbers, *view.needs.keys, *view.needs.ordered))
    for name in dict.fromkeys(named).keys() - {view.needs.timestamp for view in views}:
        uses = [view.use_of(name, is_text) for view in views]
        # A function looks a field up by its own name, so the name goes to a view that has one.
        by_functions = [use for view, use in zip(views, uses, strict=True) if view.is_computed(name)]
        shared = _AS_IT_IS if _AS_IT_IS in uses else next(filter(None, [*by_functions, *uses]))
        for renamed, use in zip(own, uses, strict=True):
            if use and use != shared:
                renamed[name] = alias(name, use) if is_text else NumberCopy(name)
    hidden = tuple(dict.fromkeys([*numbers, *sorted(name for renamed in own for name in renamed)]))
    return [
        Copies(hidden, renamed, _for_functions(view, renamed)) if hidden else NO_COPIES
        for view, renamed in zip(views, own, strict=True)
    ]


def _for_functions(view: FieldUses, own: Mapping[str, str | NumberCopy]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, copy if isinstance(copy, str) else number_copy(name))
        for name, copy in own.items()
        if view.is_computed(name)
    )

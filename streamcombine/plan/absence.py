"""Key and value fields that a record lacks, for sources whose records need not all have the same fields."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from streamcombine.compiler.fields import with_first_steps
from streamcombine.core.records import OptionalName, RequiredPath
from streamcombine.core.spec import KernelInput, RecordPlan
from streamcombine.errors import RecordError
from streamcombine.wording import log


def is_none_if_absent(absent: str | None, sets_aside: bool) -> bool:
    return absent == "none" or (absent is None and not sets_aside)


def with_absent_fields(plan: RecordPlan, absent: str | None, sets_aside: bool) -> RecordPlan:
    """Only the run's own reading changes. A user's function still sees that the record lacks the field."""

    def marked(field: Any) -> Any:
        if not isinstance(field, str):
            return field
        if is_none_if_absent(absent, sets_aside):
            return OptionalName(field)
        return RequiredPath(field) if absent == "reject" and "." in field else field

    mark = partial(with_first_steps, change=marked)
    inputs = tuple(KernelInput(mark(field), role) for field, role in plan.inputs)
    return replace(plan, key=tuple(map(mark, plan.key)), value=mark(plan.value), inputs=inputs)


def warning_of_absence(on_error: Callable[..., object], names: Collection[str]) -> Callable[..., object]:
    """`on_error`, with a warning at the first record that a run without it would have combined."""
    causes = [f"no field {name!r};" for name in names]

    def tell(record: Any, error: RecordError) -> object:
        if any(cause in str(error) for cause in causes):
            causes.clear()
            log.warning(
                "%s. Lines that lack a key or value field are set aside as bad rows; "
                'pass absent="none" to read the field as None, or absent="reject" to end this warning',
                error,
            )
        return on_error(record, error)

    return tell

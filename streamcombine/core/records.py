"""Reading and validating one record. Both twins call this for unusual cases and for error messages."""

import math
import numbers
import operator
import reprlib
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any

from streamcombine.core.hashing import portable_hash
from streamcombine.core.instants import to_datetime
from streamcombine.core.spec import Field, Kernel, RecordPlan, Role, Shape
from streamcombine.errors import RecordError, RunStateError, StrayStopError
from streamcombine.model.protocols import Malformed
from streamcombine.wording import duration_text, near_names

# The steps of reading a record. From 0 up, a step is the index of an input.
WHERE, SHAPE, KEY, VALUE, TIMESTAMP = range(-5, 0)

INT64 = range(-(1 << 63), 1 << 63)
ABSENT: Any = object()  # where a path leads nowhere

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
brief = _brief.repr


class OptionalName(str):
    """The name of a field that is None where a record lacks it."""


class RequiredPath(str):
    """A dotted path that must lead somewhere."""


@lru_cache(64)  # a run may reject many records for one reason
def no_such_field(field: str, fields: tuple[Any, ...]) -> str:
    return f"no field {field!r}; the fields are {brief(list(fields))}{near_names(field, fields)}"


def check_shape(record: Any, shape: Shape) -> None:
    if isinstance(record, str | bytes | bytearray | Mapping) or not hasattr(record, "__getitem__"):
        found = type(record).__name__
    elif shape == Shape.PAIR and len(record) != 2:
        found = f"{len(record)} items"
    else:
        return
    raise TypeError(f"expected a (key, value) pair, got {found}; for other records pass key= and value=")


def step_into(value: Any, key: str | int) -> Any:
    """One step of a path: the item or attribute, or ABSENT."""
    if value is None or value is ABSENT or type(value) in (bool, int, float):
        return ABSENT
    if isinstance(key, int) or (hasattr(value, "keys") and hasattr(value, "__getitem__")):
        if isinstance(value, defaultdict):  # looking must not add the key
            return value.get(key, ABSENT)
        try:
            return value[key]
        except LookupError:
            return ABSENT
    is_private = key.startswith("__")  # these lead out of the record, as to a function's globals
    return ABSENT if is_private or type(value) in (tuple, list, str) else getattr(value, key, ABSENT)


def read_field(record: Any, field: Field) -> Any:
    if callable(field):
        return field(record)
    if isinstance(field, int):
        return record[field]
    if "." in field or type(field) is OptionalName:
        found = step_into(record, field)
        found = reduce(step_into, field.split("."), record) if found is ABSENT else found
        if found is ABSENT and type(field) is RequiredPath:
            raise KeyError(f"no field {field!r}; the path leads nowhere")
        return None if found is ABSENT else found
    if hasattr(record, "keys") and hasattr(record, "__getitem__"):
        try:
            return record[field]
        except LookupError:
            raise KeyError(no_such_field(field, tuple(record.keys()))) from None
    if type(record) in (tuple, list, str, bytes):
        raise TypeError(f"a {type(record).__name__} has no field {field!r}; use an index or a function")
    try:
        return getattr(record, field)
    except AttributeError as error:
        if error.name != field or not (hint := _near_attributes(field, tuple(dir(record)))):
            raise
        raise AttributeError(f"{error}{hint}") from None


_near_attributes = lru_cache(64)(near_names)


def copied(record: Any) -> Any:
    """For a record that has to wait, since its source may reuse a dict or list."""
    return record.copy() if type(record) in (dict, list) else record


def canonical(key: Any) -> Any:
    """`key` with every NaN in it replaced by one object, since containers match by identity first."""
    if isinstance(key, tuple | frozenset):
        items = [canonical(item) for item in key]
        if all(map(operator.is_, items, key)):
            return key
        return getattr(key, "_make", tuple if isinstance(key, tuple) else frozenset)(items)
    if isinstance(key, numbers.Number) and key != key:
        return math.nan
    return key


def may_hold_nan(kind: type) -> bool:
    return issubclass(kind, tuple | frozenset | numbers.Number) and not issubclass(kind, int)


def admit(role: Role, value: Any) -> Any:
    """`value` as a kernel of this role takes it; or an exception, if it cannot."""
    if value is None or role in (Role.ANY, Role.SIDED):
        return value
    if role == Role.PRESENT:
        return 1
    if role == Role.HASHABLE:
        hash(value)
        return canonical(value)
    if role == Role.HASHED:
        return (portable_hash(value) + (1 << 63)) % (1 << 64) - (1 << 63)
    if type(value).__module__ == "numpy" and value.ndim == 0 and value.dtype.kind in "biuf":
        value = value.item()  # numpy's integers would wrap
    return value if role == Role.ORDERED else _number(role, value)


def _number(role: Role, value: Any) -> Any:
    if isinstance(value, float) and role != Role.INTEGER:
        return float(value)
    if isinstance(value, int):
        value = int(value)
        if role in (Role.MACHINE, Role.INTEGER) and value not in INT64:
            raise OverflowError(f"{brief(value)} does not fit the 64-bit integers of jit")
        return float(value) if role == Role.FLOAT and value not in INT64 else value
    if role == Role.NUMBER and isinstance(value, numbers.Number | timedelta):
        return value
    if role != Role.INTEGER and isinstance(value, numbers.Real | Decimal):
        return value if role == Role.REAL else float(value)
    wanted = "an integer" if role == Role.INTEGER else "a number"
    raise TypeError(f"expected {wanted}, got {type(value).__name__} {brief(value)}")


def too_far_ahead(micros: int, max_future: int) -> ValueError:
    return ValueError(
        f"{to_datetime(micros).isoformat()} is more than "
        f'max_future="{duration_text(max_future)}" ahead of the clock'
    )


def reentered() -> RunStateError:
    return RunStateError("a key, value, timestamp or where function cannot send to the inlet that called it")


def rejection(plan: RecordPlan, record: Any, position: int, step: int, cause: Exception) -> RecordError:
    if isinstance(record, Malformed):
        record, cause = record.record, record.error
        reason = str(cause)
    elif step == SHAPE:
        reason = str(cause)
    else:
        field = plan.inputs[step].field if step >= 0 else None
        part = {WHERE: "where=", KEY: "key", TIMESTAMP: "timestamp"}.get(step, "value")
        if field is not None:
            part = f"field {getattr(field, '__name__', field)!r}"
        detail = cause.args[0] if type(cause) is KeyError and cause.args else cause
        reason = f"{part}: {type(cause).__name__}: {detail}"
    error = RecordError(f"record {position}, {brief(record)}: {reason}", record, position)
    error.__cause__ = cause
    return error


def blamed(error: Exception, culprit: str) -> Exception:
    """The exception to raise for one that came out of a user's code."""
    if isinstance(error, StopIteration | StopAsyncIteration):
        stop, error = error, StrayStopError(f"{culprit} raised {type(error).__name__}")
        error.__cause__ = stop
    error.add_note(f"raised by {culprit}")
    return error


def kernel_failure(error: Exception, kernel: Kernel, step: str, key: Any) -> Exception:
    """`step` is the name of the kernel's function that raised."""
    function = getattr(kernel, step)
    name = getattr(function, "__name__", type(function).__name__)
    public = "create_combiner" if step == "create" else step
    return blamed(error, f"{public} ({name}) of {kernel.name} for key {brief(key)}")

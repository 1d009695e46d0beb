"""What users declare to have repeated records dropped."""

from streamcombine.combiners.base import checked_field
from streamcombine.core.spec import Field
from streamcombine.errors import OptionError
from streamcombine.windows.durations import Duration, micros
from streamcombine.wording import duration_text


class Dedupe:
    """For `dedupe=`: drops a record whose id an earlier valid record had. A missing id is malformed.

    Args:
        field: Where a record has its id: a name, a dotted path, an index, a function or an `expr`; or a tuple
            of them.
        within: How long an id is held after the time of its first record. Duplicates do not extend that.

    Example:
        >>> events = [{"id": 7, "units": 2}, {"id": 7, "units": 2}, {"id": 8, "units": 1}]
        >>> await stc.combine_by_key(events, stc.Sum("units"), key=(), dedupe=stc.Dedupe("id", within="1h"))
        {(): 3}
    """

    def __init__(self, field: Field | tuple[Field, ...], within: Duration) -> None:
        parts = field if isinstance(field, tuple) else (field,)
        if not parts:
            raise OptionError('Dedupe needs the field that holds the id, as in Dedupe("id", within="1h")')
        self._parts = tuple(checked_field("the field of Dedupe", part) for part in parts)
        self._within = micros("within", within)

    def __repr__(self) -> str:
        field = self._parts[0] if len(self._parts) == 1 else self._parts
        return f"Dedupe({field!r}, within={duration_text(self._within)!r})"


def id_fields(dedupe: Dedupe) -> tuple[Field, ...]:
    return dedupe._parts


def holding_time(dedupe: Dedupe) -> int:
    return dedupe._within

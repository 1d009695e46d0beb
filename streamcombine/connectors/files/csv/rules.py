"""What a scanner may do with the cells of a column, so that it agrees with `CsvColumn.value_of`."""

from collections.abc import Callable, Sequence
from typing import Any

from streamcombine.connectors.files import times
from streamcombine.connectors.files.csv.columns import CellKind, CsvColumn
from streamcombine.connectors.files.csv.doubts import NullWords, Spelling
from streamcombine.core.program import FieldPath
from streamcombine.core.scan import CellForm, CellRule


def cell_rule(
    column: CsvColumn,
    sources: Sequence[FieldPath],
    convert: Callable[[str], Any],
    doubt: NullWords | Spelling | None = None,
    **more: Any,
) -> CellRule:
    """`convert` is given each cell that `doubt` applies to."""
    if column.kind is CellKind.NUMBER:
        more |= {"form": CellForm.NUMBER, "as_float": column.has_fractions, "currency": column.currency or ""}
    elif column.kind is CellKind.TIME:
        more |= times.scanned_as(column.time_format, CellForm.EPOCH_OR_ISO)
    if isinstance(doubt, NullWords):
        more |= {"doubtful": doubt.words}
    elif doubt is not None:
        more |= doubt.usual
    return CellRule(
        name=column.name,
        sources=sources,
        convert=convert,
        keeps_spaces=column.keeps_spaces,
        nulls=column.nulls,
        decimal_mark=column.decimal or "." * column.trusts_point,
        **more,
    )

"""Cells that are read in one way but may have been meant in another, and the warnings about them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamcombine.core.records import brief

_WHOLE = "(0|-?[1-9][0-9]*)"
_BEFORE_MARK = "-?(0|[1-9][0-9]*)"
_OFFSET = re.compile(r"(?<=:\d\d)(?:[.,]\d+)? ?([+-]\d\d(:?\d\d)?)$")


@dataclass(frozen=True)
class NullWords:
    """In a column of text, NA may be Namibia."""

    words: tuple[str, ...]

    def applies_to(self, cell: str) -> bool:
        return cell in self.words

    def warning(self, name: str, cell: str) -> str:
        return (
            f"{brief(cell)} in the text column {name!r} is read as a missing value; pass nulls='' to keep "
            "it as text, or confirm it by naming in nulls= all the words for a missing value"
        )


@dataclass(frozen=True)
class Spelling:
    """For a column that one use converts and another would take as text, where 00501 is not 501.

    No two cells that match `pattern` have the same value.
    """

    pattern: str
    read_as: str
    usual: Mapping[str, Any] = field(compare=False)  # the same pattern, as options of a CellRule

    def applies_to(self, cell: str) -> bool:
        return not re.fullmatch(self.pattern, cell)

    def warning(self, name: str, cell: str) -> str:
        confirm = ", or name it in numbers= if numbers are meant" if self.read_as == "numbers" else ""
        return (
            f"column {name!r} is read as {self.read_as} because one of its uses needs that, so its other "
            f"uses get {self.read_as} too, and {brief(cell)} is the same as any other spelling of its value; "
            f"to keep the text, give those uses a run of their own{confirm}"
        )


def number_spelling(sample: Sequence[str], mark: str) -> Spelling:
    """The shortest spelling, or a fixed number of decimals if the first rows all have that."""
    decimals = {len(cell.partition(mark)[2]) for cell in sample}
    if len(decimals) == 1 and (fixed := decimals.pop()):
        return Spelling(f"{_BEFORE_MARK}[{mark}][0-9]{{{fixed}}}", "numbers", {"usual_decimals": fixed})
    zero = f"[{mark}]0" if any(cell.endswith(f"{mark}0") for cell in sample) else ""
    usual = {"usual_decimals": 0, "ends_in_zero": bool(zero)}
    return Spelling(f"{_WHOLE}{zero}|{_BEFORE_MARK}[{mark}][0-9]*[1-9]", "numbers", usual)


def time_spelling(first: str) -> Spelling:
    """The layout and the offset of the first time."""
    offset = _OFFSET.search(first)
    cut = offset.start(1) if offset else len(first)
    pattern = re.sub("[0-9]", "[0-9]", re.escape(first[:cut])) + re.escape(first[cut:])
    return Spelling(pattern, "times", {"usual_time": re.sub("[0-9]", "?", first[:cut]) + first[cut:]})

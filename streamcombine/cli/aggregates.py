"""From `--agg mean:dep_delay` to a combiner."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from streamcombine.combiners import builtin
from streamcombine.combiners.base import Combiner
from streamcombine.combiners.composed import Multi
from streamcombine.core.spec import Field
from streamcombine.errors import OptionError
from streamcombine.wording import near_names

_BY_NAME: dict[str, Callable[[Field | None], Combiner[Any, Any, Any]]] = {
    "count": builtin.Count,
    "sum": builtin.Sum,
    "mean": builtin.Mean,
    "min": builtin.Min,
    "max": builtin.Max,
    "variance": builtin.Variance,
    "stddev": builtin.StdDev,
    "first": builtin.First,
    "last": builtin.Last,
    "distinct": builtin.Distinct,
    "approx_distinct": builtin.ApproxDistinct,
}
_PERCENTILE = re.compile(r"p(100|[0-9]{1,2}(?:\.[0-9]{1,9})?)")
NAMES = f"{', '.join(_BY_NAME)}, median, or a percentile such as p99"


class AggFlag(NamedTuple):
    """[NAME=]FUNCTION[:COLUMN]"""

    name: str
    function: str
    column: str

    @classmethod
    def of(cls, text: str) -> "AggFlag":
        head, _, column = text.partition(":")
        name, _, function = head.rpartition("=")
        function = function.strip().lower()
        if not (function in (*_BY_NAME, "median") or _PERCENTILE.fullmatch(function)):
            hint = near_names(function, [*_BY_NAME, "median"])
            raise OptionError(
                f"--agg {text!r} is not known; write FUNCTION:COLUMN or NAME=FUNCTION:COLUMN, "
                f"where FUNCTION is one of {NAMES}{hint}"
            )
        if not column and function != "count":
            raise OptionError(f"--agg {function} needs a column, as in --agg {function}:COLUMN")
        return cls(name.strip() or (f"{function}_{column}" if column else function), function, column)

    @property
    def compares(self) -> bool:
        """Whether it puts its column in order, which may then hold dates."""
        return self.function in ("min", "max")

    def combiner(self, field: Field | None, is_exact: bool) -> Combiner[Any, Any, Any]:
        if self.function in _BY_NAME:
            return _BY_NAME[self.function](field)
        percent = Decimal("50" if self.function == "median" else self.function[1:])
        return builtin.Quantile(float(percent / 100), field, exact=is_exact, method="nearest_rank")


def combiner_of(
    flags: Sequence[AggFlag], field_of: Callable[[str], Field], is_exact: bool
) -> Combiner[Any, Any, dict[str, Any]]:
    named: dict[str, AggFlag] = {}
    for flag in flags:
        if named.setdefault(flag.name, flag) != flag:
            raise OptionError(
                f"two of --agg would be named {flag.name!r}; name one, as in --agg other=sum:COLUMN"
            )
    return Multi(
        **{
            n: flag.combiner(field_of(flag.column) if flag.column else None, is_exact)
            for n, flag in named.items()
        }
    )

"""From `--agg mean:dep_delay` to a combiner."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from streamcombine.combiners import builtin
from streamcombine.combiners.base import Combiner
from streamcombine.combiners.composed import Multi
from streamcombine.errors import OptionError
from streamcombine.wording import near_names


def _percentile(percent: str) -> Callable[[str | None], Combiner[Any, Any, Any]]:
    return partial(builtin.Quantile, float(Decimal(percent) / 100), method="nearest_rank")


_BY_NAME: dict[str, Callable[[str | None], Combiner[Any, Any, Any]]] = {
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
    "median": _percentile("50"),
}
_PERCENTILE = re.compile(r"p(100|[0-9]{1,2}(?:\.[0-9]{1,9})?)")
NAMES = f"{', '.join(_BY_NAME)}, or a percentile such as p99"


def _named_combiner(text: str) -> tuple[str, Combiner[Any, Any, Any]]:
    name, _, column = text.partition(":")
    name = name.strip().lower()
    percentile = _PERCENTILE.fullmatch(name)
    make = _percentile(percentile[1]) if percentile else _BY_NAME.get(name)
    if make is None:
        hint = near_names(name, _BY_NAME)
        raise OptionError(
            f"--agg {text!r} is not known; write NAME:COLUMN, where NAME is one of {NAMES}{hint}"
        )
    if not column and name != "count":
        raise OptionError(f"--agg {name} needs a column, as in --agg {name}:COLUMN")
    return f"{name}_{column}" if column else name, make(column or None)


def compares(aggregate: str) -> bool:
    """Whether it puts its column in order, which may then hold dates."""
    return aggregate.partition(":")[0].strip().lower() in ("min", "max")


def combiner_of(aggregates: Sequence[str]) -> Combiner[Any, Any, dict[str, Any]]:
    return Multi(**dict(map(_named_combiner, aggregates)))

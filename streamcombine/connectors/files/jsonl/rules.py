"""The plan by which a scanner takes from JSON what a run's program reaches."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from streamcombine.core.program import FieldPath
from streamcombine.core.scan import CellRule, ScanPlan, Syntax
from streamcombine.model.lookups import PathUse


def paths_of(name: str) -> list[FieldPath]:
    """The field of this very name, and the one that its dots lead to."""
    return list(dict.fromkeys([(name,), tuple(name.split("."))]))


def json_plan(
    uses: Iterable[PathUse], special: Mapping[FieldPath, CellRule]
) -> tuple[ScanPlan, dict[FieldPath, int]]:
    """Also gives the column of each path. `special` has the rules of those that are not taken as they stand.

    One that the program does not reach is still read, since its value may make the row bad.
    """
    rules = dict(special)
    for path, _, containers in uses:
        rules[path] = replace(special.get(path) or CellRule(sources=[path]), containers=containers)
    return ScanPlan(Syntax.JSON_LINES, list(rules.values())), {path: at for at, path in enumerate(rules)}

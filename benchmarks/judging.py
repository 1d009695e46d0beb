"""Holds samples to their targets, and says how far a ratio can be trusted."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .model import Target

Samples = Mapping[str, Mapping[str, Sequence[float]]]  # by contender, then by figure

_STATISTICS = {"median": statistics.median, "max": max}
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # the standard error of a median, over that of a mean
_ERRORS_TO_DECIDE = 3


@dataclass(frozen=True)
class Judgement:
    """`spread` is the standard error of a ratio's logarithm: 0.05 is about 5%. One sample has none."""

    target: Target
    value: float | None = None
    spread: float | None = None
    best_rival: str | None = None
    has_all_rivals: bool = True

    @property
    def is_close(self) -> bool:
        """Whether more runs might put the value on the other side of its bound."""
        if not (self.value and self.spread and self.target.bound):
            return False
        return abs(math.log(self.value / self.target.bound)) < _ERRORS_TO_DECIDE * self.spread

    @property
    def verdict(self) -> str:
        bound = self.target.bound
        if self.value is None:
            return "not measured"
        if bound is None:
            return "reported"
        if self.value < bound if self.target.is_floor else self.value > bound:
            return "missed"
        return "met" if self.has_all_rivals else "incomplete"  # an absent rival might have been the fastest


def _spread(*sides: Sequence[float]) -> float | None:
    if any(len(side) < 2 or min(side) <= 0 for side in sides):
        return None
    variances = (statistics.variance(map(math.log, side)) / len(side) for side in sides)
    return _MEDIAN_ERROR * math.sqrt(sum(variances))


def judge(target: Target, samples: Samples) -> Judgement:
    if target.parts:
        return _summed_up(target, [judge(part, samples) for part in target.parts])
    runs = {name: figures[target.figure] for name, figures in samples.items() if target.figure in figures}
    figures = {name: _STATISTICS[target.statistic](values) for name, values in runs.items()}
    if target.kind == "limit":
        return Judgement(target, figures.get(target.of))
    rivals = [name for name in target.against if name in figures]
    best = min(rivals, key=figures.__getitem__, default=None)
    if best is None or target.of not in figures:
        return Judgement(target, best_rival=best)
    above, below = (best, target.of) if target.kind == "speedup" else (target.of, best)
    value = figures[above] / figures[below] if figures[below] else None
    return Judgement(target, value, _spread(runs[best], runs[target.of]), best, rivals == [*target.against])


def _summed_up(target: Target, parts: Sequence[Judgement]) -> Judgement:
    values, spreads = [part.value for part in parts], [part.spread for part in parts]
    has_all_rivals = all(part.has_all_rivals for part in parts)
    if None in values:
        return Judgement(target)
    if target.kind == "worst":
        worst = parts[values.index(min(values))]
        return Judgement(target, worst.value, worst.spread, worst.best_rival, has_all_rivals)
    spread = None if None in spreads else math.hypot(*spreads) / len(parts)
    return Judgement(target, statistics.geometric_mean(values), spread, None, has_all_rivals)


def in_close_races(targets: Sequence[Target], samples: Samples) -> set[str]:
    """The contenders whose further runs could change a verdict."""
    names: set[str] = set()
    for target in targets:
        if (whole := judge(target, samples)).is_close:
            for part in target.parts or [target]:
                judged = judge(part, samples)
                if target.kind != "worst" or judged.value == whole.value:
                    names |= {part.of, judged.best_rival}
    return names

"""Combiners under `where` and `on`, each beside a plain computation of what it should give."""

import math
import random
import statistics
from collections import Counter
from operator import add

import pytest

import streamcombine as stc


def made_records(size=160, keys="abcd"):
    """No record of the key "d" is `ok`. Times rise, and have gaps."""
    dice = random.Random(5)
    return [
        {
            "key": (key := dice.choice(keys)),
            "at": at + at // 40 * 30,
            "ok": key != "d" and dice.random() < 0.6,
            "n": dice.randrange(-9, 10),
            "m": {
                "x": dice.choice([None, *range(-4, 9)]),
                "y": dice.choice([None, 0.5, 1.25, 2.0, 7.5]),
                "name": dice.choice(["fig", "pear", "a name of more than sixteen bytes"]),
            },
        }
        for at in range(size)
    ]


def known(values, *names):
    found = [tuple(value[name] for name in names) for value in values]
    return [each if len(names) > 1 else each[0] for each in found if None not in each]


def of_x(function, at_least=1):
    return lambda values: function(xs) if len(xs := known(values, "x")) >= at_least else None


def ranked(values, field, sign):
    return [found for _, found in sorted((sign * v["x"], v[field]) for v in values if v["x"] is not None)]


def weighted(values):
    pairs = known(values, "x", "y")
    return sum(x * y for x, y in pairs) / sum(y for _, y in pairs) if pairs else None


def correlation(values):
    xs, ys = ([pair[at] for pair in known(values, "x", "y")] for at in (0, 1))
    return statistics.correlation(xs, ys) if len(set(xs)) > 1 and len(set(ys)) > 1 else None


def commonest(values):
    return sorted(Counter(known(values, "name")).items(), key=lambda item: (-item[1], item[0]))[:2]


def start(value):
    return len(value["name"]), 1


def step(state, value):
    return state[0] + len(value["name"]), state[1] + 1


def mix(left, right):
    return left[0] + right[0], left[1] + right[1]


def letters(values):
    return sum(len(value["name"]) for value in values)


# Each takes the `m` of a record.
CASES = {
    "count": (stc.Count(), len),
    "present": (stc.Count("x"), lambda values: len(known(values, "x"))),
    "approximate": (stc.ApproxDistinct("name"), lambda values: len(set(known(values, "name")))),
    "sum": (stc.Sum("x"), of_x(sum)),
    "mean": (stc.Mean("x"), of_x(statistics.fmean)),
    "min": (stc.Min("x"), of_x(min)),
    "max": (stc.Max("name"), lambda values: max(known(values, "name"))),
    "variance": (stc.Variance("x"), of_x(lambda xs: float(statistics.variance(xs)), 2)),
    "deviation": (stc.StdDev("x"), of_x(statistics.stdev, 2)),
    "first": (stc.First("x"), lambda values: values[0]["x"]),
    "last": (stc.Last("x"), lambda values: values[-1]["x"]),
    "collect": (stc.Collect("x").map(Counter), lambda values: Counter(value["x"] for value in values)),
    "distinct": (stc.Distinct("x"), lambda values: {value["x"] for value in values}),
    "largest": (stc.Largest(3, "x"), lambda values: sorted(known(values, "x"), reverse=True)[:3]),
    "commonest": (stc.MostCommon(2, "name"), commonest),
    "sketch": (stc.Quantile(1, "x").map(lambda top: top and round(top)), of_x(max)),
    "min_by": (stc.Min("name", by="x"), lambda values: next(iter(ranked(values, "name", 1)), None)),
    "max_by": (stc.Max("name", by="x"), lambda values: next(iter(ranked(values, "name", -1)), None)),
    "max_by_number": (stc.Max("x", by="x"), of_x(max)),
    "largest_by": (stc.Largest(3, "name", by="x"), lambda values: ranked(values, "name", -1)[:3]),
    "weighted": (stc.Mean("x", weight="y"), weighted),
    "correlation": (stc.Correlation("x", "y"), correlation),
    "median": (stc.Quantile(0.5, "x", exact=True), of_x(statistics.median_low)),
    "nearest": (
        stc.Quantile([0, 0.75], "x", exact=True, method="nearest_rank"),
        of_x(lambda xs: [min(xs), sorted(xs)[math.ceil(0.75 * len(xs)) - 1]]),
    ),
    "functions": (stc.Combiner(start, step, mix), lambda values: (letters(values), len(values))),
    "reduce": (stc.Reduce(add).on(lambda value: len(value["name"])), letters),
    "fold": (stc.Fold(0, add).on(stc.expr("len(name)")).map(str), lambda values: str(letters(values))),
}
COUNTS = ("count", "present", "approximate")


def every_combiner(condition=None):
    """Each of `CASES` over all of a key's records, and over those that are `ok`."""
    parts = stc.Multi(**{name: combiner for name, (combiner, _) in CASES.items()}).on("m")
    return stc.Multi(all=parts, ok=parts.where(condition or stc.expr("ok")))


def plainly(records):
    def parts(values):
        if not values:
            return {name: 0 if name in COUNTS else None for name in CASES}
        found = {name: compute(values) for name, (_, compute) in CASES.items()}
        return {name: pytest.approx(v, abs=1e-9) if type(v) is float else v for name, v in found.items()}

    return {"all": parts([r["m"] for r in records]), "ok": parts([r["m"] for r in records if r["ok"]])}


def plainly_by_key(records):
    return {key: plainly([r for r in records if r["key"] == key]) for key in {r["key"] for r in records}}

"""Generated functions give the same results, errors and counts whether they are compiled or called."""

import copy
import random

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests.compiler.comparing import compare, needs_core
from tests.compiler.random_functions import defined, disturb, fold_functions, record_function
from tests.compiler.random_records import Cells, arrow_table, python_records, random_cells

pytestmark = [pytest.mark.once, needs_core, pytest.mark.filterwarnings("ignore:Bitwise inversion")]

SEEDS = pytest.mark.parametrize(
    "seeds",
    [pytest.param(range(50), id="few"), pytest.param(range(50, 1000), id="many", marks=pytest.mark.slow)],
)
RECORDS = 40
# The kinds of result to ask of `f`, and its place in a run.
USES = [
    (["N", "I", "T", "B", "NT"], lambda f: (stc.Collect(), {"key": "id", "value": f})),
    (["N", "I", "B"], lambda f: (stc.Multi(a=stc.Sum(f), b=stc.Max(f), c=stc.Count(f)), {"key": "id"})),
    (["N", "I", "T", "B", "IT", "BN"], lambda f: (stc.Collect("id"), {"key": f})),
    (["B", "A"], lambda f: (stc.Count(), {"key": "id", "where": f})),
    (["B"], lambda f: (stc.Multi(a=stc.Count().where(f), b=stc.Sum("j").where(f)), {"key": "id"})),
    (
        ["N", "I"],
        lambda f: (stc.Count(), {"key": "id", "timestamp": f, "window": stc.Tumbling(2), "max_delay": 5}),
    ),
]


class Meddler(int):
    """A number that runs a user's code in the middle of a batch, whenever it is computed with."""

    def meddling(name):
        def method(self, *other):
            self.meddle()
            return getattr(int, name)(self, *other)

        return method

    for _name in ["add", "radd", "sub", "rsub", "mul", "rmul", "mod", "lt", "gt", "bool"]:
        locals()[f"__{_name}__"] = meddling(f"__{_name}__")


def meddler(scope, rng):
    number = Meddler(3)
    number.meddle = lambda: disturb(scope, rng)
    return number


def disturbing(records, scope, rng):
    for record in records:
        if rng.random() < 0.15:
            disturb(scope, rng)
        yield record


def record_job(seed, style, feed):
    rng = random.Random(f"{seed} {style} {feed}")
    kinds, use = rng.choice(USES)
    lines = record_function(rng, rng.choice(kinds), style)
    records = arrow_table(rng, RECORDS) if style == "arrow" else python_records(rng, RECORDS, style != "item")
    settings = {"batch_size": rng.choice([7, 1000]), "sets_aside": rng.random() < 0.9}

    def job():
        scope, rng = defined(lines), random.Random(seed)
        source = records if style == "arrow" else [copy.copy(record) for record in records]
        if feed == "meddling":
            for record in source[3::6]:
                record["i"] = record["x"] = meddler(scope, rng)
        combiner, options = use(scope["f"])
        return (
            disturbing(source, scope, rng) if feed == "one by one" else source,
            [combiner],
            options | settings,
        )

    return job, "\n".join([f"seed {seed}", *lines])


@SEEDS
@pytest.mark.parametrize(
    ("style", "feed"),
    [
        ("item", "list"),
        ("item", "one by one"),
        ("item", "meddling"),
        ("attribute", "list"),
        ("arrow", "table"),
    ],
)
async def test_functions_of_a_record(seeds, style, feed):
    outcomes = [await compare(*record_job(seed, style, feed)) for seed in seeds]
    translated = [o for o in outcomes if o.is_translated and "as Python rows" not in o.explanation]
    assert len(translated) > 0.85 * len(outcomes)
    assert sum(outcome.left_to_python for outcome in translated) < 0.6 * RECORDS * len(translated)


def fold_job(seed):
    rng = random.Random(seed)
    container = rng.choice([None, tuple, list])
    width = rng.choice([1, 2, 3, 9]) if container else 1
    lines = fold_functions(rng, container, width)
    zero = container([0] * width) if container else 0
    forms = [lambda s: [s["create"], s["add"], s["merge"]]] * 2
    forms.append(lambda s: [stc.Aggregate(zero, s["add"], s["merge"])])
    if container is None:
        forms += [lambda s: [stc.Reduce(s["add"])], lambda s: [stc.Fold(zero, s["merge"])]]
    form, cells = rng.choice(forms), rng.choice([random_cells(rng), Cells(rng, 0.05, 0)])
    value = rng.choice([cells.whole, cells.whole, cells.real, cells.number])
    pairs = [(rng.randrange(5), value(), at // 3) for at in range(RECORDS)]
    # One worker and stopped clocks fix the order of merges, so the functions need not be associative.
    options = rng.choice(
        [
            {},
            {"batch_size": 4, "max_keys": 2, "num_partitions": 2},
            {"batch_size": 4, "memory_limit": 1},
            {"window": stc.CountWindow(3)},
            {"window": stc.Sliding(6, 2), "timestamp": 2, "max_delay": 0, "batch_size": 5},
        ]
    )
    meddles = rng.random() < 0.3

    def job():
        scope, source = defined(lines), list(pairs)
        if meddles:
            source[5::9] = [(key, meddler(scope, random.Random(at)), at) for key, _, at in source[5::9]]
        timing = {"linger": "1h"} | ({"clock": ManualClock()} if "window" in options else {})
        return source, form(scope), {"key": 0, "value": 1, **timing, **options}

    return job, "\n".join([f"seed {seed}, {options}", *lines])


@SEEDS
async def test_the_three_functions(seeds, monkeypatch):
    # Tasks take turns by elapsed time, which decides how the partials of a window are grouped for merging.
    for module in ("tasks", "input.feed"):
        monkeypatch.setattr(f"streamcombine.runtime.{module}.perf_counter", lambda: 0.0)
    outcomes = [await compare(*fold_job(2 * seed + odd)) for seed in seeds for odd in (0, 1)]
    assert sum(outcome.is_translated for outcome in outcomes) > 0.8 * len(outcomes)
    assert sum(outcome.seen[0] is None for outcome in outcomes) > 0.2 * len(outcomes)

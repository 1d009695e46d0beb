"""Three functions under jit give what they give in plain Python."""

import operator
import random
import sys
from functools import cache
from typing import NamedTuple

import pytest

import streamcombine as stc
from streamcombine.combiners.layout import Layout
from streamcombine.core.table import new_states
from streamcombine.errors import MissingExtraError, OptionError, RecordError
from tests.support import by_key, described, need, run_to_end, windows_of

pytestmark = pytest.mark.one_loop


class Seen(NamedTuple):
    last: float
    count: int
    any_negative: bool


FUNCTIONS = {
    "totals": (lambda v: (v, 1), lambda c, v: (c[0] + v, c[1] + 1), lambda a, b: (a[0] + b[0], a[1] + b[1])),
    "named": (
        lambda v: Seen(v, 1, v < 0),
        lambda c, v: Seen(v, c.count + 1, c.any_negative or v < 0),
        lambda a, b: Seen(b.last, a.count + b.count, a.any_negative or b.any_negative),
    ),
    "bits": (int, operator.or_, operator.or_),
    "widening": (lambda v: 1, lambda c, v: c / v, lambda a, b: a / (b - 1), lambda c: [1 / (c - 0.5)]),
}


@cache
def compiled(name):
    need("numba")
    return stc.jit(*FUNCTIONS[name])


def events(count, keys):
    rng = random.Random(5)
    return [
        (rng.randrange(keys), rng.choice([rng.randrange(-2, 50)] * 9 + [0.25]), rng.randrange(900))
        for _ in range(count)
    ]


@pytest.mark.parametrize("name", ["totals", "named"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 7, "max_keys": 5}, {"num_partitions": 3}], ids=str)
@pytest.mark.slow
async def test_the_answers_are_those_of_python(name, options):
    pairs = [event[:2] for event in events(2000, 150)]
    expected = await stc.combine_by_key(pairs, *FUNCTIONS[name])
    found = await stc.combine_by_key(pairs, compiled(name), **options)
    assert found == expected
    assert {type(state) for state in found.values()} == {type(expected[0])}


async def test_a_key_stays_exact_until_its_own_first_float():
    pairs = [("ints", 2**60), ("mixed", 1), ("ints", 1), ("mixed", 0.5), ("mixed", True)]
    assert await stc.combine_by_key(pairs, compiled("totals")) == {"ints": (2**60 + 1, 2), "mixed": (2.5, 3)}


async def test_none_is_skipped():
    pairs = [("a", None), ("a", 4), ("a", None), ("a", 8), ("b", None)]
    combiner = compiled("totals")
    assert await stc.combine_by_key(pairs, combiner) == {"a": (12, 2), "b": None}
    functions = combiner.create_combiner, combiner.merge_value, combiner.merge_combiners
    assert await stc.combine_by_key(pairs, *functions, max_keys=1) == {"a": (12, 2), "b": None}


@pytest.mark.slow
async def test_the_state_widens_to_what_the_merges_return():
    assert await stc.combine_by_key([("a", 9), ("a", 4)], compiled("widening")) == {"a": [-4.0]}


@pytest.mark.slow
async def test_functions_for_integers_alone_reject_floats():
    assert await stc.combine_by_key([("a", 1), ("a", 4)], compiled("bits")) == {"a": 5}
    for value, cause in ((1.5, "expected an integer"), (2**63, "64-bit"), ("1", "got str")):
        with pytest.raises(RecordError, match=cause):
            await stc.combine_by_key([("a", value)], compiled("bits"))


@pytest.mark.parametrize("window", [stc.Tumbling(60), stc.Sliding(60, 25), stc.Session(4)], ids=repr)
@pytest.mark.parametrize("name", ["totals", "named"])
@pytest.mark.slow
async def test_windows(name, window):
    options = {"timestamp": 2, "window": window, "batch_size": 100}
    expected = await windows_of(events(1500, 4), *FUNCTIONS[name], **options)
    assert await windows_of(events(1500, 4), compiled(name), **options) == expected


async def test_in_multi_on_arrow():
    table = need("pyarrow").table({"k": ["a", "b", "a"], "v": [1, None, 3]})
    both = stc.Multi(mean=compiled("totals").map(lambda c: c and c[0] / c[1]), n=stc.Count())
    assert await stc.combine_by_key(table, both) == {"a": {"mean": 2, "n": 2}, "b": {"mean": None, "n": 1}}


@pytest.mark.once
@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.slow
async def test_executors(executor):
    pairs = [event[:2] for event in events(5000, 100)]
    found = await stc.combine_by_key(pairs, compiled("totals"), workers=2, executor=executor, batch_size=500)
    assert found == await stc.combine_by_key(pairs, *FUNCTIONS["totals"])


@pytest.mark.slow
async def test_spill():
    pairs = [event[:2] for event in events(60_000, 40_000)]
    results, stats = await run_to_end(pairs, compiled("named"), memory_limit="1MB")
    assert stats.spilled_bytes
    assert by_key(results) == await stc.combine_by_key(pairs, *FUNCTIONS["named"])


async def test_a_checkpoint_needs_no_pickle(tmp_path):
    inlet = stc.Inlet()
    async with stc.stream(inlet, compiled("totals"), checkpoint=tmp_path) as run:
        await inlet.send(("a", 1))
        await run.suspend()
    inlet = stc.Inlet()
    async with stc.stream(inlet, compiled("totals"), checkpoint=tmp_path) as run:
        await inlet.send(("a", 0.5))
        assert by_key(await run.snapshot()) == {"a": (1.5, 2)}


@pytest.mark.once
@pytest.mark.slow
def test_stored_state_of_another_form_is_refused():
    totals, named = (new_states(Layout(compiled(name)).slots[0].kernel) for name in ("totals", "named"))
    totals.resize(4)
    with pytest.raises(ValueError, match="other types"):
        named.load(totals.store())
    (signature, data), _ = totals.store()
    for damaged, cause in ((data[:-8], "reshape"), (b"\x09" + data[1:], "unknown tag")):
        with pytest.raises(ValueError, match=cause):
            totals.load(([signature, damaged], []))


@pytest.mark.parametrize(
    ("values", "options", "function"),
    [([1, 0], {}, "merge_value"), ([1, 1], {"max_keys": 1}, "merge_combiners"), ([1, 2], {}, "finish")],
)
@pytest.mark.slow
async def test_an_exception_names_the_function_and_key(values, options, function):
    pairs = [("bad", values[0]), ("good", 1), ("bad", values[1])]
    with pytest.raises(ZeroDivisionError) as caught:
        await stc.combine_by_key(pairs, compiled("widening"), **options)
    assert f"{function} (<lambda>) of jit for key 'bad'" in described(caught.value)


@pytest.mark.once
@pytest.mark.parametrize(
    ("functions", "reason"),
    [
        ((lambda v: v, lambda c, v: open(v), max), r"(?s)cannot compile merge_value.*open"),  # noqa: SIM115
        ((lambda v: (v, (v, v)), max, max), "flat tuple of numbers, but create_combiner"),
        ((lambda v: v, lambda c, v: None, max), "merge_value .* returns none"),
        ((lambda v: v, max, lambda a, b: (a, b)), "one form of state, but merge_combiners"),
        ((lambda v: v, lambda c: c, max), "cannot compile merge_value"),
        ((lambda v: v, max, 3), "merge_combiners must be a function"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_compiled_is_refused_at_once(functions, reason):
    need("numba")
    with pytest.raises(OptionError, match=reason):
        stc.jit(*functions)


@pytest.mark.once
def test_without_numba_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(MissingExtraError, match=r"'jit' extra: pip install numba"):
        stc.jit(*FUNCTIONS["totals"])

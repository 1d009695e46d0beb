"""Which functions are compiled and stay so, which are declined and why, and the corners of their meaning."""

import math
import operator
import sys
from collections import namedtuple
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import floor
from os import environ, sep
from types import SimpleNamespace

import pytest

import streamcombine as stc
from tests.compiler.comparing import compare, exactly, needs_core, outcome_of
from tests.support import need

pytestmark = [pytest.mark.once, needs_core]

RECORDS = [
    {"id": 0, "i": 7, "j": -2, "x": 2.5, "s": " Ab,c ", "n": {"v": 1, "w": {"z": 0.5}}, "none": None},
    {"id": 1, "i": -9, "j": 4, "x": 0.25, "s": "é,12", "n": {"v": -3, "w": {"z": 8.0}}, "none": None},
    {"id": 2, "i": 0, "j": 3, "x": 7.0, "s": "ab,", "n": {"v": 2, "w": {"z": -0.0}}, "none": 1},
]


class Settings:
    LIMIT = 3


def function_of(text):
    """Of an expression or a body, in which i, j, x and s stand for the record's fields."""
    scope = {"math": math, "operator": operator, "floor": floor, "Settings": Settings, "helper": lambda v: v}
    scope |= {
        "RATE": 1.5,
        "NAME": "i",
        "ALLOWED": {7, "ab,"},
        "PRICES": {7: 1.5, -9: 2, 0: 3},
        "ENDS": ("c ", "2"),
    }
    scope |= {"OPTIONS": SimpleNamespace(limit=2), "SEEN": []}
    lines = text.split("\n") if "return" in text else [f"return {text}"]
    lines.insert(0, "i, j = r['i'], r['j']; x = r['x']; s = r['s']")
    exec("def f(r):\n" + "".join(f"    {line}\n" for line in lines), scope)
    return scope["f"]


EXPRESSIONS = """
i + j; i - j; i * j; i / j; i // j; i % j; i & j; i | j; i ^ j; i < j; i <= j; i == j; i != j; i >= j; i > j
i and j; i or j; x + j; x - j; x * j; x / j; x // j; x % j; x ** j; x < j; x == j; i ** 2; i << 3; i >> 1
-i; +x; ~i; not i; 0 <= i < j; i if x > 1 else s; i and j or x; r['none'] is None; r['none'] is not None
(i > 0) is True; r['none'] or 5; 'i' in r; i in (0, 7); i in [0, 7]; i not in {0, 7}; i in (j, 7)
s in ALLOWED; i in PRICES; 'b' in s; r['n']['w']['z']; r.get('i'); r.get('absent'); r.get('absent', j)
r.get('n', {}).get('v'); r.get('absent', {}).get('v', 0); r[NAME]; PRICES[i]; PRICES.get(j, 0); i * RATE
OPTIONS.limit + i; Settings.LIMIT + i; math.pi * x; floor(x); (i, s); (i, j)[1]; min(i, j); max(i, j, x)
min((i, j)); max([i, j]); abs(i); round(x); round(x, 1); int(x); float(i); len(s); bool(i); str(i)
pow(i, 2); int(str(i)); float(str(x)); math.floor(x); math.ceil(x); math.trunc(x); math.sqrt(x); math.log(x)
math.log2(x); math.log10(x); math.exp(x); math.fabs(x); math.sin(x); math.cos(x); math.tanh(x)
math.isnan(x); math.isinf(x); math.isfinite(x); math.log(x, 2); math.pow(x, 2); math.hypot(x, 2)
math.copysign(x, 2); math.fmod(x, 2); operator.add(i, j); operator.sub(i, j); operator.mul(i, j)
operator.truediv(i, j); operator.floordiv(i, j); operator.mod(i, j); operator.lt(i, j); operator.or_(i, j)
operator.neg(i); operator.not_(i); operator.getitem(r, 'i'); operator.contains(s, 'b'); s.lower(); s.upper()
s.strip(); s.strip(' c'); s.strip().lower(); str.lower(s); s + '!'; s.startswith('a')
s.endswith(('c ', '2')); s.endswith(ENDS); s == 'ab,'; s < 'b'; s.split(',')[0]; s.split(',')[-1]; s[0]
s[:2]; s[1:-1]; s[::2]
"""
COMPILED = [
    *(text for line in EXPRESSIONS.strip().splitlines() for text in line.split("; ")),
    f"i in {set(range(40))}",
    "if i > 0:\n    return 1\nif j > 3:\n    return x\nreturn s",
    "if i > 0 and (j < 0 or x > 1):\n    y = 1\nelif not j:\n    y = 2\nelse:\n    y = x\nreturn y + 1",
    "if r['none'] is None:\n    return 0\nreturn r['none'] + 1",
    "if i:\n    return j / i",
    "i += 1\nx *= i\ni, x = x, i\nreturn i - x",
    "pair = i, j\na, b = pair\nreturn b, a",
    "both = [i, j]\nboth[0] += x\nreturn both[0] - both[-1]",
    "parts = s.split(',')\nreturn parts[1] + parts[0]",
    "return y if (y := i * 2) > 0 else -y",
]


async def test_the_subset_compiles_and_stays_compiled():
    for source in (RECORDS, need("pyarrow").Table.from_pylist(RECORDS)):
        for text in COMPILED:
            f = function_of(text)
            outcome = await outcome_of(source, stc.Count(), key=lambda r: r["id"], value=f)
            assert outcome.stayed_compiled, f"{text}\n{outcome.explanation}"
            results = await stc.combine_by_key(source, stc.Collect(), key="id", value=f)
            assert exactly(results) == exactly({r["id"]: [f(r)] for r in RECORDS}), text


Point = namedtuple("Point", "i inner")


@dataclass(slots=True)
class Slotted:
    i: int
    inner: object

    def scaled(self, record):
        return record.i * self.i


@dataclass
class Plain:
    i: int
    inner: object


@pytest.mark.parametrize("kind", [Point, Slotted, Plain, SimpleNamespace])
async def test_plain_attributes_and_other_callables_stay_compiled(kind):
    records, rate = [kind(i=i, inner=kind(i=-i, inner=(i, [1.5, 2]))) for i in range(3)], 2

    def unpacking(r):
        first, (second, third) = r.inner.inner
        return first + second * third

    functions = [lambda r: r.inner.i * rate, lambda r, by=3, *, more=1: r.i * by + more, unpacking]
    functions += [operator.attrgetter("inner.i"), operator.attrgetter("i", "inner.i"), Slotted(5, 0).scaled]
    for f in functions:
        outcome = await compare(lambda f=f: (records, [stc.Collect()], {"key": "i", "value": f}))
        assert outcome.stayed_compiled, outcome.explanation


async def test_methods_of_imported_names_are_compiled():
    """From 3.12 on, Python compiles these calls as it does those of a module's functions."""
    outcome = await compare(lambda: (RECORDS, [stc.Count()], {"key": lambda r: sep.startswith(r["s"])}))
    assert outcome.stayed_compiled, outcome.explanation


def extremes(c, v):
    low, high, count = c
    if v < low:
        low = v
    elif v > high:
        high = v
    return low, high, count + 1


def add_in_place(c, v):
    c[0] += v
    c[1] += 1
    return c


def add_pairs(a, b):
    return a[0] + b[0], a[1] + b[1]


FOLDS = {
    "mean": [lambda v: (v, 1), lambda c, v: (c[0] + v, c[1] + 1), add_pairs],
    "extremes": [lambda v: (v, v, 1), extremes, lambda a, b: (min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2])],
    "list": [lambda v: [v, 1], add_in_place, lambda a, b: [a[0] + b[0], a[1] + b[1]]],
    "built-ins": [float, operator.add, max],
    "reduce": [stc.Reduce(lambda a, b: a if a > b else b)],
    "fold": [stc.Fold(1, lambda a, b: a * b % 1009)],
    "aggregate": [stc.Aggregate([0, 0], add_in_place, lambda a, b: [a[0] + b[0], a[1] + b[1]])],
    "from None": [stc.Aggregate(None, lambda c, v: v if c is None else c + v, lambda a, b: a + b)],
}


@contextmanager
def calls_into_this_file():
    """Of the functions in FOLDS, which the name of their first argument tells from the rest."""
    calls, before = [], sys.getprofile()

    def note(frame, event, _):
        code = frame.f_code
        if (
            event == "call"
            and code.co_filename == __file__
            and code.co_varnames[:1] in [("a",), ("c",), ("v",)]
        ):
            calls.append(code.co_name)

    sys.setprofile(note)
    try:
        yield calls
    finally:
        sys.setprofile(before)


@pytest.mark.parametrize("name", FOLDS)
async def test_the_three_functions_are_never_called(name):
    pairs = [(n % 3, n - 7) for n in range(30)]
    for options in ({}, {"batch_size": 4, "max_keys": 2, "num_partitions": 2}):
        with calls_into_this_file() as calls:
            compiled = await outcome_of(pairs, *FOLDS[name], **options)
        with calls_into_this_file() as calls_otherwise:
            called = await outcome_of(pairs, *FOLDS[name], compile=False, **options)
        assert compiled.stayed_compiled and not calls and (calls_otherwise or name == "built-ins")
        assert compiled.seen == called.seen and called.seen[0] is None


DECLINED = {
    "for _ in s:\n    i += 1\nreturn i": "has a loop",
    "while i > 0:\n    i -= 2\nreturn i": "has a loop",
    "try:\n    return j / i\nexcept ZeroDivisionError:\n    return 0": "has a `try`",
    "if i > 99:\n    raise ValueError\nreturn i": "can raise",
    "assert j\nreturn i": "can raise",
    "f'{i}'": "formats text",
    "round(x, ndigits=1)": "passes an argument by name",
    "helper(i)": "calls <lambda>",
    "sorted(s)[0]": "calls sorted",
    "s.title()": "calls the method title",
    "SEEN.append(i)": "calls the method append",
    "global RATE\nRATE = i\nreturn i": "changes something outside itself",
    "OPTIONS.limit = i\nreturn i": "changes something outside itself",
    "PRICES[i] = 1\nreturn i": "changes an item of something other than its own list",
    "(lambda: 1)()": "defines a function",
    "{'a': i}['a']": "builds a dict",
    "[i, j] * 2": "uses a list where only a single value is compiled",
    "(i, j) if i else None": "gives values of different shapes",
    "(i, j)[i % 2]": "indexes a tuple by something other than a fixed position",
    "s[i:]": "takes a slice whose bounds vary",
    "if i:\n    y = 1\nreturn y": "may leave y unset",
    "i @ j": "uses the operator @",
    "i += j * 3\n" * 500 + "return i": "is too long",
}


@pytest.mark.parametrize("text", DECLINED, ids=lambda text: text[:20])
async def test_any_other_function_is_called_and_explain_says_why(text):
    outcome = await compare(lambda: (RECORDS, [stc.Collect()], {"key": "id", "value": function_of(text)}))
    assert f"value (f): in Python, since it {DECLINED[text]}" in outcome.explanation


async def test_other_callables_are_called():
    for f in (partial(max, 0), lambda *r: 1, lambda r: (yield), lambda: 1, lambda r, other: 1, environ.get):
        assert "in Python, since it " in stc.stream(RECORDS, stc.Count(), key="id", value=f).explain()


async def test_an_unknown_version_of_python_calls_the_function(monkeypatch):
    monkeypatch.setattr("streamcombine.compiler.bytecode._KNOWN_VERSIONS", [])
    outcome = await compare(lambda: (RECORDS, [stc.Sum()], {"key": "id", "value": lambda r: r["i"] + 12345}))
    assert "a Python that this version of streamcombine does not know" in outcome.explanation


@pytest.mark.parametrize(
    "text",
    [
        "unused = j / i\nreturn 1",
        "parts = r['none'].split(',')\nreturn parts[0] if i > 99 else 1",
        "unused = s.split('')\nreturn 1",
        "unused = NAME.absent\nreturn 1",
        "s.startswith([s, 'a'])",
        "s.endswith((ENDS, 'a'))",
        "Settings.ABSENT",
        "r['n'] in {1, 2}",
    ],
)
async def test_what_python_refuses_is_refused_though_nothing_uses_it(text):
    outcome = await compare(lambda: (RECORDS, [stc.Collect()], {"key": "id", "value": function_of(text)}))
    assert "RecordError" in str(outcome.seen)


async def test_the_sign_of_a_nan_is_pythons():
    f = function_of("math.copysign(1, float('-nan') if i else x * 1e308 * 1e308 * 0)")
    outcome = await compare(lambda: (RECORDS, [stc.Collect()], {"key": "id", "value": f}))
    assert outcome.is_translated and outcome.seen[0] is None


async def test_a_mutable_default_is_consulted_as_it_is_then():
    seen = []

    def records():
        for n in range(3):
            yield "k", n
            seen.append("a")

    def value(pair, seen=seen):
        return len(seen) + 10 * ("a" in seen) + (100 if seen else 0)

    assert await stc.combine_by_key(records(), stc.Collect(), key=0, value=value) == {"k": [0, 111, 112]}


async def test_a_property_runs_once_and_what_it_rebinds_is_seen_by_the_next_record():
    rate = 1

    class Raising:
        @property
        def i(self):
            nonlocal rate
            rate *= 10
            return 1

    records = [Plain(1, 0), Plain(2, 0), Raising(), Plain(3, 0), Plain(4, 0)]
    results = await stc.combine_by_key(records, stc.Collect(), key=(), value=lambda r: r.i * rate)
    assert results == {(): [1, 2, 10, 30, 40]}


async def test_a_branch_that_is_not_taken_runs_none_of_the_users_code():
    calls = []

    class Spy:
        __hash__ = None

        def __getattr__(self, name):
            calls.append(name)

        def __eq__(self, other):
            calls.append("==")

        def __bool__(self):
            calls.append("bool")
            return True

    spy = Spy()
    spies = [spy]
    for f in (lambda r: spy.a, lambda r: spy == r[1], lambda r: not spy, lambda r: r[1] in spies):
        await stc.combine_by_key([("k", 1)] * 3, stc.Count().where(lambda r: False).where(f), key=0)
    assert not calls


async def test_a_record_that_python_must_read_may_stand_anywhere_in_a_run():
    """The core reads up to 128 records at once, and more the longer it has met none like this."""
    records = [{"k": 1, "v": 2}] * 700
    for at in range(500, 630):
        mixed = [*records[:at], {"k": 1, "v": 2**70}, *records[at:]]
        found = await stc.combine_by_key(mixed, stc.Sum(), key="k", value=lambda r: r["v"] * 3)
        assert found == {1: 3 * (1400 + 2**70)}, at

"""`expr`: its language, its refusals, and that its program agrees with the function that it also is."""

import builtins
import math
import pickle
import random
import re
from types import SimpleNamespace

import pytest

import streamcombine as stc
from tests.compiler.comparing import assert_same, exactly, needs_core, outcome_of
from tests.compiler.random_functions import IN_EXPRESSIONS, Writer
from tests.compiler.random_records import arrow_table, python_records

pytestmark = pytest.mark.filterwarnings("ignore:Bitwise inversion")

RECORD = {"i": 7, "j": -2, "x": 2.5, "s": " Ab,c", "yes": True, "no": False, "null": None, "µ": 1, "μ": 2}
RECORD |= {
    "a": {"b": {"c": 3}, "l": [4, 5]},
    "o": SimpleNamespace(p=6),
    "Unit Price": 8,
    "d.e": 9,
    "d": {"e": 0},
}

MEANINGS = {
    "i + j": 5,
    "i - j": 9,
    "i * x": 17.5,
    "i / j": -3.5,
    "i // j": -4,
    "i % j": -1,
    "j ** 3": -8,
    "i & 5": 5,
    "i | 8": 15,
    "i ^ 1": 6,
    "i << 2": 28,
    "j >> 1": -1,
    "-i": -7,
    "+x": 2.5,
    "~i": -8,
    "i < 7": False,
    "i <= 7": True,
    "i == 7.0": True,
    "i != 7": False,
    "i >= 8": False,
    "i > j": True,
    "j < x < i": True,
    "j < i < x": False,
    "s + '!'": " Ab,c!",
    "s < 'a'": True,
    "i == s": False,
    "yes and no": False,
    "no or yes": True,
    "not i": False,
    "i if no else j": -2,
    "no and 1 / 0": False,
    "i in (1, 7)": True,
    "i not in [1, 7]": False,
    "s in {'a'}": False,
    "'b' in s": True,
    "i in ()": False,
    f"i in {list(range(30))}": True,
    "null is None": True,
    "i is not None": True,
    "yes is True": True,
    "a.b.c": 3,
    "a.l[0]": 4,
    "a.l[-1]": 5,
    "a['b'].c": 3,
    "o.p": 6,
    "field('Unit Price') * 2": 16,
    "d.e": 9,
    "d['e']": 0,
    "field('a.b.c')": 3,
    "µ + 10 * μ": 21,
    " (i +\n j) ": 5,
    "s[1]": "A",
    "abs(j)": 2,
    "round(x)": 2,
    "round(x / 3, 2)": 0.83,
    "min(i, j, x)": -2,
    "max(i, x)": 7,
    "len(s)": 5,
    "len(a.l)": 2,
    "floor(x)": 2,
    "ceil(x)": 3,
    "sqrt(i + 2)": 3.0,
    "log(1)": 0.0,
    "log(8, 2)": 3.0,
    "exp(1)": math.e,
    "int(x)": 2,
    "int('12')": 12,
    "float(i)": 7.0,
    "str(x)": "2.5",
    "coalesce(null, absent, j, i)": -2,
    "coalesce(no, i)": False,
    "coalesce(i, 1 / 0)": 7,
    "matches(s, 'b,.$')": True,
    r"matches(s, '^\d')": False,
    "lower(s)": " ab,c",
    "s.upper()": " AB,C",
    "s.strip()": "Ab,c",
    "s.strip(' c')": "Ab,",
    "s.startswith(' A')": True,
    "endswith(s, 'b')": False,
    "s.endswith(('b', 'c'))": True,
    "s.split(',')[1]": "c",
    "split(s, ',')[-2]": " Ab",
    # None is unknown, as in SQL.
    "null and no": False,
    "no and null": False,
    "null or yes": True,
    "yes or null": True,
    "i if null else j": -2,
    "i in (null, 7)": True,
    "absent is None": True,
    "null < i < j": False,
}
GIVE_NONE = (
    "absent; absent.b; a.absent.c; a.l[2]; i.b; null[0]; null + 1; 1 - null; -null; null == 1; null != 1"
)
GIVE_NONE += "; null < null; not null; null and yes; yes and null; null or no; no or null; null in (1, 2)"
GIVE_NONE += "; null not in (1, 2); i in (1, null); i not in (1, None); 'a' in null; null in s; abs(null)"
GIVE_NONE += "; min(i, null); round(x, null); len(null); str(null); int(null); null.lower(); null / 0"
GIVE_NONE += (
    "; matches(null, 'a'); s.startswith(null); null.split(',')[0]; s.split(',')[2]; coalesce(null, absent)"
)
MEANINGS |= dict.fromkeys(GIVE_NONE.split("; "))


@pytest.mark.one_loop
async def test_each_operator_and_function(backend):
    for text, expected in MEANINGS.items():
        expression = stc.expr(text)
        assert exactly(pickle.loads(pickle.dumps(expression))(RECORD)) == exactly(expected), text
        async with stc.stream([RECORD] * 2, stc.Collect(), key=(), value=expression) as run:
            assert exactly([result.value async for result in run]) == exactly([[expected] * 2]), text
        assert backend == "python" or "Python" not in run.explain(), text


@pytest.mark.one_loop
async def test_a_condition_that_is_none_is_not_true():
    records, condition = [{"v": 1}, {"v": -1}, {"v": None}, {}], stc.expr("not v < 0")
    assert await stc.combine_by_key(records, stc.Count(), key=(), where=condition) == {(): 1}
    assert await stc.combine_by_key(records, stc.Count().where(condition), key=()) == {(): 1}


@pytest.mark.one_loop
async def test_anything_else_that_fails_makes_a_bad_record():
    failures = {"i / 0": ZeroDivisionError, "s + i": TypeError, "s < i": TypeError, "sqrt(j)": ValueError}
    failures |= {
        "int(s)": ValueError,
        "i.lower()": TypeError,
        "matches(i, 'a')": TypeError,
        "len(i)": TypeError,
    }
    failures |= {"s * 10**9": TypeError, "'%9d' % i": TypeError, "9 ** 9 ** 9": OverflowError}
    failures |= {"1 << 10**9": OverflowError, "round(i, -10**9)": OverflowError, "exp(1000)": OverflowError}
    for text, cause in failures.items():
        with pytest.raises(stc.RecordError, match=cause.__name__):
            await stc.combine_by_key([RECORD], stc.Collect(), key=(), value=stc.expr(text))


MISTAKES = {
    "i +": "at its end: invalid syntax",
    "i = 1": "column 3, at '= 1': invalid syntax; to compare, write ==",
    "(i +\n  nope(j))": "line 2, column 3, at 'nope(j))': there is no such function",
    "é + lowr(s)": "column 5, at 'lowr(s)': there is no such function",
    "i == None": "column 6, at 'None': a comparison with None is never true; write `is None`",
    "i is 1": "column 6, at '1': expected None, True or False",
    "abs(i, j)": "abs takes 1 arguments, by position",
    "round(x, ndigits=1)": "round takes 1 or 2 arguments, by position",
    "min(i)": "min takes 2 or more arguments",
    "s.split(',')": "take one part of a split",
    "s.split(',')[i]": "column 14, at 'i]': expected a whole number",
    "a[i]": "column 3, at 'i]': expected a whole number or a name in quotes",
    "field(s)": "expected a name in quotes",
    "matches(s, s)": "expected a regular expression in quotes",
    "matches(s, '(')": "column 12, at \"'(')\": this is not a regular expression",
    "b'a'": "expected a number or text",
    "i @ j": "not part of the language",
    "1 + [v for v in a]": "column 5, at '[v for v in a]': this is not part of the language",
    "lambda: 1": "not part of the language",
    "f'{i}'": "not part of the language",
    "__import__('os')": "there is no such function",
    "": "invalid syntax",
    "i\0": "null bytes",
    "'\ud800'": "cannot read the expression",
    "i + " * 1000 + "i": "at most 4,000 characters, not 4,001",
    "i+" * 1999 + "i": "nested at most 100 deep",
    "-" * 3999 + "i": "nested at most 100 deep",
    "a" + ".b" * 1900: "nested at most 100 deep",
    "a" + "[0]" * 1300: "nested at most 100 deep",
    "field('" + "a." * 1900 + "a')": "nested at most 100 deep",
    "min(" * 15 + "i" + (",i" * 90 + ")") * 15: "nested at most 100 deep",
    "(" * 1000 + "i" + ")" * 1000: "too many nested parentheses",
    "(i<" * 40 + "i" + "<i)" * 40: "the expression is too large",
}


@pytest.mark.once
def test_a_mistake_is_an_option_error_that_points_at_it():
    for text, message in MISTAKES.items():
        with pytest.raises(stc.OptionError, match=re.escape(message)):
            stc.expr(text)
    with pytest.raises(stc.OptionError, match="expr takes text"):
        stc.expr(len)


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "text",
    [
        "i+" * 99 + "i",
        "not " * 99 + "i",
        "a" + "[0]" * 98,
        "coalesce(" * 2 + "i" + (",null" * 95 + ")") * 2,
        " or ".join(f"i=={n}" for n in range(400)),
        "i < 0x" + "f" * 3900,
    ],
    ids=lambda text: text[:10],
)
async def test_the_largest_expressions_run(text):
    results = await stc.combine_by_key([RECORD], stc.Collect(), key=(), value=stc.expr(text))
    assert results == {(): [stc.expr(text)(RECORD)]}


def sizes(few, many):
    return pytest.mark.parametrize("count", [few, pytest.param(many, marks=pytest.mark.slow)])


FIELDS = {
    "I": ["i", "j", "n.v", "absent"],
    "N": ["x", "y", "i", "n.w.z", "n['v']"],
    "T": ["s", "t"],
    "B": ["b"],
}


@needs_core
@pytest.mark.once
@sizes(60, 1000)
@pytest.mark.parametrize("make_records", [python_records, arrow_table])
async def test_a_program_agrees_with_its_function(make_records, count):
    left_to_python = 0
    for seed in range(count):
        rng = random.Random(seed)
        text = Writer(rng, FIELDS, IN_EXPRESSIONS).term("A", rng.randint(1, 3))
        try:
            expression = stc.expr(text)
        except stc.OptionError as error:
            assert "comparison with None" in str(error)
            continue
        records, use = make_records(rng, 40), rng.choice(["value", "value", "where", "key"])
        compiled = await outcome_of(records, stc.Collect(), **{"key": "id", "value": "id", use: expression})
        called = await outcome_of(
            records, stc.Collect(), **{"key": "id", "value": "id", use: expression.__call__}, compile=False
        )
        # A message shows the record, and of Arrow an expression reads only the columns that it names.
        for outcome in (compiled, called):
            outcome.seen[1:] = [re.sub(r"record \d+, .*?}\)?: ", "", str(seen)) for seen in outcome.seen[1:]]
        assert_same(compiled, called, f"seed {seed}: {text}")
        assert compiled.is_translated, text
        left_to_python += compiled.left_to_python
    assert left_to_python < 0.4 * 40 * count


TOKENS = [
    *"()[]{},.:;=<>+-*/%@&|^~'\"\\#!\n\r\t\f\0 ",
    *["is", "not", "in", "and", "or", "if", "else", "for", "lambda", "await", "yield"],
]
TOKENS += [
    "é",
    "ﬁ",
    "\u2028",
    "\ud800",
    "**",
    ":=",
    "...",
    "None",
    "True",
    "1e999",
    "1j",
    "0x",
    "f'{",
    "*a",
    "a=1",
]
TOKENS += [
    "field",
    "split",
    "matches",
    "min",
    "__class__",
    "eval('1')",
    "exec",
    "open",
    "(?P<",
    "{99999999999}",
]


@pytest.mark.once
@pytest.mark.filterwarnings("ignore::FutureWarning")
@sizes(1500, 40_000)
def test_the_parser_only_ever_raises_option_error(count, monkeypatch):
    rng, accepted, evaluated = random.Random(0), 0, []
    texts = [text for text in [*MEANINGS, *MISTAKES] if len(text) < 100]
    with monkeypatch.context() as patch:
        for name in ("eval", "exec", "open"):
            patch.setattr(builtins, name, lambda *arguments, **_: evaluated.append(arguments))
        for _ in range(count):
            text = rng.choice(texts)
            for _ in range(rng.randint(1, 3)):
                at, piece = rng.randint(0, len(text)), rng.choice(rng.choice([TOKENS, texts]))
                if rng.random() < 0.3:
                    text = re.sub(r"\b[ijxs]\b", lambda _, piece=piece: f"({piece})", text, count=1)
                else:
                    text = text[:at] + piece * rng.choice([1] * 30 + [300]) + text[at + rng.randint(0, 2) :]
            try:
                expression = stc.expr(text)
            except stc.OptionError:
                continue
            accepted += 1
            assert stc.stream([], stc.Count(), key=expression).explain()
            try:
                expression(RECORD)
            except (ArithmeticError, TypeError, ValueError) as error:
                assert str(error)
    assert not evaluated
    assert accepted > count / 20

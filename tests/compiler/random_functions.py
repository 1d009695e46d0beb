"""Seeded source text of functions in the compiled subset. Most are well typed, so most records succeed."""

import math
import operator
import re
import warnings
from datetime import date

# In a template, N stands for a number, I for an integer, T for text, B for a condition and A for any of them.
# A plus sign refuses a sequence, which `*` might repeat billions of times.
SHARED = {
    "N": "(N + N); (N - N); (+N * +N); (N / N); (N // N); (N % N); (N ** 2); (float(N) ** N); (I ** -1); "
    "(-N); (+N); I; abs(N); min(N, N); max(N, N, N); float(N); round(N, 1); (N if B else N); "
    "(N or N); (N and N); float(T); B",
    "I": "(I + I); (I - I); (+I * +I); (I // I); (I % I); (I & I); (I | I); (I ^ I); (I << I % 70); "
    "(I >> I); (~I); (I ** (I % 5)); int(N); round(N); round(I, -1); len(T); int(T); "
    "(I if B else I); max(I, I)",
    "T": "T.lower(); T.upper(); T.strip(); T.strip('a'); (T + T); T.split(',')[0]; T.split(',')[-1]; "
    "T.split(T)[1]; (T if B else T); (T or T); str(N); min(T, T); T[0]",
    "B": "(N < N); (N <= N); (N == N); (N != N); (N >= N); (N > N); (I < I); (N < N <= N); (T == T); "
    "(T < T); (T != T); (A == A); (B and B); (B or B); (B and B or B); (not A); (A is None); "
    "(A is not None); (B is True); (N in (1, 2.5, 3)); (N not in (N, N)); (T in {'a', 'ab'}); "
    "(T in T); T.startswith(T); (B & B); (B ^ B); T.endswith(('b', T))",
}
IN_FUNCTIONS = {
    "N": "math.sqrt(N); math.log(N); math.exp(N); math.fabs(N); math.hypot(N, N); "
    "math.copysign(1, float(N) * 0); operator.sub(N, N); min((N, N)); TABLE.get(T, N); (N, N)[1]; "
    "math.pi; math.sin(N)",
    "I": "math.floor(N); math.ceil(N); math.trunc(N); operator.mod(I, I); LIST[I % 3]; len(LIST); TABLE[T]",
    "T": "T[1:]; T[:2]; T.removeprefix('a'); str.upper(T)",
    "B": "math.isnan(N); math.isfinite(N); math.isinf(N); bool(A); (A in SET); (N in LIST); (T in TABLE); "
    "T.isdigit(); T.startswith(PREFIXES); operator.not_(A)",
}
IN_EXPRESSIONS = {
    "N": "sqrt(N); log(N); exp(N); log(N, 2); coalesce(N, N); coalesce(N, None, N)",
    "I": "floor(N); ceil(N)",
    "T": "lower(T); coalesce(T, T); split(T, '/')[-2]",
    "B": "matches(T, '^a.*b'); (N in (N, None)); (N in ()); (A and A); (A or A); "
    "(N in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19))",
}
LITERALS = {
    "N": ["0.5", "-2.0", "0.0", "-0.0", "1e308", "3", "9007199254740992.0"],
    "I": ["0", "1", "2", "-1", "-3", "7", "9007199254740993", "9223372036854775807"],
    "T": ["'a'", "''", "','", "'Ab'", "'é'"],
    "B": ["True", "False"],
}
OUTSIDE = {"N": ["RATE", "rate"], "I": ["LIMIT", "limit"], "T": ["WORD"], "B": ["FLAG"]}


class Writer:
    """`names` gives the text of the fields and variables of each type."""

    def __init__(self, rng, names, extra=IN_FUNCTIONS):
        self.rng, self.names = rng, {kind: list(names.get(kind, [])) for kind in SHARED}
        self._templates = {kind: f"{SHARED[kind]}; {extra[kind]}".split("; ") for kind in SHARED}
        self._outside = OUTSIDE if extra is IN_FUNCTIONS else LITERALS
        self._variables = 0

    def term(self, kind="A", depth=2):
        rng = self.rng
        if kind == "A" or rng.random() < 0.02:
            kind = rng.choice("NITB")
        if depth <= 0 or rng.random() < 0.1:
            return rng.choice(
                rng.choice([self.names[kind]] * 6 + [self._outside[kind]] + [[]] * 2) or LITERALS[kind]
            )
        template = rng.choice(self._templates[kind])
        return re.sub(r"\b[NITBA]\b", lambda hole: f"({self.term(hole[0], depth - 1)})", template)

    def block(self, ending, depth=2):
        """Lines that end in a `return` on every path."""
        return [*self._statements(ending, depth), *ending()]

    def _statements(self, ending, depth):
        rng, lines = self.rng, []
        for _ in range(rng.randint(1, 3)):
            kind, choice = rng.choice("NNITB"), rng.random()
            own = [name for name in self.names[kind] if name.startswith("v_")]
            if choice < 0.4 and depth:
                lines += self._branches(ending, depth - 1)
            elif choice < 0.7 and own:
                sign = rng.choice(["=", "+=", "-="] if kind in "NI" else ["="])
                lines.append(f"{rng.choice(own)} {sign} {self.term(kind, 1)}")
            else:
                self._variables += 1
                name, first, second = f"v_{self._variables}", self.term(kind, 1), self.term("A", 1)
                lines.append(f"{name} = {first}" if choice < 0.9 else f"_, {name} = {second}, {first}")
                self.names[kind].append(name)
        return lines

    def _branches(self, ending, depth):
        lines = []
        for word in self.rng.choice([["if"], ["if", "else"], ["if", "elif"], ["if", "elif", "else"]]):
            lines.append("else:" if word == "else" else f"{word} {self.term(self.rng.choice('BBBA'), 1)}:")
            outside = {kind: list(names) for kind, names in self.names.items()}
            body = self._statements(ending, depth) + (ending() if self.rng.random() < 0.4 else [])
            lines, self.names = lines + indented(body), outside
        return lines

    def function(self, name, parameters, result, first_lines=(), last_lines=list):
        if not first_lines and last_lines is list and self.rng.random() < 0.5:
            return [f"{name} = lambda {parameters}: {result(self.rng.randint(1, 3))}"]
        body = self.block(lambda: [*last_lines(), f"return {result(1)}"], self.rng.randint(0, 2))
        return [f"def {name}({parameters}):", *indented([*first_lines, *body])]


def indented(lines):
    return [f"    {line}" for line in lines]


def record_function(rng, kind, style):
    """Defines `f`. The style is "item", "attribute" or "arrow"; a kind of several letters gives a tuple."""
    fields = {
        "I": ["r['i']", "r['j']", "r['n']['v']", "r.get('i', 0)", "r.get('absent', 4)", "r[NAME]"],
        "N": ["r['x']", "r['y']", "r['i']", "r['n']['w']['z']", "r.get('x')", "r.get('n', {}).get('v', 1.5)"],
        "T": ["r['s']", "r['t']", "r.get('s', '')"],
        "B": ["r['b']", "('x' in r)", "(r['d'] > DAY)", "(r['d'] == DAY)", "(r['n'] is None)"],
    }
    if style == "item":
        fields["N"].append("r['p'][-1]")
    if style == "attribute":
        fields = {
            "I": ["r.i", "r.j", "r.n['v']"],
            "N": ["r.x", "r.y", "r.p[1]"],
            "T": ["r.s", "r.t"],
            "B": ["r.b"],
        }
    writer, first_lines = Writer(rng, fields), []
    if style == "item" and rng.random() < 0.15:
        first_lines = ["v_a, v_b = r['p']"]
        writer.names["N"] += ["v_a", "v_b"]

    def result(depth):
        return f"({', '.join(writer.term(part, depth) for part in kind)})"

    return writer.function("f", "r", result, first_lines)


def fold_functions(rng, container, width):
    """Defines `create`, `add` and `merge`, over a state that is a number or a `container` of numbers."""

    def parts(name):
        return [f"{name}[{at}]" for at in range(width)] if container else [name]

    def function(name, parameters, numbers):
        writer = Writer(rng, {"N": numbers, "I": numbers})

        def part(own, depth):
            # Terms are bounded, since products of states would soon have millions of digits.
            term = writer.term(rng.choice("NNI"), min(depth, 2))
            last, test = numbers[-1], writer.term("B", 1)
            usual = [f"{own} + {last}", f"max({own}, {last})", f"({own} if {test} else {last})"]
            return rng.choice([*usual, f"({term}) % 1000003", f"min({term}, 1e30)"])

        def result(depth):
            terms = ", ".join(part(own, depth) for own in (numbers * width)[:width])
            return f"[{terms}]" if container is list else f"({terms},)" if container else terms

        def changes():
            return [f"{own} = {part(own, 1)}" for own in parts("c") if rng.random() < 0.7]

        if container is list and name != "create" and rng.random() < 0.6:
            return writer.function(name, parameters, lambda _: "c", last_lines=changes)
        return writer.function(name, parameters, result)

    return [
        *function("create", "v", ["v"]),
        *function("add", "c, v", [*parts("c"), "v"]),
        *function("merge", "c, o", parts("c") + parts("o")),
    ]


def defined(lines):
    """Fresh globals, with the functions that the lines define. Those have `rate` and `limit` in a closure."""
    scope = {"math": math, "operator": operator, "RATE": 1.25, "LIMIT": 5, "WORD": "a", "FLAG": True}
    scope |= {"NAME": "j", "DAY": date(2024, 1, 1), "PREFIXES": ("a", "/"), "LIST": [1, 2, 2**63]}
    scope |= {"SET": {1, "a", None, 2.5}, "TABLE": {"a": 1, "ab": -2, "": 0}}
    rebind = ["def rebind(*new):", "    nonlocal rate, limit", "    rate, limit = new"]
    text = "\n".join(["def make(rate, limit):", *indented([*lines, *rebind, "return locals()"])])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # of `is` with a literal, and the like
        exec(text, scope)
    scope |= scope["make"](0.5, 3)
    return scope


def disturb(scope, rng):
    """Rebinds or changes one thing that the functions may read."""
    rng.choice(
        [
            lambda: scope.update(RATE=rng.choice([2, -0.0, 7.5]), LIMIT=rng.choice([1, 2.5, True, 9])),
            lambda: scope.update(WORD=rng.choice(["b", "ab"]), FLAG=not scope["FLAG"], NAME=rng.choice("ij")),
            lambda: scope["rebind"](rng.random(), rng.randint(-3, 3)),
            lambda: scope["TABLE"].update({rng.choice(["a", "Ab", "12"]): rng.randint(0, 9)}),
            lambda: scope["SET"].symmetric_difference_update({rng.randint(0, 3), "a"}),
            lambda: scope["LIST"].insert(0, rng.randint(0, 9)),
            lambda: scope.update(min=rng.choice([min, max]), abs=rng.choice([abs, float]), int=round),
        ]
    )()

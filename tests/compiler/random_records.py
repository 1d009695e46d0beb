"""Seeded records, as Python objects and as Arrow tables, from ordinary to as awkward as can be."""

import math
from collections import OrderedDict, defaultdict, namedtuple
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

from tests.support import need


class Whole(int):
    def __add__(self, other):
        return 42


class Text(str):
    def lower(self):
        return "overridden"


class Forgiving(dict):
    def __missing__(self, key):
        return 7

    def get(self, key, default=None):
        return 8


class Doubling(SimpleNamespace):
    @property
    def i(self):
        return 2 * len(vars(self))


EDGE_INTS = [2**31, 2**32 + 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63), 3037000500, 63, 64]
EDGE_FLOATS = [math.nan, math.inf, -math.inf, -0.0, 0.0, 2.0**53, 2.0**63, -(2.0**63), 1e308, 5e-324, 0.1]
TEXTS = ["", "a", "ab", "Ab", "a,b", " a,b,,c ", "/api/v1", "12", "-7", "1.50", "abcdefghijklmnopq,r"]
EDGE_TEXTS = [
    "é,ß",
    "İ",
    "\u2003a\x1c",
    "٣",
    "1_0",
    " 5 ",
    "-",
    ".",
    "-0",
    "1e3",
    "nan",
    "9" * 19,
    "\0",
    "Z" * 300,
]
ODD = [None, True, False, 2**63, -(2**64), 10**30, Whole(3), Text("Ab"), "\ud800", b"a", Decimal("1.5")]
ODD += [Fraction(1, 3), 1j, (1, 2), (), date(2024, 1, 2), "a", 1, 2.5]
DATES = [date(2024, 1, 1), date(2024, 1, 2), date(1969, 12, 31)]
Row = namedtuple("Row", "id i j x y b s t d n p")


class Cells:
    """`edges` is the share of values at the limits of their type, and `odd` that of another type."""

    def __init__(self, rng, edges, odd):
        self.rng, self._edges, self.odd = rng, edges, odd

    def _either(self, usual, edges):
        if self.rng.random() < self.odd:
            return self.rng.choice(ODD)
        return self.rng.choice(edges) if self.rng.random() < self._edges else usual

    def whole(self):
        return self._either(self.rng.randint(-9, 12), EDGE_INTS)

    def real(self):
        return self._either(self.rng.randint(-30, 40) / 4, EDGE_FLOATS)

    def text(self):
        return self._either(self.rng.choice(TEXTS), EDGE_TEXTS)

    def number(self):
        return self.rng.choice([self.whole, self.real])()

    def record(self, number):
        return {
            "id": number,
            "i": self.whole(),
            "j": self.whole(),
            "x": self.real(),
            "y": self.real(),
            "b": self._either(self.rng.random() < 0.5, [True]),
            "s": self.text(),
            "t": self.text(),
            "d": self._either(self.rng.choice(DATES), [date.min, date.max]),
            "n": self._either({"v": self.whole(), "w": {"z": self.real()}}, [None, {"v": None, "w": None}]),
            "p": self._either((self.whole(), self.real()), [[1, 2], (1, 2, 3), "12"]),
        }


def random_cells(rng):
    return Cells(rng, *rng.choice([(0, 0), (0.3, 0), (0.3, 0), (0.1, 0.03), (0.3, 0.2)]))


def python_records(rng, count, by_attribute=False):
    cells = random_cells(rng)
    records = [cells.record(number) for number in range(count)]
    if by_attribute:
        kinds = [rng.choice([SimpleNamespace, Row]), Doubling]
        return [kinds[rng.random() < cells.odd](**record) for record in records]
    for at, record in enumerate(records):
        if rng.random() < cells.odd:
            del record[rng.choice("ixsn")]
            records[at] = rng.choice([dict, Forgiving, OrderedDict, lambda r: defaultdict(int, r)])(record)
    return records


def arrow_table(rng, count):
    """Some columns have no nulls, so that whole vectors are of one type."""
    pa = need("pyarrow")
    cells = Cells(rng, rng.choice([0, 0, 0.05, 0.3]), 0)
    records = [cells.record(number) for number in range(count + 3)]

    def column(name, kinds):
        kind, nulls = rng.choice(kinds), rng.choice([0, 0, 0, 0.2])
        values = [None if rng.random() < nulls else record[name] for record in records]
        if pa.types.is_integer(kind) and kind != pa.int64():
            lowest = -(1 << kind.bit_width - 1) * pa.types.is_signed_integer(kind)
            values = [v and (v - lowest) % (1 << kind.bit_width) + lowest for v in values]
        if pa.types.is_timestamp(kind):
            values = [v and datetime(min(max(v.year, 1900), 2100), v.month, v.day) for v in values]
        array = pa.array(values, kind)
        return (
            array.dictionary_encode() if kind in (pa.string(), pa.int32()) and rng.random() < 0.5 else array
        )

    wholes = [pa.int64()] * 4 + [pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint32(), pa.uint64()]
    reals, texts = [pa.float64()] * 3 + [pa.float32()], [pa.string(), pa.large_string(), pa.string_view()]
    nested = pa.struct({"v": pa.int64(), "w": pa.struct({"z": pa.float64()})})
    kinds = {"i": wholes, "j": wholes, "x": reals, "y": reals, "b": [pa.bool_()], "s": texts, "t": texts}
    kinds |= {"d": [pa.date32(), pa.date32(), pa.date64(), pa.timestamp("us")], "n": [nested]}
    columns = {name: column(name, choices) for name, choices in kinds.items()}
    return pa.table({"id": range(len(records)), **columns}).slice(3)

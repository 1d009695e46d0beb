"""Random files for each scanned format: mostly plain rows, with odd cells, and then with bytes changed."""

import json
import struct

WORDS = [
    "a",
    "b",
    "é",
    "東京",
    "😀",
    "x y",
    "one, two",
    'say "hi"',
    "two\nlines",
    "w" * 33,
    "w" * 70 + "é",
    "007",
]
ODD_WORDS = [
    "",
    " ",
    " a",
    "a ",
    "\ta",
    "NA",
    "null",
    "\\N",
    "k",
    "V",
    "\r",
    "a\r\nb",
    '"',
    "\0",
    "\ufeffk",
    "-",
]
ODD_NUMBERS = [
    "-0",
    "-0.0",
    "+5",
    "007",
    "1.",
    ".5",
    "1e3",
    "1E-2",
    "1e400",
    "1e-400",
    "1e22",
    "1e23",
    "0e999",
    "1,5",
    "1,234",
    "1.234,5",
    "1.2.3",
    "--1",
    "-",
    ".",
    "e5",
    "1e",
    "0x10",
    "1_000",
    "true",
    "FALSE",
    "nan",
    "inf",
    "-999",
    "$5",
    "-$5.25",
    "$-5",
    "5$",
    "($3)",
    "€5",
    "9007199254740993",
    "9223372036854775807",
    "9223372036854775808",
    "-9223372036854775808",
    "18446744073709551616",
    "9007199254740993.0",
    "0.1000000000000000055511151231257827",
    "123456789012345678901234567890.5",
    "2.2250738585072014e-308",
    "1.10",
    "1.0",
    "12345678",
    "1234567.8",
    "٣",
    "NA",
]
ODD_TIMES = [
    *[
        "2024-03-01",
        "2024-03-01T10",
        "2024-02-30",
        "2024-03-01T24:00",
        "2024-03-01T10:00:60Z",
        "2024/03/01",
        "0001-01-01T00:00+01",
    ],
    *[
        "2024-03-01T10:00:00,5",
        "2024-03-01T10:00:00.1234567+0530",
        "2024-03-01T10:00+02",
        "1709287200",
        "1709287200.5",
    ],
    *["+1709287200", "-5", "1e9", "soon", "31/02/2024", "1/3/2024", "01/Mar/2024:10:00:00"],
    *("2024-03-01 10:00 +02:00", "01/03/24 1:05 PM", "01/03/2024  10:00", "01/03/2024 10:00 Z", ""),
]
# Each with the spelling of a usual time, given its day, hour and minute.
TIME_FORMATS = {
    None: "2024-03-{:02}T{:02}:{:02}:07Z",
    "epoch": "17{:02}{:02}{:02}00",
    "%d/%m/%Y %H:%M": "{}/03/2024 {}:{:02}",
    "%d/%b/%Y:%H:%M:%S %z": "{:02}/Mar/2024:{:02}:{:02}:00 -0130",
    "%y%m%d %I:%M:%S.%f %p": "2403{:02} 12:{:02}:{:02}.25 AM",
    "%Y%m%d%H%M": "202403{:02}{:02}{:02}",
    "%j %Y %H %M": "{:03} 2024 {} {}",
}
SCRAPS = [
    *(bytes([byte]) for byte in b'",;\n\r \t\\{}[]:=.-e0\0\x1f\x7f\x80\xc3\xed\xf4\xff'),
    *(
        b'""',
        b"\r\n",
        b"\\u",
        b"\\ud83d",
        b"\\ude00",
        b"\xed\xa0\x80",
        b"\xef\xbb\xbf",
        b"null",
        b"tru",
        b"1e999",
    ),
]


class Cells:
    """`oddness` is the share of them that are odd."""

    def __init__(self, dice, oddness):
        self.dice, self.oddness = dice, oddness
        self.time_format = dice.choice([None, None, *TIME_FORMATS])
        self._spell = dice.choice(
            [str, str, "{:.2f}".format, lambda number: str(int(number)), "${:.2f}".format]
        )
        self._words = dice.choice(
            [WORDS, WORDS[:2], [f"{word}{n}" for word in WORDS[:5] for n in range(900)]]
        )

    def is_odd(self):
        return self.dice.random() < self.oddness

    def word(self):
        return self.dice.choice(ODD_WORDS + ODD_NUMBERS[:9] if self.is_odd() else self._words)

    def number(self):
        dice = self.dice
        if not self.is_odd():
            return self._spell(
                round(dice.uniform(-1, 9) * 10 ** dice.randrange(6), dice.choice([0, 1, 2, 17]))
            )
        (any_float,) = struct.unpack("d", dice.randbytes(8))
        return dice.choice([*ODD_NUMBERS, *ODD_WORDS[:6], repr(any_float), f"{dice.random():.25f}"])

    def time(self):
        if self.is_odd():
            return self.dice.choice(ODD_TIMES)
        return TIME_FORMATS[self.time_format].format(*(self.dice.randrange(1, 24) for _ in range(3)))


def csv_lines(cells, count):
    dice = cells.dice
    delimiter, quotes_all = dice.choice(",,;\t|"), dice.random() < 0.2

    def written(cell):
        if cells.is_odd():
            return dice.choice(["{}", " {} ", ' "{}"', '"{}" ', '"{}"x', '{}"']).format(cell)
        return (
            '"{}"'.format(cell.replace('"', '""'))
            if quotes_all or set(cell) & set(f'{delimiter}"\r\n')
            else cell
        )

    header = delimiter.join(["k", "other", "v", "at", "w"])
    yield header
    for _ in range(count):
        row = list(map(written, [cells.word(), cells.word(), cells.number(), cells.time(), cells.word()]))
        if cells.is_odd():
            row = dice.choice(
                [row[:3], [*row, ""], [*row, "NA"], [*row, "x"], [""] * 5, [""], ['""'] * 5, [header]]
            )
        yield delimiter.join(row)


def json_lines(cells, count):
    dice = cells.dice
    is_escaped, gap = dice.random() < 0.5, dice.choice(["", "", " ", " \t"])
    odd_values = [
        "null",
        "true",
        "false",
        "{}",
        "[]",
        "[1,2]",
        '{"v":1}',
        '[{"v":[]}]',
        "[" * 70 + "]" * 70,
        "7",
    ]

    def text(cell):
        return json.dumps(cell, ensure_ascii=is_escaped)

    def number():
        cell = cells.number()
        return text(cell) if cell.startswith("$") or cells.is_odd() else cell

    def members(**values):
        pairs = [
            (name, dice.choice(odd_values) if cells.is_odd() else value) for name, value in values.items()
        ]
        if cells.is_odd():
            pairs = dice.choice(
                [pairs[1:], pairs[:-1], pairs[::-1], pairs + pairs[:2], [*pairs, ("in.v", "5")]]
            )
        return "{" + f",{gap}".join(f"{text(name)}{gap}:{gap}{value}" for name, value in pairs) + gap + "}"

    for _ in range(count):
        at = cells.time()
        inner = members(v=number(), é=text(cells.word()), tags=f"[{text(cells.word())},{gap}{number()}]")
        at = at if at.isdigit() and not at.startswith("0") else text(at)
        yield members(k=text(cells.word()), v=number(), **{"in": inner}, at=at, w=text(cells.word()))


def access_lines(cells, count):
    dice = cells.dice
    for _ in range(count):
        path = "/" + (cells.word() if cells.is_odd() else dice.choice(WORDS[:5]))
        request = dice.choice(["-", "GET /", "\\x16\\x03", "GET /a HTTP/1 x", ""]) if cells.is_odd() else None
        size = cells.number() if cells.is_odd() else dice.choice(["-", "0", "512", "007"])
        agent = cells.word().replace('"', '\\"')
        yield (
            f"10.0.0.{dice.randrange(3)} - {cells.word() if cells.is_odd() else dice.choice(['-', 'ann'])} "
            f'[{cells.time()}] "{f"GET {path} HTTP/1.1" if request is None else request}" '
            f"{cells.number() if cells.is_odd() else dice.choice([200, 404])} {size}"
            + dice.choice(["", f' "-" "{agent}"', f' "" "{agent}" "extra" 0.5'])
        )


def logfmt_lines(cells, count):
    def written(cell):
        return (
            json.dumps(cell, ensure_ascii=False) if set(cell) & set(' "\n') and not cells.is_odd() else cell
        )

    for _ in range(count):
        values = {"k": cells.word(), "v": cells.number(), "at": cells.time(), "w": cells.word()}
        pairs = [f"{name}={written(cell)}" for name, cell in values.items()]
        if cells.is_odd():
            pairs = cells.dice.choice(
                [pairs[1:], pairs[:2], ["k", *pairs[1:]], ["app[1]:", *pairs], pairs * 2, ["no"]]
            )
        yield " ".join(pairs)


LINES = {"csv": csv_lines, "jsonl": json_lines, "combined": access_lines, "logfmt": logfmt_lines}


def random_file(kind, cells, count):
    dice = cells.dice
    end = dice.choice(["\n", "\n", "\r\n", "\r"])
    data = bytearray((end.join(LINES[kind](cells, count)) + end * dice.randrange(3)).encode())
    for _ in range(dice.choice([0, 0, 1, 5])):
        at = dice.randrange(len(data) // 8, len(data))
        data[at : at + dice.randrange(3)] = dice.choice([b"", *SCRAPS])
    return bytes(data)

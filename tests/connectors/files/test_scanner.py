"""The scanner gives what the general readers give: records, errors, line numbers and warnings.

To fuzz for longer, set FUZZ_FILES to how many files each test should try, and FUZZ_SEED to any text.
"""

import math
import os
import random
import struct
from decimal import Decimal
from itertools import zip_longest

import pytest

import streamcombine as stc
from streamcombine import core
from streamcombine.connectors import read_csv, read_jsonl, read_log
from streamcombine.connectors.files import spans
from streamcombine.core import pure
from streamcombine.core.scan import CellForm, CellRule, ScanPlan, Syntax
from streamcombine.errors import StreamCombineError
from tests.connectors.files.random_text import LINES, SCRAPS, Cells, random_file
from tests.read_support import saved, shrink, without_scanner
from tests.support import need

pytestmark = pytest.mark.once

FILES, SEED = int(os.environ.get("FUZZ_FILES", 40)), os.environ.get("FUZZ_SEED", "")


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setattr(core, "backend", need("streamcombine.core._native"))


def each(field):
    return stc.Collect(field)


def never_compiled(record):
    return [record][0:1] != []


# Each gives the combiner's parts and the run's options.
TEXT_JOBS = [
    lambda: ({"v": each("v"), "top": stc.Max("v"), "sum": stc.Count("w")}, {"key": "k"}),
    lambda: ({"v": stc.Largest(9999, "v"), "mean": stc.Mean("v"), "w": each("w")}, {"key": "k"}),
    lambda: ({"v": each(stc.expr("v * 1"))}, {"key": ("k", "w"), "where": stc.expr("w != 'a'")}),
    lambda: (
        {"at": each("at"), "n": stc.Count()},
        {"key": "w", "timestamp": "at", "window": stc.Tumbling("1d")},
    ),
    lambda: ({"n": stc.Count()}, {"key": "k", "timestamp": "at", "window": stc.Tumbling(1)}),
    lambda: (
        {"n": stc.Count()},
        {"key": "k", "timestamp": "at", "window": stc.Tumbling("5d"), "max_delay": "9d"},
    ),
    lambda: ({"v": stc.Last("v")}, {"key": lambda record: record.get("k", "none")}),
    lambda: ({"all": stc.Collect()}, {"key": (), "where": never_compiled}),
    lambda: ({"n": stc.Count()}, {"key": ()}),
]
JSON_JOBS = [
    lambda: ({"v": each("in.v"), "top": stc.Largest(9999, stc.expr("field('in').tags[1]"))}, {"key": "in.é"}),
    lambda: ({"v": stc.Quantile(0.5, "in.v", exact=True), "n": stc.Count("in")}, {"key": "k"}),
    lambda: (
        {"v": each(lambda r: r["in"]["tags"][0])},
        {"key": "k", "where": lambda r: r.get("in") and r["w"]},
    ),
    lambda: (
        {"v": each(lambda r: r.get("in", {}).get("v", 0))},
        {"key": stc.expr("field('in').tags[-1] is None")},
    ),
]
ACCESS_JOBS = [
    lambda: (
        {name: each(name) for name in ("user", "time", "method", "bytes", "referer", "agent")},
        {"key": "path"},
    ),
    lambda: ({"p": each("protocol")}, {"key": "status", "timestamp": "time", "window": stc.Tumbling("1d")}),
    lambda: ({"n": stc.Sum("bytes")}, {"key": "host", "where": stc.expr("status >= 400")}),
    *TEXT_JOBS[-2:],
]
JOBS = {"csv": TEXT_JOBS, "jsonl": TEXT_JOBS + JSON_JOBS * 2, "combined": ACCESS_JOBS, "logfmt": TEXT_JOBS}


def reader_of(kind, path, dice, time_format):
    if kind == "csv":
        options = dice.choice(
            [{}, {}, {"nulls": ["", "-999"]}, {"decimal": "."}, {"decimal": ","}, {"numbers": "v"}]
        )
        return lambda: read_csv(path, time_format=time_format, **options)
    if kind == "jsonl":
        options = dice.choice(
            [{}, {"absent": "none"}, {"absent": "none"}, {"absent": "reject"}, {"numbers": "v"}]
        )
        return lambda: read_jsonl(path, time_format=time_format, **options)
    return lambda: read_log(path, kind, time_format=time_format)


def shown(value):
    """Exactly, but for the rounding of a mean."""
    return repr({name: f"{part:.9g}" if name == "mean" and part else part for name, part in value.items()})


async def outcome(source, job, caplog):
    parts, options = job()
    errors = []
    caplog.clear()

    def note(record, error):
        errors.append((str(error), repr(record)))

    try:
        async with stc.stream(source(), stc.Multi(**parts), on_error=note, **options) as run:
            results = sorted([(repr(r.key), repr(r.window), shown(r.value)) async for r in run])
    except StreamCombineError as error:
        return type(error), str(error)
    except TypeError:  # from merging text with a number, whichever came first
        return TypeError
    # One warning stands for all the columns that are not UTF-8, and the cuts decide which it names.
    doubted = {
        "is not UTF-8" in message or message.split("column ")[1][:5]
        for message in caplog.messages
        if "column " in message
    }
    return results, errors, run.stats.records_in, run.stats.late, run.stats.filtered, doubted


def first_difference(found, expected):
    if not (isinstance(found, list | tuple) and isinstance(expected, list | tuple)):
        return f"\n{found}\n{expected}"
    return next(first_difference(*pair) for pair in zip_longest(found, expected) if pair[0] != pair[1])


async def compare(kind, seed, rows, tmp_path, caplog):
    dice = random.Random(f"{SEED}{kind}{seed}")
    cells = Cells(dice, oddness=dice.choice([0, 0.3, 3, 10]) / rows)
    path = saved(tmp_path / "in", data := random_file(kind, cells, rows))
    source, job = reader_of(kind, path, dice, cells.time_format), dice.choice(JOBS[kind])
    with pytest.MonkeyPatch.context() as patch:
        without_scanner(patch)
        expected = await outcome(source, job, caplog)
    for piece in (len(data), dice.randrange(len(data) // 30, len(data) // 2)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("streamcombine.connectors.files.text.SCANNED_BYTES", piece)
            patch.setattr(spans, "PIECE_BYTES", piece)
            patch.setattr(spans, "SHORTEST_SPAN", dice.choice([piece, len(data) // 20, len(data)]))
            found = await outcome(source, job, caplog)
        assert found == expected, f"seed {seed}, pieces of {piece}: {first_difference(found, expected)}"
    return expected is not TypeError and len(expected) > 2 and bool(expected[0])


@pytest.mark.parametrize("kind", LINES)
async def test_short_files_wherever_they_are_cut(kind, tmp_path, caplog):
    had_results = [await compare(kind, seed, 60, tmp_path, caplog) for seed in range(FILES)]
    assert sum(had_results) > FILES / 3


@pytest.mark.slow
@pytest.mark.timeout(120 + FILES)
@pytest.mark.parametrize("kind", LINES)
async def test_files_that_are_long_enough_for_codes(kind, tmp_path, caplog):
    had_results = [await compare(kind, seed, 9000, tmp_path, caplog) for seed in range(FILES // 8)]
    assert any(had_results)


@pytest.mark.parametrize("kind", LINES)
async def test_plain_rows_never_reach_python(kind, tmp_path, monkeypatch):
    cells = Cells(random.Random(1), oddness=0)
    cells.time_format = "%d/%b/%Y:%H:%M:%S %z"
    lines = [
        line for line in LINES[kind](cells, 300) if "\\" not in line and (kind == "csv" or "\n" not in line)
    ]
    path, (parts, options) = (
        saved(tmp_path / "in", "\n".join(lines) + "\n"),
        JOBS[kind][0 if kind == "combined" else 4](),
    )
    source = reader_of(kind, path, random.Random(1), cells.time_format)()
    monkeypatch.setattr("streamcombine.connectors.files.decoding._ScannedBlock._read_generally", None)
    monkeypatch.setattr("streamcombine.connectors.files.decoding._ScannedBlock.rows", None)
    results = await stc.stream(
        source, stc.Multi(n=stc.Count(), **{"x" + n: p for n, p in parts.items()}), **options
    ).collect()
    assert sum(results.columns()["n"]) == len(lines) - (kind == "csv")


def scanned(cells, **rule):
    """The value of each cell, or None where the scanner leaves it to Python."""
    plan = ScanPlan(
        Syntax.DELIMITED, [CellRule(name="x", sources=[(0,)], convert=lambda _: None, **rule)], width=2
    )
    text = b"".join(cell + b",y\n" for cell in cells)
    scan = core.backend.new_scanner(plan).open(text, len(cells))
    assert scan.read(0) == len(text)
    scan.settle()
    return [record and record["x"] for record in scan.records(0, len(cells))]


def test_floats_are_read_exactly():
    dice, texts = random.Random(SEED), []
    for _ in range(500 * FILES):
        number = dice.uniform(-10, 10) * 10.0 ** dice.randrange(-60, 60)
        middle = (Decimal(number) + Decimal(math.nextafter(number, 0))) / 2
        texts += [repr(number), f"{number:.{dice.randrange(1, 25)}e}", f"{middle:.{dice.randrange(15, 27)}e}"]
        texts += [
            f"{dice.uniform(-999, 999):.{dice.randrange(1, 9)}f}",
            f"{dice.getrandbits(dice.randrange(50, 64))}.5",
        ]
    found = scanned([text.encode() for text in texts], form=CellForm.NUMBER)
    read = [(text, number) for text, number in zip(texts, found, strict=True) if number is not None]
    assert [text for text, number in read if struct.pack("d", number) != struct.pack("d", float(text))] == []
    assert len(read) > 0.8 * len(texts)
    assert None not in found[3::5]


def test_only_utf8_is_taken_for_text():
    dice = random.Random(SEED)
    edges = bytes.fromhex("41 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")
    for _ in range(100 * FILES):
        odd = bytes(dice.choices(edges, k=dice.randrange(1, 5)))
        cell = b"a" * dice.choice([1, 2, 3, 31, 32, 33, 290]) + odd + "é".encode() * dice.choice([0, 20, 200])
        decoded = cell.decode(errors="replace")
        assert scanned([cell]) == [None if "\ufffd" in decoded else decoded], cell


def test_the_twins_agree_on_line_ends_and_arrays():
    dice = random.Random(SEED)
    for _ in range(20 * FILES):
        text = b"".join(dice.choices(SCRAPS + [b"[", b",", b"\r\n"] * 3, k=dice.choice([0, 5, 300])))
        assert (
            core.backend.count_line_ends(text)
            == pure.count_line_ends(text)
            == len((text + b"x").splitlines()) - 1
        )
        assert core.backend.array_as_lines(text) == pure.array_as_lines(text)


def test_a_scan_refuses_misuse():
    scanner = core.backend.new_scanner(ScanPlan(Syntax.JSON_LINES, [CellRule(sources=[("a",)])]))
    with pytest.raises(TypeError):
        scanner.open(bytearray(b"{}\n"), 1)
    scan = scanner.open(b"{}\n", -5)
    for misuse in (lambda: scan.read(4), lambda: scan.leave(-1, 0), lambda: scan.offset(1)):
        with pytest.raises(IndexError):
            misuse()
    with pytest.raises(ValueError, match="settled"):
        scan.columns([None])
    assert (scan.read(0), scan.settle(), len(scan)) == (3, [], 1)
    for misuse in (lambda: scan.records(0, 2), lambda: scan.sample(1, 1), lambda: scan.columns([None, 1])):
        with pytest.raises(IndexError):
            misuse()
    with pytest.raises(ValueError, match="settled"):
        scan.read(0)


async def test_a_span_that_begins_inside_quotes_counts_nothing_twice(tmp_path, monkeypatch):
    shrink(monkeypatch, chunk=700)
    note = '"' + "a,1,x\n" * 40 + '"'
    path = saved(tmp_path / "in", "k,v,note\n" + f"b,2,{note}\n" * 200)
    assert await stc.combine_by_key(read_csv(path), stc.Sum("v"), key="k") == {"b": 400}

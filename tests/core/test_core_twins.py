"""The compiled core and its Python twin give the same values, types, errors and bytes."""

import math
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from streamcombine import core
from streamcombine.combiners import builtin
from streamcombine.combiners.base import Combiner
from streamcombine.combiners.composed import Multi
from streamcombine.combiners.layout import Layout
from streamcombine.core import hashing, pure
from streamcombine.core.instants import SECOND
from streamcombine.core.sessions import SessionTable
from streamcombine.core.spec import END, GridSpec, Kind, RecordPlan, Shape
from streamcombine.core.table import Table
from streamcombine.state.codec import Codec
from streamcombine.state.serializers import Pickle
from tests.support import need

pytestmark = pytest.mark.once

EDGE_INTEGERS = [2**53 + 1, 2**63 - 1, -(2**63), 2**63, 10**30]
NAN = st.builds(float, st.just("nan"))
numbers = st.one_of(
    st.integers(-3, 3),
    st.sampled_from([*EDGE_INTEGERS, 0.1, -0.0, 1.0, 2.5, 1e308, math.inf, -math.inf, True, None]),
    NAN,
)
values = st.one_of(
    numbers,
    st.sampled_from(
        ["", "b", "é", b"x", Decimal("1.5"), Fraction(1, 3), date(1969, 1, 1), timedelta(1), (1, 2)]
    ),
)
TEXT_SIZES = [0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 33, 254, 255, 256]
texts = st.sampled_from([(letters * 70)[:size] for size in TEXT_SIZES for letters in ("abcd", "aé-x")])
flat_keys = st.one_of(
    st.integers(0, 2),
    texts,
    numbers,
    st.sampled_from([b"", b"a", "\ud800", "a\0", date(2024, 1, 1), datetime(2024, 1, 1), Decimal(1)]),
)
any_keys = st.recursive(flat_keys, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)
stamps = st.one_of(
    st.integers(-20, 20),
    st.floats(-20, 20),
    st.sampled_from(
        [
            *(None, "soon", True, math.nan, 10**18, 10**30, Decimal("1.5")),
            *("1970-01-01T00:00:07Z", "1970-01-01", "1970-13-01", date(1970, 1, 1), date(1, 1, 1)),
            *(datetime(1969, 12, 31, 19, 0, 3), datetime(1970, 1, 1, 0, 0, 9, 5, tzinfo=UTC)),
        ]
    ),
)
usual_records = st.tuples(st.sampled_from("ab"), numbers, st.integers(-20, 20))
odd_records = st.tuples(any_keys, values, stamps) | st.sampled_from(
    [(), "abc", ([], 1, 1), ["a", 1, 1], None, {}]
)
batches = st.lists(usual_records, max_size=12) | st.lists(usual_records | odd_records, max_size=12)


def refuse_two(state, value):
    if value == 2:
        raise ArithmeticError("two")
    return [*state, value]


COMBINERS = {
    **{
        name: getattr(builtin, name)()
        for name in (
            *("Count", "Sum", "Mean", "Min", "Max", "Variance", "StdDev", "First", "Last"),
            *("Collect", "Distinct", "ApproxDistinct"),
        )
    },
    "Largest": builtin.Largest(2),
    "MostCommon": builtin.MostCommon(2),
    "Quantile": builtin.Quantile([0, 0.5, 1]),
    "Multi": Multi(n=builtin.Count(), total=builtin.Sum(), last=builtin.Last()),
    "custom": Combiner(lambda value: [value], refuse_two, list.__add__),
}


def native():
    return need("streamcombine.core._native")


@contextmanager
def using(backend):
    before, core.backend = core.backend, backend
    try:
        yield
    finally:
        core.backend = before


def exactly(value):
    """Text that differs if a type, a sign or a digit does."""
    if isinstance(value, set):
        return sorted(map(exactly, value), key=repr)
    return [type(value), *map(exactly, value)] if isinstance(value, list | tuple) else repr(value)


def as_key(key):
    """Either zero may stand for both."""
    if isinstance(key, tuple):
        return tuple(map(as_key, key))
    return repr(key + 0.0 if isinstance(key, float) else key)


class Side:
    """Records through an intake into a table, on one backend."""

    def __init__(self, backend, layout, gap, quota, **timing):
        self.backend, self.layout = backend, layout
        plan = RecordPlan(
            shape=Shape.INDEXED,
            key=(0,),
            composite=False,
            value=1,
            inputs=tuple(layout.inputs),
            numbered=layout.uses(Kind.FIRST, Kind.LAST),
            timed=True,
            timestamp=2,
            windowed=True,
            report_late=True,
            **timing,
        )
        self.intake = backend.Intake(plan, 0, lambda: 0)
        self.codec = Codec(layout.slots, Pickle())
        with using(backend):
            self.table = SessionTable(layout.slots, gap, quota) if gap else Table(layout.slots)

    def read(self, records):
        intake, incidents = self.intake, []
        first = intake.position
        while intake.position < first + len(records):
            intake.read_list(records, intake.position - first, len(records))
            if intake.incident:
                incidents.append((repr(intake.incident[0]), str(intake.incident[1])))
                intake.incident = None
        return incidents, intake.position, intake.late, intake.rejected, intake.highest

    def results(self, partial):
        columns = [exactly(column.tolist()) for column in self.layout.finish(partial)]
        spans = [span and span.tolist() for span in (partial.starts, partial.ends) if len(partial)]
        return [as_key(key) for key in partial.keys.tolist()], columns, spans


class Twins(RuleBasedStateMachine):
    def __init__(self, combiner):
        super().__init__()
        self.layout = Layout(combiner)
        self.failed = False

    @initialize(
        table=st.sampled_from([(0, 0), (0, 0), (3 * SECOND, 0), (END, 2)]),
        max_delay=st.sampled_from([END, 15 * SECOND]),
        grid=st.sampled_from([None, GridSpec(7 * SECOND, 3 * SECOND)]),
        zone=st.sampled_from([None, ZoneInfo("America/New_York")]),
    )
    def start(self, table, **timing):
        self.sides = [Side(backend, self.layout, *table, **timing) for backend in (native(), pure)]

    def on_both(self, action):
        """An exception from a combiner ends a run, so after one the tables need not agree."""
        if self.failed:
            return
        outcomes = []
        for side in self.sides:
            try:
                with using(side.backend):
                    outcomes.append(action(side))
            except (ArithmeticError, TypeError) as error:
                assert "raised by" in error.__notes__[0]
                outcomes.append((type(error), str(error), error.__notes__[0].partition(" for key")[0]))
                self.failed = True
        assert outcomes[0] == outcomes[1]

    def exchanged(self, take_piece):
        """Each side's piece, as the other side reads it."""
        written = []
        for side in self.sides:
            with using(side.backend):
                written.append(side.codec.encode(take_piece(side)))
        return dict(zip(self.sides, reversed(written), strict=True))

    @rule(records=batches, room=st.sampled_from([1, 1000]))
    def fold(self, records, room):
        self.on_both(lambda side: side.read(records))
        self.on_both(lambda side: side.table.add(side.intake.cut(), 0, room))

    @rule(records=batches)
    def fold_the_others_block(self, records):
        self.on_both(lambda side: side.read(records))
        written = self.exchanged(lambda side: side.intake.cut())
        self.on_both(lambda side: side.table.add(side.codec.decode(written[side])))

    @rule(keep=st.booleans())
    def merge_the_others_state(self, keep):
        if not self.failed:
            written = self.exchanged(lambda s: s.table.take(s.table.rows()) if keep else s.table.drain())
            self.on_both(lambda side: side.table.add(side.codec.decode(written[side])))

    @rule(seconds=st.integers(-20, 25))
    def close_sessions(self, seconds):
        if isinstance(self.sides[0].table, SessionTable):
            self.on_both(lambda side: side.results(side.table.close(seconds * SECOND)))

    @invariant()
    def results_agree(self):
        self.on_both(lambda side: side.results(side.table.take(side.table.rows())))


@pytest.mark.parametrize("name", COMBINERS)
def test_the_twins_agree_at_every_step(name):
    native()
    budget = settings(max_examples=settings().max_examples // 4, stateful_step_count=8)
    run_state_machine_as_test(lambda: Twins(COMBINERS[name]), settings=budget)


@given(st.lists(st.lists(any_keys, max_size=12), max_size=4), st.booleans())
def test_the_index_numbers_keys_as_a_dict_does(batches, collides):
    index, expected = native().KeyIndex(collides=collides), {}
    for batch in batches:
        keys = native().Keys.of(batch)
        assert index.find(keys).tolist() == [expected.get(key, -1) for key in pure.Keys.of(batch)]
        rows = [expected.setdefault(key, len(expected)) for key in pure.Keys.of(batch)]
        assert index.lookup(keys, 0, len(batch), 1000).tolist() == rows
    assert list(map(as_key, index.keys.tolist())) == list(map(as_key, expected))


@pytest.mark.parametrize(("count", "collides"), [(700, True), (40_000, False)])
@pytest.mark.parametrize("make_key", [int, str, "a key too long for one cell {}".format, lambda n: (n, "x")])
def test_the_index_keeps_its_keys_as_it_grows(make_key, count, collides):
    index = native().KeyIndex(collides=collides)
    keys = native().Keys.of([make_key(n % count) for n in range(2 * count)])
    assert index.lookup(keys, 0, 2 * count, count).tolist() == [*range(count)] * 2


@given(st.lists(any_keys, max_size=8))
def test_the_twins_place_keys_alike(keys):
    for batch in (keys, *([key] for key in keys)):
        places = [
            b.Keys.of(batch).places(2**31, 0, hashing.across_processes).tolist() for b in (native(), pure)
        ]
        assert places[0] == places[1]


STABLE_HASHES = [
    (None, 0xE220A8397B1DCDAF),
    (1, 0xBEEB8DA1658EEC67),
    (1.0, 0xBEEB8DA1658EEC67),
    (True, 0xBEEB8DA1658EEC67),
    (-1, 0xE99FF867DBF682C9),
    (2.5, 0x663677272E4A1DE7),
    (float("nan"), 0xD12E402A206D706A),
    (10**30, 0x68C6D32E3B9850B2),
    (Decimal("0.1"), 0x3F93E52B5AF6B0C0),
    ("", 0x3EE5789041C98AC3),
    ("user-1", 0x3E01A61105CD1182),
    ("a key of more than sixteen bytes, é", 0xB25B3B739EB0ADF5),
    (b"user-1", 0xD9FE6686673D46C9),
    (("a", None, (1,)), 0x575F5FFBFC95F5DC),
    (frozenset({1, "a"}), 0x135AFA251D1867C8),
    (date(2024, 3, 1), 0xA528ABC109E65B7B),
    (datetime(2024, 3, 1, 12), 0x408D9888F430ACBB),
    (datetime(2024, 3, 1, 12, tzinfo=UTC), 0x0A0BED9344F4E574),
    (UUID(int=7), 0x4C1F5B39C57E5C3C),
]


@pytest.mark.parametrize(("key", "expected"), STABLE_HASHES)
def test_the_stable_hash_never_changes(key, expected):
    assert hashing.portable_hash(key) == expected
    placed = core.backend.Keys.of([key]).places(2**31, 0, hashing.across_processes)
    assert placed.tolist() == [hashing.place(expected, 2**31, 0)]


@given(st.integers(1, 50), st.integers(1, 50), st.integers(-60, 60), st.lists(st.integers(-200, 200)))
def test_a_slice_lies_wholly_in_each_of_its_windows(every, extra, offset, times):
    size = every + extra - 1

    def ends_of(time):
        return [end for end in range(time + 1, time + size + 1) if (end - size - offset) % every == 0]

    for backend in (native(), pure):
        grid = backend.Grid(GridSpec(size, every, offset))
        for time, first in zip(times, grid.slice_starts(backend.Ints.of(times)).tolist(), strict=True):
            start, end = grid.slice_at(time)
            assert first == start <= time < end
            assert ends_of(start) == ends_of(end - 1)
            assert grid.first_end(time) == ends_of(time)[0]


@given(st.lists(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 60)), max_size=20), max_size=4))
def test_sessions_in_any_order_are_those_of_the_sorted_times(batches):
    expected = []
    for key, time in sorted(record for batch in batches for record in batch):
        if expected and expected[-1][0] == key and time * SECOND < expected[-1][2]:
            expected[-1][2:] = (time + 3) * SECOND, expected[-1][3] + 1
        else:
            expected.append([key, time * SECOND, (time + 3) * SECOND, 1])
    for backend in (native(), pure):
        side = Side(backend, Layout(builtin.Sum()), 3 * SECOND, 0)
        with using(backend):
            for batch in batches:
                side.read([(key, 1, time) for key, time in batch])
                side.table.add(side.intake.cut())
            closed = side.table.close()
            columns = closed.keys, closed.starts, closed.ends, *side.layout.finish(closed)
        assert sorted(map(list, zip(*(column.tolist() for column in columns), strict=True))) == expected
        assert closed.ends.tolist() == sorted(closed.ends.tolist())

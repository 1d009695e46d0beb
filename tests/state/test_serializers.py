"""Serializers give back exactly what they were given."""

import enum
import math
import operator
import pickle
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcombine as stc

pytestmark = pytest.mark.once


class Level(enum.IntEnum):
    LOW = 1


@dataclass(frozen=True)
class Point:
    x: int


Pair = namedtuple("Pair", "left right")

STANDARD_VALUES = [
    *(None, True, 1, 1.0, -0.0, math.inf, math.nan, 2**64, -(2**63) - 1, 10**40, Decimal("1.10")),
    *("", "é", "\ud800", b"bytes", (), (1, (2, [3])), {1}, frozenset({(1, 2)}), {(1, 2): {None: 3}}),
    *(date(1, 1, 1), time(1, 2, 3, 4), time(1, tzinfo=UTC), timedelta(-1, 2, 3), UUID(int=7)),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2024, 1, 1, tzinfo=UTC),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
]
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.decimals()
nested = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.integers(), inner),
    max_leaves=10,
)


@pytest.mark.parametrize("make_serializer", [stc.Msgpack, stc.Pickle])
@pytest.mark.parametrize("value", STANDARD_VALUES, ids=ascii)
def test_round_trip_is_exact(make_serializer, value):
    # Equality would let 1 pass for True, and repr does not.
    assert repr(make_serializer().loads(make_serializer().dumps(value))) == repr(value)


@given(value=nested)
def test_nested_values_round_trip(value):
    serializer = stc.Msgpack()
    assert repr(serializer.loads(serializer.dumps(value))) == repr(value)


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: b"\xc1" + data])
def test_damaged_bytes_are_refused_and_do_not_spoil_the_next_read(damage):
    serializer = stc.Msgpack()
    data = serializer.dumps(["some", ("values", 1)])
    with pytest.raises(stc.SerializationError):
        serializer.loads(damage(data))
    assert serializer.loads(data) == ["some", ("values", 1)]


async def test_other_objects_survive_a_spill():
    values = [Level.LOW, Point(1), Pair(1, 2), Counter("aab"), range(3), *STANDARD_VALUES]
    seen = []
    groups = await stc.group_by_key(
        [(n % 20, value) for n in range(200) for value in values], memory_limit=2000, on_stats=seen.append
    )
    assert seen[-1].spilled_bytes > 0
    assert {key: repr(group) for key, group in groups.items()} == dict.fromkeys(range(20), repr(values * 10))


async def test_pickle_between_processes():
    pairs = [(n % 2, Decimal(n)) for n in range(10)]
    options = {"executor": "process", "workers": 2, "batch_size": 2, "serializer": stc.Pickle()}
    assert await stc.combine_by_key(pairs, stc.Sum(), **options) == {0: 20, 1: 25}


@pytest.mark.parametrize("options", [{"memory_limit": 1000}, {"executor": "process", "workers": 2}])
async def test_own_serializer_carries_the_combiners(options, tmp_path):
    class Tracing:
        def dumps(self, value):
            return b"own" + pickle.dumps(value)

        def loads(self, data):
            # A file, because this may run in a worker.
            (tmp_path / bytes(data[:3]).decode()).touch()
            return pickle.loads(data[3:])

    pairs = [(n % 100, [n]) for n in range(300)]
    totals = await stc.reduce_by_key(pairs, operator.add, serializer=Tracing(), batch_size=20, **options)
    assert {key: sorted(total) for key, total in totals.items()} == {
        key: [key, key + 100, key + 200] for key in range(100)
    }
    assert (tmp_path / "own").exists()

"""Which keys are one key, and where the partition hash sends them."""

import enum
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import pytest

import streamcombine as stc
from tests.support import need, run_code

pytestmark = pytest.mark.one_loop


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.StrEnum):
    BUS = "bus"


@dataclass(frozen=True)
class Point:
    x: float
    y: float


class Colliding:
    def __init__(self, name):
        self.name = name

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return isinstance(other, Colliding) and self.name == other.name


DISTINCT_KEYS = [
    *(None, False, 7, -7, 2**63, -(2**80), 2.5, math.inf, Decimal("0.1")),
    *("", "a", "a\0", "é", "\ud800", "long" * 100, b"", b"a"),
    *((), ("a",), ("a", None), (("a",), 2), frozenset({1, "a"})),
    *(date(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), time(1), timedelta(1)),
    *(UUID(int=7), Colour.RED, Level.LOW, Mode.BUS, Point(1, 2)),
]
EQUAL_KEYS = [
    [1, 1.0, True, Decimal(1), Decimal("1.00"), Fraction(1), Level.LOW],
    [0, 0.0, -0.0, False, Decimal("-0")],
    [0.5, Decimal("0.5"), Fraction(1, 2)],
    [2**63, float(2**63), Decimal(2**63)],
    [-(2**70), -float(2**70)],
    [math.inf, Decimal("Infinity")],
    ["bus", Mode.BUS],
    [(1, "a"), (1.0, "a"), (True, "a")],
    [frozenset([0, 8, "a"]), frozenset(["a", 8.0, 0])],
    [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))],
    [Point(1, 2), Point(1.0, 2.0)],
]
PLACEMENTS = {
    "fused": {},
    "two partitions": {"num_partitions": 2, "workers": 2, "batch_size": 1},
    "seven partitions": {"num_partitions": 7, "workers": 3, "batch_size": 1},
    "threads": {"workers": 2, "executor": "thread", "batch_size": 1},
    "spilled": {"memory_limit": 1, "batch_size": 1},
}


@pytest.fixture(params=PLACEMENTS)
def count(request):
    return lambda keys: stc.count_by_key([(key, 1) for key in keys], **PLACEMENTS[request.param])


async def test_equal_numbers_are_one_key(count):
    assert await count([1, 1.0, True, "1"]) == {1: 3, "1": 1}


async def test_equal_keys_of_any_type_are_one_key(count):
    counts = await count([key for equal in EQUAL_KEYS for key in equal])
    assert counts == {equal[0]: len(equal) for equal in EQUAL_KEYS}


async def test_numpy_scalars_group_with_python_values(count):
    numpy = need("numpy")
    keys = [numpy.int64(1), 1, numpy.float32(1), numpy.True_, numpy.str_("a"), "a"]
    assert await count(keys) == {1: 4, "a": 2}


async def test_zeros_are_one_key_and_so_are_nans(count):
    counts = await count([0.0, float("nan"), -0.0, float("nan")])
    assert {math.isnan(key): n for key, n in counts.items()} == {False: 2, True: 2}
    assert len(counts) == 2


async def test_nans_inside_tuples_are_one_key(count):
    counts = await count([("a", float("nan")), ("b", float("nan")), ("a", float("nan"))])
    assert sorted((key[0], n) for key, n in counts.items()) == [("a", 2), ("b", 1)]


async def test_neighbours_beyond_float_precision_stay_apart(count):
    assert await count([2**53, 2**53 + 1, float(2**53)]) == {2**53: 2, 2**53 + 1: 1}


async def test_keys_come_out_as_they_went_in(count):
    counts = await count(DISTINCT_KEYS * 2)
    assert counts == dict.fromkeys(DISTINCT_KEYS, 2)
    assert {key: type(key) for key in counts} == {key: type(key) for key in DISTINCT_KEYS}


async def test_any_hashable_key_works_in_one_process(count):
    assert await count([Colliding(n % 20) for n in range(60)]) == {Colliding(n): 3 for n in range(20)}


async def test_table_grows_with_mixed_keys():
    keys = [shape for n in range(5000) for shape in (n, f"user-{n}", f"{n:040}", (n, "x"))]
    assert await stc.count_by_key([(key, 1) for key in keys * 2]) == dict.fromkeys(keys, 2)


@pytest.mark.parametrize("equal", EQUAL_KEYS, ids=lambda equal: repr(equal[0]))
def test_partition_hash_agrees_with_equality(equal):
    partitioner = stc.HashPartitioner(1009)
    assert len({partitioner(key) for key in equal}) == 1


@pytest.mark.parametrize("make_key", [lambda n: n * 8, lambda n: f"user-{n}", lambda n: ("a", n)])
def test_partition_hash_spreads_keys(make_key):
    partitions = [stc.HashPartitioner(8)(make_key(n)) for n in range(4000)]
    assert all(400 < partitions.count(partition) < 600 for partition in range(8))


@pytest.mark.once
def test_a_dataclass_keeps_its_hash_through_cloudpickle_unless_it_has_its_own_equality():
    printed = run_code(
        """
        import cloudpickle, dataclasses, subprocess, sys
        from streamcombine.core.hashing import stable_hash

        @dataclasses.dataclass(frozen=True)
        class Plain:
            x: int

        class Loose(Plain):
            def __eq__(self, other):
                return True

        def show(keys=(Plain(1), Loose(1))):
            print(*[stable_hash(key, lambda _: -1) for key in keys], flush=True)

        show()
        child = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)()"]
        subprocess.run(child, input=cloudpickle.dumps(show), check=True)
        """
    )
    plain, loose, *elsewhere = printed.split()
    assert plain != loose == "-1"
    assert elsewhere == [plain, loose]


def test_partition_hash_is_the_same_in_another_process_and_backend():
    printed = run_code(
        """
        from tests.core.test_keys import DISTINCT_KEYS, stc
        print([stc.HashPartitioner(1009)(key) for key in DISTINCT_KEYS])
        """,
        PYTHONHASHSEED="random",
        STREAMCOMBINE_NO_EXTENSIONS="1",
        STREAMCOMBINE_REQUIRE_EXTENSIONS="",
    )
    assert printed == str([stc.HashPartitioner(1009)(key) for key in DISTINCT_KEYS])

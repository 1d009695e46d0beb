"""What goes to disk or to another process comes back as itself, or is refused."""

import decimal
import enum
import pickle
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import NamedTuple

import pytest

import streamcombine as stc
from tests.state.test_checkpoints import sitting
from tests.support import by_key, need

pytestmark = pytest.mark.one_loop

PROCESSES = {"workers": 2, "executor": "process", "batch_size": 3}


class Plan(enum.StrEnum):
    FREE = "free"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Place(NamedTuple):
    plan: Plan
    floor: int


@dataclass(frozen=True, slots=True)
class Account:
    name: object


class Plain:
    pass


async def test_keys_of_the_users_classes_are_saved_without_pickle(tmp_path, monkeypatch):
    class Local(enum.Enum):
        ONLY = (1, "a")

    numpy = need("numpy")
    keys = [
        Plan.FREE,
        HTTPStatus.OK,
        Right.READ | Right.WRITE,
        Local.ONLY,
        ("a", Plan.FREE),
        Place(Plan.FREE, 2),
    ]
    keys += [Account("ann"), ip_address("::1"), ip_network("192.0.2.0/24"), Path("a/b")]
    keys += [numpy.int32(7), numpy.str_("text"), numpy.str_(""), numpy.datetime64("2024-03-01")]
    combiner = stc.Multi(n=stc.Count(), first=stc.First(), seen=stc.Distinct())
    monkeypatch.setattr(pickle, "loads", lambda data: pytest.fail("unpickled"))
    await sitting(tmp_path, [(key, key) for key in keys], combiner)
    results = await sitting(tmp_path, [(key, key) for key in keys], combiner, ends=True)
    assert [repr(result.key) for result in results] == list(map(repr, keys))
    assert [repr(r.value) for r in results] == [repr({"n": 2, "first": key, "seen": {key}}) for key in keys]


async def test_a_class_that_has_changed_is_named_and_the_checkpoint_is_kept(tmp_path, monkeypatch):
    await sitting(tmp_path, [(Plan.FREE, 1)])
    with monkeypatch.context() as patched:
        patched.setitem(globals(), "Plan", enum.StrEnum("Plan", ["PAID"]))
        with pytest.raises(stc.CheckpointError, match=r"cannot resume.*'free' is not a valid Plan"):
            await sitting(tmp_path, [])
    assert by_key(await sitting(tmp_path, [], ends=True)) == {Plan.FREE: 1}


async def test_keys_that_compare_by_identity_are_refused_by_processes():
    keys = [Plain(), Plain()] * 20
    with pytest.raises(stc.SerializationError, match="Plain compare by identity"):
        await stc.count_by_key([(key, 1) for key in keys], partitioner=lambda key: 0, **PROCESSES)


@pytest.mark.parametrize("wrap", [lambda item: item, lambda item: ("a", frozenset([item])), Account])
@pytest.mark.parametrize("combiner", [stc.Distinct(), stc.MostCommon(1)], ids=["Distinct", "MostCommon"])
async def test_values_that_compare_by_identity_are_not_spilled(combiner, wrap):
    pairs = [("k", wrap(Plain()))] * 50
    assert len((await stc.combine_by_key(pairs, combiner))["k"]) == 1
    with pytest.raises(stc.SerializationError, match=r"values of type \w+ compare by identity"):
        await stc.combine_by_key(pairs, combiner, memory_limit=1, batch_size=10)


async def test_a_pickled_checkpoint_refuses_them_too(tmp_path):
    with pytest.raises(stc.CheckpointError, match="compare by identity"):
        await sitting(tmp_path, [(Plain(), 1)], serializer=stc.Pickle())


async def test_objects_that_are_copied_as_themselves_may_spill():
    keys = [int, Plain, len, Right.READ, ...]
    counts = await stc.count_by_key([(key, 1) for key in keys] * 9, memory_limit=1, batch_size=4)
    assert counts == dict.fromkeys(keys, 9)


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_workers_have_the_callers_decimal_context(executor):
    pairs = [("k", Decimal("1" * 40))] * 8
    with decimal.localcontext(prec=50):
        found = await stc.combine_by_key(pairs, stc.Sum(), **PROCESSES | {"executor": executor})
    assert found == {"k": Decimal("8" * 40)}

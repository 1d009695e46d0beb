"""The compiled core's short cuts give what the long way gives, wherever they begin and end."""

import gc
import random
import weakref
from dataclasses import dataclass
from decimal import Decimal

import pytest

import streamcombine as stc
import streamcombine.core
from streamcombine.testing import ManualClock
from tests.support import need, run_to_end

pytestmark = pytest.mark.once

ODD_KEYS = ["é", None, 2.5, 2**70, ("a", 1), [], True]
ODD_VALUES = [None, True, 2**70, "text", Decimal(1)]
ODD_TIMES = [-1e6, 1e9, 1e300, float("nan"), "1970-01-01T00:01:00", None]


class Name(str):
    pass


@dataclass(slots=True)
class Slotted:
    k: object
    v: object


class Doubled(Slotted):
    def __getattribute__(self, name):
        return 2 if name == "v" else super().__getattribute__(name)


class Unset(Slotted):
    def __init__(self):
        self.k = "a"

    def __repr__(self):
        return "Unset()"


def mostly_plain(chance, form, oddness):
    def pick(usual, odd):
        return chance.choice(odd) if chance.random() < oddness else usual

    for number in range(1500):
        key = pick(chance.choice(["a", "b" * 15, "c" * 16, "", 7, -1]), ODD_KEYS[: chance.choice([2, 2, 7])])
        value = pick(chance.choice([1, -3, 2**62]), ODD_VALUES)
        at = pick(number / 8 - 50 - chance.randrange(4), ODD_TIMES)
        if form == "slots":
            yield pick(Slotted(key, value), [Doubled(key, value), Unset(), {"k": key, "v": value}])
        elif form == "dicts":
            fields = [("k", key), ("v", value), ("at", at)]
            others = [fields[::-1], fields[1:], [(1, 2), *fields], [(Name(n), item) for n, item in fields]]
            record = {"gone": 0, **dict(pick(fields, others))}
            del record["gone"]
            yield pick(record, [None, (key, value)])
        else:
            record = (key, value) if form == "pairs" else (key, value, at)
            yield pick(record, [list(record), record[:1], (*record, 0), "ab", {0: key, 1: value}])


@pytest.mark.parametrize("oddness", [0, 0.005, 0.2])
@pytest.mark.parametrize("wrap", [list, iter])
@pytest.mark.parametrize(
    ("form", "combiner", "options"),
    [
        ("pairs", stc.Sum(), {}),
        ("pairs", stc.Collect(), {}),
        ("triples", stc.Multi(n=stc.Sum(), last=stc.Last()), {"timestamp": 2, "window": stc.Tumbling(7)}),
        ("triples", stc.Sum(), {"timestamp": 2, "window": stc.Tumbling("1m", tz="Asia/Kolkata")}),
        ("triples", stc.Sum(), {"timestamp": 2, "window": stc.Session(1)}),
        ("dicts", stc.Sum(), {"key": "k", "value": "v", "timestamp": "at", "window": stc.Sliding(9, 4)}),
        ("slots", stc.Sum("v"), {"key": "k"}),
        ("dicts", stc.Multi(n=stc.Count("v"), sum=stc.Sum("v"), at=stc.Collect("at")), {"key": "k"}),
    ],
)
async def test_plain_records_among_others(monkeypatch, form, combiner, options, wrap, oddness):
    records = list(mostly_plain(random.Random(1), form, oddness))
    if "window" in options:
        options = {**options, "max_delay": 1, "max_future": 500, "clock": ManualClock()}

    async def outcome(backend):
        monkeypatch.setattr(streamcombine.core, "backend", need(f"streamcombine.core.{backend}"))
        incidents = []
        callbacks = {"on_late": incidents.append, "on_error": lambda _, error: incidents.append(str(error))}
        results, stats = await run_to_end(wrap(records), combiner, batch_size=400, **callbacks, **options)
        assert stats.combined > len(records) // 10
        return sorted(map(repr, results)), incidents

    assert await outcome("_native") == await outcome("pure")


@pytest.mark.parametrize("first", [0, -100, 2**63 - 3000, -(2**63)])
@pytest.mark.parametrize("stranger", [2**40, 2**63 - 1, -(2**63), None, "text", 1.0, 2**70])
def test_dense_integers_are_numbered_as_a_dict_does(first, stranger):
    native, chance = need("streamcombine.core._native"), random.Random(2)
    index, expected = native.KeyIndex(), {}
    shuffled = [first + chance.randrange(500) for _ in range(2000)]
    for batch in (shuffled, range(first, first + 2000), [stranger, *shuffled], range(first, first + 3000)):
        keys = native.Keys.of(batch)
        assert index.find(keys).tolist() == [expected.get(key, -1) for key in batch]
        for room in (0, 7, 10_000):
            limit, rows = len(expected) + room, []
            for key in batch:
                if key not in expected and len(expected) == limit:
                    break
                rows.append(expected.setdefault(key, len(expected)))
            assert index.lookup(keys, 0, len(keys), limit).tolist() == rows
    assert index.keys.tolist() == list(expected)


async def test_a_cycle_through_a_result_is_collected():
    class Box:
        pass

    (result,), _ = await run_to_end([("a", 1, 1)], stc.Sum().map(lambda _: (Box(),)), timestamp=2)
    result.value[0].result, box = result, weakref.ref(result.value[0])
    del result
    gc.collect()
    assert box() is None

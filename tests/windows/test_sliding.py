"""Sliding windows share their merges, and still merge in the order of time."""

import random

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests.support import rows, send_all, tick, windows_of

pytestmark = pytest.mark.one_loop

TIMED = {"key": 0, "value": 1, "timestamp": 2, "max_delay": 0}


class Counted:
    """A combiner that keeps its values in order, changes its states in place, and counts its merges."""

    def __init__(self):
        self.merges = 0
        self.combiner = stc.Combiner(
            lambda value: [value], lambda values, value: [*values, value], self.merge
        )

    def merge(self, left, right):
        self.merges += 1
        left += right
        right.clear()
        return left


def bursts(seed, count=400):
    """Records in time order, with gaps longer than a window and slices of many keys."""
    chance, time, records = random.Random(seed), 0, []
    while len(records) < count:
        time += chance.choices([1, 2, 90], [60, 10, 1])[0]
        for key in chance.sample(range(60), chance.choices([1, 2, 50], [30, 10, 1])[0]):
            records.append((key % chance.choice([3, 60]), len(records), time))
    return records


def naive(records, size, every):
    windows = {}
    for key, value, time in records:
        for start in range(time // every * every, time - size, -every):
            windows.setdefault((key, start, start + size), []).append(value)
    return sorted(((*window, values) for window, values in windows.items()), key=lambda r: (r[2], repr(r[0])))


@pytest.mark.parametrize(("size", "every"), [(5, 1), (12, 1), (60, 1), (47, 3)])
@pytest.mark.parametrize("tuning", [{}, {"batch_size": 7}, {"memory_limit": "40kB"}], ids=str)
async def test_each_window_has_its_values_in_order(size, every, tuning):
    records = bursts(size, 150 if "memory_limit" in tuning else 400)
    combiner = stc.Multi(own=Counted().combiner, built_in=stc.Collect())
    found = await windows_of(records, combiner, window=stc.Sliding(size, every), **TIMED, **tuning)
    assert found == [
        (*window, {"own": values, "built_in": values}) for *window, values in naive(records, size, every)
    ]


@pytest.mark.parametrize("size", [10, 100, 1440])
async def test_the_merges_for_each_result_do_not_grow_with_the_size(size):
    merges = []
    total = stc.Combiner(int, int.__add__, lambda left, right: merges.append(0) or left + right)
    records = [("a", 1, time) for time in range(2 * size)]
    found = await windows_of(records, total, window=stc.Sliding(size, 1), **TIMED)
    assert [value for *_, value in found] == [*range(1, size), *[size] * size, *range(size, 0, -1)]
    assert len(merges) <= 5 * len(found)


@pytest.mark.parametrize("keys", [None, [1]])
async def test_a_snapshot_shares_its_merges_too(keys):
    counted, records = Counted(), [(time % 2, time, time // 2) for time in range(300)]
    options = TIMED | {"max_delay": 1000, "window": stc.Sliding(150, 1)}
    async with stc.stream(inlet := stc.Inlet(), counted.combiner, **options) as run:
        await send_all(inlet, records)
        for _ in range(2):
            counted.merges, found = 0, rows(await run.snapshot(keys))
            assert found == [row for row in naive(records, 150, 1) if keys is None or row[0] in keys]
            assert counted.merges <= 5 * len(found)


async def test_provisionals_are_for_the_windows_that_hold_a_new_record():
    clock, records, seen = ManualClock(), bursts(1, 100), []
    options = TIMED | {"max_delay": 1000, "window": stc.Sliding(20, 1), "emit_every": 1, "clock": clock}
    async with stc.stream(inlet := stc.Inlet(), stc.Collect(), sink=seen.extend, **options) as run:
        await send_all(inlet, records)
        await tick(run, clock, 1)
        assert rows(seen) == naive(records, 20, 1)
        seen.clear()
        await send_all(inlet, more := [(0, 1000, 9), (1, 1001, 40)])
        await tick(run, clock, 1)
        in_order = sorted(records + more, key=lambda record: record[2])
        assert rows(seen) == [row for row in naive(in_order, 20, 1) if {1000, 1001} & set(row[3])]

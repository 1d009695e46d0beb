"""Runs the core's good and failing paths again and again, and checks that nothing grows."""

import asyncio
import gc
import sys
import sysconfig
import tracemalloc
from contextlib import suppress
from decimal import Decimal

import pyarrow

import streamcombine as stc

ROUNDS = 4
# Less than one leaked pointer for each record of each round.
SLACK_BYTES = 6_000

TEXT, NUMBER = f"key {'x' * 30}", Decimal("1.5")
EVERYTHING = stc.Multi(
    total=stc.Sum("v"),
    spread=stc.Variance("t"),
    name=stc.Max("k"),
    last=stc.Last("v"),
    all=stc.Collect("k"),
    common=stc.MostCommon(2, "k"),
    median=stc.Quantile(0.5, "t"),
)


def records(value):
    return [{"k": TEXT if n % 2 else f"key {n}", "v": value, "t": n} for n in range(250)]


async def one_round():
    for source in (records(NUMBER), pyarrow.Table.from_pylist(records(2**62))):
        for window in (None, stc.Sliding(100, 50), stc.Session(3)):
            options = {"timestamp": "t", "window": window} if window else {"max_keys": 50}
            async with stc.stream(source, EVERYTHING, key=("k", "v"), **options) as run:
                async for batch in run.batches():
                    assert pyarrow.table(batch).num_rows == len(list(batch))
                    batch.__arrow_c_stream__()
    await stc.combine_by_key(records(TEXT), stc.Sum("v"), key="k", on_error=lambda *_: None)
    for wrap in (list, iter):
        await stc.combine_by_key(wrap([(TEXT, NUMBER)] * 250), stc.Collect())
    with suppress(ZeroDivisionError):
        await stc.combine_by_key(records(NUMBER), stc.Reduce(lambda a, b: a / 0), key="k", value="v")


def measure():
    # The interpreter's cache of attribute names is bounded, but slow to fill.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    held = sys.getrefcount(TEXT), sys.getrefcount(NUMBER), pyarrow.total_allocated_bytes()
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # there tracemalloc misses some of what is freed
        return held, 16 * sys.getallocatedblocks()
    return held, tracemalloc.get_traced_memory()[0]


async def main():
    await one_round()
    measure()
    tracemalloc.start()
    for _ in range(ROUNDS):
        await one_round()
    held, memory = measure()
    for _ in range(ROUNDS):
        await one_round()
    held_after, memory_after = measure()
    assert held_after == held, (held, held_after)
    assert memory_after - memory < SLACK_BYTES, memory_after - memory
    print("flat")


if __name__ == "__main__":
    asyncio.run(main())

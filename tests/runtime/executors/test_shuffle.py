"""Partitioning and map-side combining take effect, and results and stats show it."""

import pytest

import streamcombine as stc
from tests.support import EVENT_TIME, by_key, rows, run_to_end

PAIRS = [(n % 50, 1) for n in range(1000)]
TOTALS = dict.fromkeys(range(50), 20)


async def partitions_with(**options):
    results, _ = await run_to_end(PAIRS, stc.Sum(), **options)
    assert by_key(results) == TOTALS
    return {result.key: result.partition for result in results}


async def stats_with(**options):
    results, stats = await run_to_end(PAIRS, stc.Sum(), **options)
    assert by_key(results) == TOTALS
    return stats


@pytest.mark.parametrize(
    ("options", "n"),
    [
        ({"workers": 3}, 3),
        ({"num_partitions": 7}, 7),
        ({"num_partitions": 2, "workers": 4}, 2),
        ({"partitioner": stc.HashPartitioner(5), "workers": 2}, 5),
    ],
)
async def test_hash_partitioning(options, n):
    partitions = await partitions_with(**options)
    assert partitions == {key: stc.HashPartitioner(n)(key) for key in TOTALS}
    assert set(partitions.values()) == set(range(n))


async def test_range_partitioning_puts_a_bound_in_the_lower_partition():
    partitioner = stc.RangePartitioner([10, 30])
    assert partitioner.num_partitions == 3
    partitions = await partitions_with(partitioner=partitioner, workers=2)
    assert partitions == {key: (key > 10) + (key > 30) for key in TOTALS}


async def test_partition_function_is_taken_modulo_the_count():
    partitions = await partitions_with(partitioner=lambda key: key - 25, num_partitions=4)
    assert partitions == {key: (key - 25) % 4 for key in TOTALS}


async def test_windowed_results_carry_their_partition():
    events = [(key, 1, at) for at in range(30) for key in range(3)]
    options = {"window": stc.Tumbling(10), "partitioner": lambda key: key, "workers": 3}
    results, _ = await run_to_end(events, stc.Sum(), **EVENT_TIME, **options)
    assert len(results) == 9
    assert all(result.partition == result.key for result in results)


async def test_defaults_shuffle_nothing():
    stats = await stats_with()
    assert (stats.shuffled_records, stats.shuffled_bytes, stats.spilled_bytes) == (0, 0, 0)


async def test_map_side_combining_shrinks_the_shuffle():
    combined = await stats_with(workers=2, batch_size=100)
    raw = await stats_with(workers=2, batch_size=100, map_side_combine=False)
    assert 50 <= combined.shuffled_records <= 100
    assert raw.shuffled_records == 1000
    assert 0 < combined.shuffled_bytes < raw.shuffled_bytes


async def test_max_keys_bounds_the_table_within_a_batch():
    assert (await stats_with(max_keys=64)).shuffled_records == 50
    # Keys come round in a cycle of 50, so a table of 10 never sees one twice.
    assert (await stats_with(max_keys=10)).shuffled_records == 1000


@pytest.mark.parametrize("executor", ["inline", "thread"])
async def test_hot_key_costs_one_partial_per_worker(executor):
    results, stats = await run_to_end(
        [("hot", 1)] * 2000, stc.Sum(), workers=3, batch_size=50, executor=executor
    )
    assert by_key(results) == {"hot": 2000}
    assert 1 <= stats.shuffled_records <= 3


async def test_open_windows_are_not_flushed_on_every_watermark():
    events = [("hot", 1, at) for at in range(1000)]
    options = {"window": stc.Tumbling(500), "workers": 2, "batch_size": 10}
    results, stats = await run_to_end(events, stc.Sum(), **EVENT_TIME, **options)
    assert rows(results) == [("hot", 0, 500, 500), ("hot", 500, 1000, 500)]
    assert 2 <= stats.shuffled_records <= 4

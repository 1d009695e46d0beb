"""What a worker flushed, plus what it holds, is the total."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

import streamcombine as stc
from streamcombine.stages.worker import PartitionWorker
from tests.stages.bench import SECOND, aggregation_of, block_of, rows_of


@given(
    batches=st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5)))), max_keys=st.integers(1, 6)
)
def test_it_holds_at_most_max_keys_and_sends_each_key_to_one_stage(batches, max_keys):
    aggregation = aggregation_of(workers=3, max_keys=max_keys)
    worker, sent = PartitionWorker(aggregation.job), []
    for records in filter(None, batches):
        sent += worker.add(block_of(aggregation, records))
        assert worker.held <= max_keys
    sent += worker.flush()
    totals, expected, stages = Counter(), Counter(), {}
    for stage, piece in sent:
        for key, _, value in rows_of(aggregation, [piece]):
            totals[key] += value
            assert stages.setdefault(key, stage) == stage
    for key, value in (record for records in batches for record in records):
        expected[key] += value
    assert (totals, worker.held) == (expected, 0)


def test_a_watermark_flushes_only_the_windows_that_it_closes():
    aggregation = aggregation_of(workers=2, num_partitions=1, window=stc.Tumbling(10))
    worker = PartitionWorker(aggregation.job)
    assert list(worker.add(block_of(aggregation, [("a", 1, 1), ("a", 2, 2), ("a", 4, 11)]))) == []
    assert list(worker.advance(9 * SECOND)) == []
    assert rows_of(aggregation, [piece for _, piece in worker.advance(10 * SECOND)]) == [("a", 10, 3)]
    assert worker.held == 1

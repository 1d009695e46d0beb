"""A merge stage closes windows on its lowest watermark, and emits only against credit."""

import pytest

import streamcombine as stc
from streamcombine.core.spec import END
from streamcombine.stages.merge import MergeStage
from streamcombine.stages.messages import Action, Barrier, Data, Watermark
from tests.stages.bench import SECOND, aggregation_of, block_of, finish, rows_of


def stage_with(aggregation, records):
    stage = MergeStage(aggregation.job, 0)
    finish(stage.add(Data(block_of(aggregation, records))))
    return stage


def emitted(aggregation, steps):
    return rows_of(aggregation, [message.piece for message in finish(steps)])


@pytest.mark.parametrize(
    ("window", "closed"),
    [
        (stc.Tumbling(10), [("a", 10, 3)]),
        (stc.Sliding(10, 5), [("a", 5, 1), ("a", 10, 3)]),
        (stc.Session(2), [("a", 3, 1), ("a", 8, 2)]),
    ],
    ids=repr,
)
def test_windows_close_on_the_lowest_watermark(window, closed):
    aggregation = aggregation_of(workers=2, window=window)
    stage = stage_with(aggregation, [("a", 1, 1), ("a", 2, 6), ("a", 4, 11)])
    stage.advance(Watermark(50 * SECOND, sender=0))
    assert emitted(aggregation, stage.emit()) == []
    stage.advance(Watermark(10 * SECOND, sender=1))
    assert emitted(aggregation, stage.emit()) == closed
    assert stage.status().frontier == 10 * SECOND


def test_results_without_credit_wait_and_are_in_a_checkpoint():
    aggregation = aggregation_of()
    stage = stage_with(aggregation, [(key, 1) for key in range(10_000)])
    stage.advance(Watermark(END))
    stage.credit = 1
    first = emitted(aggregation, stage.emit())
    assert 0 < len(first) < 10_000
    assert stage.status().stalled
    saved = emitted(aggregation, stage.act(Barrier(None, Action.SAVE)))
    stage.credit = 10_000
    assert emitted(aggregation, stage.emit()) == saved
    assert [key for key, _, _ in first + saved] == list(range(10_000))
    assert not stage.status().stalled

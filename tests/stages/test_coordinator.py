"""Watermarks, barriers and credit, with the time passed in."""

from dataclasses import replace

import streamcombine as stc
from streamcombine.core.spec import END
from streamcombine.stages.coordinator import Coordinator, Letter
from streamcombine.stages.merge import cost
from streamcombine.stages.messages import (
    Action,
    Chunk,
    Credit,
    Data,
    Passed,
    Progress,
    StageStatus,
    Watermark,
)
from tests.stages.bench import SECOND, aggregation_of, block_of

NONE_BUSY = frozenset()


def coordinator_of(splits=2, idle_timeout=None, **options):
    coordinator = Coordinator(aggregation_of(window=stc.Tumbling(10), **options).job, idle_timeout)
    for number in range(splits):
        coordinator.add_split(f"split {number}", Progress(number), now=0)
    return coordinator


def report(coordinator, split, seconds, now=0):
    """Gives the watermarks, in seconds, that the report leads to."""
    coordinator.report(Progress(split, records=seconds, watermark=seconds * SECOND), now)
    return [letter.message.time / SECOND for letter in coordinator.advance(now, NONE_BUSY)]


def test_the_slowest_split_is_sent_on_only_when_a_window_can_close():
    coordinator = coordinator_of(workers=2)
    assert report(coordinator, 0, 25) == []
    assert report(coordinator, 1, 3) == [3, 3]
    assert report(coordinator, 1, 9) == []
    assert report(coordinator, 1, 40) == [25, 25]
    assert coordinator.stats({}).records_in == 65


def test_the_input_ends_with_its_last_split():
    coordinator = coordinator_of()
    for split, letters in enumerate([[], [Letter(0, Watermark(END))]]):
        assert coordinator.report(Progress(split, ended=True), 0)
        assert coordinator.advance(0, NONE_BUSY) == letters
    assert coordinator.has_ended


def test_a_split_that_is_added_holds_the_watermark_but_never_takes_it_back():
    coordinator = coordinator_of(splits=1)
    assert report(coordinator, 0, 15) == [15]
    coordinator.add_split("newcomer", Progress(7), now=0)
    assert report(coordinator, 0, 50) == report(coordinator, 7, 5) == []
    assert coordinator.event_time == 15 * SECOND
    assert report(coordinator, 7, 30) == [30]


def test_a_quiet_split_goes_idle_unless_it_is_busy_or_held_back():
    coordinator = coordinator_of(idle_timeout=60)
    assert report(coordinator, 0, 25, now=50) == []
    assert coordinator.advance(70, {1}) == []
    coordinator.receive(StageStatus(0, stalled=True))
    coordinator.note_backpressure(coordinator.is_stalled, 55)
    assert coordinator.advance(1000, NONE_BUSY) == []
    coordinator.receive(StageStatus(0, stalled=False))
    coordinator.note_backpressure(coordinator.is_stalled, 1000)
    assert coordinator.advance(1004, NONE_BUSY) == []
    assert coordinator.advance(1005, NONE_BUSY) == [Letter(0, Watermark(25 * SECOND))]


def test_a_barrier_has_passed_when_every_worker_and_stage_has_answered():
    coordinator = coordinator_of(workers=3, num_partitions=2)
    assert [letter.to for letter in coordinator.barrier(Action.SAVE)] == [0, 1, 2]
    for _ in range(3 + 2):
        assert not coordinator.has_passed
        coordinator.receive(Passed())
    assert coordinator.has_passed


def test_credit_follows_the_taking_of_a_chunk():
    aggregation = aggregation_of()
    coordinator, table = Coordinator(aggregation.job, None), aggregation.job.new_table()
    table.add(block_of(aggregation, [("a", 1)]))
    coordinator.receive(chunk := Chunk(table.drain(), final=True))
    assert coordinator.credits() == []
    assert coordinator.results.pop().piece is chunk.piece
    assert coordinator.credits() == [Letter(0, Credit(cost(aggregation.job, chunk)))]


def test_count_windows_take_the_clock_for_their_watermark_and_it_never_goes_back():
    aggregation = aggregation_of(window=stc.CountWindow(5, timeout=1))
    coordinator = Coordinator(replace(aggregation.job, resumed_at=10), None)
    first, second = (block_of(aggregation, [("a", 1)]) for _ in range(2))
    assert [letter.message for letter in coordinator.share_out(first, 20)] == [Data(first), Watermark(20)]
    assert [letter.message for letter in coordinator.share_out(second, 15)] == [Data(second)]
    assert (first.arrived, second.arrived) == (20, 20)


def test_a_file_that_a_worker_reads_is_never_taken_for_idle():
    coordinator = coordinator_of(splits=1, idle_timeout=SECOND)
    coordinator.add_split("a file", Progress(1), now=0, in_worker=True, can_wait=True)
    coordinator.report(Progress(1), 0)
    assert report(coordinator, 0, 25, now=60 * SECOND) == []

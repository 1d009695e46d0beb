"""Malformed records and failing functions give an error, never a short total."""

import asyncio
import math
import operator

import pytest

import streamcombine as stc
from tests.support import (
    EVENT_TIME,
    assert_accounted,
    by_key,
    described,
    rows,
    run_to_end,
    trickle,
)

pytestmark = pytest.mark.one_loop

MALFORMED = {
    "number": 7,
    "none": None,
    "two letters": "ab",
    "two bytes": b"ab",
    "two items": {"a": 1, "b": 2},
    "too short": ("a",),
    "too long": ("a", 1, 2),
    "unhashable key": (["a"], 1),
    "unhashable inside the key": (("a", []), 1),
    "text for a number": ("a", "1"),
    "bytes for a number": ("a", b"1"),
    "text under a new key": ("b", "1"),
}
PLACEMENTS = {
    "fused": {},
    "workers": {"workers": 2, "batch_size": 1},
    "threads": {"workers": 2, "batch_size": 2, "executor": "thread"},
}


class PlannedError(Exception):
    pass


@pytest.fixture(params=PLACEMENTS)
def placement(request):
    return PLACEMENTS[request.param]


@pytest.mark.parametrize("fault", MALFORMED)
@pytest.mark.parametrize("wrap", [list, trickle])
async def test_malformed_record_is_reported_with_its_position(fault, wrap):
    records = [("a", 1)] * 5 + [MALFORMED[fault], ("a", 1)]
    with pytest.raises(stc.RecordError, match="5") as caught:
        await stc.combine_by_key(wrap(records), stc.Sum(), batch_size=2)
    assert (caught.value.record, caught.value.position) == (MALFORMED[fault], 5)
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize("is_async", [False, True])
async def test_on_error_takes_the_malformed_records(placement, is_async):
    rejected = {}

    def reject(record, error):
        assert isinstance(error, stc.RecordError)
        rejected[error.position] = record

    async def reject_later(record, error):
        await asyncio.sleep(0)
        reject(record, error)

    records = [("a", 1), *MALFORMED.values(), ("a", 2)]
    on_error = reject_later if is_async else reject
    results, stats = await run_to_end(records, stc.Sum(), on_error=on_error, **placement)
    assert by_key(results) == {"a": 3}
    assert rejected == dict(enumerate(MALFORMED.values(), start=1))
    assert (stats.combined, stats.rejected) == (2, len(MALFORMED))
    assert_accounted(stats, len(records))


@pytest.mark.parametrize("field", ["user", "bytes"])
async def test_missing_field_is_named(field):
    record = {"user": "a", "bytes": 1}
    del record[field]
    with pytest.raises(stc.RecordError, match=field):
        await stc.combine_by_key([record], stc.Sum("bytes"), key="user")


@pytest.mark.parametrize("option", ["key", "value", "timestamp"])
async def test_failing_selector_is_the_cause(option):
    options = {"key": 0, "value": 1, "timestamp": 2, option: lambda record: 1 / record[1]}
    with pytest.raises(stc.RecordError) as caught:
        await run_to_end([("a", 1, 1), ("a", 0, 1)], stc.Sum(), window=stc.Tumbling(10), **options)
    assert caught.value.position == 1
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


async def test_position_counts_within_the_source_and_includes_filtered_records(placement):
    source = stc.merge([("a", 1)] * 9, stc.from_batches([[("skip", 1), ("a", 1)], [("a", "text")]]))
    with pytest.raises(stc.RecordError) as caught:
        await stc.combine_by_key(source, stc.Sum(), where=lambda pair: pair[0] != "skip", **placement)
    assert caught.value.position == 2


async def test_message_stays_short_for_a_huge_record():
    with pytest.raises(stc.RecordError) as caught:
        await stc.combine_by_key([("a", "x" * 100_000)], stc.Sum())
    assert len(str(caught.value)) < 1000


async def test_record_is_validated_whole_before_any_part_is_combined(placement):
    records = [{"x": 1, "y": 1}, {"x": 100, "y": "text"}, {"x": 100}, {"x": 2, "y": 2}]
    combiner = stc.Multi(n=stc.Count(), seen=stc.Distinct("x"), x=stc.Sum("x"), y=stc.Mean("y"))
    totals = await stc.combine_by_key(records, combiner, key=(), on_error=lambda *_: None, **placement)
    assert totals == {(): {"n": 2, "seen": {1, 2}, "x": 3, "y": 1.5}}


async def test_rejected_record_moves_no_watermark_and_is_not_late(placement):
    events = [("a", 1, 11), ("a", "text", 1000), ("a", "text", 0), ([], 1, 1000), ("a", 2, 12)]
    results, stats = await run_to_end(
        events, stc.Sum(), window=stc.Tumbling(10), on_error=lambda *_: None, **EVENT_TIME, **placement
    )
    assert rows(results) == [("a", 10, 20, 3)]
    assert (stats.rejected, stats.late) == (3, 0)


@pytest.mark.parametrize("at", [None, "yesterday", "", "2024-13-01", math.nan, math.inf, [1]])
async def test_bad_timestamp(at):
    with pytest.raises(stc.RecordError, match="timestamp") as caught:
        await run_to_end([("a", 1, 0), ("a", 1, at)], stc.Sum(), timestamp=2, window=stc.Tumbling(10))
    assert caught.value.position == 1


@pytest.mark.parametrize("at", [1_700_000_000_000, 1.7e18, -(10**15), 10**30])
async def test_timestamp_out_of_range_suggests_the_unit(at):
    with pytest.raises(stc.RecordError, match="timestamp_unit"):
        await run_to_end([("a", 1, at)], stc.Sum(), timestamp=2, window=stc.Tumbling(10))


def failing_in(function, error):
    def fail(*_):
        raise error

    functions = {
        "create_combiner": lambda value: value,
        "merge_value": operator.add,
        "merge_combiners": operator.add,
        "finish": lambda total: total,
    }
    return stc.Combiner(**{**functions, function: fail})


# A table of one entry makes a run of these call each of the four functions.
RETURNING_KEY = [("needle", 1), ("needle", 1), ("needle-too", 1), ("needle", 1)]
FUNCTIONS = ["create_combiner", "merge_value", "merge_combiners", "finish"]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("executor", ["inline", "thread"])
async def test_combiner_exception_arrives_as_itself_with_a_note(function, executor):
    rejected = []
    with pytest.raises(PlannedError) as caught:
        await stc.combine_by_key(
            RETURNING_KEY,
            failing_in(function, PlannedError()),
            max_keys=1,
            executor=executor,
            on_error=lambda record, error: rejected.append(record),
        )
    assert function in described(caught.value)
    assert "needle" in described(caught.value)
    assert rejected == []


@pytest.mark.parametrize("error_type", [TypeError, KeyError, ValueError])
async def test_combiner_exception_is_not_taken_for_a_malformed_record(error_type):
    error = error_type("from the combiner")
    with pytest.raises(error_type) as caught:
        await stc.combine_by_key(RETURNING_KEY, failing_in("merge_value", error), on_error=lambda *_: None)
    assert caught.value is error


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("stop", [StopIteration, StopAsyncIteration])
@pytest.mark.parametrize("options", [{"max_keys": 1}, {"max_keys": 1, "executor": "thread"}])
async def test_stop_from_a_combiner_is_not_the_end_of_input(function, stop, options):
    with pytest.raises(RuntimeError) as caught:
        await run_to_end(RETURNING_KEY, failing_in(function, stop()), **options)
    assert isinstance(caught.value, stc.StreamCombineError)
    assert isinstance(caught.value.__cause__, stop)


@pytest.mark.parametrize("wrap", [list, iter, trickle])
async def test_stop_on_the_second_of_three_records_gives_no_short_total(wrap):
    with pytest.raises(RuntimeError) as caught:
        await stc.combine_by_key(wrap([("a", 1)] * 3), failing_in("merge_value", StopIteration()))
    assert isinstance(caught.value.__cause__, StopIteration)


@pytest.mark.parametrize("option", ["key", "value", "where"])
@pytest.mark.parametrize("wrap", [list, iter, trickle])
async def test_stop_from_a_selector_is_not_the_end_of_input(option, wrap):
    answers = iter([1])
    options = {"key": 0, "value": 1, option: lambda record: next(answers)}
    with pytest.raises(stc.StreamCombineError):
        await stc.combine_by_key(wrap([("a", 1)] * 3), stc.Sum(), **options)


@pytest.mark.parametrize("wrap", [iter, trickle])
async def test_source_exception_arrives_as_itself(wrap, placement):
    error = PlannedError()

    def breaking():
        yield ("a", 1)
        raise error

    with pytest.raises(PlannedError) as caught:
        await stc.combine_by_key(wrap(breaking()), stc.Sum(), on_error=lambda *_: None, **placement)
    assert caught.value is error


async def test_values_that_cannot_be_ordered_end_the_run():
    with pytest.raises((TypeError, stc.RecordError)):
        await stc.combine_by_key([("a", 1), ("a", "text")], stc.Min())

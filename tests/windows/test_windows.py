"""Which windows a record belongs to."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import streamcombine as stc
from streamcombine.testing import ManualClock
from tests.support import EVENT_TIME, run_to_end, send_all, tick, windows_of

pytestmark = pytest.mark.one_loop

NEW_YORK = "America/New_York"
HOUR = 3600
NEW_YEAR = 1_704_067_200  # 2024-01-01T00:00:00Z


async def counts(window, *times, **options):
    """Gives (start, end, count) for one key's records at the given times."""
    events = [("k", 1, at) for at in times]
    return [row[1:] for row in await windows_of(events, stc.Sum(), timestamp=2, window=window, **options)]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


async def test_result_carries_aware_datetimes():
    [result], _ = await run_to_end([("a", 1, 3)], stc.Sum(), timestamp=2, window=stc.Tumbling(10))
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    assert result == ("a", 1, stc.Window(start=epoch, end=epoch + timedelta(seconds=10)), True, 0)


async def test_window_holds_its_start_but_not_its_end():
    assert await counts(stc.Tumbling(10), 0, 9.999999, 10, 35) == [(0, 10, 2), (10, 20, 1), (30, 40, 1)]


async def test_times_before_1970():
    assert await counts(stc.Tumbling(10), -1, -15, -10) == [(-20, -10, 1), (-10, 0, 2)]


@pytest.mark.parametrize("tenths", [3, 6, 7, -3, 10 * NEW_YEAR + 3])
async def test_fractional_size(tenths):
    assert await counts(stc.Tumbling(0.1), tenths / 10) == [(tenths / 10, (tenths + 1) / 10, 1)]


async def test_offset():
    assert await counts(stc.Tumbling(10, offset=3), 2, 3, 12) == [(-7, 3, 1), (3, 13, 2)]


@pytest.mark.parametrize(
    ("at", "unit"),
    [
        (NEW_YEAR, "s"),
        (NEW_YEAR + 0.5, "s"),
        (NEW_YEAR * 10**3 + 999, "ms"),
        (NEW_YEAR * 10**6 + 999_999, "us"),
        (NEW_YEAR * 10**9 + 999_999_999, "ns"),
        (datetime(2024, 1, 1), "s"),
        (datetime(2023, 12, 31, 19, tzinfo=ZoneInfo(NEW_YORK)), "s"),
        (date(2024, 1, 1), "s"),
        ("2024-01-01", "s"),
        ("2024-01-01T00:00:00Z", "s"),
        ("2024-01-01 00:00:00.999999", "s"),
        ("2024-01-01T05:30:00+05:30", "ms"),
    ],
)
async def test_ways_to_write_a_timestamp(at, unit):
    assert await counts(stc.Tumbling(1), at, timestamp_unit=unit) == [(NEW_YEAR, NEW_YEAR + 1, 1)]


async def test_nanoseconds_round_down_before_1970():
    assert await counts(stc.Tumbling(1), -1, timestamp_unit="ns") == [(-1, 0, 1)]


@pytest.mark.parametrize("timestamp", ["at", lambda record: record["at"]])
async def test_timestamp_from_a_field_or_function(timestamp):
    records = [{"user": "a", "n": 2, "at": 11}]
    windows = await windows_of(records, stc.Sum("n"), key="user", timestamp=timestamp, window=stc.Session(5))
    assert windows == [("a", 11, 16, 2)]


@pytest.mark.parametrize(
    ("size", "at", "start", "hours"),
    [
        ("1d", "2024-03-10T12:00-04:00", "2024-03-10T00:00-05:00", 23),
        ("1d", "2024-11-03T23:59-05:00", "2024-11-03T00:00-04:00", 25),
        ("1d", "2024-06-02T03:59Z", "2024-06-01T00:00-04:00", 24),
        ("1d", "2024-06-01T00:30", "2024-06-01T00:00-04:00", 24),
        ("1d", datetime(2024, 6, 1, 0, 30), "2024-06-01T00:00-04:00", 24),
        ("1d", date(2024, 6, 1), "2024-06-01T00:00-04:00", 24),
        ("1mo", "2024-02-29T23:59-05:00", "2024-02-01T00:00-05:00", 29 * 24),
        ("1mo", "2024-03-01T00:00-05:00", "2024-03-01T00:00-05:00", 31 * 24 - 1),
        ("1mo", "1969-12-31T12:00-05:00", "1969-12-01T00:00-05:00", 31 * 24),
    ],
)
async def test_calendar_windows(size, at, start, hours):
    expected = (seconds(start), seconds(start) + hours * HOUR, 1)
    assert await counts(stc.Tumbling(size, tz=NEW_YORK), at) == [expected]


async def test_week_runs_from_one_local_midnight_to_another():
    [(start, end, _)] = await counts(stc.Tumbling("1w", tz=NEW_YORK), "2024-03-10T12:00-04:00")
    first, last = (datetime.fromtimestamp(edge, ZoneInfo(NEW_YORK)) for edge in (start, end))
    assert (first.hour, last.hour, (last.date() - first.date()).days) == (0, 0, 7)
    assert start <= seconds("2024-03-10T12:00-04:00") < end


@pytest.mark.parametrize("workers", [1, 2, 8])
async def test_sliding_gives_a_hot_key_once_per_window(workers):
    events = [("k", 1, 6), ("k", 2, 7)]
    options = {"window": stc.Sliding(10, 5), "workers": workers, "batch_size": 1}
    assert await windows_of(events, stc.Sum(), **EVENT_TIME, **options) == [("k", 0, 10, 3), ("k", 5, 15, 3)]


async def test_sliding_step_need_not_divide_the_size():
    assert await counts(stc.Sliding(5, 3), 1, 2, 4) == [(-3, 2, 1), (0, 5, 3), (3, 8, 1)]


async def test_sliding_crosses_a_long_silence_without_visiting_it():
    expected = [(-1, 1, 1), (0, 2, 1), (NEW_YEAR - 1, NEW_YEAR + 1, 1), (NEW_YEAR, NEW_YEAR + 2, 1)]
    assert await counts(stc.Sliding(2, 1), 0, NEW_YEAR, max_delay=0) == expected


async def test_sliding_combines_each_record_once():
    combined = []

    def create(value):
        combined.append(value)
        return 1

    events = [("k", at, at) for at in range(20)]
    combiner = stc.Combiner(create, lambda n, value: n + create(value), lambda a, b: a + b)
    windows = await windows_of(events, combiner, window=stc.Sliding(10, 2), **EVENT_TIME)
    assert combined == list(range(20))
    assert sum(row[3] for row in windows) == 5 * 20


async def test_sliding_merges_slices_in_time_order():
    events = [("k", "later", 7), ("k", "earlier", 2)]
    assert await windows_of(events, stc.Collect(), timestamp=2, window=stc.Sliding(10, 5)) == [
        ("k", -5, 5, ["earlier"]),
        ("k", 0, 10, ["earlier", "later"]),
        ("k", 5, 15, ["later"]),
    ]


async def test_tumbling_keeps_arrival_order():
    events = [("k", "later", 7), ("k", "earlier", 2)]
    windows = await windows_of(events, stc.Collect(), timestamp=2, window=stc.Tumbling(10))
    assert windows == [("k", 0, 10, ["later", "earlier"])]


async def test_records_exactly_a_gap_apart_are_in_different_sessions():
    assert await counts(stc.Session(5), 0, 5) == [(0, 5, 1), (5, 10, 1)]
    assert await counts(stc.Session(5), 5, 0) == [(0, 5, 1), (5, 10, 1)]
    assert await counts(stc.Session(5), 0, 4.999999) == [(0, 9.999999, 2)]


@pytest.mark.parametrize("workers", [1, 3])
async def test_straggler_bridges_two_sessions(workers):
    assert await counts(stc.Session(5), 0, 8, 4, max_delay=10, workers=workers, batch_size=1) == [(0, 13, 3)]


async def test_session_open_in_one_worker_holds_back_its_start_in_another():
    times = range(0, 200, 4)
    assert await counts(stc.Session(5), *times, max_delay=0, workers=3, batch_size=2) == [(0, 201, 50)]


async def test_session_merges_its_pieces_in_time_order():
    events = [("k", "later", 8), ("k", "earlier", 0), ("k", "bridge", 4)]
    [(*_, values)] = await windows_of(events, stc.Collect(), timestamp=2, window=stc.Session(5))
    assert sorted(values) == ["bridge", "earlier", "later"]
    assert values.index("earlier") < values.index("later")


async def test_count_window_closes_when_full_and_gives_its_remainder_at_the_end():
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Collect(), window=stc.CountWindow(2)) as run:
        await send_all(inlet, [("a", 1), ("b", 2), ("a", 3)])
        assert await anext(run) == ("a", [1, 3], None, True, 0)
        inlet.close()
        assert [result async for result in run] == [("b", [2], None, True, 0)]


async def test_count_window_times_out_from_the_first_record_of_its_group():
    inlet, clock, written = stc.Inlet(), ManualClock(), []
    window = stc.CountWindow(3, timeout=10)
    async with stc.stream(inlet, stc.Collect(), window=window, clock=clock, sink=written.extend) as run:
        await inlet.send(("a", 1))
        await tick(run, clock, 6)
        await send_all(inlet, [("a", 2), ("b", 3)])
        await tick(run, clock, 3)
        assert written == []
        await tick(run, clock, 2)
        assert [(result.key, result.value, result.final) for result in written] == [("a", [1, 2], True)]
        await inlet.send(("a", 4))
    assert sorted((result.key, result.value) for result in written[1:]) == [("a", [4]), ("b", [3])]


async def test_full_group_does_not_pass_its_timeout_to_the_next():
    inlet, clock, written = stc.Inlet(), ManualClock(), []
    window = stc.CountWindow(2, timeout=10)
    async with stc.stream(inlet, stc.Collect(), window=window, clock=clock, sink=written.extend) as run:
        await inlet.send(("a", 1))
        await tick(run, clock, 8)
        await send_all(inlet, [("a", 2), ("a", 3)])
        await tick(run, clock, 8)
        assert [result.value for result in written] == [[1, 2]]

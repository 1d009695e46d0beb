"""A bad argument is refused before any record is read, with a message that says what to write."""

import math
import operator
from datetime import timedelta

import pytest

import streamcombine as stc
from tests.support import Endless, trickle, windows_of

pytestmark = pytest.mark.once

WINDOWED = {"timestamp": 2, "window": stc.Tumbling(10)}


@pytest.mark.parametrize(
    "name",
    [
        "OptionError",
        "RecordError",
        "InletFull",
        "InletClosed",
        "RunStateError",
        "WorkerError",
        "SerializationError",
        "SpillError",
    ],
)
def test_errors_share_a_base(name):
    assert issubclass(getattr(stc, name), stc.StreamCombineError)


def test_option_error_is_also_a_standard_error():
    assert issubclass(stc.OptionError, ValueError)
    assert issubclass(stc.OptionError, TypeError)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("workers", 0),
        ("workers", 1.5),
        ("workers", "2"),
        ("num_partitions", 0),
        ("batch_size", 0),
        ("max_keys", -1),
        ("linger", -1),
        ("memory_limit", "plenty"),
        ("memory_limit", -1),
        ("executor", "cluster"),
        ("partitioner", 4),
        ("serializer", "json"),
        ("key", 1.5),
        ("value", 1.5),
        ("timestamp", 1.5),
        ("timestamp_unit", "fortnights"),
        ("where", 1.5),
        ("window", 10),
        ("max_delay", -1),
        ("max_delay", math.nan),
        ("max_delay", "soon"),
        ("idle_timeout", -1),
        ("max_future", "never"),
        ("emit_every", 0),
        ("clock", 12),
        ("sink", 3),
        ("on_late", "drop"),
        ("on_error", "skip"),
        ("on_stats", True),
    ],
)
def test_bad_option_is_named(option, value):
    source = Endless(lambda n: ("a", 1, n))
    with pytest.raises(stc.OptionError, match=option):
        stc.stream(source, stc.Sum(), **{**WINDOWED, "max_delay": 0, option: value})
    assert source.produced == 0


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"worker": 2}, "worker"),
        ({"executor": "processes"}, "thread"),
        ({"timestamp_unit": "millis"}, "ms"),
        ({"window": "1m"}, "Tumbling"),
        ({"window": stc.CountWindow(2), "workers": 2}, "worker"),
        ({"partitioner": stc.HashPartitioner(3), "num_partitions": 4}, "num_partitions"),
    ],
)
def test_message_gives_advice(options, advice):
    with pytest.raises(stc.OptionError, match=advice):
        stc.stream([], stc.Sum(), **options)


def test_count_window_takes_one_source():
    with pytest.raises(stc.OptionError, match="source"):
        stc.stream(stc.merge([], []), stc.Sum(), window=stc.CountWindow(2))


@pytest.mark.parametrize(
    "make_source", [lambda: iter([]), lambda: trickle([]), stc.Inlet, lambda: stc.merge([], iter([]))]
)
async def test_source_that_may_not_end_needs_max_delay(make_source):
    with pytest.raises(stc.OptionError, match="max_delay"):
        stc.stream(make_source(), stc.Sum(), **WINDOWED)


@pytest.mark.parametrize("source", [7, None])
def test_source_must_be_iterable(source):
    with pytest.raises(stc.OptionError, match="source"):
        stc.stream(source, stc.Sum())


async def test_combine_by_key_sends_windows_to_stream():
    with pytest.raises(stc.OptionError, match="stream"):
        await stc.combine_by_key([], stc.Sum(), window=stc.Tumbling(10))


@pytest.mark.parametrize(("fourth", "hint"), [(4, "num_partitions"), (str, "finish|partitioner")])
async def test_fourth_positional_argument_gets_a_hint(fourth, hint):
    with pytest.raises(stc.OptionError, match=hint):
        await stc.combine_by_key([], int, operator.add, operator.add, fourth)


@pytest.mark.parametrize("combiner", [(), (sum,), (int, operator.add), (int, 1, 2), (stc.Sum,), ("sum",)])
def test_combiner_is_three_functions_or_one_combiner(combiner):
    with pytest.raises(stc.OptionError):
        stc.stream([], *combiner)


@pytest.mark.parametrize("position", range(4))
def test_async_combiner_function_is_refused(position):
    async def later(*_):
        return 0

    functions = [int, operator.add, operator.add, int]
    functions[position] = later
    with pytest.raises(stc.OptionError, match="async"):
        stc.stream([], stc.Combiner(*functions))


BAD_DECLARATIONS = {
    "zero size": lambda: stc.Tumbling(0),
    "negative size": lambda: stc.Tumbling(timedelta(seconds=-1)),
    "endless size": lambda: stc.Tumbling(math.inf),
    "size below a microsecond": lambda: stc.Tumbling(1e-9),
    "no size": lambda: stc.Tumbling(None),
    "zero step": lambda: stc.Sliding(10, 0),
    "zero gap": lambda: stc.Session(0),
    "zero count": lambda: stc.CountWindow(0),
    "negative timeout": lambda: stc.CountWindow(2, timeout=-1),
    "zero capacity": lambda: stc.Inlet(capacity=0),
    "zero partitions": lambda: stc.HashPartitioner(0),
    "unsorted bounds": lambda: stc.RangePartitioner([3, 1]),
    "zero largest": lambda: stc.Largest(0),
    "zero most common": lambda: stc.MostCommon(0),
    "field that is no selector": lambda: stc.Sum(1.5),
    "empty multi": lambda: stc.Multi(),
    "multi of a function": lambda: stc.Multi(total=sum),
    "map of a number": lambda: stc.Sum().map(3),
}


@pytest.mark.parametrize("fault", BAD_DECLARATIONS)
def test_bad_declaration(fault):
    with pytest.raises(stc.OptionError):
        BAD_DECLARATIONS[fault]()


@pytest.mark.parametrize(
    ("declare", "advice"),
    [
        (lambda: stc.Tumbling("five minutes"), r"\d(ms|s|m|h)\b"),
        (lambda: stc.Tumbling("1mo"), "tz"),
        (lambda: stc.Tumbling("1w"), "tz"),
        (lambda: stc.Tumbling("1d", tz="Mars/Olympus"), "Mars/Olympus"),
        (lambda: stc.Sliding(5, 10), "every"),
    ],
)
def test_bad_window_gets_advice(declare, advice):
    with pytest.raises(stc.OptionError, match=advice):
        declare()


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        (2, 2),
        (0.5, 0.5),
        (timedelta(minutes=2), 120),
        ("250ms", 0.25),
        ("5s", 5),
        ("1m", 60),
        ("1h", 3600),
        ("1d", 86400),
    ],
)
async def test_ways_to_write_a_duration(duration, seconds):
    windows = await windows_of([("a", 1, 0)], stc.Sum(), timestamp=2, window=stc.Tumbling(duration))
    assert windows == [("a", 0, seconds, 1)]

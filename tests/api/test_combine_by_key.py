"""The three functions, the kinds of source and the shapes of a record."""

import asyncio
import dataclasses
from types import SimpleNamespace

import pytest

import streamcombine as stc
from tests.support import assert_accounted, by_key, run_code, run_to_end, trickle

FRUIT = [("apple", 5), ("orange", 10), ("apple", 8)]
JUICER = (lambda weight: 100 * weight, lambda juice, weight: juice + 100 * weight, lambda a, b: a + b)
TRIPS = [
    {"city": "Oslo", "mode": "bus", "km": 4},
    {"city": "Oslo", "mode": "tram", "km": 2},
    {"city": "Lima", "mode": "bus", "km": 9},
    {"city": "Oslo", "mode": "bus", "km": 1},
]


@pytest.mark.parametrize("options", [{}, {"workers": 3, "batch_size": 1}, {"map_side_combine": False}])
async def test_three_functions(options):
    juice = await stc.combine_by_key(FRUIT, *JUICER, **options)
    assert juice == {"apple": 1300, "orange": 1000}
    assert type(juice) is dict


async def test_combiner_with_a_finish():
    litres = stc.Combiner(*JUICER, finish=lambda juice: juice / 1000)
    assert await stc.combine_by_key(FRUIT, litres) == {"apple": 1.3, "orange": 1.0}


async def test_none_is_a_combiner_like_any_other():
    created = []
    totals = await stc.combine_by_key(FRUIT, created.append, lambda held, value: held, lambda a, b: a)
    assert totals == {"apple": None, "orange": None}
    assert created == [5, 10]


SOURCES = {
    "list": lambda: FRUIT,
    "tuple": lambda: tuple(FRUIT),
    "lists as pairs": lambda: [list(pair) for pair in FRUIT],
    "generator": lambda: (pair for pair in FRUIT),
    "async generator": lambda: trickle(FRUIT),
    "mapping": lambda: {"apple": 13, "orange": 10},
    "batches": lambda: stc.from_batches([FRUIT[:1], [], FRUIT[1:]]),
    "async batches": lambda: stc.from_batches(trickle([FRUIT[:2], [], FRUIT[2:]])),
    "merged": lambda: stc.merge(FRUIT[:1], trickle(FRUIT[1:2]), stc.from_batches([FRUIT[2:]]), []),
}


@pytest.mark.parametrize("kind", SOURCES)
async def test_kinds_of_source(kind):
    assert await stc.combine_by_key(SOURCES[kind](), stc.Sum()) == {"apple": 13, "orange": 10}


@pytest.mark.parametrize("wrap", [list, trickle, stc.from_batches])
async def test_empty_input(wrap):
    assert await stc.combine_by_key(wrap([]), stc.Sum(), workers=2) == {}


async def test_input_is_left_as_it_was():
    batches = [list(FRUIT), list(FRUIT)]
    totals = await stc.combine_by_key(stc.from_batches(batches), stc.Sum(), where=lambda pair: pair[1] > 5)
    assert totals == {"apple": 16, "orange": 20}
    assert batches == [FRUIT, FRUIT]


@pytest.mark.parametrize(
    ("records", "key", "value"),
    [
        (TRIPS, "city", "km"),
        ([SimpleNamespace(**trip) for trip in TRIPS], "city", "km"),
        ([tuple(trip.values()) for trip in TRIPS], 0, 2),
        (TRIPS, lambda trip: trip["city"], lambda trip: trip["km"]),
    ],
    ids=["items", "attributes", "indexes", "functions"],
)
async def test_key_and_value_selectors(records, key, value):
    assert await stc.combine_by_key(records, stc.Sum(), key=key, value=value) == {"Oslo": 7, "Lima": 9}


async def test_several_key_fields_make_a_tuple():
    totals = await stc.combine_by_key(TRIPS, stc.Sum("km"), key=("city", lambda trip: trip["mode"][0]))
    assert totals == {("Oslo", "b"): 5, ("Oslo", "t"): 2, ("Lima", "b"): 9}


async def test_no_key_fields_make_one_group():
    assert await stc.combine_by_key(TRIPS, stc.Sum("km"), key=(), workers=2) == {(): 16}


async def test_text_is_a_record_once_a_key_is_given():
    assert await stc.combine_by_key(["ab", "cd", "e"], stc.Count(), key=len) == {2: 2, 1: 1}


async def test_whole_record_is_the_value_and_is_kept_by_reference():
    groups = await stc.combine_by_key(TRIPS, stc.Collect(), key="city")
    assert groups["Lima"][0] is TRIPS[2]


@pytest.mark.parametrize("wrap", [iter, trickle])
@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"map_side_combine": False}])
async def test_source_may_reuse_its_dict(wrap, options):
    def reusing():
        shared = {}
        for trip in TRIPS:
            shared.update(trip)
            yield shared

    named_by_option = await stc.combine_by_key(wrap(reusing()), stc.Sum(), key="city", value="km", **options)
    named_by_combiner = await stc.combine_by_key(
        wrap(reusing()), stc.Multi(km=stc.Sum("km"), modes=stc.Distinct("mode")), key="city", **options
    )
    assert named_by_option == {"Oslo": 7, "Lima": 9}
    assert named_by_combiner == {
        "Oslo": {"km": 7, "modes": {"bus", "tram"}},
        "Lima": {"km": 9, "modes": {"bus"}},
    }


async def test_where_filters_before_a_record_is_validated():
    results, stats = await run_to_end(
        [*TRIPS, {"mode": "walk"}], stc.Sum("km"), key="city", where=lambda trip: trip["mode"] == "bus"
    )
    assert by_key(results) == {"Oslo": 5, "Lima": 9}
    assert (stats.combined, stats.filtered, stats.rejected) == (3, 2, 0)
    assert_accounted(stats, 5)


async def test_result_without_a_window():
    results, _ = await run_to_end([("a", 1)], stc.Sum())
    assert results == [stc.Result(key="a", value=1, window=None, final=True, partition=0)]


async def test_batches_give_the_results_in_bulk():
    async with stc.stream([(n, n) for n in range(500)], stc.Sum()) as run:
        batches = [batch async for batch in run.batches()]
    assert sum(map(len, batches)) == 500
    assert len(batches) < 500
    assert by_key([result for batch in batches for result in batch]) == {n: n for n in range(500)}


async def test_stats_are_a_frozen_snapshot():
    inlet = stc.Inlet()
    async with stc.stream(inlet, stc.Sum()) as run:
        before = run.stats
        await inlet.send(("a", 1))
        await inlet.send(("b", 1))
        await run.snapshot()
        assert (before.records_in, run.stats.records_in, run.stats.open_keys) == (0, 2, 2)
        assert run.stats.watermark is None
        with pytest.raises((AttributeError, dataclasses.FrozenInstanceError)):
            before.records_in = 1


@pytest.mark.parametrize("is_async", [False, True])
async def test_on_stats_gets_the_closing_account(is_async):
    seen = []

    async def remember(stats):
        await asyncio.sleep(0)
        seen.append(stats)

    await stc.combine_by_key(FRUIT, stc.Sum(), on_stats=remember if is_async else seen.append)
    assert (seen[-1].records_in, seen[-1].combined, seen[-1].results_out) == (3, 3, 2)


async def test_concurrent_runs_may_share_a_combiner():
    combiner = stc.Multi(sum=stc.Sum(), all=stc.Collect())
    runs = [stc.combine_by_key(trickle([("a", n), ("a", n)]), combiner) for n in range(3)]
    assert await asyncio.gather(*runs) == [{"a": {"sum": 2 * n, "all": [n, n]}} for n in range(3)]


@pytest.mark.once
def test_run_sync_prefers_uvloop_and_leaves_the_host_alone():
    printed = run_code("""
        import asyncio, importlib.util, logging, signal

        def host():
            root = logging.getLogger()
            signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            return type(asyncio.get_event_loop_policy()), signals, list(root.handlers), root.level

        before = host()
        import streamcombine as stc

        async def main():
            on_uvloop = type(asyncio.get_running_loop()).__module__.startswith("uvloop")
            assert on_uvloop == bool(importlib.util.find_spec("uvloop"))
            return await stc.count_by_key([("a", 1)])

        print(stc.run_sync(main()), host() == before)
    """)
    assert printed == "{'a': 1} True"


@pytest.mark.once
def test_environment_selects_the_fallback():
    printed = run_code(
        "import streamcombine; print(streamcombine.BACKEND)",
        STREAMCOMBINE_NO_EXTENSIONS="1",
        STREAMCOMBINE_REQUIRE_EXTENSIONS="",
    )
    assert printed == "python"


@pytest.mark.parametrize("batched", [False, True], ids=["records", "batches"])
async def test_an_iterator_that_starts_over_when_asked_to_iterate_is_asked_once(batched):
    class Countdown:
        def __iter__(self):
            self.left = 100
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return [("a", 1)] if batched else ("a", 1)

    class AsyncCountdown:
        def __aiter__(self):
            self.items = iter(Countdown())
            return self

        async def __anext__(self):
            if (item := next(self.items, None)) is None:
                raise StopAsyncIteration
            return item

    for source in (Countdown(), AsyncCountdown()):
        assert await stc.count_by_key(stc.from_batches(source) if batched else source) == {"a": 100}


async def test_an_async_iterator_may_end_without_awaiting():
    class Futures:
        left = 50

        def __aiter__(self):
            return self

        def __anext__(self):
            if not self.left:
                raise StopAsyncIteration
            self.left -= 1
            return asyncio.sleep(0, ("a", 1))

    assert await stc.count_by_key(Futures()) == {"a": 50}


async def test_a_field_is_read_through_its_descriptor():
    class Stored:
        __slots__ = ("amount", "user")

    class InCents:
        def __get__(self, row, kind):
            return Stored.amount if row is None else 100 * Stored.amount.__get__(row)

    class Row(Stored):
        __slots__ = ()
        amount = InCents()

    row = Row()
    row.user = "a"
    Stored.amount.__set__(row, 1)
    assert await stc.combine_by_key([row] * 100, stc.Sum("amount"), key="user") == {"a": 10_000}

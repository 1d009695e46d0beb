"""Flows: their views, their accounts, and what they refuse."""

import json

import pytest

import streamcombine as stc
from streamcombine import connectors
from streamcombine.testing import ManualClock
from tests.support import Endless, assert_accounted, by_key, need, rows, send_all, until_stalled

pytestmark = pytest.mark.one_loop


async def finals(flow, *views):
    async with flow:
        return [by_key([result async for result in view]) for view in views]


async def test_a_record_that_is_malformed_for_one_view_is_rejected_for_all():
    records = [
        {"k": "a", "x": 1, "y": 1},
        {"k": "a", "x": 2, "y": "bad"},
        {"k": "b", "x": 4, "y": 1},
        {"k": 0},
    ]
    rejected = []
    flow = stc.Flow(
        records, where=lambda record: record["k"], on_error=lambda record, _: rejected.append(record)
    )
    xs = flow.combine("xs", stc.Sum("x"), key="k", where=stc.expr("x < 4"))
    ys = flow.combine("ys", stc.Sum("y"), key="k")

    assert await finals(flow, xs, ys) == [{"a": 1}, {"a": 1, "b": 1}]
    assert rejected == [records[1]]
    for owner, filtered in [(flow, 1), (xs, 2), (ys, 1)]:
        assert (owner.stats.rejected, owner.stats.filtered) == (1, filtered)
        assert_accounted(owner.stats, 4)


async def test_a_record_may_be_late_for_one_view_only():
    late = []
    flow = stc.Flow([("a", 1, 15), ("a", 2, 5)], timestamp=2, max_delay=0)
    short = flow.combine("short", stc.Sum(), window=stc.Tumbling(10), on_late=late.append)
    long = flow.combine("long", stc.Sum(), window=stc.Tumbling(100))
    assert await finals(flow, short, long) == [{"a": 1}, {"a": 3}]
    assert (late, short.stats.late, long.stats.late, flow.stats.late) == ([("a", 2, 5)], 1, 0, 0)


async def test_a_roll_up_follows_the_clock_and_is_saved_with_its_parent(tmp_path):
    clock, closed = ManualClock(), []
    for value in (1, 2, 4):
        flow = stc.Flow(inlet := stc.Inlet(), clock=clock, checkpoint=tmp_path)
        minutes = flow.combine("minutes", stc.Sum(), window=stc.Tumbling("1m"))
        hours = minutes.combine("hours", stc.Max(), window=stc.Tumbling("1h"), sink=closed.extend)
        async with flow:
            await send_all(inlet, [("a", value)] * 2)
            await clock.advance("20m")
    assert rows(closed) == [("a", 0, 3600, 8)]
    assert (hours.stats.records_in, minutes.stats.records_in) == (3, 6)


async def test_the_slowest_view_slows_the_source():
    source = Endless(lambda number: (number % 3, 1, number))
    flow = stc.Flow(source, timestamp=2, max_delay=0, batch_size=50)
    flow.combine("quick", stc.Sum(), window=stc.Tumbling(1), sink=lambda results: None)
    slow = flow.combine("slow", stc.Sum(), window=stc.Tumbling(1))
    with pytest.raises(KeyError):
        async with flow:
            await until_stalled(lambda: source.produced)
            stalled_at = source.produced
            async for _ in slow:
                if source.produced > stalled_at:
                    raise KeyError
    assert source.closed


async def test_a_failing_sink_ends_every_view():
    flow = stc.Flow(inlet := stc.Inlet(), clock=(clock := ManualClock()))
    flow.combine("failing", stc.Sum(), window=stc.Tumbling(1), sink=lambda results: 1 / 0)
    other = flow.combine("other", stc.Sum())
    async with flow:
        await inlet.send(("a", 1))
        await clock.advance(1)
        with pytest.raises(ZeroDivisionError):
            await anext(other)
    assert isinstance(flow.error, ZeroDivisionError)


async def test_leaving_drains_to_the_sinks_though_another_view_is_never_read():
    flow, stored = stc.Flow(inlet := stc.Inlet()), []
    flow.combine("stored", stc.Count(), key=(), sink=stored.extend)
    flow.combine("unread", stc.Sum())
    async with flow:
        await send_all(inlet, [(number, 1) for number in range(50_000)])
    assert by_key(stored) == {(): 50_000}


def orders(count):
    return [
        {"shop": f"s{n % 7}", "code": n % 5 * 100, "price": n % 13 / 4, "at": n // 50} for n in range(count)
    ]


def as_source(kind, records, path):
    if kind == "jsonl":
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
        return connectors.read_jsonl(path)
    table = need("pyarrow").Table.from_pylist(records)
    if kind == "arrow":
        return table
    getattr(need(f"pyarrow.{kind}"), "write_csv" if kind == "csv" else "write_table")(table, path)
    return getattr(connectors, f"read_{kind}")(path)


@pytest.mark.parametrize("placed", [{}, {"workers": 2, "executor": "process"}], ids=["inline", "processes"])
@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "arrow"])
async def test_bulk_input_gives_each_view_what_it_gives_a_stream(tmp_path, backend, kind, placed):
    records = orders(80_000 if backend == "cython" else 3000)
    views = {
        "as a key": (stc.Count(), {"key": "code"}),
        "as a number": (stc.Sum("code"), {"key": "shop"}),
        "filtered": (stc.Sum("price"), {"key": "shop", "where": stc.expr("code >= 300")}),
        "windowed": (stc.Max("price"), {"key": (), "window": stc.Tumbling(10_000)}),
    }
    source = as_source(kind, records, tmp_path / f"orders.{kind}")
    flow = stc.Flow(source, timestamp="at", **placed)
    made = [flow.combine(name, combiner, **options) for name, (combiner, options) in views.items()]

    for view, found, (combiner, options) in zip(made, await finals(flow, *made), views.values(), strict=True):
        async with stc.stream(source, combiner, timestamp="at", **options) as run:
            assert found == by_key([result async for result in run])
        assert (view.stats.combined, view.stats.filtered) == (run.stats.combined, run.stats.filtered)


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
async def test_a_row_that_one_view_cannot_use_reaches_none(tmp_path, backend, kind):
    records = orders(80_000 if backend == "cython" else 3000)
    source, rejected = as_source(kind, records, path := tmp_path / f"orders.{kind}"), []
    lines = path.read_text().splitlines(keepends=True)
    lines.insert(2500, "s1,1,free,1\n" if kind == "csv" else '{"shop": "s1", "price": "free"}\n')
    path.write_text("".join(lines))
    flow = stc.Flow(source, on_error=lambda record, error: rejected.append(str(error)))
    counts, prices = flow.combine("n", stc.Count(), key=()), flow.combine("p", stc.Sum("price"), key=())

    total = sum(record["price"] for record in records)
    assert await finals(flow, counts, prices) == [{(): len(records)}, {(): total}]
    assert ["2501" in message.replace(",", "") for message in rejected] == [True]


async def test_many_views():
    flow = stc.Flow([(number % 3, number) for number in range(300)])
    views = [
        flow.combine(str(n), stc.Count(), key=(), where=lambda pair, n=n: pair[1] >= n) for n in range(100)
    ]
    assert await finals(flow, *views) == [{(): 300 - n} for n in range(100)]


async def test_mistakes_are_refused_with_what_to_write():
    flow = stc.Flow([("a", 1)])
    with pytest.raises(stc.OptionError, match="add one first"):
        await flow.__aenter__()
    view = flow.combine("totals", stc.Sum())
    mistakes = {
        "another name": lambda: view.combine("totals", stc.Sum()),
        "needs a name first": lambda: flow.combine(stc.Sum()),
        r"write Flow\(source, checkpoint=": lambda: flow.combine("b", stc.Sum(), checkpoint="state"),
        r"write flow.combine\(name, combiner, window=": lambda: stc.Flow([], window=stc.Tumbling(1)),
        "did you mean key=": lambda: flow.combine("b", stc.Sum(), keys="k"),
        r"write view.combine": lambda: stc.stream(view, stc.Sum()),
    }
    for advice, mistake in mistakes.items():
        with pytest.raises(stc.OptionError, match=advice):
            mistake()
    async with flow:
        with pytest.raises(stc.RunStateError, match="before `async with`"):
            flow.combine("more", stc.Sum())
        assert by_key([result async for result in view]) == {"a": 1}

"""Live tables, in SQLite and PostgreSQL alike."""

import random
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.connectors import postgres_sink, sqlite_sink
from streamcombine.plan.plan import plan_of
from streamcombine.runtime.output.sink_host import SinkHost
from streamcombine.testing import ManualClock
from tests import oracle
from tests.connector_support import Rows, opened, query
from tests.servers import run_sql
from tests.support import send_all

pytestmark = pytest.mark.one_loop


class Crash(Exception):
    pass


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    place = tmp_path / "live.db" if is_sqlite else request.getfixturevalue("postgres")
    make, ask = (sqlite_sink, query) if is_sqlite else (postgres_sink, run_sql)
    return SimpleNamespace(sink=partial(make, place, upsert=True), ask=partial(ask, place))


def table(database, name="results"):
    return sorted(database.ask(f"SELECT * FROM {name}"), key=repr)


def seconds(moment):
    return datetime.fromisoformat(str(moment)).timestamp()


def live(database, clock, combiner=None, sink=None, **options):
    inlet, options = stc.Inlet(), {"emit_every": 1, "clock": clock, **options}
    return inlet, stc.stream(inlet, combiner or stc.Sum(), sink=database.sink(**sink or {}), **options)


async def test_a_running_total_is_one_row_that_ends_final(database, caplog):
    inlet, run = live(database, clock := ManualClock())
    async with run:
        assert table(database) == []
        for total in (2, 4):
            await send_all(inlet, [("a", 2), (None, 1)])
            await clock.advance(1)
            assert table(database) == [("a", total, False), (None, total // 2, False)]
    assert table(database) == [("a", 4, True), (None, 2, True)]
    assert not caplog.text


@pytest.mark.parametrize("placed", [{}, {"workers": 3}], ids=["one worker", "three"])
@pytest.mark.parametrize("window", [stc.Tumbling(7), stc.Sliding(6, 3), stc.Session(2)], ids=repr)
async def test_the_table_is_always_the_finals_and_the_open_windows(database, tmp_path, window, placed):
    chance, clock, events = random.Random(3), ManualClock(), oracle.disordered_events(200, keys=12)
    events = [((key[-1] if key > "key-2" else None, value % 2), value, at) for key, value, at in events]
    events = [{"k": key[0], "odd": key[1], "v": value, "at": at} for key, value, at in events]
    options = {"key": ("k", "odd"), "value": "v", "timestamp": "at", "window": window, "max_delay": 9}

    async def expected(count):
        finals, inlet = [], stc.Inlet()
        async with stc.stream(inlet, stc.Sum(), sink=finals.extend, **options) as run:
            await send_all(inlet, events[:count])
            await run.catch_up()
            results = [*finals, *await run.snapshot()]
        return {(*r.key, *map(seconds, r.window), r.value, r.final) for r in results}

    for start in range(0, len(events), 50):
        inlet, run = live(
            database, clock, checkpoint=tmp_path / "state", checkpoint_every="1d", **options, **placed
        )
        with suppress(Crash):
            async with run:
                for stop in (start + 25, start + 50):
                    await send_all(inlet, events[stop - 25 : stop])
                    await clock.advance(1)
                    found = [(*row[:2], *map(seconds, row[2:4]), *row[4:]) for row in table(database)]
                    assert (set(found), len(found)) == (await expected(stop), len(set(found)))
                await run.checkpoint()
                await send_all(inlet, chance.sample(events[stop:], min(len(events) - stop, 10)))  # to be lost
                await clock.advance(1)
                raise Crash


async def test_a_resume_keeps_the_totals_readable(database, tmp_path):
    for _ in range(2):
        inlet, run = live(database, clock := ManualClock(), checkpoint=tmp_path / "state")
        async with run:
            before = table(database)
            await inlet.send(("a", 1))
            await clock.advance(1)
    assert (before, table(database)) == ([("a", 1, False)], [("a", 2, False)])


async def test_a_count_window_leaves_the_latest_result(database):
    async with stc.stream(
        [("a", n) for n in range(7)], stc.Sum(), window=stc.CountWindow(2), sink=database.sink()
    ) as run:
        await run.wait()
    assert table(database) == [("a", 6, True)]


async def write(database, pairs, **options):
    async with stc.stream(pairs, stc.Sum(), sink=database.sink(**options)) as run:
        await run.wait()


async def test_earlier_output_and_the_rows_of_others(database, caplog):
    await write(database, [("a", 1), ("b", 1)])
    database.ask("INSERT INTO results VALUES ('theirs', 9, true)")
    with pytest.raises(stc.ConnectorError, match="already holds data"):
        await write(database, [], if_exists="error")
    await write(database, [("b", 2), ("c", 2)], if_exists="append")
    assert [row[:2] for row in table(database)] == [("a", 1), ("b", 2), ("c", 2), ("theirs", 9)]
    await write(database, [("d", 3)])
    assert [row[:2] for row in table(database)] == [("d", 3), ("theirs", 9)]
    async with live(database, ManualClock())[1]:
        assert (table(database), table(database, "results_1")) == ([("theirs", 9, True)], [("d", 3, True)])
    assert "moved to table 'results_1'" in caplog.text


async def test_a_job_whose_table_was_taken_over_stops(database):
    inlet, run = live(database, ManualClock())
    with pytest.raises(stc.ConnectorError, match="taken over by another job"):
        async with run:
            await write(database, [("theirs", 1)])
            await inlet.send(("a", 1))
    assert table(database) == [("theirs", 1, True)]


async def test_an_added_field_gets_a_column(database, tmp_path):
    for combiner in (stc.Multi(n=stc.Count()), stc.Multi(n=stc.Count(), mean=stc.Mean())):
        inlet, run = live(database, clock := ManualClock(), combiner, checkpoint=tmp_path / "s", upgrade=True)
        async with run:
            await inlet.send(("a", 1.5))
            await clock.advance(1)
    assert database.ask("SELECT key, n, mean FROM results") == [("a", 2, 1.5)]


async def test_names_stay_text(database):
    name, records = 'a"; DROP TABLE b; --%s $1 ?', [{'k"%s': "x", "v": 1}]
    for _ in range(2):
        combiner, sink = stc.Multi(**{name: stc.Sum("v")}), database.sink(table=name)
        async with stc.stream(records, combiner, key='k"%s', sink=sink) as run:
            await run.wait()
    assert table(database, '"a""; DROP TABLE b; --%s $1 ?"') == [("x", 1, True)]


async def test_what_cannot_be_upserted_is_refused_at_the_start(database, tmp_path):
    database.ask("CREATE TABLE plain (key text, value bigint)")
    async with stc.stream(
        stc.Inlet(), stc.Sum(), sink=database.sink("t", upsert=False), checkpoint=tmp_path / "s"
    ):
        pass
    refused = {
        "lacks the columns": stc.stream([], stc.Sum(), sink=database.sink("plain")),
        "a join gives several": stc.stream_join([], [], sink=database.sink()),
        "another name": stc.stream([], stc.Multi(final=stc.Sum()), sink=database.sink()),
        "since this job wrote": stc.stream(
            stc.Inlet(), stc.Sum(), sink=database.sink(), checkpoint=tmp_path / "s"
        ),
    }
    for reason, run in refused.items():
        with pytest.raises(stc.StreamCombineError, match=reason):
            await run.__aenter__()


async def test_a_suspend_brings_the_table_up_to_date(database, tmp_path):
    inlet, run = live(database, ManualClock(), checkpoint=tmp_path / "state")
    async with run:
        await send_all(inlet, [(key, 1) for key in range(5000)])
    assert database.ask("SELECT count(*), sum(value) FROM results WHERE NOT final") == [(5000, 5000)]


async def test_rows_that_the_key_does_not_tell_apart_are_left_alone(database, caplog):
    database.ask("CREATE TABLE results (key text, more text, value bigint, final boolean)")
    database.ask("INSERT INTO results VALUES ('a', 'x', 1, true), ('a', 'y', 2, true)")
    with pytest.raises(stc.ConnectorError, match="several rows with the same"):
        await write(database, [("a", 9)])
    assert [row[2] for row in table(database)] == [1, 2]
    assert "give it an index" in caplog.text


async def test_with_no_key_at_all_only_a_lone_row_is_the_sinks_own(database):
    async def write_total():
        with SinkHost(replace(plan_of([], stc.Sum(), {}).aggregations[0], key_names=())).opening():
            async with opened(database.sink(), columns=["value"]) as sink:
                await sink.write(Rows(value=[1]))

    for _ in range(2):
        await write_total()
    database.ask("INSERT INTO results VALUES (100, true)")
    with pytest.raises(stc.ConnectorError, match="several rows"):
        await write_total()
    assert table(database) == [(1, True), (100, True)]


async def test_sqlite_refuses_to_mix_inserts_and_upserts(tmp_path):
    async def write_with(upsert):
        await write(SimpleNamespace(sink=partial(sqlite_sink, tmp_path / "db")), [("a", 1)], upsert=upsert)

    for first in (True, False):
        await write_with(first)
        with pytest.raises(stc.ConnectorError, match=f"was written with upsert={first}"):
            await write_with(not first)
        query(tmp_path / "db", "DROP TABLE results")

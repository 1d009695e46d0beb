"""Resuming with other views, or other fields in a Multi."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import streamcombine as stc
from streamcombine import connectors
from tests.support import EVENT_TIME, ROOT, by_key, need, rows, send_all

pytestmark = pytest.mark.one_loop

TENS = stc.Tumbling(10)


async def run_views(directory, views, records, ends=False, **options):
    """`views` has each one's combiner and window. Gives the finals of each."""
    flow = stc.Flow(inlet := stc.Inlet(), checkpoint=directory, **EVENT_TIME, **options)
    closed = {name: [] for name in views}
    for name, (combiner, window) in views.items():
        flow.combine(name, combiner, window=window, sink=closed[name].extend)
    async with flow:
        await send_all(inlet, records)
        await (flow.drain() if ends else flow.catch_up())
    return closed


async def test_the_order_of_views_and_fields_is_free(tmp_path):
    first = {"a": (stc.Multi(n=stc.Count(), top=stc.Max()), TENS), "b": (stc.Sum(), TENS)}
    await run_views(tmp_path, first, [("k", 5, 1)])
    then = {"b": (stc.Sum(), TENS), "a": (stc.Multi(top=stc.Max(), n=stc.Count()), TENS)}
    closed = await run_views(tmp_path, then, [("k", 3, 2)], ends=True)
    assert (by_key(closed["a"]), by_key(closed["b"])) == ({"k": {"n": 2, "top": 5}}, {"k": 8})


async def test_without_upgrade_the_refusal_says_what_would_happen(tmp_path):
    old = {"kept": (stc.Multi(n=stc.Count(), low=stc.Min()), TENS), "old": (stc.Sum(), TENS)}
    await run_views(tmp_path, old, [("k", 5, 1)])
    new = {"kept": (stc.Multi(n=stc.Count(), top=stc.Max()), TENS), "new": (stc.Sum(), TENS)}
    with pytest.raises(stc.CheckpointError, match="upgrade=True") as refusal:
        await run_views(tmp_path, new, [])
    for effect in [
        "the field 'top' of the view 'kept' is None in the windows that are open",
        "the state of the field 'low' of the view 'kept' is dropped",
        "the view 'new' starts with the window from 1970-01-01 00:00:10",
        "the state of the view 'old' is dropped",
    ]:
        assert effect in str(refusal.value)
    assert by_key((await run_views(tmp_path, old, [], ends=True))["old"]) == {"k": 5}


@pytest.mark.parametrize("placed", [{}, {"workers": 2, "executor": "thread"}], ids=["inline", "threads"])
async def test_an_added_view_starts_at_the_next_whole_window(tmp_path, caplog, placed):
    views = {"tens": (stc.Sum(), TENS)}
    await run_views(tmp_path, views, [("k", 1, 12)])
    views |= {"twenties": (stc.Sum(), stc.Tumbling(20)), "sliding": (stc.Sum(), stc.Sliding(20, 10))}
    views["ever"] = stc.Sum(), None
    early = await run_views(tmp_path, views, [("k", 2, 15)], upgrade=True, **placed)
    closed = await run_views(tmp_path, views, [("k", 4, 25)], ends=True)

    assert not any(early.values())
    assert rows(closed["tens"]) == [("k", 10, 20, 3), ("k", 20, 30, 4)]
    assert rows(closed["twenties"]) == rows(closed["sliding"]) == [("k", 20, 40, 4)]
    assert by_key(closed["ever"]) == {"k": 6}
    assert caplog.text.count("upgrading the checkpoint") == 3


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (TENS, [(2, None), (1, 4)]),
        (stc.Sliding(20, 10), [(2, None), (3, None), (1, 4)]),
        (stc.Session(5), [(2, None), (1, 4)]),
        (None, [(3, 6)]),
    ],
    ids=repr,
)
async def test_an_added_field_is_none_in_the_windows_that_were_open(tmp_path, window, expected):
    await run_views(tmp_path, {"v": (stc.Multi(gone=stc.Distinct(), n=stc.Count()), window)}, [("k", 1, 12)])
    views = {"v": (stc.Multi(n=stc.Count(), total=stc.Sum()), window)}
    await run_views(tmp_path, views, [("k", 2, 15)], upgrade=True)
    closed = await run_views(tmp_path, views, [("k", 4, 25)], ends=True)
    assert [result.value for result in closed["v"]] == [{"n": n, "total": total} for n, total in expected]


@pytest.mark.parametrize("changed", [(stc.Max(), TENS), (stc.Sum(), stc.Tumbling(20))])
async def test_a_changed_view_needs_a_new_name(tmp_path, changed):
    await run_views(tmp_path, {"v": (stc.Sum(), TENS)}, [("k", 1, 1)])
    with pytest.raises(stc.CheckpointError, match="give it a new name"):
        await run_views(tmp_path, {"v": changed}, [], upgrade=True)


async def test_a_stream_becomes_a_flow(tmp_path):
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), window=TENS, checkpoint=tmp_path, **EVENT_TIME):
        await inlet.send(("k", 1, 1))
    views = {"new": (stc.Max(), TENS), "same": (stc.Sum(), TENS)}
    closed = await run_views(tmp_path, views, [("k", 2, 2)], ends=True, upgrade=True)
    assert (by_key(closed["same"]), closed["new"]) == ({"k": 3}, [])


async def test_dropping_the_held_ids_needs_consent(tmp_path):
    views = {"v": (stc.Count(), None)}
    await run_views(tmp_path, views, [("k", 1, 1)], dedupe=stc.Dedupe(1, within=60))
    with pytest.raises(stc.CheckpointError, match="the ids that it holds are dropped"):
        await run_views(tmp_path, views, [])
    assert by_key((await run_views(tmp_path, views, [("k", 1, 1)], True, upgrade=True))["v"]) == {"k": 2}


def stored_rows(kind, path):
    if kind == "parquet":
        return need("pyarrow.parquet").read_table(path).to_pylist()
    if kind == "sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.row_factory = sqlite3.Row
            return [*map(dict, database.execute("SELECT * FROM results"))]
    texts = [each.read_text().splitlines() for each in sorted(path.parent.glob("out*"))]
    return [
        row for lines in texts for row in (csv.DictReader(lines) if kind == "csv" else map(json.loads, lines))
    ]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "sqlite", "parquet"])
async def test_a_sink_keeps_its_rows_when_a_field_is_added(tmp_path, kind):
    if kind == "parquet":
        need("pyarrow")
    old, new = stc.Multi(n=stc.Count()), stc.Multi(total=stc.Sum(), n=stc.Count())
    for combiner, times in [(old, [1, 11]), (new, [12, 21]), (new, [31])]:
        sink, inlet = getattr(connectors, f"{kind}_sink")(tmp_path / "out"), stc.Inlet()
        options = {"window": TENS, "checkpoint": tmp_path / "state", "upgrade": True, **EVENT_TIME}
        async with stc.stream(inlet, combiner, sink=sink, **options) as run:
            await send_all(inlet, [("k", 7, at) for at in times])
            await (run.drain() if times == [31] else run.catch_up())
    found = sorted(stored_rows(kind, tmp_path / "out"), key=lambda row: row["window_start"])
    assert [(int(row["n"]), int(row.get("total") or 0)) for row in found] == [(1, 0), (2, 0), (1, 7), (1, 7)]


async def test_a_checkpoint_of_format_2_without_ids_or_counts_by_view_opens(tmp_path):
    """It holds ("k", 1, 12), a late record and a filtered one, under a Multi of `n` alone."""
    shutil.copy(ROOT / "tests/fixtures/format-2-early.stc", tmp_path / "checkpoint-000000000002.stc")
    inlet, combiner = stc.Inlet(), stc.Multi(n=stc.Count(), total=stc.Sum())
    async with stc.stream(
        inlet, combiner, window=TENS, checkpoint=tmp_path, upgrade=True, **EVENT_TIME
    ) as run:
        await send_all(inlet, [("k", 2, 13), ("k", 4, 21)])
        inlet.close()
        assert [result.value async for result in run] == [{"n": 2, "total": None}, {"n": 1, "total": 4}]
    assert (run.stats.records_in, run.stats.late, run.stats.filtered) == (5, 1, 1)

"""The states of translated functions and of derived combiners go to disk and to other processes."""

import shutil

import pytest

import streamcombine as stc
import streamcombine.core
from tests.conftest import BACKEND_MODULES
from tests.derived_support import every_combiner, made_records, plainly_by_key
from tests.fixtures.format_1_jobs import AFTER, three_functions
from tests.fixtures.format_1_jobs import RECORDS as FORMAT_1_RECORDS
from tests.support import ROOT, by_key, need, run_to_end, send_all

pytestmark = pytest.mark.one_loop

RECORDS = made_records()


async def sitting(records, combiner, directory, ends=True, **options):
    async with stc.stream(inlet := stc.Inlet(), combiner, key="key", checkpoint=directory, **options) as run:
        await send_all(inlet, records)
        if ends:
            inlet.close()
            return by_key([result async for result in run]), run.explain()


async def test_spilling():
    results, stats = await run_to_end(RECORDS, every_combiner(), key="key", memory_limit=1, batch_size=40)
    assert stats.spilled_bytes
    assert by_key(results) == plainly_by_key(RECORDS)


@pytest.mark.once
@pytest.mark.parametrize("map_side_combine", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_processes(map_side_combine):
    options = {"workers": 2, "executor": "process", "batch_size": 20, "map_side_combine": map_side_combine}
    found = await stc.combine_by_key(RECORDS, every_combiner(), key="key", **options)
    assert found == plainly_by_key(RECORDS)


@pytest.mark.parametrize("reader", BACKEND_MODULES)
@pytest.mark.parametrize("compiles", [(True, True), (True, False), (False, True)], ids=str)
async def test_resuming(tmp_path, monkeypatch, reader, compiles):
    await sitting(RECORDS[:90], every_combiner(), tmp_path, ends=False, compile=compiles[0])
    monkeypatch.setattr(streamcombine.core, "backend", need(BACKEND_MODULES[reader]))
    found, _ = await sitting(RECORDS[90:], every_combiner(), tmp_path, compile=compiles[1])
    assert found == plainly_by_key(RECORDS)


@pytest.mark.parametrize("reader", BACKEND_MODULES)
async def test_states_keep_their_types_past_64_bits(tmp_path, monkeypatch, reader):
    values = {"int": 3, "float": -0.0, "bool": True, "overflows": 2**62, "huge": 2**70, "text": "a"}
    records = [{"key": key, "v": value} for key, value in values.items()]
    await sitting(records, three_functions(), tmp_path, ends=False, value="v")
    monkeypatch.setattr(streamcombine.core, "backend", need(BACKEND_MODULES[reader]))
    found, _ = await sitting(records, three_functions(), tmp_path, value="v")
    assert {key: repr(state) for key, state in found.items()} == {
        key: repr((value + value, 2)) for key, value in values.items()
    }


@pytest.mark.parametrize("writer", BACKEND_MODULES)
async def test_format_1_resumes_compiled(tmp_path, backend, writer):
    stored = ROOT / f"tests/fixtures/format-1/jobs/functions-{writer}.stc"
    shutil.copy(stored, tmp_path / "checkpoint-000000000001.stc")
    found, explained = await sitting(AFTER, three_functions(), tmp_path, value="small")
    assert found == {record["key"]: (10, 4) for record in FORMAT_1_RECORDS}
    assert ("Python" in explained) == (backend == "python")


@pytest.mark.once
@pytest.mark.parametrize(
    "job",
    [
        lambda text: (stc.Count(), {"where": stc.expr(text)}),
        lambda text: (stc.Sum(), {"value": stc.expr(text)}),
        lambda text: (stc.Sum(stc.expr(text)), {}),
        lambda text: (stc.Count(stc.expr(text)), {}),
        lambda text: (stc.Count().where(stc.expr(text)), {}),
        lambda text: (stc.Collect("n").where(stc.expr(text)), {}),
        lambda text: (stc.Max("n", by=stc.expr(text)), {}),
        lambda text: (stc.Reduce(max).on(stc.expr(text)), {}),
    ],
)
async def test_the_text_of_an_expression_is_part_of_the_job(tmp_path, job):
    for _ in range(2):
        combiner, options = job("n + 1")
        await sitting(RECORDS[:3], combiner, tmp_path, ends=False, **options)
    combiner, options = job("n + 2")
    with pytest.raises(stc.CheckpointError, match=r"(?s)expr\('n \+ 1'\).*expr\('n \+ 2'\)") as refusal:
        await sitting([], combiner, tmp_path, **options)
    assert "\\" not in str(refusal.value)

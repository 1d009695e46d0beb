"""A flow's checkpoint, journal, ids, live table and Parquet folders, as version 0.2.0 stored them."""

import shutil

import pytest

from tests.connector_support import query
from tests.fixtures import format_2_job
from tests.support import ROOT, need


@pytest.mark.one_loop
async def test_a_crashed_flow_goes_on(tmp_path):
    parquet = need("pyarrow.parquet")
    shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path, dirs_exist_ok=True)
    inlet, flow = format_2_job.flow(tmp_path)
    async with flow:
        await inlet.send(("a", 1000, 70, 0))
        await flow.drain()
    assert sorted(parquet.read_table(tmp_path / "lake")["value"].to_pylist()) == [1 << n for n in range(8)]
    assert query(tmp_path / "live", "SELECT value FROM results ORDER BY 1") == [(3,), (12,), (48,), (192,)]
    assert flow.stats.duplicates == 1

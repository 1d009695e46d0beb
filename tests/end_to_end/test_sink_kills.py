"""Tables and Parquet folders end with just an unbroken run's rows, whatever is killed on the way."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests import sink_job
from tests.connector_support import query
from tests.servers import run_sql
from tests.support import eventually, need, run_python

pytestmark = [pytest.mark.once, pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs fork")]

KILLS = 200 // len(sink_job.KINDS)


async def unbroken(kind, count=sink_job.COUNT):
    return sorted((r.key, *r.window, r.value) for r in await sink_job.job(kind, count).collect())


def stored(directory, kind, url):
    if kind == "parquet":
        table = need("pyarrow.dataset").dataset(directory / "out", partitioning="hive").to_table()
        return sorted(zip(*(column.to_pylist() for column in table.columns[:4]), strict=True))
    statement = "SELECT * FROM results"
    rows = run_sql(url, statement) if "postgres" in kind else query(directory / "out", statement)
    assert all(row[4:] == (True,) * ("upsert" in kind) for row in rows)
    return sorted((row[0], *(datetime.fromisoformat(str(at)) for at in row[1:3]), row[3]) for row in rows)


@pytest.mark.parametrize("kind", ["postgres", "postgres upsert", "sqlite upsert"])
async def test_kills_of_a_job_that_writes_a_table(tmp_path, postgres, kind):
    run_python("-m", "tests.sink_job", tmp_path, kind, postgres, KILLS)
    assert stored(tmp_path, kind, postgres) == await unbroken(kind)


async def test_a_reader_of_parquet_folders_only_ever_gains_whole_rows_while_the_job_is_killed(tmp_path):
    (tmp_path / "out").mkdir()
    expected, seen, sizes = set(await unbroken("parquet")), set(), set()
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(run_python, "-m", "tests.sink_job", tmp_path, "parquet", "", KILLS)
        while not killing.done():
            rows = stored(tmp_path, "parquet", "")
            assert len(rows) == len(set(rows))
            assert seen <= (seen := set(rows)) <= expected
            sizes.add(len(rows))
        killing.result()
    assert stored(tmp_path, "parquet", "") == sorted(expected)
    assert len(sizes) > 5


@pytest.mark.parametrize("kind", ["postgres", "postgres upsert"])
async def test_the_server_crashes_in_mid_write(tmp_path, postgres_server, postgres, kind, caplog):
    started = asyncio.Event()
    running = asyncio.create_task(sink_job.run(tmp_path, kind, postgres, 40_000, 0.004, started.set))
    await started.wait()
    for outage in range(1, 4):
        before = len(stored_so_far := run_sql(postgres, "SELECT key FROM results"))
        await eventually(lambda before=before: len(run_sql(postgres, "SELECT key FROM results")) > before)
        await asyncio.to_thread(postgres_server.stop)
        try:
            await eventually(lambda outage=outage: caplog.text.count("trying again") >= outage)
        finally:
            await asyncio.to_thread(postgres_server.start)
    await running
    assert len(stored_so_far) < len(expected := await unbroken(kind, 40_000))
    assert stored(tmp_path, kind, postgres) == expected

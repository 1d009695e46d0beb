"""A file is read on from a checkpoint, and one that was replaced meanwhile is noticed."""

import asyncio
import gzip

import pytest

import streamcombine as stc
from streamcombine.errors import CheckpointError
from streamcombine.model.protocols import Needs
from tests.read_support import (
    FIELDS,
    READERS,
    append,
    as_text,
    sample_rows,
    saved,
    shrink,
    sums_of,
    total,
    write,
)
from tests.support import PATIENCE_SECONDS

pytestmark = [pytest.mark.one_loop, pytest.mark.parametrize("kind", READERS)]

ROWS = sample_rows(3000)


@pytest.fixture
def path(tmp_path, monkeypatch):
    shrink(monkeypatch, chunk=1024, split=8192)
    return tmp_path / "in"


async def suspend_midway(source, directory):
    async with stc.stream(source, stc.Sum(), **FIELDS, checkpoint=directory, batch_size=7) as run:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while run.stats.records_in < 100:
                await asyncio.sleep(0)
        await run.suspend()
    assert run.stats.records_in < len(ROWS)


def stored_forms(kind, rows):
    """The content of a file, and the options that read it."""
    text = as_text(kind, rows)
    yield text, {}
    yield gzip.compress(text.encode()), {}
    if kind == "csv":
        yield ("Title\n\n" + text).encode("utf-16"), {"encoding": "utf-16"}


@pytest.mark.once
async def test_reading_goes_on_from_every_position(path, kind):
    rows = ROWS[:400]
    forms = [(write(kind, path, rows).read_bytes(), {})] if kind == "parquet" else stored_forms(kind, rows)
    for content, options in forms:
        source = READERS[kind](saved(path, content), **options)
        [split] = await source.splits(Needs(keys=("k",), numbers=("v", "at")))
        done = 0
        for batch in split.read(None):
            done += len(batch.records)
            assert [row for later in split.read(batch.position) for row in later.records] == rows[done:]
        assert done == len(rows)


async def test_a_suspended_run_ends_with_the_undisturbed_result(path, kind):
    read, directory = READERS[kind], path.parent / "saved"
    await suspend_midway(read(write(kind, path, ROWS)), directory)
    for _ in range(2):
        assert await total(read(path), checkpoint=directory) == sums_of(ROWS)


@pytest.mark.once
@pytest.mark.slow
async def test_worker_processes_can_take_over(path, kind):
    read, directory = READERS[kind], path.parent / "saved"
    await suspend_midway(read(write(kind, path, ROWS)), directory)
    assert await total(read(path), checkpoint=directory, workers=2, executor="process") == sums_of(ROWS)


async def test_rows_may_be_appended_to_text_but_not_to_parquet(path, kind):
    read, directory = READERS[kind], path.parent / "saved"
    await suspend_midway(read(write(kind, path, ROWS)), directory)
    if kind == "parquet":
        with pytest.raises(CheckpointError, match="replaced"):
            await total(read(write(kind, path, ROWS * 2)), checkpoint=directory)
    else:
        append(path, as_text(kind, ROWS, header=False))
        assert await total(read(path), checkpoint=directory) == sums_of(ROWS * 2)


@pytest.mark.parametrize("others", [ROWS[::-1], ROWS[:10]], ids=["same size", "shorter"])
async def test_a_replaced_file_is_noticed_and_the_checkpoint_survives(path, kind, others):
    read, directory = READERS[kind], path.parent / "saved"
    await suspend_midway(read(write(kind, path, ROWS)), directory)
    with pytest.raises(CheckpointError, match="replaced"):
        await total(read(write(kind, path, others)), checkpoint=directory)
    assert await total(read(write(kind, path, ROWS)), checkpoint=directory) == sums_of(ROWS)


async def test_a_finished_job_notices_a_replaced_file_too(path, kind):
    read, directory = READERS[kind], path.parent / "saved"
    await total(read(write(kind, path, ROWS[:10])), checkpoint=directory)
    with pytest.raises(CheckpointError, match="replaced"):
        await total(read(write(kind, path, ROWS[10:30])), checkpoint=directory)

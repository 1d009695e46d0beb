"""What the readers share: paths, gzip, pipes, and splits among workers."""

import asyncio
import gzip
import os
import sys
import threading

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv
from streamcombine.errors import ConnectorError, OptionError, RecordError
from streamcombine.model.protocols import Needs
from tests.read_support import (
    FIELDS,
    READERS,
    as_text,
    sample_rows,
    saved,
    shrink,
    sums_of,
    total,
    total_and_errors,
    write,
)
from tests.support import PATIENCE_SECONDS, eventually, run_code

pytestmark = pytest.mark.one_loop

ROWS = sample_rows()
every_kind = pytest.mark.parametrize("kind", READERS)
text_kinds = pytest.mark.parametrize("kind", ["csv", "jsonl"])
polled_pipes = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot poll a pipe")


@pytest.fixture
def stdin_writer(monkeypatch):
    read_end, write_end = os.pipe()
    with open(read_end) as stdin, open(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@every_kind
async def test_globs_are_read_in_order_and_each_file_once(tmp_path, kind):
    (tmp_path / "deep").mkdir()
    files = [
        write(kind, tmp_path / name, [{"k": "a", "v": name}]) for name in ["b.x", "a.x", "deep/c.x", "d[1].y"]
    ]
    source = READERS[kind]([tmp_path / "**" / "*.x", files[0], files[3]])
    assert await stc.group_by_key(source, **FIELDS) == {"a": ["a.x", "b.x", "deep/c.x", "d[1].y"]}
    size = sum(file.stat().st_size for file in files)
    assert source.progress() == (size, size)


async def test_each_csv_file_has_its_own_header_and_delimiter(tmp_path):
    files = [saved(tmp_path / "a.csv", "k,v\na,1\n"), saved(tmp_path / "b.csv", "V;K\n0,5;a\n")]
    assert await total(read_csv(files)) == {"a": 1.5}


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "message"),
    [("no.csv", "there is no file"), ("*.csv", "no file matches"), ("", "there is no file in")],
)
async def test_a_path_that_names_no_file_is_refused(tmp_path, name, message):
    with pytest.raises(ConnectorError, match=message):
        await total(read_csv(tmp_path / name))


@pytest.mark.once
@pytest.mark.parametrize("paths", [[], None, 3, b"in.csv"])
def test_what_is_not_a_path_is_refused(paths):
    with pytest.raises(OptionError, match="expected a path"):
        read_csv(paths)


@text_kinds
async def test_a_parquet_file_is_not_taken_for_text(tmp_path, kind):
    with pytest.raises(ConnectorError, match="is a Parquet file"):
        await total(READERS[kind](write("parquet", tmp_path / "in", ROWS)))


@text_kinds
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
async def test_standard_input(kind, pack, stdin_writer):
    stdin_writer.write(pack((as_text(kind, ROWS[:50]) + "broken").encode()))
    stdin_writer.close()
    source = READERS[kind]("-")
    sums, [error] = await total_and_errors(source)
    assert sums == sums_of(ROWS[:50])
    assert str(error).startswith("standard input, line")
    assert source.progress()[1] is None


@text_kinds
@polled_pipes
async def test_a_slow_pipe_gives_results_while_it_is_open(kind, stdin_writer):
    options = {"timestamp": "at", "window": stc.Tumbling(10), "max_delay": 0}
    async with (
        stc.stream(READERS[kind]("-"), stc.Sum(), **FIELDS, **options) as run,
        asyncio.timeout(PATIENCE_SECONDS),
    ):
        stdin_writer.write(as_text(kind, [{"k": "a", "v": 1, "at": 1}]).encode())
        for step in (2, 3):
            stdin_writer.write(as_text(kind, [{"k": "a", "v": step, "at": 10 * step}], header=False).encode())
            assert (await anext(run)).value == step - 1


@polled_pipes
async def test_a_named_pipe_without_a_writer_can_be_left(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threads = set(threading.enumerate())
    async with stc.stream(read_csv(tmp_path / "pipe"), stc.Sum(), **FIELDS) as run:
        assert await run.snapshot() == []
    await eventually(lambda: not any("streamcombine" in t.name for t in set(threading.enumerate()) - threads))


@every_kind
async def test_splits_hold_every_record_once_in_order(tmp_path, kind, monkeypatch):
    shrink(monkeypatch)
    source = READERS[kind](write(kind, tmp_path / "in", ROWS))
    splits = await source.splits(Needs(keys=("k",), numbers=("v", "at"), divisible=True))
    assert len(splits) > 2
    assert [row for split in splits for batch in split.read(None) for row in batch.records] == ROWS


@pytest.mark.parametrize("executor", ["inline", "thread", "process"])
async def test_workers_share_the_files(tmp_path, executor, monkeypatch):
    shrink(monkeypatch)
    sources = [read(write(kind, tmp_path / kind, ROWS)) for kind, read in READERS.items()]
    assert await total(stc.merge(*sources), workers=2, executor=executor) == sums_of(ROWS * 3)
    for done, size in (source.progress() for source in sources):
        assert done == pytest.approx(size, abs=len(ROWS) // 50)  # each part of a Parquet file is rounded


@pytest.mark.once
@pytest.mark.slow
async def test_a_worker_process_names_the_line_of_a_bad_row(tmp_path, monkeypatch):
    shrink(monkeypatch)
    sources, places = [], []
    for kind in ("csv", "jsonl"):
        text = as_text(kind, [*ROWS, {"k": "a", "v": "ten", "at": 0}])
        sources.append(READERS[kind](saved(tmp_path / kind, text)))
        places.append(f"{tmp_path / kind}, line {len(text.splitlines())},")
    sums, errors = await total_and_errors(stc.merge(*sources), workers=2, executor="process")
    assert sums == sums_of(ROWS * 2)
    assert [
        text[: len(place)] for text, place in zip(sorted(map(str, errors)), places, strict=True)
    ] == places
    with pytest.raises(RecordError, match="csv, line"):
        await total(sources[0], workers=2, executor="process")


@every_kind
async def test_each_file_has_its_own_watermark(tmp_path, kind):
    files = [
        write(kind, tmp_path / str(at), [{"k": "a", "v": 1, "at": at}, {"k": "a", "v": 1, "at": 0}])
        for at in (100, 1)
    ]
    late = []
    options = {"timestamp": "at", "window": stc.Tumbling(10), "max_delay": 0, "on_late": late.append}
    async with stc.stream(READERS[kind](files), stc.Sum(), **FIELDS, **options) as run:
        assert [(result.window.start.timestamp(), result.value) async for result in run] == [(0, 2), (100, 1)]
    assert list(map(dict, late)) == [{"k": "a", "v": 1, "at": 0}]


@pytest.mark.once
def test_importing_the_connectors_loads_no_extra():
    code = "import sys, streamcombine.connectors; print({'pyarrow', 'msgspec', 'numpy'} & set(sys.modules))"
    assert run_code(code) == "set()"

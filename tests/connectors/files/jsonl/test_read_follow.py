"""A followed log gives each line once, through rotation, truncation and restarts."""

import asyncio
import ctypes
import gzip
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.connectors.files import blocks, chunks, follow
from streamcombine.errors import CheckpointError, ConnectorError, OptionError
from streamcombine.model.protocols import Needs
from tests.read_support import FIELDS, append, as_text, saved
from tests.support import PATIENCE_SECONDS

pytestmark = pytest.mark.one_loop


def lines(*values):
    return as_text("jsonl", [{"k": "a", "v": value} for value in values])


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "POLL_SECONDS", 0.001)
    return saved(tmp_path / "app.log", lines(1, 2))


def rotated(log, number=1):
    return log.with_name(f"{log.name}.{number}")


def rotate(log, text):
    for number in (2, 1):
        if rotated(log, number).exists():
            rotated(log, number).rename(rotated(log, number + 1))
    log.rename(rotated(log))
    saved(log, text)


def copy_and_truncate(log, text):
    shutil.copy(log, rotated(log))
    saved(log, text)


@pytest.fixture
async def poll(log):
    """Gives the values that have come since the last call. Nothing is read between calls."""
    [split] = await read_jsonl(log, follow=True).splits(Needs())
    batches = split.read(None)
    yield lambda: [record["v"] for _ in range(30) for record in next(batches).records]
    batches.close()


def following(log, **options):
    return stc.stream(read_jsonl(log, follow=True), stc.Collect(), **FIELDS, **options)


async def collected(run, count):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (results := await run.snapshot()) or len(results[0].value) < count:
            await asyncio.sleep(0.001)
    return results[0].value


@pytest.mark.once
class TestPolling:
    async def test_a_half_written_line_waits_for_its_end(self, log, poll):
        append(log, lines(30)[:-3])
        assert poll() == [1, 2]
        append(log, lines(30)[-3:])
        assert poll() == [30]

    async def test_the_old_file_is_read_until_the_new_one_is_written_to(self, log, poll):
        assert poll() == [1, 2]
        rotate(log, "")
        assert poll() == []
        append(rotated(log), lines(3) + lines(4).rstrip())
        append(log, lines(5))
        assert poll() == [3, 4, 5]

    async def test_the_log_may_be_missing_for_a_while(self, log, poll):
        assert poll() == [1, 2]
        append(log, lines(3))
        log.unlink()
        assert poll() == [3]
        saved(log, lines(4))
        assert poll() == [4]

    async def test_no_file_is_skipped_in_several_rotations(self, log, poll):
        assert poll() == [1, 2]
        for value in (3, 4, 5):
            rotate(log, lines(value))
        assert poll() == [3, 4, 5]

    async def test_unread_lines_are_found_in_the_copy_of_a_truncated_log(self, log, poll):
        assert poll() == [1, 2]
        append(log, lines(3))
        copy_and_truncate(log, lines(4, 5, 6, 7))
        assert poll() == [3, 4, 5, 6, 7]

    @pytest.mark.parametrize("values", [[3], [3, 4], [3, 4, 5]])
    async def test_truncation_is_noticed_whatever_the_new_size(self, log, poll, values, caplog):
        append(log, '{"k": "half')
        assert poll() == [1, 2]
        saved(log, lines(*values))
        assert poll() == values
        assert "truncated" in caplog.text

    async def test_a_writer_that_keeps_its_offset_leaves_a_hole(self, log, poll, monkeypatch):
        monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 300_000)
        assert poll() == [1, 2]
        for value, offset in [(3, 100), (4, 1_000_000)]:
            copy_and_truncate(log, "")
            with log.open("r+b") as file:
                file.seek(offset)
                file.write(lines(value).encode())
            assert poll() == [value]


@pytest.mark.once
@pytest.mark.skipif(sys.platform == "win32", reason="the other tests use the real thing there")
class TestOnFakeWindows:
    @pytest.fixture(autouse=True)
    def share_modes(self, monkeypatch):
        modes = []

        def create_file(path, access, share_mode, security, disposition, attributes, template):
            modes.append(share_mode)
            return os.open(path, os.O_RDONLY) if os.path.exists(path) else ctypes.c_void_p(-1).value

        windows = {
            "WinDLL": lambda *_, **__: SimpleNamespace(CreateFileW=create_file),
            "get_last_error": lambda: 2,
            "WinError": lambda code: OSError(code, "The system cannot find the file specified"),
        }
        for name, fake in windows.items():
            monkeypatch.setattr(ctypes, name, fake, raising=False)
        monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(open_osfhandle=lambda handle, _: handle))
        monkeypatch.setattr(follow, "sys", SimpleNamespace(platform="win32"))
        return modes

    async def test_every_file_is_opened_so_that_it_can_be_renamed(self, log, poll, share_modes):
        assert poll() == [1, 2]
        rotate(log, lines(3))
        assert poll() == [3]
        read, write, delete = 1, 2, 4
        assert share_modes == [read | write | delete] * 2

    async def test_a_file_that_cannot_be_opened_is_named(self, log, poll):
        log.unlink()
        with pytest.raises(ConnectorError, match=r"app\.log: The system cannot find"):
            poll()


@pytest.mark.parametrize("executor", ["inline", "thread", "process"])
async def test_a_run_follows_a_log(log, executor):
    async with following(log, executor=executor) as run:
        assert await collected(run, 2) == [1, 2]
        append(log, lines(3))
        rotate(log, lines(4))
        assert await collected(run, 4) == [1, 2, 3, 4]


@pytest.mark.parametrize("change", [append, rotate, copy_and_truncate])
async def test_a_restart_reads_what_came_meanwhile_once(log, change):
    directory = log.parent / "saved"
    append(log, lines(3)[:5])
    async with following(log, checkpoint=directory) as run:
        await collected(run, 2)
        await run.suspend()
    append(log, lines(3)[5:])
    change(log, lines(4))
    for _ in range(2):
        async with following(log, checkpoint=directory) as run:
            assert await collected(run, 4) == [1, 2, 3, 4]


async def test_a_log_replaced_since_the_checkpoint_is_noticed(log):
    directory = log.parent / "saved"
    async with following(log, checkpoint=directory) as run:
        await collected(run, 2)
    saved(log, lines(3, 4, 5))
    with pytest.raises(CheckpointError, match=r"app\.log was replaced"):
        async with following(log, checkpoint=directory) as run:
            await anext(run)


async def test_a_compressed_log_is_refused(log):
    saved(log, gzip.compress(log.read_bytes()))
    with pytest.raises(ConnectorError, match="compressed"):
        async with following(log) as run:
            await anext(run)


@pytest.mark.once
async def test_windows_over_a_followed_log_need_max_delay(log):
    with pytest.raises(OptionError, match="max_delay"):
        async with following(log, timestamp="v", window=stc.Tumbling(1)):
            pass

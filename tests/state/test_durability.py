"""The lock of a checkpoint directory, and syncing on systems that differ from this one, which are faked."""

import errno
import os
import signal
import sqlite3
import stat
import subprocess
import sys

import pytest

import streamcombine as stc
from streamcombine.state.checkpoint_store import CheckpointStore
from tests import crash_job
from tests.support import need, python_environment

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.once

FORKING_HOST = """
import os, sys
from streamcombine.state.checkpoint_store import CheckpointStore

store = CheckpointStore(sys.argv[1])
store.open()
if os.fork() == 0:
    store.close()
    os._exit(0)
os.wait()
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""


def take(directory):
    store = CheckpointStore(directory)
    try:
        store.open()
    finally:
        store.close()


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


def test_the_lock_ends_with_its_process_and_not_with_a_child(tmp_path):
    command = [sys.executable, "-c", FORKING_HOST, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=python_environment(), **pipes) as host:
        assert host.stdout.readline()
        with pytest.raises(stc.CheckpointError, match="in use by another run"):
            take(tmp_path)
        host.kill()
        assert host.wait() == -signal.SIGKILL
        take(tmp_path)  # the second child lives until its input is closed


def test_the_lock_is_the_flock_that_earlier_versions_take(tmp_path):
    store = CheckpointStore(tmp_path)
    store.open()
    with (tmp_path / "lock").open("ab") as file:
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        store.close()
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(stc.CheckpointError, match="in use by another run"):
            take(tmp_path)


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    with pytest.raises(stc.CheckpointError, match="file system gives no file locks"):
        take(tmp_path)


@pytest.fixture(params=["csv", "parquet"])
def run_job(request, tmp_path):
    if request.param == "parquet":
        need("pyarrow")

    async def run_job():
        async with crash_job.job(tmp_path, request.param, 100) as run:
            await run.wait()
        assert crash_job.written(tmp_path, request.param) == crash_job.expected(100)

    return run_job


async def test_a_parent_directory_that_cannot_be_read(run_job, tmp_path, monkeypatch):
    real = os.open

    def open_but_not_the_parent(path, *arguments, **options):
        return failing(errno.EACCES)() if path == tmp_path else real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_but_not_the_parent)
    await run_job()


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EIO])
async def test_a_directory_that_cannot_be_synced(run_job, code, monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(code)()

    monkeypatch.delattr(fcntl, "F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", sync_files_only)
    if code == errno.EINVAL:
        return await run_job()
    with pytest.raises(stc.CheckpointError, match=os.strerror(code)):
        await run_job()


@pytest.mark.parametrize("is_offered", [True, False])
async def test_macos_gets_a_full_sync_where_it_offers_one(run_job, is_offered, monkeypatch):
    full, ordinary = [], []

    def control(descriptor, command):
        full.append(command)
        if not is_offered:
            failing(errno.ENOTSUP)()

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", ordinary.append)
    await run_job()
    assert set(full) == {51}
    assert len(ordinary) == (0 if is_offered else len(full))


async def test_sqlite_is_asked_for_full_syncs(tmp_path, monkeypatch):
    settings, connect = [], sqlite3.connect

    class Watched(sqlite3.Connection):
        def close(self):
            settings.extend(self.execute("PRAGMA fullfsync").fetchone())
            super().close()

    monkeypatch.setattr(sqlite3, "connect", lambda *a, **options: connect(*a, factory=Watched, **options))
    async with crash_job.job(tmp_path, "sqlite", 100) as run:
        await run.wait()
    assert settings == [1]

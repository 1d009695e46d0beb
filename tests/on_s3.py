"""Files in MinIO. connectors/files/test_s3.py runs this where only loopback can be reached."""

import gzip
import os
import socket
import subprocess
import time

import pytest
import s3fs

import streamcombine as stc
from streamcombine.connectors import parquet_sink, read_csv, read_jsonl, read_parquet
from streamcombine.connectors.files import watch
from streamcombine.errors import CheckpointError, ConnectorError
from tests.command import command, json_rows
from tests.read_support import FIELDS, READERS, as_text, sample_rows, shrink, sums_of, total, write
from tests.support import EVENT_TIME, PATIENCE_SECONDS, eventually, send_all

pytestmark = pytest.mark.once

PORT, SECRET = 9000, "not-a-real-secret"
OPTIONS = {"key": "tester", "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{PORT}"}
ROWS = sample_rows(6000)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    assert os.environ.get("STREAMCOMBINE_ON_LOOPBACK"), "MinIO reaches outward unless it cannot"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    settings = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    settings |= {"MINIO_ROOT_USER": OPTIONS["key"], "MINIO_ROOT_PASSWORD": SECRET}
    arguments = [
        "minio",
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{PORT}",
        tmp_path_factory.mktemp("s3"),
    ]
    with subprocess.Popen(arguments, env=os.environ | settings) as server:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not is_listening():
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            store = s3fs.S3FileSystem(**OPTIONS, skip_instance_cache=True)
            store.mkdir("lake")
            yield store
        finally:
            server.kill()


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("executor", ["inline", "process"])
async def test_a_prefix_with_hive_folders(store, tmp_path, kind, executor):
    data = write(kind, tmp_path / "in", ROWS).read_bytes()
    store.pipe({f"lake/{kind}/part=x/a": data, f"lake/{kind}/part=y/b.gz": gzip.compress(data)})
    store.pipe({f"lake/{kind}/_SUCCESS": b"done", f"lake/{kind}-other/a": b"other"})
    for url in (f"s3://lake/{kind}", f"s3://lake/{kind}/", f"s3://lake/{kind}/part=*/*"):
        source = READERS[kind](url, storage_options=OPTIONS)
        assert await stc.count_by_key(source, key="part", executor=executor) == {"x": 6000, "y": 6000}
    assert await total(source) == sums_of(ROWS * 2)


@pytest.mark.parametrize("kind", READERS)
async def test_a_resume_goes_on_within_a_file_unless_that_was_replaced(store, tmp_path, kind, monkeypatch):
    shrink(monkeypatch)
    store.pipe(f"lake/resume.{kind}", write(kind, tmp_path / "in", ROWS).read_bytes())
    source, seen = READERS[kind](f"s3://lake/resume.{kind}", storage_options=OPTIONS), []
    options = {"checkpoint": tmp_path / "state", "where": lambda record: not seen.append(record)}
    async with stc.stream(source, stc.Sum(), **FIELDS, **options):
        await eventually(lambda: seen)
    assert len(seen) < len(ROWS)
    assert await total(source, **options) == sums_of(ROWS)
    assert len(seen) == len(ROWS)
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "state").iterdir())
    store.pipe(f"lake/resume.{kind}", write(kind, tmp_path / "in", ROWS[::-1]).read_bytes())
    with pytest.raises(CheckpointError, match="replaced"):
        await total(source, **options)


async def test_a_watched_prefix(store, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "REMOTE_SECONDS", 0.05)
    for number, expected in enumerate([[], [1], [3], [6]]):
        if number:
            store.pipe(f"lake/landing/{number}", as_text("jsonl", [{"k": "a", "v": number}]).encode())
        if number > 1:
            store.rm(f"lake/landing/{number - 1}")
        source = read_jsonl("s3://lake/landing", watch=True, storage_options=OPTIONS)
        async with stc.stream(source, stc.Sum(), **FIELDS, checkpoint=tmp_path) as run:
            await run.catch_up()
            assert [result.value for result in await run.snapshot()] == expected


async def test_parquet_folders_are_written_resumed_and_moved_aside(store, tmp_path):
    async def total_after(state, records):
        sink = parquet_sink("s3://lake/out", partition_by="key", storage_options=OPTIONS)
        options = {"window": stc.Tumbling(10), "checkpoint": tmp_path / state, **EVENT_TIME}
        async with stc.stream(inlet := stc.Inlet(), stc.Sum(), sink=sink, **options) as run:
            await send_all(inlet, records)
            await run.catch_up()
        return await totals_in("out")

    async def totals_in(folder):
        source = read_parquet(f"s3://lake/{folder}", storage_options=OPTIONS)
        return await stc.combine_by_key(source, stc.Sum("value"), key="key")

    assert await total_after("state", [("a/b *", 1, 0), ("c", 2, 10)]) == {"a/b *": 1}
    assert await total_after("state", [("c", 4, 20)]) == {"a/b *": 1, "c": 2}
    assert await total_after("anew", [("d", 1, 0), ("d", 1, 10)]) == {"d": 1}
    assert await totals_in("out.1") == {"a/b *": 1, "c": 2}
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "state").iterdir())
    for url, secret in [("s3://lake/out", "wrong-secret"), ("s3://absent/out", SECRET)]:
        sink = parquet_sink(url, partition_by="key", storage_options=OPTIONS | {"secret": secret})
        with pytest.raises(ConnectorError, match=f"cannot write to {url}"):
            await stc.stream([], stc.Sum(), sink=sink).__aenter__()


async def test_failures_name_the_url_and_no_secret(store):
    store.pipe("lake/cut.csv.gz", gzip.compress(as_text("csv", ROWS).encode())[:-99])
    with pytest.raises(ConnectorError, match=r"s3://lake/cut\.csv\.gz is a damaged gzip"):
        await total(read_csv("s3://lake/cut.csv.gz", storage_options=OPTIONS))
    with pytest.raises(ConnectorError, match=r"there is no file s3://lake/absent"):
        await total(read_csv("s3://lake/absent", storage_options=OPTIONS))
    with pytest.raises(ConnectorError, match=r"cannot read s3://lake/cut\.csv\.gz: Permission") as caught:
        await total(read_csv("s3://lake/cut.csv.gz", storage_options=OPTIONS | {"secret": "wrong-secret"}))
    assert "wrong-secret" not in str(caught.value)


def test_the_command_takes_its_keys_from_the_environment_or_a_signed_url(store, monkeypatch):
    store.pipe("lake/few.csv", b"k\na\na\n")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", OPTIONS["key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", OPTIONS["endpoint_url"])
    for url in ("s3://lake/few.csv", store.url("lake/few.csv")):
        assert json_rows(command(f"run '{url}' --key k").stdout) == [{"k": "a", "count": 2}]
    said = command(f"run '{store.url('lake/absent.csv')}'", status=1).stderr
    assert "404" in said
    assert "Signature" not in said

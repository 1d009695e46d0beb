"""Compressed files and zips, whole and damaged."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv, read_jsonl
from streamcombine.connectors.files import archives
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES
from streamcombine.connectors.files.parquet.shared_file import SharedFile
from streamcombine.errors import ConnectorError
from tests.read_support import READERS, as_text, sample_rows, saved, shrink, sums_of, total, write

pytestmark = pytest.mark.one_loop

ROWS = sample_rows()
zstd = import_module(archives.ZSTD_MODULE)


def zipped(data, names=("rows",), method=zipfile.ZIP_DEFLATED):
    with io.BytesIO() as packed:
        with zipfile.ZipFile(packed, "w", method) as archive:
            for name in names:
                archive.writestr(name, data)
        return packed.getvalue()


def with_checksum(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


STREAMS = {"gz": gzip.compress, "zst": with_checksum, "bz2": bz2.compress, "xz": lzma.compress}
PACKERS = STREAMS | {"zip": zipped}


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("suffix", PACKERS)
async def test_the_content_says_how_a_file_is_packed(tmp_path, kind, suffix, monkeypatch):
    shrink(monkeypatch)
    source = READERS[kind](
        saved(tmp_path / "in", PACKERS[suffix](write(kind, tmp_path / "in", ROWS).read_bytes()))
    )
    assert await total(source) == sums_of(ROWS)
    done, size = source.progress()
    assert done == size


@pytest.mark.parametrize("suffix", STREAMS)
async def test_joined_streams_are_one_file_also_in_a_pipe(tmp_path, suffix, monkeypatch):
    shrink(monkeypatch, chunk=7)
    text = as_text("csv", ROWS[:50]).encode()
    packed = STREAMS[suffix](text[:101]) + STREAMS[suffix](b"") + STREAMS[suffix](text[101:])
    assert await total(read_csv(saved(tmp_path / "in", packed))) == sums_of(ROWS[:50])
    reading, writing = os.pipe()
    os.write(writing, packed)
    os.close(writing)
    with open(reading) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert await total(read_csv("-")) == sums_of(ROWS[:50])


@pytest.mark.once
@pytest.mark.parametrize("suffix", PACKERS)
async def test_a_truncated_or_damaged_archive_is_named(tmp_path, suffix):
    packed = PACKERS[suffix](as_text("jsonl", ROWS).encode())
    middle = len(packed) // 2
    flipped = packed[:middle] + bytes([packed[middle] ^ 0x55]) + packed[middle + 1 :]
    for damaged in (b"", packed[:1], packed[:3], packed[:12], packed[:middle], packed[:-1], flipped):
        with pytest.raises(ConnectorError, match=rf"in\.{suffix} is a damaged"):
            await total(read_jsonl(saved(tmp_path / f"in.{suffix}", damaged)), on_error=lambda *_: None)


@pytest.mark.once
@pytest.mark.parametrize("reader", [read_csv, read_jsonl])
@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2"])
async def test_a_small_archive_of_a_huge_line_is_refused_before_it_is_unpacked(tmp_path, reader, suffix):
    source = reader(saved(tmp_path / "in", STREAMS[suffix](b"x" * (MAX_RECORD_BYTES // 8)) * 5000))
    with pytest.raises(ConnectorError, match="limit of 16 MiB"):
        await stc.count_by_key(source, key=())


@pytest.mark.once
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped("k,v\n", ["a.csv", "b.csv"]), "a zip of 2 files"),
        (zipped("", []), "a zip of 0 files"),
        (zipped("", ["[Content_Types].xml", "xl/workbook.xml"]), "save it as CSV"),
        (zipped("k,v\n", method=zipfile.ZIP_BZIP2), "other than deflate"),
        (gzip.compress(b"a.csv".ljust(257, b"\0") + b"ustar\x0000".ljust(255, b"\0")), "a tar archive"),
    ],
    ids=["two", "none", "workbook", "bzip2", "tar"],
)
async def test_an_archive_of_anything_but_one_file_is_refused(tmp_path, content, message):
    with pytest.raises(ConnectorError, match=message):
        await total(read_csv(saved(tmp_path / "in", content)))


async def test_what_a_mac_adds_to_a_zip_is_no_file(tmp_path):
    packed = zipped("k,v\na,1\n", ["data/", "data/rows.csv", "__MACOSX/data/._rows.csv", "data/.DS_Store"])
    assert await total(read_csv(saved(tmp_path / "in.zip", packed))) == {"a": 1}


@pytest.mark.once
def test_a_thread_that_measures_a_shared_file_does_not_move_another():
    file = SharedFile(io.BytesIO(b"0123456789"))
    file.seek(2)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(file.seek, 0, os.SEEK_END).result() == 10
    assert (file.read(3), file.tell(), file.read()) == (b"234", 5, b"56789")

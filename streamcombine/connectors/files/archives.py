"""Unpacking compressed streams and zip files, a bounded piece at a time. An empty chunk means nothing yet."""

import re
import sys
import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

from streamcombine.connectors.files.chunks import from_file
from streamcombine.connectors.files.stored import label
from streamcombine.errors import ConnectorError

SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?|zip)\Z", re.IGNORECASE)
ZIP_SIGNATURE = b"PK\x03\x04"
SIGNATURE_BYTES = 10
ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class _GzipMember:
    """zlib, with the interface of the other decompressors. The gzip module would block on a slow pipe."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        stream = self._stream
        unpacked = stream.decompress(stream.unconsumed_tail + data, max_length)
        self.needs_input = len(unpacked) < max_length and not stream.unconsumed_tail
        self.eof, self.unused_data = stream.eof, stream.unused_data
        return unpacked


class _Compression(NamedTuple):
    name: str
    signature: bytes  # a regular expression
    decompressor: Callable[[], Any]


_COMPRESSIONS = (
    _Compression("gzip", rb"\x1f\x8b", _GzipMember),
    _Compression("bzip2", rb"BZh\d(1AY&SY|\x17rE8P)", lambda: import_module("bz2").BZ2Decompressor()),
    _Compression("xz", rb"\xfd7zXZ", lambda: import_module("lzma").LZMADecompressor()),
    _Compression(
        "zstd", rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18", lambda: import_module(ZSTD_MODULE).ZstdDecompressor()
    ),
)
_FIRST_BYTES = (b"\x1f\x8b", b"BZh91AY&SY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", ZIP_SIGNATURE)


def _compression_of(head: bytes) -> _Compression | None:
    return next((each for each in _COMPRESSIONS if re.match(each.signature, head)), None)


def _may_begin_archive(head: bytes) -> bool:
    head = re.sub(rb"\ABZh\d", b"BZh9", head[:SIGNATURE_BYTES])
    return any(first.startswith(head) for first in _FIRST_BYTES)


def _first_bytes(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(SIGNATURE_BYTES)


def _is_zip(file: BinaryIO) -> bool:
    return _first_bytes(file).startswith((ZIP_SIGNATURE, b"PK\x05\x06"))


def is_archive(file: BinaryIO) -> bool:
    return _compression_of(_first_bytes(file)) is not None or _is_zip(file)


def content(file: BinaryIO, path: str, stored_size: int, size: int) -> Iterator[bytes]:
    """What a file holds, in chunks of at most `size`."""
    if _is_zip(file):
        return _unzipped(file, path, size)
    return decompressed(from_file(file, 0, stored_size, size), path, size)


def decompressed(chunks: Iterator[bytes], path: str, size: int) -> Iterator[bytes]:
    """The stream as it is, or unpacked if it is compressed. Its content decides that, and not its name."""
    head = b""
    for chunk in chunks:
        head += chunk
        if _compression_of(head) or not _may_begin_archive(head):
            break
        yield b""
    else:
        if SUFFIX.search(path):
            raise ConnectorError(f"{label(path)} is a damaged archive: it is cut short")
    compression, chunks = _compression_of(head), chain([head], chunks)
    del head
    yield from chunks if compression is None else _unpacked(compression, chunks, path, size)


def _unpacked(compression: _Compression, chunks: Iterator[bytes], path: str, size: int) -> Iterator[bytes]:
    """The stream may be several, one after another."""
    damaged = f"{label(path)} is a damaged {compression.name} file"
    member = compression.decompressor()
    for chunk in chunks:
        if not chunk:
            yield b""
        while chunk or not (member.eof or member.needs_input):
            member = compression.decompressor() if member.eof else member
            try:
                unpacked = member.decompress(chunk, size)
            except Exception as error:  # each library has its own
                raise ConnectorError(f"{damaged}: {error}") from error
            chunk = member.unused_data if member.eof else b""
            if unpacked:
                yield unpacked
    if not member.eof:
        raise ConnectorError(f"{damaged}: it is cut short")


def _unzipped(file: BinaryIO, path: str, size: int) -> Iterator[bytes]:
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            members = [
                each for each in archive.infolist() if not re.search(r"(^|/)(\.|__MACOSX/)|/$", each.filename)
            ]
            if "[Content_Types].xml" in archive.namelist():
                raise ConnectorError(f"{path} is a workbook or another office document; save it as CSV")
            if len(members) != 1:
                raise ConnectorError(f"{path} is a zip of {len(members)} files, and not of one; unpack it")
            # zipfile unpacks the other methods without a bound on what one read gives.
            if (
                members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                or members[0].flag_bits & 1
            ):
                raise ConnectorError(
                    f"{path} is encrypted, or packed by a method other than deflate; unpack it"
                )
            with archive.open(members[0]) as member:
                while chunk := member.read(size):
                    yield chunk
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise ConnectorError(f"{path} is a damaged zip file: {error or 'it is cut short'}") from error

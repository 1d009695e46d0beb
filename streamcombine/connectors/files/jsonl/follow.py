"""Following a log as it grows, is rotated, and is truncated.

A position is [offset, line, size, checksum, inode]. The fingerprint says which file it is in: the log itself,
or by now one of its rotated files. The inode only settles a tie, as between empty files.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from streamcombine.connectors.files import chunks
from streamcombine.connectors.files.blocks import cut_blocks
from streamcombine.connectors.files.identity import Fingerprint
from streamcombine.connectors.files.inputs import FileScan, reading
from streamcombine.connectors.files.text import Decoder, batch_of
from streamcombine.errors import CheckpointError, ConnectorError
from streamcombine.model.protocols import Batch
from streamcombine.state.checkpoints import START_ANEW
from streamcombine.wording import log

_ROTATED = r"[._-](\d[\d._T-]*?)(\.(?:gz|bz2|xz|zst|zip))?"


def _open(path: str) -> BinaryIO:
    # A buffer would go on showing what a truncated file used to hold.
    return open(path, "rb", buffering=0, opener=_open_shared)


def _open_shared(path: str, flags: int) -> int:
    """Opens a file so that its writer can still rename or delete it, which `open` forbids on Windows."""
    if sys.platform != "win32":
        return os.open(path, flags)
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    generic_read, share_read_write_delete, open_existing = 0x8000_0000, 0x1 | 0x2 | 0x4, 3
    create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
    create_file.restype = HANDLE
    handle = create_file(path, generic_read, share_read_write_delete, None, open_existing, 0, None)
    if handle == HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, flags)


def _rotated_files(path: str) -> list[tuple[str, os.stat_result]]:
    """Such as app.log.2.gz, app.log.1 and app.log-20240301, oldest first."""
    directory, name = os.path.split(path)
    found = []
    for entry in os.scandir(directory):
        if match := re.fullmatch(re.escape(name) + _ROTATED, entry.name):
            # A higher count means an older file, but a higher date means a newer one.
            count = int(match[1]) if match[1].isdigit() and len(match[1]) < len("240301") else 0
            with suppress(FileNotFoundError):
                status = os.stat(entry.path)
                found.append(((status.st_mtime_ns, -count, entry.path), status))
    return [(order[-1], status) for order, status in sorted(found)]


def _find(path: str, fingerprint: Fingerprint, inode: int) -> BinaryIO | None:
    """The log or rotated file that begins with what `fingerprint` stands for."""
    rotated = _rotated_files(path)[::-1]
    same_inode = [name for name, status in rotated if status.st_ino == inode]
    for name in [*same_inode, path, *(name for name, _ in rotated)]:
        with suppress(FileNotFoundError):
            file = _open(name)
            if fingerprint.begins(file):
                return file
            file.close()
    return None


def _successor(path: str, file: BinaryIO) -> str | None:
    """The next file after `file` that is not empty. Until there is one, the writer may still use `file`."""
    ours = os.fstat(file.fileno())
    try:
        current = os.stat(path)
    except FileNotFoundError:
        return None
    if os.path.samestat(current, ours):
        return None
    rotated = _rotated_files(path)
    place = next((at for at, (_, status) in enumerate(rotated) if os.path.samestat(status, ours)), None)
    if place is not None:
        later = rotated[place + 1 :]
    else:
        # `file` was deleted. If it was compressed, the copy is as old or a little younger: skip that.
        later = [(name, status) for name, status in rotated if status.st_mtime_ns > ours.st_mtime_ns]
        later = later[1:] if later and _is_compressed(later[0][0]) else later
    return next((name for name, status in [*later, (path, current)] if status.st_size), None)


def _is_compressed(name: str) -> bool:
    return re.search(r"\.(gz|bz2|xz|zst|zip)\Z", name) is not None


class _Tail:
    """Reads one file until it is truncated, or is finished and has a successor."""

    def __init__(self, path: str, file: BinaryIO, offset: int, line: int, fingerprint: Fingerprint) -> None:
        self.path, self.file, self.fingerprint = path, file, fingerprint
        self.offset, self.line = offset, line
        self.inode = os.fstat(file.fileno()).st_ino
        self.successor: BinaryIO | None = None

    @classmethod
    def from_start(cls, path: str, file: BinaryIO) -> "_Tail":
        if _is_compressed(file.name) or chunks.is_gzip(file):
            file.close()
            if file.name == path:
                raise ConnectorError(f"cannot follow {path}, which is compressed; read it without following")
            raise ConnectorError(
                f"cannot follow {path}: the next lines are in {file.name}, which is compressed; unpack it "
                "where it is, and have rotated logs compressed later, as logrotate's delaycompress does"
            )
        return cls(path, file, 0, 1, Fingerprint.of(file))

    @property
    def position(self) -> list[int]:
        return [self.offset, self.line, *self.fingerprint, self.inode]

    def chunks(self, size: int) -> Iterator[bytes]:
        """The file's bytes from the offset on. Raises _Truncated if what was read before has changed."""
        done = self.offset
        while True:
            seen = self.fingerprint
            if seen.size <= done < os.fstat(self.file.fileno()).st_size:
                seen = Fingerprint.of(self.file)
            self.file.seek(done)
            chunk = self.file.read(max(0, min(size, seen.size - done)))
            # Checked after the read, so that a truncation just before it is not missed.
            if not self.fingerprint.begins(self.file):
                raise _Truncated
            self.fingerprint = seen
            done += len(chunk)
            if chunk:
                yield chunk
            elif self.successor is not None:
                return
            elif name := _successor(self.path, self.file):
                with suppress(FileNotFoundError):
                    self.successor = _open(name)  # One more pass takes what was written meanwhile.
            else:
                yield b""
                time.sleep(chunks.POLL_SECONDS)

    def close(self) -> None:
        self.file.close()
        if self.successor is not None:
            self.successor.close()


class _Truncated(Exception):
    """The file no longer begins with what was read from it."""


@dataclass(frozen=True)
class FollowedLog:
    name: str
    new_decoder: Callable[[], Decoder]
    chunk_bytes: int
    scan: FileScan

    def read(self, position: Any) -> Iterator[Batch]:
        decoder = self.new_decoder()
        with reading(self.name):
            tail = self._start() if position is None else self._resume(position)
            try:
                while True:
                    try:
                        yield from self._batches(tail, decoder)
                        assert tail.successor is not None
                        following, tail.successor = _Tail.from_start(self.name, tail.successor), None
                    except _Truncated:
                        following = self._after_truncation(tail)
                    tail.close()
                    tail = following
            finally:
                tail.close()

    def _batches(self, tail: _Tail, decoder: Decoder) -> Iterator[Batch]:
        yield Batch([], tail.position)
        text = tail.chunks(self.chunk_bytes)
        for block in cut_blocks(text, decoder.after_last_record, self.name, tail.offset, tail.line):
            # Whoever resumes within the next batch starts from here, and needs a fingerprint that covers it.
            yield Batch([], tail.position)
            if block.data:
                tail.offset, tail.line = block.next_offset, block.next_line
                self.scan.bytes_read[self.name] = self.scan.bytes_read.get(self.name, 0) + len(block.data)
                yield batch_of(block, decoder, tail.file.name, tail.position, self.scan.warn)

    def _start(self) -> _Tail:
        return _Tail.from_start(self.name, _open(self.name))

    def _resume(self, position: Any) -> _Tail:
        offset, line, size, checksum, inode = position
        file = _find(self.name, Fingerprint(size, checksum), inode)
        if file is None:
            raise CheckpointError(
                f"{self.name} was replaced since the checkpoint, and the file that was being read is not "
                "among its uncompressed rotated files; unpack it or put it back under a name such as "
                f"{os.path.basename(self.name)}.1, or, to count from the present file alone, "
                f"{START_ANEW}"
            )
        return _Tail(self.name, file, offset, line, Fingerprint(size, checksum))

    def _after_truncation(self, tail: _Tail) -> _Tail:
        if copy := _find(self.name, tail.fingerprint, tail.inode):
            return _Tail(self.name, copy, tail.offset, tail.line, tail.fingerprint)
        log.warning(
            "%s was truncated and left no copy; any lines after line %d that it held are lost",
            self.name,
            tail.line - 1,
        )
        return self._start()

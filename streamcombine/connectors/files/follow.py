"""Following a log as it grows, is rotated, and is truncated.

A position is [offset, line, size, checksum, inode]. The fingerprint says which file it is in: the log itself,
or by now one of its rotated files. The inode only settles a tie, as between empty files.
"""

import os
import re
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

from streamcombine.connectors.files import archives, chunks
from streamcombine.connectors.files.ahead import DecodeStep, in_order
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES, after_last_line, cut_blocks
from streamcombine.connectors.files.decoding import Decoder
from streamcombine.connectors.files.identity import Fingerprint
from streamcombine.connectors.files.shared import FileScan, MeteredSplit
from streamcombine.connectors.files.stored import reading
from streamcombine.connectors.files.text import HEAD_BYTES, TextFormat, decode_step
from streamcombine.errors import CheckpointError, ConnectorError
from streamcombine.model.protocols import Batch, Interim
from streamcombine.state.checkpoints import START_ANEW
from streamcombine.wording import log

_ROTATED = re.compile(r"[._-](\d[\d._T-]*?)(\.(?:gz|bz2|xz|zst|zip))?")


class LogReplaced(CheckpointError):
    """The file that a position is in cannot be found."""


def rotated_from(path: str) -> Iterator[str]:
    """The logs of which this could be a rotated file."""
    name_at = len(path) - len(os.path.basename(path))
    return (path[:at] for at in range(name_at + 1, len(path)) if _ROTATED.fullmatch(path, at))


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
        if entry.name.startswith(name) and (match := _ROTATED.fullmatch(entry.name, len(name))):
            # A higher count means an older file, but a higher date means a newer one.
            count = int(match[1]) if match[1].isdigit() and len(match[1]) < len("240301") else 0
            with suppress(FileNotFoundError):
                status = os.stat(entry.path)
                found.append(((status.st_mtime_ns, -count, entry.path), status))
    return [(order[-1], status) for order, status in sorted(found)]


def _find(path: str, fingerprint: Fingerprint, inode: int) -> BinaryIO | None:
    """The log or rotated file that begins with what `fingerprint` stands for."""
    rotated = _rotated_files(path)[::-1]
    with os.scandir(os.path.dirname(path)) as entries:
        renamed = [entry.path for entry in entries if entry.inode() == inode and entry.is_file()]
    # Only the inode vouches for a file of another name, and a new file may have been given it.
    same_inode = [name for name in renamed if fingerprint.size or name == path or path in rotated_from(name)]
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


def _after_whole_lines(file: BinaryIO) -> tuple[int, int]:
    """The offset and the line, in a file that is still short."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    return after_last_line(head), head.count(b"\n") + 1


def _is_compressed(name: str) -> bool:
    return archives.SUFFIX.search(name) is not None


class _Tail:
    """Reads one file until it is truncated, or is finished and has a successor."""

    def __init__(self, path: str, file: BinaryIO, offset: int, line: int, fingerprint: Fingerprint) -> None:
        self.path, self.file, self.fingerprint = path, file, fingerprint
        self.offset, self.line = offset, line
        self.inode = os.fstat(file.fileno()).st_ino
        self.successor: BinaryIO | None = None
        self.is_caught_up = False  # whether the last chunk was empty

    @classmethod
    def from_start(cls, path: str, file: BinaryIO) -> "_Tail":
        if _is_compressed(file.name) or archives.is_archive(file):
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
        """The file's bytes from the offset on. Raises _Truncated if what was read before has changed.

        An empty chunk ends a pass: all that the file held when the pass began has been given.
        """
        done = self.offset
        while True:
            seen = self.fingerprint
            if seen.size < os.fstat(self.file.fileno()).st_size:
                seen = Fingerprint.of(self.file)
            while True:
                self.file.seek(done)
                chunk = self.file.read(max(0, min(size, seen.size - done)))
                # Checked after the read, so that a truncation just before it is not missed.
                if not self.fingerprint.begins(self.file):
                    raise _Truncated
                self.fingerprint = seen
                done += len(chunk)
                if not chunk:
                    break
                yield chunk
            if self.successor is not None:
                return
            if name := _successor(self.path, self.file):
                with suppress(FileNotFoundError):
                    self.successor = _open(name)  # One more pass takes what was written meanwhile.
            else:
                self.is_caught_up = True
                yield b""
                self.is_caught_up = False

    def close(self) -> None:
        self.file.close()
        if self.successor is not None:
            self.successor.close()


class _Truncated(Exception):
    """The file no longer begins with what was read from it."""


def is_lull(batch: Batch) -> bool:
    return type(batch) is Batch and batch.position is None


@dataclass(frozen=True)
class FollowedLog(MeteredSplit):
    path: str
    format: TextFormat
    scan: FileScan

    @property
    def name(self) -> str:
        return self.path

    def read(self, position: Any) -> Iterator[Batch]:
        was_lull = False
        with closing(self.without_waiting(position)) as batches:
            for batch in batches:
                yield batch
                if was_lull and is_lull(batch):
                    time.sleep(chunks.POLL_SECONDS)
                was_lull = is_lull(batch)

    def without_waiting(self, position: Any) -> Generator[Batch, None, None]:
        """A batch with no position is a lull: the reader has come to the end of the log."""
        with reading(self.path):
            tail = self._start() if position is None else self._resume(position)
            try:
                while True:
                    try:
                        yield from in_order(self._steps(tail), self.scan.needs.lookups.crew)
                        assert tail.successor is not None
                        following, tail.successor = _Tail.from_start(self.path, tail.successor), None
                    except _Truncated:
                        following = self._after_truncation(tail)
                    tail.close()
                    tail = following
            finally:
                tail.close()

    def _decoder_of(self, tail: _Tail, has_ended: bool) -> Decoder | None:
        """None while the file is too short to tell how it is read."""
        stop = min(os.fstat(tail.file.fileno()).st_size, 2 * MAX_RECORD_BYTES)
        text = chunks.growing(iter(partial(tail.file.read, min(HEAD_BYTES, self.format.chunk_bytes)), b""))
        tail.file.seek(0)
        for decoder, head in self.format.attempts(self.path, text, eager=True) if stop or has_ended else ():
            if decoder is None and len(head) >= stop and not has_ended:
                # A header and a row are enough to say what is wrong with the header.
                lines = head[: after_last_line(head)]
                return (
                    self.format.decoder(self.path, lines, False, True)
                    if lines.strip().splitlines()[1:]
                    else None
                )
            if decoder is not None:
                return decoder
        return None

    def _steps(self, tail: _Tail) -> Iterator[DecodeStep]:
        yield Interim([], tail.position)
        while (decoder := self._decoder_of(tail, _successor(self.path, tail.file) is not None)) is None:
            self._note_unfinished(tail, *_after_whole_lines(tail.file))
            yield Batch([])
        if self.format.encoding != "utf-8" or not decoder.is_of_lines:
            raise ConnectorError(
                f"cannot follow {self.path}, which is not lines of UTF-8; read it without following"
            )
        self.scan.warn.about_files(decoder.notices)
        tail.offset, tail.line = max(decoder.start, (tail.offset, tail.line))
        text, told = tail.chunks(self.format.block_bytes(decoder)), tail.fingerprint
        for block in cut_blocks(text, decoder.after_last_record, self.path, tail.offset, tail.line):
            # Whoever resumes within the next batch starts from here, and needs a fingerprint that covers it.
            if told != tail.fingerprint or not (block.data or tail.is_caught_up):
                told = tail.fingerprint
                yield Interim([], tail.position)
            if block.data:
                tail.offset, tail.line = block.next_offset, block.next_line
                self.note_bytes_read(self.bytes_read + len(block.data))
                yield decode_step(block, decoder, tail.file.name, tail.position, self.scan)
            elif tail.is_caught_up:
                self._note_unfinished(tail, tail.offset, tail.line)
                yield Batch([])

    def _note_unfinished(self, tail: _Tail, offset: int, line: int) -> None:
        if offset < tail.fingerprint.size:
            self.scan.unfinished[self.path] = line
        else:
            self.scan.unfinished.pop(self.path, None)

    def _start(self) -> _Tail:
        return _Tail.from_start(self.path, _open(self.path))

    def _resume(self, position: Any) -> _Tail:
        offset, line, size, checksum, inode = position
        file = _find(self.path, Fingerprint(size, checksum), inode)
        if file is None:
            raise LogReplaced(
                f"{self.path} was replaced since the checkpoint, and the file that was being read is not "
                "among its uncompressed rotated files; unpack it or put it back under a name such as "
                f"{os.path.basename(self.path)}.1, or, to count from the present file alone, "
                f"{START_ANEW}"
            )
        return _Tail(self.path, file, offset, line, Fingerprint(size, checksum))

    def _after_truncation(self, tail: _Tail) -> _Tail:
        if copy := _find(self.path, tail.fingerprint, tail.inode):
            return _Tail(self.path, copy, tail.offset, tail.line, tail.fingerprint)
        log.warning(
            "%s was truncated and left no copy; any lines after line %d that it held are lost",
            self.path,
            tail.line - 1,
        )
        return self._start()

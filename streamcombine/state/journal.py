"""The journal of a durable inlet: its records on disk, until checkpoints cover them.

Records are numbered from 0 in the order written. A checkpoint stores the number of the first that it lacks.
docs/checkpoints.md describes the files. Every method blocks, and only one thread calls them.
"""

import os
import re
from collections.abc import Iterator, Sequence
from io import BytesIO, FileIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgpack

from streamcombine.errors import CheckpointError
from streamcombine.state import frames
from streamcombine.state.durable import open_private, sync_directory, sync_file
from streamcombine.wording import log

_NAME = re.compile(r"journal-([0-9]+)-([0-9]{20})\.log")
_MAGIC = b"STCJ"  # begins each payload, so that whole writes can be found after damage


class JournalWrite(NamedTuple):
    """Records that were synced together."""

    first: int
    serializer: str
    times: Sequence[int]  # of their arrival
    records: Sequence[bytes]

    @property
    def end(self) -> int:
        return self.first + len(self.records)


class UnsoundJournal(CheckpointError):
    """A failed write could not be taken back, so no later one would be safe."""


def segments_in(directory: Path) -> dict[int, dict[int, Path]]:
    """For each source that has a journal, its files in order, by the number of their first record."""
    journals: dict[int, dict[int, Path]] = {}
    for path in sorted(directory.iterdir()):
        if name := _NAME.fullmatch(path.name):
            journals.setdefault(int(name[1]), {})[int(name[2])] = path
    return journals


def _next_write(file: BinaryIO, size: int) -> JournalWrite:
    payload = frames.read_frame(file, size)
    if not payload.startswith(_MAGIC):
        raise frames.DamagedError("a frame is not one of a journal")
    return JournalWrite(*msgpack.unpackb(payload[len(_MAGIC) :]))


def _has_later_write(rest: bytes) -> bool:
    """`rest` begins with a frame that is not whole."""
    file = BytesIO(rest)
    for found in re.finditer(_MAGIC, rest):
        if (start := found.start() - frames.HEADER_SIZE) > 0:
            try:
                file.seek(start)
                frames.read_frame(file, len(rest))
                return True
            except frames.DamagedError:
                pass
    return False


def _damage(path: Path, how: str) -> CheckpointError:
    return CheckpointError(
        f"the journal {path} is damaged: {how}. Restore it from a copy. Without one, move the journal files "
        "out of the directory to go on from the last checkpoint, without the records sent since"
    )


class Journal:
    def __init__(self, directory: Path, source: int) -> None:
        self._directory, self._source = directory, source
        self._segments: dict[int, Path] = {}
        self._file: FileIO | None = None  # of the last segment, while that takes writes
        self._torn_at: int | None = None
        self._end = 0

    def read(self, start: int) -> Iterator[JournalWrite]:
        """The records from number `start` on. It changes nothing, and leaves out a torn last write."""
        self._segments = segments_in(self._directory).get(self._source, {})
        firsts = list(self._segments)
        firsts = firsts[max(sum(first <= start for first in firsts) - 1, 0) :]
        self._end = start
        for first in firsts:
            if first > self._end:
                raise _damage(
                    self._segments[first], f"the {first - self._end:,} records before it are missing"
                )
            for write in self._read_segment(first, is_last=first == firsts[-1]):
                if (known := max(self._end - write.first, 0)) < len(write.records):
                    self._end = write.end
                    times, records = write.times[known:], write.records[known:]
                    yield JournalWrite(write.first + known, write.serializer, times, records)

    def _read_segment(self, number: int, is_last: bool) -> Iterator[JournalWrite]:
        path = self._segments[number]
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while (offset := file.tell()) < size:
                try:
                    write = _next_write(file, size)
                except frames.DamagedError as error:
                    file.seek(offset)
                    if not is_last or _has_later_write(file.read()):
                        raise _damage(path, f"at byte {offset:,}, {error}") from error
                    self._torn_at = offset
                    return
                if write.first != number:
                    raise _damage(path, f"at byte {offset:,}, a write is out of its place")
                number = write.end
                yield write

    def repair(self) -> None:
        """After `read` has ended: cut off a torn write, and make sure that all which it gave is on disk."""
        for path in list(self._segments.values())[-1:]:
            with path.open("r+b") as file:
                if self._torn_at is not None:
                    log.warning("the last write to %s was cut short, as by a crash, and is dropped", path)
                    file.truncate(self._torn_at)
                sync_file(file.fileno())

    def append(self, serializer: str, times: Sequence[int], records: Sequence[bytes]) -> None:
        """Store all of these, or else raise and store none."""
        payload = _MAGIC + msgpack.packb(JournalWrite(self._end, serializer, times, records))
        rest = memoryview(frames.header(payload) + payload)
        file = self._file = self._file or self._new_segment()
        size = file.tell()
        try:
            while rest:
                rest = rest[file.write(rest) :]
            sync_file(file.fileno())
        except OSError:
            self._take_back(file, size)
            raise
        self._end += len(records)

    def _new_segment(self) -> FileIO:
        """A file that has this name already is safe to empty, since it can hold no record."""
        path = self._directory / f"journal-{self._source}-{self._end:020}.log"
        file = FileIO(path, "w", opener=open_private)
        self._segments[self._end] = path
        try:
            sync_directory(self._directory)
        except OSError:
            file.close()
            raise
        return file

    def _take_back(self, file: FileIO, size: int) -> None:
        try:
            file.truncate(file.seek(size))
            sync_file(file.fileno())
        except OSError as error:
            raise UnsoundJournal(f"cannot write to the journal {file.name}: {error.strerror}") from error

    def end_segment(self) -> None:
        """Later writes go to a new file."""
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def trim(self, covered: int) -> None:
        """Delete the files whose records all come before number `covered`."""
        firsts = list(self._segments)
        for first, end in zip(firsts, [*firsts[1:], self._end], strict=False):
            if end <= covered and (self._file is None or first != firsts[-1]):
                self._segments.pop(first).unlink(missing_ok=True)

"""Sinks that append lines to a file. A position is a length, and a checksum of what precedes it."""

import csv
import gzip
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from io import BufferedIOBase
from typing import Any

from streamcombine.connectors.sinks.disk import DiskSink, FilePath, move_aside
from streamcombine.connectors.sinks.lines import csv_header
from streamcombine.connectors.sinks.storing import STARTS_AFRESH, IfExists
from streamcombine.model.protocols import Results
from streamcombine.state.durable import sync_directory, sync_file

# Only this much of each end is checked, so that a commit costs the same however long the file is.
_CHECKED_BYTES = 1 << 16
# An extended attribute with a random mark of the last run that began by appending. Without it, an older
# job that resumes would take that run's rows for its own unsaved ones, and cut them off.
_APPENDER = "user.streamcombine.appender"


def _names_in(header: bytes) -> list[str]:
    return next(csv.reader(header.decode("utf-8-sig", "replace").splitlines(keepends=True)), [])


class LineSink(DiskSink):
    def __init__(
        self,
        path: FilePath,
        if_exists: IfExists | None,
        lines: Callable[[Mapping[str, list[Any]]], bytes],
        header: Callable[[Sequence[str]], bytes] = lambda _: b"",
    ) -> None:
        super().__init__(path, if_exists)
        self._header, self._lines = header, lines
        self._is_compressed = self.path.suffix == ".gz"

    def open_output(self, columns: list[str], position: Any) -> None:
        self.check_path()
        header, treatment = self._header(columns), self.treatment()
        if position is not None and header and self.host.has_other_columns:
            return self._start_under_new_header(header, position)
        if position is not None:
            return self._resume(position)
        if treatment == "replace" or not self._holds_more_than(header):
            self._start(header)
        elif treatment == "move aside":
            self._start_in_its_place(header)
        elif treatment == "append":
            self._start_at_end(header, columns)
        else:
            raise self.exists_error()

    def _start_in_its_place(self, header: bytes, reason: str = STARTS_AFRESH) -> None:
        moved = move_aside(self.path, reason)
        self._start(header)
        with suppress(OSError):  # not every file system has modes
            shutil.copymode(moved, self.path)

    def _start_under_new_header(self, header: bytes, position: Any) -> None:
        """A crash may have come after the old file was moved, and before the upgrade was saved."""
        if not self._holds_more_than(header):
            return self._start(header)
        self._resume(position)
        self.held.close()
        self._start_in_its_place(header, "the upgrade changes the columns")

    def _reading(self) -> BufferedIOBase:
        return gzip.open(self.path) if self._is_compressed else self.path.open("rb")

    def _holds_more_than(self, header: bytes) -> bool:
        try:
            with self._reading() as file:
                return file.read(len(header) + 1) not in (b"", header)
        except FileNotFoundError:
            return False
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return True

    def _start(self, header: bytes) -> None:
        self._file = self.held.enter_context(self.path.open("w+b"))
        self._mark_appender("")
        self._append(header)
        sync_directory(self.path.resolve().parent)

    def _start_at_end(self, header: bytes, columns: list[str]) -> None:
        try:
            with self._reading() as file:
                start = end = file.read(len(header) + _CHECKED_BYTES)
                if not self._is_compressed:
                    file.seek(-1, os.SEEK_END)
                while more := file.read(_CHECKED_BYTES):
                    end = more
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.append_error(f"it is not a whole gzip file ({error})") from error
        if header and _names_in(start) not in (columns, _names_in(csv_header(columns))):
            raise self.columns_error(_names_in(start), columns)
        self._file = self.held.enter_context(self.path.open("r+b"))
        self._file.seek(0, os.SEEK_END)
        self._mark_appender(os.urandom(8).hex())
        if not end.endswith(b"\n"):
            self._append(b"\n")

    def _resume(self, position: Any) -> None:
        if not self.path.exists():
            raise self.changed_error("was removed")
        self._file = self.held.enter_context(self.path.open("r+b"))
        match position:
            case {"bytes": int(size), "checksum": checksum} if self._checksum(size) == checksum:
                self._appender = self._last_appender()
                if self._appender not in ("", position.get("appender")):
                    if self._file.seek(0, os.SEEK_END) > size:
                        raise self.changed_error("was appended to by another run")
                    self._mark_appender("")  # that run added nothing
                if self._file.seek(0, os.SEEK_END) > size:
                    self._file.truncate(self._file.seek(size))
            case _:
                raise self.changed_error("was replaced or edited")

    def _last_appender(self) -> str:
        with suppress(OSError):
            if sys.platform == "linux":
                return os.getxattr(self._file.fileno(), _APPENDER).decode()
        return ""

    def _mark_appender(self, mark: str) -> None:
        if sys.platform == "linux" and mark != self._last_appender():
            with suppress(OSError):
                os.setxattr(self._file.fileno(), _APPENDER, mark.encode())
        self._appender = self._last_appender()

    def write_output(self, results: Results) -> None:
        self._append(self._lines(results.columns()))

    def _append(self, lines: bytes) -> None:
        # A gzip file may be a series of whole members, so it too can be cut back between writes.
        self._file.write(gzip.compress(lines, 6, mtime=0) if self._is_compressed else lines)
        self._file.flush()

    def commit_output(self) -> Any:
        size, status = self._file.tell(), os.fstat(self._file.fileno())
        self.check_same_file(status)
        if status.st_size != size:
            raise self.changed_error("was changed by another writer")
        sync_file(self._file.fileno())
        return {"bytes": size, "checksum": self._checksum(size), "appender": self._appender}

    def _checksum(self, size: int) -> int:
        """The checksum of the first `size` bytes. It leaves the file's offset at `size`."""
        checksum, length = 0, min(size, _CHECKED_BYTES)
        for start in (0, size - length):
            self._file.seek(start)
            checksum = zlib.crc32(self._file.read(length), checksum)
        return checksum

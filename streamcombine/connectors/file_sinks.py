"""Sinks that append lines to a file. A position is a length, and a checksum of what precedes it."""

import csv
import gzip
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from streamcombine.connectors import earlier_output
from streamcombine.connectors.blocking_sink import BlockingSink, check_replaceable, output_path
from streamcombine.connectors.earlier_output import IfExists
from streamcombine.connectors.row_formats import csv_header, csv_lines, json_lines
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Results, Sink
from streamcombine.state.durable import sync_directory, sync_file

# Only this much of each end is checked, so that a commit costs the same however long the file is.
_CHECKED_BYTES = 1 << 16
# An extended attribute with a random mark of the last run that began by appending. Without it, an older
# job that resumes would take that run's rows for its own unsaved ones, and cut them off.
_APPENDER = "user.streamcombine.appender"


def jsonl_sink(path: str | os.PathLike[str], *, if_exists: IfExists | None = None) -> Sink:
    """Writes each final result as a line of JSON.

    Args:
        path: The file. One whose name ends in `.gz` is compressed.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.

    Returns:
        A sink, to pass as `sink=`.

    Example:
        >>> sink = jsonl_sink("totals.jsonl", if_exists="append")
    """
    return _LineSink(output_path(path), lambda _: b"", json_lines, if_exists)


def csv_sink(
    path: str | os.PathLike[str], *, if_exists: IfExists | None = None, escape_formulas: bool = True
) -> Sink:
    """Writes a header, then each final result as a row.

    Args:
        path: The file. One whose name ends in `.gz` is compressed.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.
        escape_formulas: Whether text that a spreadsheet would run, such as `=A1`, gets an apostrophe.

    Returns:
        A sink, to pass as `sink=`.

    Example:
        >>> sink = csv_sink("packages.csv", escape_formulas=False)
    """
    if not isinstance(escape_formulas, bool):
        raise OptionError(f"escape_formulas must be True or False, not {escape_formulas!r:.80}")
    header = partial(csv_header, escape_formulas=escape_formulas)
    return _LineSink(
        output_path(path), header, partial(csv_lines, escape_formulas=escape_formulas), if_exists
    )


def _names_in(header: bytes) -> list[str]:
    return next(csv.reader(header.decode("utf-8-sig", "replace").splitlines(keepends=True)), [])


class _LineSink(BlockingSink):
    def __init__(
        self,
        path: Path,
        header: Callable[[Sequence[str]], bytes],
        lines: Callable[[Mapping[str, list[Any]]], bytes],
        if_exists: IfExists | None,
    ) -> None:
        super().__init__(str(path))
        self._path = path
        self._header = header
        self._lines = lines
        self._if_exists = earlier_output.checked_if_exists(if_exists)
        self._is_compressed = path.suffix == ".gz"
        self._held = ExitStack()

    def _open(self, columns: list[str], position: Any) -> None:
        check_replaceable(self._path)
        if position is not None:
            return self._resume(position)
        header, treatment = self._header(columns), earlier_output.treatment(self._if_exists)
        if treatment == "replace" or not self._holds_more_than(header):
            self._start(header)
        elif treatment == "move aside":
            moved = earlier_output.move_aside(self._path)
            self._start(header)
            with suppress(OSError):  # not every file system has modes
                shutil.copymode(moved, self._path)
        elif treatment == "append":
            self._start_at_end(header, columns)
        else:
            raise earlier_output.refusal(self._name)

    def _reading(self) -> BufferedIOBase:
        return gzip.open(self._path) if self._is_compressed else self._path.open("rb")

    def _holds_more_than(self, header: bytes) -> bool:
        try:
            with self._reading() as file:
                return file.read(len(header) + 1) not in (b"", header)
        except FileNotFoundError:
            return False
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return True

    def _start(self, header: bytes) -> None:
        self._file = self._held.enter_context(self._path.open("w+b"))
        self._mark_appender("")
        self._append(header)
        sync_directory(self._path.resolve().parent)

    def _start_at_end(self, header: bytes, columns: list[str]) -> None:
        try:
            with self._reading() as file:
                start = end = file.read(len(header) + _CHECKED_BYTES)
                if not self._is_compressed:
                    file.seek(-1, os.SEEK_END)
                while more := file.read(_CHECKED_BYTES):
                    end = more
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ConnectorError(
                f"cannot append to {self._path}: it is not a whole gzip file ({error}); write to another file"
            ) from error
        if header and _names_in(start) not in (columns, _names_in(csv_header(columns))):
            raise earlier_output.other_columns(self._path, _names_in(start), columns)
        self._file = self._held.enter_context(self._path.open("r+b"))
        self._file.seek(0, os.SEEK_END)
        self._mark_appender(os.urandom(8).hex())
        if not end.endswith(b"\n"):
            self._append(b"\n")

    def _resume(self, position: Any) -> None:
        if not self._path.exists():
            raise self._changed("was removed")
        self._file = self._held.enter_context(self._path.open("r+b"))
        match position:
            case {"bytes": int(size), "checksum": checksum} if self._checksum(size) == checksum:
                self._appender = self._last_appender()
                if self._file.seek(0, os.SEEK_END) > size:
                    if self._appender not in ("", position.get("appender")):
                        raise self._changed("was appended to by another run")
                    self._file.truncate(self._file.seek(size))
                elif self._appender not in ("", position.get("appender")):
                    self._mark_appender("")  # that run added nothing
            case _:
                raise self._changed("was replaced or edited")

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

    def _write(self, results: Results) -> None:
        self._append(self._lines(results.columns()))

    def _append(self, lines: bytes) -> None:
        # A gzip file may be a series of whole members, so it too can be cut back between writes.
        self._file.write(gzip.compress(lines, 6, mtime=0) if self._is_compressed else lines)
        self._file.flush()

    def _commit(self) -> Any:
        size, status = self._file.tell(), os.fstat(self._file.fileno())
        if not (self._path.exists() and os.path.samestat(status, self._path.stat())):
            raise self._changed()
        if status.st_size != size:
            raise self._changed("was changed by another writer")
        sync_file(self._file.fileno())
        return {"bytes": size, "checksum": self._checksum(size), "appender": self._appender}

    def _checksum(self, size: int) -> int:
        """Of the first `size` bytes. Leaves the file there."""
        checksum, length = 0, min(size, _CHECKED_BYTES)
        for start in (0, size - length):
            self._file.seek(start)
            checksum = zlib.crc32(self._file.read(length), checksum)
        return checksum

    def _close(self) -> None:
        self._held.close()

"""Sinks that append lines to a file. A position is a length, and a checksum of what precedes it."""

import gzip
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from streamcombine.connectors.blocking_sink import (
    BlockingSink,
    check_replaceable,
    output_path,
    sync_directory,
)
from streamcombine.connectors.row_formats import csv_header, csv_lines, json_lines
from streamcombine.model.protocols import Results, Sink

# Only this much of each end is checked, so that a commit costs the same however long the file is.
_CHECKED_BYTES = 1 << 16


def jsonl_sink(path: str | os.PathLike[str]) -> Sink:
    """Writes each final result as a line of JSON. A path that ends in `.gz` is compressed."""
    return _LineSink(output_path(path), lambda _: b"", json_lines)


def csv_sink(path: str | os.PathLike[str]) -> Sink:
    """Writes a header, then each final result as a row. A path that ends in `.gz` is compressed."""
    return _LineSink(output_path(path), csv_header, csv_lines)


class _LineSink(BlockingSink):
    def __init__(
        self,
        path: Path,
        header: Callable[[Sequence[str]], bytes],
        lines: Callable[[Mapping[str, list[Any]]], bytes],
    ) -> None:
        super().__init__(str(path))
        self._path = path
        self._header = header
        self._lines = lines
        self._held = ExitStack()

    def _open(self, columns: list[str], position: Any) -> None:
        check_replaceable(self._path)
        if position is None:
            self._file = self._held.enter_context(self._path.open("w+b"))
            self._append(self._header(columns))
            sync_directory(self._path.resolve())
            return
        if not self._path.exists():
            raise self._changed("was removed")
        self._file = self._held.enter_context(self._path.open("r+b"))
        match position:
            case {"bytes": int(size), "checksum": checksum} if self._checksum(size) == checksum:
                if self._file.seek(0, os.SEEK_END) > size:
                    self._file.truncate(self._file.seek(size))
            case _:
                raise self._changed("was replaced or edited")

    def _write(self, results: Results) -> None:
        self._append(self._lines(results.columns()))

    def _append(self, lines: bytes) -> None:
        # A gzip file may be a series of whole members, so it too can be cut back between writes.
        self._file.write(gzip.compress(lines, 6, mtime=0) if self._path.suffix == ".gz" else lines)
        self._file.flush()

    def _commit(self) -> Any:
        size, status = self._file.tell(), os.fstat(self._file.fileno())
        if not (self._path.exists() and os.path.samestat(status, self._path.stat())):
            raise self._changed()
        if status.st_size != size:
            raise self._changed("was changed by another writer")
        os.fsync(self._file.fileno())
        return {"bytes": size, "checksum": self._checksum(size)}

    def _checksum(self, size: int) -> int:
        """Of the first `size` bytes. Leaves the file there."""
        checksum, length = 0, min(size, _CHECKED_BYTES)
        for start in (0, size - length):
            self._file.seek(start)
            checksum = zlib.crc32(self._file.read(length), checksum)
        return checksum

    def _close(self) -> None:
        self._held.close()

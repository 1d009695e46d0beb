"""One file, on this machine or at a URL."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

from streamcombine.connectors.files.identity import Fingerprint
from streamcombine.errors import ConnectorError

STDIN = "-"
READ_AHEAD_BYTES = 8 << 20  # of a remote file, where each request costs a round trip

_NO_FOLDER_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"-?[1-9][0-9]{0,17}|0[0-9]?")
_SECRETS_IN_URL = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*=[^\s'\"]*")


def label(path: str) -> str:
    return "standard input" if path == STDIN else path


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConnectorError(f"cannot read {label(path)}: {error.strerror or error}") from error


@contextmanager
def as_os_errors() -> Iterator[None]:
    """The client of each store raises errors of its own, which may show a whole URL."""
    try:
        yield
    except Exception as error:
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(_SECRETS_IN_URL.sub("", f"{type(error).__name__}: {error}")) from None


def folder_cells(path: str) -> dict[str, str | None]:
    """What Hive's name=value folders say of the rows of a file."""
    folders = (folder.partition("=") for folder in path.replace(os.sep, "/").split("/")[:-1])
    return {
        unquote(name): None if value == _NO_FOLDER_VALUE else unquote(value)
        for name, mark, value in folders
        if name and mark
    }


def folder_values(path: str) -> dict[str, str | int | None]:
    """The same, for formats whose values have types. A month may be 01, but 00501 is a code."""
    cells = folder_cells(path)
    return {
        name: int(cell) if cell and _WHOLE_NUMBER.fullmatch(cell) else cell for name, cell in cells.items()
    }


@dataclass(frozen=True, slots=True)
class StoredFile:
    """As it was when it was listed."""

    path: str
    size: int = 0
    version: int = 0  # changes when the file is written or replaced, but not when a local one is renamed
    is_pipe: bool = False

    def open(self, read_ahead: int = READ_AHEAD_BYTES) -> BinaryIO:
        return open(self.path, "rb")

    def fingerprint(self, opened: BinaryIO) -> Fingerprint:
        return Fingerprint.of(opened)

    def begins_with(self, earlier: Fingerprint, opened: BinaryIO) -> bool:
        return earlier.begins(opened)


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteFile(StoredFile):
    """Identified by its size and the store's ETag or time, since sampling its content would cost requests."""

    store: Any = field(repr=False, compare=False)
    key: str = field(repr=False)

    def open(self, read_ahead: int = READ_AHEAD_BYTES) -> BinaryIO:
        with as_os_errors():
            opened = self.store.open(self.key, "rb", block_size=read_ahead)
        if getattr(opened, "size", self.size) != self.size:
            opened.close()
            raise OSError("it was replaced after it was listed")
        return cast(BinaryIO, _RemoteBytes(opened, self.path))

    def fingerprint(self, opened: BinaryIO) -> Fingerprint:
        return Fingerprint(self.size, self.version)

    def begins_with(self, earlier: Fingerprint, opened: BinaryIO) -> bool:
        return earlier == self.fingerprint(opened)


class _RemoteBytes(io.IOBase):
    def __init__(self, opened: Any, name: str) -> None:
        self._opened, self.name = opened, name

    def read(self, size: int = -1) -> bytes:
        with as_os_errors():
            return bytes(self._opened.read(size))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._opened.seek(offset, whence))

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._opened.close()

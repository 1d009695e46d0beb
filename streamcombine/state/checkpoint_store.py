"""Writing to a directory of checkpoints.

A checkpoint gets its name only once all of it is on disk, and the last good one is never touched.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamcombine.errors import CheckpointError
from streamcombine.state import frames
from streamcombine.state.checkpoints import (
    HEAD,
    OFFSET,
    Manifest,
    Saved,
    checkpoints_in,
    latest,
    packed_manifest,
)

KEPT = 2
_UNFINISHED = "unfinished.tmp"


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _unlock(file: BinaryIO) -> None:
    """Closing is not enough while a child that the host forked has the file open too."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN)


def _sync_directory(directory: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class CheckpointStore:
    """The one writer of a directory, between `open` and `close`. Every method blocks."""

    def __init__(self, directory: str) -> None:
        self.directory = Path(directory)
        self._lock_file: BinaryIO | None = None
        self._draft: BinaryIO | None = None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"cannot save a checkpoint in {self.directory}: {error.strerror}; any earlier one is unharmed"
            ) from error

    def open(self) -> Saved | None:
        with self._writing():
            self.directory.mkdir(parents=True, exist_ok=True)
            _sync_directory(self.directory.parent)
            file = (self.directory / "lock").open("ab")
        try:
            _lock(file)
        except OSError as error:
            file.close()
            raise CheckpointError(
                f"the checkpoint directory {self.directory} is in use by another run ({error.strerror}); "
                "stop that one, or pass another directory"
            ) from error
        self._lock_file = file
        return latest(self.directory)

    def _file(self) -> BinaryIO:
        if self._draft is None:
            self._draft = open(self.directory / _UNFINISHED, "wb", opener=_open_private)  # noqa: SIM115
            self._draft.write(HEAD)
        return self._draft

    def add(self, payload: bytes) -> int:
        """Write one frame of the next checkpoint, and give its offset."""
        with self._writing():
            offset = self._file().tell()
            frames.write_frame(self._file(), payload)
        return offset

    def commit(self, manifest: Manifest) -> None:
        self.add(OFFSET.pack(self.add(packed_manifest(manifest))))
        with self._writing():
            with self._file() as file:
                file.flush()
                os.fsync(file.fileno())
            self._draft = None
            earlier = checkpoints_in(self.directory)
            number = int(earlier[-1].stem.partition("-")[2]) + 1 if earlier else 1
            os.replace(self.directory / _UNFINISHED, self.directory / f"checkpoint-{number:012}.stc")
            _sync_directory(self.directory)
            for path in earlier[: max(0, len(earlier) + 1 - KEPT)]:
                path.unlink()

    def close(self) -> None:
        if self._draft is not None:
            with suppress(OSError):  # on a full disk, closing tries the failed write again
                self._draft.close()
        if self._lock_file is not None:
            with suppress(OSError):
                (self.directory / _UNFINISHED).unlink()
            with self._lock_file, suppress(OSError):
                _unlock(self._lock_file)
        self._draft = self._lock_file = None

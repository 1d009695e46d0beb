"""Writing to a directory of checkpoints.

A checkpoint gets its name only once all of it is on disk, and the last good one is never touched.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamcombine.errors import CheckpointError
from streamcombine.state import checkpoints, frames
from streamcombine.state.directory_lock import DirectoryLock
from streamcombine.state.durable import open_private, sync_directory, sync_file

KEPT = 2
_UNFINISHED = "unfinished.tmp"


class CheckpointStore:
    """The one writer of a directory, between `open` and `close`. Every method blocks."""

    def __init__(self, directory: str) -> None:
        self.directory = Path(directory)
        self._lock: DirectoryLock | None = None
        self._draft: BinaryIO | None = None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"cannot save a checkpoint in {self.directory}: {error.strerror}; any earlier one is unharmed"
            ) from error

    def open(self) -> checkpoints.Saved | None:
        with self._writing():
            self.directory.mkdir(parents=True, exist_ok=True)
            sync_directory(self.directory.parent)
            self._lock = DirectoryLock(self.directory)
        return checkpoints.latest(self.directory)

    def _file(self) -> BinaryIO:
        if self._draft is None:
            self._draft = open(self.directory / _UNFINISHED, "wb", opener=open_private)  # noqa: SIM115
            self._draft.write(checkpoints.HEAD)
        return self._draft

    def add(self, payload: bytes) -> int:
        """Write one frame of the next checkpoint, and give its offset."""
        with self._writing():
            offset = self._file().tell()
            frames.write_frame(self._file(), payload)
        return offset

    def commit(self, manifest: checkpoints.Manifest) -> None:
        self.add(checkpoints.OFFSET.pack(self.add(checkpoints.packed_manifest(manifest))))
        with self._writing():
            with self._file() as file:
                file.flush()
                sync_file(file.fileno())
            self._draft = None
            earlier = checkpoints.checkpoints_in(self.directory)
            number = int(earlier[-1].stem.partition("-")[2]) + 1 if earlier else 1
            os.replace(self.directory / _UNFINISHED, self.directory / f"checkpoint-{number:012}.stc")
            sync_directory(self.directory)
            for path in earlier[: max(0, len(earlier) + 1 - KEPT)]:
                path.unlink()

    def close(self) -> None:
        if self._draft is not None:
            with suppress(OSError):  # on a full disk, closing tries the failed write again
                self._draft.close()
        if self._lock is not None and self._lock.is_held:
            with suppress(OSError):
                (self.directory / _UNFINISHED).unlink()
            self._lock.release()
        self._draft = self._lock = None

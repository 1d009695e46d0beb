"""The lock that gives a checkpoint directory to one run, and ends with that run's process."""

import os
import sys
import threading
from contextlib import suppress
from io import FileIO
from pathlib import Path

from streamcombine.errors import CheckpointError

_open_files: set[FileIO] = set()
_no_fork = threading.Lock()  # so that no child gets a file that is open but not yet in `_open_files`


def _close_in_child() -> None:
    """A flock lasts while any process has the file open, so a child would keep it for a dead parent."""
    _no_fork.release()
    while _open_files:
        _open_files.pop().close()


if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_in_child
    )


class DirectoryLock:
    def __init__(self, directory: Path) -> None:
        with _no_fork:
            self._file = FileIO(directory / "lock", "a")
            _open_files.add(self._file)
        try:
            if sys.platform == "win32":
                msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.release()
            if isinstance(error, BlockingIOError | PermissionError):
                raise CheckpointError(
                    f"the checkpoint directory {directory} is in use by another run; wait for that run to "
                    "end, or stop it. A different job needs a directory and an output of its own. For a "
                    "web server with several workers, aggregate in one other process: see docs/web-workers.md"
                ) from error
            raise CheckpointError(
                f"cannot lock the checkpoint directory {directory}: its file system gives no file locks "
                f"({error.strerror}); turn locking on there, or copy the directory to a local disk "
                "and pass the copy as checkpoint="
            ) from error

    @property
    def is_held(self) -> bool:
        return not self._file.closed

    def release(self) -> None:
        with _no_fork, self._file, suppress(OSError):
            _open_files.discard(self._file)
            if sys.platform != "win32":
                # Closing is not enough if C code has forked, which runs no Python hook.
                fcntl.flock(self._file, fcntl.LOCK_UN)

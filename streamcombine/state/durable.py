"""Making what was written survive a loss of power, as far as the system has a way to."""

import errno
import os
import sys
from functools import partial
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# How file systems say that they do not offer a kind of sync. Any other error is a failed write.
_NOT_OFFERED = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.ENOTTY, errno.EBADF}

open_private = partial(os.open, mode=0o600)  # an opener for files that only their owner may read


def sync_file(descriptor: int) -> None:
    # On macOS, fsync leaves the data in the drive's cache.
    if sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
    os.fsync(descriptor)


def sync_directory(directory: Path) -> None:
    """Make the names in `directory` durable."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # Windows, or a directory that may be entered but not read
        return
    try:
        sync_file(descriptor)
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise
    finally:
        os.close(descriptor)

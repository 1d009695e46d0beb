"""Servers that a workload races against or writes to. Each lives in the working directory, for one race."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_START_SECONDS = 30


@contextmanager
def redis_socket() -> Iterator[str]:
    """A Redis server that keeps nothing on disk. Gives the path of its socket."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "socket")
        options = ["--port", "0", "--unixsocket", path, "--save", "", "--dir", directory]
        with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as server:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not path.exists():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError("redis-server did not start")
                    time.sleep(0.01)
                yield str(path)
            finally:
                server.kill()

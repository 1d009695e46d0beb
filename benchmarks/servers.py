"""Servers that a workload races against or writes to. The tests use them too."""

import os
import shutil
import socket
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


def postgres_programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = [
        *map(Path, filter(None, [shutil.which("initdb")])),
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
    ]
    return found[0].resolve().parent if found else None


class PostgresServer:
    """On a free port of loopback. The user `admin` needs no password, and any other does."""

    def __init__(self, directory: Path) -> None:
        if (programs := postgres_programs()) is None:
            raise RuntimeError("PostgreSQL is not installed")
        self.programs, self._directory = programs, directory
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://admin@127.0.0.1:{self.port}/postgres"
        if os.geteuid() == 0:
            shutil.chown(directory, "nobody", "nogroup")
        self._run("initdb", "-A", "trust", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync")
        rules = "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (directory / "data/pg_hba.conf").write_text(rules)

    def _run(self, program: str, *arguments: str) -> None:
        """PostgreSQL refuses to run as root."""
        as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] * (os.geteuid() == 0)
        command = [*as_nobody, str(self.programs / program), "-D", "data", *arguments]
        subprocess.run(command, cwd=self._directory, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)

    def stop(self) -> None:
        """At once, as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")


@contextmanager
def postgres_server() -> Iterator[PostgresServer]:
    with TemporaryDirectory() as directory:
        (server := PostgresServer(Path(directory))).start()
        try:
            yield server
        finally:
            server.stop()

"""Redis and PostgreSQL on loopback, as fixtures."""

import os
import shutil
import socket
import subprocess
import time
from itertools import count

import pytest

from benchmarks import servers
from tests.support import PATIENCE_SECONDS, need

_database_numbers = count()


def _missing(program):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


class RedisServer:
    def __init__(self, directory):
        self.library = need("redis")
        self.program = shutil.which("redis-server")
        if not self.program:
            _missing("redis-server")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.directory = directory
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = self.library.Redis.from_url(self.url)

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self.directory]
        self.process = subprocess.Popen([self.program, *options], stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.client.ping()
            except self.library.ConnectionError:
                assert self.process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path):
    (server := RedisServer(tmp_path)).start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    need("psycopg")
    if servers.postgres_programs() is None:
        _missing("PostgreSQL")
    with servers.postgres_server() as server:
        yield server


def run_sql(url, statement, parameters=None):
    with need("psycopg").connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty schema, which is quicker to make than a database."""
    name = f"test_{next(_database_numbers)}"
    run_sql(postgres_server.url, f"CREATE SCHEMA {name}")
    return f"{postgres_server.url}?options=-csearch_path%3D{name}"

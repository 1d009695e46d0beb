"""Loads the metering example over HTTP on loopback, and restarts it now and then, by SIGTERM and by SIGKILL.

python -m benchmarks.soak [MINUTES]

It fails if the stored totals differ from what was acknowledged, or if memory or open files grow. It needs the
test extra.
"""

import asyncio
import random
import socket
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from examples.metering import create_app

ROOT = Path(__file__).absolute().parent.parent
LIVES = 6
CLIENTS, TENANTS = 16, 2000
FLAT_MB, FLAT_FILES = 10, 4
SERVE = """
import socket, sys, pathlib, uvicorn
from examples.metering import create_app
app = create_app(pathlib.Path(sys.argv[1]), retries_within="2s")  # or held ids would grow for an hour
config = uvicorn.Config(app, log_level="warning")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
"""


async def load(address: str, until: float, acknowledged: Counter[str], chance: random.Random) -> None:
    async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=60) as client:
        while time.monotonic() < until:
            tenant, units = f"tenant-{chance.randrange(TENANTS)}", chance.randint(1, 9)
            (await client.post(f"/usage/{tenant}", json={"units": units})).raise_for_status()
            acknowledged[tenant] += units
            if chance.random() < 0.01:
                (await client.get(f"/usage/{tenant}/live")).raise_for_status()


async def live(directory: Path, seconds: float, killed: bool, acknowledged: Counter[str]) -> list[tuple]:
    """One life of the service. Gives its megabytes and open files, from the second fifth of it on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        arguments = ["-c", SERVE, directory, str(listener.fileno())]
        server = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, cwd=ROOT, pass_fds=[listener.fileno()]
        )
        try:
            address, until = f"http://127.0.0.1:{listener.getsockname()[1]}", time.monotonic() + seconds
            chance, process, levels = random.Random(acknowledged.total()), psutil.Process(server.pid), []
            loading = asyncio.gather(*(load(address, until, acknowledged, chance) for _ in range(CLIENTS)))
            while not (await asyncio.wait([loading], timeout=seconds / 50))[0]:
                levels.append((process.memory_info().rss / 1e6, process.num_fds()))
            loading.result()
        finally:
            server.kill() if killed else server.terminate()
            await server.wait()
    return levels[len(levels) // 5 :]


async def stored_totals(directory: Path) -> Counter[str]:
    async with create_app(directory).state.flow as flow:
        await flow.drain()
    with closing(sqlite3.connect(directory / "usage.sqlite")) as database:
        return Counter(dict(database.execute("SELECT key, sum(units) FROM hours GROUP BY key")))


async def soak(minutes: float) -> bool:
    acknowledged: Counter[str] = Counter()
    levels = []
    with TemporaryDirectory() as directory:
        for life in range(LIVES):
            killed = life % 2 == 1
            levels += (own := await live(Path(directory), minutes * 60 / LIVES, killed, acknowledged))
            (first_mb, first_files), (last_mb, last_files) = own[0], own[-1]
            print(
                f"{first_mb:.1f} to {last_mb:.1f} MB, {first_files} to {last_files} files, "
                f"then {'SIGKILL' if killed else 'SIGTERM'}",
                flush=True,
            )
        stored = await stored_totals(Path(directory))
    memory_range, file_range = (max(column) - min(column) for column in zip(*levels, strict=True))
    print(f"{acknowledged.total():,} units acknowledged, {stored.total():,} stored")
    print(f"Memory moved within {memory_range:.1f} MB, and open files within {file_range}")
    return stored == acknowledged and memory_range <= FLAT_MB and file_range <= FLAT_FILES


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(soak(float(sys.argv[1]) if sys.argv[1:] else 20)) else 1)

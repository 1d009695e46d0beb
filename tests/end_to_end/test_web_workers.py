"""The example with two web workers and one aggregator, each a process, over real HTTP."""

import asyncio
import itertools
import random
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support import PATIENCE_SECONDS, ROOT, need, python_environment

pytestmark = [pytest.mark.once, pytest.mark.slow]

SHOPS = [f"shop {number}" for number in range(20)]


async def test_the_totals_are_exact_though_the_aggregator_is_killed_under_load(
    tmp_path, redis_server, postgres
):
    httpx, chance = need("httpx"), random.Random(0)
    need("psycopg_pool")
    environment = python_environment(REDIS_URL=redis_server.url, DATABASE_URL=postgres)
    orders, cents, ids, is_loading = Counter(), Counter(), itertools.count(), True

    def start(*arguments, **options):
        process = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)
        processes.enter_context(process)
        processes.callback(process.terminate)
        return process

    async def keep_ordering():
        while is_loading:
            shop, order = chance.choice(SHOPS), {"id": str(next(ids)), "cents": chance.randint(1, 999)}
            for _ in range(chance.choice([1, 1, 2])):
                assert (await client.post(f"/orders/{shop}", json=order)).status_code == 202
            orders[shop] += 1
            cents[shop] += order["cents"]

    async def until_served(condition):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not condition({shop: (await client.get(f"/totals/{shop}")).json() for shop in SHOPS}):
                await asyncio.sleep(0.05)

    with ExitStack() as processes, socket.create_server(("127.0.0.1", 0)) as listener:
        serving = ["-m", "uvicorn", "examples.live_totals:app", "--workers", 2, "--log-level", "warning"]
        start(*serving, "--fd", listener.fileno(), pass_fds=[listener.fileno()], cwd=ROOT)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=PATIENCE_SECONDS) as client:
            load = asyncio.gather(*(keep_ordering() for _ in range(8)))
            for _ in range(4):
                aggregator, sent = start(ROOT / "examples/live_totals.py", cwd=tmp_path), orders.total()
                await until_served(lambda totals, sent=sent: sum(t["orders"] for t in totals.values()) > sent)
                await asyncio.sleep(chance.uniform(0, 3))  # so that some kills follow a checkpoint
                aggregator.kill()
                assert aggregator.wait() == -9
            is_loading = False
            await load
            aggregator = start(ROOT / "examples/live_totals.py", cwd=tmp_path)
            expected = {shop: {"orders": orders[shop], "cents": cents[shop]} for shop in SHOPS}
            await until_served(expected.__eq__)
            aggregator.terminate()
            assert aggregator.wait() == 0
            await until_served(expected.__eq__)
    assert orders.total() > 200

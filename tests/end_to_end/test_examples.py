"""The metering service over real HTTP on loopback, and the chain of runs over sessions."""

import asyncio
import contextlib
import socket
from functools import partial

import pytest

from examples import sessions
from streamcombine.testing import ManualClock
from tests.support import eventually, need, rows, trickle

pytestmark = pytest.mark.one_loop


@pytest.fixture
def create_app(tmp_path):
    need("fastapi")
    need("uvicorn")
    return partial(need("examples.metering").create_app, tmp_path)


@contextlib.asynccontextmanager
async def serving(app):
    uvicorn, httpx = need("uvicorn"), need("httpx")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve(sockets=[listener]))
        try:
            await eventually(lambda: server.started or task.done())
            async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=30) as client:
                yield client
        finally:
            server.should_exit = True
            await task


async def report(client, tenant, units, **more):
    response = await client.post(f"/usage/{tenant}", json={"units": units, **more})
    return response.status_code


async def stored_units(client, tenant, table="minutes"):
    return [period["units"] for period in (await client.get(f"/usage/{tenant}/{table}")).json()]


@pytest.mark.parametrize("options", [{}, {"executor": "process"}], ids=["inline", "process"])
async def test_metering_is_live_and_survives_a_restart_within_a_minute(create_app, options):
    clock = ManualClock()
    app = create_app(clock=clock, **options)
    totals = {"requests": 10, "units": 30}

    async with serving(app) as client:
        assert await asyncio.gather(*(report(client, "acme", 3) for _ in range(10))) == [202] * 10
        assert await report(client, "other", 5, id="retried") == 202
        assert (await client.get("/usage/acme/live")).json() == totals
        assert await stored_units(client, "acme") == []

        await clock.advance(60)
        assert (await client.get("/usage/acme/minutes")).json() == [
            {"start": "1970-01-01T00:00:00Z", **totals}
        ]
        assert (await client.get("/usage/acme/live")).json() == {"requests": 0, "units": 0}
        assert await report(client, "acme", 7, id="retried") == 202

    async with serving(create_app(clock=clock, **options)) as client:
        assert await report(client, "acme", 7, id="retried") == 202
        assert await report(client, "acme", 2) == 202
        await clock.advance("1h")
        assert await stored_units(client, "acme") == [30, 9]
        assert await stored_units(client, "acme", "hours") == [39]
        assert await stored_units(client, "other") == [5]


@pytest.mark.once
async def test_metering_refuses_bad_usage_and_usage_after_a_drain(create_app):
    app = create_app(clock=ManualClock())
    async with serving(app) as client:
        assert await report(client, "acme", "plenty") == 422
        assert await report(client, "acme", 1) == 202
        await app.state.flow.drain()
        assert await report(client, "acme", 1) == 503
        assert await stored_units(client, "acme") == [1]


async def test_visits_count_in_the_hour_in_which_they_end():
    minutes = [("a", 0), ("a", 5), ("a", 6), ("a", 30), ("b", 50), ("c", 55), ("c", 58)]
    clicks = trickle({"user": user, "at": 60 * minute} for user, minute in minutes)
    async with sessions.hourly_visits(clicks) as run:
        assert rows([result async for result in run]) == [
            ((), 0, 3600, {"visits": 3, "users": 2, "mean_clicks": pytest.approx(5 / 3)}),
            ((), 3600, 7200, {"visits": 1, "users": 1, "mean_clicks": 2}),
        ]


@pytest.mark.once
async def test_sessions_example_prints_a_line_per_hour(capsys):
    await sessions.main()
    hours = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert hours[:3] == ["09:00", "10:00", "11:00"]

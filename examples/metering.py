"""A service that meters usage per tenant per minute, on the web server's own event loop.

It can be stopped or killed in the middle of a minute: no usage that it acknowledged is lost.

pip install fastapi uvicorn
python examples/metering.py
curl -X POST localhost:8000/usage/acme --json '{"units": 3}'
curl localhost:8000/usage/acme/live
"""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from datetime import datetime
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, PositiveInt

import streamcombine as stc
from streamcombine.connectors import sqlite_sink


class Usage(BaseModel):
    units: PositiveInt


class Minute(BaseModel):
    start: datetime
    requests: int
    units: int


def create_app(directory: Path = Path("metering-data"), **stream_options: Any) -> FastAPI:
    """Closed minutes go to a database in `directory`, and open ones to a checkpoint there."""
    directory.mkdir(exist_ok=True)
    database = directory / "usage.sqlite"
    inlet = stc.Inlet()
    run = stc.stream(
        inlet,
        stc.Multi(requests=stc.Count(), units=stc.Sum()),
        window=stc.Tumbling("1m"),
        sink=sqlite_sink(database, table="usage"),
        checkpoint=directory / "checkpoint",
        **stream_options,
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with run:  # leaving it suspends, and the next start goes on with the open minute
            yield

    app = FastAPI(lifespan=lifespan)
    app.state.run = run

    @app.post("/usage/{tenant}", status_code=202)
    async def record_usage(tenant: str, usage: Usage) -> None:
        try:
            await inlet.send((tenant, usage.units))
        except stc.InletClosed as error:
            raise HTTPException(503, "metering has stopped") from error
        # Requests that wait here share one save. Leave this out if a crash may cost the last few seconds.
        await run.checkpoint()

    @app.get("/usage/{tenant}/live")
    async def open_minutes(tenant: str) -> list[Minute]:
        results = await run.snapshot(keys=[tenant])
        return [Minute(start=result.window.start, **result.value) for result in results if result.window]

    @app.get("/usage/{tenant}")
    def closed_minutes(tenant: str) -> list[Minute]:
        with closing(sqlite3.connect(database)) as connection:
            rows = connection.execute(
                "SELECT window_start, requests, units FROM usage WHERE key = ? ORDER BY window_start",
                [tenant],
            )
            return [Minute(start=start, requests=requests, units=units) for start, requests, units in rows]

    return app


if __name__ == "__main__":
    uvicorn.run(create_app())

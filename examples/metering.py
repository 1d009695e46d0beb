"""A service that meters usage per tenant, by minute and by hour, on the web server's own event loop.

It can be killed at any instant: usage that it acknowledged counts once. A client that got no answer sends
again with the same id.

pip install fastapi uvicorn
python examples/metering.py
curl -X POST localhost:8000/usage/acme --json '{"id": "call-1", "units": 3}'
curl localhost:8000/usage/acme/live
curl localhost:8000/usage/acme/minutes
"""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field, PositiveInt

import streamcombine as stc
from streamcombine.connectors import sqlite_sink


class Usage(BaseModel):
    id: str = Field(default_factory=lambda: uuid4().hex, min_length=1, max_length=200)
    units: PositiveInt = Field(le=10**9)


class Totals(BaseModel):
    requests: int = 0
    units: int = 0


class Period(Totals):
    start: datetime


def create_app(
    directory: Path = Path("metering-data"), retries_within: str = "1h", **flow_options: Any
) -> FastAPI:
    """Closed minutes and hours go to a database in `directory`, and open ones to a checkpoint there."""
    directory.mkdir(exist_ok=True)
    database = directory / "usage.sqlite"
    inlet = stc.Inlet[tuple[str, int, str]](durable=True)  # tenant, units, id
    dedupe = stc.Dedupe((0, 2), within=retries_within)
    flow = stc.Flow(inlet, dedupe=dedupe, checkpoint=directory / "checkpoint", **flow_options)
    minutes = flow.combine(
        "minutes",
        stc.Multi(requests=stc.Count(), units=stc.Sum(1)),
        key=0,
        window=stc.Tumbling("1m"),
        sink=sqlite_sink(database, table="minutes"),
    )
    minutes.combine(
        "hours",
        stc.Multi(requests=stc.Sum("requests"), units=stc.Sum("units")),
        window=stc.Tumbling("1h"),
        sink=sqlite_sink(database, table="hours"),
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with flow:  # leaving it suspends, and the next start goes on with the open windows
            yield

    app = FastAPI(lifespan=lifespan)
    app.state.flow = flow

    @app.post("/usage/{tenant}", status_code=202)
    async def record_usage(tenant: str, usage: Usage) -> None:
        try:
            await inlet.send((tenant, usage.units, usage.id))
        except (stc.InletClosed, stc.CheckpointError) as error:
            raise HTTPException(503, "the usage was not stored") from error

    @app.get("/usage/{tenant}/live")
    async def this_minute(tenant: str) -> Totals:
        return Totals.model_validate(await minutes.get(tenant, default={}))

    @app.get("/usage/{tenant}/{table}")
    def closed_periods(tenant: str, table: Literal["minutes", "hours"]) -> list[Period]:
        query = f"SELECT window_start, requests, units FROM {table} WHERE key = ? ORDER BY window_start"
        with closing(sqlite3.connect(database)) as connection:
            rows = connection.execute(query, [tenant])
            return [Period(start=start, requests=requests, units=units) for start, requests, units in rows]

    return app


if __name__ == "__main__":
    uvicorn.run(create_app())

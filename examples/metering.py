"""A service that meters usage per tenant per minute, on the web server's own event loop.

pip install fastapi uvicorn
python examples/metering.py
curl -X POST localhost:8000/usage/acme --json '{"units": 3}'
curl localhost:8000/usage/acme/live
"""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, PositiveInt

import streamcombine as stc


class Usage(BaseModel):
    units: PositiveInt


class Minute(BaseModel):
    start: datetime
    requests: int
    units: int


def as_minute(result: stc.Result) -> Minute:
    return Minute(start=result.window.start, **result.value)


def create_app(clock: stc.Clock | None = None, **stream_options: Any) -> FastAPI:
    """Builds the service. Closed minutes go to `app.state.ledger`, which stands in for a database."""
    inlet = stc.Inlet()
    ledger: defaultdict[str, list[Minute]] = defaultdict(list)
    if clock is not None:
        stream_options["clock"] = clock

    async def store(results: list[stc.Result]) -> None:
        for result in results:
            if result.final:
                ledger[result.key].append(as_minute(result))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        totals = stc.Multi(requests=stc.Count(), units=stc.Sum())
        # Leaving the block drains the run, so a shutdown stores the minute still open.
        async with stc.stream(inlet, totals, window=stc.Tumbling("1m"), sink=store, **stream_options) as run:
            app.state.run = run
            yield

    app = FastAPI(lifespan=lifespan)
    app.state.ledger = ledger

    @app.post("/usage/{tenant}", status_code=202)
    async def record_usage(tenant: str, usage: Usage) -> None:
        try:
            await inlet.send((tenant, usage.units))
        except stc.InletClosed as error:
            raise HTTPException(503, "metering has stopped") from error

    @app.get("/usage/{tenant}/live")
    async def open_minutes(tenant: str) -> list[Minute]:
        return [as_minute(result) for result in await app.state.run.snapshot(keys=[tenant])]

    @app.get("/usage/{tenant}")
    async def closed_minutes(tenant: str) -> list[Minute]:
        return ledger.get(tenant, [])

    return app


if __name__ == "__main__":
    uvicorn.run(create_app())

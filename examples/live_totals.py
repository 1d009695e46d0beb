"""Live totals behind any number of web workers.

Each worker adds orders to a Redis stream and reads totals from a PostgreSQL table. One other process
aggregates the stream into that table. It can be killed at any instant, and the totals stay exact.

pip install fastapi uvicorn redis 'psycopg[binary,pool]'
export REDIS_URL=redis://localhost:6379/0 DATABASE_URL=postgresql://localhost/shop
python examples/live_totals.py &
uvicorn examples.live_totals:app --workers 2 &
curl -X POST localhost:8000/orders/north --json '{"id": "order-1", "cents": 250}'
curl localhost:8000/totals/north
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, HTTPException
from psycopg.errors import UndefinedTable
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel, Field
from redis.asyncio import Redis

import streamcombine as stc
from streamcombine.connectors import postgres_sink, redis_source


class Order(BaseModel):
    id: str = Field(min_length=1, max_length=200)
    cents: int = Field(gt=0, le=10**12)


class ShopTotals(BaseModel):
    orders: int = 0
    cents: int = 0


# The web workers, which keep no state


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    check = AsyncConnectionPool.check_connection
    async with (
        Redis.from_url(os.environ["REDIS_URL"]) as app.state.redis,
        AsyncConnectionPool(os.environ["DATABASE_URL"], open=False, check=check) as app.state.pool,
    ):
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/orders/{shop}", status_code=202)
async def add_order(shop: str, order: Order) -> None:
    if len(shop) > 200:
        raise HTTPException(422, "the shop's name is too long")
    await app.state.redis.xadd("orders", {"shop": shop, "id": order.id, "cents": order.cents})


@app.get("/totals/{shop}")
async def totals(shop: str) -> ShopTotals:
    with suppress(UndefinedTable):  # the aggregator has never run
        async with app.state.pool.connection() as connection:
            cursor = await connection.execute("SELECT orders, cents FROM totals WHERE shop = %s", [shop])
            if row := await cursor.fetchone():
                return ShopTotals(orders=row[0], cents=row[1])
    return ShopTotals()


# The one aggregator


async def aggregate() -> None:
    run = stc.stream(
        redis_source("orders", url=os.environ["REDIS_URL"]),
        stc.Multi(orders=stc.Count(), cents=stc.Sum("cents")),
        key="shop",
        dedupe=stc.Dedupe(("shop", "id"), within="1h"),  # a client that got no answer sends again
        emit_every="250ms",
        sink=postgres_sink(os.environ["DATABASE_URL"], "totals", upsert=True),
        checkpoint="totals-state",
        checkpoint_every="2s",
    )
    async with run:  # leaving it suspends
        waiting = asyncio.create_task(run.wait())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, waiting.cancel)
        with suppress(asyncio.CancelledError):
            await waiting


if __name__ == "__main__":
    stc.run_sync(aggregate())

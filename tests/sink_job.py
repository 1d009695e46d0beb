"""A job into a table or Parquet folders, and a way to kill it often.

python -m tests.sink_job DIRECTORY KIND URL KILLS
"""

import asyncio
import logging
import os
import random
import signal
import sys
import time
from importlib import import_module
from pathlib import Path

import streamcombine as stc
from streamcombine.connectors import parquet_sink, postgres_sink, sqlite_sink
from tests.crash_job import Events

COUNT = 120_000
KINDS = {
    "postgres": stc.Tumbling(10),
    "postgres upsert": stc.Session(2),
    "sqlite upsert": stc.Sliding(300, 100),
    "parquet": stc.Tumbling(10),
}


def sink_of(directory, kind, url):
    if kind == "parquet":
        return parquet_sink(directory / "out", partition_by="hour")
    make, place = (postgres_sink, url) if "postgres" in kind else (sqlite_sink, directory / "out")
    return make(place, upsert="upsert" in kind)


def job(kind, count=COUNT, pause=0, **options):
    return stc.stream(
        Events(count, pause), stc.Sum(), timestamp=2, window=KINDS[kind], max_delay=5, **options
    )


async def run(directory, kind, url, count=COUNT, pause=0, started=lambda: None, **options):
    options |= {"emit_every": "5ms"} if "upsert" in kind else {}
    sink = sink_of(directory, kind, url)
    async with job(kind, count, pause, sink=sink, checkpoint=directory / "state", **options) as running:
        started()
        await running.wait()


def kill_once(directory, kind, url, chance):
    reading, writing = os.pipe()
    options = {"checkpoint_every": "20ms", **chance.choice([{}, {}, {"workers": 3, "executor": "thread"}])}
    if (child := os.fork()) == 0:
        try:
            asyncio.run(run(directory, kind, url, COUNT, 0.004, lambda: os.write(writing, b"!"), **options))
        except BaseException:
            logging.exception("the job failed")
        os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        if chance.random() < 0.8:  # or else the kill may fall on the taking back
            pipe.read(1)
        time.sleep(chance.uniform(0, 0.15))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


if __name__ == "__main__":
    directory, kind, url, kills = Path(sys.argv[1]), *sys.argv[2:]
    sink_of(directory, kind, url)  # imports its library once, for all the forks
    if kind == "parquet":
        import_module("pyarrow").array([0])  # and the libraries that pyarrow imports at its first array
    chance = random.Random(kind)
    for _ in range(int(kills)):
        kill_once(directory, kind, url, chance)
    asyncio.run(run(directory, kind, url))

"""Kills a service again and again while it takes durable sends, saves and trims, and checks its counts.

python -m tests.durable_job DIRECTORY KILLS DEDUPE

Each life is a fork of this process, which is quicker than importing anew. It writes to a pipe which ids it is
about to send, and which were acknowledged.
"""

import asyncio
import itertools
import logging
import os
import random
import signal
import sys
import time
from pathlib import Path

import streamcombine as stc

SENDERS, KILLS_PER_DIRECTORY = 8, 25


def service(directory, has_dedupe):
    dedupe = stc.Dedupe("id", within="1d") if has_dedupe else None
    inlet = stc.Inlet(durable=True)
    flow = stc.Flow(inlet, dedupe=dedupe, checkpoint=directory, checkpoint_every="5ms")
    return inlet, flow, flow.combine("each", stc.Count(), key="id"), flow.combine("all", stc.Count(), key=())


async def serve(directory, has_dedupe, ids, pipe):
    inlet, flow, each, _ = service(directory, has_dedupe)

    async def keep_sending(send):
        for number in ids:
            os.write(pipe, b"sending %d\n" % number)
            await send({"id": number})
            os.write(pipe, b"stored %d\n" % number)

    async with flow:
        await asyncio.gather(*map(keep_sending, [each.send_and_get, *[inlet.send] * (SENDERS - 1)]))


def one_life(directory, has_dedupe, ids, chance):
    """Gives the ids that were being sent, and those that were acknowledged."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            asyncio.run(serve(directory, has_dedupe, ids, writing))
        except BaseException:
            logging.exception("the service failed")
        os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        told = pipe.readline() if chance.random() < 0.8 else b""  # or else the kill may fall on the replay
        time.sleep(chance.uniform(0, 0.04))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        lines = [line.split() for line in (told + pipe.read()).splitlines()]
    return [{int(number) for word, number in lines if word == wanted} for wanted in (b"sending", b"stored")]


async def counts(directory, has_dedupe, retried):
    inlet, flow, each, total = service(directory, has_dedupe)
    async with flow:
        for number in retried:
            await inlet.send({"id": number})
        return {result.key: result.value for result in await each.snapshot()}, await total.get((), 0)


def trial(directory, kills, has_dedupe, chance):
    sent, stored = set(), set()
    for _ in range(kills):
        retried = [*(sent - stored), *chance.sample(sorted(stored), min(len(stored), 5))] * has_dedupe
        ids = itertools.chain(retried, itertools.count(max(sent, default=0) + 1 + SENDERS))
        sending, acknowledged = one_life(directory, has_dedupe, ids, chance)
        sent, stored = sent | sending, stored | acknowledged
    counted, total = asyncio.run(counts(directory, has_dedupe, sent - stored if has_dedupe else ()))
    assert set(counted.values()) == {1}
    assert total == len(counted)
    assert (sent if has_dedupe else stored) <= counted.keys() <= sent
    return len(stored)


if __name__ == "__main__":
    logging.getLogger("streamcombine").setLevel(logging.ERROR)
    base, kills, has_dedupe = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True"
    seeds = range(kills // KILLS_PER_DIRECTORY)
    print(
        sum(trial(base / str(seed), KILLS_PER_DIRECTORY, has_dedupe, random.Random(seed)) for seed in seeds)
    )

"""The Ray executor. What needs a cluster is in on_ray.py, and runs in a network namespace of its own."""

import asyncio
import random

import pytest

import streamcombine as stc
from streamcombine.runtime.executors.calls import CALLS_IN_FLIGHT, CallPipe
from tests.support import need, pytest_on_loopback, spin

pytestmark = pytest.mark.once


@pytest.mark.timeout(660)
@pytest.mark.slow
def test_on_two_nodes():
    need("ray")
    pytest_on_loopback("tests/on_ray.py")


@pytest.mark.slow
async def test_no_cluster_is_started_unasked():
    ray = need("ray")
    with pytest.raises(stc.OptionError, match=r"ray\.init\(\)"):
        await stc.combine_by_key([("a", 1)], stc.Sum(), executor="ray")
    assert not ray.is_initialized()


async def test_calls_that_overtake_each_other_keep_order_and_are_bounded():
    sender, receiver, dice = CallPipe(), CallPipe(), random.Random(0)
    payloads = [str(n).encode() for n in range(3000)]
    sent, arrivals = [], []

    async def deliver(number, some):
        await spin(dice.randrange(20))
        arrivals.append(number)
        await receiver.incoming.put_in_turn(number, some)

    async def send():
        for payload in payloads:
            await sender.send(payload)
            sent.append(payload)

    tasks = [asyncio.create_task(sender.push(deliver)) for _ in range(CALLS_IN_FLIGHT)]
    tasks.append(asyncio.create_task(send()))
    await spin(1000)
    assert 0 < len(sent) < 500
    assert [await receiver.receive() for _ in payloads] == payloads
    assert arrivals != sorted(arrivals)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)

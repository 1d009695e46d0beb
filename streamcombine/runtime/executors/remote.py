"""Workers outside the caller's process, whatever joins them. Host `n` has worker `n` and merge stage `n`."""

import asyncio
import logging
import pickle
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from streamcombine.errors import WorkerError
from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, Links
from streamcombine.runtime.executors.local import launch
from streamcombine.runtime.executors.nodes import StageNode, WorkerNode
from streamcombine.runtime.executors.reader import WorkerReader
from streamcombine.runtime.executors.wire import Pipe, Wire, error_of, failure
from streamcombine.runtime.tasks import Pacer, Tasks
from streamcombine.stages.messages import Credit, Failed, Logged
from streamcombine.wording import log


class WorkerLost(WorkerError):
    """A cluster lost a worker, which it can replace."""


def connect(job: Job, hosts: Sequence[Pipe], replies: Channel, tasks: Tasks) -> Links:
    """The caller's side. A pipe whose host has died must raise."""
    wire = Wire(job)
    first_to_log: dict[Logged, int] = {}

    async def listen(number: int) -> None:
        pacer = Pacer()
        while True:
            message = await wire.receive(hosts[number], f"worker {number}")
            if isinstance(message, Failed):
                raise error_of(message)
            if not isinstance(message, Logged):
                await replies.put(message)
            elif first_to_log.setdefault(message, number) == number:  # each worker may find the same thing
                logging.getLogger(message.logger).log(message.level, "%s", message.text)
            await pacer.give_turn()

    outgoing = [Channel() for _ in hosts]
    for number, channel in enumerate(outgoing):
        tasks.spawn(wire.forward(channel, hosts[number]))
        tasks.spawn(listen(number))
    return Links(outgoing, outgoing[: job.stages])


async def serve(order: bytes, number: int, caller: Pipe, peers: Mapping[int, Pipe]) -> None:
    """A host's side, until it is killed. `order` is the pickled job.

    A pipe whose other end has died must only wait: noticing that is up to the executor, which knows why.
    """
    tasks = Tasks()
    try:
        async with AsyncExitStack() as cleanup:
            _start_host(pickle.loads(order), number, caller, peers, tasks, cleanup)
            await tasks.join()
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError):
            raise
        await caller.send(failure(error, number))
        await asyncio.Event().wait()


class _ToCaller(logging.Handler):
    """Only the caller's process has the user's logging set up."""

    def __init__(self, replies: Channel) -> None:
        super().__init__()
        self._replies, self._loop = replies, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        message = Logged(record.name, record.levelno, record.getMessage())
        self._loop.call_soon_threadsafe(self._replies.post, message)


def _start_host(
    job: Job, number: int, caller: Pipe, peers: Mapping[int, Pipe], tasks: Tasks, cleanup: AsyncExitStack
) -> None:
    wire, replies = Wire(job), Channel()
    if job.ambient:
        job.ambient.adopt()
    log.handlers, log.propagate = [_ToCaller(replies)], False
    stages = [Channel() for _ in range(job.stages)]
    if number < job.stages:
        stages[number] = launch(StageNode(job, number, replies, threaded=False), tasks, cleanup)
    worker = launch(WorkerNode(job, number, stages, replies, threaded=False), tasks, cleanup)
    reader = WorkerReader(job, number, worker, replies, tasks, cleanup)

    async def listen_to_caller() -> None:
        while True:
            message = await wire.receive(caller, "the caller")
            if isinstance(message, Credit):
                stages[number].post(message)
            else:
                await reader.pass_on(message)

    async def listen_to_peer(peer: int) -> None:
        while True:
            await stages[number].put(await wire.receive(peers[peer], f"worker {peer}"))

    tasks.spawn(listen_to_caller())
    tasks.spawn(wire.forward(replies, caller))
    for peer, pipe in peers.items():
        if peer < job.stages:
            tasks.spawn(wire.forward(stages[peer], pipe))
        if number < job.stages:
            tasks.spawn(listen_to_peer(peer))

"""Workers outside the caller's process, whatever joins them.

Host `n` has worker `n` and merge stage `n` of each view.
"""

import asyncio
import logging
import pickle
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from streamcombine.errors import WorkerError
from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, Link, ViewLink
from streamcombine.runtime.executors.local import launch
from streamcombine.runtime.executors.nodes import Links, StageNode, WorkerNode
from streamcombine.runtime.executors.reader import WorkerReader
from streamcombine.runtime.executors.wire import Pipe, Wire, error_of, failure
from streamcombine.runtime.tasks import Pacer, Tasks
from streamcombine.stages.messages import Credit, Failed, Logged, Tagged
from streamcombine.wording import log


class WorkerLost(WorkerError):
    """A cluster lost a worker, which it can replace."""


def connect(
    jobs: Sequence[Job], hosts: Sequence[Pipe], replies: Channel[Tagged], tasks: Tasks
) -> list[Links]:
    """The caller's side. A pipe whose host has died must raise."""
    wire = Wire(jobs)
    first_to_log: dict[Logged, int] = {}

    async def listen(number: int) -> None:
        pacer = Pacer()
        while True:
            _, message = tagged = await wire.receive(hosts[number], f"worker {number}")
            if isinstance(message, Failed):
                raise error_of(message)
            if not isinstance(message, Logged):
                await replies.put(tagged)
            elif first_to_log.setdefault(message, number) == number:  # each worker may find the same thing
                logging.getLogger(message.logger).log(message.level, "%s", message.text)
            await pacer.give_turn()

    outgoing = [Channel[Tagged]() for _ in hosts]
    for number, channel in enumerate(outgoing):
        tasks.spawn(wire.forward(channel, hosts[number]))
        tasks.spawn(listen(number))
    links = [[ViewLink(channel, view) for channel in outgoing] for view in range(len(jobs))]
    return [Links(own, own[: job.stages]) for own, job in zip(links, jobs, strict=True)]


async def serve(order: bytes, number: int, caller: Pipe, peers: Mapping[int, Pipe]) -> None:
    """A host's side, until it is killed. `order` is the pickled jobs.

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

    def __init__(self, replies: Link) -> None:
        super().__init__()
        self._replies, self._loop = replies, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        message = Logged(record.name, record.levelno, record.getMessage())
        self._loop.call_soon_threadsafe(self._replies.post, message)


def _start_host(
    jobs: Sequence[Job],
    number: int,
    caller: Pipe,
    peers: Mapping[int, Pipe],
    tasks: Tasks,
    cleanup: AsyncExitStack,
) -> None:
    wire, replies = Wire(jobs), Channel[Tagged]()
    if ambient := jobs[0].ambient:
        ambient.adopt()
    log.handlers, log.propagate = [_ToCaller(ViewLink(replies, 0))], False
    most_stages = max(job.stages for job in jobs)
    to_peers = {peer: Channel[Tagged]() for peer in peers if peer < most_stages}
    stages: dict[int, Link] = {}  # by view
    workers = []
    for view, job in enumerate(jobs):
        to_caller = ViewLink(replies, view)
        if number < job.stages:
            stages[view] = launch(StageNode(job, number, to_caller, threaded=False), tasks, cleanup)
        shuffle = [stages[view] if n == number else ViewLink(to_peers[n], view) for n in range(job.stages)]
        workers.append(launch(WorkerNode(job, number, shuffle, to_caller, threaded=False), tasks, cleanup))
    reader = WorkerReader(jobs, number, workers, ViewLink(replies, 0), tasks, cleanup)

    async def listen_to_caller() -> None:
        while True:
            view, message = await wire.receive(caller, "the caller")
            if isinstance(message, Credit):
                stages[view].post(message)
            else:
                await reader.pass_on(view, message)

    async def listen_to_peer(peer: int) -> None:
        while True:
            view, message = await wire.receive(peers[peer], f"worker {peer}")
            await stages[view].put(message)

    tasks.spawn(listen_to_caller())
    tasks.spawn(wire.forward(replies, caller))
    for peer, pipe in peers.items():
        if peer in to_peers:
            tasks.spawn(wire.forward(to_peers[peer], pipe))
        if number < most_stages:
            tasks.spawn(listen_to_peer(peer))

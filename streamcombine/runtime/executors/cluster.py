"""Each worker in a Ray actor. Actors call each other directly; the caller is no actor, so it fetches."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import cache, partial
from typing import Any

from streamcombine import core
from streamcombine.errors import OptionError, WorkerError
from streamcombine.extras import require
from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.executors.calls import CALLS_IN_FLIGHT, CallPipe
from streamcombine.runtime.executors.nodes import Links
from streamcombine.runtime.executors.remote import WorkerLost, connect, serve
from streamcombine.runtime.tasks import Tasks
from streamcombine.runtime.threads import Threads
from streamcombine.stages.messages import Tagged
from streamcombine.state.serializers import Pickle

_CALLER = -1
_START_SECONDS = 300


def _ray() -> Any:
    return require("ray", "ray", 'executor="ray"')


async def _call(thread: Threads, worker: int, method: Any, *arguments: Any) -> Any:
    """Submitting a call can block, so that is done on a thread."""
    try:
        return await asyncio.wrap_future(await thread.call(lambda: method.remote(*arguments).future()))
    except _ray().exceptions.RayError as error:
        reason = " ".join(str(error).split())
        raise WorkerLost(f"Ray lost worker {worker} or its node: {reason:.1000}") from error


def _start_pushing(
    pipe: CallPipe, sender: int, receiver: int, actor: Any, thread: Threads, tasks: Tasks
) -> None:
    for _ in range(CALLS_IN_FLIGHT):
        tasks.spawn(pipe.push(partial(_call, thread, receiver, actor.deliver, sender)))


class Host:
    """The actor. It holds one partition worker and one merge stage of each view."""

    def __init__(self, number: int, workers: int) -> None:
        self._number = number
        self._pipes = {other: CallPipe() for other in range(_CALLER, workers) if other != number}

    async def ready(self) -> None:
        """A call of this returns once Ray has started the actor."""

    async def serve(self, order: bytes, actors: list[Any]) -> None:
        """Ends only by raising, when a peer cannot be reached."""
        tasks, thread = Tasks(), Threads()
        peers = {other: pipe for other, pipe in self._pipes.items() if other != _CALLER}
        for other, pipe in peers.items():
            _start_pushing(pipe, self._number, other, actors[other], thread, tasks)
        tasks.spawn(serve(order, self._number, self._pipes[_CALLER], peers))
        await tasks.join()

    async def deliver(self, sender: int, number: int, payloads: list[bytes]) -> None:
        await self._pipes[sender].incoming.put_in_turn(number, payloads)

    async def fetch(self) -> list[bytes]:
        return await self._pipes[_CALLER].outgoing.get_all()


@cache
def _host_class() -> Any:
    return _ray().remote(Host)


def _placements(workers: int) -> list[dict[str, Any]]:
    """Options that give each worker a node, in proportion to CPUs. Ray's SPREAD sometimes puts all on one."""
    cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in _ray().nodes() if node["Alive"]}
    turns = sorted((turn / cpus[node], node) for node in cpus if cpus[node] for turn in range(workers))
    if not turns:
        # By default an actor asks for one CPU until it is placed, which makes an autoscaler add nodes.
        return [{"scheduling_strategy": "SPREAD"}] * workers
    prefer = _ray().util.scheduling_strategies.NodeAffinitySchedulingStrategy
    # Asking for no CPU places an actor on a busy node too, and on those that are left after a failure.
    # It asks for a byte of memory, since Ray puts an actor that asks for nothing on a random node.
    request = {"num_cpus": 0, "memory": 1}
    return [{"scheduling_strategy": prefer(node, soft=True), **request} for _, node in turns[:workers]]


def _create(actors: list[Any], workers: int) -> None:
    if not _ray().is_initialized():
        raise OptionError(
            'executor="ray" runs on the cluster that you are connected to; call ray.init() first'
        )
    options: dict[str, Any] = {"max_concurrency": CALLS_IN_FLIGHT * workers + 3}
    if core.backend.NAME == "python":
        options["runtime_env"] = {"env_vars": {"STREAMCOMBINE_NO_EXTENSIONS": "1"}}
    for number, placement in enumerate(_placements(workers)):
        actors.append(_host_class().options(**placement, **options).remote(number, workers))


def _release(actors: list[Any]) -> None:
    for actor in actors:
        if _ray().is_initialized():  # disconnecting has released them
            _ray().kill(actor)


async def start(
    jobs: Sequence[Job], replies: Channel[Tagged], tasks: Tasks, cleanup: AsyncExitStack
) -> list[Links]:
    order, workers = Pickle().dumps(jobs), jobs[0].workers
    actors: list[Any] = []
    thread = Threads()
    cleanup.push_async_callback(thread.close, partial(_release, actors))
    await thread.call(_create, actors, workers)
    try:
        async with asyncio.timeout(_START_SECONDS):
            for number, actor in enumerate(actors):
                await _call(thread, number, actor.ready)
    except TimeoutError:
        raise WorkerError(
            f"Ray did not start {workers} workers in {_START_SECONDS} s; "
            "see with `ray status` that the cluster has a live node with CPUs"
        ) from None
    pipes = [CallPipe() for _ in actors]
    for number, (actor, pipe) in enumerate(zip(actors, pipes, strict=True)):
        tasks.spawn(_call(thread, number, actor.serve, order, actors))
        tasks.spawn(pipe.pull(partial(_call, thread, number, actor.fetch)))
        _start_pushing(pipe, _CALLER, number, actor, thread, tasks)
    return connect(jobs, pipes, replies, tasks)

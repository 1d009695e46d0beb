"""Where workers and merge stages run. Each executor starts them, and gives the links to them."""

from contextlib import AsyncExitStack

from streamcombine.errors import WorkerError
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.executors import local
from streamcombine.runtime.shuffle import Links
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.job import Job


class WorkerLost(WorkerError):
    """A cluster lost a worker, which it can replace."""


async def start(executor: str, job: Job, replies: Channel, tasks: Tasks, cleanup: AsyncExitStack) -> Links:
    if executor == "process":
        from streamcombine.runtime.executors import process

        return await process.start(job, replies, tasks, cleanup)
    if executor == "ray":
        from streamcombine.runtime.executors import cluster

        return await cluster.start(job, replies, tasks, cleanup)
    return local.start(job, replies, tasks, cleanup, threaded=executor == "thread")

"""Choosing an executor."""

from contextlib import AsyncExitStack

from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, Links
from streamcombine.runtime.executors import cluster, local, process
from streamcombine.runtime.tasks import Tasks


async def start_workers(
    executor: str, job: Job, replies: Channel, tasks: Tasks, cleanup: AsyncExitStack
) -> Links:
    """Start the workers and merge stages. They answer on `replies`, and run until `cleanup` unwinds."""
    if job.remote:
        start = process.start if executor == "process" else cluster.start
        return await start(job, replies, tasks, cleanup)
    return local.start(job, replies, tasks, cleanup, threaded=executor == "thread")

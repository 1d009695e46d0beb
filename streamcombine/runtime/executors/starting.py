"""Choosing an executor."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, ViewLink
from streamcombine.runtime.executors import cluster, local, process
from streamcombine.runtime.executors.nodes import Links
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.messages import Tagged


async def start_workers(
    executor: str, jobs: Sequence[Job], replies: Channel[Tagged], tasks: Tasks, cleanup: AsyncExitStack
) -> list[Links]:
    """Start each view's workers and stages. They answer on `replies`, and run until `cleanup` unwinds."""
    if jobs[0].remote:
        start = process.start if executor == "process" else cluster.start
        return await start(jobs, replies, tasks, cleanup)
    threaded = executor == "thread"
    return [local.start(job, ViewLink(replies, n), tasks, cleanup, threaded) for n, job in enumerate(jobs)]

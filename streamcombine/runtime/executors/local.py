"""Workers and merge stages as tasks on the caller's loop, each with a thread to work on if asked."""

from contextlib import AsyncExitStack

from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, Links
from streamcombine.runtime.executors.nodes import StageNode, WorkerNode
from streamcombine.runtime.tasks import Tasks


def launch(node: WorkerNode | StageNode, tasks: Tasks, cleanup: AsyncExitStack) -> Channel:
    cleanup.push_async_callback(node.close)
    tasks.spawn(node.run())
    return node.inbox


def start(job: Job, replies: Channel, tasks: Tasks, cleanup: AsyncExitStack, threaded: bool) -> Links:
    stages = [launch(StageNode(job, n, replies, threaded), tasks, cleanup) for n in range(job.stages)]
    if job.fused:
        return Links(stages, stages)
    workers = [
        launch(WorkerNode(job, n, stages, replies, threaded), tasks, cleanup) for n in range(job.workers)
    ]
    return Links(workers, stages)

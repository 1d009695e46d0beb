"""Workers and merge stages as tasks on the caller's loop, each with a thread to work on if asked."""

from contextlib import AsyncExitStack

from streamcombine.runtime.channel import Channel
from streamcombine.runtime.nodes import StageNode, WorkerNode
from streamcombine.runtime.shuffle import Links
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.job import Job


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

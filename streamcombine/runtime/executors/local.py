"""Workers and merge stages as tasks on the caller's loop, each with a thread to work on if asked."""

from contextlib import AsyncExitStack

from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel, Link
from streamcombine.runtime.executors.nodes import Links, StageNode, WorkerNode
from streamcombine.runtime.tasks import Tasks
from streamcombine.stages.messages import Message


def launch(node: WorkerNode | StageNode, tasks: Tasks, cleanup: AsyncExitStack) -> Channel[Message]:
    cleanup.push_async_callback(node.close)
    tasks.spawn(node.run())
    return node.inbox


def start(job: Job, replies: Link, tasks: Tasks, cleanup: AsyncExitStack, threaded: bool) -> Links:
    nodes = [StageNode(job, n, replies, threaded) for n in range(job.stages)]
    stages = [launch(node, tasks, cleanup) for node in nodes]
    if job.fused:
        return Links(stages, stages, nodes[0])
    workers = [
        launch(WorkerNode(job, n, stages, replies, threaded), tasks, cleanup) for n in range(job.workers)
    ]
    return Links(workers, stages)

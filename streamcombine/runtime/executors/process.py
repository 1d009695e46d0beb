"""Each worker in a fresh interpreter, joined to the caller and to the others by socket pairs.

Workers are plain subprocesses: multiprocessing would import the user's main module again.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import NoReturn

from streamcombine import core
from streamcombine.errors import OptionError, WorkerError
from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.executors.nodes import Links
from streamcombine.runtime.executors.remote import connect, serve
from streamcombine.runtime.executors.sockets import SocketPipe
from streamcombine.runtime.loops import run_sync
from streamcombine.runtime.tasks import Tasks
from streamcombine.runtime.threads import Threads
from streamcombine.stages.messages import Tagged
from streamcombine.state.serializers import Pickle

_BOOT = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import main; main()"
_EXIT_POLLS, _POLL_SECONDS = 100, 0.01


class _Processes:
    """Spawning and reaping block, so both are done on a thread."""

    def __init__(self) -> None:
        self.children: list[subprocess.Popen[bytes]] = []
        self.ends: list[socket.socket] = []

    def spawn(self, workers: int, stages: int) -> None:
        environment = {**os.environ, "STREAMCOMBINE_NO_EXTENSIONS": str(int(core.backend.NAME == "python"))}
        search_path = json.dumps(list(map(str, sys.path)))
        peers: list[dict[int, socket.socket]] = [{} for _ in range(workers)]
        with ExitStack() as theirs:
            for number in range(workers):
                for later in range(number + 1, workers if number < stages else 0):
                    pair = socket.socketpair()
                    peers[number][later], peers[later][number] = map(theirs.enter_context, pair)
                ours, caller = socket.socketpair()
                self.ends.append(ours)
                theirs.enter_context(caller)
                ends = {peer: end.fileno() for peer, end in peers[number].items()}
                arguments = [search_path, json.dumps([number, caller.fileno(), list(ends.items())])]
                child = subprocess.Popen(
                    [sys.executable, "-u", "-c", _BOOT, *arguments],
                    stdin=subprocess.PIPE,
                    pass_fds=[caller.fileno(), *ends.values()],
                    env=environment,
                    start_new_session=True,  # Ctrl-C is the caller's to act on
                )
                self.children.append(child)
                for end in (caller, *peers[number].values()):
                    end.close()

    def kill(self) -> None:
        for child in self.children:
            child.kill()
        for child in self.children:
            child.communicate()
        for end in self.ends:
            end.close()


async def _report_death(number: int, child: "subprocess.Popen[bytes]") -> NoReturn:
    for _ in range(_EXIT_POLLS):
        if child.poll() is None:
            await asyncio.sleep(_POLL_SECONDS)
    code = child.returncode
    how = "closed its connection" if code is None else f"exited with status {code}"
    if code is not None and code < 0:
        how = f"was killed by signal {-code}" + (", as happens when memory runs out" if code == -9 else "")
    raise WorkerError(f"worker {number} (process {child.pid}) {how}")


async def start(
    jobs: Sequence[Job], replies: Channel[Tagged], tasks: Tasks, cleanup: AsyncExitStack
) -> list[Links]:
    if os.name != "posix":
        raise OptionError(
            'executor="process" needs Linux, macOS or another POSIX system; use executor="thread"'
        )
    order, workers = Pickle().dumps(jobs), jobs[0].workers
    processes, thread = _Processes(), Threads()
    cleanup.push_async_callback(thread.close, processes.kill)
    try:
        await thread.call(processes.spawn, workers, max(job.stages for job in jobs))
    except OSError as error:
        raise WorkerError(f"cannot start {workers} workers: {error.strerror}; ask for fewer") from error
    pipes = []
    for number, (child, end) in enumerate(zip(processes.children, processes.ends, strict=True)):
        pipes.append(await SocketPipe.open(end, partial(_report_death, number, child)))
        cleanup.push_async_callback(pipes[-1].close)
    for pipe in pipes:
        await pipe.send(order)
    return connect(jobs, pipes, replies, tasks)


def _exit_with_parent(descriptor: int) -> None:
    """The parent holds the other end of this pipe and never writes to it."""
    os.read(descriptor, 1)
    os._exit(1)


async def _wait_to_be_killed() -> NoReturn:
    while True:
        await asyncio.Event().wait()


async def _host(number: int, caller_end: int, peer_ends: list[tuple[int, int]]) -> None:
    async def pipe_at(descriptor: int) -> SocketPipe:
        os.set_inheritable(descriptor, False)
        return await SocketPipe.open(socket.socket(fileno=descriptor), _wait_to_be_killed)

    caller = await pipe_at(caller_end)
    peers = {peer: await pipe_at(end) for peer, end in peer_ends}
    await serve(await caller.receive(), number, caller, peers)


def main() -> None:
    threading.Thread(target=_exit_with_parent, args=[sys.stdin.fileno()], daemon=True).start()
    run_sync(_host(*json.loads(sys.argv[2])))

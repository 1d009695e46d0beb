"""What the supervisor lends a driver for one attempt at a run."""

from contextlib import AsyncExitStack
from typing import NamedTuple

from streamcombine.runtime.callbacks import Callbacks
from streamcombine.runtime.tasks import Signal, Tasks


class Attempt(NamedTuple):
    """The supervisor joins `tasks`, and then unwinds `cleanup`."""

    tasks: Tasks
    cleanup: AsyncExitStack
    callbacks: Callbacks
    changed: Signal  # notified when results arrive or are taken, and when the input ends

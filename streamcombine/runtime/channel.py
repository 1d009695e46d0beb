"""The bounded, ordered link between two parts of a run."""

from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

from streamcombine.runtime.tasks import Signal
from streamcombine.stages.messages import Data, Message

# Each message holds a bounded number of rows, so this bounds the records in flight.
CAPACITY = 4
_LARGE_ROWS = 1 << 18


def _is_large(message: Message) -> bool:
    return isinstance(message, Data) and len(message.piece) > _LARGE_ROWS


class Channel:
    """It needs no closing: a failure cancels the tasks at both ends."""

    def __init__(self) -> None:
        self._messages: deque[Message] = deque()
        self._filled = Signal()
        self._emptied = Signal()
        self._is_awaited = False
        self.is_in_step = False  # `put` waits until the receiver has dealt with the message

    async def put(self, message: Message) -> None:
        while len(self._messages) >= (1 if _is_large(message) else CAPACITY):
            await self._emptied.wait()
        self.post(message)
        while self.is_in_step and (self._messages or not self._is_awaited):
            await self._emptied.wait()

    def post(self, message: Message) -> None:
        """Put without waiting. For a message that answers another, so that their number is bounded too."""
        self._messages.append(message)
        self._filled.notify()

    def get_while(self, wanted: Callable[[Message], bool]) -> list[Any]:
        """Take the messages that are here already, up to the first that is not `wanted`."""
        taken = [self._messages.popleft() for _ in list(takewhile(wanted, self._messages))]
        self._emptied.notify()
        return taken

    async def get(self) -> Message:
        self._is_awaited = True
        while not self._messages:
            if self.is_in_step:
                self._emptied.notify()
            await self._filled.wait()
        self._is_awaited = False
        self._emptied.notify()
        return self._messages.popleft()


class Links(NamedTuple):
    """The inbox of each worker and merge stage. When the two are fused, they are the same."""

    workers: list[Channel]
    stages: list[Channel]

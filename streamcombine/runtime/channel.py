"""The bounded, ordered link between two parts of a run."""

from collections import deque

from streamcombine.runtime.tasks import Signal
from streamcombine.stages.messages import Message

# Each message holds a bounded number of rows, so this bounds the records in flight.
CAPACITY = 4


class Channel:
    """It needs no closing: a failure cancels the tasks at both ends."""

    def __init__(self) -> None:
        self._messages: deque[Message] = deque()
        self._filled = Signal()
        self._emptied = Signal()

    async def put(self, message: Message) -> None:
        while len(self._messages) >= CAPACITY:
            await self._emptied.wait()
        self.post(message)

    def post(self, message: Message) -> None:
        """Put without waiting. For credit, which is bounded by what it pays for."""
        self._messages.append(message)
        self._filled.notify()

    async def get(self) -> Message:
        while not self._messages:
            await self._filled.wait()
        self._emptied.notify()
        return self._messages.popleft()

"""The bounded, ordered link between two parts of a run."""

from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import Any, Generic, Protocol, TypeVar

from streamcombine.runtime.tasks import Signal
from streamcombine.stages.messages import Data, Message, Tagged

T = TypeVar("T", Message, Tagged)

# Each message holds a bounded number of rows, so this bounds the records in flight.
CAPACITY = 4
_LARGE_ROWS = 1 << 18


def _is_large(item: Message | Tagged) -> bool:
    message = item.message if isinstance(item, Tagged) else item
    return isinstance(message, Data) and len(message.piece) > _LARGE_ROWS


class Channel(Generic[T]):
    """It needs no closing: a failure cancels the tasks at both ends."""

    def __init__(self) -> None:
        self._messages: deque[T] = deque()
        self._filled = Signal()
        self._emptied = Signal()
        self._is_awaited = False
        self.is_in_step = False  # `put` waits until the receiver has dealt with the message

    @property
    def is_drained(self) -> bool:
        """Whether the receiver has dealt with every message."""
        return self._is_awaited and not self._messages

    async def put(self, message: T) -> None:
        while len(self._messages) >= (1 if _is_large(message) else CAPACITY):
            await self._emptied.wait()
        self.post(message)
        while self.is_in_step and (self._messages or not self._is_awaited):
            await self._emptied.wait()

    def post(self, message: T) -> None:
        """Put without waiting. For a message that answers another, so that their number is bounded too."""
        self._messages.append(message)
        self._filled.notify()

    def get_while(self, wanted: Callable[[T], bool]) -> list[Any]:
        """Take the messages that are here already, up to the first that is not `wanted`."""
        taken = [self._messages.popleft() for _ in list(takewhile(wanted, self._messages))]
        self._emptied.notify()
        return taken

    async def get(self) -> T:
        self._is_awaited = True
        while not self._messages:
            if self.is_in_step:
                self._emptied.notify()
            await self._filled.wait()
        self._is_awaited = False
        self._emptied.notify()
        return self._messages.popleft()


class Link(Protocol):
    """The sending end of a channel."""

    async def put(self, message: Message) -> None: ...

    def post(self, message: Message) -> None: ...


class ViewLink:
    """One view's way into a channel that all views share, and which so keeps the order between them."""

    def __init__(self, channel: Channel[Tagged], view: int) -> None:
        self._channel, self._view = channel, view

    async def put(self, message: Message) -> None:
        await self._channel.put(Tagged(self._view, message))

    def post(self, message: Message) -> None:
        self._channel.post(Tagged(self._view, message))

"""Pipes made of remote calls, which may arrive in any order. Each call carries a numbered run of payloads."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NoReturn

from streamcombine.runtime.tasks import Signal

CALLS_IN_FLIGHT = 3
_MOST_BYTES, _MOST_PAYLOADS = 1 << 20, 64


class Mailbox:
    """Payloads in order. While it is under its bounds it takes another, however large that one is."""

    def __init__(self) -> None:
        self._payloads: deque[bytes] = deque()
        self._size = 0
        self._next_number = 0
        self._changed = Signal()

    async def put(self, payload: bytes) -> None:
        await self._changed.until(lambda: self._size < _MOST_BYTES and len(self._payloads) < _MOST_PAYLOADS)
        self._payloads.append(payload)
        self._size += len(payload)
        self._changed.notify()

    async def put_in_turn(self, number: int, payloads: list[bytes]) -> None:
        await self._changed.until(lambda: self._next_number == number)
        for payload in payloads:
            await self.put(payload)
        self._next_number += 1
        self._changed.notify()

    async def get(self) -> bytes:
        await self._changed.until(lambda: self._payloads)
        self._size -= len(self._payloads[0])
        self._changed.notify()
        return self._payloads.popleft()

    async def get_all(self) -> list[bytes]:
        """A call costs far more than a payload, so each takes all that have gathered."""
        return [await self.get(), *[await self.get() for _ in range(len(self._payloads))]]


class CallPipe:
    """One end of a pipe. `push` and `pull` move payloads between its mailboxes and the other end's."""

    def __init__(self) -> None:
        self.outgoing, self.incoming = Mailbox(), Mailbox()
        self.send, self.receive = self.outgoing.put, self.incoming.get
        self._calls_made = 0

    async def push(self, deliver: Callable[[int, list[bytes]], Awaitable[None]]) -> NoReturn:
        """Keeps one call in flight. For several at once, run it in that many tasks."""
        while True:
            payloads = await self.outgoing.get_all()
            self._calls_made += 1
            await deliver(self._calls_made - 1, payloads)

    async def pull(self, fetch: Callable[[], Awaitable[list[bytes]]]) -> NoReturn:
        while True:
            for payload in await fetch():
                await self.incoming.put(payload)
            await asyncio.sleep(0)

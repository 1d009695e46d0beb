"""Frames over one end of a socket pair."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import NoReturn, Self, TypeAlias

from streamcombine.state import frames

OnBreak: TypeAlias = Callable[[], Awaitable[NoReturn]]

_BUFFER_BYTES = 1 << 20


class SocketPipe:
    """`on_break` is awaited once the other end has gone, and never returns."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_break: OnBreak) -> None:
        self._reader, self._writer, self._on_break = reader, writer, on_break

    @classmethod
    async def open(cls, end: socket.socket, on_break: OnBreak) -> Self:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        return cls(*await asyncio.open_unix_connection(sock=end, limit=_BUFFER_BYTES), on_break)

    async def send(self, payload: bytes) -> None:
        if self._writer.is_closing():
            await self._on_break()
        self._writer.write(frames.header(payload) + payload)
        try:
            await self._writer.drain()
        except OSError:
            await self._on_break()

    async def receive(self) -> bytes:
        try:
            head = await self._reader.readexactly(frames.HEADER_SIZE)
            return frames.verified(head, await self._reader.readexactly(frames.payload_size(head)))
        except (EOFError, OSError):
            await self._on_break()
            raise

    async def close(self) -> None:
        self._writer.transport.abort()
        await asyncio.sleep(0)  # the transport lets go of its socket on the next turn

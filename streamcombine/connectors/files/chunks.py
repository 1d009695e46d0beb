"""Streams of bytes from files and pipes. An empty chunk means that there is nothing yet."""

import codecs
import os
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import BinaryIO

from streamcombine.connectors.files.stored import STDIN, label
from streamcombine.errors import ConnectorError

POLL_SECONDS = 0.05


def read_exactly(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    data = file.read(stop - start)
    if len(data) < stop - start:
        raise ConnectorError(f"{file.name} became shorter while it was being read")
    return data


def from_file(file: BinaryIO, start: int, stop: int, size: int) -> Iterator[bytes]:
    return (read_exactly(file, at, min(at + size, stop)) for at in range(start, stop, size))


def open_pipe(path: str, cleanup: ExitStack) -> int:
    if path == STDIN:
        return sys.stdin.fileno()
    # Opening a named pipe would otherwise wait for a writer, and could not be stopped.
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    cleanup.callback(os.close, descriptor)
    return descriptor


def _is_ready(descriptor: int, seconds: float) -> bool:
    if sys.platform == "win32":  # It cannot poll a pipe, so there a read waits for as long as it takes.
        return seconds > 0
    return bool(select.select([descriptor], [], [], seconds)[0])


def from_pipe(descriptor: int, size: int) -> Iterator[bytes]:
    """Gathers what is there already, up to `size`, and never waits for more while it holds any."""
    while True:
        chunk = bytearray()
        while len(chunk) < size and _is_ready(descriptor, 0 if chunk else POLL_SECONDS):
            piece = os.read(descriptor, 1 << 16)
            if not piece:
                yield bytes(chunk)
                return
            chunk += piece
        yield bytes(chunk)


def growing(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Each is twice as many chunks as the last, for a reader that goes over all it has after each."""
    count = 1
    while taken := list(islice(chunks, count)):
        yield b"".join(taken)
        count = min(2 * count, 64)


def as_utf8(chunks: Iterator[bytes], path: str, encoding: str) -> Iterator[bytes]:
    try:
        decoder = codecs.getincrementaldecoder(encoding)()
        for chunk in chunks:
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise ConnectorError(
            f"{label(path)} is not {encoding} text; pass another encoding=: {error}"
        ) from error


def without_first(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[count:]
        count = max(0, count - len(chunk))

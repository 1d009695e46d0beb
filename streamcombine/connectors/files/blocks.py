"""Cutting a stream of bytes into blocks of whole records."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamcombine.connectors.files.inputs import label
from streamcombine.errors import ConnectorError

MAX_RECORD_BYTES = 16 << 20


class TextBlock(NamedTuple):
    """Empty while the stream has nothing to give."""

    data: bytes
    offset: int
    line: int  # the number of its first line
    line_ends: int
    is_tail: bool = False  # what was left when the stream ended

    @property
    def next_offset(self) -> int:
        return self.offset + len(self.data)

    @property
    def next_line(self) -> int:
        return self.line + self.line_ends


def after_last_line(data: bytes, stop: int | None = None) -> int:
    """Where the last whole line before `stop` ends, or 0."""
    stop = len(data) if stop is None else stop
    # A carriage return at the very end may yet be followed by a line feed.
    return data.rfind(b"\n", 0, stop) + 1 or data.rfind(b"\r", 0, min(stop, len(data) - 1)) + 1


def count_line_ends(data: bytes) -> int:
    # replace() searches with memchr, which makes it quicker than count().
    return len(data) - len(data.replace(b"\n", b"")) or data.count(b"\r")


def too_long(path: str, line: int) -> ConnectorError:
    return ConnectorError(
        f"{label(path)}, line {line}: the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB; "
        "its line end or closing quote may be missing"
    )


def cut_blocks(
    chunks: Iterator[bytes], after_last_record: Callable[[bytes], int], path: str, offset: int, line: int
) -> Iterator[TextBlock]:
    """Gives one block for each chunk, and then the tail if there is one."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        if len(data) > MAX_RECORD_BYTES and not after_last_record(data[: MAX_RECORD_BYTES + 1]):
            raise too_long(path, line)
        end = after_last_record(data) if chunk else 0
        data, rest = data[:end], data[end:]
        block = TextBlock(data, offset, line, count_line_ends(data))
        yield block
        offset, line = block.next_offset, block.next_line
    if rest:
        yield TextBlock(rest, offset, line, count_line_ends(rest), is_tail=True)

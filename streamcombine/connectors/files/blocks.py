"""Cutting a stream of bytes into blocks of whole records."""

import codecs
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from streamcombine import core
from streamcombine.connectors.files.chunks import read_exactly
from streamcombine.connectors.files.stored import label
from streamcombine.errors import ConnectorError

BLANK_ROW_BYTES = b'\r\n\t ";,|'  # all that a spreadsheet writes for a row with no values
MAX_RECORD_BYTES = 16 << 20
# If a log is truncated while its writer keeps the old offset, a run of these precedes the next line.
_HOLE = b"\0"


class TextBlock(NamedTuple):
    """Empty while the stream has nothing to give."""

    data: bytes | memoryview
    offset: int
    line: int  # the number of its first line
    line_ends: int
    is_tail: bool = False  # what was left when the stream ended

    @classmethod
    def of(cls, data: bytes | memoryview, offset: int, line: int, is_tail: bool = False) -> "TextBlock":
        return cls(data, offset, line, core.backend.count_line_ends(data), is_tail)

    @property
    def next_offset(self) -> int:
        return self.offset + len(self.data)

    @property
    def next_line(self) -> int:
        return self.line + self.line_ends


class LineFinder:
    """The number of the line at each offset of a block. It is quick for offsets that rise."""

    def __init__(self, block: TextBlock) -> None:
        self._data, self._first = memoryview(block.data), block.line
        self._last = 0, block.line

    def at(self, offset: int) -> int:
        start, line = self._last if self._last[0] <= offset else (0, self._first)
        self._last = offset, line + core.backend.count_line_ends(self._data[start:offset])
        return self._last[1]


def after_last_line(data: bytes, stop: int | None = None) -> int:
    """Where the last whole line before `stop` ends, or 0."""
    stop = len(data) if stop is None else stop
    # A carriage return at the very end may yet be followed by a line feed.
    return data.rfind(b"\n", 0, stop) + 1 or data.rfind(b"\r", 0, min(stop, len(data) - 1)) + 1


def after_last_log_line(data: bytes) -> int:
    """A hole is passed on as it comes, since it may be longer than a record may be."""
    return after_last_line(data) or len(data) - len(data.lstrip(_HOLE))


def log_lines(block: TextBlock) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers, and without holes and byte-order marks."""
    lines = (line.strip(_HOLE).removeprefix(codecs.BOM_UTF8) for line in bytes(block.data).splitlines())
    return ((number, line) for number, line in enumerate(lines, block.line) if line.strip())


def too_long(path: str, line: int) -> ConnectorError:
    return ConnectorError(
        f"{label(path)}, line {line}: the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB; "
        "its line end or closing quote may be missing"
    )


def _end_of_block(data: bytes, after_last_record: Callable[[bytes], int], path: str, line: int) -> int:
    if len(data) > MAX_RECORD_BYTES and not after_last_record(data[: MAX_RECORD_BYTES + 1]):
        raise too_long(path, line)
    return after_last_record(data)


def cut_blocks(
    chunks: Iterator[bytes], after_last_record: Callable[[bytes], int], path: str, offset: int, line: int
) -> Iterator[TextBlock]:
    """Gives one block for each chunk, and then the tail if there is one."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        end = _end_of_block(data, after_last_record, path, line) if chunk else 0
        block, rest = TextBlock.of(memoryview(data)[:end], offset, line), data[end:]
        yield block
        offset, line = block.next_offset, block.next_line
    if rest:
        yield TextBlock.of(rest, offset, line, is_tail=True)


def file_blocks(
    file: BinaryIO, after_last_record: Callable[[bytes], int], start: tuple[int, int], stop: int, size: int
) -> Iterator[TextBlock]:
    """The same blocks, from a plain file. What follows each is read again, which is quicker than joining it.

    `start` is an offset and a line. Reads end at multiples of `size`, wherever they begin.
    """
    offset, line = start
    reached = offset
    while offset < stop:
        is_tail, reached = reached == stop, min(reached + size - reached % size, stop)
        data = read_exactly(file, offset, reached)
        end = len(data) if is_tail else _end_of_block(data, after_last_record, file.name, line)
        yield (block := TextBlock.of(memoryview(data)[:end], offset, line, is_tail))
        offset, line = block.next_offset, block.next_line

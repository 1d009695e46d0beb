"""A split of a file or pipe that holds records as lines of text.

A position is [offset, line, size, checksum]: where the next record starts in the text as UTF-8, after any
unpacking, and the fingerprint of the file as it is stored.
"""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

from streamcombine.connectors.files import chunks, inputs
from streamcombine.connectors.files.ahead import Step, in_order
from streamcombine.connectors.files.blocks import Block, cut_blocks
from streamcombine.connectors.files.identity import Fingerprint, replaced
from streamcombine.connectors.files.inputs import Meter, NoticingSplit, is_pipe, label, reading
from streamcombine.connectors.files.notices import Notice, Notices
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch

_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    rb"PAR1\x15": "a Parquet file, not text",
    rb"BZh\d1AY&SY": "bzip2-compressed; unpack it, or use gzip",
    rb"\xfd7zXZ": "xz-compressed; unpack it, or use gzip",
    rb"\x28\xb5\x2f\xfd": "zstd-compressed; unpack it, or use gzip",
}


class Decoded(NamedTuple):
    records: Any
    # Gives the line of each record. Called only for an error.
    lines: Callable[[], list[int]]
    notices: Sequence[Notice] = ()


class Decoder(Protocol):
    """It may also have `notices`, about the start of its file."""

    @property
    def start(self) -> tuple[int, int]:
        """The offset and line at which the records begin."""

    def after_last_record(self, data: bytes) -> int:
        """Where the last whole record ends, or 0. `data` begins with a record."""

    def decode(self, block: Block) -> Decoded: ...


class Format(Protocol):
    @property
    def chunk_bytes(self) -> int: ...

    @property
    def releases_gil(self) -> bool: ...

    @property
    def encoding(self) -> str: ...

    def decoder(self, path: str, head: bytes, *, eager: bool, ended: bool) -> Decoder | None:
        """The decoder of a file that begins with `head`; or None, if more is needed and may come.

        `eager` asks it to make do with as little as it can, since more may be long in coming.
        """


def _refuse_other_formats(path: str, head: bytes) -> None:
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, head):
            raise ConnectorError(f"{label(path)} is {advice}")


def batch_of(
    block: Block, decoder: Decoder, path: str, position: Any, notices: Notices | None = None
) -> Batch:
    records, find_lines, noticed = decoder.decode(block)
    (notices or Notices()).give(noticed)
    lines: list[int] = []

    def locate(index: int) -> str:
        if not lines:
            lines.extend(find_lines())
        return f"{label(path)}, line {lines[index]}"

    return Batch(records, position, locate)


@dataclass(frozen=True)
class TextSplit(NoticingSplit):
    path: str
    format: Format
    meter: Meter
    local: bool = False  # a pipe, which only this process can read, and only once
    start: int = 0
    first_line: int = 1
    stop: int | None = None
    notices: Notices = field(default_factory=Notices, compare=False)

    @classmethod
    def all_of(cls, path: str, format: Format, meter: Meter, divisible: bool) -> list[Self]:
        whole = cls(path, format, meter, local=is_pipe(path))
        if whole.local or not divisible:
            return [whole]
        with open(path, "rb") as file:
            return whole._divide(file) if whole._is_plain(file) else [whole]

    @property
    def name(self) -> str:
        return f"{self.path} from byte {self.start}" if self.start else label(self.path)

    def read(self, position: Any) -> Iterator[Batch]:
        with reading(self.path), ExitStack() as cleanup:
            if self.local:
                steps = self._pipe_steps(chunks.open_pipe(self.path, cleanup))
            else:
                steps = self._file_steps(cleanup.enter_context(open(self.path, "rb")), position)
            yield from in_order(steps)

    def first_notices(self) -> Sequence[Notice]:
        if not (self.local or self.start):
            # Reading meets the same error, after the files before this one.
            with suppress(OSError, ConnectorError), open(self.path, "rb") as file:
                return getattr(self._file_decoder(file, os.fstat(file.fileno()).st_size), "notices", ())
        return ()

    def reporting_to(self, notices: Notices) -> Self:
        return replace(self, notices=notices)

    def _divide(self, file: BinaryIO) -> list[Self]:
        """Only a pass from the start can tell a line end from one inside quotes. Appending moves no cut."""
        size = os.fstat(file.fileno()).st_size
        cuts = [(0, 1)]
        if size > inputs.SPLIT_BYTES:
            decoder = self._file_decoder(file, size)
            for block in self._file_blocks(file, decoder, *decoder.start, size):
                if block.data and not block.is_tail and block.offset >= cuts[-1][0] + inputs.SPLIT_BYTES:
                    cuts.append((block.offset, block.line))
        stops = [*(start for start, _ in cuts[1:]), size]
        return [
            replace(self, start=start, first_line=line, stop=stop)
            for (start, line), stop in zip(cuts, stops, strict=True)
        ]

    def _is_plain(self, file: BinaryIO) -> bool:
        return self.format.encoding == "utf-8" and not chunks.is_gzip(file)

    def _text(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        encoding = self.format.encoding
        unpacked = chunks.decompressed(stored, self.path, self.format.chunk_bytes)
        return unpacked if encoding == "utf-8" else chunks.as_utf8(unpacked, self.path, encoding)

    def _metered(self, stored: Iterator[bytes], done: int = 0) -> Iterator[bytes]:
        self.meter[self.name] = done
        for chunk in stored:
            self.meter[self.name] += len(chunk)
            yield chunk

    def _await_decoder(self, text: Iterator[bytes]) -> Generator[Batch, None, tuple[Decoder, bytes]]:
        head = b""
        for chunk in text:
            head += chunk
            _refuse_other_formats(self.path, head)
            if chunk and (decoder := self.format.decoder(self.path, head, eager=self.local, ended=False)):
                return decoder, head
            yield Batch([])
        decoder = self.format.decoder(self.path, head, eager=False, ended=True)
        assert decoder is not None
        return decoder, head

    def _file_decoder(self, file: BinaryIO, size: int) -> Decoder:
        search = self._await_decoder(self._text(chunks.from_file(file, 0, size, self.format.chunk_bytes)))
        while True:
            try:
                next(search)
            except StopIteration as found:
                decoder: Decoder = found.value[0]
                return decoder

    def _file_blocks(
        self, file: BinaryIO, decoder: Decoder, offset: int, line: int, stop: int, metered: bool = False
    ) -> Iterator[Block]:
        is_plain = self._is_plain(file)
        first = offset if is_plain else 0
        text = chunks.from_file(file, first, stop, self.format.chunk_bytes)
        if metered:
            text = self._metered(text, first - self.start)
        if not is_plain:
            text = chunks.without_first(self._text(text), offset)
        return cut_blocks(text, decoder.after_last_record, self.path, offset, line)

    def _file_steps(self, file: BinaryIO, position: Any) -> Iterator[Step]:
        if position is not None and not Fingerprint(*position[2:]).begins(file):
            raise replaced(self.path)
        fingerprint = Fingerprint.of(file)
        stop = fingerprint.size if self.stop is None else self.stop
        if stop > fingerprint.size:
            raise ConnectorError(f"{self.path} became shorter while it was being read")
        decoder = self._file_decoder(file, fingerprint.size)
        offset, line = max(decoder.start, tuple(position[:2]) if position else (self.start, self.first_line))
        if position is not None and self.stop is not None and position[0] > max(stop, decoder.start[0]):
            raise replaced(self.path)
        yield Batch([], [offset, line, *fingerprint])
        for block in self._file_blocks(file, decoder, offset, line, stop, metered=True):
            # The end of a split is not the end of its file.
            block = block._replace(is_tail=block.is_tail and self.stop in (None, fingerprint.size))
            yield self._step(block, decoder, [block.next_offset, block.next_line, *fingerprint])

    def _pipe_steps(self, descriptor: int) -> Iterator[Step]:
        text = self._text(self._metered(chunks.from_pipe(descriptor, self.format.chunk_bytes)))
        decoder, head = yield from self._await_decoder(text)
        self.notices.give(getattr(decoder, "notices", ()))
        offset, line = decoder.start
        for block in cut_blocks(
            chain([head[offset:]], text), decoder.after_last_record, self.path, offset, line
        ):
            # A short block means that the writer is the slower side, and that its lines should not wait.
            yield self._step(block, decoder, None, at_once=len(block.data) < self.format.chunk_bytes // 64)

    def _step(self, block: Block, decoder: Decoder, position: Any, at_once: bool = False) -> Step:
        if not block.data:
            return Batch([], position)
        work = partial(batch_of, block, decoder, self.path, position, self.notices)
        return work if self.format.releases_gil and not at_once else work()

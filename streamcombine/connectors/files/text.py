"""A split of a file or pipe that holds records as lines of text.

A position is [offset, line, size, checksum]: where the next record starts in the text as UTF-8, after any
unpacking, and the fingerprint of the file as it is stored.
"""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

from streamcombine.connectors.files import chunks, inputs
from streamcombine.connectors.files.ahead import DecodeStep, in_order
from streamcombine.connectors.files.blocks import TextBlock, cut_blocks
from streamcombine.connectors.files.identity import Fingerprint, replaced
from streamcombine.connectors.files.inputs import FileScan, FileSource, is_pipe, label, reading
from streamcombine.connectors.warn_once import Notice, WarnOnce
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch, Split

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
    start: tuple[int, int]  # the offset and line at which the records begin
    notices: Sequence[Notice] = ()  # about the start of the file

    def after_last_record(self, data: bytes) -> int:
        """Where the last whole record ends, or 0. `data` begins with a record."""

    def decode(self, block: TextBlock) -> Decoded: ...


class TextFormat(NamedTuple):
    # `decoder(path, head, eager, ended)` gives the decoder of a file that begins with `head`, or None if it
    # needs more text. `eager` asks it to make do with little, as a pipe may be slow. `ended` says that
    # `head` is the whole file.
    decoder: Callable[[str, bytes, bool, bool], Decoder | None]
    chunk_bytes: int
    encoding: str = "utf-8"
    releases_gil: bool = False


class TextSource(FileSource):
    @abstractmethod
    def text_format(self, scan: FileScan) -> TextFormat: ...

    def splits_of(self, path: str, scan: FileScan) -> Sequence[Split]:
        whole = TextSplit(path, self.text_format(scan), scan, local=is_pipe(path))
        if whole.local:
            return [whole]
        scan.first_notices += whole.first_notices()
        return whole.divided() if scan.needs.divisible else [whole]


def _refuse_other_formats(path: str, head: bytes) -> None:
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, head):
            raise ConnectorError(f"{label(path)} is {advice}")


def batch_of(block: TextBlock, decoder: Decoder, path: str, position: Any, warn: WarnOnce) -> Batch:
    records, find_lines, noticed = decoder.decode(block)
    warn.about_files(noticed)
    lines: list[int] = []

    def locate(index: int) -> str:
        if not lines:
            lines.extend(find_lines())
        return f"{label(path)}, line {lines[index]}"

    return Batch(records, position, locate)


@dataclass(frozen=True)
class TextSplit:
    path: str
    format: TextFormat
    scan: FileScan
    local: bool = False  # a pipe, which only this process can read, and only once
    start: int = 0
    first_line: int = 1
    stop: int | None = None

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
        # An error is left for reading to meet, after the files before this one.
        with suppress(OSError, ConnectorError), open(self.path, "rb") as file:
            return self._file_decoder(file, os.fstat(file.fileno()).st_size).notices
        return ()

    def divided(self) -> list[Self]:
        """Cut a plain UTF-8 file into splits, at places that appending to it does not move.

        It reads the whole file: only a pass from the start can tell a line end from one inside quotes.
        """
        with open(self.path, "rb") as file:
            if not self._is_plain(file):
                return [self]
            size, cuts = os.fstat(file.fileno()).st_size, [(0, 1)]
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
        self.scan.bytes_read[self.name] = done
        for chunk in stored:
            self.scan.bytes_read[self.name] += len(chunk)
            yield chunk

    def _try_decoders(self, text: Iterator[bytes]) -> Iterator[tuple[Decoder | None, bytes]]:
        """After each chunk: the decoder, if the text so far is enough to choose it, and that text."""
        head = b""
        for chunk in text:
            head += chunk
            _refuse_other_formats(self.path, head)
            yield self.format.decoder(self.path, head, self.local, False) if chunk else None, head
        yield self.format.decoder(self.path, head, False, True), head

    def _file_decoder(self, file: BinaryIO, size: int) -> Decoder:
        text = self._text(chunks.from_file(file, 0, size, self.format.chunk_bytes))
        return next(decoder for decoder, _ in self._try_decoders(text) if decoder)

    def _file_blocks(
        self, file: BinaryIO, decoder: Decoder, offset: int, line: int, stop: int, metered: bool = False
    ) -> Iterator[TextBlock]:
        is_plain = self._is_plain(file)
        first = offset if is_plain else 0
        text = chunks.from_file(file, first, stop, self.format.chunk_bytes)
        if metered:
            text = self._metered(text, first - self.start)
        if not is_plain:
            text = chunks.without_first(self._text(text), offset)
        return cut_blocks(text, decoder.after_last_record, self.path, offset, line)

    def _file_steps(self, file: BinaryIO, position: Any) -> Iterator[DecodeStep]:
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

    def _pipe_steps(self, descriptor: int) -> Iterator[DecodeStep]:
        text = self._text(self._metered(chunks.from_pipe(descriptor, self.format.chunk_bytes)))
        attempts = self._try_decoders(text)
        decoder, head = next(attempts)
        while decoder is None:
            yield Batch([])
            decoder, head = next(attempts)
        self.scan.warn.about_files(decoder.notices)
        text = chain([head[decoder.start[0] :]], text)
        for block in cut_blocks(text, decoder.after_last_record, self.path, *decoder.start):
            # A short block means that the writer is the slower side, and that its lines should not wait.
            yield self._step(block, decoder, None, at_once=len(block.data) < self.format.chunk_bytes // 64)

    def _step(self, block: TextBlock, decoder: Decoder, position: Any, at_once: bool = False) -> DecodeStep:
        if not block.data:
            return Batch([], position)
        work = partial(batch_of, block, decoder, self.path, position, self.scan.warn)
        return work if self.format.releases_gil and not at_once else work()

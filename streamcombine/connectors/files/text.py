"""A split of a file or pipe that holds records as lines of text.

A position is [offset, line, size, checksum]: where the next record starts in the text as UTF-8, after any
unpacking, and the fingerprint of the file as it is stored.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, Self

from streamcombine.connectors.files import archives, chunks, shared
from streamcombine.connectors.files.ahead import DecodeStep, in_order
from streamcombine.connectors.files.blocks import TextBlock, cut_blocks, file_blocks
from streamcombine.connectors.files.decoding import Decoder
from streamcombine.connectors.files.identity import Fingerprint, replaced
from streamcombine.connectors.files.shared import FileScan, FileSplit
from streamcombine.connectors.files.spans import SpanReader
from streamcombine.connectors.files.stored import RemoteFile, StoredFile, label, reading
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch, Interim
from streamcombine.runtime.input.combining import Combining

SCANNED_BYTES = 2 << 20  # at a time
HEAD_BYTES = 256 << 10  # read at first, to choose a decoder
_LEAST_FOR_THREAD = 32 << 10  # a shorter block from a pipe also means that its lines should not wait

_OTHER_FORMATS = {
    re.escape(archives.ZIP_SIGNATURE): "a zip archive inside a pipe or another archive; unpack it",
    rb"PAR1\x15": "a Parquet file, not text",
    rb"(?s).{257}ustar(\x0000|  \x00)": "a tar archive; unpack it, and pass its directory",
}


class TextFormat(NamedTuple):
    # `decoder(path, head, eager, ended)` gives the decoder of a file that begins with `head`, or None if it
    # needs more text. `eager` asks it to make do with little, as a pipe may be slow. `ended` says that
    # `head` is the whole file.
    decoder: Callable[[str, bytes, bool, bool], Decoder | None]
    # For a decoder that does not scan. The cuts between splits depend on it, and checkpoints on those.
    chunk_bytes: int
    encoding: str = "utf-8"

    def block_bytes(self, decoder: Decoder) -> int:
        return SCANNED_BYTES if decoder.scans else self.chunk_bytes

    def attempts(
        self, path: str, text: Iterator[bytes], eager: bool
    ) -> Iterator[tuple[Decoder | None, bytes]]:
        """After each chunk: the decoder, if the text so far is enough to choose it, and that text."""
        head = b""
        for chunk in text:
            head += chunk
            for signature, advice in _OTHER_FORMATS.items():
                if re.match(signature, head):
                    raise ConnectorError(f"{label(path)} is {advice}")
            yield self.decoder(path, head, eager, False) if chunk else None, head
        yield self.decoder(path, head, False, True), head


def decode_step(block: TextBlock, decoder: Decoder, path: str, position: Any, scan: FileScan) -> DecodeStep:
    if not block.data:
        return Interim([], position)
    work = partial(decoder.batch, block, path, position, scan.warn)
    return work if decoder.scans and len(block.data) >= _LEAST_FOR_THREAD else work()


@dataclass(frozen=True, slots=True)
class TextSplit(FileSplit):
    file: StoredFile
    format: TextFormat
    scan: FileScan
    start: int = 0
    first_line: int = 1
    stop: int | None = None

    @property
    def name(self) -> str:
        return f"{self.file.path} from byte {self.start}" if self.start else label(self.file.path)

    @property
    def local(self) -> bool:
        """Only this process can read a pipe, and only once."""
        return self.file.is_pipe

    def read_combining(self, position: Any, combining: Combining | None) -> Iterator[Batch]:
        with reading(self.file.path), ExitStack() as cleanup:
            if self.local:
                steps = self._pipe_steps(chunks.open_pipe(self.file.path, cleanup))
                yield from in_order(steps, self.scan.needs.lookups.crew)
                self.scan.fields.end_pipe()
            else:
                yield from self._file_batches(cleanup.enter_context(self.file.open()), position, combining)

    def survey(self) -> None:
        with suppress(OSError, ConnectorError), self.file.open() as opened:
            size = self.file.fingerprint(opened).size
            decoder = self._file_decoder(opened, size)
            self.scan.first_notices += decoder.notices
            decoder.survey(self._file_blocks(opened, decoder, *decoder.start, size, self.format.chunk_bytes))

    def divided(self) -> list[Self]:
        """Cut a plain UTF-8 file into splits, at places that appending to it does not move.

        It reads the whole file: only a pass from the start can tell a line end from one inside quotes.
        """
        with self.file.open() as opened:
            if not self._is_in_place(opened):
                return [self]
            size, cuts = self.file.size, [(0, 1)]
            if size > (least := shared.SPLIT_BYTES):
                decoder = self._file_decoder(opened, size)
                for block in self._file_blocks(
                    opened, decoder, *decoder.start, size, self.format.chunk_bytes
                ):
                    if block.data and not block.is_tail and block.offset >= cuts[-1][0] + least:
                        cuts.append((block.offset, block.line))
        stops = [*(start for start, _ in cuts[1:]), size]
        return [
            replace(self, start=start, first_line=line, stop=stop)
            for (start, line), stop in zip(cuts, stops, strict=True)
        ]

    def _is_plain(self, opened: BinaryIO) -> bool:
        is_packed = archives.SUFFIX.search(self.file.path) and self.file.size < archives.SIGNATURE_BYTES
        return self.format.encoding == "utf-8" and not (is_packed or archives.is_archive(opened))

    def _is_in_place(self, opened: BinaryIO) -> bool:
        """Whether any part of its text can be had at little cost."""
        return not isinstance(self.file, RemoteFile) and self._is_plain(opened)

    def _as_utf8(self, text: Iterator[bytes]) -> Iterator[bytes]:
        encoding = self.format.encoding
        return text if encoding == "utf-8" else chunks.as_utf8(text, self.file.path, encoding)

    def _file_text(self, opened: BinaryIO, offset: int, stop: int, size: int) -> Iterator[bytes]:
        if self._is_plain(opened):
            return chunks.from_file(opened, offset, stop, size)
        return chunks.without_first(
            self._as_utf8(archives.content(opened, self.file.path, stop, size)), offset
        )

    def _file_decoder(self, opened: BinaryIO, size: int) -> Decoder:
        text = chunks.growing(self._file_text(opened, 0, size, min(HEAD_BYTES, self.format.chunk_bytes)))
        return next(decoder for decoder, _ in self.format.attempts(self.file.path, text, False) if decoder)

    def _file_blocks(
        self, opened: BinaryIO, decoder: Decoder, offset: int, line: int, stop: int, size: int
    ) -> Iterator[TextBlock]:
        if self._is_in_place(opened):
            return file_blocks(opened, decoder.after_last_record, (offset, line), stop, size)
        text = self._file_text(opened, offset, stop, size)
        return cut_blocks(text, decoder.after_last_record, self.file.path, offset, line)

    def _file_batches(self, opened: BinaryIO, position: Any, combining: Combining | None) -> Iterator[Batch]:
        path, crew = self.file.path, self.scan.needs.lookups.crew
        if position is not None and not self.file.begins_with(Fingerprint(*position[2:]), opened):
            raise replaced(path)
        fingerprint = self.file.fingerprint(opened)
        stop = fingerprint.size if self.stop is None else self.stop
        if stop > fingerprint.size:
            raise ConnectorError(f"{path} became shorter while it was being read")
        decoder = self._file_decoder(opened, fingerprint.size)
        self.scan.warn.about_files(decoder.notices)
        offset, line = max(decoder.start, tuple(position[:2]) if position else (self.start, self.first_line))
        if position is not None and self.stop is not None and position[0] > max(stop, decoder.start[0]):
            raise replaced(path)
        yield Batch([], position := [offset, line, *fingerprint])

        def steps(offset: int, line: int, until: int) -> Iterator[DecodeStep]:
            for block in self._file_blocks(
                opened, decoder, offset, line, until, self.format.block_bytes(decoder)
            ):
                if block.is_tail and until < stop:
                    return
                self.note_bytes_read(max(opened.tell() - self.start, 0))
                # The end of a split is not the end of its file.
                block = block._replace(is_tail=block.is_tail and stop == fingerprint.size)
                yield decode_step(
                    block, decoder, path, [block.next_offset, block.next_line, *fingerprint], self.scan
                )

        def batches(offset: int, line: int, until: int) -> Iterator[Batch]:
            return in_order(steps(offset, line, until), crew)

        if (
            combining
            and decoder.shortcut
            and decoder.shortcut.places is not None
            and self._is_in_place(opened)
        ):
            for batch in SpanReader(self.file, opened, decoder, self.scan.warn, combining, batches).read(
                position, stop, crew
            ):
                position = batch.position
                self.note_bytes_read(position[0] - self.start)
                yield batch
        yield from batches(position[0], position[1], stop)
        self.note_bytes_read(stop - self.start)

    def _metered(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in stored:
            self.note_bytes_read(self.bytes_read + len(chunk))
            yield chunk

    def _pipe_steps(self, descriptor: int) -> Iterator[DecodeStep]:
        path, size = self.file.path, self.format.chunk_bytes
        stored = self._metered(chunks.from_pipe(descriptor, size))
        text = self._as_utf8(archives.decompressed(stored, path, size))
        attempts = self.format.attempts(path, text, eager=True)
        decoder, head = next(attempts)
        while decoder is None:
            yield Batch([])
            decoder, head = next(attempts)
        self.scan.warn.about_files(decoder.notices)
        text = chain([head[decoder.start[0] :]], text)
        for block in cut_blocks(text, decoder.after_last_record, path, *decoder.start):
            self.scan.fields.warn_if_waiting()
            yield decode_step(block, decoder, path, None, self.scan) if block.data else Batch([])

"""The quickest way through a plain file: each thread reads, scans and combines a long span of it by itself.

A span begins after a line feed, which may be inside a quoted cell. So its result is used only if the span
before it ended exactly there. It ends early at a row that needs Python, and the rest is read in blocks.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from streamcombine import core
from streamcombine.connectors.files.ahead import in_order
from streamcombine.connectors.files.blocks import BLANK_ROW_BYTES, after_last_line
from streamcombine.connectors.files.decoding import Decoder, Doubts
from streamcombine.connectors.files.stored import StoredFile
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.core.crew import Crew
from streamcombine.core.scan import Scanned
from streamcombine.model.protocols import Batch
from streamcombine.runtime.input.combining import Combining
from streamcombine.stages.shares import GrowingShare

SHORTEST_SPAN, LONGEST_SPAN = 2 << 20, 32 << 20
PIECE_BYTES = 1 << 20  # read and scanned at a time
_FIRST_BYTES = 16 << 10


class _Span(NamedTuple):
    share: GrowingShare
    reached: int
    line_ends: int
    stop: int
    doubts: Doubts | None


class SpanReader:
    """`blocks(offset, line, stop)` gives the batches of the whole records in between."""

    def __init__(
        self,
        file: StoredFile,
        opened: BinaryIO,
        decoder: Decoder,
        warn: WarnOnce,
        combining: Combining,
        blocks: Callable[[int, int, int], Iterator[Batch]],
    ) -> None:
        self._file, self._opened, self._decoder = file, opened, decoder
        self._warn, self._combining, self._blocks = warn, combining, blocks
        self._status = os.fstat(opened.fileno())

    def read(self, position: list[Any], stop: int, crew: Crew) -> Iterator[Batch]:
        """Most of what lies between a position and `stop`."""
        if stop - position[0] > SHORTEST_SPAN:  # the decoder looks at the names in its first block
            for batch in self._blocks(
                position[0], position[1], position[0] + min(_FIRST_BYTES, SHORTEST_SPAN // 2)
            ):
                position = batch.position
                yield batch
        while stop - position[0] > SHORTEST_SPAN:
            began, steps = (
                position[0],
                self._steps(position[0], self._in_last_row(position[0], stop), crew.size),
            )
            with closing(in_order(steps, crew)) as spans:
                for span in spans:
                    _, line, *fingerprint = position
                    position = [span.reached, line + span.line_ends, *fingerprint]
                    self._warn.about_files(span.doubts() if span.doubts else ())
                    yield Batch(span.share, position)
                    for batch in self._blocks(position[0], position[1], span.stop):
                        position = batch.position
                        yield batch
                    if position[0] != span.stop:
                        break
                else:
                    return
            if position[0] == began:  # one record is longer than a span
                return

    def _in_last_row(self, start: int, stop: int) -> int:
        """The last row that is not blank is left to blocks, which know that it may hold totals."""
        while stop > start:
            self._opened.seek(near := max(stop - _FIRST_BYTES, start))
            if text := self._opened.read(stop - near).rstrip(BLANK_ROW_BYTES):
                return near + len(text) - 1
            stop = near
        return start

    def _steps(self, start: int, stop: int, threads: int) -> Iterator[_Span | Callable[[], _Span]]:
        """Spans grow shorter toward the end, so that the threads finish together."""
        while start < stop:
            size = min(max((stop - start) // (2 * threads), SHORTEST_SPAN), LONGEST_SPAN)
            end = stop if stop - start < size * 3 // 2 else start + size
            self._opened.seek(near := max(end - PIECE_BYTES // 16, start))
            if (feed := self._opened.read(end - near).rfind(b"\n")) < 0:
                return
            yield partial(self._combined, start, start := near + feed + 1)
            if end == stop:
                return

    def _combined(self, start: int, stop: int) -> _Span:
        share, line_ends, scan, doubts = self._combining.begin(), 0, None, None
        nothing_read = _Span(share, start, 0, stop, None)
        with self._file.open() as opened:
            is_same_file = os.path.samestat(os.fstat(opened.fileno()), self._status)
            while (
                start < stop and is_same_file and (shortcut := self._decoder.shortcut) and not share.is_full
            ):
                opened.seek(start)
                data = opened.read(min(PIECE_BYTES, stop - start))
                piece = memoryview(data)[: after_last_line(data)]
                lines = core.backend.count_line_ends(piece)
                scan = shortcut.scanner.open(piece, lines, scan)
                end = scan.read(0)
                scan.settle()
                taken = self._combining.fold(share, Scanned(scan, shortcut.places, _no_rows))
                doubts = self._decoder.doubts_of(scan)
                end = end if taken == len(scan) else scan.offset(taken)
                start += end
                line_ends += lines if end == len(piece) else core.backend.count_line_ends(piece[:end])
                # Stop at a row that needs Python. One that the piece cuts off is read with the next piece.
                if taken < len(scan) or doubts or not end:
                    break
        share.finish()
        return nothing_read if share.is_spoiled else _Span(share, start, line_ends, stop, doubts)


def _no_rows(start: int, stop: int) -> list[Any]:
    raise AssertionError("a span makes no records")

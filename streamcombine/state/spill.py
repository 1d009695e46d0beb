"""Pieces on disk.

Spill files have no name in the file system, so no one else can open them, and they vanish however
the process ends. Each is closed, which frees its space, once nothing in it is wanted.
"""

import tempfile
import weakref
from contextlib import suppress
from typing import NamedTuple

from streamcombine.core.pieces import Piece
from streamcombine.errors import SpillError
from streamcombine.state import frames
from streamcombine.state.codec import Codec

SEGMENT_BYTES = 64 << 20


class _Segment:
    def __init__(self, directory: str | None) -> None:
        self.file = file = tempfile.TemporaryFile(prefix="streamcombine-", dir=directory)  # noqa: SIM115
        self.size = 0

        def discard() -> None:
            with suppress(OSError):  # on a full disk, closing tries the failed write again
                file.close()

        self.close = weakref.finalize(self, discard)


class Extent(NamedTuple):
    """Where one piece is. Holding this keeps its file open."""

    segment: _Segment
    offset: int


class Spill:
    def __init__(self, directory: str | None, codec: Codec) -> None:
        self.directory = directory
        self._codec = codec
        self._segments: weakref.WeakSet[_Segment] = weakref.WeakSet()
        self._newest: weakref.ref[_Segment] | None = None
        self.bytes_written = 0

    @property
    def in_use(self) -> bool:
        return len(self._segments) > 0

    def write(self, piece: Piece) -> Extent:
        payload = self._codec.encode(piece)
        try:
            segment = self._newest() if self._newest else None
            if segment is None or segment.size >= SEGMENT_BYTES:
                segment = _Segment(self.directory)
                self._segments.add(segment)
                self._newest = weakref.ref(segment)
            offset = segment.file.seek(segment.size)
            segment.size += frames.write_frame(segment.file, payload)
            segment.file.flush()
        except OSError as error:
            raise self.failure(error.strerror) from error
        self.bytes_written += segment.size - offset
        return Extent(segment, offset)

    def failure(self, cause: str | None) -> SpillError:
        return SpillError(
            f"cannot spill to {self.directory or tempfile.gettempdir()}: {cause}; "
            "free some disk space, or pass another spill_dir="
        )

    def read(self, extent: Extent) -> Piece:
        try:
            extent.segment.file.seek(extent.offset)
            return self._codec.decode(frames.read_frame(extent.segment.file, extent.segment.size))
        except (OSError, frames.DamagedError) as error:
            raise SpillError(f"spilled state cannot be read back: {error}") from error

    def close(self) -> None:
        for segment in list(self._segments):
            segment.close()

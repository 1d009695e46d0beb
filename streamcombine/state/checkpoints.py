"""The checkpoint file and its manifest. docs/checkpoints.md describes the format."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.state import frames
from streamcombine.state.serializers import Msgpack

FORMAT = 1
_MAGIC = b"STCCKPT\n"
_HEAD = struct.Struct("<8sI")
HEAD = _HEAD.pack(_MAGIC, FORMAT)
OFFSET = struct.Struct("<Q")
_TRAILER_SIZE = frames.HEADER_SIZE + OFFSET.size
_NAME = re.compile(r"checkpoint-([0-9]{12})\.stc")


class SourceMark(NamedTuple):
    """How far one source or split was read. To go on, open it at `position` and skip `skip` records."""

    records: int
    late: int
    rejected: int
    filtered: int
    watermark: int
    position: Any
    skip: int


class Manifest(NamedTuple):
    job: dict[str, str]
    serializer: str
    saved_at: int
    watermark: int
    results_out: int
    sources: dict[str, SourceMark]
    sink: Any
    pieces: list[int]  # the offset of each frame of state, in the order to restore them


def packed_manifest(manifest: Manifest) -> bytes:
    sources = {name: mark._asdict() for name, mark in manifest.sources.items()}
    try:
        return Msgpack().dumps(manifest._asdict() | {"sources": sources})
    except SerializationError as error:
        raise CheckpointError(
            f"the position of a source or sink must be made of plain values: {error}"
        ) from error


def _parse_manifest(payload: bytes) -> Manifest:
    try:
        fields = Msgpack().loads(payload)
        manifest = Manifest(**fields)
        sources = {name: SourceMark(**mark) for name, mark in fields["sources"].items()}
        texts = [manifest.serializer, *sources, *manifest.job.keys(), *manifest.job.values()]
        counts = [
            manifest.results_out,
            *manifest.pieces,
            *(n for m in sources.values() for n in (*m[:4], m.skip)),
        ]
        times = [manifest.saved_at, manifest.watermark, *(mark.watermark for mark in sources.values())]
    except (SerializationError, TypeError, AttributeError) as error:
        raise frames.DamagedError(f"its manifest does not decode: {error}") from error
    if not (
        all(type(text) is str for text in texts)
        and all(type(count) is int and 0 <= count < END for count in counts)
        and all(type(time) is int and BEGIN <= time <= END for time in times)
        and all(m.records >= max(m.skip, m.late + m.rejected + m.filtered) for m in sources.values())
        and type(manifest.pieces) is list
        and len(set(manifest.pieces)) == len(manifest.pieces)
    ):
        raise frames.DamagedError("its manifest holds values that cannot be")
    return manifest._replace(sources=sources)


class Saved:
    """One checkpoint on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.reading() as file:
            self.size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if self.size < _HEAD.size + _TRAILER_SIZE:
                raise frames.DamagedError("it is cut short")
            magic, self.format = _HEAD.unpack(file.read(_HEAD.size))
            if magic != _MAGIC or self.format < 1:
                raise frames.DamagedError("it does not start as a checkpoint does")
            if self.format > FORMAT:
                raise CheckpointError(
                    f"{path} has format {self.format}, which is newer than this version of streamcombine "
                    f"reads ({FORMAT}); upgrade streamcombine"
                )
            trailer = self._frame(file, self.size - _TRAILER_SIZE)
            self.manifest = _parse_manifest(self._frame(file, int.from_bytes(trailer, "little")))

    def _frame(self, file: BinaryIO, offset: int) -> bytes:
        file.seek(min(offset, self.size))
        return frames.read_frame(file, self.size)

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as file:
                yield file
        except OSError as error:
            raise CheckpointError(f"cannot read the checkpoint {self.path}: {error.strerror}") from error
        except frames.DamagedError as error:
            older = [path for path in checkpoints_in(self.path.parent) if path < self.path]
            way_on = f"resume from {older[-1].name}" if older else "start from nothing"
            raise CheckpointError(
                f"the checkpoint {self.path} is damaged: {error}. "
                f"Restore it from a copy, or delete it to {way_on}"
            ) from error

    def piece(self, file: BinaryIO, number: int) -> bytes:
        return self._frame(file, self.manifest.pieces[number])


def checkpoints_in(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if _NAME.fullmatch(path.name))


def latest(directory: str | os.PathLike[str]) -> Saved | None:
    try:
        paths = checkpoints_in(Path(directory))
    except OSError as error:
        raise CheckpointError(
            f"cannot read the checkpoint directory {directory}: {error.strerror}"
        ) from error
    return Saved(paths[-1]) if paths else None

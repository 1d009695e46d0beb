"""The checkpoint file and its manifest. docs/checkpoints.md describes the format."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from streamcombine.core.spec import BEGIN, END, FORMAT
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.state import frames
from streamcombine.state.format_1 import ONLY_VIEW, upgraded_manifest
from streamcombine.state.serializers import Msgpack

_MAGIC = b"STCCKPT\n"
_HEAD = struct.Struct("<8sI")
HEAD = _HEAD.pack(_MAGIC, FORMAT)
OFFSET = struct.Struct("<Q")
_TRAILER_SIZE = frames.HEADER_SIZE + OFFSET.size
_NAME = re.compile(r"checkpoint-([0-9]{12})\.stc")

START_ANEW = "start anew with another directory as checkpoint=, and keep this one for the state that it holds"


class SourceMark(NamedTuple):
    """How far one source or split was read. To go on, open it at `position` and skip `skip` records."""

    split: int  # its number, by which stored states of First and Last refer to it
    records: int
    late: int
    rejected: int
    filtered: int
    watermark: int
    position: Any
    skip: int


class PieceMark(NamedTuple):
    """Where one frame of state is."""

    offset: int


class ViewMark(NamedTuple):
    """One aggregation. Merging its pieces in their order rebuilds its state."""

    job: dict[str, str]
    watermark: int
    results_out: int
    sink: Any
    pieces: list[PieceMark]


class Manifest(NamedTuple):
    serializer: str
    saved_at: int
    first_format: int  # the format of the job's first checkpoint
    sources: dict[str, SourceMark]
    views: dict[str, ViewMark]

    @property
    def view(self) -> ViewMark:
        return self.views[ONLY_VIEW]


def packed_manifest(manifest: Manifest) -> bytes:
    sources = {name: mark._asdict() for name, mark in manifest.sources.items()}
    views = {
        name: view._asdict() | {"pieces": [piece._asdict() for piece in view.pieces]}
        for name, view in manifest.views.items()
    }
    try:
        return Msgpack().dumps(manifest._asdict() | {"sources": sources, "views": views})
    except SerializationError as error:
        raise CheckpointError(
            f"the position of a source or sink must be made of plain values: {error}"
        ) from error


def _parse_manifest(payload: bytes, format: int) -> Manifest:
    try:
        fields = Msgpack().loads(payload)
        fields = upgraded_manifest(fields) if format == 1 else fields
        sources = {name: SourceMark(**mark) for name, mark in fields["sources"].items()}
        views = {
            name: ViewMark(**view | {"pieces": [PieceMark(**piece) for piece in view["pieces"]]})
            for name, view in fields["views"].items()
        }
        manifest = Manifest(**fields | {"sources": sources, "views": views})
        if not _is_possible(manifest):
            raise frames.DamagedError("its manifest holds values that cannot be")
    except (SerializationError, TypeError, AttributeError, KeyError) as error:
        raise frames.DamagedError(f"its manifest does not decode: {error}") from error
    return manifest


def _is_possible(manifest: Manifest) -> bool:
    marks, view = manifest.sources.values(), manifest.view
    offsets = [piece.offset for piece in view.pieces]
    texts = [manifest.serializer, *manifest.sources, *view.job.keys(), *view.job.values()]
    counts = [manifest.first_format, view.results_out, *offsets]
    counts += (n for m in marks for n in (m.split, m.records, m.late, m.rejected, m.filtered, m.skip))
    times = [manifest.saved_at, view.watermark, *(mark.watermark for mark in marks)]
    return (
        all(type(text) is str for text in texts)
        and all(type(count) is int and 0 <= count < END for count in counts)
        and all(type(time) is int and BEGIN <= time <= END for time in times)
        and all(m.records >= max(m.skip, m.late + m.rejected + m.filtered) for m in marks)
        and len({m.split for m in marks}) == len(marks)
        and len(set(offsets)) == len(offsets)
    )


class Saved:
    """One checkpoint on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.reading() as file:
            self.size = os.fstat(file.fileno()).st_size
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
            trailer = self.frame(file, self.size - _TRAILER_SIZE)
            self.manifest = _parse_manifest(self.frame(file, int.from_bytes(trailer, "little")), self.format)

    def frame(self, file: BinaryIO, offset: int) -> bytes:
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
            way_on = f"go back to {older[-1].name}" if older else "start the job anew"
            raise CheckpointError(
                f"the checkpoint {self.path} is damaged: {error}. Restore it from a copy. Without one, "
                f"move it out of the directory to {way_on}; only a source with positions is then read again"
            ) from error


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

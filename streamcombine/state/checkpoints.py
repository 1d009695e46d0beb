"""The checkpoint file and its manifest. docs/checkpoints.md describes the format."""

import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, BinaryIO, NamedTuple

from streamcombine.core.spec import BEGIN, END, FORMAT
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.state import frames
from streamcombine.state.format_1 import upgraded_manifest, with_counts_in_view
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
    rejected: int
    filtered: int  # before the views, with the duplicates
    duplicates: int
    highest: int  # the time by which its duplicates are judged
    position: Any
    skip: int


class CountMark(NamedTuple):
    """What one view has had of one split."""

    split: int
    records: int
    late: int
    rejected: int
    filtered: int
    duplicates: int
    watermark: int
    highest: int


class PieceMark(NamedTuple):
    """Where one frame of state is."""

    offset: int
    rolled_up: bool = False  # it holds finals that the view's roll-ups have read


class ViewMark(NamedTuple):
    """One aggregation. Merging its pieces in their order rebuilds its state."""

    job: dict[str, str]
    watermark: int = BEGIN
    results_out: int = 0
    sink: Any = None
    pieces: Sequence[PieceMark] = ()
    splits: Sequence[CountMark] = ()
    opens_at: int = BEGIN  # it has no window that starts earlier
    added: Sequence[tuple[tuple[str, ...], int]] = ()  # the items of `Layout.added`
    outputs: Sequence[str] = ()  # the names of its results' values, in the order that its sink has them


class IdsMark(NamedTuple):
    """The ids that `dedupe` holds."""

    field: str
    floor: int  # no split's duplicates are judged by an earlier time
    pieces: Sequence[PieceMark]


class Manifest(NamedTuple):
    serializer: str = ""
    saved_at: int = 0
    first_format: int = FORMAT  # the format of the job's first checkpoint
    sources: Mapping[str, SourceMark] = MappingProxyType({})
    views: Mapping[str, ViewMark] = MappingProxyType({})
    ids: IdsMark | None = None

    @property
    def pieces(self) -> list[PieceMark]:
        of_views = (piece for view in self.views.values() for piece in view.pieces)
        return [*of_views, *(self.ids.pieces if self.ids else ())]


def _as_maps(marks: Sequence[PieceMark | CountMark]) -> list[dict[str, Any]]:
    return [mark._asdict() for mark in marks]


def packed_manifest(manifest: Manifest) -> bytes:
    sources = {name: mark._asdict() for name, mark in manifest.sources.items()}
    views = {
        name: view._asdict() | {"pieces": _as_maps(view.pieces), "splits": _as_maps(view.splits)}
        for name, view in manifest.views.items()
    }
    ids = manifest.ids and manifest.ids._asdict() | {"pieces": _as_maps(manifest.ids.pieces)}
    try:
        return Msgpack().dumps(manifest._asdict() | {"sources": sources, "views": views, "ids": ids})
    except SerializationError as error:
        raise CheckpointError(
            f"the position of a source or sink must be made of plain values: {error}"
        ) from error


def _with_pieces(holder: dict[str, Any]) -> dict[str, Any]:
    return holder | {"pieces": [PieceMark(**piece) for piece in holder["pieces"]]}


def _view_mark(view: dict[str, Any]) -> ViewMark:
    return ViewMark(**_with_pieces(view))._replace(splits=[CountMark(**mark) for mark in view["splits"]])


def _parse_manifest(payload: bytes, format: int) -> Manifest:
    try:
        fields = Msgpack().loads(payload)
        fields = upgraded_manifest(fields) if format == 1 else fields
        fields = fields if "ids" in fields else with_counts_in_view(fields)
        sources = {name: SourceMark(**mark) for name, mark in fields["sources"].items()}
        views = {name: _view_mark(view) for name, view in fields["views"].items()}
        ids = fields["ids"] and IdsMark(**_with_pieces(fields["ids"]))
        manifest = Manifest(**fields | {"sources": sources, "views": views, "ids": ids})
        if not (fields.keys() == set(Manifest._fields) and _is_possible(manifest)):
            raise frames.DamagedError("its manifest holds values that cannot be")
    except (SerializationError, TypeError, ValueError, AttributeError, KeyError) as error:
        raise frames.DamagedError(f"its manifest does not decode: {error}") from error
    return manifest


def _is_possible(manifest: Manifest) -> bool:
    sources, offsets = manifest.sources.values(), [piece.offset for piece in manifest.pieces]
    texts: list[object] = [manifest.serializer, *manifest.sources, *manifest.views]
    counts = [manifest.first_format, *offsets]
    counts += (n for m in sources for n in (m.split, m.records, m.rejected, m.filtered, m.duplicates, m.skip))
    times = [
        manifest.saved_at,
        *(mark.highest for mark in sources),
        manifest.ids.floor if manifest.ids else 0,
    ]
    had = [mark for view in manifest.views.values() for mark in view.splits]
    counts += (n for m in had for n in (m.split, m.records, m.late, m.rejected, m.filtered, m.duplicates))
    times += (time for mark in had for time in (mark.watermark, mark.highest))
    for view in manifest.views.values():
        texts += [
            *view.job,
            *view.job.values(),
            *view.outputs,
            *(n for names, _ in view.added for n in names),
        ]
        counts.append(view.results_out)
        times += [view.watermark, view.opens_at, *(since for _, since in view.added)]
    return (
        bool(manifest.views)
        and all(type(text) is str for text in texts)
        and all(type(count) is int and 0 <= count < END for count in counts)
        and all(type(time) is int and BEGIN <= time <= END for time in times)
        and all(m.records >= max(m.skip, m.rejected + m.filtered) for m in sources)
        and all(m.records >= m.late + m.rejected + m.filtered for m in had)
        and len({m.split for m in sources}) == len(sources)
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

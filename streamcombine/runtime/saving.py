"""Saving a run's state to its checkpoint directory and reading it back, on a thread."""

from typing import Any

from streamcombine.core.instants import to_micros
from streamcombine.core.pieces import Piece
from streamcombine.core.spec import END, FORMAT
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.runtime.program import Program, as_shown
from streamcombine.runtime.tasks import Offload
from streamcombine.state.checkpoint_store import CheckpointStore
from streamcombine.state.checkpoints import START_ANEW, Manifest, PieceMark, Saved, SourceMark, ViewMark
from streamcombine.state.codec import Codec
from streamcombine.state.format_1 import ONLY_VIEW
from streamcombine.state.key_classes import ClassMismatch, for_checkpoints
from streamcombine.state.serializers import Msgpack


class UnsavableState(CheckpointError, SerializationError):
    """The serializer cannot write part of the state."""


class Saver:
    def __init__(self, program: Program, directory: str) -> None:
        self._program = program
        self._store = CheckpointStore(directory)
        self._thread = Offload()
        self._saved: Saved | None = None
        self._offsets: list[int] = []
        self._serializer_name = type(program.settings.serializer).__name__
        self._codec = Codec(program.form.job.slots, for_checkpoints(program.settings.serializer))
        self._first_format = FORMAT
        self.saved_at: int | None = None

    async def open(self) -> Manifest | None:
        saved = self._saved = await self._thread.call(self._store.open)
        if saved is not None:
            self._check(saved)
            self.saved_at, self._first_format = saved.manifest.saved_at, saved.manifest.first_format
        return saved.manifest if saved else None

    def _check(self, saved: Saved) -> None:
        manifest, view = saved.manifest, saved.manifest.view
        differences = [
            f"its {name} is {as_shown(name, view.job.get(name, ''))}, not {as_shown(name, value)}"
            for name, value in self._program.identity.items()
            if view.job.get(name) != value
        ]
        if differences:
            raise CheckpointError(
                f"the checkpoint {saved.path} belongs to another job: {'; '.join(differences)}. "
                f"Run that job as it was, or {START_ANEW}"
            )
        if manifest.serializer not in (Msgpack.__name__, self._serializer_name):
            raise CheckpointError(
                f"the checkpoint {saved.path} was written with serializer={manifest.serializer}(); "
                "if you trust it, pass the same serializer to read it"
            )
        if self._program.returns_all and view.watermark == END and view.results_out:
            raise CheckpointError(
                f"the checkpoint {saved.path} belongs to a stream that has handed out results, "
                "so it cannot give all of them; resume it with stream()"
            )

    async def piece(self, mark: PieceMark) -> Piece:
        return await self._thread.call(self._read, mark)

    def _read(self, mark: PieceMark) -> Piece:
        saved = self._saved
        assert saved is not None
        plain = saved.manifest.serializer == Msgpack.__name__
        serializer = for_checkpoints(Msgpack() if plain else self._program.settings.serializer)
        with saved.reading() as file:
            try:
                return Codec(self._program.form.job.slots, serializer, saved.format).decode(
                    saved.piece(file, mark)
                )
            except ClassMismatch as error:
                raise CheckpointError(f"cannot resume from the checkpoint {saved.path}: {error}") from error

    def _write(self, piece: Piece) -> int:
        try:
            return self._store.add(self._codec.encode(piece))
        except SerializationError as error:
            raise UnsavableState(f"cannot save a checkpoint: {error}") from error

    async def add(self, piece: Piece) -> None:
        """The piece may share state with a stage, which therefore stays paused until this returns."""
        if piece:
            self._offsets.append(await self._thread.call(self._write, piece))

    async def commit(
        self,
        undelivered: list[Piece],
        watermark: int,
        results_out: int,
        sources: dict[str, SourceMark],
        sink: Any,
    ) -> None:
        of_stages, self._offsets = self._offsets, []
        for piece in undelivered:
            await self.add(piece)
        offsets, self._offsets = self._offsets + of_stages, []
        now = to_micros(self._program.settings.clock.now())
        view = ViewMark(self._program.identity, watermark, results_out, sink, list(map(PieceMark, offsets)))
        manifest = Manifest(self._serializer_name, now, self._first_format, sources, {ONLY_VIEW: view})
        await self._thread.call(self._store.commit, manifest)
        self.saved_at = now

    async def close(self) -> None:
        await self._thread.close(self._store.close)

"""Saving a run's state to its checkpoint directory and reading it back, on a thread."""

from typing import Any

from streamcombine.core.instants import to_micros
from streamcombine.core.pieces import Piece
from streamcombine.core.spec import END
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.model.protocols import Serializer
from streamcombine.runtime.program import Program
from streamcombine.runtime.tasks import Offload
from streamcombine.state.checkpoint_store import CheckpointStore
from streamcombine.state.checkpoints import Manifest, Saved, SourceMark
from streamcombine.state.codec import Codec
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
        self.saved_at: int | None = None

    def _codec(self, serializer: Serializer) -> Codec:
        return Codec(self._program.form.job.slots, serializer)

    async def open(self) -> Manifest | None:
        saved = self._saved = await self._thread.call(self._store.open)
        if saved is not None:
            self._check(saved)
            self.saved_at = saved.manifest.saved_at
        return saved.manifest if saved else None

    def _check(self, saved: Saved) -> None:
        manifest, identity = saved.manifest, self._program.identity
        differences = [
            f"its {name} is {manifest.job.get(name)}, not {value}"
            for name, value in identity.items()
            if manifest.job.get(name) != value
        ]
        if differences:
            raise CheckpointError(
                f"the checkpoint {saved.path} belongs to another job: {'; '.join(differences)}. "
                "Pass another checkpoint directory"
            )
        if manifest.serializer not in (Msgpack.__name__, self._serializer_name):
            raise CheckpointError(
                f"the checkpoint {saved.path} was written with serializer={manifest.serializer}(); "
                "if you trust it, pass the same serializer to read it"
            )
        if self._program.returns_all and manifest.watermark == END and manifest.results_out:
            raise CheckpointError(
                f"the checkpoint {saved.path} belongs to a stream that has handed out results, "
                "so it cannot give all of them; resume it with stream()"
            )

    async def piece(self, number: int) -> Piece:
        return await self._thread.call(self._read, number)

    def _read(self, number: int) -> Piece:
        saved = self._saved
        assert saved is not None
        plain = saved.manifest.serializer == Msgpack.__name__
        codec = self._codec(Msgpack() if plain else self._program.settings.serializer)
        with saved.reading() as file:
            return codec.decode(saved.piece(file, number))

    def _write(self, piece: Piece) -> int:
        try:
            return self._store.add(self._codec(self._program.settings.serializer).encode(piece))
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
        identity = self._program.identity
        manifest = Manifest(
            identity, self._serializer_name, now, watermark, results_out, sources, sink, offsets
        )
        await self._thread.call(self._store.commit, manifest)
        self.saved_at = now

    async def close(self) -> None:
        await self._thread.close(self._store.close)

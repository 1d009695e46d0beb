"""Saving a run's state to its checkpoint directory and reading it back, on a thread."""

from collections.abc import Mapping, Sequence

from streamcombine.core.instants import to_micros
from streamcombine.core.pieces import Piece
from streamcombine.core.spec import FORMAT, Slot
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.model.protocols import Serializer
from streamcombine.plan.plan import Plan
from streamcombine.runtime.threads import Threads
from streamcombine.state.checkpoint_store import CheckpointStore
from streamcombine.state.checkpoints import IdsMark, Manifest, PieceMark, Saved, SourceMark, ViewMark
from streamcombine.state.codec import Codec
from streamcombine.state.journal import segments_in
from streamcombine.state.key_classes import ProgramMismatch, for_checkpoints
from streamcombine.state.serializers import Msgpack


class UnsavableState(CheckpointError, SerializationError):
    """The serializer cannot write part of the state."""


class Saver:
    """A save is any number of calls of `write`, and then one of `commit`."""

    def __init__(self, plan: Plan, directory: str) -> None:
        self._plan = plan
        self._store = CheckpointStore(directory)
        self._thread = Threads()
        self.directory = self._store.directory
        self.resumed: Saved | None = None
        self.serializer = for_checkpoints(plan.serializer)
        self.serializer_name = type(plan.serializer).__name__
        self.saved_at: int | None = None

    async def open(self) -> Manifest:
        saved = self.resumed = await self._thread.call(self._store.open)
        self.saved_at = saved.manifest.saved_at if saved else None
        return saved.manifest if saved else Manifest()

    async def sources_with_journals(self) -> list[int]:
        return list(await self._thread.call(segments_in, self.directory))

    def serializer_called(self, name: str, what: str) -> Serializer:
        """The one to read what was written under this name. `what` names that in the error."""
        if name not in (Msgpack.__name__, self.serializer_name):
            raise CheckpointError(
                f"{what} was written with serializer={name}(); if you trust it, "
                "pass the same serializer to read it"
            )
        return self.serializer if name == self.serializer_name else for_checkpoints(Msgpack())

    def reader(self) -> Serializer:
        assert self.resumed is not None
        return self.serializer_called(self.resumed.manifest.serializer, f"the checkpoint {self.resumed.path}")

    async def read(
        self, slots: Sequence[Slot], mark: PieceMark, stored_at: list[int | None] | None = None
    ) -> Piece:
        saved = self.resumed
        assert saved is not None
        codec = Codec(slots, self.reader(), saved.format, stored_at)

        def read() -> Piece:
            with saved.reading() as file:
                return codec.decode(saved.frame(file, mark.offset))

        try:
            return await self._thread.call(read)
        except ProgramMismatch as error:
            raise CheckpointError(f"cannot resume from the checkpoint {saved.path}: {error}") from error

    async def write(self, slots: Sequence[Slot], piece: Piece) -> PieceMark:
        """The piece may share state with a stage, which therefore stays paused until this returns."""
        codec = Codec(slots, self.serializer)
        try:
            return PieceMark(await self._thread.call(lambda: self._store.add(codec.encode(piece))))
        except SerializationError as error:
            raise UnsavableState(f"cannot save a checkpoint: {error}") from error

    async def commit(
        self, sources: Mapping[str, SourceMark], views: Mapping[str, ViewMark], ids: IdsMark | None
    ) -> None:
        now = to_micros(self._plan.clock.now())
        first_format = self.resumed.manifest.first_format if self.resumed else FORMAT
        manifest = Manifest(self.serializer_name, now, first_format, sources, views, ids)
        await self._thread.call(self._store.commit, manifest)
        self.saved_at = now

    async def close(self) -> None:
        await self._thread.close(self._store.close)

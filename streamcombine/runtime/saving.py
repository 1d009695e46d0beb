"""Saving a run's state to its checkpoint directory and reading it back, on a thread."""

from streamcombine.core.instants import to_micros
from streamcombine.core.pieces import Piece
from streamcombine.core.spec import END, FORMAT
from streamcombine.errors import CheckpointError, SerializationError
from streamcombine.plan.plan import Aggregation, Plan, as_shown
from streamcombine.runtime.threads import Threads
from streamcombine.state.checkpoint_store import CheckpointStore
from streamcombine.state.checkpoints import START_ANEW, Manifest, PieceMark, Saved, SourceMark, ViewMark
from streamcombine.state.codec import Codec
from streamcombine.state.key_classes import ClassMismatch, for_checkpoints
from streamcombine.state.serializers import Msgpack


class UnsavableState(CheckpointError, SerializationError):
    """The serializer cannot write part of the state."""


class Saver:
    """A save is any number of calls of `write`, and then one of `commit`."""

    def __init__(self, plan: Plan, directory: str) -> None:
        self._plan = plan
        self._store = CheckpointStore(directory)
        self._thread = Threads()
        self._resumed: Saved | None = None
        self._serializer = for_checkpoints(plan.serializer)
        self._serializer_name = type(plan.serializer).__name__
        self.saved_at: int | None = None

    async def open(self) -> Manifest | None:
        saved = self._resumed = await self._thread.call(self._store.open)
        if saved is None:
            return None
        for aggregation in self._plan.aggregations:
            _check_same_job(saved, aggregation)
        if saved.manifest.serializer not in (Msgpack.__name__, self._serializer_name):
            raise CheckpointError(
                f"the checkpoint {saved.path} was written with serializer={saved.manifest.serializer}(); "
                "if you trust it, pass the same serializer to read it"
            )
        self.saved_at = saved.manifest.saved_at
        return saved.manifest

    async def read(self, aggregation: Aggregation, mark: PieceMark) -> Piece:
        saved = self._resumed
        assert saved is not None
        is_plain = saved.manifest.serializer == Msgpack.__name__
        serializer = for_checkpoints(Msgpack()) if is_plain else self._serializer
        codec = Codec(aggregation.job.slots, serializer, saved.format)

        def read() -> Piece:
            with saved.reading() as file:
                return codec.decode(saved.frame(file, mark.offset))

        try:
            return await self._thread.call(read)
        except ClassMismatch as error:
            raise CheckpointError(f"cannot resume from the checkpoint {saved.path}: {error}") from error

    async def write(self, aggregation: Aggregation, piece: Piece) -> PieceMark:
        """The piece may share state with a stage, which therefore stays paused until this returns."""
        codec = Codec(aggregation.job.slots, self._serializer)
        try:
            return PieceMark(await self._thread.call(lambda: self._store.add(codec.encode(piece))))
        except SerializationError as error:
            raise UnsavableState(f"cannot save a checkpoint: {error}") from error

    async def commit(self, sources: dict[str, SourceMark], views: dict[str, ViewMark]) -> None:
        now = to_micros(self._plan.clock.now())
        first_format = self._resumed.manifest.first_format if self._resumed else FORMAT
        manifest = Manifest(self._serializer_name, now, first_format, sources, views)
        await self._thread.call(self._store.commit, manifest)
        self.saved_at = now

    async def close(self) -> None:
        await self._thread.close(self._store.close)


def _check_same_job(saved: Saved, aggregation: Aggregation) -> None:
    view = saved.manifest.views[aggregation.name]
    unset = dict.fromkeys([*aggregation.identity, *view.job], "None")
    stored = unset | view.job
    differences = [
        f"its {name} is {as_shown(name, stored[name])}, not {as_shown(name, value)}"
        for name, value in (unset | aggregation.identity).items()
        if stored[name] != value
    ]
    if differences:
        raise CheckpointError(
            f"the checkpoint {saved.path} belongs to another job: {'; '.join(differences)}. "
            f"Run that job as it was, or {START_ANEW}"
        )
    if aggregation.returns_all and view.watermark == END and view.results_out:
        raise CheckpointError(
            f"the checkpoint {saved.path} belongs to a stream that has handed out results, "
            "so it cannot give all of them; resume it with stream()"
        )

"""Messages between processes: their bytes, and the tasks that move them over a pipe."""

import pickle
import traceback
from collections.abc import Sequence
from typing import Protocol, cast, get_args

import msgpack

from streamcombine.errors import SerializationError, WorkerError
from streamcombine.plan.job import Job
from streamcombine.runtime.channel import Channel
from streamcombine.runtime.tasks import Pacer
from streamcombine.stages.messages import Barrier, Data, Failed, Message, Tagged
from streamcombine.state.codec import Codec
from streamcombine.state.frames import DamagedError
from streamcombine.state.serializers import Pickle, within_run

_KINDS: tuple[type[Message], ...] = get_args(Message)


class Pipe(Protocol):
    """Carries payloads both ways, in order, and only a bounded amount at a time."""

    async def send(self, payload: bytes) -> None: ...

    async def receive(self) -> bytes: ...


class Wire:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._codecs = [job.codec() for job in jobs]
        self._keys_only = Codec((), within_run(jobs[0].serializer))

    def _codec_for(self, view: int, kind: type[Message]) -> Codec:
        return self._keys_only if kind is Barrier else self._codecs[view]

    def encode(self, tagged: Tagged) -> bytes:
        view, message = tagged
        fields = list(message)
        if (piece := getattr(message, "piece", None)) is not None:
            fields[0] = self._codec_for(view, type(message)).encode(piece)
        return cast(bytes, msgpack.packb([view, _KINDS.index(type(message)), *fields]))

    def decode(self, payload: bytes) -> Tagged:
        try:
            view, number, *fields = msgpack.unpackb(payload)
            kind = _KINDS[number]
            if "piece" in kind._fields and fields[0] is not None:
                fields[0] = self._codec_for(view, kind).decode(fields[0])
            message = kind(*fields)
        except (ValueError, TypeError, IndexError) as error:
            raise DamagedError(f"a message does not decode: {error!r:.200}") from error
        return Tagged(view, message._replace(size=len(payload)) if isinstance(message, Data) else message)

    async def forward(self, channel: Channel[Tagged], pipe: Pipe) -> None:
        pacer = Pacer()
        while True:
            await pipe.send(self.encode(await channel.get()))
            await pacer.give_turn()

    async def receive(self, pipe: Pipe, sender: str) -> Tagged:
        try:
            return self.decode(await pipe.receive())
        except DamagedError as error:
            raise WorkerError(f"{sender} sent a damaged frame: {error}") from error


def portable(error: BaseException | None) -> BaseException | None:
    """`error` if it survives pickling, or else a stand-in that says the same."""
    try:
        pickle.loads(Pickle().dumps(error))
    except Exception:
        assert error is not None
        kind = SerializationError if isinstance(error, SerializationError) else WorkerError
        stand_in = kind(f"{type(error).__name__}: {error}")
        for note in getattr(error, "__notes__", ()):
            stand_in.add_note(note)
        return stand_in
    return error


def failure(error: BaseException, worker: int) -> bytes:
    """An encoded Failed. It is made without a Wire, which needs the job, and that may have failed to load."""
    error.add_note(f"in worker {worker}:\n{''.join(traceback.format_exception(error)).rstrip()}")
    pickled = Pickle().dumps((portable(error), portable(error.__cause__)))
    return cast(bytes, msgpack.packb([0, _KINDS.index(Failed), pickled]))


def error_of(failed: Failed) -> BaseException:
    error, cause = pickle.loads(failed.error)
    error.__cause__ = cause
    return cast(BaseException, error)

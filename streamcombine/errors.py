"""Every error that streamcombine raises on its own account."""

from typing import Any


class StreamCombineError(Exception):
    """The base of all errors of this library."""


class OptionError(StreamCombineError, ValueError, TypeError):
    """An argument has the wrong type or value, or does not go with another."""


class MissingExtraError(StreamCombineError, ImportError):
    """A feature needs an extra that is not installed."""


class RecordError(StreamCombineError):
    """A record is malformed. `position` counts from 0 in the record's own source."""

    def __init__(self, message: str, record: Any = None, position: int | None = None) -> None:
        super().__init__(message)
        self.record = record
        self.position = position


class RunStateError(StreamCombineError, RuntimeError):
    """A run was asked for something that it cannot do at this point of its life."""


class StrayStopError(StreamCombineError, RuntimeError):
    """A user's function raised StopIteration, which would otherwise pass for the end of input."""


class InletFull(StreamCombineError):
    """`send_nowait` found no room."""


class InletClosed(StreamCombineError):
    """The inlet was closed, or its run has stopped reading."""


class SerializationError(StreamCombineError):
    """A key, value or state cannot be written out or read back."""


class WorkerError(StreamCombineError):
    """A worker died, or sent a frame that is damaged."""


class SpillError(StreamCombineError):
    """State could not be written to a spill file or read back."""


class CheckpointError(StreamCombineError):
    """A checkpoint cannot be saved, or cannot be resumed from."""


class ConnectorError(StreamCombineError):
    """A file or an outside system cannot be read or written as asked."""

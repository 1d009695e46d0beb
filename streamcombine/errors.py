"""Every error that streamcombine raises on its own account."""

from typing import Any


class StreamCombineError(Exception):
    """The base of all errors of this library. Catch it to handle any of them.

    Example:
        >>> try:
        ...     stc.Tumbling("soon")
        ... except stc.StreamCombineError as error:
        ...     print(type(error).__name__)
        OptionError
    """


class OptionError(StreamCombineError, ValueError, TypeError):
    """Raised when an argument has the wrong type or value, or does not go with another.

    Example:
        >>> stc.stream([], stc.Sum(), workers=0)
        Traceback (most recent call last):
        streamcombine.errors.OptionError: workers must be a whole number from 1 up, not 0
    """


class MissingExtraError(StreamCombineError, ImportError):
    """Raised when a feature needs a package that is not installed. The message says what to install.

    Example:
        >>> import sys, unittest.mock
        >>> with unittest.mock.patch.dict(sys.modules, numba=None):  # as if Numba were absent
        ...     stc.jit(abs, max, max)
        Traceback (most recent call last):
        streamcombine.errors.MissingExtraError: jit needs numba, of the 'jit' extra: pip install numba
    """


class RecordError(StreamCombineError):
    """Raised for a malformed record, or given to `on_error` if there is one.

    Args:
        message: What is wrong.
        record: The record, kept as an attribute.
        position: Its place in its own source, counting from 0, kept as an attribute.

    Example:
        >>> try:
        ...     await stc.combine_by_key([("a", 1), ("a", "two")], stc.Sum())
        ... except stc.RecordError as error:
        ...     print(error.position, error.record)
        1 ('a', 'two')
    """

    def __init__(self, message: str, record: Any = None, position: int | None = None) -> None:
        super().__init__(message)
        self.record = record
        self.position = position


class RunStateError(StreamCombineError, RuntimeError):
    """Raised when a run is asked for something that it cannot do in its present state.

    Example:
        >>> async with stc.stream([], stc.Sum()) as run:
        ...     await run.checkpoint()
        Traceback (most recent call last):
        streamcombine.errors.RunStateError: checkpoint() needs a directory to save in: ...
    """


class StrayStopError(StreamCombineError, RuntimeError):
    """Raised when your function raises StopIteration, which would otherwise pass for the end of input.

    Example:
        >>> await stc.reduce_by_key([("a", 1), ("a", 2)], lambda x, y: next(iter([])))
        Traceback (most recent call last):
        streamcombine.errors.StrayStopError: ...
    """


class InletFull(StreamCombineError):
    """Raised when a send that cannot wait, such as `Inlet.send_nowait`, finds no room.

    Example:
        >>> inlet = stc.Inlet(capacity=1)
        >>> inlet.send_nowait(("a", 1))
        >>> inlet.send_nowait(("a", 2))
        Traceback (most recent call last):
        streamcombine.errors.InletFull: the inlet holds 1 records; ...
    """


class InletClosed(StreamCombineError):
    """Raised by a send after the inlet was closed, or its run has stopped reading.

    Example:
        >>> inlet = stc.Inlet()
        >>> inlet.close()
        >>> await inlet.send(("a", 1))
        Traceback (most recent call last):
        streamcombine.errors.InletClosed: the inlet is closed; it takes no more records
    """


class SerializationError(StreamCombineError):
    """Raised when a key, value or state cannot be written out or read back.

    Example:
        >>> stc.Msgpack().dumps(range(3))
        Traceback (most recent call last):
        streamcombine.errors.SerializationError: Msgpack() cannot write a range; ...
    """


class WorkerError(StreamCombineError):
    """Raised when a worker cannot start, dies, or sends damaged data.

    Example:
        >>> import os
        >>> await stc.reduce_by_key([("a", 1), ("a", 2)], lambda x, y: os._exit(1), executor="process")
        Traceback (most recent call last):
        streamcombine.errors.WorkerError: worker ...
    """


class SpillError(StreamCombineError):
    """Raised when state beyond `memory_limit` cannot be written to disk or read back.

    Example:
        >>> import os
        >>> os.mkdir("spill")
        >>> run = stc.stream(zip(range(9999), range(9999)), stc.Sum(), memory_limit=1, spill_dir="spill")
        >>> os.rmdir("spill")
        >>> async with run:
        ...     await run.wait()
        Traceback (most recent call last):
        streamcombine.errors.SpillError: cannot spill to ...
    """


class CheckpointError(StreamCombineError):
    """Raised when a checkpoint cannot be saved, or cannot be resumed from.

    Example:
        >>> async with stc.stream(stc.Inlet(), stc.Sum(), checkpoint="state"):
        ...     pass
        >>> async with stc.stream(stc.Inlet(), stc.Max(), checkpoint="state"):  # another combiner
        ...     pass
        Traceback (most recent call last):
        streamcombine.errors.CheckpointError: ...
    """


class ConnectorError(StreamCombineError):
    """Raised when a file or an outside system cannot be read or written as asked.

    Example:
        >>> from streamcombine.connectors import csv_sink
        >>> async with stc.stream([("a", 1)], stc.Sum(), sink=csv_sink("missing/totals.csv")) as run:
        ...     await run.wait()
        Traceback (most recent call last):
        streamcombine.errors.ConnectorError: cannot write to ...
    """

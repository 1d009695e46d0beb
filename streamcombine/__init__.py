"""Spark's combineByKey as an asyncio library."""

import sys as _sys
from typing import TYPE_CHECKING

from streamcombine import core as _core
from streamcombine.combiners.base import Combiner
from streamcombine.combiners.builtin import (
    ApproxDistinct,
    Collect,
    Count,
    Distinct,
    First,
    Largest,
    Last,
    Max,
    Mean,
    Min,
    MostCommon,
    Quantile,
    StdDev,
    Sum,
    Variance,
)
from streamcombine.combiners.composed import Aggregate, Fold, Multi, Reduce
from streamcombine.combiners.jit import jit
from streamcombine.combiners.partitioners import HashPartitioner, RangePartitioner
from streamcombine.errors import (
    CheckpointError,
    ConnectorError,
    InletClosed,
    InletFull,
    MissingExtraError,
    OptionError,
    RecordError,
    RunStateError,
    SerializationError,
    SpillError,
    StrayStopError,
    StreamCombineError,
    WorkerError,
)
from streamcombine.model.protocols import (
    Batch,
    Clock,
    Malformed,
    Needs,
    Partitioner,
    Results,
    Serializer,
    Sink,
    Source,
    Split,
)
from streamcombine.model.results import Result, Stats, Window
from streamcombine.state.serializers import Msgpack, Pickle
from streamcombine.windows.kinds import CountWindow, Session, Sliding, Tumbling

# The engine is half of the import time, and code that only declares combiners does without it. But where
# an event loop may be running, loading it later would hold that up.
if TYPE_CHECKING or "asyncio" in _sys.modules:
    from streamcombine._engine_names import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from streamcombine import _engine_names

        return getattr(_engine_names, name)

    def __dir__() -> list[str]:
        return __all__


BACKEND: str = _core.backend.NAME

__all__ = [
    "BACKEND",
    "Aggregate",
    "ApproxDistinct",
    "Batch",
    "CheckpointError",
    "Clock",
    "Collect",
    "Combiner",
    "ConnectorError",
    "Count",
    "CountWindow",
    "Distinct",
    "First",
    "Fold",
    "HashPartitioner",
    "Inlet",
    "InletClosed",
    "InletFull",
    "Largest",
    "Last",
    "Malformed",
    "Max",
    "Mean",
    "Min",
    "MissingExtraError",
    "MostCommon",
    "Msgpack",
    "Multi",
    "Needs",
    "OptionError",
    "Partitioner",
    "Pickle",
    "Quantile",
    "RangePartitioner",
    "RecordError",
    "Reduce",
    "Result",
    "Results",
    "Run",
    "RunStateError",
    "SerializationError",
    "Serializer",
    "Session",
    "Sink",
    "Sliding",
    "Source",
    "SpillError",
    "Split",
    "Stats",
    "StdDev",
    "StrayStopError",
    "StreamCombineError",
    "Sum",
    "Tumbling",
    "Variance",
    "Window",
    "WorkerError",
    "aggregate_by_key",
    "cogroup",
    "combine_by_key",
    "count_by_key",
    "fold_by_key",
    "from_batches",
    "group_by_key",
    "jit",
    "join",
    "merge",
    "reduce_by_key",
    "run_sync",
    "stream",
    "stream_join",
]

"""Spark's combineByKey as an asyncio library."""

from streamcombine import core as _core
from streamcombine.api import combine_by_key, stream
from streamcombine.combiners.base import Combiner
from streamcombine.combiners.builtin import (
    ApproxDistinct,
    Collect,
    Correlation,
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
from streamcombine.compiler.expressions import expr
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
from streamcombine.pairs import (
    aggregate_by_key,
    cogroup,
    count_by_key,
    fold_by_key,
    group_by_key,
    join,
    reduce_by_key,
    stream_join,
)
from streamcombine.plan.dedupe import Dedupe
from streamcombine.plan.options import Options
from streamcombine.plan.sources import from_batches, map_batches, merge
from streamcombine.runtime.flow import Flow, View
from streamcombine.runtime.input.inlet import Inlet
from streamcombine.runtime.loops import run_sync
from streamcombine.runtime.run import Run
from streamcombine.state.serializers import Msgpack, Pickle
from streamcombine.windows.kinds import CountWindow, Session, Sliding, Tumbling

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
    "Correlation",
    "Count",
    "CountWindow",
    "Dedupe",
    "Distinct",
    "First",
    "Flow",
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
    "Options",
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
    "View",
    "Window",
    "WorkerError",
    "aggregate_by_key",
    "cogroup",
    "combine_by_key",
    "count_by_key",
    "expr",
    "fold_by_key",
    "from_batches",
    "group_by_key",
    "jit",
    "join",
    "map_batches",
    "merge",
    "reduce_by_key",
    "run_sync",
    "stream",
    "stream_join",
]

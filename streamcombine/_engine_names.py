"""The public names that need the engine, and with it asyncio."""

from streamcombine.api import combine_by_key, stream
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
from streamcombine.runtime.inlet import Inlet
from streamcombine.runtime.loops import run_sync
from streamcombine.runtime.run import Run
from streamcombine.runtime.sources import from_batches, merge

__all__ = [
    "Inlet",
    "Run",
    "aggregate_by_key",
    "cogroup",
    "combine_by_key",
    "count_by_key",
    "fold_by_key",
    "from_batches",
    "group_by_key",
    "join",
    "merge",
    "reduce_by_key",
    "run_sync",
    "stream",
    "stream_join",
]

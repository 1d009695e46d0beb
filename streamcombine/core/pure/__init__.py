"""The primitives of core/interface.py in plain Python: the fallback, and the extension's specification."""

from streamcombine.core.pure.columns import (
    Ints,
    KeyIndex,
    Keys,
    Values,
    datetimes,
    fill_dict,
    keep_spares,
    shards_of,
    sorted_by_shard,
    tuples,
)
from streamcombine.core.pure.grid import Grid
from streamcombine.core.pure.intake import Intake, open_columns
from streamcombine.core.pure.session_index import SessionIndex
from streamcombine.core.pure.sightings import Sightings
from streamcombine.core.pure.states import merge_key, new_states
from streamcombine.core.pure.tee import Tee
from streamcombine.core.pure.text import array_as_lines, count_line_ends, new_scanner

NAME = "python"
RELEASES_GIL = False
arrow_stream = None

__all__ = [
    "Grid",
    "Intake",
    "Ints",
    "KeyIndex",
    "Keys",
    "SessionIndex",
    "Sightings",
    "Tee",
    "Values",
    "array_as_lines",
    "count_line_ends",
    "fill_dict",
    "keep_spares",
    "merge_key",
    "new_scanner",
    "shards_of",
    "sorted_by_shard",
]
__all__ += ["NAME", "RELEASES_GIL", "arrow_stream", "datetimes", "new_states", "open_columns", "tuples"]

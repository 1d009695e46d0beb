"""The primitives of the core in plain Python: the fallback, and the specification of the extension."""

from streamcombine.core.pure.columns import Ints, KeyIndex, Keys, Values
from streamcombine.core.pure.grid import Grid
from streamcombine.core.pure.intake import Intake
from streamcombine.core.pure.output import arrow_stream, datetimes, tuples
from streamcombine.core.pure.session_index import SessionIndex
from streamcombine.core.pure.states import States, new_states

NAME = "python"
RELEASES_GIL = False

__all__ = [
    "NAME",
    "RELEASES_GIL",
    "Grid",
    "Intake",
    "Ints",
    "KeyIndex",
    "Keys",
    "SessionIndex",
    "States",
    "Values",
    "arrow_stream",
    "datetimes",
    "new_states",
    "tuples",
]

"""The messages between the coordinator, the workers and the merge stages. Each link keeps their order."""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import BEGIN


class Action(IntEnum):
    """What merge stages do at a barrier, when they have all that was read before it."""

    SETTLE = 0
    PROVISIONAL = 1
    SNAPSHOT = 2
    SAVE = 3


class Data(NamedTuple):
    """Records or partials. `size` is the length of the frame that they came in, if they did."""

    piece: Piece
    restored: bool = False
    size: int = 0


class Watermark(NamedTuple):
    time: int
    sender: int = 0


class Barrier(NamedTuple):
    """Nothing follows this on its link until Resume. `piece` holds the keys that a snapshot asks for."""

    piece: Partial | None
    action: int


class Resume(NamedTuple):
    pass


class Credit(NamedTuple):
    """Allows a merge stage to send this many more rows of results."""

    amount: int


class Chunk(NamedTuple):
    """Rows of state that are to become results."""

    piece: Partial
    final: bool
    stage: int = 0


class Copy(NamedTuple):
    """State for a snapshot or a checkpoint."""

    piece: Piece


class Passed(NamedTuple):
    """The sender has done its part at a barrier."""


class StageStatus(NamedTuple):
    stage: int
    frontier: int = BEGIN  # all finals that end by this have been sent
    stalled: bool = False  # results wait for credit
    rows: int = 0
    shuffled_records: int = 0
    shuffled_bytes: int = 0
    spilled_bytes: int = 0


class WorkerStatus(NamedTuple):
    worker: int
    rows: int


class Progress(NamedTuple):
    """How far a split has been read. To go on, open it at `position` and skip `skip` records.

    `split` is its number, which checkpoints keep. First and Last order records of one time by it.
    """

    split: int
    records: int = 0
    late: int = 0
    rejected: int = 0
    filtered: int = 0
    watermark: int = BEGIN
    position: Any = None
    skip: int = 0
    ended: bool = False
    lulls: int = 0  # how often it has had nothing to give
    bytes_read: int = 0  # of a file


class ReadSplits(NamedTuple):
    """Asks a worker to read splits itself. `order` is pickled, since it holds users' functions."""

    order: bytes


class Report(NamedTuple):
    """From a worker that reads splits: a Progress, late or rejected records, and column types, pickled."""

    worker: int
    news: bytes


class ReadOn(NamedTuple):
    """Answers a Report, and so lets the worker read on."""


class Logged(NamedTuple):
    logger: str
    level: int
    text: str


class Failed(NamedTuple):
    error: bytes


Message: TypeAlias = (
    Data
    | Watermark
    | Barrier
    | Resume
    | Credit
    | Chunk
    | Copy
    | Passed
    | StageStatus
    | WorkerStatus
    | ReadSplits
    | Report
    | ReadOn
    | Logged
    | Failed
)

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
    READ = 4  # of one key's present window; workers copy its rows, and keep their tables


class Data(NamedTuple):
    """Records or partials. `size` is the length of the frame that they came in, if they did."""

    piece: Piece
    restored: bool = False
    size: int = 0


class Watermark(NamedTuple):
    time: int
    sender: int = 0


class Barrier(NamedTuple):
    """Nothing follows this on its link until Resume. `piece` holds the keys that are asked for."""

    piece: Partial | None
    action: int
    now: int = BEGIN  # the time whose window is to be read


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
    """State for a read or a checkpoint. What a worker holds is later than what the merge stages do."""

    piece: Piece
    from_worker: bool = False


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
    """What one view has had of a split.

    `split` is its number, which checkpoints keep. First and Last order records of one time by it.
    """

    split: int
    records: int = 0
    late: int = 0
    rejected: int = 0
    filtered: int = 0
    duplicates: int = 0
    watermark: int = BEGIN
    highest: int = BEGIN
    ended: bool = False


class SplitProgress(NamedTuple):
    """How far a split has been read. To go on, open it at `position` and skip `skip` records."""

    split: int
    views: tuple[Progress, ...]  # for each that reads the input
    records: int = 0
    rejected: int = 0
    filtered: int = 0  # before the views, with the duplicates
    duplicates: int = 0
    highest: int = BEGIN  # the time by which its duplicates are judged
    position: Any = None
    skip: int = 0
    ended: bool = False
    lulls: int = 0  # how often it has had nothing to give
    bytes_read: int = 0  # of a file
    is_behind: bool = False  # its reader knows of records that are on their way, so it is not idle


class ReadSplits(NamedTuple):
    """Asks a worker to read splits itself. `order` is pickled, since it holds users' functions."""

    order: bytes


class Report(NamedTuple):
    """From a worker that reads splits: its progress, late or rejected records, and column types, pickled."""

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


class Tagged(NamedTuple):
    """A message on a link that all views share. One that is about the input has the first view's number."""

    view: int
    message: Message

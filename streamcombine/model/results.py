"""What a run hands out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K")
R = TypeVar("R")


class Window(NamedTuple):
    """The span `[start, end)` of a time window, as aware datetimes."""

    start: datetime
    end: datetime


class Result(NamedTuple, Generic[K, R]):
    """The combined value of one key in one window."""

    key: K
    value: R
    window: Window | None
    final: bool
    partition: int


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A run's counters at one moment. `records_in == combined + late + rejected + filtered`."""

    records_in: int = 0
    combined: int = 0
    late: int = 0
    rejected: int = 0
    filtered: int = 0
    results_out: int = 0
    open_keys: int = 0
    shuffled_records: int = 0
    shuffled_bytes: int = 0
    spilled_bytes: int = 0
    watermark: datetime | None = None
    backpressure_seconds: float = 0.0
    last_checkpoint: datetime | None = None

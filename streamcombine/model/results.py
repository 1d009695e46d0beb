"""What a run hands out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K")
R = TypeVar("R")


class Window(NamedTuple):
    """The span of a time window, as aware datetimes.

    Attributes:
        start: The first instant in the window.
        end: The first instant after it.

    Example:
        >>> minutes = stc.Tumbling("1m")
        >>> async with stc.stream([("a", 90)], stc.Count(), key=0, timestamp=1, window=minutes) as run:
        ...     print(*(await anext(run)).window)
        1970-01-01 00:01:00+00:00 1970-01-01 00:02:00+00:00
    """

    start: datetime
    end: datetime


class Result(NamedTuple, Generic[K, R]):
    """The combined value of one key in one window.

    Attributes:
        key: The key.
        value: What the combiner gave.
        window: A `Window`, or None if the run has no time windows.
        final: False for an early result, from `emit_every` or `Run.snapshot`.
        partition: The number of the partition that holds the key.

    Example:
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum()) as run:
        ...     print(await anext(run))
        Result(key='a', value=3, window=None, final=True, partition=0)
    """

    key: K
    value: R
    window: Window | None
    final: bool
    partition: int


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A run's counters at one moment.

    Attributes:
        records_in: Records read: the sum of the next four.
        combined: Records that count in a result.
        late: Records that came after their window had closed.
        rejected: Malformed records.
        filtered: Records that `where` or `dedupe` left out.
        duplicates: Those of them that `dedupe` left out.
        results_out: Results delivered.
        open_keys: Entries of state held.
        shuffled_records, shuffled_bytes: What crossed the shuffle.
        spilled_bytes: State written to disk because of `memory_limit`.
        watermark: The time up to which windows have closed, or None.
        backpressure_seconds: How long reading has waited for the consumer.
        last_checkpoint: When the run was last saved, or None.

    Example:
        >>> async with stc.stream([("a", 1), ("a", -1)], stc.Sum(), where=lambda pair: pair[1] > 0) as run:
        ...     await run.wait()
        >>> run.stats.records_in, run.stats.filtered
        (2, 1)
    """

    records_in: int = 0
    combined: int = 0
    late: int = 0
    rejected: int = 0
    filtered: int = 0
    duplicates: int = 0
    results_out: int = 0
    open_keys: int = 0
    shuffled_records: int = 0
    shuffled_bytes: int = 0
    spilled_bytes: int = 0
    watermark: datetime | None = None
    backpressure_seconds: float = 0.0
    last_checkpoint: datetime | None = None

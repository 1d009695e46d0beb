"""What the stores of windows and of sessions have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from streamcombine.core.pieces import Partial, Piece, Span
from streamcombine.core.table import STEP
from streamcombine.plan.job import Job
from streamcombine.stages.pane import Bucket, Pane
from streamcombine.state.spill import Spill

_CHANGES_SHARE, _LEAST_CHANGES_BYTES = 0.2, 1 << 20


class Store(ABC):
    """The state that a merge stage has not yet turned into results."""

    def __init__(self, job: Job, spill: Spill) -> None:
        self.job = job
        self.spill = spill
        self.watermark = job.resumed_at

    @abstractmethod
    def panes(self) -> Iterable[Pane]: ...

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The estimate of what is in memory; kept only under a `memory_limit`."""

    @abstractmethod
    def add(self, piece: Piece) -> Iterator[None]: ...

    @abstractmethod
    def is_due(self) -> bool:
        """Whether the watermark may have closed something."""

    @abstractmethod
    def close_next(self) -> Iterator[Partial | Bucket | None]:
        """Remove some of what is due, and yield it in order of window end."""

    @abstractmethod
    def view(self, probe: Partial | None) -> Iterator[Partial | None]:
        """Copies of every window's rows, or of those with the keys of `probe`."""

    def present(self, key: Partial, now: int) -> Iterator[Partial | None]:
        """A copy of one key's row in the window that is current at `now`; or of each window of its own."""
        return self.view(key)

    @abstractmethod
    def changes(self) -> Iterator[Partial | None]:
        """Copies of the open rows that have changed since the last call."""

    def save(self) -> Iterator[Piece | None]:
        """Pieces that rebuild the store when added in order. They share boxed state with it."""
        for pane in self.panes():
            yield from pane.on_disk()
            yield from pane.in_memory(8 * self.job.chunk_rows)

    def relieve(self) -> Iterator[None]:
        """Spill the largest panes, until half of the budget is free."""
        held = self.nbytes
        for pane in sorted(self.panes(), key=lambda pane: -pane.nbytes):
            if held <= self.job.stage_budget // 2:
                break
            held -= pane.nbytes
            yield from self._spill_pane(pane)

    @abstractmethod
    def _spill_pane(self, pane: Pane) -> Iterator[None]: ...

    def _copies(
        self, panes: Sequence[Pane], span: Span | None, probe: Partial | None
    ) -> Iterator[Partial | None]:
        rows, items = self.job.chunk_rows, self.job.chunk_items
        if probe is not None and (len(probe) <= STEP or not any(pane.buckets for pane in panes)):
            # Picking the rows first costs in proportion to the probe, not to the panes.
            table = self.job.new_table(span)
            for pane in panes:
                for picked in pane.copies_of(probe):
                    table.adopt(picked)
                    yield None
            yield from table.pieces(None if probe.starts is None else probe, rows, items)
            return
        for merged in panes[0].merged_with(panes[1:], span):
            for piece in () if merged is None else merged.pieces(probe, rows, items):
                piece.span = span
                yield piece.detached() if merged is panes[0].table else piece
            yield None

    def _has_room_for_changes(self, nbytes: int) -> bool:
        """If not, the store forgets which keys have changed, and takes it that all have."""
        return nbytes <= max(self.job.stage_budget * _CHANGES_SHARE, _LEAST_CHANGES_BYTES)

"""Results between the coordinator and whoever takes them.

What was handed out last stays unconfirmed until its taker comes back for more. A checkpoint that the
taker did not ask for keeps it, since the taker may not have dealt with it yet.
"""

from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

from streamcombine.core.pieces import Partial
from streamcombine.core.spec import END
from streamcombine.model.results import Result
from streamcombine.plan.plan import Aggregation
from streamcombine.plan.result_types import ResultTypes
from streamcombine.runtime.output.joins import batch_of
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.output.rolled_up import RolledUp
from streamcombine.stages.end_order import EndOrder


class Outbox:
    def __init__(
        self,
        aggregation: Aggregation,
        order: EndOrder | RolledUp,
        delivered: int,
        after_take: Callable[[], None],
    ) -> None:
        self.unread: Iterator[Result[Any, Any]] = iter(())  # of the batch being read one by one
        self.is_held = self.is_exhausted = self.has_taker = False
        self.is_unflushed = False  # the sink holds results that it has taken, to write them with the next
        self.defers_finishing = False  # the taker does that, off the event loop
        self.types = ResultTypes(aggregation)
        self._aggregation, self._order, self._after_take = aggregation, order, after_take
        self._batch: ResultBatch[Any, Any] | None = None
        self._unconfirmed = 0
        self._taken = delivered

    @property
    def delivered(self) -> int:
        return self._taken - length_hint(self.unread)

    @property
    def has_results(self) -> bool:
        return self._batch is not None or self.is_unflushed or self._order.has_chunks()

    @property
    def frontier(self) -> int:
        """Every final that ends at or before this has been taken."""
        return self._order.frontier

    def take(self, one_by_one: bool = False) -> ResultBatch[Any, Any] | None:
        """The next batch that is ready, which may be empty. `one_by_one` puts its results in `unread`."""
        self.has_taker = True
        if self.is_held:
            return None
        batch, left = self._batch, length_hint(self.unread)
        self._batch, self.unread = None, iter(())
        if batch is not None and left:
            self._taken -= left
            batch = batch_of(self._aggregation, batch.state_from(len(batch) - left), batch.final, self.types)
        else:
            chunk = self._order.pop()
            self.is_exhausted = chunk is None and self.frontier >= END
            self._after_take()
            if chunk is None:
                return None
            batch = batch_of(self._aggregation, chunk.piece, chunk.final, self.types)
        if not self.defers_finishing:
            batch.finish()
        self._batch, self._unconfirmed = batch, len(batch)
        self._taken += len(batch)
        if one_by_one:
            self.unread, self._unconfirmed = iter(batch), 1
        return batch

    def discard(self) -> None:
        """Count all that waits as delivered."""
        while chunk := self._order.pop():
            self._taken += len(chunk.piece)
        self.is_exhausted = self.frontier >= END

    def confirm(self) -> None:
        self._batch = None

    def hold(self) -> None:
        """Hand out nothing more."""
        self._taken = self.delivered
        self.is_held, self._batch, self.unread = True, None, iter(())

    def undelivered(self, with_unconfirmed: bool) -> Iterator[Partial]:
        """The finals that are still here. They share boxed state with what will be handed out."""
        if self._batch is not None and self._batch.final:
            behind = length_hint(self.unread) + with_unconfirmed * self._unconfirmed
            yield self._batch.state_from(max(len(self._batch) - behind, 0))
        yield from self._order.finals()

    def confirmed(self, with_unconfirmed: bool) -> int:
        """How many results were handed out that `undelivered` does not hold."""
        return self.delivered - (self._unconfirmed if with_unconfirmed and self._batch is not None else 0)

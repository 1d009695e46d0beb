"""Results between the merge stages and whoever takes them."""

from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

from streamcombine.core.pieces import Partial
from streamcombine.core.spec import END
from streamcombine.model.results import Result
from streamcombine.stages.end_order import EndOrder
from streamcombine.stages.messages import Chunk
from streamcombine.stages.results import ResultBatch, ResultForm


class Outbox:
    """What was handed out last stays unconfirmed until its taker comes back for more."""

    def __init__(self, form: ResultForm, on_take: Callable[[int, Chunk], None], delivered: int) -> None:
        self.order = EndOrder(form.job, form.job.stages, on_take)
        self.unread: Iterator[Result[Any, Any]] = iter(())  # of the batch being read one by one
        self.is_held = False
        self.is_exhausted = False
        self._form = form
        self._batch: ResultBatch[Any, Any] | None = None
        self._unconfirmed = 0
        self._taken = delivered

    @property
    def delivered(self) -> int:
        return self._taken - length_hint(self.unread)

    @property
    def has_results(self) -> bool:
        return self._batch is not None or self.order.has_chunks()

    def take(self) -> ResultBatch[Any, Any] | None:
        """The next batch that is ready. It may be empty."""
        if self.is_held:
            return None
        batch, left = self._batch, length_hint(self.unread)
        self._batch, self.unread = None, iter(())
        if batch is not None and left:
            self._taken -= left
            batch = ResultBatch(self._form, batch._rest(len(batch) - left), batch.final)
        elif chunk := self.order.pop():
            batch = ResultBatch(self._form, chunk.piece, chunk.final)
        else:
            self.is_exhausted = self.order.frontier >= END
            return None
        self._batch, self._unconfirmed = batch, len(batch)
        self._taken += len(batch)
        return batch

    def read_one_by_one(self, batch: ResultBatch[Any, Any]) -> None:
        self.unread, self._unconfirmed = iter(batch), 1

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
            yield self._batch._rest(max(len(self._batch) - behind, 0))
        yield from self.order.finals()

    def confirmed(self, with_unconfirmed: bool) -> int:
        """How many results were handed out that `undelivered` does not hold."""
        return self.delivered - (self._unconfirmed if with_unconfirmed and self._batch is not None else 0)

"""Turning combined state into what users see: results one by one, as columns, or as Arrow."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

from streamcombine import core
from streamcombine.arrow.output import Instants, stream_capsule
from streamcombine.combiners.layout import dicts
from streamcombine.core.instants import to_datetime
from streamcombine.core.interface import Ints
from streamcombine.core.pieces import Partial
from streamcombine.model.results import Result, Window
from streamcombine.plan.plan import Aggregation

K = TypeVar("K")
R = TypeVar("R")


class ResultBatch(Generic[K, R]):
    """Results in bulk, all final or all provisional. It is sized, iterable and an Arrow stream."""

    def __init__(self, aggregation: Aggregation, piece: Partial, final: bool) -> None:
        self.final = final
        self._aggregation, self._window = aggregation, aggregation.job.window
        self._piece = piece
        self._values = aggregation.layout.finish(piece)
        self._rows: Ints | None = None  # the row of the piece behind each result, where that differs
        self._shown = Partial(piece.keys, [], piece.span, piece.starts, piece.ends)
        if aggregation.flattens:
            lists = self._values[0].tolist()
            self._rows = core.backend.Ints.of([row for row, values in enumerate(lists) for _ in values])
            self._shown = self._shown.take(self._rows)
            self._values = [core.backend.Values.of(chain.from_iterable(lists))]

    def __len__(self) -> int:
        return len(self._shown)

    def __iter__(self) -> Iterator[Result[K, R]]:
        job, keys, count = self._aggregation.job, self._shown.keys, len(self)
        partitions = job.partitions_of(keys).tolist() if job.partitions > 1 else [0] * count
        columns = keys.tolist(), self._value_list(), self._windows(), [self.final] * count, partitions
        return core.backend.tuples(Result, *columns)

    def _value_list(self) -> list[Any]:
        layout = self._aggregation.layout
        return dicts(list(layout.outputs), self._values) if layout.is_multi else self._values[0].tolist()

    def pairs(self) -> Iterator[tuple[K, R]]:
        return zip(self._shown.keys.tolist(), self._value_list(), strict=True)

    def _windows(self) -> list[Any]:
        window, span = self._window, self._shown.span
        if not window.has_spans():
            return [None] * len(self)
        if span is not None:
            return [*core.backend.tuples(Window, *([to_datetime(at, window.zone())] for at in span))] * len(
                self
            )
        moments = (core.backend.datetimes(ends, window.zone()) for ends in self.window_ends())
        return list(core.backend.tuples(Window, *moments))

    def window_ends(self) -> list[Ints]:
        """The start and end of each result's time window, if there is one."""
        shown = self._shown
        if not self._window.has_spans():
            return []
        if shown.span is not None:
            return [core.backend.Ints.of([time] * len(self)) for time in shown.span]
        assert shown.starts is not None and shown.ends is not None
        return [shown.starts, shown.ends]

    def _key_columns(self) -> list[Any]:
        if not self._aggregation.splits_key:
            return [self._shown.keys]
        return [core.backend.Keys.of(parts) for parts in zip(*self._shown.keys.tolist(), strict=True)]

    def keys_by_column(self) -> dict[str, list[Any]]:
        return {
            name: keys.tolist()
            for name, keys in zip(self._aggregation.key_names, self._key_columns(), strict=True)
        }

    def columns(self) -> dict[str, list[Any]]:
        """The results as rows, column by column: keys, the window's ends, then values."""
        windows = self._windows() if self._window.has_spans() else []
        columns = [
            *(keys.tolist() for keys in self._key_columns()),
            *map(list, zip(*windows, strict=True)),
            *(values.tolist() for values in self._values),
        ]
        return dict(zip(self._aggregation.column_names(), columns, strict=True))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        ends = [Instants(times, self._window.zone()) for times in self.window_ends()]
        columns = [*self._key_columns(), *ends, *self._values]
        return stream_capsule(dict(zip(self._aggregation.column_names(), columns, strict=True)))

    def state_from(self, start: int) -> Partial:
        """The state behind the results from `start` on."""
        first = len(self._piece) if start >= len(self) else start if self._rows is None else self._rows[start]
        return self._piece.take(core.backend.Ints.range(first, len(self._piece)))

"""Turning combined state into what users see: results one by one, as columns, or as Arrow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any, Generic, TypeVar

from streamcombine import core
from streamcombine.arrow.export import OutArray
from streamcombine.arrow.output import Instants, batch_array, key_parts, stream_capsule
from streamcombine.combiners.layout import Layout
from streamcombine.core import nested
from streamcombine.core.crew import Crew
from streamcombine.core.instants import to_datetime
from streamcombine.core.interface import Finished, Ints, Keys
from streamcombine.core.pieces import Partial
from streamcombine.core.spec import BEGIN
from streamcombine.model.results import Result, Window
from streamcombine.plan.plan import Aggregation
from streamcombine.plan.result_types import ResultTypes

K = TypeVar("K")
R = TypeVar("R")

_ROWS_KEPT_APART = 2048


def _values_of(layout: Layout, columns: Sequence[Finished]) -> list[Any]:
    return (nested.Structs(columns, list(layout.outputs)) if layout.is_multi else columns[0]).tolist()


def value_of(layout: Layout, row: Partial) -> Any:
    return _values_of(layout, layout.finish(row))[0]


class ResultColumns(ABC, Generic[K, R]):
    """Results as a table, with a row for each."""

    def __init__(self, aggregation: Aggregation, types: ResultTypes | None, final: bool) -> None:
        self.final = final
        self._aggregation, self._window, self._types = aggregation, aggregation.job.window, types

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Result[K, R]]: ...

    @abstractmethod
    def key_column(self) -> Keys: ...

    @abstractmethod
    def window_ends(self) -> list[Ints]:
        """The start and end of each result's time window, if there is one."""

    @abstractmethod
    def value_columns(self) -> Sequence[Finished]:
        """One for each of the layout's outputs."""

    def keys_by_column(self) -> dict[str, list[Any]]:
        names, keys = self._aggregation.key_names, self.key_column().tolist()
        if not self._aggregation.splits_key:
            return {names[0]: keys}
        return {name: [key[at] for key in keys] for at, name in enumerate(names)}

    def columns(self) -> dict[str, list[Any]]:
        """The results as rows, column by column: keys, the window's ends, then values."""
        columns = [
            *self.keys_by_column().values(),
            *(core.backend.datetimes(ends, self._window.zone()) for ends in self.window_ends()),
            *(values.tolist() for values in self.value_columns()),
        ]
        return dict(zip(self._aggregation.column_names(), columns, strict=True))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return stream_capsule([self.array()])

    def array(self) -> OutArray:
        aggregation, keys = self._aggregation, self.key_column()
        columns = [
            *(key_parts(keys, len(aggregation.key_names)) if aggregation.splits_key else [keys]),
            *(Instants(times, self._window.zone()) for times in self.window_ends()),
            *self.value_columns(),
        ]
        named = dict(zip(aggregation.column_names(), columns, strict=True))
        return batch_array(named, self._types.examples() if self._types else {})


class ResultBatch(ResultColumns[K, R]):
    """The results of one piece of state, all final or all provisional."""

    def __init__(
        self, aggregation: Aggregation, piece: Partial, final: bool, types: ResultTypes | None = None
    ) -> None:
        super().__init__(aggregation, types, final)
        self._piece = piece
        self._finished: Sequence[Finished] | None = None

    @property
    def is_brief(self) -> bool:
        """Whether finishing it takes about a millisecond at most."""
        job, piece = self._aggregation.job, self._piece
        return piece.reach(0, 16 * job.chunk_rows, job.chunk_items) == len(piece)

    def finish(self) -> Sequence[Finished]:
        """The first call may run a user's functions."""
        if self._finished is None:
            self._finished = self._aggregation.layout.finish(self._piece)
        return self._finished

    def __len__(self) -> int:
        return len(self._piece)

    def __iter__(self) -> Iterator[Result[K, R]]:
        job, keys, count = self._aggregation.job, self._piece.keys, len(self._piece)
        partitions = job.partitions_of(keys).tolist() if job.partitions > 1 else [0] * count
        columns = keys.tolist(), self._value_list(), self._windows(), [self.final] * count, partitions
        return core.backend.tuples(Result, *columns)

    def _value_list(self) -> list[Any]:
        return _values_of(self._aggregation.layout, self.finish())

    def pairs(self) -> Iterator[tuple[K, R]]:
        return zip(self._piece.keys.tolist(), self._value_list(), strict=True)

    def stamped_pairs(self) -> Iterator[tuple[int, list[tuple[K, R]]]]:
        """Runs of pairs, each after the last instant of their windows; or after BEGIN, if they have none."""
        pairs = self.pairs()
        if not (ends := self.window_ends()):
            yield BEGIN, list(pairs)
        for end, same in groupby(ends[1].tolist()) if ends else ():
            yield end - 1, list(islice(pairs, len(list(same))))

    def put_in(self, combined: dict[K, R]) -> None:
        core.backend.fill_dict(combined, self._piece.keys.tolist(), self._value_list())

    def _windows(self) -> list[Any]:
        zone, piece = self._window.zone(), self._piece
        if not self._window.has_spans():
            return [None] * len(piece)
        if piece.span is not None:
            return [*core.backend.tuples(Window, *([to_datetime(at, zone)] for at in piece.span))] * len(
                piece
            )
        moments = (core.backend.datetimes(ends, zone) for ends in self._ends_of_rows())
        return list(core.backend.tuples(Window, *moments))

    def _ends_of_rows(self) -> list[Ints]:
        piece = self._piece
        if not self._window.has_spans():
            return []
        if piece.span is not None:
            first = core.backend.Ints.zeros(len(piece))
            return [core.backend.Ints.of([time]).take(first) for time in piece.span]
        assert piece.starts is not None and piece.ends is not None
        return [piece.starts, piece.ends]

    def key_column(self) -> Keys:
        return self._piece.keys

    def window_ends(self) -> list[Ints]:
        return self._ends_of_rows()

    def value_columns(self) -> Sequence[Finished]:
        return self.finish()

    def state_from(self, start: int) -> Partial:
        """The state behind the results from `start` on."""
        return self._piece.take(core.backend.Ints.range(min(start, len(self._piece)), len(self._piece)))


class AllResults(ResultColumns[K, R]):
    """The finals of a whole run. Their columns are joined only if they are asked for."""

    def __init__(
        self, aggregation: Aggregation, batches: Sequence[ResultBatch[K, R]], types: ResultTypes | None
    ) -> None:
        super().__init__(aggregation, types, final=True)
        self._batches = batches

    @cached_property
    def _count(self) -> int:
        return sum(map(len, self._batches))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Result[K, R]]:
        return chain.from_iterable(self._batches)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Large batches stay apart if they are of one type, which spares a copy."""
        if self._batches and len(self) >= _ROWS_KEPT_APART * len(self._batches):
            with closing(Crew(self._aggregation.job.crew.size)) as crew:
                arrays = crew.map(ResultBatch.array, self._batches)
            if all(array.type == arrays[0].type for array in arrays):
                return stream_capsule(arrays)
        return super().__arrow_c_stream__()

    def key_column(self) -> Keys:
        parts = [batch.key_column() for batch in self._batches]
        return parts[0] if len(parts) == 1 else core.backend.Keys.joined(parts)

    def window_ends(self) -> list[Ints]:
        parts = [batch.window_ends() for batch in self._batches]
        sides = range(2 * self._window.has_spans())
        return [core.backend.Ints.joined(ends[side] for ends in parts) for side in sides]

    def value_columns(self) -> Sequence[Finished]:
        parts = [batch.value_columns() for batch in self._batches]
        outputs = range(len(self._aggregation.layout.outputs))
        return [nested.joined([columns[at] for columns in parts]) for at in outputs]

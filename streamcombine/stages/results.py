"""Turning combined state into what users see: results one by one, as columns, or as Arrow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from streamcombine import core
from streamcombine.combiners.layout import Layout, dicts
from streamcombine.core.instants import to_datetime
from streamcombine.core.pieces import Partial
from streamcombine.errors import OptionError
from streamcombine.model.results import Result, Window
from streamcombine.stages.job import Job

if TYPE_CHECKING:
    from streamcombine.core.pure import Ints

K = TypeVar("K")
R = TypeVar("R")


@dataclass(frozen=True)
class ResultForm:
    """`key` is the option as given. With `flattens`, each row's value is a list of values to hand out."""

    job: Job
    layout: Layout
    key: Any
    flattens: bool = False

    @property
    def has_key_columns(self) -> bool:
        return isinstance(self.key, tuple) and all(isinstance(part, str) for part in self.key)

    def names(self) -> list[str]:
        keys = self.key if self.has_key_columns else [self.key if isinstance(self.key, str) else "key"]
        ends = ["window_start", "window_end"] if self.job.window._spans_time else []
        names = [*keys, *ends, *self.layout.outputs]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise OptionError(
                f"two columns of the results would be named {repeated[0]!r}; "
                "give the combiner another name, as in Multi(total=Sum())"
            )
        return names


class ResultBatch(Generic[K, R]):
    """Results in bulk, all final or all provisional. It is sized, iterable and an Arrow stream."""

    def __init__(self, form: ResultForm, piece: Partial, final: bool) -> None:
        self.final = final
        self._form = form
        self._piece = piece
        self._values = form.layout.finish(piece)
        self._rows: Ints | None = None  # the row of the piece behind each result, where that differs
        self._shown = Partial(piece.keys, [], piece.span, piece.starts, piece.ends)
        if form.flattens:
            lists = self._values[0].tolist()
            self._rows = core.backend.Ints.of([row for row, values in enumerate(lists) for _ in values])
            self._shown = self._shown.take(self._rows)
            self._values = [core.backend.Values.of(chain.from_iterable(lists))]

    def __len__(self) -> int:
        return len(self._shown)

    def __iter__(self) -> Iterator[Result[K, R]]:
        job, keys, count = self._form.job, self._shown.keys, len(self)
        partitions = job.partitions_of(keys).tolist() if job.partitions > 1 else [0] * count
        columns = keys.tolist(), self._value_list(), self._windows(), [self.final] * count, partitions
        return core.backend.tuples(Result, *columns)

    def _value_list(self) -> list[Any]:
        layout = self._form.layout
        return dicts(list(layout.outputs), self._values) if layout.is_multi else self._values[0].tolist()

    def _pairs(self) -> Iterator[tuple[K, R]]:
        return zip(self._shown.keys.tolist(), self._value_list(), strict=True)

    def _windows(self) -> list[Any]:
        window, span = self._form.job.window, self._shown.span
        if not window._spans_time:
            return [None] * len(self)
        if span is not None:
            return [*core.backend.tuples(Window, *([to_datetime(at, window._zone)] for at in span))] * len(
                self
            )
        moments = (core.backend.datetimes(ends, window._zone) for ends in self._ends())
        return list(core.backend.tuples(Window, *moments))

    def _ends(self) -> list[Ints]:
        """The start and end of each result's time window, if there is one."""
        shown = self._shown
        if not self._form.job.window._spans_time:
            return []
        if shown.span is not None:
            return [core.backend.Ints.of([time] * len(self)) for time in shown.span]
        assert shown.starts is not None and shown.ends is not None
        return [shown.starts, shown.ends]

    def _key_columns(self) -> list[Any]:
        if not self._form.has_key_columns:
            return [self._shown.keys]
        return [core.backend.Keys.of(parts) for parts in zip(*self._shown.keys.tolist(), strict=True)]

    def _keys_by_column(self) -> dict[str, list[Any]]:
        return {
            name: keys.tolist() for name, keys in zip(self._form.names(), self._key_columns(), strict=False)
        }

    def columns(self) -> dict[str, list[Any]]:
        """The results as rows, column by column: keys, the window's ends, then values."""
        windows = self._windows() if self._form.job.window._spans_time else []
        columns = [
            *(keys.tolist() for keys in self._key_columns()),
            *map(list, zip(*windows, strict=True)),
            *(values.tolist() for values in self._values),
        ]
        return dict(zip(self._form.names(), columns, strict=True))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        from streamcombine.core.arrow_output import Instants, stream_capsule

        ends = [Instants(times, self._form.job.window._zone) for times in self._ends()]
        columns = [*self._key_columns(), *ends, *self._values]
        return stream_capsule(dict(zip(self._form.names(), columns, strict=True)))

    def _rest(self, start: int) -> Partial:
        """The state behind the results from `start` on."""
        first = len(self._piece) if start >= len(self) else start if self._rows is None else self._rows[start]
        return self._piece.take(core.backend.Ints.range(first, len(self._piece)))

"""A batch of columns, from Arrow or from a scanner, as the records of each of a source's plans."""

from functools import cache
from typing import Any

from streamcombine.arrow.records import ArrowRecords
from streamcombine.arrow.streams import ArrowBatch
from streamcombine.core.scan import Scanned
from streamcombine.core.spec import RecordPlan
from streamcombine.plan.shared_input import Reading
from streamcombine.stages.intakes import Intakes, RowsApart


def _scanned_columns(plan: RecordPlan, batch: Scanned) -> Any:
    if batch.places is None or plan.program is None:
        return None
    return batch.scan.columns([batch.places.get(step.path or ()) for step in plan.program.steps])


def _if_all(columns: list[Any]) -> list[Any] | None:
    return None if any(each is None for each in columns) else columns


class ColumnRecords:
    """`with_nanos` is as for ArrowRecords. A Scanned is a stream of its own, so only Arrow moves on."""

    def __init__(
        self, reading: Reading, batch: ArrowBatch | Scanned, with_nanos: set[str] | None = None
    ) -> None:
        self._plans, self._batch = reading.plans, batch
        if isinstance(batch, Scanned):
            self._arrow, self._scanned = [], _if_all([_scanned_columns(plan, batch) for plan in self._plans])
        else:
            self._arrow, self._scanned = [ArrowRecords(plan, batch, with_nanos) for plan in self._plans], None

    @property
    def why_rows(self) -> str | None:
        return next(filter(None, (records.why_rows for records in self._arrow)), None)

    @property
    def _opened(self) -> list[Any] | None:
        return _if_all([records.opened for records in self._arrow]) if self._arrow else self._scanned

    @property
    def has_columns(self) -> bool:
        return self._opened is not None

    def open_columns(self, batch: Any) -> list[Any] | None:
        """Those of any batch of this one's stream, for each plan; or None. Any thread may ask."""
        return _if_all([each.open_columns(batch) for each in self._arrow]) if self._arrow else self._scanned

    def move_to(self, batch: Any) -> None:
        self._batch = batch
        for records in self._arrow:
            records.move_to(batch)

    def __len__(self) -> int:
        return len(self._batch)

    def new_nanos(self) -> list[str]:
        return [name for records in self._arrow for name in records.new_nanos()]

    def read_columns(self, intakes: Intakes, start: int, stop: int) -> int:
        """Give the intakes leading rows, with no object for any, and say how many. The next needs `rows`."""
        batch = self._batch  # a late record may be asked for once this has moved on

        @cache
        def rows_of(plan: int) -> Any:
            return batch.rows if isinstance(batch, Scanned) else ArrowRecords(self._plans[plan], batch).rows

        return intakes.read_columns(
            self._opened or (), start, stop, lambda plan, at: rows_of(plan)(at, at + 1)[0]
        )

    def rows(self, start: int, stop: int) -> list[Any]:
        if isinstance(self._batch, Scanned):
            return self._batch.rows(start, stop)
        each = [records.rows(start, stop) for records in self._arrow]
        return each[0] if len(each) == 1 else RowsApart(each)

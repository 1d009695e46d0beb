"""A scanned block of text as the records of a plan."""

from typing import Any

from streamcombine.core.interface import Intake
from streamcombine.core.scan import Scanned
from streamcombine.core.spec import RecordPlan


class ScannedRecords:
    """It serves a feed as ArrowRecords does."""

    def __init__(self, plan: RecordPlan, batch: Scanned) -> None:
        self._batch, self._columns = batch, None
        self.has_columns = batch.places is not None
        if batch.places is not None and plan.program is not None:
            self._columns = batch.scan.columns(
                [batch.places.get(step.path or ()) for step in plan.program.steps]
            )

    def open_columns(self, batch: Scanned) -> Any:
        return self._columns

    def move_to(self, batch: Scanned) -> None:
        """Each batch is a stream of its own."""

    def __len__(self) -> int:
        return len(self._batch)

    def new_nanos(self) -> list[str]:
        return []

    def read_columns(self, intake: Intake, start: int, stop: int) -> int:
        return intake.read_columns(self._columns, start, stop)

    def rows(self, start: int, stop: int) -> list[Any]:
        return self._batch.rows(start, stop)

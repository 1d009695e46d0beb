"""One stream of records into several intakes."""

from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from streamcombine.core import records
from streamcombine.core.instants import to_micros
from streamcombine.core.interface import Intake
from streamcombine.core.spec import BEGIN
from streamcombine.errors import RecordError


class Tee:
    def __init__(self, intakes: Sequence[Intake], has_gate: bool, now: Callable[[], float] | None) -> None:
        self._intakes, self._has_gate, self._now = intakes, has_gate, now
        self.position, self.stamp, self.wake_at, self.is_busy = 0, BEGIN, 0, False
        self.incident: tuple[Any, RecordError | None] | None = None
        self.rejections: list[tuple[int, int]] = []
        self.records: list[Any] | None = None

    def add(self, record: Any) -> bool:
        if self.is_busy:
            raise records.reentered()
        self.is_busy = True
        try:
            self._pass_on(record)
        finally:
            self.is_busy = False
        if self.records is not None:
            self.records.append(records.copied(record))
        self.position += 1
        return self.incident is not None or self.position >= self.wake_at

    def _pass_on(self, record: Any) -> None:
        stamp = to_micros(self._now()) if self._now and self.stamp == BEGIN else self.stamp
        for number, intake in enumerate(self._intakes):
            intake.position, intake.stamp, intake.filtered = self.position, stamp, 0
            intake.add(record)
            if intake.incident is not None:
                self.incident, intake.incident = intake.incident, None
                self.rejections.append((self.position, number))
                return
            if number == 0 and self._has_gate and intake.filtered:
                return

    async def read_async(self, items: AsyncIterable[Any]) -> bool:
        async for record in items:
            if self.add(record):
                return True
        return False

    def read_iterator(self, iterator: Iterator[Any], limit: int) -> bool:
        stop = self.position + limit
        for record in islice(iterator, limit):
            self.add(record)
            if self.incident:
                return True
        return self.position == stop

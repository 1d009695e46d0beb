"""Turns one source's records into blocks."""

from collections.abc import AsyncIterable, Callable, Iterator, Sequence, Set
from itertools import islice
from operator import countOf
from types import NoneType
from typing import Any

from streamcombine.core import interface, records
from streamcombine.core.instants import to_micros
from streamcombine.core.interface import Block
from streamcombine.core.pure.columns import Ints, Keys, Values, between
from streamcombine.core.pure.grid import Grid
from streamcombine.core.spec import BEGIN, END, PLACE_BITS, RecordPlan, Role, Shape
from streamcombine.errors import RecordError
from streamcombine.model.protocols import Malformed

_NUMERIC = (Role.NUMBER, Role.REAL, Role.ORDERED)
_PLAIN_NUMBERS = {int, float, NoneType}
_PLAIN_KEYS = {str, int, bytes, NoneType}


def _are_all(items: list[Any], kinds: Set[type]) -> bool:
    """Whether each item's type is in `kinds`. Counting one type is the quick test for the usual case."""
    if items and type(items[0]) in kinds and countOf(map(type, items), type(items[0])) == len(items):
        return True
    return set(map(type, items)) <= kinds


def open_columns(routes: Sequence[Any], address: int, owner: object) -> None:
    """This backend reads Arrow as rows."""


class Intake:
    def __init__(self, plan: RecordPlan, source: int, now: Callable[[], float]) -> None:
        self._plan = plan
        self._first_place = source << PLACE_BITS
        self._now = now
        self._grid = plan.grid and Grid(plan.grid)
        self._horizon = BEGIN
        self._step = records.WHERE
        self._busy = False
        self.position = self.late = self.rejected = self.filtered = self.uncompiled = 0
        self.highest = self.floor = self.stamp = BEGIN
        self.lowest, self.wake_at = END, 0
        self.incident: tuple[Any, RecordError | None] | None = None
        self._start_block()

    def _start_block(self) -> None:
        self._keys, self._columns = Keys(), [Values() for _ in self._plan.inputs]
        self._times = Ints() if self._plan.timed else None
        self._places = Ints() if self._plan.numbered else None

    def cut(self) -> Block:
        block = Block(self._keys, self._columns, self._times, self._places)
        self._start_block()
        return block

    def add(self, record: Any) -> bool:
        if self._busy:
            raise records.reentered()
        self._busy = True
        try:
            self._read(record)
        except Exception as cause:
            self.rejected += 1
            self.incident = record, records.rejection(self._plan, record, self.position, self._step, cause)
        finally:
            self._busy = False
        self.position += 1
        return self.incident is not None or self.position >= self.wake_at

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

    def read_list(self, batch: list[Any], start: int, stop: int) -> None:
        part = between(batch, start, stop)
        if not self._read_plain_pairs(part):
            self.read_iterator(iter(part), stop - start)

    def read_columns(self, columns: Any, start: int, stop: int) -> int:
        return 0

    def read_unboxed(self, columns: Any, start: int, stop: int, table: Any, limit: int) -> int:
        return 0

    def _read_plain_pairs(self, pairs: list[Any]) -> bool:
        """Validate a whole batch in a few passes, if it holds only plain pairs. False takes none of it."""
        plan = self._plan
        if plan.shape != Shape.PAIR or plan.where or plan.timed or plan.numbered:
            return False
        roles = {role if field is None else None for field, role in plan.inputs} - {Role.ANY}
        if not (roles.issubset(_NUMERIC) and _are_all(pairs, {tuple})):
            return False
        try:
            keys, values = [key for key, _ in pairs], [value for _, value in pairs]
        except ValueError:
            return False
        if not _are_all(keys, _PLAIN_KEYS):
            return False
        if roles and not _are_all(values, _PLAIN_NUMBERS):
            return False
        self._keys += keys
        for column in self._columns:
            column += values
        self.position += len(pairs)
        return True

    def _read(self, record: Any) -> None:
        plan = self._plan
        if type(record) is Malformed:
            raise ValueError
        self._step = records.WHERE
        if plan.where is not None and not plan.where(record):
            self.filtered += 1
            return
        self._step = records.SHAPE
        if plan.shape != Shape.FREE and not (type(record) is tuple and len(record) == 2):
            records.check_shape(record, plan.shape)
        self._step = records.KEY
        parts = [records.read_field(record, field) for field in plan.key]
        key = tuple(parts) if plan.composite else parts[0]
        if type(key) not in _PLAIN_KEYS:
            hash(key)
            key = records.canonical(key)
        self._step = records.VALUE
        value = record if plan.value is None else records.read_field(record, plan.value)
        inputs = []
        for self._step, (field, role) in enumerate(plan.inputs):
            item = value if field is None else records.read_field(value, field)
            if not (role in _NUMERIC and type(item) in _PLAIN_NUMBERS):
                item = (plan.side, item) if role == Role.SIDED else records.admit(role, item)
            inputs.append(item)
        self._step = records.TIMESTAMP
        time = self._time_of(record) if plan.timed else 0
        if plan.timed and self.is_late(time):
            self.late += 1
            if plan.report_late:
                self.incident = record, None
            return
        self._keep(key, inputs, time)

    def _time_of(self, record: Any) -> int:
        plan = self._plan
        if plan.timestamp is None:
            time = to_micros(self._now()) if self.stamp == BEGIN else self.stamp
            return max(time, self.floor) if plan.arrival else time
        time = to_micros(records.read_field(record, plan.timestamp), plan.ticks_per_second, plan.zone)
        if plan.max_future is not None and time > self._horizon:
            self._horizon = to_micros(self._now()) + plan.max_future
            if time > self._horizon:
                raise records.too_far_ahead(time, plan.max_future)
        return time

    def expect(self, rows: int) -> None:
        """Lists grow cheaply."""

    def is_late(self, time: int) -> bool:
        if not self._plan.windowed:
            return False
        watermark = max(self.highest - self._plan.max_delay, self.floor)
        return time < watermark and (not self._grid or self._grid.first_end(time) <= watermark)

    def judge(self, times: interface.Ints) -> Ints:
        verdicts = Ints()
        for at, time in enumerate(times):
            if self.is_late(time):
                self.late += 1
                verdicts.append(-1)
            else:
                self.highest = max(self.highest, time)
                verdicts.append(at)
        return verdicts

    def _keep(self, key: Any, inputs: list[Any], time: int) -> None:
        self._keys.append(key)
        for column, item in zip(self._columns, inputs, strict=True):
            column.append(item)
        if self._times is not None:
            self._times.append(time)
            self.highest = max(self.highest, time)
        if self._places is not None:
            self._places.append(self._first_place + self.position)

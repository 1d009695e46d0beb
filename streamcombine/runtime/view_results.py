"""What a Run and a View share: taking one aggregation's results, and reading its state."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any, Generic, Self, TypeVar, overload

from streamcombine import core
from streamcombine.core.pieces import Block, Partial
from streamcombine.core.table import Table
from streamcombine.errors import OptionError, RunStateError
from streamcombine.model.results import Result, Stats
from streamcombine.runtime.input.inlet import InletSource
from streamcombine.runtime.input.staging import Question
from streamcombine.runtime.output.joins import batch_of
from streamcombine.runtime.output.results import ResultBatch, value_of
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.runtime.tasks import Pacer

K = TypeVar("K")
R = TypeVar("R")
D = TypeVar("D")

_RESULTS_PER_TURN = 1024


def _probe(keys: Iterable[Any]) -> Partial:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise OptionError(f"keys must be a list of keys, such as keys=[{keys!r:.80}]")
    table = Table(())
    try:
        table.add(Block(core.backend.Keys.of(keys), []))
    except TypeError as error:
        raise OptionError(f"keys must be hashable: {error}") from error
    return table.drain()


class ViewResults(Generic[K, R]):
    def __init__(self, supervisor: Supervisor, name: str, has_sink: bool) -> None:
        self._supervisor, self._name, self._has_sink = supervisor, name, has_sink
        self._read = 0

    @property
    def stats(self) -> Stats:
        """The counters as they stand. They stay readable after the run."""
        return self._supervisor.stats(self._name)

    def _check_has_no_sink(self) -> None:
        if self._has_sink:
            whose, owner = (f"the view {self._name!r}", "flow") if self._name else ("this run", "run")
            raise RunStateError(
                f"the results of {whose} go to its sink, so it cannot be iterated; await {owner}.wait()"
            )

    def _check_iterable(self) -> None:
        self._check_has_no_sink()
        self._supervisor.check_callable("iterating")
        if view := self._supervisor.view(self._name):
            if view.rolled_up and view.rolled_up.discards and not view.outbox.has_taker:
                raise RunStateError(
                    f"nothing took the results of the view {self._name!r}, "
                    "so they went only to its roll-ups; "
                    "begin to iterate as soon as the flow is entered, or give the view a sink="
                )
            view.outbox.has_taker = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result[K, R]:
        self._read += 1
        if not self._read % _RESULTS_PER_TURN:  # one key of a join may have millions
            await self._supervisor.pacer.give_turn()
        while (result := self._supervisor.next_unread(self._name)) is None:
            self._check_iterable()
            if await self._supervisor.next_batch(self._name, one_by_one=True) is None:
                raise StopAsyncIteration
        return result

    def batches(self) -> AsyncIterator[ResultBatch[K, R]]:
        """The results in bulk, which is faster than one by one.

        Returns:
            An async iterator of `Results`. Each is sized, iterable and an Arrow stream.

        Example:
            >>> async with stc.stream([("a", 1), ("b", 2)], stc.Sum()) as run:
            ...     print([batch.columns() async for batch in run.batches()])
            [{'key': ['a', 'b'], 'value': [1, 2]}]
        """
        self._check_iterable()
        return _Batches(self._supervisor, self._name)

    async def snapshot(self, keys: Iterable[Any] | None = None) -> list[Result[K, R]]:
        """What is combined so far: open windows, and closed ones that are not yet delivered.

        Args:
            keys: The keys to read. By default, all.

        Returns:
            Results, none of them final. They cover every `send` that has returned.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     print([result.value for result in await run.snapshot(keys=["a"])])
            [2]
        """
        results: list[Result[K, R]] = []
        pacer = Pacer()
        for batch in await snapshot_batches(self, keys):
            results += batch
            await pacer.give_turn()
        return results

    @overload
    async def get(self, key: K) -> R | None: ...
    @overload
    async def get(self, key: K, default: D) -> R | D: ...
    async def get(self, key: K, default: Any = None) -> Any:
        """A key's value now. It covers every `send` that has returned.

        Now is the clock in arrival time, and else the highest timestamp. Of sliding windows this reads the
        one that ends next, and of sessions the key's latest open one.

        Args:
            key: The key to read.
            default: What to give if the key has no value now.

        Returns:
            What the combiner gives for the key.

        Example:
            >>> async with stc.stream(inlet := stc.Inlet(), stc.Sum()) as run:
            ...     await inlet.send(("a", 2))
            ...     print(await run.get("a"), await run.get("b", default=0))
            2 0
        """
        supervisor, name = self._supervisor, self._name
        supervisor.check_callable("get")
        try:
            hash(key)
        except TypeError as error:
            raise OptionError(
                f"a key must be hashable, so a key of several fields is a tuple: {error}"
            ) from error
        keys = core.backend.Keys.of([key])
        if (
            (driver := supervisor.live_driver)
            and driver.readers[name].is_at_hand
            and not driver.inputs.has_staged
        ):
            return await self._value_now(driver.readers[name].read_now(keys), default)
        row = await supervisor.command(lambda driver: driver.readers[name].read(keys))
        if row is None and supervisor.is_done and not supervisor.has_given_all:
            raise RunStateError("get() reads a run that is going, and this one has been stopped or suspended")
        return await self._value_now(row, default)

    @overload
    async def send_and_get(self, record: Any) -> R: ...
    @overload
    async def send_and_get(self, record: Any, default: D) -> R | D: ...
    async def send_and_get(self, record: Any, default: Any = None) -> Any:
        """Send a record to the `Inlet`, and give its key's value with it and all before it, but none after.

        A late, filtered or duplicate record gives the value without it. If cancelled, it may still count.

        Args:
            record: The record to combine.
            default: What to give if such a record's key has no value now.

        Returns:
            What `get` would give just after the record.

        Raises:
            RecordError: If the record is malformed. The run goes on.
            InletClosed: If the inlet is closed, or its run has stopped reading.
            RunStateError: If a durable inlet stored the record, but the run failed before the read.

        Example:
            >>> async with stc.stream(stc.Inlet(), stc.Count()) as run:
            ...     print([await run.send_and_get(("a", 1)) for _ in range(3)])
            [1, 2, 3]
        """
        supervisor = self._supervisor
        supervisor.check_callable("send_and_get")
        if (driver := supervisor.live_driver) is None or len(driver.inputs.inlets) != 1:
            raise self._why_no_inlet()
        (feed,), reader = driver.inputs.inlets, driver.readers[self._name]
        if reader.is_roll_up:
            raise RunStateError(
                f"the view {self._name!r} reads finals, not records; write `await inlet.send(record)`, "
                "and then get()"
            )
        if feed.staging.add is not None and reader.is_at_hand:
            return await self._value_now(feed.send_and_read(record, reader), default)
        question = Question(reader, asyncio.get_running_loop().create_future())
        return await self._value_now(await feed.staging.send(record, question), default)

    def _why_no_inlet(self) -> Exception:
        sources = (planned.source for planned in self._supervisor.plan.input.sources)
        inlets = [source for source in sources if isinstance(source, InletSource)]
        if len(inlets) != 1:
            return RunStateError(
                f"send_and_get() needs one Inlet as a source, and this run has {len(inlets)}"
            )
        return inlets[0].staging.closed_error(self._supervisor.error)

    async def _value_now(self, row: Partial | None, default: Any) -> Any:
        """It gives the loop a turn now and then, since a read may need none."""
        view, pacer = self._supervisor.view(self._name), self._supervisor.pacer
        value = default if row is None or view is None else value_of(view.aggregation.layout, row)
        if pacer.is_due:
            await pacer.give_turn()
        return value


async def snapshot_batches(
    results: ViewResults[K, R], keys: Iterable[Any] | None = None
) -> list[ResultBatch[K, R]]:
    supervisor, name = results._supervisor, results._name
    supervisor.check_callable("snapshot")
    probe = None if keys is None else _probe(keys)
    pieces = await supervisor.command(lambda driver: driver.readers[name].snapshot(probe))
    view = supervisor.view(name)
    return [batch_of(view.aggregation, piece, final=False) for piece in pieces or () if view]


class _Batches(Generic[K, R]):
    """Not a generator, which a timed-out read would end."""

    def __init__(self, supervisor: Supervisor, view: str) -> None:
        self._supervisor, self._view = supervisor, view

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ResultBatch[K, R]:
        if (batch := await self._supervisor.next_batch(self._view)) is None:
            raise StopAsyncIteration
        return batch

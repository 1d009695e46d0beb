"""Keeps the crew's threads supplied with shares of columns, and takes the shares back in order."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sized
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import Any

from streamcombine import core
from streamcombine.core.pieces import Piece
from streamcombine.runtime.input.columns import ColumnRecords
from streamcombine.runtime.input.feed import FeedHost, SplitPlan
from streamcombine.runtime.tasks import Pacer
from streamcombine.stages.intakes import Intakes
from streamcombine.stages.shares import LEAST_ROWS, RUN, Division, Share, Stretch, share_intakes

_BATCHES_PER_THREAD = 256  # bounds what is fetched ahead, if batches are tiny


class Lookahead:
    """The batches of one stream, by the numbers of their records. `end` follows the last that is fetched."""

    def __init__(self, parts: Iterator[Sized], first: int) -> None:
        self._parts, self.end = parts, first
        self.held: deque[tuple[int, int, Sized]] = deque()  # each after its first record and its end

    def fetch(self) -> bool:
        if (batch := next(self._parts, None)) is not None:
            first, self.end = self.end, self.end + len(batch)
            self.held.append((first, self.end, batch))
        return batch is not None

    def batch_at(self, position: int) -> tuple[int, Any] | None:
        """The batch that holds this record, after the number of its first. Earlier batches are let go."""
        while self.held or self.fetch():
            first, end, batch = self.held[0]
            if position < end:
                return first, batch
            self.held.popleft()
        return None


class Sharing:
    def __init__(self, pump: FeedHost, plan: SplitPlan, intakes: Intakes) -> None:
        self._jobs, self._crew, self._clock, self._plan = pump.jobs, pump.jobs[0].crew, pump.clock, plan
        self._intakes, self._intake = intakes, intakes.front
        self._division = Division(pump.jobs, pump.batching.share_rows)
        self._in_flight: deque[tuple[Share, Future[None]]] = deque()
        self._pacer = Pacer()
        self._keeps_spares, self._is_decoded = False, plan.is_decoded

    def close(self) -> None:
        if self._keeps_spares:
            self._keeps_spares = False
            core.backend.keep_spares(False)

    @property
    def resumes_at(self) -> int:
        """The number of the first record that may begin a share."""
        return self._division.shares_from

    async def next_pieces(self, records: ColumnRecords, ahead: Lookahead) -> list[list[Piece]] | None:
        """Each view's pieces of the next share, whose records the intakes have now counted.

        None leaves the next record to the caller; no share is then in flight.
        """
        share = await self._combined_here(records, ahead)
        if share is None:
            await self._supply(records, ahead)
            if not self._in_flight:
                return None
            share, call = self._in_flight[0]
            await asyncio.wrap_future(call)
            self._in_flight.popleft()
        if share.is_dropped or not share.count_in(self._intakes):
            self.drop()
            return []
        self._division.note(share)
        if share.taken < share.rows:
            self.drop()
        return share.pieces

    async def _combined_here(self, records: ColumnRecords, ahead: Lookahead) -> Share | None:
        """While the crew decodes a file, a share would wait behind that work, which takes far longer."""
        first = self._intake.position
        rows, most_keys = self._division.next_shares(first)
        if not self._is_decoded or self._in_flight or most_keys is None or first < self._division.shares_from:
            return None
        while ahead.end < first + rows and len(ahead.held) < _BATCHES_PER_THREAD and ahead.fetch():
            pass
        if ahead.end - first < LEAST_ROWS:
            return None
        share = self._share(records, ahead, first, min(first + rows, ahead.end), most_keys)
        for _ in share.steps():
            await self._pacer.give_turn()
        return share

    def interrupt(self) -> None:
        """Have the threads stop within milliseconds."""
        for share, _ in self._in_flight:
            share.is_dropped = True

    def drop(self) -> None:
        self.interrupt()
        while self._in_flight:
            self._in_flight.pop()[1].cancel()

    async def _supply(self, records: ColumnRecords, ahead: Lookahead) -> None:
        """Each thread has a share to go on with, so none waits while the loop deals with a finished one."""
        threads, in_flight = self._crew.size, self._in_flight
        while len(in_flight) <= threads:
            first = in_flight[-1][0].first + in_flight[-1][0].rows if in_flight else self._intake.position
            if first < self._division.shares_from:
                return
            rows, most_keys = self._division.next_shares(first)
            if most_keys is None:  # blocks take memory, and the other threads are busy folding them
                threads = -(-self._crew.size // 2)
                if len(in_flight) > threads:
                    return
            while (
                ahead.end < first + rows * threads
                and len(ahead.held) < _BATCHES_PER_THREAD * (threads + len(in_flight))
                and ahead.fetch()
            ):
                if self._pacer.is_due:
                    await self._pacer.give_turn()
            total = min(ahead.end - first, rows * threads)
            if total < LEAST_ROWS * (1 if in_flight else min(threads, 2)):
                if not in_flight:
                    self._division.leave_to_feed(ahead.end)
                return
            # Blocks are kept large, since the threads will divide each one again.
            count = -(-total // rows) if most_keys is None else min(total // LEAST_ROWS, threads)
            for start, stop in pairwise(first + total * edge // count for edge in range(count + 1)):
                if most_keys is None and self._division.may_shard and not self._keeps_spares:
                    self._keeps_spares = True
                    core.backend.keep_spares(True)
                share = self._share(records, ahead, start, stop, most_keys)
                in_flight.append((share, self._crew.start(share.read)))

    def _share(
        self, records: ColumnRecords, ahead: Lookahead, start: int, stop: int, most_keys: int | None
    ) -> Share:
        def stretches(start: int, stop: int) -> list[Stretch]:
            return [
                Stretch(partial(records.open_columns, batch), max(start - at, 0), min(stop, end) - at)
                for at, end, batch in ahead.held
                if at < stop and start < end
            ]

        reading, split, position = self._plan.reading, self._plan.start.split, self._intake.position
        intakes = share_intakes(reading, split, self._intakes.judges, self._intake.stamp, self._clock.now())
        has_lead_in = reading.has_delay and start > position
        lead_in = stretches(max(start - RUN, position), start) if has_lead_in else []
        return Share(self._jobs, intakes, start, stretches(start, stop), lead_in, most_keys)

"""Reading a view's state while it runs: snapshots, and the present value of one key."""

from collections.abc import Callable, Sequence

from streamcombine.core.interface import Keys
from streamcombine.core.pieces import Partial, Piece
from streamcombine.core.spec import BEGIN, END
from streamcombine.runtime.input.feed import Feed
from streamcombine.runtime.tasks import Tasks
from streamcombine.runtime.traffic import Traffic
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.stages.merge import only_keys
from streamcombine.stages.messages import Action, Copy


class StateReader:
    """For one view. A read of one key gives a copy of its row, or None if it has none now."""

    def __init__(self, view: ViewDriver, traffic: Traffic, tasks: Tasks) -> None:
        self._view, self._traffic, self._tasks, self._pump = view, traffic, tasks, traffic.pump
        self.number, self.is_roll_up = traffic.views.index(view), view.aggregation.parent is not None
        self._window, self._grid = view.job.window, view.job.window.new_grid()
        self._stage = None if self.is_roll_up or self._window.counts_arrivals() else view.links.fused

    async def snapshot(self, probe: Partial | None) -> list[Partial]:
        view, traffic = self._view, self._traffic
        if self._window.has_period():
            await traffic.tick()
        if view.has_overdue_windows and view.has_sink:
            await traffic.pass_barrier(Action.SETTLE, [view])
            while view.backlog and await view.backlog.await_next_delivery():
                pass
            view.has_overdue_windows = False
        async with traffic.flushed([view]):
            pieces = await self._copies(Action.SNAPSHOT, probe)
        return sorted(pieces, key=lambda piece: piece.span or (BEGIN, END))

    async def _copies(self, action: Action, probe: Partial | None, now: int = BEGIN) -> list[Partial]:
        """In the order in which they merge. A snapshot's begin with the finals that wait for delivery."""
        view, copies = self._view, list[Copy]()

        async def keep(copy: Copy) -> None:
            copies.append(copy)

        view.on_copy = keep
        async with self._traffic.barrier([view], action, probe, now):
            pieces: list[Piece] = []
            if action == Action.SNAPSHOT:
                finals = [] if view.only_feeds_roll_ups else [*view.outbox.undelivered(view.has_sink)]
                finals += view.coordinator.results.finals() if view.rolled_up else ()
                pieces += (only_keys(piece, probe) for piece in finals)
        pieces += (copy.piece for copy in sorted(copies, key=lambda copy: copy.from_worker))
        return [piece for piece in pieces if isinstance(piece, Partial)]

    # One key

    def _feeds(self) -> Sequence[Feed]:
        return () if self.is_roll_up else self._pump.running

    def _now(self, arrival: int) -> int:
        """`arrival` is the time of a record that was just sent, or BEGIN."""
        coordinator = self._view.coordinator
        closed = BEGIN if coordinator.has_ended else coordinator.watermark
        if self._view.has_arrival_time or self._window.counts_arrivals():
            return max(self._traffic.now() if arrival == BEGIN else arrival, closed)
        if self._grid is None:
            return BEGIN
        return max(closed, coordinator.highest, *(feed.times(self.number)[0] for feed in self._feeds()))

    def _open_after(self, now: int) -> int:
        """A key's own window is open if it ends after this."""
        coordinator = self._view.coordinator
        if coordinator.has_ended:
            return BEGIN
        if self._view.has_arrival_time or self._window.counts_arrivals():
            return now
        return coordinator.foreseen_time({f.reported.split: f.times(self.number)[1] for f in self._feeds()})

    def _present(self, pieces: Sequence[Piece], now: int) -> Partial | None:
        """The one row that these copies of a key's state make."""
        job, window = self._view.job, self._window.present_window(self._grid, now)
        if len(pieces) == 1 and isinstance(only := pieces[0], Partial) and only.ends is None:
            only.span = window
            return only or None
        table = job.new_table(window)
        for piece in pieces:
            table.adopt(piece)
        rows = table.drain()
        if rows.ends is None or not rows:
            return rows or None
        end, row = max(zip(rows.ends, range(len(rows)), strict=True))
        return (
            rows.between(row, row + 1)
            if end > self._open_after(now) or self._window.counts_arrivals()
            else None
        )

    @property
    def is_at_hand(self) -> bool:
        """Whether `read_now` may be called, which needs no message and no turn of the loop."""
        if self._stage is None or self._pump.is_paused or not self._stage.is_at_hand or self._view.has_ended:
            return False
        return not any(feed.holds_bulk for feed in self._pump.running)

    def read_now(self, key: Keys, taken: Sequence[Piece] = (), arrival: int = BEGIN) -> Partial | None:
        """`taken` are pieces that the caller has taken from a feed."""
        stage = self._stage
        assert stage is not None
        try:
            for piece in taken:
                stage.add_now(piece)
            for feed in self._pump.running:
                for piece in feed.take_pieces(self.number):
                    stage.add_now(piece)
        except Exception as error:  # from the combiner, as it would have in the stage's own task
            self._tasks.finish(error)
            raise
        now = self._now(arrival)
        return self._present(stage.read_now(Partial(key, []), now), now)

    async def read(self, key: Keys) -> Partial | None:
        if self.is_roll_up:  # the clock may have ended a window of its parent
            await self._traffic.tick()
        async with self._traffic.flushed([self._view]):
            now = self._now(BEGIN)
            return self._present(await self._copies_of(key, now), now)

    async def _copies_of(self, key: Keys, now: int) -> list[Partial]:
        if self._view.has_ended:  # its windows have all become results
            window = self._window.present_window(self._grid, now)
            pieces = await self._copies(Action.SNAPSHOT, Partial(key, []))
            pieces = [piece for piece in pieces if piece and piece.span == window]
            return pieces[-1:] if self._window.counts_arrivals() else pieces
        if self._window.counts_arrivals():
            await self._view.send(self._view.coordinator.time_out(now))
        return await self._copies(Action.READ, Partial(key, []), now)

    async def read_after(
        self, feed: Feed, add: Callable[[], tuple[Keys, Sequence[Piece]] | None], arrival: int
    ) -> Partial | None:
        """While the pump is paused. `add` gives the feed one record, and then its key and its pieces."""
        await self._pump.send_on(feed)
        if (added := add()) is None:
            return None
        (key, pieces), now = added, self._now(arrival)
        # A record that fills a count window closes it. So the state is copied first, and the record joins it.
        before = await self._copies_of(key, now) if self._window.counts_arrivals() else None
        for piece in pieces:
            await self._view.add(piece, self._traffic.now())
        return self._present(await self._copies_of(key, now) if before is None else [*before, *pieces], now)

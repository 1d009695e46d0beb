"""What goes into a checkpoint and in which order, so that all views, ids and positions are of one instant."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from streamcombine.core.pieces import Block, Partial
from streamcombine.runtime.input.inputs import Inputs
from streamcombine.runtime.saving import Saver
from streamcombine.runtime.traffic import Traffic
from streamcombine.runtime.view_driver import ViewDriver
from streamcombine.stages.coordinator import Letter
from streamcombine.stages.messages import Action, Chunk, Copy, Data
from streamcombine.state.checkpoints import CountMark, IdsMark, PieceMark, SourceMark, ViewMark

M = TypeVar("M", SourceMark, CountMark)


def _mark_of(kind: type[M], progress: Any) -> M:
    return kind(**{name: getattr(progress, name) for name in kind._fields})


class _ViewSave:
    """One view's part in one save."""

    def __init__(self, view: ViewDriver, saver: Saver) -> None:
        self._view, self._write = view, partial(saver.write, view.job.slots)
        self._state: list[PieceMark] = []
        self._finals: list[tuple[Partial, bool]] = []  # each with whether it is rolled up
        self._mark = view.resumed.mark

    async def write_state(self, copy: Copy) -> None:
        self._state.append(await self._write(copy.piece))

    def note_the_rest(self, with_unconfirmed: bool) -> None:
        """At the barrier."""
        view, coordinator, has_roll_ups = self._view, self._view.coordinator, self._view.rolled_up is not None
        self._finals = [
            (piece.copy(), has_roll_ups) for piece in view.outbox.undelivered(with_unconfirmed) if piece
        ]
        self._finals += (
            (piece.copy(), False) for piece in coordinator.results.finals() if has_roll_ups and piece
        )
        self._mark = self._mark._replace(
            job=view.aggregation.identity,
            watermark=coordinator.watermark,
            results_out=view.outbox.confirmed(with_unconfirmed),
            splits=[_mark_of(CountMark, progress) for progress in coordinator.progress().values()],
            outputs=list(view.aggregation.layout.outputs),
        )

    async def finish(self) -> ViewMark:
        position = await self._view.delivery.commit()
        finals = [
            (await self._write(piece))._replace(rolled_up=is_rolled_up)
            for piece, is_rolled_up in self._finals
        ]
        return self._mark._replace(sink=position, pieces=[*finals, *self._state])


class Checkpointer:
    def __init__(self, saver: Saver, traffic: Traffic, inputs: Inputs) -> None:
        self.saver, self._traffic, self._inputs = saver, traffic, inputs
        self.has_saved_all = False
        self._saves_begun = self._latest_asked_save = 0

    async def restore(self, ids: IdsMark | None) -> None:
        for view in self._traffic.views:
            for mark in view.resumed.mark.pieces:
                piece = await self.saver.read(view.job.slots, mark, view.resumed.stored_at)
                if mark.rolled_up and view.rolled_up and isinstance(piece, Partial):
                    view.rolled_up.put(Chunk(piece, final=True))
                else:  # one worker routes all of them, which keeps their order
                    await view.send([Letter(0, Data(piece, restored=True))])
        for mark in ids.pieces if ids else ():
            piece = await self.saver.read((), mark)
            assert self._inputs.ids is not None and isinstance(piece, Block)
            self._inputs.ids.restore(piece)

    async def save(self, unasked: bool = False, last: bool = False, holding: bool = False) -> None:
        """`unasked`: by the timer, not the consumer. `holding`: hand out no result afterwards."""
        views, begun_before = self._traffic.views, self._saves_begun
        async with AsyncExitStack() as paused:
            for view in views:
                await paused.enter_async_context(view.delivery.paused())
            # Callers that queued up behind one save share the next.
            if self.has_saved_all or (not last and self._latest_asked_save > begun_before):
                return
            self._saves_begun += 1
            await self._save(unasked, holding)
            self.has_saved_all = last
            if not unasked:
                self._latest_asked_save = self._saves_begun

    async def _save(self, unasked: bool, holding: bool) -> None:
        traffic, inputs = self._traffic, self._inputs
        parts = {view: _ViewSave(view, self.saver) for view in traffic.views}
        id_mark: IdsMark | None = None
        id_pieces: Iterator[Block] = iter(())

        def note_ids() -> None:
            nonlocal id_mark, id_pieces
            if inputs.ids and inputs.plan.dedupe:
                id_mark, id_pieces = (
                    IdsMark(inputs.plan.dedupe.identity, inputs.ids.floor, ()),
                    inputs.ids.pieces(),
                )

        async with traffic.flushed((), note_ids):
            for view, part in parts.items():
                view.on_copy = part.write_state
            async with traffic.barrier(traffic.views, Action.SAVE):
                sources = {label: _mark_of(SourceMark, reported) for label, reported in inputs.by_label()}
                for view, part in parts.items():
                    part.note_the_rest(unasked)
                    if holding:
                        view.outbox.hold()
        await traffic.pump.pass_incidents()  # a resumed run will not read those records again
        marks = {view.name: await part.finish() for view, part in parts.items()}
        if id_mark is not None:
            id_mark = id_mark._replace(pieces=[await self.saver.write((), piece) for piece in id_pieces])
        await self.saver.commit(sources, marks, id_mark)
        for view in traffic.views:
            await view.delivery.publish()
        await inputs.note_saved(sources)

"""Blocks and partials as msgpack. Unboxed columns travel as buffers; only objects see the serializer."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgpack

from streamcombine import core
from streamcombine.core.interface import Ints, Keys, States
from streamcombine.core.pieces import Block, Partial, Piece
from streamcombine.core.spec import BEGIN, END, FORMAT, Kind, Slot, Stored
from streamcombine.core.table import new_states
from streamcombine.model.protocols import Serializer
from streamcombine.state.format_1 import upgraded_states
from streamcombine.state.frames import DamagedError
from streamcombine.state.identity import check_copies_match
from streamcombine.state.key_classes import ProgramMismatch
from streamcombine.state.serializers import guarded

_BLOCK, _PARTIAL = 0, 1


class Codec:
    def __init__(
        self,
        slots: Sequence[Slot],
        serializer: Serializer,
        format: int = FORMAT,
        stored_at: Sequence[int | None] | None = None,
    ) -> None:
        """The last two describe the bytes to decode. If those are of other slots, `stored_at` gives the
        column of each of these, or None for a new one.
        """
        self._format, self._stored_at = format, stored_at
        self._slots = slots
        self._serializer = serializer

    def encode(self, piece: Piece) -> bytes:
        keys, *columns = (column.store() for column in (piece.keys, *piece.columns))
        stored = list(map(self._pack, [keys, *columns]))
        self._check_identity(keys, columns, isinstance(piece, Block))
        if isinstance(piece, Block):
            form, detail, integers = _BLOCK, piece.arrived, (piece.times, piece.places)
        else:
            form, detail, integers = _PARTIAL, piece.span, (piece.starts, piece.ends)  # type: ignore[assignment]
        raw = [None if column is None else column.tobytes() for column in integers]
        encoded: bytes = msgpack.packb([form, detail, raw, stored])
        return encoded

    def _check_identity(self, keys: Stored, columns: list[Stored], are_records: bool) -> None:
        check_copies_match(keys[1], "keys", self._serializer)
        for number, (kernel, column, *_) in enumerate(self._slots):
            if kernel.kind in (Kind.DISTINCT, Kind.TALLY) and column is not None:
                values = columns[column][1] if are_records else chain.from_iterable(columns[number][1])
                check_copies_match(values, f"{kernel.name}'s values", self._serializer)

    def _pack(self, stored: Stored) -> list[Any]:
        buffers, objects = stored
        return [buffers, guarded(partial(self._serializer.dumps, objects)) if objects else None]

    def decode(self, data: bytes) -> Piece:
        try:
            return self._decode(data)
        except ProgramMismatch:
            raise
        except Exception as error:
            raise DamagedError(f"a frame does not decode: {error!r:.200}") from error

    def _decode(self, data: bytes) -> Piece:
        form, detail, raw, packed = msgpack.unpackb(data)
        keys = core.backend.Keys.load(self._unpack(packed[0]))
        first, second = (None if words is None else core.backend.Ints.frombytes(words) for words in raw)
        piece: Piece
        if form == _BLOCK:
            if self._stored_at is not None:
                raise ProgramMismatch(
                    "it holds records that were spilled for the old fields of the Multi; start the job once "
                    "as it was but without memory_limit=, suspend it, and then change the fields"
                )
            values = [core.backend.Values.load(self._unpack(column)) for column in packed[1:]]
            piece = Block(keys, values, first, second, detail)
        else:
            columns = packed[1:]
            if self._stored_at is not None:
                columns = [None if at is None else columns[at] for at in self._stored_at]
            states = [
                _without_values(slot, keys) if column is None else self._states(slot, column)
                for slot, column in zip(self._slots, columns, strict=True)
            ]
            piece = Partial(keys, states, None, first, second)
            if detail is not None:
                piece.span = start, end = tuple(detail)
                if not (type(start) is type(end) is int and BEGIN <= start < end <= END):
                    raise ValueError(f"{detail} is not a window")
        integers: list[Ints] = [column for column in (first, second) if column is not None]
        if any(len(column) != len(keys) for column in (*piece.columns, *integers)):
            raise ValueError("columns differ in length")
        return piece

    def _unpack(self, packed: list[Any]) -> Stored:
        buffers, objects = packed
        return buffers, [] if objects is None else self._objects(objects)

    def _states(self, slot: Slot, packed: list[Any]) -> States:
        states, stored = new_states(slot.kernel), self._unpack(packed)
        states.load(upgraded_states(slot.kernel.kind, stored) if self._format == 1 else stored)
        return states

    def _objects(self, data: bytes) -> list[Any]:
        objects = self._serializer.loads(data)
        if not isinstance(objects, list | tuple):
            raise TypeError(f"the serializer was given a list, but gave back a {type(objects).__name__}")
        return list(objects)


def _without_values(slot: Slot, keys: Keys) -> States:
    """Any kernel but one that skips None has gated states here, whose rows may be left empty."""
    states = new_states(slot.kernel)
    states.resize(len(keys))
    if slot.kernel.skips_none:
        rows, nones = core.backend.Ints.range(0, len(keys)), core.backend.Values.of([None] * len(keys))
        states.update(
            rows, nones, Block(keys, []), 0, keys.__getitem__, None if slot.second is None else nones
        )
    return states

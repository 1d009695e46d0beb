"""Blocks and partials as msgpack. Unboxed columns travel as buffers; only objects see the serializer."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgpack

from streamcombine import core
from streamcombine.core.interface import Ints
from streamcombine.core.pieces import Block, Partial, Piece
from streamcombine.core.spec import BEGIN, END, FORMAT, Kind, Slot, Stored
from streamcombine.core.table import new_states
from streamcombine.model.protocols import Serializer
from streamcombine.state.format_1 import upgraded_states
from streamcombine.state.frames import DamagedError
from streamcombine.state.identity import check_copies_match
from streamcombine.state.key_classes import ClassMismatch
from streamcombine.state.serializers import guarded

_BLOCK, _PARTIAL = 0, 1


class Codec:
    def __init__(self, slots: Sequence[Slot], serializer: Serializer, format: int = FORMAT) -> None:
        """`format` is that of the bytes to decode."""
        self._format = format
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
        except ClassMismatch:
            raise
        except Exception as error:
            raise DamagedError(f"a frame does not decode: {error!r:.200}") from error

    def _decode(self, data: bytes) -> Piece:
        form, detail, raw, packed = msgpack.unpackb(data)
        stored = [(buffers, [] if objects is None else self._objects(objects)) for buffers, objects in packed]
        keys = core.backend.Keys.load(stored[0])
        first, second = (None if words is None else core.backend.Ints.frombytes(words) for words in raw)
        piece: Piece
        if form == _BLOCK:
            piece = Block(
                keys, [core.backend.Values.load(column) for column in stored[1:]], first, second, detail
            )
        else:
            piece = Partial(keys, [new_states(slot.kernel) for slot in self._slots], None, first, second)
            for states, column in zip(piece.columns, stored[1:], strict=True):
                states.load(upgraded_states(states.kernel.kind, column) if self._format == 1 else column)
            if detail is not None:
                piece.span = start, end = tuple(detail)
                if not (type(start) is type(end) is int and BEGIN <= start < end <= END):
                    raise ValueError(f"{detail} is not a window")
        integers: list[Ints] = [column for column in (first, second) if column is not None]
        if any(len(column) != len(keys) for column in (*piece.columns, *integers)):
            raise ValueError("columns differ in length")
        return piece

    def _objects(self, data: bytes) -> list[Any]:
        objects = self._serializer.loads(data)
        if not isinstance(objects, list | tuple):
            raise TypeError(f"the serializer was given a list, but gave back a {type(objects).__name__}")
        return list(objects)

"""Serializers for the keys, values and states that are Python objects."""

import pickle
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple, cast
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack

from streamcombine.core.totals import FloatTotal
from streamcombine.errors import SerializationError
from streamcombine.model.protocols import Serializer


class Form(NamedTuple):
    """A type that msgpack lacks. It is written as a list: an empty extension of `code`, then its parts."""

    code: int
    parts: Callable[[Any], Any]
    build: Callable[[list[Any]], Any]


def _time_parts(moment: time | datetime) -> tuple[Any, ...]:
    return moment.hour, moment.minute, moment.second, moment.microsecond, moment.tzinfo, moment.fold


def _zone_parts(zone: ZoneInfo) -> list[str]:
    if zone.key is None:
        raise SerializationError("Msgpack() cannot write a ZoneInfo without a name; pass serializer=Pickle()")
    return [zone.key]


# The codes are part of the checkpoint format.
_FORMS: dict[type, Form] = {
    tuple: Form(0, iter, tuple),
    set: Form(1, iter, set),
    frozenset: Form(2, iter, frozenset),
    int: Form(3, lambda n: [hex(n)], lambda p: int(p[0], 16)),
    bytearray: Form(4, lambda b: [bytes(b)], lambda p: bytearray(memoryview(p[0]))),
    complex: Form(5, lambda c: [c.real, c.imag], lambda p: complex(*p)),
    Decimal: Form(6, lambda d: [str(d)], lambda p: Decimal(p[0])),
    Fraction: Form(7, Fraction.as_integer_ratio, lambda p: Fraction(p[0], p[1])),
    UUID: Form(8, lambda u: [u.bytes], lambda p: UUID(bytes=p[0])),
    date: Form(9, lambda d: [d.year, d.month, d.day], lambda p: date(*p)),
    time: Form(10, _time_parts, lambda p: time(*p[:-1]).replace(fold=p[-1])),
    datetime: Form(
        11,
        lambda d: [d.year, d.month, d.day, *_time_parts(d)],
        lambda p: datetime(*p[:-1]).replace(fold=p[-1]),
    ),
    timedelta: Form(12, lambda d: [d.days, d.seconds, d.microseconds], lambda p: timedelta(*p)),
    timezone: Form(13, lambda z: z.__getinitargs__(), lambda p: timezone(*p)),
    ZoneInfo: Form(14, _zone_parts, lambda p: ZoneInfo(p[0])),
    # Written as key, value, key, value: a tuple key becomes a list, which cannot be the key of a dict.
    dict: Form(
        15, lambda d: chain.from_iterable(d.items()), lambda p: dict(zip(p[::2], p[1::2], strict=True))
    ),
    FloatTotal: Form(16, lambda t: [float(t), t.error], lambda p: FloatTotal(*p)),
}
_NATIVE = {NoneType, bool, int, float, str, bytes}


@cache
def _mark(code: int) -> Any:
    return msgpack.ExtType(code, b"")


def _rebuild(items: list[Any]) -> Any:
    return items[0].build(items[1:]) if items and type(items[0]) is Form else items


class Packer:
    """Writes and reads msgpack, with a `Form` for each type that it lacks. A subclass may add forms."""

    by_code: Mapping[int, Form] = {form.code: form for form in _FORMS.values()}

    def form_of_type(self, kind: type) -> Form | None:
        return _FORMS.get(kind)

    def _form_of_code(self, code: int, data: bytes) -> Form:
        return self.by_code[code]

    def _plain(self, value: Any) -> Any:
        """`value` in msgpack's own types. Left to msgpack, a bytearray would come back as bytes."""
        kind = type(value)
        if kind in _NATIVE or (kind is dict and set(map(type, chain(value, value.values()))) <= _NATIVE):
            return value
        if kind is list:
            return value if set(map(type, value)) <= _NATIVE else list(map(self._plain, value))
        return self._marked(value)

    def _marked(self, value: Any) -> list[Any]:
        if (form := self.form_of_type(type(value))) is None:
            raise SerializationError(
                f"Msgpack() cannot write a {type(value).__name__}; "
                "use plain types, or pass serializer=Pickle()"
            )
        return [_mark(form.code), *map(self._plain, form.parts(value))]

    def dumps(self, value: Any) -> bytes:
        try:
            plain = self._plain(value)
            return cast(bytes, msgpack.packb(plain, default=self._marked, unicode_errors="surrogatepass"))
        except (RecursionError, ValueError) as error:
            raise SerializationError(
                f"Msgpack() cannot write this ({error}); pass serializer=Pickle()"
            ) from error

    def loads(self, data: bytes) -> Any:
        try:
            return msgpack.unpackb(
                data,
                list_hook=_rebuild,
                ext_hook=self._form_of_code,
                strict_map_key=False,
                unicode_errors="surrogatepass",
            )
        except SerializationError:
            raise
        except Exception as error:
            raise SerializationError(f"these bytes were not written by Msgpack(): {error!r:.200}") from error


class Msgpack:
    """The default serializer. It round-trips built-in and common standard-library types exactly.

    It refuses other types. A run pickles those between workers and in spill files, but never in a checkpoint.

    Example:
        >>> await stc.combine_by_key([("a", 1)], stc.Distinct(), serializer=stc.Msgpack(), checkpoint="state")
        {'a': {1}}
    """

    def dumps(self, value: Any) -> bytes:
        """Write a value, or raise SerializationError.

        Args:
            value: Made of built-in and common standard-library types.

        Returns:
            Bytes for `loads`.

        Example:
            >>> list(stc.Msgpack().dumps([1, 2]))
            [146, 1, 2]
        """
        return Packer().dumps(value)

    def loads(self, data: bytes) -> Any:
        """Read a value back.

        Args:
            data: What `dumps` gave.

        Returns:
            The value that was written.

        Example:
            >>> stc.Msgpack().loads(stc.Msgpack().dumps({(1, 2): {3}}))
            {(1, 2): {3}}
        """
        return Packer().loads(data)


class Pickle:
    """A serializer for nearly any object, lambdas included. Loading runs code, so load only what you wrote.

    Example:
        >>> pairs = [("a", range(3))]
        >>> await stc.combine_by_key(pairs, stc.Last(), serializer=stc.Pickle(), checkpoint="state")
        {'a': range(0, 3)}
    """

    def dumps(self, value: Any) -> bytes:
        """Write a value, or raise SerializationError.

        Args:
            value: Anything that cloudpickle can write.

        Returns:
            Bytes for `loads`.

        Example:
            >>> type(stc.Pickle().dumps(lambda n: n + 1))
            <class 'bytes'>
        """
        import cloudpickle

        return guarded(partial(cloudpickle.dumps, value), "pickled")

    def loads(self, data: bytes) -> Any:
        """Read a value back.

        Args:
            data: What `dumps` gave.

        Returns:
            The value that was written.

        Example:
            >>> stc.Pickle().loads(stc.Pickle().dumps(range(3)))
            range(0, 3)
        """
        return pickle.loads(data)


def guarded(dump: Callable[[], bytes], verb: str = "serialized") -> bytes:
    try:
        return dump()
    except SerializationError:
        raise
    except Exception as error:
        raise SerializationError(f"a key, value or function cannot be {verb}: {error!r:.300}") from error


class MsgpackOrPickle:
    """For bytes that never leave a run: between its own workers, and in its spill files."""

    def dumps(self, value: Any) -> bytes:
        try:
            return b"M" + Msgpack().dumps(value)
        except SerializationError:
            return b"P" + Pickle().dumps(value)

    def loads(self, data: bytes) -> Any:
        return (Pickle() if data[:1] == b"P" else Msgpack()).loads(data[1:])


def within_run(serializer: Serializer) -> Serializer:
    return MsgpackOrPickle() if type(serializer) is Msgpack else serializer

"""What the fields of decoded JSON records mean to a run: times, and numbers in quotes."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import compress, islice, repeat
from operator import is_not, setitem
from typing import Any

from streamcombine.connectors.files import numerals, times
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.core import time_text
from streamcombine.core.records import brief
from streamcombine.model.protocols import Malformed, Needs

_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_ISO_SHAPE = re.compile(r"0000-00-00([T ]00:00(:00(\.0+)?)?(Z|[+-]00:?00)?)?")
_SAMPLED_VALUES = 16


@dataclass(frozen=True)
class FieldRules:
    needs: Needs
    time_format: str | None
    numbers: tuple[str, ...]  # the fields that the user named as numbers
    warn: WarnOnce

    @property
    def numeric(self) -> list[str]:
        """The fields whose text is read as numbers. A key stays as it is unless the user names it."""
        needs = self.needs
        summed = [name for name in needs.numbers if name not in (*needs.keys, needs.timestamp)]
        return list(dict.fromkeys([*self.numbers, *summed]))


class FieldConverter:
    """Changes records in place. A record that lacks a field is left for the run to report."""

    def __init__(self, rules: FieldRules, as_dicts: bool) -> None:
        self._rules, self._numeric = rules, rules.numeric
        self._get: Any = dict.get if as_dicts else getattr
        self._set: Any = setitem if as_dicts else setattr
        self._parse_time = lru_cache(4096)(partial(times.to_time, time_format=rules.time_format))

    def _values(self, records: Iterable[Any], name: str) -> Iterator[Any]:
        return map(self._get, records, repeat(name), repeat(None))

    def convert_numbers(self, records: list[Any]) -> None:
        for name in self._numeric:
            if str not in set(map(type, self._values(records, name))):
                continue
            for record, value in zip(records, self._values(records, name), strict=True):
                if type(value) is not str:
                    continue
                if (number := _number_in(value)) is not None:
                    self._set(record, name, number)
                # Other text in a summed field is left for the run to reject, as where= may leave it out.
                elif name in self._rules.numbers and self._is_read(name):
                    raise ValueError(f"field {name!r}: {brief(value)} is not a number such as 1234.5")

    def _is_read(self, name: str) -> bool:
        fields = self._rules.needs.fields
        return fields is None or name in fields

    def warn_of_quoted_numbers(self, records: list[Any]) -> None:
        """Looks at the first few values of each field that stays text although it is used as a number."""
        needs = self._rules.needs
        for name in {*needs.ordered, *needs.numbers}.difference(self._numeric):
            good = compress(records, map(is_not, map(type, records), repeat(Malformed)))
            sample = list(islice(filter(None, self._values(good, name)), _SAMPLED_VALUES))
            texts = [value for value in sample if type(value) is str]
            quoted = [text for text in texts if _number_in(text) is not None]
            if quoted and 2 * len(quoted) >= len(texts):
                effect = (
                    "stay text, as it is also a key or the timestamp, and so cannot be added up"
                    if name in needs.numbers
                    else "compare as text, so that '9' is above '10'"
                )
                self._rules.warn(
                    ("quoted", name),
                    f"field {name!r} has numbers in quotes, such as {brief(quoted[0])}, which {effect}; "
                    "to read them as numbers, name the field with numbers=",
                )

    def convert_times(self, records: list[Any]) -> None:
        """Leaves epoch numbers and plain ISO 8601 text, which the run reads faster itself."""
        name, time_format = self._rules.needs.timestamp, self._rules.time_format
        if name is None:
            return
        stamps = list(self._values(records, name))
        kinds = set(map(type, stamps))
        if time_format in (None, times.EPOCH) and str not in kinds:
            return
        if time_format is None and _are_iso(
            stamps if kinds == {str} else filter(str.__instancecheck__, stamps)
        ):
            return
        try:
            for record, stamp in zip(records, stamps, strict=True):
                if type(stamp) in (str, int, float):
                    self._set(record, name, self._time_of(stamp))
        except (ValueError, OverflowError) as error:
            raise ValueError(f"field {name!r}: {error}") from None

    def _time_of(self, stamp: str | float) -> Any:
        time_format = self._rules.time_format
        if time_format in (times.EPOCH, times.SPREADSHEET):
            number = _number_in(stamp, ".") if isinstance(stamp, str) else stamp
            if number is None:
                raise ValueError(f"{brief(stamp)} is not a number, which time_format={time_format!r} needs")
            return number if time_format == times.EPOCH else times.from_spreadsheet(number)
        if time_format is None and not isinstance(stamp, str):
            return stamp
        if time_format is None and time_text.EPOCH_NUMBER.fullmatch(str(stamp)):
            raise ValueError(f"{stamp!r:.80} is a number written as text; pass time_format={times.EPOCH!r}")
        return self._parse_time(str(stamp))


def _number_in(text: str, decimal: str | None = None) -> int | float | None:
    with suppress(ValueError):
        number = numerals.to_number(text.strip(), decimal, True)
        # "NaN" would spoil a whole sum, where a bare NaN is a bad row.
        if isinstance(number, int) or math.isfinite(number):
            return number
    return None


def _are_iso(stamps: Iterable[str]) -> bool:
    shapes = set("\n".join(stamps).translate(_DIGITS_TO_ZERO).split("\n"))
    return all(map(_ISO_SHAPE.fullmatch, shapes))

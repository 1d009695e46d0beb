"""What the fields of decoded JSON records mean to a run: times, and numbers in quotes."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import compress, islice, repeat
from operator import is_not, setitem
from typing import Any

from streamcombine.connectors.files import numerals, times
from streamcombine.connectors.files.jsonl.rules import paths_of
from streamcombine.connectors.files.names import named_fields
from streamcombine.connectors.files.shared import FileScan
from streamcombine.core import time_text
from streamcombine.core.program import FieldPath
from streamcombine.core.records import ABSENT, brief
from streamcombine.core.scan import CellForm, CellRule
from streamcombine.model.lookups import number_copy
from streamcombine.model.protocols import Malformed, Needs
from streamcombine.plan.absence import is_none_if_absent

SAMPLED_VALUES = 16

_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_ISO_SHAPE = re.compile(r"0000-00-00([T ]00:00(:00(\.0+)?)?(Z|[+-]00:?00)?)?")


@dataclass(frozen=True)
class FieldRules:
    scan: FileScan
    time_format: str | None
    numbers: tuple[str, ...]  # the fields that the user named as numbers
    absent: str | None

    @property
    def needs(self) -> Needs:
        return self.scan.needs

    @property
    def is_none_if_absent(self) -> bool:
        return is_none_if_absent(self.absent, self.needs.lookups.sets_aside)

    @cached_property
    def as_dicts(self) -> bool:
        """Or else records have the named fields as attributes."""
        names = named_fields(self.needs)
        can_be_attributes = all(name.isidentifier() and name[0] != "_" and name != "keys" for name in names)
        return self.needs.fields is None or not can_be_attributes

    @cached_property
    def numeric(self) -> list[str]:
        """The fields whose text is read as numbers. A key stays as it is unless the user names it."""
        needs = self.needs
        summed = [name for name in needs.numbers if name not in (*needs.keys, needs.timestamp)]
        reached = (
            needs.fields if needs.lookups.reached is None else (*named_fields(needs), *needs.lookups.reached)
        )
        named = (n for n in self.numbers if reached is None or {n, n.partition(".")[0]}.intersection(reached))
        return list(dict.fromkeys([*named, *summed]))


class FieldConverter:
    """Changes records in place. A record that lacks a field is left for the run to report."""

    def __init__(self, rules: FieldRules, folders: Mapping[str, Any]) -> None:
        self._rules, needs = rules, rules.needs
        reached = needs.lookups.reached
        wanted = folders if reached is None else {*named_fields(needs), *reached, *needs.lookups.numbers}
        self._folders = {name: value for name, value in folders.items() if name in wanted}
        self._get: Any = dict.get if rules.as_dicts else getattr
        self._set: Any = setitem if rules.as_dicts else setattr
        self._parse_time = lru_cache(4096)(partial(times.to_time, time_format=rules.time_format))
        # Fields that stay text although they are used as numbers.
        self.compared = [
            name for name in dict.fromkeys([*needs.ordered, *needs.numbers]) if name not in rules.numeric
        ]

    def _values(self, records: Iterable[Any], name: str) -> Iterator[Any]:
        return map(self._get, records, repeat(name), repeat(None))

    def _holders(self, records: list[Any], name: str) -> Iterator[tuple[list[Any], str]]:
        """The records or objects in them that may hold a field, each with its name there."""
        yield records, name
        if "." in name and self._rules.as_dicts:
            *outer, last = name.split(".")
            for step in outer:
                records = list(filter(dict.__instancecheck__, self._values(records, step)))
            yield records, last

    def convert(self, records: list[Any]) -> None:
        rules = self._rules
        for name, value in self._folders.items() if rules.as_dicts else ():
            for record in records:
                record.setdefault(name, value)
        for name in rules.needs.lookups.numbers:
            self._copy(records, name)
        for name in rules.numeric:
            for holders, key in self._holders(records, name):
                if str in set(map(type, self._values(holders, key))):
                    self._change(holders, key, partial(self._as_number, name))
        if (timestamp := rules.needs.timestamp) is not None:
            for holders, key in self._holders(records, timestamp):
                if not self._are_read_by_run(list(self._values(holders, key))):
                    self._change(holders, key, self._as_time)

    def _change(self, holders: list[Any], key: str, change: Callable[[Any], Any]) -> None:
        for holder, value in zip(holders, self._values(holders, key), strict=True):
            if (changed := change(value)) is not value:
                self._set(holder, key, changed)

    def _copy(self, records: list[Any], name: str) -> None:
        for record in records:
            found = (
                dict.get(holder, key, ABSENT)
                for held, key in self._holders([record], name)
                for holder in held
            )
            if (value := next((value for value in found if value is not ABSENT), ABSENT)) is not ABSENT:
                record[number_copy(name)] = _number_or_same(value)

    def special_rules(self) -> dict[FieldPath, CellRule]:
        """What a scanner must do to agree with `convert`, for each path that it changes."""
        rules, timestamp = self._rules, self._rules.needs.timestamp
        used = {use.path for use in rules.needs.lookups.paths or () if use.is_used}
        special: dict[FieldPath, CellRule] = {(name,): CellRule(sources=[(name,)]) for name in self._folders}
        for name in [*rules.numeric, *([] if timestamp is None else [timestamp])]:
            for path in paths_of(name):
                form: dict[str, Any] = {"form": CellForm.NUMBER}
                if name == timestamp:
                    form = times.scanned_as(
                        rules.time_format, CellForm.ISO_TEXT if path in used else CellForm.ISO_TIME
                    )
                    # A column holds times in UTC, and another use of the field could tell the difference.
                    loses_offset = path in used and "%z" in form.get("time_format", "")
                    if loses_offset or (name in rules.numeric and form["form"] is CellForm.FORMATTED):
                        form = {"form": CellForm.OTHER}
                special[path] = CellRule(sources=[path], convert=partial(self._converted, name), **form)
        for name, value in self._folders.items():
            special[name,] = replace(special[name,], default=self._converted(name, value))
        for name in rules.needs.lookups.numbers:
            copy = CellRule(sources=paths_of(name), form=CellForm.NUMBER, convert=_number_or_same)
            default = _number_or_same(self._folders.get(name, copy.default))
            special[number_copy(name),] = replace(copy, default=default)
        return special

    def _converted(self, name: str, value: Any) -> Any:
        value = self._as_number(name, value) if name in self._rules.numeric else value
        return self._as_time(value) if name == self._rules.needs.timestamp else value

    def _as_number(self, name: str, value: Any) -> Any:
        number = _number_or_same(value)
        # Other text in a summed field is left for the run to reject, as where= may leave it out.
        if type(number) is str and name in self._rules.numbers:
            raise ValueError(f"field {name!r}: {brief(value)} is not a number such as 1234.5")
        return number

    def warn_of_quoted_numbers(self, records: list[Any]) -> None:
        for name in self.compared:
            good = list(compress(records, map(is_not, map(type, records), repeat(Malformed))))
            for holders, key in self._holders(good, name):
                self.warn_if_quoted(
                    name, list(islice(filter(None, self._values(holders, key)), SAMPLED_VALUES))
                )

    def warn_if_quoted(self, name: str, sample: list[Any]) -> None:
        texts = [value for value in sample if type(value) is str]
        quoted = [text for text in texts if _number_in(text) is not None]
        if quoted and 2 * len(quoted) >= len(texts):
            effect = (
                "stay text, as it is also a key or the timestamp, and so cannot be added up"
                if name in self._rules.needs.numbers
                else "compare as text, so that '9' is above '10'"
            )
            self._rules.scan.warn(
                ("quoted", name),
                f"field {name!r} has numbers in quotes, such as {brief(quoted[0])}, which {effect}; "
                "to read them as numbers, name the field with numbers=",
            )

    def _are_read_by_run(self, stamps: list[Any]) -> bool:
        """Epoch numbers and plain ISO 8601 text stay as they are, since the run reads those faster itself."""
        time_format, texts = self._rules.time_format, list(filter(str.__instancecheck__, stamps))
        return time_format in (None, times.EPOCH) if not texts else time_format is None and _are_iso(texts)

    def _as_time(self, stamp: Any) -> Any:
        try:
            is_kept = type(stamp) not in (str, int, float) or self._are_read_by_run([stamp])
            return stamp if is_kept else self._time_of(stamp)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"field {self._rules.needs.timestamp!r}: {error}") from None

    def _time_of(self, stamp: str | float) -> Any:
        time_format = self._rules.time_format
        if time_format in (times.EPOCH, times.SPREADSHEET):
            number = _number_in(stamp, ".") if isinstance(stamp, str) else stamp
            if number is None:
                raise ValueError(f"{brief(stamp)} is not a number, which time_format={time_format!r} needs")
            return number if time_format == times.EPOCH else times.from_spreadsheet(number)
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


def _number_or_same(value: Any) -> Any:
    number = _number_in(value) if type(value) is str else None
    return value if number is None else number


def _are_iso(stamps: Iterable[str]) -> bool:
    return all(map(_ISO_SHAPE.fullmatch, set(map(str.translate, stamps, repeat(_DIGITS_TO_ZERO)))))

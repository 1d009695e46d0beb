"""Making records of a broker's messages."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import repeat
from typing import Any

from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.model.lookups import absence_warnings, number_copy, unaliased
from streamcombine.model.protocols import Malformed, Needs

BEGIN_AGAIN = (
    "to count afresh from what is there now, run again, and if the run has a checkpoint= directory, "
    "pass a new one and keep the old one"
)

_NULL_WORDS = frozenset(["", "NA", "N/A", "null"])
_NUMERIC = re.compile(r"\s*[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_SPELLINGS_KEPT = 10_000


def decoded(messages: Iterable[Any], decode: Callable[[Any], Any], raw: Callable[[Any], Any]) -> list[Any]:
    """One record for each message. `raw` gives what `on_error` sees of one that does not decode."""
    records = []
    for message in messages:
        try:
            records.append(decode(message))
        except Exception as error:
            records.append(Malformed(raw(message), error))
    return records


class NumberFields:
    """Reads text as numbers in the fields where a run needs them, and warns where that may mislead."""

    def __init__(self, needs: Needs, broker: str, warn: WarnOnce) -> None:
        self._broker, self._warn = broker, warn
        self._summed, self._keys = frozenset(needs.numbers), frozenset(needs.keys)
        self._only_ordered = frozenset(needs.ordered) - self._summed - {needs.timestamp}
        self._numeric = {name for name in (*needs.numbers, *needs.ordered, needs.timestamp) if name}
        self._also_verbatim = self._keys | set(needs.verbatim)
        self._copied = needs.lookups.numbers
        named = (*needs.numbers, *needs.ordered, *needs.keys)
        self._aliases = {name: unaliased(name) for name in named if name != unaliased(name)}
        self._unseen = needs.lookups.expected
        self._spellings: dict[tuple[str, float], str] = {}

    def warn_of_absent(self, records: list[Any]) -> None:
        """Of each name in an expression or a path that none of the first records has."""
        if not self._unseen:
            return
        copies = set(map(number_copy, self._copied))
        present = {name: None for r in records if isinstance(r, dict) for name in r if name not in copies}
        if present:
            expected, self._unseen = self._unseen, ()
            for name, warning in absence_warnings(expected, present).items():
                self._warn(("absent", name), f"in the first records from {self._broker} {warning}")

    def convert(self, record: dict[str, Any]) -> None:
        """Convert the numeric fields of a record whose values are all text."""
        for name in self._copied:
            if name in record:
                record[number_copy(name)] = self.read(number_copy(name), record[name])
        for alias, name in self._aliases.items():
            if name in record:
                record[alias] = record[name]
        for name in self._numeric & record.keys():
            record[name] = self.read(name, record[name])

    def unquote(self, records: list[Any]) -> None:
        """In JSON records, convert quoted numbers in fields that are summed, and warn of those compared."""
        self.warn_of_absent(records)
        if not self._summed and not self._only_ordered:
            return
        objects = list(filter(dict.__instancecheck__, records))
        for name in self._summed:
            if str in map(type, map(dict.get, objects, repeat(name))):
                for record in objects:
                    if type(text := record.get(name)) is str:
                        record[name] = self.read(name, text)
        for name in self._only_ordered:
            texts: Iterable[Any] = filter(str.__instancecheck__, map(dict.get, objects, repeat(name)))
            if text := next(filter(_NUMERIC.fullmatch, texts), None):
                self._warn(
                    ("quoted", name),
                    f"{self._broker} field {name!r} holds numbers in quotes, such as {text!r:.40}, which "
                    "compare as text: '900' is above '1000'. To compare them as numbers, send them without "
                    "quotes, or convert them in decode=",
                )

    def read(self, name: str, text: str) -> Any:
        """Other text is left as it is, for a timestamp or `Min` to take, or `Sum` to refuse."""
        word = text.strip()
        if word in _NULL_WORDS:
            if word and (name in self._only_ordered or name in self._keys):
                self._warn(
                    ("null", name),
                    f"{self._broker} field {name!r} holds {word!r}, which is read as a missing value; "
                    "if it is real text, build the record in decode=",
                )
            return None
        if "_" not in word:
            with suppress(ValueError):
                number = int(word) if word.lstrip("+-").isdigit() else float(word)
                if name in self._also_verbatim:
                    self._check_spelling(name, word, number)
                return number
        return text

    def _check_spelling(self, name: str, text: str, number: float) -> None:
        """Warns of a code such as 00501 at once, and of 1.10 only when 1.1 is there too."""
        earlier = self._spellings.get((name, number), text)
        if len(self._spellings) < _SPELLINGS_KEPT:
            self._spellings[name, number] = earlier
        if earlier != text or not _PLAIN_DECIMAL.fullmatch(text):
            self._warn(
                ("spelling", name),
                f"{self._broker} field {name!r} is needed as a number, so its other uses get a number too: "
                f"{text!r:.40} becomes {number!r:.40}, and equals any other spelling of it. To keep the "
                "text, give the text and the number a field each in decode=",
            )

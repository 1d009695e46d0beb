"""Noticing keys that differ in type but are written alike, as 200 from JSON and "200" from CSV are."""

import re
from collections.abc import Iterator, Mapping
from types import NoneType
from typing import Any

# How numbers, booleans, dates, times and UUIDs are written, on a line of its own.
_WRITTEN_VALUE = re.compile(
    r"^(?:-?[0-9][0-9.e+-]*|true|false|\d{4}-\d\d-\d\d[T ].*|\d\d:\d\d.*|[0-9a-f]{8}-[0-9a-f-]{27})$",
    re.MULTILINE | re.IGNORECASE,
)


class Lookalikes:
    """Keeps one example of each side for each column, so its memory does not grow with the keys."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._values: dict[str, Any] = {}

    def warnings(self, key_columns: Mapping[str, list[Any]]) -> Iterator[str]:
        """One for each column in which these keys are the first to show both."""
        for name, keys in key_columns.items():
            if name in self._texts and name in self._values:
                continue
            kinds = set(map(type, keys)) - {NoneType}
            if str in kinds and name not in self._texts:
                texts = filter(str.__instancecheck__, keys)
                if found := _WRITTEN_VALUE.search("\n".join(texts)):
                    self._texts[name] = found[0]
            if name not in self._values and (others := kinds - {str, tuple}):
                self._values[name] = next(key for key in keys if type(key) in others)
            if name in self._texts and name in self._values:
                yield (
                    f"the key {name!r} is text in some records, such as {self._texts[name]!r:.40}, and "
                    f"{type(self._values[name]).__name__} in others, such as {self._values[name]!s:.40}. "
                    "Text never equals another type, so two results may look alike. Keys from CSV are text, "
                    "while JSON and Parquet keep their types: write this key one way in all the inputs"
                )

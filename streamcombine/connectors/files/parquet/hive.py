"""Which Hive folder each row of results belongs in."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any
from urllib.parse import quote

from streamcombine.connectors.sinks.lines import converted, utf8
from streamcombine.connectors.sinks.values import as_text
from streamcombine.errors import ConnectorError, OptionError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_NAME_BYTES = 255
_UNFIT_IN_NAME = re.compile(r"[/\\=%*?\[\x00-\x1f]")
_PERIODS = {"day": "day={0}", "hour": "day={0}/hour={1:02}"}


class HiveLayout:
    def __init__(self, partition_by: str, columns: list[str], keys: list[str]) -> None:
        self._by, self._is_key = partition_by, partition_by in keys
        self.stored = [name for name in columns if name != partition_by]  # a folder's name stands for the key
        if self._is_key:
            if partition_by.startswith(("_", ".")):
                raise OptionError(f"readers would skip folders named for {partition_by!r}; rename that key")
        elif partition_by not in _PERIODS:
            raise OptionError(
                f'partition_by must be "day", "hour" or a column of the key ({", ".join(map(repr, keys))}), '
                f"not {partition_by!r:.80}"
            )
        elif "window_start" not in columns:
            raise OptionError(
                f"partition_by={partition_by!r} goes by the window's start, so it needs window="
            )
        elif taken := {"day", partition_by}.intersection(columns):
            raise OptionError(
                f"the folders are named for a column {taken.pop()!r}, so rename the results' own"
            )

    def _of_time(self, start: datetime) -> str:
        return _PERIODS[self._by].format(start.date().isoformat(), start.hour)

    def _of_key(self, key: Any) -> str:
        column = _UNFIT_IN_NAME.sub(lambda found: quote(found[0], safe=""), self._by)  # few readers decode it
        name = f"{column}={_NULL if key is None else quote(utf8(as_text(key)), safe='')}"
        if len(name.encode()) > _NAME_BYTES:
            raise ConnectorError(f"the key {key!r:.80} is too long to name a folder; partition by another")
        return name

    def could_name(self, path: str) -> bool:
        """Whether a file's folders are named for the same columns."""
        folders = self._of_key("") if self._is_key else _PERIODS[self._by]
        return re.findall("([^/]*)=", path) == re.findall("([^/]*)=", folders)

    def divide(self, columns: dict[str, list[Any]]) -> Iterator[tuple[str, list[int]]]:
        """Each folder, with the numbers of its rows."""
        if self._is_key:
            keys = columns[self._by]
            names = {key: self._of_key(key) for key in set(keys)}
            folders = list(map(names.__getitem__, keys))
        else:
            folders = list(converted(columns["window_start"], self._of_time))
        rows = sorted(range(len(folders)), key=folders.__getitem__)
        return ((folder, list(own)) for folder, own in groupby(rows, folders.__getitem__))

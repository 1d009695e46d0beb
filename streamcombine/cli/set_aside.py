"""Files for the rows that are in no result."""

import os
from pathlib import Path
from typing import Any

from streamcombine.connectors.sinks.lines import json_lines
from streamcombine.errors import RecordError


class RowFile:
    """One JSON object for each row. It is unbuffered, so a row is written before a checkpoint passes it."""

    def __init__(self, path: Path, appends: bool) -> None:
        # `begin` empties the file once the run has started, so that a mistyped command erases nothing.
        self._file = path.open("ab", buffering=0)
        self._is_stale = not appends and os.fstat(self._file.fileno()).st_size > 0

    def begin(self) -> None:
        if self._is_stale:
            self._is_stale = False
            self._file.truncate(0)

    def add(self, record: Any, error: RecordError | None = None) -> None:
        self.begin()
        row = {"record": [record]} if error is None else {"error": [str(error)], "record": [record]}
        self._file.write(json_lines(row))

    def close(self) -> None:
        self._file.close()

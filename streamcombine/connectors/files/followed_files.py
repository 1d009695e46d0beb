"""The logs that are followed in a watched place, and their rotated files, which must not be read again."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

from streamcombine.connectors.files import archives
from streamcombine.connectors.files.follow import FollowedLog, LogReplaced, is_lull, rotated_from
from streamcombine.connectors.files.identity import Fingerprint
from streamcombine.connectors.files.stored import StoredFile
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch
from streamcombine.wording import log

MOST_OPEN_LOGS = 64  # the others are opened again when they change
_NUMBERED = re.compile(r"[._-]\d[\d._T-]*(?=\.[^./\\]+\Z)")  # as in app-2024-03-01.log


class FollowedFiles:
    def __init__(self, log_of: Callable[[StoredFile], FollowedLog], position: dict[str, Any]) -> None:
        self._log_of = log_of
        self._positions: dict[str, Any] = dict(position.get("followed", {}))
        self._rotated: dict[str, list[int]] = position.get("rotated", {})  # each one's size and version
        # The files that logs have moved on from since the last listing.
        self._left: list[list[Any]] = position.get("left", [])
        self._open: dict[str, Generator[Batch, None, None]] = {}  # the most recently changed comes last
        self._seen: dict[str, StoredFile | None] = {}

    @property
    def position(self) -> dict[str, Any]:
        return {"followed": dict(self._positions), "rotated": self._rotated, "left": self._left}

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __contains__(self, path: object) -> bool:
        return path in self._positions

    def without_rotated(
        self, files: dict[str, StoredFile], follows: Callable[[StoredFile], bool]
    ) -> dict[str, StoredFile]:
        logs = {*self._positions, *(path for path, file in files.items() if follows(file))}
        if not (logs or self._rotated):
            return files
        known = [*self._left, *([path, position] for path, position in self._positions.items())]
        marks = set(map(tuple, self._rotated.values()))
        by_inode, by_log = defaultdict[int, list[Any]](list), defaultdict[str, list[Any]](list)
        for path, position in known:
            by_inode[position[4]].append(position)
            by_log[path].append(position)

        def is_known_copy(path: str, file: StoredFile) -> bool:
            if (unpacked := archives.SUFFIX.sub("", path)) != path:
                return unpacked in self._positions or unpacked in self._rotated
            if (file.size, file.version) in marks:  # it was renamed once more
                return True
            with suppress(FileNotFoundError), file.open() as opened:
                namesakes = [
                    at for name in (_NUMBERED.sub("", path), *rotated_from(path)) for at in by_log[name]
                ]
                if path.lower().endswith((".csv", ".tsv")):  # a header alone is common to many files
                    namesakes = [position for position in namesakes if position[1] > 2]
                alike = by_inode[os.fstat(opened.fileno()).st_ino] + namesakes
                return any(position[2] and Fingerprint(*position[2:4]).begins(opened) for position in alike)
            return False

        def is_rotated(path: str, file: StoredFile) -> bool:
            original = next(filter(logs.__contains__, rotated_from(path)), None)
            if path in self._rotated or path in self._positions:
                return path in self._rotated or original is not None
            if is_known_copy(path, file):
                return True
            if original is not None:
                log.warning(
                    "%s is named as a rotated copy of %s, so it is not read as a new file", path, original
                )
            return original is not None

        self._rotated = {
            path: [file.size, file.version] for path, file in files.items() if is_rotated(path, file)
        }
        self._left = []
        for path in self._rotated.keys() & self._positions.keys():
            self._forget(path)
        return {path: file for path, file in files.items() if path not in self._rotated}

    def batches(self, path: str, file: StoredFile | None) -> Iterator[Batch]:
        """What is new in one log. `file` is None if it was not listed."""
        has_changed = file is None or self._seen.get(path) != file
        if not (has_changed or path in self._open):
            return
        if path not in self._open:
            self._open[path] = self._log_of(StoredFile(path)).without_waiting(self._positions.get(path))
        elif has_changed:
            self._open[path] = self._open.pop(path)
        try:
            while not is_lull(batch := next(self._open[path])):
                before = self._positions.get(path)
                if before and (before[4] != batch.position[4] or before[0] > batch.position[0]):
                    self._left = [*self._left, [path, before]]
                self._positions[path] = batch.position
                yield batch
        except (LogReplaced, ConnectorError) as error:
            if os.path.exists(path) or not isinstance(
                error.__cause__ or error, LogReplaced | FileNotFoundError
            ):
                raise
            if moved := self._follow_move(path):
                yield from self.batches(moved, StoredFile(moved))
            return
        self._seen[path] = file
        if file is None:  # opening it again will show whether it has gone for good
            self._open.pop(path).close()
        elif len(self._open) > MOST_OPEN_LOGS:
            self._open.pop(next(iter(self._open))).close()

    def _follow_move(self, path: str) -> str | None:
        """For a log that is gone. Gives its new path, if it was moved within the watched place."""
        position = self._positions.get(path)
        self._forget(path)
        if position is None:
            return None
        for copy in self._rotated:
            with suppress(FileNotFoundError), open(copy, "rb") as opened:
                is_same = os.fstat(opened.fileno()).st_ino == position[4]
                if is_same and Fingerprint(*position[2:4]).begins(opened):
                    self._rotated = {other: mark for other, mark in self._rotated.items() if other != copy}
                    self._positions[copy] = position
                    return copy
        if any(path in (archives.SUFFIX.sub("", copy), *rotated_from(copy)) for copy in self._rotated):
            log.warning(
                "%s is gone or compressed; any lines after line %d that it held are in no result",
                path,
                position[1] - 1,
            )
        return None

    def _forget(self, path: str) -> None:
        self._positions.pop(path, None)
        self._seen.pop(path, None)
        if path in self._open:
            self._open.pop(path).close()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

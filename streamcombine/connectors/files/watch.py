"""A landing place, whose files are read as they appear, one after another.

A position is a dict. An entry is dropped when its file is removed.
- "read": [path, version, size, checksum] of each file that was read whole, in two lists: older and recent
- "reading": [path, position, version] of one that is partly read, or None
- "followed", "rotated" and "left": see FollowedFiles
"""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, Protocol

from streamcombine.connectors.files import archives, chunks
from streamcombine.connectors.files.follow import FollowedLog
from streamcombine.connectors.files.followed_files import FollowedFiles
from streamcombine.connectors.files.identity import Fingerprint
from streamcombine.connectors.files.locations import is_gone, is_url
from streamcombine.connectors.files.shared import FileScan, FileSplit
from streamcombine.connectors.files.stored import StoredFile, reading
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch, Interim
from streamcombine.runtime.input.combining import Combining
from streamcombine.wording import log

LOCAL_SECONDS, REMOTE_SECONDS = 0.25, 2.0  # the longest between two looks, unless a look is slow
_REST_PER_LOOK = 9  # so that listing a large directory takes a tenth of the time at most
_MOST_RECENT = 512


class Landing(Protocol):
    @property
    def is_remote(self) -> bool: ...
    def files(self) -> list[StoredFile]: ...
    def follows(self, file: StoredFile) -> bool: ...
    def whole(self, file: StoredFile, scan: FileScan) -> FileSplit: ...
    def followed(self, file: StoredFile, scan: FileScan) -> FollowedLog: ...


class _Ledger:
    """The files that were read whole. Positions share the list of the earlier ones, so each costs little."""

    def __init__(self, entries: list[list[Any]]) -> None:
        self.entries = {entry[0]: entry for entry in entries}
        self._seal()

    def _seal(self) -> None:
        self._earlier = list(self.entries.values())
        self._recent: list[list[Any]] = []

    @property
    def position(self) -> list[list[Any]]:
        return [self._earlier, self._recent]

    def add(self, file: StoredFile, fingerprint: list[int]) -> None:
        entry = self.entries[file.path] = [file.path, file.version, *fingerprint]
        self._recent = [*self._recent, entry]
        if len(self._recent) > _MOST_RECENT:
            self._seal()

    def compare(self, listed: dict[str, StoredFile]) -> None:
        """Forget the files that are gone, track those that are renamed, and refuse any that has changed."""
        before = dict(self.entries)
        new = {(file.version, file.size): file for path, file in listed.items() if path not in before}
        for path in listed.keys() - before.keys():
            if (unpacked := archives.SUFFIX.sub("", path)) in before:
                raise ConnectorError(
                    f"{path} may be a packed copy of {unpacked}, which was read already. If it is, move it "
                    "away or begin its name with _; if its rows are new, give it another name"
                )
        for path, (_, version, *fingerprint) in before.items():
            file = listed.get(path)
            if file is None:
                if is_gone(path):  # one that only failed to be listed would otherwise be read twice
                    del self.entries[path]
                    if (renamed := new.get((version, fingerprint[0]))) and not is_url(path):
                        self.entries[renamed.path] = [renamed.path, version, *fingerprint]
            elif (file.version, file.size) != (version, fingerprint[0]):
                _check_unchanged(file, Fingerprint(*fingerprint))
                self.entries[path] = [path, file.version, *fingerprint]
        if self.entries != before:
            self._seal()


def _check_unchanged(file: StoredFile, fingerprint: Fingerprint) -> None:
    """A file that was only touched or copied is the same."""
    with reading(file.path):
        try:
            with file.open() as opened:
                if file.fingerprint(opened) == fingerprint:
                    return
        except FileNotFoundError:
            return
    raise ConnectorError(
        f"{file.path} changed after it was read. Write each file under a name that begins with a dot, and "
        "then give it a new name of its own; for files that grow, pass follow=True from the start. To go on, "
        "put this one back as it was, or remove it"
    )


class WatchedFiles:
    name = "watched files"
    takes_whole_batches = True  # another file may come first on resuming, so no records can be skipped

    def __init__(self, landing: Landing, scan: FileScan) -> None:
        self._landing, self._scan = landing, scan

    def read(self, position: Any) -> Iterator[Batch]:
        return self.read_combining(position, None)

    def read_combining(self, position: Any, combining: Combining | None) -> Iterator[Batch]:
        with closing(_Watch(self._landing, self._scan, position or {}, combining)) as watch:
            rest = 0.0
            while True:
                began = time.monotonic()
                files = self._landing.files()
                longest = REMOTE_SECONDS if self._landing.is_remote else LOCAL_SECONDS
                longest = max(longest, _REST_PER_LOOK * (time.monotonic() - began))
                for batch in watch.batches(files):
                    rest = 0.0 if batch.records else rest
                    yield batch
                yield Batch([])
                due, rest = time.monotonic() + rest, min(2 * rest + chunks.POLL_SECONDS, longest)
                while (left := due - time.monotonic()) > 0:
                    time.sleep(min(left, chunks.POLL_SECONDS))
                    yield Interim([])


class _Watch:
    def __init__(
        self, landing: Landing, scan: FileScan, position: dict[str, Any], combining: Combining | None
    ) -> None:
        self._landing, self._scan, self._combining = landing, scan, combining
        self._ledger = _Ledger([entry for entries in position.get("read", ()) for entry in entries])
        self._reading: list[Any] | None = position.get("reading")
        self._logs = FollowedFiles(lambda file: landing.followed(file, scan), position)
        self._done_bytes = 0

    def close(self) -> None:
        self._logs.close()

    def _position(self) -> dict[str, Any]:
        return {"read": self._ledger.position, "reading": self._reading, **self._logs.position}

    def batches(self, files: list[StoredFile]) -> Iterator[Batch]:
        """All that is new in one listing."""
        listed = {file.path: file for file in files}
        self._ledger.compare(listed)
        if self._reading:
            path, position, version = self._reading
            renamed = (file for file in files if file.version == version and not is_url(path))
            if partly_read := listed.get(path) or next(renamed, None):
                yield from self._whole(partly_read, position)
            else:
                self._give_up_reading()
        new = {path: file for path, file in listed.items() if path not in self._ledger.entries}
        new = self._logs.without_rotated(new, self._landing.follows)
        whole = {
            path for path, file in new.items() if not (path in self._logs or self._landing.follows(file))
        }
        self._scan.bytes_listed = self._done_bytes + sum(new[path].size for path in whole)
        yield Interim([], self._position())
        for path in sorted({*new, *self._logs}):
            if path in whole:
                yield from self._whole(new[path], None)
            else:
                for batch in self._logs.batches(path, new.get(path)):
                    yield Interim(batch.records, self._position(), batch.locate)

    def _give_up_reading(self) -> None:
        if self._reading:
            log.warning(
                "%s was removed when only a part of it had been read; the rest is in no result",
                self._reading[0],
            )
        self._reading = None

    def _whole(self, file: StoredFile, position: Any) -> Iterator[Batch]:
        """Each batch waits for the next, so that the last can say that the file is read."""
        split, held = self._landing.whole(file, self._scan), None
        try:
            for batch in split.read_combining(position, self._combining):
                position = batch.position
                if type(batch.records) is list and not batch.records:
                    yield Interim([])
                    continue
                if held is not None:
                    self._reading = [file.path, held.position, file.version]
                    yield Interim(held.records, self._position(), held.locate)
                held = batch
        except ConnectorError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
            return self._give_up_reading()
        self._reading = None
        self._ledger.add(file, position[-2:])
        self._done_bytes += self._scan.bytes_read.pop(split.name, 0)
        self._scan.bytes_read[WatchedFiles.name] = self._done_bytes
        yield Interim(held.records, self._position(), held.locate) if held else Interim([], self._position())

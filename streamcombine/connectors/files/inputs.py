"""What the file sources share: finding the files, opening them, and counting the bytes read."""

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from streamcombine.connectors.options import one_or_many
from streamcombine.connectors.warn_once import Notice, WarnOnce
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Needs, Split
from streamcombine.runtime.threads import on_thread

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

STDIN = "-"
SPLIT_BYTES = 32 << 20


def is_pipe(path: str) -> bool:
    return path == STDIN or (os.path.exists(path) and not os.path.isfile(path))


def label(path: str) -> str:
    return "standard input" if path == STDIN else path


def named_fields(needs: Needs) -> list[str]:
    """Every field that the run names, whether or not it also takes whole records."""
    timestamp = () if needs.timestamp is None else (needs.timestamp,)
    names = [*needs.keys, *(needs.fields or ()), *needs.numbers, *needs.ordered, *timestamp]
    return list(dict.fromkeys(names))


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConnectorError(f"cannot read {label(path)}: {error.strerror or error}") from error


def _matches(pattern: str) -> list[str]:
    if pattern == STDIN:
        return [STDIN]
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        example = os.path.join(pattern, "*")
        raise ConnectorError(f"{pattern} is a directory; name its files, or use a glob such as {example!r}")
    # A name that exists is never taken for a glob: brackets are common in the names of copies.
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)]
    found = sorted(path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path))
    if not found:
        problem = "no file matches" if glob.escape(pattern) != pattern else "there is no file"
        raise ConnectorError(f"{problem} {pattern}")
    return [os.path.abspath(path) for path in found]


@dataclass
class FileScan:
    """What the splits of one run share."""

    needs: Needs
    bytes_read: dict[str, int] = field(default_factory=dict)  # by the name of the split
    warn: WarnOnce = field(default_factory=WarnOnce)
    # About the start of each file. They are given before reading, since a worker's log is not the caller's.
    first_notices: list[Notice] = field(default_factory=list)


class FileSource(ABC):
    def __init__(self, paths: Paths, follow: bool = False) -> None:
        given = one_or_many(paths)
        if not given or not all(isinstance(path, str | os.PathLike) for path in given):
            raise OptionError(f"expected a path, a glob, '-', or a list of them, not {paths!r:.80}")
        self._patterns, self.finite = [os.fspath(path) for path in given], not follow
        self._scan = FileScan(Needs())
        self._total: int | None = None

    def paths(self) -> list[str]:
        """The files and pipes that the patterns match now."""
        return list(dict.fromkeys(path for pattern in self._patterns for path in _matches(pattern)))

    def progress(self) -> tuple[int, int | None]:
        """The bytes read so far in this process, and the size of the input if that is known."""
        return sum(self._scan.bytes_read.copy().values()), self._total

    async def splits(self, needs: Needs) -> Sequence[Split]:
        self._scan = FileScan(needs)
        return await on_thread(self.all_splits, self._scan)

    def all_splits(self, scan: FileScan) -> list[Split]:
        paths, splits, total = self.paths(), list[Split](), 0
        for path in paths:
            with reading(path):
                total += 0 if is_pipe(path) else os.path.getsize(path)
                splits += self.splits_of(path, scan)
        self._total = total if self.finite and not any(map(is_pipe, paths)) else None
        scan.warn.about_files(scan.first_notices)
        scan.first_notices.clear()  # or each split would carry them all to its worker
        return splits

    @abstractmethod
    def splits_of(self, path: str, scan: FileScan) -> Sequence[Split]:
        """The parts of one file, in order."""

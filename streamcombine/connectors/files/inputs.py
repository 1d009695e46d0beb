"""What the file sources share: finding the files, opening them, and counting the bytes read."""

import asyncio
import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from streamcombine.connectors.files.notices import Notice, Notices
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Needs, Split

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# For each split's name, how many bytes of its file it has got through.
Meter: TypeAlias = dict[str, int]

STDIN = "-"
SPLIT_BYTES = 32 << 20


def is_pipe(path: str) -> bool:
    return path == STDIN or (os.path.exists(path) and not os.path.isfile(path))


def label(path: str) -> str:
    return "standard input" if path == STDIN else path


def named_fields(needs: Needs) -> list[str]:
    """Every field that the run names, whether or not it also takes whole records."""
    timestamp = () if needs.timestamp is None else (needs.timestamp,)
    return list(
        dict.fromkeys([*needs.keys, *(needs.fields or ()), *needs.numbers, *needs.ordered, *timestamp])
    )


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


class NoticingSplit(ABC):
    """A split that may have something to warn of."""

    @abstractmethod
    def first_notices(self) -> Sequence[Notice]:
        """What the start of the file shows. The caller asks, since a worker's log is not the caller's."""

    @abstractmethod
    def reporting_to(self, notices: Notices) -> Split: ...


def _warning_once(splits: list[Split]) -> list[Split]:
    notices = Notices()
    notices.give(n for split in splits if isinstance(split, NoticingSplit) for n in split.first_notices())
    return [split.reporting_to(notices) if isinstance(split, NoticingSplit) else split for split in splits]


class FileSource(ABC):
    def __init__(self, paths: Paths) -> None:
        given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
        if not given or not all(isinstance(path, str | os.PathLike) for path in given):
            raise OptionError(f"expected a path, a glob, '-', or a list of them, not {paths!r:.80}")
        self._patterns = [os.fspath(path) for path in given]
        self._meter: Meter = {}
        self._total: int | None = None

    @property
    def finite(self) -> bool:
        return True

    async def splits(self, needs: Needs) -> Sequence[Split]:
        return await asyncio.to_thread(self._plan, needs)

    def _progress(self) -> tuple[int, int | None]:
        """The bytes read so far in this process, and the size of the input if that is known."""
        return sum(self._meter.copy().values()), self._total

    def _plan(self, needs: Needs) -> list[Split]:
        paths = list(dict.fromkeys(path for pattern in self._patterns for path in _matches(pattern)))
        splits: list[Split] = []
        total = 0
        self._meter = {}
        for path in paths:
            with reading(path):
                total += 0 if is_pipe(path) else os.path.getsize(path)
                splits += self._splits_of(path, needs)
        self._total = total if self.finite and not any(map(is_pipe, paths)) else None
        return _warning_once(splits)

    @abstractmethod
    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        """The parts of one file, in order."""

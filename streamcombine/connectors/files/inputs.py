"""What the file sources share: listing their files as splits, and counting the bytes read."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from streamcombine.connectors.files.follow import FollowedLog
from streamcombine.connectors.files.locations import NoFiles, find_files, is_url, shown
from streamcombine.connectors.files.shared import FileScan, FileSplit
from streamcombine.connectors.files.stored import RemoteFile, StoredFile, label, reading
from streamcombine.connectors.files.text import TextFormat, TextSplit
from streamcombine.connectors.files.watch import WatchedFiles
from streamcombine.connectors.options import check_bool, one_or_many
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Needs, Split
from streamcombine.plan.sources import ScanningSource, TextFields
from streamcombine.runtime.threads import on_thread
from streamcombine.wording import log

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SURVEYED_FILES = 16


class FileSource(ScanningSource, ABC):
    def __init__(
        self, paths: Paths, follow: bool, watch: bool, storage_options: Mapping[str, Any] | None
    ) -> None:
        given = one_or_many(paths)
        if not given or not all(isinstance(path, str | os.PathLike) for path in given):
            raise OptionError(
                f"expected a path, a glob, a directory, a URL, '-', or a list of them, not {paths!r:.80}"
            )
        check_bool("follow", follow)
        check_bool("watch", watch)
        if not isinstance(storage_options, Mapping | None):
            raise OptionError(f"storage_options must be a dict, not a {type(storage_options).__name__}")
        self._patterns, self._storage_options = list(map(os.fspath, given)), dict(storage_options or {})
        self._follow, self._watch, self.finite = follow, watch, not (follow or watch)
        self._scan = FileScan(Needs())
        self._total: int | None = None
        self._were_files: set[str] = set()  # watched patterns that named a file, which may since have gone

    @property
    def is_remote(self) -> bool:
        return any(map(is_url, self._patterns))

    def files(self) -> list[StoredFile]:
        """The files and pipes that the patterns match now."""
        return list(
            {file.path: file for pattern in self._patterns for file in self._files_of(pattern)}.values()
        )

    def _files_of(self, pattern: str) -> list[StoredFile]:
        try:
            files = find_files(pattern, self._storage_options, self._watch)
        except NoFiles:
            if pattern not in self._were_files:
                raise
            return []
        if self._watch and os.path.isfile(pattern):
            self._were_files.add(pattern)
        return files

    def progress(self) -> tuple[int, int | None]:
        """The bytes read so far, and the size of the input if that is known."""
        return sum(self._scan.bytes_read.copy().values()), self._total or self._scan.bytes_listed

    async def splits(self, needs: Needs) -> Sequence[Split]:
        self._scan = FileScan(replace(needs, divisible=needs.divisible and not self._watch), self.finite)
        return await on_thread(self._all_splits, self._scan)

    def follows(self, file: StoredFile) -> bool:
        return self._follow and not file.is_pipe

    def _all_splits(self, scan: FileScan) -> list[Split]:
        files = self.files()
        for file in files:
            if self._watch and file.is_pipe:
                raise OptionError(f"watch= is for files and directories, and {label(file.path)} is a pipe")
            if self._follow and isinstance(file, RemoteFile):
                raise OptionError(
                    f"follow= is for files on this machine; to read {file.path} whole, leave it out"
                )
        if self._watch:
            if not files:
                log.info("there are no files yet in %s", ", ".join(map(shown, self._patterns)))
            return [WatchedFiles(self, scan)]
        splits: list[Split] = []
        scan.fields.open_pipes = sum(file.is_pipe for file in files)
        for number, file in enumerate(files):
            with reading(file.path):
                if self.follows(file):
                    splits.append(self.followed(file, scan))
                    continue
                whole = self.whole(file, scan)
                if not file.is_pipe and (number < _SURVEYED_FILES or scan.fields.is_searching):
                    whole.survey()
                splits += whole.divided() if scan.needs.divisible and not file.is_pipe else [whole]
        self._total = sum(file.size for file in files) if self.finite and not scan.fields.open_pipes else None
        scan.warn.about_files(scan.first_notices)
        scan.first_notices.clear()  # or each split would carry them all to its worker
        scan.fields.conclude()
        return splits

    @abstractmethod
    def whole(self, file: StoredFile, scan: FileScan) -> FileSplit: ...

    def followed(self, file: StoredFile, scan: FileScan) -> FollowedLog:
        raise OptionError(f"only text can be followed as it grows, and {file.path} is not")


class TextSource(FileSource):
    def __init__(
        self,
        paths: Paths,
        follow: bool,
        watch: bool,
        storage_options: Mapping[str, Any] | None,
        text_format: Callable[[FileScan], TextFormat],
    ) -> None:
        super().__init__(paths, follow, watch, storage_options)
        self.text_format = text_format
        self._latest_format: tuple[FileScan, TextFormat] | None = None

    def _format_in(self, scan: FileScan) -> TextFormat:
        """All the files of a run share one."""
        if self._latest_format is None or self._latest_format[0] is not scan:
            self._latest_format = scan, self.text_format(scan)
        return self._latest_format[1]

    def whole(self, file: StoredFile, scan: FileScan) -> FileSplit:
        return TextSplit(file, self._format_in(scan), scan)

    def followed(self, file: StoredFile, scan: FileScan) -> FollowedLog:
        return FollowedLog(file.path, self._format_in(scan), scan)


class CellSource(TextSource, TextFields):
    """Its fields are cells of text, as those of CSV and of logs are."""

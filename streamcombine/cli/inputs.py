"""The files of a command as one source, each read as what it is."""

import codecs
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, cast

from streamcombine import connectors
from streamcombine.cli.flags import Flags
from streamcombine.connectors.files import archives
from streamcombine.connectors.files.decoding import Decoder
from streamcombine.connectors.files.follow import FollowedLog
from streamcombine.connectors.files.inputs import TextSource
from streamcombine.connectors.files.jsonl.arrays import is_array
from streamcombine.connectors.files.locations import HIDDEN, is_pipe
from streamcombine.connectors.files.logs.formats import ACCESS_LINE
from streamcombine.connectors.files.shared import FileScan, FileSplit
from streamcombine.connectors.files.stored import STDIN, RemoteFile, StoredFile
from streamcombine.connectors.files.text import TextFormat
from streamcombine.errors import OptionError
from streamcombine.plan.sources import SparseFields, TextFields

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_FIRST_BYTES = 4096


def _chosen_format(flags: Flags) -> str | None:
    """The one that the flags give to every file."""
    if flags.pattern is not None and flags.input_format is not None:
        raise OptionError("--pattern is a format of its own; leave out --input-format")
    if flags.columns is not None and (flags.pattern is not None or flags.input_format not in (None, "csv")):
        raise OptionError("--columns names the columns of CSV, so it cannot go with another format")
    return "pattern" if flags.pattern is not None else flags.input_format


def _reader(flags: Flags, format: str) -> Any:
    paths, time_format = flags.files, flags.time_format
    if format == "parquet":
        return connectors.read_parquet(paths)
    if format == "jsonl":
        return connectors.read_jsonl(
            paths, time_format=time_format, numbers=flags.number, absent=cast(Any, flags.absent)
        )
    if format != "csv":
        return connectors.read_log(
            paths, format if flags.pattern is None else flags.pattern, time_format=time_format
        )
    return connectors.read_csv(
        paths,
        delimiter="\t" if flags.delimiter in ("tab", "\\t") else flags.delimiter,
        decimal=flags.decimal,
        encoding=flags.encoding,
        nulls=flags.null or None,
        columns=None if flags.columns is None else flags.columns.split(","),
        time_format=time_format,
        numbers=flags.number,
    )


def _by_first_line(
    formats: dict[str, TextFormat], format: str, path: str, head: bytes, eager: bool, ended: bool
) -> Decoder | None:
    """No CSV header begins with a brace or an array of them, or is a line of an access log.

    `format` is that of any other text.
    """
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if text.startswith(b"{") or is_array(head):
        format = "jsonl"
    elif ACCESS_LINE.match(text[:_FIRST_BYTES].partition(b"\n")[0].decode(errors="replace")):
        format = "combined"
    return formats[format].decoder(path, head, eager, ended)


class MixedFiles(TextSource, TextFields, SparseFields):
    def __init__(self, flags: Flags) -> None:
        paths = flags.files
        super().__init__(paths, flags.follow, flags.watch or flags.incremental, None, self._unnamed_format)
        self._flags, self._format, self.absent = flags, _chosen_format(flags), flags.absent
        self._source: Callable[[str], Any] = cache(partial(_reader, flags))
        self._named = set(map(os.path.abspath, paths)) if flags.incremental and not flags.watch else set()
        self.is_live = not flags.incremental and (not self.finite or any(map(is_pipe, paths)))
        if STDIN in paths and sys.stdin is None:
            raise OptionError("standard input is closed")
        if flags.incremental and any(map(is_pipe, paths)):
            raise OptionError("--incremental remembers its place in files, so it cannot read a pipe")
        if self._format in ("combined", "logfmt", "pattern") and (flags.null or flags.absent == "reject"):
            raise OptionError("--null is for CSV and --absent for JSON, so neither has an effect on a log")
        if self._format is not None:
            self._source(self._format)  # refuses a bad option before anything starts
        self._is_parquet = self.finite and all(self._format_of(file) == "parquet" for file in self.files())

    @property
    def is_all_text(self) -> bool:
        """Then a field is a number where an expression needs one, whatever the format."""
        return not self._is_parquet

    def _format_of(self, file: StoredFile) -> str | None:
        name = file.path.partition("?")[0] if isinstance(file, RemoteFile) else file.path
        by_name = _BY_SUFFIX.get(os.path.splitext(archives.SUFFIX.sub("", name.lower()))[1])
        return self._format or by_name or ("csv" if self._flags.columns is not None else None)

    def _unnamed_format(self, scan: FileScan) -> TextFormat:
        """The format of a file whose name does not say what it holds."""
        formats = {name: self._source(name).text_format(scan) for name in ("csv", "jsonl", "combined")}
        otherwise = "jsonl" if self._flags.follow else "csv"
        decoder = partial(_by_first_line, formats, otherwise)
        return TextFormat(decoder, formats["jsonl"].chunk_bytes, formats[otherwise].encoding)

    def whole(self, file: StoredFile, scan: FileScan) -> FileSplit:
        format = self._format_of(file)
        return super().whole(file, scan) if format is None else self._source(format).whole(file, scan)

    def follows(self, file: StoredFile) -> bool:
        """With --incremental, a text file that is named outright may have grown."""
        if file.path not in self._named or self._flags.follow:
            return super().follows(file)
        if self._format_of(file) == "parquet" or codecs.lookup(self._flags.encoding).name not in (
            "utf-8",
            "utf-8-sig",
        ):
            return False
        with suppress(OSError), file.open() as opened:
            return not (is_array(opened.read(_FIRST_BYTES)) or archives.is_archive(opened))
        return False

    def followed(self, file: StoredFile, scan: FileScan) -> FollowedLog:
        format = self._format_of(file)
        if format == "parquet" or (format == "csv" and not self._flags.incremental):
            raise OptionError(
                f"--follow reads JSON Lines and logs, and {file.path} is {format}; pipe it in with tail -f"
            )
        if format is None:
            return super().followed(file, scan)
        followed: FollowedLog = self._source(format).followed(file, scan)
        return followed

    def unfinished_lines(self) -> list[str]:
        return [f"{path}, line {line}" for path, line in self._scan.unfinished.items()]

    def refuse_to_overwrite(self, written: list[Path]) -> None:
        taken = [file.path for file in self.files() if not file.is_pipe] if written else []
        for output in written:
            if is_pipe(str(output)):
                continue
            if any(_is_same(output, other) for other in taken) or _is_standard_input(output):
                raise OptionError(f"{output} would be overwritten, but it is also an input or another output")
            taken.append(str(output))

    def refuse_to_read(self, written: list[Path]) -> None:
        for output, pattern in product(written, self._patterns if self._watch else ()):
            if output.absolute().match(os.path.abspath(pattern)) and not output.name.startswith(HIDDEN):
                raise OptionError(
                    f"{output} matches {pattern}, so it would be read as input; put it elsewhere"
                )
        directories = [Path(pattern).resolve() for pattern in self._patterns if os.path.isdir(pattern)]
        for output, directory in product(map(Path.resolve, written), directories):
            if output.is_relative_to(directory) and not any(
                part.startswith(HIDDEN) for part in output.relative_to(directory).parts
            ):
                raise OptionError(
                    f"{output} is in the input directory {directory}, so it would be read as input; "
                    "put it elsewhere, or begin its name with _"
                )


def _is_same(path: Path, other: str) -> bool:
    if path.exists() and os.path.exists(other):
        return path.samefile(other)
    return path.name == os.path.basename(other) and path.resolve() == Path(other).resolve()


def _is_standard_input(path: Path) -> bool:
    return path.exists() and sys.stdin is not None and os.path.samestat(path.stat(), os.fstat(0))

"""The files of a command as one source, each read as what it is."""

import codecs
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from streamcombine.connectors.files.inputs import STDIN, FileScan, is_pipe
from streamcombine.connectors.files.text import Decoder, TextFormat, TextSource
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Split

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


def _csv_or_jsonl(
    csv: TextFormat, jsonl: TextFormat, path: str, head: bytes, eager: bool, ended: bool
) -> Decoder | None:
    """A JSON record begins with a brace, and a CSV header does not."""
    is_json = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return (jsonl if is_json else csv).decoder(path, head, eager, ended)


class MixedFiles(TextSource):
    """`readers` makes the source for each format, and is asked only for those that are needed."""

    def __init__(
        self, paths: list[str], readers: dict[str, Callable[[], Any]], format: str | None, follow: bool
    ) -> None:
        super().__init__(paths, follow)
        self._source, self._format = cache(lambda name: readers[name]()), format
        self.is_live = follow or any(map(is_pipe, paths))
        if STDIN in paths and sys.stdin is None:
            raise OptionError("standard input is closed")

    def text_format(self, scan: FileScan) -> TextFormat:
        """The format of a file whose name does not say what it holds."""
        csv, jsonl = (self._source(name).text_format(scan) for name in ("csv", "jsonl"))
        return TextFormat(partial(_csv_or_jsonl, csv, jsonl), jsonl.chunk_bytes, csv.encoding)

    def splits_of(self, path: str, scan: FileScan) -> Sequence[Split]:
        format = self._format or _BY_SUFFIX.get(Path(path.lower().removesuffix(".gz")).suffix)
        if not self.finite and format not in (None, "jsonl"):
            raise OptionError(f"--follow reads JSON Lines, and {path} is {format}; pipe it in with tail -f")
        if self.finite and format is None:
            return super().splits_of(path, scan)
        return list(self._source(format or "jsonl").splits_of(path, scan))

    def refuse_to_overwrite(self, outputs: Iterable[Path]) -> None:
        taken = [path for path in self.paths() if not is_pipe(path)]
        for output in outputs:
            if is_pipe(str(output)):
                continue
            if any(_is_same(output, other) for other in taken) or _is_standard_input(output):
                raise OptionError(f"{output} would be overwritten, but it is also an input or another output")
            taken.append(str(output))


def _is_same(path: Path, other: str) -> bool:
    both_exist = path.exists() and os.path.exists(other)
    return path.samefile(other) if both_exist else path.resolve() == Path(other).resolve()


def _is_standard_input(path: Path) -> bool:
    return path.exists() and sys.stdin is not None and os.path.samestat(path.stat(), os.fstat(0))

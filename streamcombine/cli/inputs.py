"""The files of a command as one source, each read as what it is."""

import codecs
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from streamcombine.connectors.files.inputs import STDIN, FileSource, _matches, is_pipe
from streamcombine.connectors.files.text import Decoder, Format, TextSplit
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Needs, Split

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


@dataclass(frozen=True)
class _CsvOrJsonl:
    """For text whose name does not say. A JSON record begins with a brace, and a header does not."""

    csv: Format
    jsonl: Format
    releases_gil: bool = False

    @property
    def chunk_bytes(self) -> int:
        return self.jsonl.chunk_bytes

    @property
    def encoding(self) -> str:
        return self.csv.encoding

    def decoder(self, path: str, head: bytes, *, eager: bool, ended: bool) -> Decoder | None:
        is_json = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        return (self.jsonl if is_json else self.csv).decoder(path, head, eager=eager, ended=ended)


class Inputs(FileSource):
    """`readers` makes the source for each format, and is asked only for those that are needed."""

    def __init__(
        self, paths: list[str], readers: dict[str, Callable[[], Any]], format: str | None, follow: bool
    ) -> None:
        super().__init__(paths)
        self._readers, self._format, self._follow = readers, format, follow
        self.is_live = follow or any(map(is_pipe, paths))
        if STDIN in paths and sys.stdin is None:
            raise OptionError("standard input is closed")

    @property
    def finite(self) -> bool:
        return not self._follow

    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        format = self._format or _BY_SUFFIX.get(Path(path.lower().removesuffix(".gz")).suffix)
        if self._follow and format not in (None, "jsonl"):
            raise OptionError(f"--follow reads JSON Lines, and {path} is {format}; pipe it in with tail -f")
        if format or self._follow:
            return self._splits_as(format or "jsonl", path, needs)
        whole = replace(needs, divisible=False)
        either = _CsvOrJsonl(*(self._splits_as(name, path, whole)[0].format for name in ("csv", "jsonl")))
        return TextSplit.all_of(path, either, self._meter, needs.divisible)

    def _splits_as(self, format: str, path: str, needs: Needs) -> list[Any]:
        reader: FileSource = self._readers[format]()
        reader._meter = self._meter
        return list(reader._splits_of(path, needs))

    def refuse_to_overwrite(self, outputs: Iterable[Path]) -> None:
        taken = [path for pattern in self._patterns for path in _matches(pattern) if not is_pipe(path)]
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

"""JSON Lines files as a source."""

import codecs
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from streamcombine.connectors.files import times
from streamcombine.connectors.files.inputs import FileScan, Paths, is_pipe, label
from streamcombine.connectors.files.jsonl.decoder import LineDecoder
from streamcombine.connectors.files.jsonl.fields import FieldRules
from streamcombine.connectors.files.jsonl.follow import FollowedLog
from streamcombine.connectors.files.text import Decoder, TextFormat, TextSource, TextSplit
from streamcombine.connectors.options import check_bool, checked_texts
from streamcombine.errors import ConnectorError
from streamcombine.extras import require
from streamcombine.model.protocols import Source, Split

# Decoding holds the GIL, so a block is kept to what takes a millisecond or two.
CHUNK_BYTES = 256 << 10


def read_jsonl(
    paths: Paths, *, follow: bool = False, time_format: str | None = None, numbers: Iterable[str] = ()
) -> Source:
    """The objects of JSON Lines files, one on each line.

    Args:
        paths: A path, a glob, "-" for standard input, or a list of them. Files may be gzip.
        follow: Go on reading as each file grows, through rotation and truncation.
        time_format: How the timestamp is written: a strptime format, "epoch" or "spreadsheet".
            Epoch numbers, ISO 8601 and other times with the year first need none.
        numbers: Fields whose quoted numbers, such as "900", are read as numbers. A field that is summed
            or averaged needs no naming; one for `Min`, `Max` or your own functions does.

    Returns:
        A source for `stream` or `combine_by_key`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("log.jsonl").write_text('{"path": "/", "bytes": "900"}\\n{"path": "/", "bytes": 1000}')
        >>> source = read_jsonl("log.jsonl", numbers=["bytes"])
        >>> await stc.combine_by_key(source, stc.Max("bytes"), key="path")
        {'/': 1000}
    """
    check_bool("follow", follow)
    times.check_time_format(time_format)
    numbers = checked_texts("numbers", numbers, "names of fields")
    require("msgspec", "files", "read_jsonl")
    return _JsonlSource(paths, follow, time_format, numbers)


class _JsonlSource(TextSource):
    def __init__(self, paths: Paths, follow: bool, time_format: str | None, numbers: tuple[str, ...]) -> None:
        super().__init__(paths, follow)
        self._time_format, self._numbers = time_format, numbers

    def _rules(self, scan: FileScan) -> FieldRules:
        return FieldRules(scan.needs, self._time_format, self._numbers, scan.warn)

    def text_format(self, scan: FileScan) -> TextFormat:
        return TextFormat(partial(_decoder, self._rules(scan)), CHUNK_BYTES)

    def all_splits(self, scan: FileScan) -> list[Split]:
        splits, needs = super().all_splits(scan), scan.needs
        if (needs.ordered or set(needs.keys) & set(needs.numbers)) and os.path.isfile(splits[0].name):
            # Decode one block now, to warn of quoted numbers before each worker would do so for itself.
            first = TextSplit(splits[0].name, self.text_format(scan), replace(scan, bytes_read={}))
            with suppress(ConnectorError):  # Reading meets the same error later.
                any(batch.records for batch in first.read(None))
        return splits

    def splits_of(self, path: str, scan: FileScan) -> Sequence[Split]:
        if self.finite or is_pipe(path):
            return super().splits_of(path, scan)
        return [FollowedLog(path, partial(LineDecoder, self._rules(scan)), CHUNK_BYTES, scan)]


def _decoder(rules: FieldRules, path: str, head: bytes, eager: bool, ended: bool) -> Decoder:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ConnectorError(f"{label(path)} is UTF-16, but JSON Lines must be UTF-8; save a copy as UTF-8")
    return LineDecoder(rules)

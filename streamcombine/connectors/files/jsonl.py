"""JSON Lines files as a source."""

import codecs
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from streamcombine.connectors.files import times
from streamcombine.connectors.files.follow import FollowedLog
from streamcombine.connectors.files.inputs import FileSource, Paths, is_pipe, label
from streamcombine.connectors.files.json_fields import FieldRules
from streamcombine.connectors.files.json_lines import LineDecoder
from streamcombine.connectors.files.text import Decoder, TextSplit
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Needs, Source, Split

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
        >>> source = read_jsonl("access-*.jsonl", numbers=["bytes"])  # doctest: +SKIP
        >>> await stc.combine_by_key(source, stc.Max("bytes"), key="path")  # doctest: +SKIP
        {'/': 131072}
    """
    if not isinstance(follow, bool):
        raise OptionError(f"follow must be True or False, not {follow!r}")
    times.check_time_format(time_format)
    names = tuple(numbers) if isinstance(numbers, Iterable) and not isinstance(numbers, str) else (numbers,)
    if not all(isinstance(name, str) for name in names):
        raise OptionError(f"numbers must be names of fields, not {numbers!r}")
    require("msgspec", "files", "read_jsonl")
    return _JsonlSource(paths, follow, FieldRules(Needs(), time_format, names))


class _JsonlSource(FileSource):
    def __init__(self, paths: Paths, follow: bool, rules: FieldRules) -> None:
        super().__init__(paths)
        self._follow, self._rules = follow, rules

    @property
    def finite(self) -> bool:
        return not self._follow

    def _plan(self, needs: Needs) -> list[Split]:
        self._rules = replace(self._rules, needs=needs, warned=set())
        splits = super()._plan(needs)
        if needs.ordered or set(needs.keys) & set(needs.numbers):
            self._warn_from_first_lines(splits[0].name)
        return splits

    def _warn_from_first_lines(self, path: str) -> None:
        """Decodes one block before the splits are copied to workers, each of which would warn for itself."""
        if os.path.isfile(path):
            batches = TextSplit(path, _Jsonl(self._rules, CHUNK_BYTES), {}).read(None)
            with suppress(ConnectorError):  # The run meets it again, in its turn.
                any(batch.records for batch in batches)

    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        format = _Jsonl(replace(self._rules, needs=needs), CHUNK_BYTES)
        if self._follow and not is_pipe(path):
            return [FollowedLog(path, format.lines, format.chunk_bytes, self._meter)]
        return TextSplit.all_of(path, format, self._meter, needs.divisible)


@dataclass(frozen=True)
class _Jsonl:
    rules: FieldRules
    chunk_bytes: int
    releases_gil: bool = False
    encoding: str = "utf-8"

    def decoder(self, path: str, head: bytes, *, eager: bool, ended: bool) -> Decoder:
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ConnectorError(
                f"{label(path)} is UTF-16, but JSON Lines must be UTF-8; save a copy as UTF-8"
            )
        return self.lines()

    def lines(self) -> Decoder:
        return LineDecoder(self.rules)

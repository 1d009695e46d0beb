"""JSON Lines files as a source."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import attrgetter, itemgetter, setitem
from types import GenericAlias
from typing import Any

from streamcombine.connectors.files import cells, times
from streamcombine.connectors.files.blocks import Block, after_last_line
from streamcombine.connectors.files.follow import FollowedLog
from streamcombine.connectors.files.inputs import FileSource, Paths, is_pipe, label, named_fields
from streamcombine.connectors.files.names import listed
from streamcombine.connectors.files.text import Decoded, Decoder, TextSplit
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Malformed, Needs, Source, Split

# Decoding holds the GIL, so a block is kept to what takes a millisecond or two.
CHUNK_BYTES = 256 << 10
_NOT_FINITE = re.compile(rb"[:,\[]\s*+-?(NaN|Infinity)\b")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_ISO_SHAPE = re.compile(r"0000-00-00([T ]00:00(:00(\.0+)?)?(Z|[+-]00:?00)?)?")


def read_jsonl(paths: Paths, *, follow: bool = False, time_format: str | None = None) -> Source:
    """The objects of JSON Lines files: paths, globs, or "-" for standard input; gzip too.

    With `follow`, it goes on reading as each file grows, through rotation and truncation.
    `time_format` is a strptime format, "epoch" or "spreadsheet".
    """
    if not isinstance(follow, bool):
        raise OptionError(f"follow must be True or False, not {follow!r}")
    times.check_time_format(time_format)
    require("msgspec", "files", "read_jsonl")
    return _JsonlSource(paths, follow, time_format)


class _JsonlSource(FileSource):
    def __init__(self, paths: Paths, follow: bool, time_format: str | None) -> None:
        super().__init__(paths)
        self._follow, self._time_format = follow, time_format

    @property
    def finite(self) -> bool:
        return not self._follow

    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        format = _Jsonl(needs, self._time_format, CHUNK_BYTES)
        if self._follow and not is_pipe(path):
            return [FollowedLog(path, format.lines, format.chunk_bytes, self._meter)]
        return TextSplit.all_of(path, format, self._meter, needs.divisible)


@dataclass(frozen=True)
class _Jsonl:
    needs: Needs
    time_format: str | None
    chunk_bytes: int
    releases_gil: bool = False
    encoding: str = "utf-8"

    def decoder(self, path: str, head: bytes, *, eager: bool, ended: bool) -> Decoder:
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ConnectorError(f"{label(path)} is UTF-16, but JSON Lines must be UTF-8; convert it")
        return self.lines()

    def lines(self) -> Decoder:
        return _Lines(self.needs, self.time_format)


def _record_type(msgspec: Any, names: list[str]) -> Any:
    """A class with only these fields, which is the quickest thing to decode into and to read from."""

    def as_dict(record: Any) -> Any:
        return dict, (msgspec.structs.asdict(record),)

    def field(record: Any, name: str) -> Any:
        return getattr(record, name)

    def items(record: Any) -> Any:
        return iter(msgspec.structs.asdict(record).items())

    # It has no importable name, so it goes to another process as a dict. Callbacks can index it like one, or
    # call dict() on it. With a `keys` method, the run would no longer read its attributes directly.
    methods = {"__reduce__": as_dict, "__getitem__": field, "__iter__": items}
    return msgspec.defstruct("Record", names, gc=False, namespace=methods)


class _Lines:
    start = 0, 1

    def __init__(self, needs: Needs, time_format: str | None) -> None:
        self._msgspec = require("msgspec", "files", "read_jsonl")
        self._names = names = named_fields(needs)
        can_be_attributes = all(name.isidentifier() and name[0] != "_" and name != "keys" for name in names)
        as_dicts = needs.fields is None or not can_be_attributes
        kind = dict if as_dicts else _record_type(self._msgspec, names)
        self._decoder = self._msgspec.json.Decoder(kind)
        self._array_decoder = self._msgspec.json.Decoder(GenericAlias(list, kind))
        self._failures = (self._msgspec.MsgspecError, ValueError, OverflowError, RecursionError)

        self._timestamp, self._time_format = needs.timestamp, time_format
        self._get = itemgetter if as_dicts else attrgetter
        self._set: Any = setitem if as_dicts else setattr
        self._parse_time = lru_cache(4096)(partial(times.to_time, time_format=time_format))

    def after_last_record(self, data: bytes) -> int:
        return after_last_line(data)

    def decode(self, block: Block) -> Decoded:
        data = block.data.removeprefix(codecs.BOM_UTF8)
        with suppress(*self._failures, KeyError):
            # Unlike decode_lines, an array fails on a blank line, and on two objects in one line.
            records = self._array_decoder.decode(_as_array(data))
            if len(records) == block.line_ends and data.endswith(b"\n"):
                self._convert_times(records)
                return Decoded(records, lambda: list(range(block.line, block.next_line)))
        lines = dict(_numbered(data, block.line))
        return Decoded(list(map(self._record, lines.values())), lambda: list(lines))

    def _record(self, line: bytes) -> Any:
        try:
            record = self._decoder.decode(line.removeprefix(codecs.BOM_UTF8))
        except self._failures as error:
            return Malformed(line.decode(errors="surrogateescape"), ValueError(self._explain(line, error)))
        try:
            with suppress(KeyError):  # The run reports a missing field itself.
                self._convert_times([record])
        except (ValueError, OverflowError) as error:
            problem = ValueError(f"field {self._timestamp!r}: {error}")
            return Malformed(line.decode(errors="surrogateescape"), problem)
        return record

    def _explain(self, line: bytes, error: Exception) -> str:
        if isinstance(error, RecursionError):
            return "the JSON is nested too deeply"
        if line.lstrip().startswith(b"[") or line.strip() == b"{":
            return "expected one whole JSON object on each line; `jq -c` can rewrite other JSON in that form"
        with suppress(*self._failures):
            found = list(self._msgspec.json.decode(line, type=dict))
            if missing := [name for name in self._names if name not in found]:
                return f"no field {missing[0]!r}; the fields are {listed(found)}"
        if line.decode(errors="ignore").encode() != line:
            return "JSON Lines must be UTF-8, and this is not; convert the file"
        if _NOT_FINITE.search(line):
            return f"not a JSON object: {error}; JSON has no NaN or Infinity, so write null"
        return f"not a JSON object: {error}"

    def _convert_times(self, records: list[Any]) -> None:
        """Leaves epoch numbers and ISO 8601 text, which the run reads faster itself."""
        name, time_format = self._timestamp, self._time_format
        if name is None:
            return
        stamps = list(map(self._get(name), records))
        kinds = set(map(type, stamps))
        if time_format in (None, times.EPOCH) and str not in kinds:
            return
        if time_format is None and kinds == {str} and _are_iso(stamps):
            return
        for record, stamp in zip(records, stamps, strict=True):
            self._set(record, name, self._time_of(stamp))

    def _time_of(self, stamp: Any) -> Any:
        time_format = self._time_format
        if type(stamp) not in (str, int, float):
            return stamp
        if time_format in (times.EPOCH, times.SPREADSHEET):
            number = cells.to_number(stamp, ".", True) if isinstance(stamp, str) else stamp
            return number if time_format == times.EPOCH else times.from_spreadsheet(number)
        if time_format is None and not isinstance(stamp, str):
            return stamp
        if time_format is None and stamp.replace(".", "", 1).isdigit() and len(stamp) != len("20240301"):
            raise ValueError(f"{stamp!r:.80} is a number written as text; pass time_format={times.EPOCH!r}")
        return self._parse_time(str(stamp))


def _as_array(lines: bytes) -> bytes:
    return b"".join([b"[", memoryview(lines.replace(b"\n", b","))[:-1], b"]"])


def _are_iso(stamps: list[str]) -> bool:
    shapes = set("\n".join(stamps).translate(_DIGITS_TO_ZERO).split("\n"))
    return all(map(_ISO_SHAPE.fullmatch, shapes))


def _numbered(data: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    return ((number, line) for number, line in enumerate(data.splitlines(), first) if line.strip())

"""The general reader of JSON Lines, which also says what is wrong with a line that does not decode."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import GenericAlias
from typing import Any, TypedDict, cast

from streamcombine.connectors.files.blocks import TextBlock, log_lines
from streamcombine.connectors.files.decoding import Decoded
from streamcombine.connectors.files.jsonl.fields import FieldConverter, FieldRules
from streamcombine.connectors.files.names import listed_names, named_fields
from streamcombine.model.protocols import Malformed
from streamcombine.wording import near_names

_NOT_FINITE = re.compile(rb"[:,\[]\s*+-?(NaN|Infinity)\b")
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_near = lru_cache(64)(near_names)  # a run may reject many lines for one reason
_FAILURES = (ValueError, OverflowError, RecursionError)


class _PartlyDecoded(dict[str, Any]):
    """A whole record with values that did not decode. Each is held as its JSON text, and fails when read."""

    problems: dict[str, str]

    def __getitem__(self, name: str) -> Any:
        if name in self.problems:
            raise ValueError(f"field {name!r}: {self.problems[name]}")
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def _msgspec() -> Any:
    import msgspec  # here, since it adds to the start of every program that reads no JSON

    return msgspec


@lru_cache(64)  # a run may read many files
def _record_type(names: tuple[str, ...], defaults: tuple[tuple[str, Any], ...]) -> Any:
    """A class with only these fields, which is the quickest thing to decode into and to read from."""
    asdict = _msgspec().structs.asdict

    def as_dict(record: Any) -> Any:
        return dict, (asdict(record),)

    def field(record: Any, name: str) -> Any:
        return getattr(record, name)

    def items(record: Any) -> Any:
        return iter(asdict(record).items())

    # It has no importable name, so it goes to another process as a dict. Callbacks can index it like one, or
    # call dict() on it. With a `keys` method, the run would no longer read its attributes directly.
    methods = {"__reduce__": as_dict, "__getitem__": field, "__iter__": items}
    fields = [(name, Any, *(value for known, value in defaults if known == name)) for name in names]
    return _msgspec().defstruct("Record", fields, gc=False, kw_only=True, namespace=methods)


@lru_cache(64)
def _dict_type(names: tuple[str, ...]) -> Any:
    """For dicts of whichever of these fields a line has. The decoder steps over the others."""
    return cast(Any, TypedDict)("Record", dict.fromkeys(names, Any), total=False)


def _with_roots(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(root for name in names for root in (name, name.partition(".")[0]))


class LineReader:
    def __init__(self, rules: FieldRules, converter: FieldConverter, folders: Mapping[str, Any]) -> None:
        msgspec, needs, self._converter = _msgspec(), rules.needs, converter
        names = named_fields(needs)
        self._names = [name for name in names if "." not in name]  # a path may lead nowhere
        self._failures = (msgspec.MsgspecError, *_FAILURES)
        self._as_dicts, self._unknown = rules.as_dicts, rules.scan.fields.unknown
        if not self._as_dicts:
            optional = [name for name in names if name != needs.timestamp and rules.is_none_if_absent]
            kind = _record_type(tuple(names), tuple((dict.fromkeys(optional) | dict(folders)).items()))
        elif needs.lookups.reached is None:
            kind = dict
        else:
            kind = _dict_type((*names, *needs.lookups.reached, *_with_roots(needs.lookups.numbers)))
        self._decoder = msgspec.json.Decoder(kind)
        self._raw_decoder = msgspec.json.Decoder(GenericAlias(dict, (str, msgspec.Raw)))

    def read(self, block: TextBlock) -> Decoded:
        with suppress(*self._failures):
            if not self._unknown:  # most blocks have only good lines
                records = list(map(self._decoder.decode, bytes(block.data).splitlines()))
                self._converter.convert(records)
                return Decoded(records, block.line.__add__)
        lines = dict(log_lines(block))
        return Decoded(list(map(self._record, lines.values())), list(lines).__getitem__)

    def _record(self, line: bytes) -> Any:
        try:
            record = self._decode_line(line)
        except self._failures as error:
            return _malformed(line, ValueError(self._explain(line, error)))
        try:
            self._converter.convert([record])
        except ValueError as error:
            return _malformed(line, error)
        return record

    def _decode_line(self, line: bytes) -> Any:
        try:
            if not (self._unknown and self._as_dicts):
                return self._decoder.decode(line)
        except self._failures:
            if not self._as_dicts:
                raise
        # A value that nothing reads must not matter, as it does not when only named fields are decoded.
        record = _PartlyDecoded()
        record.problems = dict(self._unknown)
        for name, raw in self._raw_decoder.decode(line).items():
            try:
                record[name] = _msgspec().json.decode(raw)
            except self._failures as error:
                if name in self._names:
                    raise
                record[name] = bytes(raw).decode(errors="backslashreplace")
                record.problems[name] = self._explain_value(bytes(raw), error)
        return record

    def fields_of(self, line: bytes) -> list[str] | None:
        with suppress(*self._failures):
            return list(self._raw_decoder.decode(line))
        return None

    def objects(self, block: TextBlock) -> Iterator[dict[str, Any]]:
        """The lines that are objects, whole."""
        return self._objects(block, dict)

    def having(self, block: TextBlock, names: list[str]) -> Iterator[dict[str, Any]]:
        """Of the lines that have any of these fields or their roots, just those."""
        return filter(None, self._objects(block, _dict_type(_with_roots(names))))

    def _objects(self, block: TextBlock, kind: Any) -> Iterator[dict[str, Any]]:
        decode = _msgspec().json.Decoder(kind).decode
        for _, line in log_lines(block):
            try:
                yield decode(line)
            except self._failures:
                if (fields := self.fields_of(line)) is not None:
                    yield dict.fromkeys(fields)

    def _explain(self, line: bytes, error: Exception) -> str:
        if isinstance(error, RecursionError):
            return "the JSON is nested too deeply"
        if line.lstrip().startswith(b"[") or line.strip() == b"{":
            return "expected one whole JSON object on each line; `jq -c .` prints other JSON in that form"
        found = self.fields_of(line)
        if found is not None and (missing := _MISSING.match(str(error))):
            name = missing[1]
            return self._unknown.get(name) or (
                f"no field {name!r}; the fields are {listed_names(found)}{_near(name, tuple(found))}"
            )
        if _NOT_FINITE.search(line) and found is None:
            return f"not a JSON object: {error}; JSON has no NaN or Infinity, so write null"
        return ("not a JSON object: " if found is None else "") + self._explain_value(line, error)

    @staticmethod
    def _explain_value(text: bytes, error: Exception) -> str:
        if text.decode(errors="ignore").encode() != text:
            return "JSON Lines must be UTF-8, and this is not; save a copy of the file as UTF-8"
        return str(error)


def _malformed(line: bytes, error: Exception) -> Malformed:
    return Malformed(line.decode(errors="surrogateescape"), error)

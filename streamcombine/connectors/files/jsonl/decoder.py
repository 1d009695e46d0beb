"""Decoding blocks of JSON Lines into records, and saying what is wrong with a line that does not decode."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from types import GenericAlias
from typing import Any, TypedDict, cast

from streamcombine.connectors.files.blocks import TextBlock, after_last_line
from streamcombine.connectors.files.inputs import named_fields
from streamcombine.connectors.files.jsonl.fields import FieldConverter, FieldRules
from streamcombine.connectors.files.names import listed_names
from streamcombine.connectors.files.text import Decoded, Decoder
from streamcombine.extras import require
from streamcombine.model.lookups import absence_warnings, root_of
from streamcombine.model.protocols import Malformed
from streamcombine.wording import near_names

_NOT_FINITE = re.compile(rb"[:,\[]\s*+-?(NaN|Infinity)\b")
# If a log is truncated while its writer keeps the old offset, a run of these precedes the next line.
_HOLE = b"\0"


class UnknownFieldError(LookupError):
    """The cause of a bad row when none of the first lines has a field: the name is likely what is wrong."""


class _PartlyDecoded(dict[str, Any]):
    """A whole record with values that did not decode. Each is held as its JSON text, and fails when read."""

    problems: dict[str, str]

    def __getitem__(self, name: str) -> Any:
        if name in self.problems:
            raise ValueError(f"field {name!r}: {self.problems[name]}")
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def _record_type(msgspec: Any, fields: list[tuple[str, Any]]) -> Any:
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
    return msgspec.defstruct("Record", fields, gc=False, namespace=methods)


def _dict_type(names: list[str]) -> Any:
    """For dicts of whichever of these fields a line has. The decoder steps over the others."""
    return cast(Any, TypedDict)("Record", dict.fromkeys(names, Any), total=False)


class LineDecoder(Decoder):
    start = 0, 1

    def __init__(self, rules: FieldRules) -> None:
        self._msgspec = msgspec = require("msgspec", "files", "read_jsonl")
        self._rules, needs = rules, rules.needs
        names = named_fields(needs)
        self._names = [name for name in names if "." not in name]  # a path may lead nowhere
        can_be_attributes = all(name.isidentifier() and name[0] != "_" and name != "keys" for name in names)
        self._as_dicts = needs.fields is None or not can_be_attributes
        self._converter = FieldConverter(rules, self._as_dicts)
        self._failures = (msgspec.MsgspecError, ValueError, OverflowError, RecursionError)
        self._is_first_block = True

        kind: Any = dict if self._as_dicts else _record_type(msgspec, [(name, Any) for name in names])
        if self._as_dicts and (reached := needs.lookups.reached) is not None:
            kind = _dict_type([*names, *reached])
        self._decoder = msgspec.json.Decoder(kind)
        self._array_decoder = msgspec.json.Decoder(GenericAlias(list, kind))
        self._raw_decoder = msgspec.json.Decoder(GenericAlias(dict, (str, msgspec.Raw)))
        # Fails on a quoted number, so that a file without any is not searched for them.
        self._unquoted_decoder = None
        if not self._as_dicts:
            typed = [(name, int | float | bool | None if name in rules.numeric else Any) for name in names]
            self._unquoted_decoder = msgspec.json.Decoder(GenericAlias(list, _record_type(msgspec, typed)))

    def after_last_record(self, data: bytes) -> int:
        # A hole is passed on as it comes, since it may be longer than a record may be.
        return after_last_line(data) or len(data) - len(data.lstrip(_HOLE))

    def decode(self, block: TextBlock) -> Decoded:
        decoded = self._whole_block(block)
        if decoded is None:
            lines = dict(_numbered(block))
            decoded = Decoded(list(map(self._record, lines.values())), lambda: list(lines))
        self._converter.warn_of_quoted_numbers(decoded.records)
        if self._is_first_block and decoded.records:
            self._is_first_block = False
            self._report_unknown_field(block, decoded.records)
            self._warn_of_absent_fields(block)
        return decoded

    def _whole_block(self, block: TextBlock) -> Decoded | None:
        """None unless every line is a good record."""
        data = block.data.removeprefix(codecs.BOM_UTF8)
        with suppress(*self._failures):
            # Unlike decode_lines, an array fails on a blank line, and on two objects in one line.
            records = self._array(b"".join([b"[", memoryview(data.replace(b"\n", b","))[:-1], b"]"]))
            if len(records) == block.line_ends and data.endswith(b"\n"):
                self._converter.convert_times(records)
                return Decoded(records, lambda: list(range(block.line, block.next_line)))
        return None

    def _array(self, array: bytes) -> Any:
        if self._unquoted_decoder is not None:
            try:
                return self._unquoted_decoder.decode(array)
            except self._msgspec.ValidationError:
                self._unquoted_decoder = None
        records = self._array_decoder.decode(array)
        self._converter.convert_numbers(records)
        return records

    def _record(self, line: bytes) -> Any:
        try:
            record = self._decode_line(line)
        except self._failures as error:
            return _malformed(line, ValueError(self._explain(line, error)))
        try:
            self._converter.convert_numbers([record])
            self._converter.convert_times([record])
        except ValueError as error:
            return _malformed(line, error)
        return record

    def _decode_line(self, line: bytes) -> Any:
        try:
            return self._decoder.decode(line)
        except self._failures:
            if not self._as_dicts:
                raise
        # A value that nothing reads must not matter, as it does not when only named fields are decoded.
        record = _PartlyDecoded()
        record.problems = {}
        for name, raw in self._raw_decoder.decode(line).items():
            try:
                record[name] = self._msgspec.json.decode(raw)
            except self._failures as error:
                if name in self._names:
                    raise
                record[name] = bytes(raw).decode(errors="backslashreplace")
                record.problems[name] = self._explain_value(bytes(raw), error)
        return record

    def _fields_of(self, line: bytes) -> list[str] | None:
        with suppress(*self._failures):
            return list(self._raw_decoder.decode(line))
        return None

    def _report_unknown_field(self, block: TextBlock, records: list[Any]) -> None:
        """If every line lacks a field, say that its name may be wrong. The lines stay bad rows."""
        unknown, found = list(self._names), dict[str, None]()
        objects = []
        for index, (_, line) in enumerate(_numbered(block)):
            if (fields := self._fields_of(line)) is not None:
                unknown = [name for name in unknown if name not in fields]
                if not unknown:
                    return
                found |= dict.fromkeys(fields)
                objects.append((index, line))
        if not objects:
            return
        near = near_names(unknown[0], found)
        message = f"no field {unknown[0]!r}" + (f" in any of {len(objects):,} lines" * (len(objects) > 1))
        message += f"; the fields are {listed_names(list(found))}{near}"
        if self._rules.needs.fields is not None:
            for index, line in objects:
                records[index] = _malformed(line, UnknownFieldError(message))
        elif near:  # A where= function may leave these lines out, so only the run can reject them.
            self._rules.warn(("unknown", unknown[0]), f"where the input begins there is {message}")

    def _warn_of_absent_fields(self, block: TextBlock) -> None:
        absent, found = self._rules.needs.lookups.expected, dict[str, None]()
        for _, line in _numbered(block):
            found |= dict.fromkeys(self._fields_of(line) or ())
            if not (absent := tuple(name for name in absent if root_of(name, found) not in found)):
                return
        for name, warning in absence_warnings(absent if found else (), found).items():
            self._rules.warn(("absent", name), f"where the input begins {warning}")

    def _explain(self, line: bytes, error: Exception) -> str:
        if isinstance(error, RecursionError):
            return "the JSON is nested too deeply"
        if line.lstrip().startswith(b"[") or line.strip() == b"{":
            return (
                "expected one whole JSON object on each line; "
                "`jq -c .` prints other JSON in that form, and `jq -c '.[]'` an array"
            )
        found = self._fields_of(line)
        if found is not None and (missing := [name for name in self._names if name not in found]):
            return f"no field {missing[0]!r}; the fields are {listed_names(found)}"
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


def _numbered(block: TextBlock) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, without holes and byte-order marks."""
    lines = (line.strip(_HOLE).removeprefix(codecs.BOM_UTF8) for line in block.data.splitlines())
    return ((number, line) for number, line in enumerate(lines, block.line) if line.strip())

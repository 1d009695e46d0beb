"""Decoding the blocks of JSON Lines, and noticing fields that may be misnamed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from streamcombine.connectors.files.blocks import TextBlock, after_last_log_line, log_lines
from streamcombine.connectors.files.decoding import Decoded, Decoder, shortcut_of
from streamcombine.connectors.files.field_search import UnknownFieldError, unknown_field
from streamcombine.connectors.files.jsonl.fields import SAMPLED_VALUES, FieldConverter, FieldRules
from streamcombine.connectors.files.jsonl.reader import LineReader, malformed
from streamcombine.connectors.files.jsonl.rules import json_plan, paths_of
from streamcombine.connectors.files.names import named_columns
from streamcombine.connectors.files.stored import folder_values
from streamcombine.connectors.warn_once import Notice
from streamcombine.core.scan import Scan
from streamcombine.model.lookups import absence_warnings, root_of


class LineDecoder(Decoder):
    def __init__(self, rules: FieldRules, path: str) -> None:
        self._rules, self._path, self._search, lookups = rules, path, rules.scan.fields, rules.needs.lookups
        self._folders = folder_values(path)
        self._converter = FieldConverter(rules, self._folders)
        self._reader = LineReader(rules, self._converter, self._folders)
        self._is_first_block = True
        self.shortcut = None
        if lookups.paths is not None and not self._search.unknown:
            with suppress(ValueError, OverflowError):  # a folder's value makes every row bad
                plan, places = json_plan(lookups.paths, self._converter.special_rules())
                self.shortcut = shortcut_of(plan, places, lookups)

    def after_last_record(self, data: bytes) -> int:
        return after_last_log_line(data)

    def survey(self, blocks: Iterator[TextBlock]) -> None:
        if (first := next(blocks, None)) is not None and self._converter.compared:
            self.decode(first)  # warns of quoted numbers, before each worker would do so for itself
        elif first is not None:
            self._notice(first)
        while self._is_searching() and (block := next(blocks, None)):
            self._notice(block)

    def _is_searching(self) -> bool:
        return self._rules.is_none_if_absent and self._search.begin()

    def decode(self, block: TextBlock) -> Decoded:
        if unknown := self._notice(block):
            return self._with_unknown_field(block, unknown)
        return self.decode_scanning(block, self._read)

    def _read(self, block: TextBlock) -> Decoded:
        decoded = self._reader.read(block)
        self._converter.warn_of_quoted_numbers(decoded.records)
        return decoded

    def notices_of(self, scan: Scan) -> list[Notice]:
        places = (self.shortcut and self.shortcut.places) or {}
        for name in self._converter.compared:
            for path in filter(places.__contains__, paths_of(name)):
                self._converter.warn_if_quoted(name, scan.sample(places[path], SAMPLED_VALUES))
        return []

    def _notice(self, block: TextBlock) -> str | None:
        """Warn of names that may be wrong. Gives the problem, if that makes each of these lines a bad row."""
        if self._is_searching():
            self._search.look(block, self._path, self._reader.objects, self._folders, self._reader.having)
        if not self._is_first_block:
            return None
        needs, warn = self._rules.needs, self._rules.scan.warn
        named = named_columns(needs) if self._rules.is_none_if_absent else []
        required = [] if self._rules.is_none_if_absent else self._reader.names
        expected = [name for name in needs.lookups.expected if name not in named]
        found, lines = dict.fromkeys(self._folders), 0
        for _, line in log_lines(block) if required or expected else ():
            if (fields := self._reader.fields_of(line)) is not None:
                found, lines, self._is_first_block = found | dict.fromkeys(fields), lines + 1, False
                if all(root_of(name, found) in found for name in [*required, *expected]):
                    return None
        for name, warning in absence_warnings(expected if lines else (), found).items():
            warn(("absent", name), f"where the input begins {warning}")
        unknown = next((name for name in required if name not in found and lines), None)
        if unknown is None:
            return None
        problem = unknown_field(unknown, lines, found)
        if needs.fields is None and "did you mean" in problem:
            warn(("unknown", unknown), f"where the input begins there is {problem}")
        # A where= function may leave these lines out, so then only the run can reject them.
        return None if needs.fields is None else problem

    def _with_unknown_field(self, block: TextBlock, problem: str) -> Decoded:
        decoded = self._reader.read(block)
        records: list[Any] = [
            record if self._reader.fields_of(line) is None else malformed(line, UnknownFieldError(problem))
            for (_, line), record in zip(log_lines(block), decoded.records, strict=True)
        ]
        return decoded._replace(records=records)

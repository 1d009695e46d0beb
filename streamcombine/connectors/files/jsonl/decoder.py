"""Decoding the blocks of JSON Lines, and noticing fields that may be misnamed."""

from collections.abc import Iterator
from contextlib import suppress

from streamcombine.connectors.files.blocks import TextBlock, after_last_log_line, log_lines
from streamcombine.connectors.files.decoding import Decoded, Decoder, shortcut_of
from streamcombine.connectors.files.jsonl.fields import SAMPLED_VALUES, FieldConverter, FieldRules
from streamcombine.connectors.files.jsonl.reader import LineReader
from streamcombine.connectors.files.jsonl.rules import json_plan, paths_of
from streamcombine.connectors.files.names import named_columns
from streamcombine.connectors.files.stored import folder_values
from streamcombine.core.scan import Scan
from streamcombine.model.lookups import absence_warnings, root_of


class LineDecoder(Decoder):
    def __init__(self, rules: FieldRules, path: str) -> None:
        self._rules, self._path, self._search, lookups = rules, path, rules.scan.fields, rules.needs.lookups
        self._folders = folder_values(path)
        self._converter = FieldConverter(rules, self._folders)
        self._reader = LineReader(rules, self._converter, self._folders)
        self._expected = [name for name in lookups.expected if name not in named_columns(rules.needs)]
        self.shortcut = None
        if lookups.paths is not None and not self._search.unknown:
            with suppress(ValueError, OverflowError):  # a folder's value makes every row bad
                plan, places = json_plan(lookups.paths, self._converter.special_rules())
                self.shortcut = shortcut_of(plan, places, lookups)

    def after_last_record(self, data: bytes) -> int:
        return after_last_log_line(data)

    def survey(self, blocks: Iterator[TextBlock]) -> None:
        if (first := next(blocks, None)) is not None:
            self._notice(first)
            if self._converter.compared:  # warns of quoted numbers, before each worker would for itself
                self.decode_scanning(first, self._read)
        while self._is_searching() and (block := next(blocks, None)):
            self._notice(block)

    def _is_searching(self) -> bool:
        return self._search.begin(self._rules.needs.lookups.sets_aside and not self._rules.is_none_if_absent)

    def decode(self, block: TextBlock) -> Decoded:
        self._notice(block)
        return self.decode_scanning(block, self._read)

    def _read(self, block: TextBlock) -> Decoded:
        decoded = self._reader.read(block)
        self._converter.warn_of_quoted_numbers(decoded.records)
        return decoded

    def doubts_of(self, scan: Scan) -> None:
        """Any line feed ends a row, so the warnings need not wait."""
        places = (self.shortcut and self.shortcut.places) or {}
        for name in self._converter.compared:
            for path in filter(places.__contains__, paths_of(name)):
                self._converter.warn_if_quoted(name, scan.sample(places[path], SAMPLED_VALUES))

    def _notice(self, block: TextBlock) -> None:
        if self._is_searching():
            self._search.look(block, self._path, self._reader.objects, self._folders, self._reader.having)
        if self._expected:
            self._warn_of_absent_names(block)

    def _warn_of_absent_names(self, block: TextBlock) -> None:
        """One that only an expression has may be in any line or none, so the first block is judged."""
        expected, found, has_objects = self._expected, dict.fromkeys(self._folders), False
        for _, line in log_lines(block):
            if (fields := self._reader.fields_of(line)) is not None:
                found, has_objects, self._expected = found | dict.fromkeys(fields), True, []
                if all(root_of(name, found) in found for name in expected):
                    return
        for name, warning in absence_warnings(expected if has_objects else (), found).items():
            self._rules.scan.warn(("absent", name), f"where the input begins {warning}")

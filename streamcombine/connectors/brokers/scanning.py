"""Taking from JSON messages what a run's program reaches, with no object for a message's fields."""

from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any

from streamcombine import core
from streamcombine.connectors.brokers.records import NumberFields
from streamcombine.connectors.files.jsonl.rules import json_plan
from streamcombine.core.program import FieldPath
from streamcombine.core.scan import CellForm, CellRule, Scanned
from streamcombine.model.protocols import Needs

_FEWEST_MESSAGES = 32  # fewer are decoded more quickly one by one
_CHECKED_MESSAGES = 16  # of each batch are also decoded whole, for what that warns of


class MessageScanner:
    """Its general reader is a JSON decoder, and then `NumberFields.unquote`."""

    def __init__(self, needs: Needs, fields: NumberFields) -> None:
        special: dict[FieldPath, CellRule] = {
            (name,): CellRule(sources=[(name,)], form=CellForm.NUMBER, convert=partial(fields.read, name))
            for name in needs.numbers
        }
        plan, self._places = json_plan(needs.lookups.paths or (), special)
        takes_columns = needs.lookups.takes_scans and needs.lookups.paths is not None
        self._scanner = core.backend.new_scanner(plan) if takes_columns else None

    def records(self, values: list[Any], general: Callable[[int, int], list[Any]]) -> Any:
        """`general` gives the records of the messages from a start to a stop."""
        if self._scanner is None or len(values) < _FEWEST_MESSAGES:
            return general(0, len(values))
        try:
            has_line_ends = bytes.endswith(values[0], b"\n")
            lines = map(bytes.removesuffix, values, repeat(b"\n")) if has_line_ends else values
            text = b"\n".join([*lines, b""])
        except TypeError:  # a message has no value
            return general(0, len(values))
        if core.backend.count_line_ends(text) != len(values):
            return general(0, len(values))
        scan, at = self._scanner.open(text, len(values)), 0
        while (at := scan.read(at)) < len(text):
            scan.leave(1, at)
            at = text.index(b"\n", at) + 1
        scan.settle()
        if len(scan) != len(values):  # the scanner steps over an empty message
            return general(0, len(values))
        general(0, _CHECKED_MESSAGES)
        return Scanned(scan, self._places, general)

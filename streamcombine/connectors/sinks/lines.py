"""Rows, given column by column, as the bytes of JSON Lines or CSV."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from json.encoder import encode_basestring
from typing import Any, TypeVar

from streamcombine.connectors.sinks.values import as_json, as_text, plain

T = TypeVar("T")

# Valid inside a JSON string, but a terminal or a line splitter would act on them.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")
_NEEDS_QUOTES = re.compile('[",;\t\r\n]')
# Text that a spreadsheet would run. '=A1 matches too, or it would be written the same as an escaped =A1.
_FORMULA = re.compile(r"['\s]*[-+=@].", re.DOTALL)
_NUMBER = re.compile(r"[-+](?:Infinity|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")


def converted(values: list[Any], convert: Callable[[Any], T]) -> Iterable[T]:
    """`convert` of each value. Datetimes are slow to format and a window's rows share them, so each is
    converted once. They are told apart by identity, since both readings of a repeated hour compare equal."""
    if not values or type(values[0]) is not datetime:
        return map(convert, values)
    distinct = dict(zip(map(id, values), values, strict=True))
    cells = {identity: convert(value) for identity, value in distinct.items()}
    return map(cells.__getitem__, map(id, values))


def _cells(
    values: list[Any], of_text: Callable[[str], str], of_anything: Callable[[Any], str]
) -> Iterable[str]:
    kinds = set(map(type, values))
    if kinds == {int} or (kinds == {float} and math.isfinite(sum(values))):
        return map(repr, values)
    return map(of_text, values) if kinds == {str} else converted(values, of_anything)


def utf8(text: str) -> bytes:
    """A lone surrogate, which UTF-8 cannot hold, becomes its JSON escape."""
    return text.encode(errors="backslashreplace")


def json_lines(columns: Mapping[str, list[Any]]) -> bytes:
    members = ",".join(f"{encode_basestring(name).replace('%', '%%')}:%s" for name in columns)
    rows = zip(*(_cells(values, encode_basestring, as_json) for values in columns.values()), strict=True)
    lines = "".join(map(f"{{{members}}}\n".__mod__, rows))
    return utf8(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", lines))


def _csv_text(text: str) -> str:
    # Quotes keep the empty text apart from None, which the csv module cannot do before 3.12.
    return '"{}"'.format(text.replace('"', '""')) if not text or _NEEDS_QUOTES.search(text) else text


def _escaped_csv_text(text: str) -> str:
    return _csv_text(f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text)


def csv_header(names: Sequence[str], escape_formulas: bool = True) -> bytes:
    return utf8(",".join(map(_escaped_csv_text if escape_formulas else _csv_text, names)) + "\n")


def csv_lines(columns: Mapping[str, list[Any]], escape_formulas: bool = True) -> bytes:
    of_text = _escaped_csv_text if escape_formulas else _csv_text

    def of_anything(value: Any) -> str:
        value = plain(value)
        return "" if value is None else of_text(as_text(value))

    rows = zip(*(_cells(values, of_text, of_anything) for values in columns.values()), strict=True)
    # Readers skip a blank line, which is what a lone None would give.
    return utf8("".join([(line or '""') + "\n" for line in map(",".join, rows)]))

"""A file that is one JSON array, read as if each item were a line."""

import codecs
import re
from collections.abc import Iterator
from itertools import accumulate

from streamcombine import core
from streamcombine.connectors.files.blocks import LineFinder, TextBlock
from streamcombine.connectors.files.decoding import Decoded, Decoder, lines_when_asked
from streamcombine.connectors.files.stored import label
from streamcombine.errors import ConnectorError

_ARRAY = re.compile(rb"\s*+\[\s*+[]{]")
_UNDECIDED = re.compile(rb"\s*+\[?\s*+")
_ABOVE_LINES = re.compile(rb"\s*+\[[^\r\n]*\][ \t]*+[\r\n]\s*+\{")


def is_array(head: bytes) -> bool | None:
    """None if it takes more of the file to tell. An array above lines of objects is a bad line."""
    text = head.removeprefix(codecs.BOM_UTF8)
    if codecs.BOM_UTF8.startswith(head) or _UNDECIDED.fullmatch(text):
        return None
    return bool(_ARRAY.match(text)) and not _ABOVE_LINES.match(text)


class ArrayDecoder(Decoder):
    """Blocks are cut before a comma, so the last item and the closing bracket are always in the tail."""

    is_of_lines = False

    def __init__(self, lines: Decoder, path: str) -> None:
        self._lines, self._path = lines, path

    @property
    def scans(self) -> bool:
        return self._lines.scans

    def after_last_record(self, data: bytes) -> int:
        return max(core.backend.array_as_lines(data).rfind(b"\n"), 0)

    def _as_lines(self, block: TextBlock) -> TextBlock:
        return TextBlock.of(core.backend.array_as_lines(block.data) + b"\n", block.offset, 1)

    def survey(self, blocks: Iterator[TextBlock]) -> None:
        self._lines.survey(map(self._as_lines, blocks))

    def decode(self, block: TextBlock) -> Decoded:
        items = self._as_lines(block)
        text = bytes(items.data)
        if block.is_tail and text.rfind(b"\n", 0, -1) > text.rfind(b"\r"):
            raise ConnectorError(
                f"{label(self._path)}, line {block.next_line}: the JSON array has no closing bracket; "
                "the file may be cut short"
            )
        records, item_of, notices = self._lines.decode(items)

        def first_lines() -> list[int]:
            finder, lines = LineFinder(block), text.splitlines(keepends=True)
            ends = accumulate(map(len, lines))
            return [finder.at(end - len(line.lstrip())) for end, line in zip(ends, lines, strict=True)]

        line_of = lines_when_asked(first_lines)
        return Decoded(records, lambda index: line_of(item_of(index) - 1), notices)

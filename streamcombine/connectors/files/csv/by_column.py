"""The fast way through a block of CSV: pyarrow splits it, and whole columns are converted at once.

It gives up, with ValueError, on any block where it might differ from reading row by row.
"""

import codecs
import re
from array import array
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from typing import Any

from streamcombine.connectors.files.blocks import TextBlock
from streamcombine.connectors.files.csv.columns import CellKind, CsvColumn
from streamcombine.connectors.files.csv.doubts import NullWords
from streamcombine.connectors.files.csv.header import CsvHead, used_width
from streamcombine.connectors.files.csv.titles import LaterHeaders
from streamcombine.connectors.files.numerals import PADDING
from streamcombine.extras import require

_EXACT_IN_FLOAT = 1 << 53


def _characters(texts: Any) -> bytes:
    data = texts.buffers()[2]
    return b"" if data is None else bytes(data.to_pybytes())


def _has_points(column: CsvColumn) -> bool:
    """Whether a point in this column is a decimal point."""
    return column.decimal == "." or (column.decimal is None and column.trusts_point)


class ColumnParser:
    def __init__(
        self, head: CsvHead, columns: Sequence[CsvColumn], missing: Sequence[str], headers: LaterHeaders
    ) -> None:
        named_width = used_width(head.header.cells)
        # Rows may end in a delimiter that the header lacks, or the reverse.
        width = max(named_width, min((len(row.cells) for row in head.sample), default=0))
        self._pa = require("pyarrow", "files", "read_csv")
        self._csv = require("pyarrow.csv", "files", "read_csv")
        self._compute = require("pyarrow.compute", "files", "read_csv")
        self._syntax, self._columns, self._names = head.syntax, columns, list(map(str, range(width)))
        self._unnamed = range(named_width, width)
        self._missing = missing
        # A run that only counts still needs a column, for its length.
        self._indexes = sorted({*(column.index for column in columns), *headers.watched})
        # A second header fails to convert in a column of numbers or times. Among text it must be looked for.
        self._headers = headers if all(c.is_text for c in columns) else None
        floats = {c.index for c in columns if c.has_fractions and _has_points(c)}
        floats -= {c.index for c in columns if c.kind is not CellKind.NUMBER or c.currency or c.doubt}
        # pyarrow would miss a word such as -999 if it were padded.
        self._floats = set() if re.search(r"(?i)\d|nan|inf", " ".join(missing)) else floats

    def read(self, block: TextBlock, watched: Collection[CsvColumn]) -> tuple[Any, dict[CsvColumn, str]]:
        """A table, and the first doubtful cell of each of the `watched` columns that has one."""
        if self._floats:
            # Converting while splitting is quicker, but allows only plain numbers.
            with suppress(ValueError):
                return self._read(block, self._floats, watched)
        return self._read(block, set(), watched)

    def _read(
        self, block: TextBlock, floats: set[int], watched: Collection[CsvColumn]
    ) -> tuple[Any, dict[CsvColumn, str]]:
        data, syntax = block.data, self._syntax
        if syntax.has_padded_quote(data):
            raise ValueError("pyarrow would keep the quotes")
        if data.startswith(codecs.BOM_UTF8):
            raise ValueError("pyarrow would drop the mark here, but nowhere else")
        texts = self._split(data, [*self._indexes, *self._unnamed], floats, self._missing)
        count = len(texts[self._indexes[0]])
        if count != block.line_ends and not syntax.has_tidy_quotes(data):
            raise ValueError("stray quotes may have swallowed rows")
        if any(texts[index].null_count < count for index in self._unnamed):
            raise ValueError("a cell is past the last column")
        trimmed = {at: texts[at] if at in floats else self._trimmed(texts[at]) for at in self._indexes}
        may_be_blank = all(each.null_count or each is not texts[index] for index, each in trimmed.items())
        if may_be_blank and syntax.has_row_of_empty_cells(data):
            raise ValueError("pyarrow would count a blank row")

        def needs_words(column: CsvColumn) -> bool:
            """pyarrow has one list of null words for all columns, and does not say which one it met."""
            if not column.is_text or not texts[column.index].null_count:
                return False
            return set(column.nulls) != set(self._missing) or (
                column in watched and any(word and word.encode() in data for word in column.nulls)
            )

        again = list(filter(needs_words, self._columns))
        words = self._split(data, sorted({column.index for column in again}), set(), ()) if again else {}
        if self._headers:
            for at in self._headers.watched:
                if self._is_in(trimmed[at], self._headers.spellings).true_count:
                    raise ValueError("a row may be a header")
        arrays = {}
        doubtful: dict[CsvColumn, str] = {}
        for column in self._columns:
            written = (words if column in again else texts)[column.index]
            cells = self._trimmed(written) if column in again else trimmed[column.index]
            if column.keeps_spaces and cells is not written and syntax.may_pad_inside_quotes(data):
                if syntax.pads_outside_quotes(data):
                    raise ValueError("pyarrow does not say which spaces were quoted")
                cells = written
            present = cells
            if column.nulls and cells is not texts[column.index]:
                null = self._pa.nulls(1, cells.type)[0]
                present = self._compute.if_else(self._is_in(cells, column.nulls), null, cells)
            arrays[column.name] = self._convert(column, present)
            if column in watched:
                found = self._doubtful(column, cells if column.kind is CellKind.TEXT else present)
                doubtful |= {column: found[0].as_py()} if len(found) else {}
        arrays = arrays or {"": self._pa.nulls(count)}
        batch = self._pa.RecordBatch.from_arrays(list(arrays.values()), names=list(arrays))
        return self._pa.Table.from_batches([batch]), doubtful

    def _is_in(self, texts: Any, words: Collection[str]) -> Any:
        # pyarrow.array would import pandas, which takes longer than reading most files.
        pa, encoded = self._pa, [word.encode(errors="surrogateescape") for word in words]
        offsets = array("i", accumulate(map(len, encoded), initial=0))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
        choices = pa.Array.from_buffers(pa.binary(), len(encoded), buffers)
        return self._compute.is_in(texts.view(pa.binary()), value_set=choices)

    def _doubtful(self, column: CsvColumn, texts: Any) -> Any:
        assert column.doubt is not None
        if isinstance(column.doubt, NullWords):
            return texts.filter(self._is_in(texts, column.doubt.words))
        is_usual = self._compute.match_substring_regex(texts, f"^(?:{column.doubt.pattern})$")
        return texts.filter(self._compute.invert(is_usual))

    def _split(
        self, data: bytes, indexes: list[int], floats: set[int], nulls: Sequence[str]
    ) -> dict[int, Any]:
        csv, quote = self._csv, '"' if b'"' in data else False
        table = csv.read_csv(
            self._pa.py_buffer(data),
            csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=self._syntax.delimiter, quote_char=quote, newlines_in_values=True),
            csv.ConvertOptions(
                include_columns=list(map(str, indexes)),
                column_types={str(at): "float64" if at in floats else "string" for at in indexes},
                null_values=list(nulls),
                strings_can_be_null=True,
            ),
        )
        if not table.num_rows:
            raise ValueError("there are only blank lines")
        return {
            index: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for index, column in zip(indexes, table.columns, strict=True)
        }

    def _trimmed(self, texts: Any) -> Any:
        """`texts` itself if no cell is padded."""
        characters = _characters(texts)
        if b" " not in characters and b"\t" not in characters:
            return texts
        trimmed = self._compute.ascii_trim(texts, PADDING)
        return texts if trimmed.equals(texts) else trimmed

    def _convert(self, column: CsvColumn, texts: Any) -> Any:
        if texts.type == self._pa.float64():
            return self._if_exact(texts)
        if column.is_text:
            return texts
        with suppress(ValueError):
            if column.kind is CellKind.NUMBER:
                return self._numbers(column, texts)
            if column.kind is CellKind.TIME and column.time_format in (None, "epoch"):
                return self._times(column, texts)
        return self._by_distinct_cell(column, texts)

    def _numbers(self, column: CsvColumn, texts: Any) -> Any:
        if column.currency:
            sign = re.escape(column.currency)
            money = f"^(-?)(?:{sign} ?([0-9.,]*[0-9])|([0-9.,]*[0-9]) ?{sign})$"
            texts = self._compute.replace_substring_regex(texts, money, r"\1\2\3")
        characters = _characters(texts)
        if b"." in characters:
            if not _has_points(column):
                raise ValueError("the point may separate thousands")
        elif not (column.has_fractions or characters.translate(None, b"-0123456789")):
            return texts.cast(self._pa.int64())
        if column.decimal == ",":
            texts = self._compute.replace_substring(texts, ",", ".")
        return self._if_exact(texts.cast(self._pa.float64()))

    def _if_exact(self, floats: Any) -> Any:
        if any(abs(end.as_py() or 0) >= _EXACT_IN_FLOAT for end in self._compute.min_max(floats).values()):
            raise ValueError("an integer may have been rounded")
        return floats

    def _times(self, column: CsvColumn, texts: Any) -> Any:
        first = column.value_of(texts[0].as_py() or "")
        if not isinstance(first, datetime):
            return self._numbers(column, texts)
        return texts.cast(self._pa.timestamp("us", first.tzinfo and "UTC"))

    def _by_distinct_cell(self, column: CsvColumn, texts: Any) -> Any:
        encoded = texts.dictionary_encode()
        values = [column.value_of(cell) for cell in encoded.dictionary.to_pylist()]
        return self._pa.array(values, self._common_type(values)).take(encoded.indices)

    def _common_type(self, values: list[Any]) -> Any:
        pa = self._pa
        present = [value for value in values if value is not None]
        kinds = set(map(type, present))
        if not kinds:
            return pa.string()
        if kinds == {datetime} and len({value.tzinfo is None for value in present}) == 1:
            return pa.timestamp("us", present[0].tzinfo and "UTC")
        if kinds <= {int, float} and all(
            abs(value) < _EXACT_IN_FLOAT for value in present if type(value) is int
        ):
            return pa.float64() if float in kinds else pa.int64()
        raise ValueError("no Arrow type holds all the values")

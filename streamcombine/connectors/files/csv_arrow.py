"""The fast way through a block of CSV: pyarrow splits it, and whole columns are converted at once.

It gives up, with ValueError, on any block where it might differ from reading row by row.
"""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from streamcombine.connectors.files.blocks import Block
from streamcombine.connectors.files.cells import MISSING, PADDING
from streamcombine.connectors.files.csv_columns import Column, Kind
from streamcombine.connectors.files.csv_syntax import Syntax
from streamcombine.extras import require

_EXACT_IN_FLOAT = 1 << 53


def _characters(texts: Any) -> bytes:
    data = texts.buffers()[2]
    return b"" if data is None else bytes(data.to_pybytes())


def _has_points(column: Column) -> bool:
    """Whether a point in this column is a decimal point."""
    return column.decimal == "." or (column.decimal is None and column.trusts_point)


class ArrowReader:
    def __init__(self, syntax: Syntax, columns: Sequence[Column], width: int, named_width: int) -> None:
        self._pa = require("pyarrow", "files", "read_csv")
        self._csv = require("pyarrow.csv", "files", "read_csv")
        self._compute = require("pyarrow.compute", "files", "read_csv")
        self._syntax, self._columns, self._width = syntax, columns, width
        self._unnamed = range(named_width, width)
        # A run that only counts still needs a column, for its length.
        self._indexes = sorted({column.index for column in columns} or {0})
        floats = {c.index for c in columns if c.kind is Kind.NUMBER and c.has_fractions and _has_points(c)}
        self._floats = floats - {column.index for column in columns if column.kind is not Kind.NUMBER}

    def read(self, block: Block) -> Any:
        if self._floats:
            # Converting while splitting is quicker, but allows only plain numbers.
            with suppress(ValueError):
                return self._read(block, self._floats)
        return self._read(block, set())

    def _read(self, block: Block, floats: set[int]) -> Any:
        data, syntax = block.data, self._syntax
        if syntax.has_padded_quote(data):
            raise ValueError("pyarrow would keep the quotes")
        if data.startswith(codecs.BOM_UTF8):
            raise ValueError("pyarrow would drop the mark here, but nowhere else")
        texts = self._split(data, [*self._indexes, *self._unnamed], floats, MISSING)
        count = len(texts[self._indexes[0]])
        if count != block.line_ends and not syntax.has_tidy_quotes(data):
            raise ValueError("stray quotes may have swallowed rows")
        if any(texts[index].null_count < count for index in self._unnamed):
            raise ValueError("a cell is past the last column")
        trimmed = {at: texts[at] if at in floats else self._trimmed(texts[at]) for at in self._indexes}
        may_be_blank = all(each.null_count or each is not texts[index] for index, each in trimmed.items())
        if may_be_blank and syntax.has_row_of_empty_cells(data):
            raise ValueError("pyarrow would count a blank row")

        # pyarrow has one list of null values for all columns, but "NA" is a key like any other.
        keys = sorted({c.index for c in self._columns if c.kind is Kind.KEY and texts[c.index].null_count})
        if keys:
            trimmed |= {
                index: self._trimmed(each) for index, each in self._split(data, keys, set(), ()).items()
            }
        arrays = {
            column.name: self._convert(column, trimmed[column.index], texts[column.index])
            for column in self._columns
        }
        arrays = arrays or {"": self._pa.nulls(count)}
        batch = self._pa.RecordBatch.from_arrays(list(arrays.values()), names=list(arrays))
        return self._pa.Table.from_batches([batch])

    def _split(
        self, data: bytes, indexes: list[int], floats: set[int], nulls: Sequence[str]
    ) -> dict[int, Any]:
        csv, names = self._csv, list(map(str, indexes))
        table = csv.read_csv(
            self._pa.py_buffer(data),
            csv.ReadOptions(
                column_names=list(map(str, range(self._width))), use_threads=False, block_size=len(data) + 1
            ),
            csv.ParseOptions(
                delimiter=self._syntax.delimiter,
                quote_char='"' if b'"' in data else False,
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                include_columns=names,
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

    def _convert(self, column: Column, texts: Any, untrimmed: Any) -> Any:
        if texts.type == self._pa.float64():
            return self._if_exact(texts)
        if column.kind is Kind.KEY or (column.kind is Kind.TEXT and texts is untrimmed):
            return texts
        with suppress(ValueError):
            if column.kind is Kind.NUMBER:
                return self._numbers(column, texts)
            if column.kind is Kind.TIME and column.time_format in (None, "epoch"):
                return self._times(column, texts)
        return self._by_distinct_cell(column, texts)

    def _numbers(self, column: Column, texts: Any) -> Any:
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

    def _times(self, column: Column, texts: Any) -> Any:
        first = column.value_of(texts[0].as_py() or "")
        if not isinstance(first, datetime):
            return self._numbers(column, texts)
        return texts.cast(self._pa.timestamp("us", first.tzinfo and "UTC"))

    def _by_distinct_cell(self, column: Column, texts: Any) -> Any:
        encoded = texts.dictionary_encode()
        values = [column.value_of(cell) for cell in encoded.dictionary.to_pylist()]
        return self._pa.array(values, self._common_type(values)).take(encoded.indices)

    def _common_type(self, values: list[Any]) -> Any:
        pa = self._pa
        present = [value for value in values if value is not None]
        kinds = set(map(type, present))
        if kinds <= {str}:
            return pa.string()
        if kinds == {datetime} and len({value.tzinfo is None for value in present}) == 1:
            return pa.timestamp("us", present[0].tzinfo and "UTC")
        if kinds <= {int, float} and all(
            abs(value) < _EXACT_IN_FLOAT for value in present if type(value) is int
        ):
            return pa.float64() if float in kinds else pa.int64()
        raise ValueError("no Arrow type holds all the values")

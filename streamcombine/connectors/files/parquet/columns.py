"""Which columns of a Parquet file a run reads, and the logical types that pyarrow's tables leave out."""

from array import array
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from streamcombine.arrow.records import whole_rows
from streamcombine.arrow.rows import Unreadable
from streamcombine.arrow.streams import NotedTable, batches
from streamcombine.connectors.files.names import find_column, folded, named_fields, optional_columns
from streamcombine.connectors.files.stored import folder_values
from streamcombine.model.lookups import absence_warnings, number_copy, root_of
from streamcombine.model.protocols import Needs

# Logical types that some or all versions of pyarrow read as bare bytes.
_EXTENSIONS = {
    "UUID": "arrow.uuid",
    "JSON": "parquet.text",
    "ENUM": "parquet.text",
    "INTERVAL": "parquet.interval",
}
_ROWS_AT_A_TIME = 2048


class _ParquetRecords(NotedTable):
    """Code that reads a split itself can count these, and go through them as dicts."""

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Any]:
        for batch in batches(self):
            yield from chain.from_iterable(whole_rows(batch, _ROWS_AT_A_TIME))


class ParquetColumns:
    """Each member of `reads` is the column names and options for one table. `records` joins those tables."""

    def __init__(self, file: Any, needs: Needs, path: str) -> None:
        own = file.schema_arrow.names
        taken = set(map(folded, own))
        folders = {name: value for name, value in folder_values(path).items() if folded(name) not in taken}
        present = [*own, *folders]
        reached = needs.lookups.reached
        self.are_whole_rows = needs.fields is None and reached is None
        # From each field of a record to its column's name in the file.
        self._fields = {}
        for name in named_fields(needs):
            if "." not in name:
                self._fields[name] = present[find_column(name, present, path)]
        optional = optional_columns([*named_fields(needs), *needs.lookups.expected], present, path)
        if needs.fields is None:
            others = [name for name in present if name not in self._fields.values()]
            self._fields |= {name: name for name in others if reached is None or name in reached}
        self._fields |= {name: present[at] for name, at in optional.items()}
        # Where the command reads Parquet beside text, expressions look for these. They need no change.
        self._copies = {
            number_copy(name): name
            for name in needs.lookups.numbers
            if root_of(name, self._fields) in self._fields
        }
        self._folders = {name: folders[name] for name in self._fields.values() if name in folders}
        self._fields = self._fields or {name: name for name in own[:1]}
        self._has_functions = needs.fields is None
        self.warnings = absence_warnings(needs.lookups.expected, [*present, *self._fields])
        places = {name: at for at, name in enumerate(present)}
        self._in_file_order = dict(sorted(self._fields.items(), key=lambda field: places[field[1]]))
        # A run that reads none of the file's own columns still needs one, for its length.
        self.stored = (
            list(dict.fromkeys(name for name in self._fields.values() if name not in folders)) or own[:1]
        )

        self.leaves: list[int] = []
        extensions: dict[str, list[str]] = {name: [] for name in self.stored}
        int96 = []
        for at, (name, *_) in enumerate(file.reader.column_paths):
            if name in extensions:
                leaf = file.schema.column(at)
                self.leaves.append(at)
                logical = _EXTENSIONS.get(leaf.logical_type.type) or _EXTENSIONS.get(leaf.converted_type, "")
                extensions[name].append(logical)
                int96 += [name] * (leaf.physical_type == "INT96")
        self._extensions = {field: extensions.get(name, [""]) for field, name in self._fields.items()}
        # INT96 in nanoseconds wraps outside the years 1677 to 2262, and in microseconds hides what it drops.
        self.reads: list[tuple[list[str], dict[str, str]]] = [(self.stored, {})]
        if int96:
            self.reads.append((list(dict.fromkeys(int96)), {"coerce_int96_timestamp_unit": "us"}))

    def records(self, table: Any, in_micros: Any = None) -> NotedTable:
        for name, value in self._folders.items():
            table = table.append_column(name, _repeated(value, len(table)))
        mended, lossy = table, []
        for field in [] if in_micros is None else in_micros.schema:
            nanos, micros = table[field.name], in_micros[field.name]
            if pa.types.is_timestamp(field.type):
                micros = _with_negative_times(nanos, micros)
            mended = mended.set_column(table.column_names.index(field.name), field, micros)
            lossy += [field.name] * _has_nanos(nanos, micros)
        # The keys in a format 1 checkpoint came from the unmended columns, and in whole rows from pyarrow's
        # `to_pylist`. The run needs those values too, to match such keys.
        old = _renamed(table, self._fields)
        objects = {
            field: partial(_pyarrow_cells, old[field]) for field in self._fields if self._has_functions
        }
        return _ParquetRecords(
            self._with_copies(_renamed(mended, self._in_file_order)),
            extensions=self._extensions,
            dropped_nanos=[field for field, name in self._fields.items() if name in lossy],
            in_format_1=NotedTable(old, objects=objects),
        )

    def _with_copies(self, table: Any) -> Any:
        for copy, name in self._copies.items():
            flat = table
            for _ in range(0 if name in table.column_names else name.count(".")):
                flat = flat.flatten()
            table = table.append_column(copy, flat[name]) if name in flat.column_names else table
        return table


def _repeated(value: str | int | None, count: int) -> Any:
    """`pyarrow.array` would import pandas, which takes longer than reading most files."""
    if value is None:
        return pa.nulls(count)
    if isinstance(value, int):
        return pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(array("q", [value]) * count)])
    text = value.encode(errors="backslashreplace")
    entry = pa.Array.from_buffers(
        pa.string(), 1, [None, pa.py_buffer(array("i", [0, len(text)])), pa.py_buffer(text)]
    )
    return pa.DictionaryArray.from_arrays(
        pa.Array.from_buffers(pa.int8(), count, [None, pa.py_buffer(bytes(count))]), entry
    )


def _renamed(table: Any, fields: dict[str, str]) -> Any:
    places = {name: at for at, name in enumerate(table.column_names)}
    return table.select([places[name] for name in fields.values()]).rename_columns(list(fields))


def _with_negative_times(nanos: Any, micros: Any) -> Any:
    """Older versions of pyarrow wrote a negative time of day before 1970.

    Read in microseconds, such a cell comes out 2**64 nanoseconds late, which is no whole number of them.
    """
    import pyarrow.compute as pc

    fine, coarse = nanos.cast("int64"), micros.cast("int64")
    may_be_late = pc.and_(pc.greater(coarse, 2**63 // 1000), pc.less_equal(coarse, 2**64 // 1000))
    is_late = pc.and_(may_be_late, pc.not_equal(fine, pc.multiply(coarse, 1000)))
    return pc.if_else(is_late, pc.divide(pc.subtract(fine, 999), 1000), coarse).cast(micros.type)


def _has_nanos(nanos: Any, micros: Any) -> bool:
    import pyarrow.compute as pc

    # Multiplying wraps just as reading did, so the two differ only by the digits that were dropped.
    return any(
        not fine.cast("int64").equals(pc.multiply(coarse.cast("int64"), 1000))
        for fine, coarse in zip(
            _leaves(nanos.combine_chunks()), _leaves(micros.combine_chunks()), strict=True
        )
        if fine.type != coarse.type
    )


def _leaves(array: Any) -> Iterator[Any]:
    if not pa.types.is_nested(array.type):
        yield array
        return
    for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
        yield from _leaves(child)


def _pyarrow_cells(column: Any, start: int, stop: int) -> list[Any]:
    try:
        return list(column[start:stop].to_pylist())
    except (ValueError, OverflowError) as error:
        if stop - start == 1:
            return [Unreadable(str(error))]
        return [_pyarrow_cells(column, row, row + 1)[0] for row in range(start, stop)]

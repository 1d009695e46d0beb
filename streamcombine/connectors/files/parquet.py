"""Parquet files as a source.

A position is [row, size, checksum]: the next row, and the file's fingerprint.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from streamcombine.connectors.files import inputs
from streamcombine.connectors.files.ahead import Step, in_order
from streamcombine.connectors.files.identity import Fingerprint, replaced
from streamcombine.connectors.files.inputs import (
    FileSource,
    Meter,
    Paths,
    is_pipe,
    label,
    named_fields,
    reading,
)
from streamcombine.connectors.files.names import find_column
from streamcombine.errors import ConnectorError
from streamcombine.extras import require
from streamcombine.model.protocols import Batch, Needs, Source, Split

# Row groups within both limits are decoded several at a time. Larger ones are streamed, to bound memory.
WHOLE_GROUP_ROWS = 1 << 20
WHOLE_GROUP_BYTES = 32 << 20
STREAMED_ROWS = 1 << 16
_DICT_ROWS = 4096


def read_parquet(paths: Paths) -> Source:
    """The rows of Parquet files, given as paths or globs. Only the columns that the run needs are read."""
    require("pyarrow", "files", "read_parquet")
    return _ParquetSource(paths)


def _parquet() -> Any:
    return require("pyarrow.parquet", "files", "read_parquet")


def _arrow() -> Any:
    return require("pyarrow", "files", "read_parquet")


@contextmanager
def _decoding(path: str) -> Iterator[None]:
    try:
        with reading(path):
            yield
    except _arrow().ArrowException as error:
        raise ConnectorError(f"cannot read {path} as Parquet: {error}") from error


class _ParquetSource(FileSource):
    def _splits_of(self, path: str, needs: Needs) -> Sequence[Split]:
        if is_pipe(path):
            raise ConnectorError(f"Parquet has its index at the end, so it cannot be read from {label(path)}")
        cuts = [0]
        if needs.divisible:
            with _decoding(path), _parquet().ParquetFile(path) as file:
                size = 0
                for group in range(file.num_row_groups):
                    if size >= inputs.SPLIT_BYTES:
                        cuts.append(group)
                        size = 0
                    size += file.metadata.row_group(group).total_byte_size
        return [
            _RowGroups(path, needs, self._meter, slice(first, stop))
            for first, stop in zip(cuts, [*cuts[1:], None], strict=True)
        ]


@dataclass(frozen=True)
class _RowGroups:
    path: str
    needs: Needs
    meter: Meter
    groups: slice

    @property
    def name(self) -> str:
        return f"{self.path} from row group {self.groups.start}" if self.groups.start else self.path

    def read(self, position: Any) -> Iterator[Batch]:
        with _decoding(self.path):
            with open(self.path, "rb") as stored:
                fingerprint = Fingerprint.of(stored)
            if position is not None and Fingerprint(*position[1:]) != fingerprint:
                raise replaced(self.path)
            with _arrow().OSFile(self.path) as file:
                reader = _Reader(self.path, file, self.needs, fingerprint)
                groups = range(reader.metadata.num_row_groups)[self.groups]
                first = reader.first_rows[groups.start]
                start = first if position is None else position[0]
                yield Batch([], [start, *fingerprint])
                for batch in in_order(reader.steps(groups, start)):
                    share = (batch.position[0] - first) / reader.first_rows[-1]
                    self.meter[self.name] = round(share * os.fstat(file.fileno()).st_size)
                    yield batch


class _Reader:
    def __init__(self, path: str, file: Any, needs: Needs, fingerprint: Fingerprint) -> None:
        self._path, self._file, self._fingerprint = path, file, fingerprint
        self._as_dicts = needs.fields is None
        opened = _parquet().ParquetFile(file)
        self.metadata, present = opened.metadata, opened.schema_arrow.names
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self.first_rows = list(accumulate((group.num_rows for group in groups), initial=0))

        self._stored_names = {name: present[find_column(name, present, path)] for name in named_fields(needs)}
        if self._as_dicts or not self._stored_names:
            # A run that only counts still needs a column, for its length.
            taken = set(self._stored_names.values())
            others = present if self._as_dicts else present[:1]
            self._stored_names |= {name: name for name in others if name not in taken}
        self._columns = list(dict.fromkeys(self._stored_names.values()))
        leaves = [self.metadata.schema.column(at).path for at in range(self.metadata.num_columns)]
        self._leaves = {at: leaf for at, leaf in enumerate(leaves) if self._is_read(leaf)}

    def _is_read(self, leaf: str) -> bool:
        return any(leaf == name or leaf.startswith(f"{name}.") for name in self._columns)

    def steps(self, groups: range, start: int) -> Iterator[Step]:
        for group in groups:
            first, stop = self.first_rows[group : group + 2]
            if stop <= max(start, first):
                continue
            chunks = [self.metadata.row_group(group).column(at) for at in self._leaves]
            size = sum(chunk.total_uncompressed_size for chunk in chunks)
            if self._as_dicts or start > first or stop - first > WHOLE_GROUP_ROWS or size > WHOLE_GROUP_BYTES:
                rows = min(STREAMED_ROWS, max(1, (stop - first) * WHOLE_GROUP_BYTES // max(1, size)))
                yield from self._streamed(group, start, min(rows, _DICT_ROWS) if self._as_dicts else rows)
            else:
                # Text that repeats is stored as codes, and is quickest left so.
                coded = [
                    chunk.path_in_schema
                    for chunk in chunks
                    if chunk.has_dictionary_page and chunk.total_uncompressed_size < 4 * chunk.num_values
                ]
                yield partial(self._whole, group, coded)

    def _whole(self, group: int, coded: list[str]) -> Batch:
        file = _parquet().ParquetFile(
            self._file, metadata=self.metadata, read_dictionary=coded, pre_buffer=False
        )
        table = file.read_row_group(group, self._columns, use_threads=False)
        return self._batch(table, self.first_rows[group])

    def _streamed(self, group: int, start: int, rows: int) -> Iterator[Batch]:
        file = _parquet().ParquetFile(
            self._file, metadata=self.metadata, buffer_size=1 << 20, pre_buffer=False
        )
        row = self.first_rows[group]
        for piece in file.iter_batches(rows, [group], self._columns):
            skipped = min(max(0, start - row), len(piece))
            yield self._batch(_arrow().Table.from_batches([piece.slice(skipped)]), row + skipped)
            row += len(piece)

    def _batch(self, table: Any, row: int) -> Batch:
        table = table.select(list(self._stored_names.values())).rename_columns(list(self._stored_names))
        return Batch(
            table.to_pylist() if self._as_dicts else table,
            [row + len(table), *self._fingerprint],
            lambda index: f"{self._path}, row {row + index + 1}",
        )

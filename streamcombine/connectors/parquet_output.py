"""The Parquet sink.

A Parquet file cannot be read before its footer is written, nor its types be known before the last
row. So rows go to a journal beside it, which becomes the file when the sink closes. A position is the
job's random mark and a number of rows; those rows are in the journal, or else in the finished file.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from streamcombine.connectors.blocking_sink import (
    BlockingSink,
    check_replaceable,
    output_path,
    sync_directory,
)
from streamcombine.extras import require
from streamcombine.model.protocols import Results, Sink

_MARK_KEY = b"streamcombine.job"
_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_GROUP_WRITES = 4096


def parquet_sink(path: str | os.PathLike[str]) -> Sink:
    """Writes the final results as one Parquet file, which appears when the run ends or suspends."""
    return _ParquetSink(output_path(path))


class _ParquetSink(BlockingSink):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._arrow = require("pyarrow", "files", "parquet_sink")
        self._parquet = require("pyarrow.parquet", "files", "parquet_sink")
        self._typing = require("streamcombine.connectors.parquet_types", "files", "parquet_sink")
        self._path = path.resolve()
        self._journal_path = self._path.with_name(f".{self._path.name}.journal")
        self._journal: BinaryIO | None = None

    def _open(self, columns: list[str], position: Any) -> None:
        check_replaceable(self._path)
        self._types = dict.fromkeys(columns, self._arrow.null())
        self._rows = 0
        self._committed = position is not None
        match position:
            case None:
                self._mark, rows = os.urandom(16).hex().encode(), 0
            case {"job": str(mark), "rows": int(rows)}:
                self._mark = mark.encode()
            case _:
                raise self._changed()
        with self._replacing(self._journal_path) as journal, ExitStack() as held:
            journal.write(self._mark)
            if position is not None:
                for table in self._first(rows, self._kept_tables(held)):
                    self._append(journal, table)
        self._journal = self._journal_path.open("ab")

    def _kept_tables(self, held: ExitStack) -> Iterator[Any]:
        if self._journal_path.exists():
            journal = held.enter_context(self._journal_path.open("rb"))
            if journal.read(len(self._mark)) == self._mark:
                return self._tables_in(journal)
        try:
            finished = held.enter_context(self._parquet.ParquetFile(self._path))
        except (FileNotFoundError, self._arrow.ArrowInvalid) as error:
            raise self._changed() from error
        if (finished.metadata.metadata or {}).get(_MARK_KEY) != self._mark:
            raise self._changed("was replaced")
        return map(finished.read_row_group, range(finished.num_row_groups))

    def _tables_in(self, journal: BinaryIO) -> Iterator[Any]:
        size = os.fstat(journal.fileno()).st_size
        while journal.tell() < size:
            yield self._arrow.ipc.open_stream(journal).read_all()

    def _first(self, rows: int, tables: Iterator[Any]) -> Iterator[Any]:
        """Never reads past `rows`, where a crash may have left half a table."""
        while rows:
            table = next(tables, None)
            if table is None:
                raise self._changed("has lost rows")
            table = table.slice(0, rows)
            rows -= len(table)
            yield table

    def _write(self, results: Results) -> None:
        assert self._journal is not None
        arrays = {name: self._typing.to_array(values) for name, values in results.columns().items()}
        self._append(self._journal, self._arrow.table(arrays))

    def _append(self, journal: BinaryIO, table: Any) -> None:
        with self._arrow.ipc.new_stream(journal, table.schema) as stream:
            stream.write_table(table)
        journal.flush()
        self._rows += len(table)
        for name, kind in self._types.items():
            self._types[name] = self._typing.common_type(kind, table[name].type)

    def _commit(self) -> Any:
        assert self._journal is not None
        self._check_journal()
        os.fsync(self._journal.fileno())
        self._committed = True
        return {"job": self._mark.decode(), "rows": self._rows}

    def _check_journal(self) -> None:
        """Another job on the same path would have put its own journal in place of ours."""
        with suppress(FileNotFoundError), self._journal_path.open("rb") as journal:
            if journal.read(len(self._mark)) == self._mark:
                return
        raise self._changed(f"has lost its journal, {self._journal_path.name},")

    def _close(self) -> None:
        journal, self._journal = self._journal, None
        if journal is not None:
            journal.close()
            self._check_journal()
            if self._committed or self._rows:
                self._publish()
            self._journal_path.unlink()

    def _publish(self) -> None:
        schema = self._arrow.schema(self._types.items(), {_MARK_KEY: self._mark})
        with (
            self._journal_path.open("rb") as journal,
            self._replacing(self._path) as file,
            self._parquet.ParquetWriter(file, schema) as writer,
        ):
            journal.seek(len(self._mark))
            for group in _row_groups(self._first(self._rows, self._tables_in(journal))):
                tables = [self._with_schema(table, schema) for table in group]
                writer.write_table(self._arrow.concat_tables(tables))

    def _with_schema(self, table: Any, schema: Any) -> Any:
        columns = [self._typing.as_type(table[field.name], field.type) for field in schema]
        return self._arrow.Table.from_arrays(columns, schema=schema)

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[BinaryIO]:
        """A file that takes the place of `path` whole, or not at all."""
        draft = self._journal_path.with_suffix(".draft")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            sync_directory(path)
        finally:
            draft.unlink(missing_ok=True)


def _row_groups(tables: Iterable[Any]) -> Iterator[list[Any]]:
    group, rows, size = [], 0, 0
    for table in tables:
        group.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES or len(group) >= _GROUP_WRITES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group

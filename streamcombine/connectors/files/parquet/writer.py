"""How the Parquet sink writes its file.

A Parquet file cannot be read before its footer is written, nor its types be known before the last
row. So rows go to a journal beside it, which becomes the file when the sink closes. A position is the
job's random mark and a number of rows; those rows are in the journal, or else in the finished file.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from streamcombine.connectors.files.parquet import column_types
from streamcombine.connectors.sinks import disk
from streamcombine.connectors.sinks.storing import IfExists, report_move
from streamcombine.model.protocols import Results
from streamcombine.state.durable import sync_directory, sync_file

_MARK_KEY = b"streamcombine.job"
_MARK_BYTES = 32
_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_GROUP_WRITES = 4096


class ParquetSink(disk.DiskSink):
    def __init__(self, path: disk.FilePath, if_exists: IfExists | None) -> None:
        super().__init__(path, if_exists)
        self.path = self.path.resolve()
        self._journal_path = self.path.with_name(f".{self.path.name}.journal")

    def open_output(self, columns: list[str], position: Any) -> None:
        self.check_path()
        if position is None:
            position = self._treat_earlier_output(columns)
        self._types = dict.fromkeys(columns, pa.null())
        self._rows = 0
        self._committed = position is not None
        match position:
            case None:
                self._mark, rows, self._appends = _new_mark(), 0, False
            case {"job": str(mark), "rows": int(rows)}:
                self._mark, self._appends = mark.encode(), position.get("appends", False)
            case _:
                raise self.changed_error()
        with self._replacing(self._journal_path) as journal, ExitStack() as held:
            journal.write(self._mark)
            if position is not None:
                for table in self._first_rows(rows, self._kept_tables(held)):
                    self._append(journal, table)
        self._journal = self._journal_path.open("ab")
        self.held.callback(self._finish)

    def _treat_earlier_output(self, columns: list[str]) -> Any:
        """Gives the position to go on from, if there are rows to append to."""
        treatment = self.treatment()
        if treatment == "error" and (self._file_contents()[1] != 0 or self._journal_contents()[1]):
            raise self.exists_error()
        if treatment in ("replace", "error"):
            return None
        self._recover_journal()
        if self._file_contents()[1] == 0:
            return None
        if treatment == "append":
            return self._take_over_file(columns)
        disk.move_aside(self.path)
        return None

    def _file_contents(self) -> tuple[bytes | None, int | None]:
        """The output file's mark, and its number of rows, which is None for a file that is not Parquet."""
        if not (self.path.exists() and self.path.stat().st_size):
            return None, 0
        try:
            metadata = pq.read_metadata(self.path)
        except (pa.ArrowInvalid, OSError):
            return None, None
        return (metadata.metadata or {}).get(_MARK_KEY), metadata.num_rows

    def _journal_contents(self) -> tuple[bytes, int, dict[str, Any]]:
        """The mark, the number of rows and the types of a journal that a crash has left."""
        mark, rows, types = b"", 0, dict[str, Any]()
        with suppress(FileNotFoundError), self._journal_path.open("rb") as journal:
            mark = journal.read(_MARK_BYTES)
            try:
                for table in _tables_in(journal):
                    rows += len(table)
                    for name, kind in zip(table.column_names, table.schema.types, strict=True):
                        types[name] = column_types.common_type(types.get(name, kind), kind)
            except (pa.ArrowInvalid, OSError) as error:
                if getattr(error, "errno", None):  # the disk's error, and not half a table at the end
                    raise
        return mark, rows, types

    def _recover_journal(self) -> None:
        """Make a Parquet file of a crashed job's journal. If another job has the path, it gets a new name."""
        mark, rows, types = self._journal_contents()
        if not rows:
            return
        file_mark, file_rows = self._file_contents()
        if file_rows != 0 and file_mark != mark:
            numbered = disk.reserve_numbered_name(self.path)
            self._publish(numbered, mark, rows, types)
            report_move(f"the journal of {self.path}", str(numbered))
        elif rows > (file_rows or 0):
            self._publish(self.path, mark, rows, types)
        self._journal_path.unlink()

    def _take_over_file(self, columns: list[str]) -> Any:
        """Give the file a new mark, so that the job that wrote it can no longer cut it back."""
        mark, rows = _new_mark(), self._file_contents()[1]
        if rows is None:
            raise self.append_error("it is not Parquet")
        with self._replacing(self.path) as file, pq.ParquetFile(self.path) as earlier:
            schema = earlier.schema_arrow.with_metadata({_MARK_KEY: mark})
            if sorted(schema.names) != sorted(columns):
                raise self.columns_error(schema.names, columns)
            with pq.ParquetWriter(file, schema) as writer:
                for number in range(earlier.num_row_groups):
                    writer.write_table(earlier.read_row_group(number))
        return {"job": mark.decode(), "rows": rows, "appends": True}

    def _kept_tables(self, held: ExitStack) -> Iterator[Any]:
        if self._journal_path.exists():
            journal = held.enter_context(self._journal_path.open("rb"))
            if journal.read(len(self._mark)) == self._mark:
                return _tables_in(journal)
        try:
            finished = held.enter_context(pq.ParquetFile(self.path))
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise self.changed_error() from error
        if (finished.metadata.metadata or {}).get(_MARK_KEY) != self._mark:
            raise self.changed_error("was replaced")
        return map(finished.read_row_group, range(finished.num_row_groups))

    def _first_rows(self, rows: int, tables: Iterator[Any]) -> Iterator[Any]:
        """Never reads past `rows`, where a crash may have left half a table."""
        while rows:
            table = next(tables, None)
            if table is None:
                raise self.changed_error("has lost rows")
            table = table.slice(0, rows)
            rows -= len(table)
            yield table

    def write_output(self, results: Results) -> None:
        arrays = {name: column_types.to_array(values) for name, values in results.columns().items()}
        self._append(self._journal, pa.table(arrays))

    def _append(self, journal: BinaryIO, table: Any) -> None:
        """An upgrade may have changed the columns. The file then has the old ones too."""
        types = self._types | {
            field.name: self._common_type(field.name, field.type) for field in table.schema
        }
        with pa.ipc.new_stream(journal, table.schema) as stream:
            stream.write_table(table)
        journal.flush()
        self._rows += len(table)
        self._types = types

    def _common_type(self, name: str, added: Any) -> Any:
        kind = self._types.get(name, pa.null())
        if self._appends and kind != pa.string() and column_types.widened(kind, added) is None:
            raise self.append_error(f"its column {name!r} holds {kind}, and the results have {added}")
        return column_types.common_type(kind, added)

    def commit_output(self) -> Any:
        self._check_journal()
        sync_file(self._journal.fileno())
        self._committed = True
        return {"job": self._mark.decode(), "rows": self._rows, "appends": self._appends}

    def _check_journal(self) -> None:
        """Another job on the same path would have put its own journal in place of ours."""
        with suppress(FileNotFoundError), self._journal_path.open("rb") as journal:
            if journal.read(len(self._mark)) == self._mark:
                return
        raise self.changed_error(f"has lost its journal, {self._journal_path.name},")

    def _finish(self) -> None:
        self._journal.close()
        self._check_journal()
        if self._committed or self._rows:
            self._publish(self.path, self._mark, self._rows, self._types)
        self._journal_path.unlink()

    def _publish(self, path: Path, mark: bytes, rows: int, types: dict[str, Any]) -> None:
        schema = pa.schema(types.items(), {_MARK_KEY: mark})
        with (
            self._journal_path.open("rb") as journal,
            self._replacing(path) as file,
            pq.ParquetWriter(file, schema) as writer,
        ):
            journal.seek(_MARK_BYTES)
            for group in _row_groups(self._first_rows(rows, _tables_in(journal))):
                writer.write_table(pa.concat_tables([column_types.cast(table, schema) for table in group]))

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[BinaryIO]:
        """A file that takes the place of `path` whole, or not at all."""
        draft = self._journal_path.with_suffix(".draft")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                sync_file(file.fileno())
            draft.replace(path)
            sync_directory(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def _new_mark() -> bytes:
    return os.urandom(_MARK_BYTES // 2).hex().encode()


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


def _tables_in(journal: BinaryIO) -> Iterator[Any]:
    size = os.fstat(journal.fileno()).st_size
    while journal.tell() < size:
        yield pa.ipc.open_stream(journal).read_all()

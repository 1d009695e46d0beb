"""A Parquet sink for endless jobs: Hive folders that gain whole files at each checkpoint.

A job numbers its files, and a position is how many it has made. A file is first written to `_streamcombine/`,
with its folder in its footer, and is moved there only once a checkpoint counts it. So a crash takes nothing
back from readers: the next run finishes the moves, and deletes the staged files that no checkpoint counts.

An empty file there, `JOB-N.mark`, names the job, and says that no file from number N on has been moved.
"""

import os
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamcombine.connectors.files.folder import Folder
from streamcombine.connectors.files.parquet import column_types
from streamcombine.connectors.files.parquet.hive import HiveLayout
from streamcombine.connectors.sinks.disk import FilePath
from streamcombine.connectors.sinks.storing import IfExists, StoringSink, report_move
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.model.protocols import Results
from streamcombine.wording import log

_STAGING = "_streamcombine"
_FOLDER_KEY, _SAVES_KEY = b"streamcombine.folder", b"streamcombine.has_checkpoint"
# Staged files do not end in .parquet, since a reader's glob may reach into any directory.
_STAGED = re.compile(rf"{_STAGING}/([0-9a-f]{{16}})-([0-9]+)\.(mark|staged)")
_PUBLISHED = re.compile(r"(?:[^/]+=[^/]*/)+part-([0-9a-f]{16})-([0-9]{10})\.parquet")
_HELD_BYTES = 64 << 20  # past this, rows are staged before the next commit
_TABLE_BYTES = 2048  # what a table costs beside its rows


class ParquetFolderSink(StoringSink):
    def __init__(
        self,
        place: FilePath,
        partition_by: str,
        if_exists: IfExists | None,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        if not isinstance(partition_by, str):
            raise OptionError(
                f'partition_by must be "day", "hour" or a key\'s name, not {partition_by!r:.80}'
            )
        self._folder, self._partition_by = Folder(place, storage_options), partition_by
        super().__init__(self._folder.name, if_exists)

    # Opening

    def open_output(self, columns: list[str], position: Any) -> None:
        self._keys = self.host.key_columns(columns)
        self._layout = HiveLayout(self._partition_by, columns, self._keys)
        self._types = dict.fromkeys(self._layout.stored, pa.null())
        self._held: dict[str, list[Any]] = {}  # by folder, the tables that are in no file yet
        self._staged: dict[int, str] = {}  # the folder of each staged file, by its number
        self._held_bytes = 0
        self._folder.connect()
        if self._folder.is_file():
            raise ConnectorError(f"cannot write folders to {self.name}: it is a file")
        found = list(filter(None, map(_STAGED.fullmatch, self._folder.files(_STAGING))))
        if position is None:
            self._start(found)
        else:
            self._resume(position, found)
        self._committed = self._files
        self._folder.sync()
        self.host.publishers.append(self.errand(self._publish))
        if self.host.is_service and not self.host.has_checkpoint:
            log.warning("files appear in %s only when the run ends; for sooner, pass checkpoint=", self.name)

    def _start(self, found: list[re.Match[str]]) -> None:
        treatment, files = self.treatment(), self._folder.files()
        visible = [path for path in files if not re.search(r"(^|/)[._]", path)]
        if treatment == "error" and (visible or any(each[3] == "staged" for each in found)):
            raise self.exists_error("write to another directory")
        if treatment == "append" and (earlier := [path for path in visible if path.endswith(".parquet")]):
            self._take_types_of(earlier[-1])
        own = list(filter(_PUBLISHED.fullmatch, visible))
        # An earlier job's checkpoint may count its staged files as delivered.
        own += filter(None, (self._recover(each, only_saved=True) for each in found if each[3] == "staged"))
        self._job, self._files, self._mark = os.urandom(8).hex(), 0, ""
        for each in found:
            self._folder.remove(each[0])
        self._set_mark(0)
        if treatment == "replace":
            for path in own:
                self._folder.remove(path)
        elif treatment == "move aside" and own:
            number = next(n for n in count(1) if not self._folder.exists(f"../{self._folder.own_name}.{n}"))
            for path in own:
                self._folder.move(path, f"../{self._folder.own_name}.{number}/{path}")
            report_move(self.name, f"{self.name}.{number}")

    def _take_types_of(self, path: str) -> None:
        with self._folder.open(path) as file:
            schema = pq.read_schema(file)
        if sorted(schema.names) != sorted(self._types) or not self._layout.could_name(path):
            raise ConnectorError(
                f"cannot append to {self.name}: {path} has the columns {schema.names!r:.300}, and the "
                f"results have {list(self._types)} in folders by {self._partition_by!r}; write elsewhere"
            )
        self._types = {name: schema.field(name).type for name in self._types}

    def _recover(self, staged: re.Match[str], only_saved: bool = False) -> str | None:
        """Publish a staged file and give its path; or None if it was not written to its end.

        `only_saved` passes over the file of a job without a checkpoint, which has to be run again whole.
        """
        try:
            with self._folder.open(staged[0]) as file:
                footer = pq.read_metadata(file).metadata
        except pa.ArrowInvalid:
            return None
        if only_saved and footer[_SAVES_KEY] != b"True":
            return None
        return self._move_into(footer[_FOLDER_KEY].decode(), staged[1], int(staged[2]))

    def _resume(self, position: Any, found: list[re.Match[str]]) -> None:
        match position:
            case {"job": str(job), "files": int(files), "by": by, "schema": bytes(schema)}:
                self._job, self._files, self._mark = job, files, ""
            case _:
                raise self.changed_error()
        if by != self._partition_by:
            raise ConnectorError(
                f"this job writes to {self.name} with partition_by={by!r}, which cannot change"
            )
        if not found or any(each[1] != job for each in found):
            raise self.changed_error("was removed, or taken over by another job,")
        types = pa.ipc.read_schema(pa.py_buffer(schema))
        self._types |= {field.name: field.type for field in types if field.name in self._types}
        marks = {int(each[2]): each[0] for each in found if each[3] == "mark"}
        staged = {int(each[2]): each for each in found if each[3] == "staged"}
        if not marks or any(number not in staged for number in range(max(marks), files)):
            raise self.changed_error(f"has lost files of {_STAGING}")
        if max(marks) > files:  # the job has gone back to an older checkpoint
            for published in filter(None, map(_PUBLISHED.fullmatch, self._folder.files())):
                if published[1] == job and int(published[2]) >= files:
                    self._folder.remove(published[0])
            self._folder.sync()
        self._set_mark(files)
        for number, each in staged.items():
            if number >= files:
                self._folder.remove(each[0])
            elif self._recover(each) is None:
                raise self.changed_error(f"has a damaged file, {each[0]},")
        for number in marks.keys() - {files}:
            self._folder.remove(marks[number])

    def _set_mark(self, number: int) -> None:
        old, self._mark = self._mark, f"{_STAGING}/{self._job}-{number}.mark"
        with self._folder.creating(self._mark):
            pass
        self._folder.sync()
        if old:
            self._folder.remove(old)

    # Writing

    def write_output(self, results: Results) -> None:
        columns = results.columns()
        table = pa.table({name: column_types.to_array(columns[name]) for name in self._layout.stored})
        for field in table.schema:
            self._widen(field.name, field.type)
        for folder, rows in self._layout.divide(columns):
            self._held.setdefault(folder, []).append(table if len(rows) == len(table) else table.take(rows))
            self._held_bytes += _TABLE_BYTES
        self._held_bytes += table.nbytes
        if self._held_bytes >= _HELD_BYTES:
            self._stage()

    def _widen(self, name: str, added: Any) -> None:
        before = self._types[name]
        after = self._types[name] = column_types.common_type(before, added)
        if before == pa.null() and name not in self._keys and after not in (before, pa.int64()):
            before = pa.float64()  # as `_stage` has written it
        if self._files and before not in (after, pa.null()):
            log.warning(
                "the column %r has been %s in the files of %s, and is %s from now on. Have readers unify the "
                "files' types, or give it one type from the start, as with combiner.map(float)",
                *(name, before, self.name, after),
            )

    def _stage(self) -> None:
        # A reader casts each file to the types of the first, and can cast nothing to the type of nulls.
        types = [
            (name, kind if kind != pa.null() else pa.string() if name in self._keys else pa.float64())
            for name, kind in self._types.items()
        ]
        for folder, tables in self._held.items():
            schema = pa.schema(types, {_FOLDER_KEY: folder, _SAVES_KEY: str(self.host.has_checkpoint)})
            with self._folder.creating(f"{_STAGING}/{self._job}-{self._files}.staged") as file:
                pq.write_table(pa.concat_tables([column_types.cast(table, schema) for table in tables]), file)
            self._staged[self._files] = folder
            self._files += 1
        self._held, self._held_bytes = {}, 0

    def commit_output(self) -> Any:
        if not self._folder.exists(self._mark):
            raise self.changed_error("was removed, or taken over by another job,")
        self._stage()
        self._folder.sync()
        self._committed = self._files
        if not self.host.has_checkpoint:  # so no later run will go back behind this commit
            self._publish()
        schema = pa.schema(self._types.items()).serialize().to_pybytes()
        return {"job": self._job, "files": self._files, "by": self._partition_by, "schema": schema}

    def _publish(self) -> None:
        if due := [number for number in self._staged if number < self._committed]:
            self._set_mark(self._committed)
            for number in due:
                self._move_into(self._staged.pop(number), self._job, number)
            self._folder.sync()

    def _move_into(self, folder: str, job: str, number: int) -> str:
        path = f"{folder}/part-{job}-{number:010}.parquet"
        self._folder.move(f"{_STAGING}/{job}-{number}.staged", path)
        return path

"""Parquet files as a source.

A position is [row, size, checksum]: the next row, and the file's fingerprint.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, groupby
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple, Self

from streamcombine.connectors.files import archives, shared
from streamcombine.connectors.files.ahead import in_order
from streamcombine.connectors.files.identity import Fingerprint, replaced
from streamcombine.connectors.files.inputs import FileSource, Paths
from streamcombine.connectors.files.parquet.shared_file import SharedFile
from streamcombine.connectors.files.shared import FileScan, FileSplit
from streamcombine.connectors.files.stored import RemoteFile, StoredFile, label, reading
from streamcombine.connectors.warn_once import Notice
from streamcombine.errors import ConnectorError
from streamcombine.extras import require
from streamcombine.model.protocols import Batch, Source
from streamcombine.runtime.input.combining import Combining

# Row groups within both limits are decoded several at a time. Larger ones are streamed, to bound memory.
WHOLE_GROUP_ROWS = 1 << 20
WHOLE_GROUP_BYTES = 32 << 20
STREAMED_ROWS = 1 << 16
JOINED_ROWS, _JOINED_BYTES = 1 << 19, 8 << 20
_SPAN_ROWS = 2_000_000
_READ_AHEAD_BYTES = 64 << 10  # of a remote file; pyarrow asks for just the columns that it needs


def read_parquet(
    paths: Paths, *, watch: bool = False, storage_options: Mapping[str, Any] | None = None
) -> Source:
    """The rows of Parquet files. Only the columns that the run needs are read, and they keep their types.

    Args:
        paths: A path, a glob, a directory, a URL, or a list of them.
        watch: Go on reading files as they appear.
        storage_options: For fsspec, to open a URL with.

    Returns:
        A source for `stream` or `combine_by_key`, which a checkpoint can resume.

    Example:
        >>> import pyarrow.parquet
        >>> sales = pyarrow.table({"shop": ["north", "north"], "amount": [10, 20]})
        >>> pyarrow.parquet.write_table(sales, "sales.parquet")
        >>> await stc.combine_by_key(read_parquet("*.parquet"), stc.Sum("amount"), key="shop")
        {'north': 30}
    """
    require("pyarrow", "files", "read_parquet")
    return _ParquetSource(paths, False, watch, storage_options)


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
    def whole(self, file: StoredFile, scan: FileScan) -> FileSplit:
        if file.is_pipe:
            raise ConnectorError(
                f"Parquet has its index at the end, so it cannot be read from {label(file.path)}; "
                "save it to a file, and name that"
            )
        return _ParquetSplit(file, scan, 0, None)


@dataclass(frozen=True, slots=True)
class _ParquetSplit(FileSplit):
    file: StoredFile
    scan: FileScan
    first_group: int
    stop_group: int | None

    @property
    def name(self) -> str:
        return f"{self.file.path} from row group {self.first_group}" if self.first_group else self.file.path

    def divided(self) -> list[Self]:
        cuts, size = [0], 0
        with _decoding(self.file.path), ExitStack() as cleanup:
            stored = cleanup.enter_context(self.file.open(_READ_AHEAD_BYTES))
            if archives.is_archive(stored):
                return [self]
            metadata = _parquet().read_metadata(self._for_arrow(stored, cleanup))
        for group in range(metadata.num_row_groups):
            if size >= shared.SPLIT_BYTES:
                cuts.append(group)
                size = 0
            size += metadata.row_group(group).total_byte_size
        stops = [*cuts[1:], None]
        return [
            replace(self, first_group=first, stop_group=stop) for first, stop in zip(cuts, stops, strict=True)
        ]

    def _for_arrow(self, stored: BinaryIO, cleanup: ExitStack) -> Any:
        """An archive is unpacked to a temporary file, since Parquet is read out of order."""
        if archives.is_archive(stored):
            unpacked = cleanup.enter_context(TemporaryFile())  # noqa: SIM115
            unpacked.writelines(archives.content(stored, self.file.path, self.file.size, 1 << 20))
            stored = unpacked
        elif not isinstance(self.file, RemoteFile):
            return cleanup.enter_context(_arrow().OSFile(self.file.path))
        return cleanup.enter_context(_arrow().PythonFile(SharedFile(stored), "r"))

    def read_combining(self, position: Any, combining: Combining | None) -> Iterator[Batch]:
        path = self.file.path
        with _decoding(path), ExitStack() as cleanup:
            stored = cleanup.enter_context(self.file.open(_READ_AHEAD_BYTES))
            fingerprint = self.file.fingerprint(stored)
            if position is not None and Fingerprint(*position[1:]) != fingerprint:
                raise replaced(path)
            reader = _RowGroupDecoder(path, self._for_arrow(stored, cleanup), self.scan, fingerprint)
            groups = range(reader.metadata.num_row_groups)[self.first_group : self.stop_group]
            first = reader.first_rows[groups.start]
            start = first if position is None else position[0]
            yield Batch([], [start, *fingerprint]) if reader.first_rows[-1] else reader.no_rows()
            steps = reader.steps(groups, start, combining)
            for batch in chain.from_iterable(
                cleanup.enter_context(closing(in_order(steps, self.scan.needs.lookups.crew, spare=1)))
            ):
                self.note_bytes_read(
                    round((batch.position[0] - first) / reader.first_rows[-1] * fingerprint.size)
                )
                yield batch


class _Joined(NamedTuple):
    """Small row groups that are decoded together, since each table has a cost of its own."""

    groups: list[int]
    coded: list[str]


class _RowGroupDecoder:
    def __init__(self, path: str, file: Any, scan: FileScan, fingerprint: Fingerprint) -> None:
        self._path, self._file, self._fingerprint = path, file, fingerprint
        self._threads, self._takes_spans = crew.size if (crew := scan.needs.lookups.crew) else 1, True
        opened = _parquet().ParquetFile(file)
        self.metadata = opened.metadata
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self.first_rows = list(accumulate((group.num_rows for group in groups), initial=0))
        # Not at the top, since it imports pyarrow, which is an extra.
        from streamcombine.connectors.files.parquet.columns import ParquetColumns

        self._columns = ParquetColumns(opened, scan.needs, path)
        scan.warn.about_files(Notice(path, name, text) for name, text in self._columns.warnings.items())

    def steps(
        self, groups: range, start: int, combining: Combining | None
    ) -> Iterator[Iterable[Batch] | Callable[[], Iterable[Batch]]]:
        """A thread combines a long span into one share. Spans grow shorter, so that threads end together."""
        # A second read gives INT96 times another way, for the feed to warn of any lost digits.
        combining = combining if len(self._columns.reads) == 1 else None
        span: list[_Joined] = []
        for part in self._parts(groups, start):
            if isinstance(part, _Joined):
                span.append(part)
                first = self.first_rows[span[0].groups[0]]
                wanted = min((self.first_rows[groups.stop] - first) // self._threads * 2 // 3, _SPAN_ROWS)
                if combining and self._takes_spans and self.first_rows[part.groups[-1] + 1] - first < wanted:
                    continue
            if span:
                yield partial(self._combined, span, combining) if combining else partial(self._whole, span)
                span = []
            if not isinstance(part, _Joined):
                yield part
        if span and combining:
            yield partial(self._combined, span, combining)

    def _parts(self, groups: range, start: int) -> Iterator[list[Batch] | _Joined]:
        joined, joined_size = _Joined([], []), 0
        for group in groups:
            first, stop = self.first_rows[group : group + 2]
            if stop <= max(start, first):
                continue
            size, coded = self._size_and_coded(group)
            is_large = stop - first > WHOLE_GROUP_ROWS or size > WHOLE_GROUP_BYTES
            # Whole rows become objects one by one, so decoding them far ahead would only cost memory.
            is_streamed = is_large or start > first or self._columns.are_whole_rows
            if joined.groups and (
                is_streamed
                or coded != joined.coded
                or stop - self.first_rows[joined.groups[0]] > JOINED_ROWS
                or joined_size + size > _JOINED_BYTES
            ):
                yield joined
                joined, joined_size = _Joined([], []), 0
            if is_streamed:
                rows = min(STREAMED_ROWS, max(1, (stop - first) * WHOLE_GROUP_BYTES // max(1, size)))
                yield from self._streamed(group, start, rows, [] if self._columns.are_whole_rows else coded)
            else:
                joined, joined_size = _Joined([*joined.groups, group], coded), joined_size + size
        if joined.groups:
            yield joined

    def _size_and_coded(self, group: int) -> tuple[int, list[str]]:
        """Text that repeats is stored as dictionary codes, which are quicker to read undecoded."""
        chunks = list(map(self.metadata.row_group(group).column, self._columns.leaves))
        coded = [
            chunk.path_in_schema
            for chunk in chunks
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.path_in_schema in self._columns.stored
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size < 4 * chunk.num_values
        ]
        return sum(chunk.total_uncompressed_size for chunk in chunks), coded

    def no_rows(self) -> Batch:
        """For an empty file, whose types still decide those of the results."""
        return self._batch([self._opened(**options).read(names) for names, options in self._columns.reads], 0)

    def _opened(self, **options: Any) -> Any:
        return _parquet().ParquetFile(self._file, metadata=self.metadata, pre_buffer=False, **options)

    def _tables(self, span: list[_Joined]) -> Iterator[list[Any]]:
        """For each part of the span, a table from each of the reads."""
        for coded, parts in groupby(span, lambda joined: joined.coded):
            readers = [
                partial(
                    self._opened(read_dictionary=coded, **options).read_row_group,
                    columns=names,
                    use_threads=False,
                )
                for names, options in self._columns.reads
            ]
            for joined in parts:
                yield [_arrow().concat_tables(map(read, joined.groups)) for read in readers]

    def _whole(self, span: list[_Joined]) -> list[Batch]:
        return list(map(self._batch, self._tables(span), (self.first_rows[part.groups[0]] for part in span)))

    def _combined(self, span: list[_Joined], combining: Combining) -> Iterable[Batch]:
        share = combining.begin()
        rest: Iterable[Batch] = ()
        for at, [table] in enumerate(self._tables(span)):
            taken = combining.fold(share, self._columns.records(table))
            row = self.first_rows[span[at].groups[0]] + taken
            if taken < len(table):
                rest = self._uncombined(self._batch([table.slice(taken)], row), span[at + 1 :])
                break
        share.finish()
        if share.is_spoiled:
            return self._uncombined(self._whole(span[:1])[0], span[1:])
        return chain([Batch(share, [row, *self._fingerprint])], rest)

    def _uncombined(self, first: Batch, later: list[_Joined]) -> Iterator[Batch]:
        """What a share left of its span. One thread decodes that, so later spans are kept short."""
        self._takes_spans = False
        yield first
        for joined in later:
            yield from self._whole([joined])

    def _streamed(self, group: int, start: int, rows: int, coded: list[str]) -> Iterator[list[Batch]]:
        reads = [
            self._opened(buffer_size=1 << 20, read_dictionary=coded, **options).iter_batches(
                rows, [group], names
            )
            for names, options in self._columns.reads
        ]
        row = self.first_rows[group]
        for pieces in zip(*reads, strict=True):
            skipped = min(max(0, start - row), len(pieces[0]))
            tables = [_arrow().Table.from_batches([piece.slice(skipped)]) for piece in pieces]
            yield [self._batch(tables, row + skipped)]
            row += len(pieces[0])

    def _batch(self, tables: list[Any], row: int) -> Batch:
        return Batch(
            self._columns.records(*tables),
            [row + len(tables[0]), *self._fingerprint],
            lambda index: f"{self._path}, row {row + index + 1}",
        )

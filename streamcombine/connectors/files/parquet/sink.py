"""Parquet files as a sink."""

from collections.abc import Mapping
from typing import Any

from streamcombine.connectors.files.locations import is_url
from streamcombine.connectors.sinks.disk import FilePath
from streamcombine.connectors.sinks.storing import IfExists
from streamcombine.errors import OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Sink


def parquet_sink(
    path: FilePath,
    *,
    partition_by: str | None = None,
    if_exists: IfExists | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Sink:
    """Writes the final results as one Parquet file, which appears when the run ends or suspends; or, for an
    endless job, as Hive folders that gain whole files at each checkpoint.

    Args:
        path: The file. With `partition_by`, a directory or an fsspec URL.
        partition_by: "day" or "hour", of the window's start; or the name of a key's column.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.
        storage_options: For a URL, the settings of its fsspec file system.

    Returns:
        A sink, to pass as `sink=`.

    Example:
        >>> sink = parquet_sink("totals.parquet")
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum(), sink=sink) as run:
        ...     await run.wait()
        >>> import pyarrow.parquet
        >>> pyarrow.parquet.read_table("totals.parquet").to_pylist()
        [{'key': 'a', 'value': 3}]
    """
    require("pyarrow.parquet", "files", "parquet_sink")
    from streamcombine.connectors.files.parquet.folder_sink import ParquetFolderSink
    from streamcombine.connectors.files.parquet.writer import ParquetSink

    if partition_by is not None:
        return ParquetFolderSink(path, partition_by, if_exists, storage_options)
    if storage_options is not None or (isinstance(path, str) and is_url(path)):
        raise OptionError('only a folder of Parquet files can go to a URL; add partition_by=, such as "day"')
    return ParquetSink(path, if_exists)

"""Parquet files as a sink."""

from streamcombine.connectors.sinks.disk import FilePath, IfExists
from streamcombine.extras import require
from streamcombine.model.protocols import Sink


def parquet_sink(path: FilePath, *, if_exists: IfExists | None = None) -> Sink:
    """Writes the final results as one Parquet file, which appears when the run ends or suspends.

    Args:
        path: The file.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.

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
    from streamcombine.connectors.files.parquet.writer import ParquetSink

    return ParquetSink(path, if_exists)

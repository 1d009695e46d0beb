"""CSV files as a sink."""

from functools import partial

from streamcombine.connectors.files.line_sink import LineSink
from streamcombine.connectors.options import check_bool
from streamcombine.connectors.sinks.disk import FilePath
from streamcombine.connectors.sinks.lines import csv_header, csv_lines
from streamcombine.connectors.sinks.storing import IfExists
from streamcombine.model.protocols import Sink


def csv_sink(path: FilePath, *, if_exists: IfExists | None = None, escape_formulas: bool = True) -> Sink:
    """Writes a header, then each final result as a row.

    Args:
        path: The file. One whose name ends in `.gz` is compressed.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.
        escape_formulas: Whether text that a spreadsheet would run, such as `=A1`, gets an apostrophe.

    Returns:
        A sink, to pass as `sink=`.

    Example:
        >>> sink = csv_sink("totals.csv")
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum(), sink=sink) as run:
        ...     await run.wait()
        >>> from pathlib import Path
        >>> print(Path("totals.csv").read_text(), end="")
        key,value
        a,3
    """
    check_bool("escape_formulas", escape_formulas)
    lines = partial(csv_lines, escape_formulas=escape_formulas)
    return LineSink(path, if_exists, lines, partial(csv_header, escape_formulas=escape_formulas))

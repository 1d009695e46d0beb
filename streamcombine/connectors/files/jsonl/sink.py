"""JSON Lines files as a sink."""

from streamcombine.connectors.files.line_sink import LineSink
from streamcombine.connectors.sinks.disk import FilePath
from streamcombine.connectors.sinks.lines import json_lines
from streamcombine.connectors.sinks.storing import IfExists
from streamcombine.model.protocols import Sink


def jsonl_sink(path: FilePath, *, if_exists: IfExists | None = None) -> Sink:
    """Writes each final result as a line of JSON.

    Args:
        path: The file. One whose name ends in `.gz` is compressed.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.

    Returns:
        A sink, to pass as `sink=`.

    Example:
        >>> sink = jsonl_sink("totals.jsonl")
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum(), sink=sink) as run:
        ...     await run.wait()
        >>> from pathlib import Path
        >>> print(Path("totals.jsonl").read_text(), end="")
        {"key":"a","value":3}
    """
    return LineSink(path, if_exists, json_lines)

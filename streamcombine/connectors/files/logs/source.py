"""Logs as a source."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from streamcombine.connectors.files import times
from streamcombine.connectors.files.inputs import CellSource, Paths
from streamcombine.connectors.files.logs.decoder import find_log_decoder
from streamcombine.connectors.files.logs.formats import LogFormat, log_format
from streamcombine.connectors.files.shared import FileScan
from streamcombine.connectors.files.text import TextFormat
from streamcombine.model.protocols import Source

CHUNK_BYTES = 256 << 10


def read_log(
    paths: Paths,
    format: str | re.Pattern[str],
    follow: bool = False,
    time_format: str | None = None,
    *,
    watch: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """The lines of logs, as records.

    Args:
        paths: A path, a glob, a directory, a URL, "-" for standard input, or a list of them.
        format: "combined", which also reads the common format, with the fields `host user time method path
            protocol status bytes referer agent`; "logfmt"; or a regular expression with named groups.
        follow: Go on reading as each file grows, through rotation and truncation.
        time_format: How times are written: a strptime format or "epoch".
        watch: Go on reading files as they appear.
        storage_options: For fsspec, to open a URL with.

    Returns:
        A source for `stream` or `combine_by_key`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("app.log").write_text("route=/ ms=12\\nroute=/ ms=30\\n")
        >>> await stc.combine_by_key(read_log("app.log", "logfmt"), stc.Max("ms"), key="route")
        {'/': 30}
    """
    times.check_time_format(time_format)
    text_format = partial(_text_format_of, log_format(format), time_format)
    return CellSource(paths, follow, watch, storage_options, text_format)


def _text_format_of(format: LogFormat, time_format: str | None, scan: FileScan) -> TextFormat:
    return TextFormat(partial(find_log_decoder, format, time_format, scan), CHUNK_BYTES)

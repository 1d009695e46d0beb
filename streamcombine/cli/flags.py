"""The flags of `streamcombine run`, with their help."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from streamcombine.cli.aggregates import NAMES


class InputFormat(StrEnum):
    csv = "csv"
    jsonl = "jsonl"
    parquet = "parquet"


class OutputFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


class Earlier(StrEnum):
    REPLACE = "replace"
    APPEND = "append"
    ERROR = "error"


def _flag(metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="CSV, JSON Lines or Parquet; a glob; - for standard input."),
]
Key = Annotated[list[str] | None, _flag("COLUMN", "Group by this column. Repeat for several.", "--key", "-k")]
Agg = Annotated[
    list[str] | None,
    _flag("NAME:COLUMN", f"One of {NAMES}. Repeat for several. Default: count.", "--agg", "-a"),
]
Time = Annotated[str | None, _flag("COLUMN", "The column that holds each record's time.")]
TimeFormat = Annotated[
    str | None, _flag("FORMAT", "A strptime format, epoch or spreadsheet. Default: ISO 8601.")
]
TimeUnit = Annotated[str, _flag("s|ms|us|ns", "The unit of times that are numbers. Default: s.")]
Window = Annotated[str | None, _flag("DURATION", "Windows of this size: 30s, 5m, 1h, 1d, 1w, 1mo.")]
Every = Annotated[str | None, _flag("DURATION", "Slide the windows by this much.")]
Session = Annotated[str | None, _flag("DURATION", "Sessions that end after a gap this long.")]
Zone = Annotated[str | None, _flag("ZONE", "Windows follow this zone's clock, such as America/New_York.")]
MaxDelay = Annotated[str | None, _flag("DURATION", "How long to wait for stragglers. Files need none.")]
MaxFuture = Annotated[str | None, _flag("DURATION", "Reject times that are further ahead of the clock.")]
IdleTimeout = Annotated[str | None, _flag("DURATION", "Let windows close when an input is quiet this long.")]
Follow = Annotated[bool, _flag(None, "Go on reading JSON Lines as the files grow.", "--follow", "-f")]
ReadAs = Annotated[InputFormat | None, _flag(None, "Default: by each file's name, or else its first line.")]
Delimiter = Annotated[
    str | None, _flag("CHARACTER", "Between CSV cells; tab for a tab. Default: the file's.")
]
Decimal = Annotated[str | None, _flag(".|,", "The decimal mark in CSV. Default: the file's.")]
Encoding = Annotated[str, _flag("NAME", "The encoding of CSV, such as cp1252. Default: utf-8.")]
Null = Annotated[
    list[str] | None,
    _flag("WORD", "Means a missing value in CSV. Repeat for several. Default: empty, NA, null and the like."),
]
Number = Annotated[
    list[str] | None, _flag("COLUMN", "Read this column's text as numbers. Repeat for several.")
]
SkipBadRows = Annotated[Path | None, _flag("PATH", "Write bad rows to this file and go on.")]
LateRows = Annotated[Path | None, _flag("PATH", "Write late rows to this file.")]
WriteAs = Annotated[OutputFormat | None, _flag(None, "Default: table on a terminal, jsonl in a pipe.")]
Output = Annotated[
    Path | None, _flag("PATH", "Write a .csv, .jsonl, .parquet or .sqlite file.", "--output", "-o")
]
TableName = Annotated[str | None, _flag("NAME", "The table of a .sqlite output. Default: results.")]
IfExists = Annotated[
    Earlier | None,
    _flag(None, "For earlier output. Default: replace, but with --checkpoint or --follow move it aside."),
]
NoEscapeFormulas = Annotated[
    bool, _flag(None, "Write CSV text such as =A1 with no apostrophe before it.", "--no-escape-formulas")
]
Quiet = Annotated[bool, _flag(None, "No progress and no closing account.", "--quiet", "-q")]
Workers = Annotated[int, _flag("N", "Combine in this many processes. Default: 1.")]
MemoryLimit = Annotated[str | None, _flag("SIZE", "Spill state to disk past this size, such as 500MB.")]
SpillDir = Annotated[Path | None, _flag("DIR", "Where to spill. Default: the temporary directory.")]
Checkpoint = Annotated[Path | None, _flag("DIR", "Save progress here, and resume from it.")]
CheckpointEvery = Annotated[str | None, _flag("DURATION", "How often to save. Default: 10s.")]
MetricsPort = Annotated[int | None, _flag("PORT", "Serve Prometheus metrics on this port; 0 for a free one.")]
MetricsHost = Annotated[str, _flag("ADDRESS", "Serve them on this address. Default: 127.0.0.1.")]

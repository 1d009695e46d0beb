"""The flags of `streamcombine run`, in the groups that --help shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from streamcombine.cli.aggregates import NAMES


def _flag(usage: str, help: str, is_choice: bool = False, **options: Any) -> click.Option:
    """`usage` is its names and then, unless it is a switch, a word for its value."""
    names = [word for word in usage.split() if word.startswith("-")]
    value = None if usage.endswith(names[-1]) else usage.split()[-1]
    if is_choice:
        options["type"] = click.Choice(str(value).split("|"))
    return (
        click.Option(names, help=help, metavar=value, **options)
        if value
        else click.Option(names, is_flag=True, help=help)
    )


GROUPS = {
    "Input": [
        _flag(
            "--input-format csv|jsonl|parquet|combined|logfmt",
            "Default: by each file's name, or else its first line.",
            is_choice=True,
        ),
        _flag("--pattern REGEX", "Read a log by a regular expression with named groups."),
        _flag("--columns A,B,...", "The columns of CSV that has no header."),
        _flag("-f --follow", "Go on reading JSON Lines, logs or a broker as they grow."),
        _flag("--watch", "Go on reading files as they appear."),
        _flag("--incremental", "With --checkpoint, read what is new and stop."),
        _flag("--start earliest|latest", "Where to begin in a broker. Default: earliest.", is_choice=True),
        _flag("--group NAME", "With --checkpoint, commit offsets to this Kafka group, to show the lag."),
    ],
    "What to compute": [
        _flag("-k --key COLUMN", "Group by this column or path. Repeat for several.", multiple=True),
        _flag(
            "-a --agg [NAME=]FUNCTION:COLUMN",
            f"One of {NAMES}. Repeat for several. Default: count.",
            multiple=True,
        ),
        _flag("--exact", "Exact percentiles, which keep every value."),
        _flag(
            "--where EXPR", "Only the rows for which this is true, such as 'status >= 500'.", multiple=True
        ),
        _flag("--derive NAME=EXPR", "A new column, such as 'total=price * qty'.", multiple=True),
        _flag("--sort COLUMN[:desc]", "Order the results of each window by this column.", multiple=True),
        _flag("--limit N", "Only the first N results of each window.", type=int),
    ],
    "Time and windows": [
        _flag("--time COLUMN", "The column that holds each record's time."),
        _flag("--time-format FORMAT", "A strptime format, epoch or spreadsheet. Default: ISO 8601."),
        _flag("--time-unit s|ms|us|ns", "The unit of times that are numbers. Default: s.", default="s"),
        _flag("--window DURATION", "Windows of this size: 30s, 5m, 1h, 1d, 1w, 1mo."),
        _flag("--every DURATION", "Slide the windows by this much."),
        _flag("--session DURATION", "Sessions that end after a gap this long."),
        _flag("--tz ZONE", "Windows follow this zone's clock, such as America/New_York."),
        _flag("--max-delay DURATION", "How long to wait for stragglers. Input that ends needs none."),
        _flag("--max-future DURATION", "Reject times that are further ahead of the clock."),
        _flag("--idle-timeout DURATION", "Let windows close when an input is quiet this long."),
    ],
    "How values are written": [
        _flag("--delimiter CHARACTER", "Between CSV cells; tab for a tab. Default: the file's."),
        _flag("--decimal .|,", "The decimal mark in CSV. Default: the file's."),
        _flag("--encoding NAME", "The encoding of CSV, such as cp1252. Default: utf-8.", default="utf-8"),
        _flag(
            "--null WORD",
            "Means a missing value in CSV. Repeat for several. Default: empty, NA, null and the like.",
            multiple=True,
        ),
        _flag("--number COLUMN", "Read this column's text as numbers. Repeat for several.", multiple=True),
        _flag(
            "--absent none|reject",
            "For JSON that lacks a key or value field. Default: none, but with --skip-bad-rows reject.",
            is_choice=True,
        ),
    ],
    "Output": [
        _flag("--format table|jsonl|csv", "Default: table on a terminal, jsonl in a pipe.", is_choice=True),
        _flag(
            "-o --output PATH|URL",
            "Write a .csv, .jsonl, .parquet or .sqlite file; or to postgresql://... or kafka://...",
        ),
        _flag("--table NAME", "The table of a database. Default: results."),
        _flag("--upsert", "Keep one row of the table for each key and window, and update it."),
        _flag("--emit-every DURATION", "How often --upsert updates. Default: 1s for input that goes on."),
        _flag("--partition-by day|hour|KEY", "Write Parquet to folders in the directory or URL of --output."),
        _flag(
            "--if-exists replace|append|error",
            "For earlier output. Default: replace, but with --checkpoint or --follow move it aside. "
            "The totals of --incremental always replace it.",
            is_choice=True,
        ),
        _flag("--no-escape-formulas", "Write CSV text such as =A1 with no apostrophe before it."),
        _flag("--skip-bad-rows PATH", "Write bad rows to this file and go on.", type=Path),
        _flag("--late-rows PATH", "Write late rows to this file.", type=Path),
        _flag("-q --quiet", "No progress and no closing account."),
        _flag("--explain", "Say on standard error how each part runs."),
    ],
    "Running": [
        _flag(
            "--workers N", "Combine in this many processes. Default: 1, on every core.", type=int, default=1
        ),
        _flag("--memory-limit SIZE", "Spill state to disk past this size, such as 500MB."),
        _flag("--spill-dir DIR", "Where to spill. Default: the temporary directory.", type=Path),
        _flag("--checkpoint DIR", "Save progress here, and resume from it.", type=Path),
        _flag("--checkpoint-every DURATION", "How often to save. Default: 10s."),
        _flag("--upgrade", "Resume from a checkpoint that has other --agg columns."),
        _flag("--metrics-port PORT", "Serve Prometheus metrics on this port; 0 for a free one.", type=int),
        _flag(
            "--metrics-host ADDRESS", "Serve them on this address. Default: 127.0.0.1.", default="127.0.0.1"
        ),
    ],
}


@dataclass(frozen=True, kw_only=True)
class Flags:
    """What was given for each."""

    files: tuple[str, ...]
    input_format: str | None
    pattern: str | None
    columns: str | None
    follow: bool
    watch: bool
    incremental: bool
    start: str | None
    group: str | None
    key: tuple[str, ...]
    agg: tuple[str, ...]
    exact: bool
    where: tuple[str, ...]
    derive: tuple[str, ...]
    sort: tuple[str, ...]
    limit: int | None
    time: str | None
    time_format: str | None
    time_unit: str
    window: str | None
    every: str | None
    session: str | None
    tz: str | None
    max_delay: str | None
    max_future: str | None
    idle_timeout: str | None
    delimiter: str | None
    decimal: str | None
    encoding: str
    null: tuple[str, ...]
    number: tuple[str, ...]
    absent: str | None
    format: str | None
    output: str | None
    table: str | None
    upsert: bool
    emit_every: str | None
    partition_by: str | None
    if_exists: str | None
    no_escape_formulas: bool
    skip_bad_rows: Path | None
    late_rows: Path | None
    quiet: bool
    explain: bool
    workers: int
    memory_limit: str | None
    spill_dir: Path | None
    checkpoint: Path | None
    checkpoint_every: str | None
    upgrade: bool
    metrics_port: int | None
    metrics_host: str

    def first_given(self, *names: str) -> str | None:
        """The first of these fields that has a value, written as its flag."""
        return next((f"--{name.replace('_', '-')}" for name in names if getattr(self, name)), None)


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, flags in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(list(filter(None, (flag.get_help_record(ctx) for flag in flags))))

"""`streamcombine run`: aggregate files."""

# ruff: noqa: B008 - typer takes the description of each flag from its default value.

import os
from contextlib import ExitStack, closing
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, cast

import typer

from streamcombine import connectors
from streamcombine.cli import outputs
from streamcombine.cli.aggregates import NAMES, AggFlag, combiner_of
from streamcombine.cli.derived import DerivedColumns
from streamcombine.cli.inputs import InputFlags, MixedFiles
from streamcombine.cli.job import CommandJob
from streamcombine.cli.messages import reporting, say, summary
from streamcombine.cli.screen import Screen
from streamcombine.cli.set_aside import RowFile
from streamcombine.cli.timing import optional_duration, window_of
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.plan.options import Options
from streamcombine.runtime.loops import run_sync
from streamcombine.runtime.run import Run

EXAMPLES = """\b
Examples:
  streamcombine run flights.csv --key carrier --agg count --agg mean:dep_delay --agg p99:dep_delay
  streamcombine run flights.csv --key carrier --time time_hour --window 1d --output daily.csv
  streamcombine run logs/ --input-format combined --where "status >= 500" -k path --sort count:desc --limit 10
  streamcombine run access.jsonl --key route --time at --window 1m --max-delay 5s --follow
  streamcombine run landing/ --key shop --agg sales=sum:amount --incremental --checkpoint state
"""

InputFormat = StrEnum("InputFormat", ["csv", "jsonl", "parquet", "combined", "logfmt"])
AbsentChoice = StrEnum("AbsentChoice", ["none", "reject"])
OutputFormat = StrEnum("OutputFormat", ["table", "jsonl", "csv"])
IfExistsChoice = StrEnum("IfExistsChoice", ["replace", "append", "error"])


def _flag(group: str, metavar: str | None, help: str, *names: str, default: object = None) -> Any:
    return typer.Option(
        default, *names, metavar=metavar, help=help, show_default=False, rich_help_panel=group
    )


_input, _computing = partial(_flag, "Input"), partial(_flag, "What to compute")
_timing, _cells = partial(_flag, "Time and windows"), partial(_flag, "How values are written")
_output, _running = partial(_flag, "Output"), partial(_flag, "Running")


def run(
    files: list[str] = typer.Argument(
        metavar="FILE", help="A file, glob, directory or URL; - for standard input.", rich_help_panel="Input"
    ),
    input_format: InputFormat | None = _input(None, "Default: by each file's name, or else its first line."),
    pattern: str | None = _input("REGEX", "Read a log by a regular expression with named groups."),
    columns: str | None = _input("A,B,...", "The columns of CSV that has no header."),
    follow: bool = _input(
        None, "Go on reading JSON Lines or logs as they grow.", "--follow", "-f", default=False
    ),
    watch: bool = _input(None, "Go on reading files as they appear.", "--watch", default=False),
    incremental: bool = _input(
        None, "With --checkpoint, read what is new and stop.", "--incremental", default=False
    ),
    key: list[str] | None = _computing(
        "COLUMN", "Group by this column or path. Repeat for several.", "--key", "-k"
    ),
    agg: list[str] | None = _computing(
        "[NAME=]FUNCTION:COLUMN", f"One of {NAMES}. Repeat for several. Default: count.", "--agg", "-a"
    ),
    exact: bool = _computing(None, "Exact percentiles, which keep every value.", "--exact", default=False),
    where: list[str] | None = _computing(
        "EXPR", "Only the rows for which this is true, such as 'status >= 500'."
    ),
    derive: list[str] | None = _computing("NAME=EXPR", "A new column, such as 'total=price * qty'."),
    sort: list[str] | None = _computing("COLUMN[:desc]", "Order the results of each window by this column."),
    limit: int | None = _computing("N", "Only the first N results of each window."),
    time: str | None = _timing("COLUMN", "The column that holds each record's time."),
    time_format: str | None = _timing(
        "FORMAT", "A strptime format, epoch or spreadsheet. Default: ISO 8601."
    ),
    time_unit: str = _timing("s|ms|us|ns", "The unit of times that are numbers. Default: s.", default="s"),
    window: str | None = _timing("DURATION", "Windows of this size: 30s, 5m, 1h, 1d, 1w, 1mo."),
    every: str | None = _timing("DURATION", "Slide the windows by this much."),
    session: str | None = _timing("DURATION", "Sessions that end after a gap this long."),
    tz: str | None = _timing("ZONE", "Windows follow this zone's clock, such as America/New_York."),
    max_delay: str | None = _timing(
        "DURATION", "How long to wait for stragglers. Input that ends needs none."
    ),
    max_future: str | None = _timing("DURATION", "Reject times that are further ahead of the clock."),
    idle_timeout: str | None = _timing("DURATION", "Let windows close when an input is quiet this long."),
    delimiter: str | None = _cells("CHARACTER", "Between CSV cells; tab for a tab. Default: the file's."),
    decimal: str | None = _cells(".|,", "The decimal mark in CSV. Default: the file's."),
    encoding: str = _cells("NAME", "The encoding of CSV, such as cp1252. Default: utf-8.", default="utf-8"),
    null: list[str] | None = _cells(
        "WORD", "Means a missing value in CSV. Repeat for several. Default: empty, NA, null and the like."
    ),
    number: list[str] | None = _cells("COLUMN", "Read this column's text as numbers. Repeat for several."),
    absent: AbsentChoice | None = _cells(
        None, "For JSON that lacks a key or value field. Default: none, but with --skip-bad-rows reject."
    ),
    format: OutputFormat | None = _output(None, "Default: table on a terminal, jsonl in a pipe."),
    output: Path | None = _output(
        "PATH", "Write a .csv, .jsonl, .parquet or .sqlite file.", "--output", "-o"
    ),
    table: str | None = _output("NAME", "The table of a .sqlite output. Default: results."),
    if_exists: IfExistsChoice | None = _output(
        None, "For earlier output. Default: replace, but with --checkpoint or --follow move it aside."
    ),
    no_escape_formulas: bool = _output(
        None,
        "Write CSV text such as =A1 with no apostrophe before it.",
        "--no-escape-formulas",
        default=False,
    ),
    skip_bad_rows: Path | None = _output("PATH", "Write bad rows to this file and go on."),
    late_rows: Path | None = _output("PATH", "Write late rows to this file."),
    quiet: bool = _output(None, "No progress and no closing account.", "--quiet", "-q", default=False),
    explain: bool = _output(None, "Say on standard error how each part runs.", "--explain", default=False),
    workers: int = _running("N", "Combine in this many processes. Default: 1, on every core.", default=1),
    memory_limit: str | None = _running("SIZE", "Spill state to disk past this size, such as 500MB."),
    spill_dir: Path | None = _running("DIR", "Where to spill. Default: the temporary directory."),
    checkpoint: Path | None = _running("DIR", "Save progress here, and resume from it."),
    checkpoint_every: str | None = _running("DURATION", "How often to save. Default: 10s."),
    metrics_port: int | None = _running("PORT", "Serve Prometheus metrics on this port; 0 for a free one."),
    metrics_host: str = _running(
        "ADDRESS", "Serve them on this address. Default: 127.0.0.1.", default="127.0.0.1"
    ),
) -> None:
    """Aggregate the rows of files by key, and by window if asked."""
    with reporting(), ExitStack() as cleanup:
        if incremental and checkpoint is None:
            raise OptionError("--incremental needs --checkpoint DIR, in which it remembers what was read")
        flags = InputFlags(
            format=input_format and input_format.value,
            pattern=pattern,
            follow=follow,
            watch=watch,
            incremental=incremental,
            time_format=time_format,
            numbers=number or [],
            absent=absent and absent.value,
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
            nulls=null,
            columns=columns,
        )
        source, windowing = MixedFiles(files, flags), window_of(window, every, session, tz)
        aggregates, derived = list(map(AggFlag.of, agg or ["count"])), DerivedColumns(derive or [])
        if windowing and time is None and not source.is_live:
            raise OptionError("a window over files needs --time COLUMN, to say when each row happened")
        if time_format is not None and time is None and not any(flag.compares for flag in aggregates):
            raise OptionError("--time-format describes the column of --time; add that, or leave it out")
        if session and (sort or limit) and (source.is_live or incremental):
            raise OptionError("--sort and --limit rank all sessions together, so they need input that ends")
        output, screen = None if output == Path("-") else output, Screen()
        source.refuse_to_overwrite(filter(None, [output, skip_bad_rows, late_rows]))
        source.refuse_to_read(filter(None, [output, skip_bad_rows, late_rows, checkpoint, spill_dir]))
        escape_formulas = not no_escape_formulas
        if output:
            sink = outputs.file_sink(output, format, table, if_exists and if_exists.value, escape_formulas)
        elif table or if_exists:
            flag = "--table" if table else "--if-exists"
            raise OptionError(f"{flag} describes --output; add that, or leave it out")
        else:
            sink = outputs.printer(format, screen, escape_formulas)
        keeps_rows = checkpoint is not None or not source.finite or if_exists in ("append", "error")
        rejected, late = (path and RowFile(path, keeps_rows) for path in (skip_bad_rows, late_rows))
        row_files = [cleanup.enter_context(closing(file)) for file in (rejected, late) if file]
        options = Options(
            where=derived.condition(where or []),
            timestamp=None if time is None else derived.field(time),
            timestamp_unit=cast(Any, time_unit),
            window=windowing,
            max_delay=optional_duration(max_delay),
            max_future=optional_duration(max_future),
            idle_timeout=optional_duration(idle_timeout),
            workers=workers,
            executor="inline" if workers == 1 else "process" if os.name == "posix" else "thread",
            memory_limit=int(memory_limit) if memory_limit and memory_limit.isdecimal() else memory_limit,
            spill_dir=spill_dir,
            on_error=rejected.add if rejected else None,
            on_late=late.add if late else None,
            checkpoint=checkpoint,
            checkpoint_every=optional_duration(checkpoint_every),
        )
        keys = {name: derived.field(name) for name in key or ()}
        job = CommandJob(
            source, keys, combiner_of(aggregates, derived.field, exact), options, sink, incremental
        )
        job.rank(sort or [], limit)
        if metrics_port is not None:
            _serve_metrics(job.run, metrics_host, metrics_port, cleanup)
        explained = job.run.explain().splitlines() if explain else []
        for line in explained:
            say(line)
        stopped_by = run_sync(job.run_to_end(screen, shows_progress=not quiet))
        for line in job.run.explain().splitlines()[len(explained) :] if explain else ():
            say(line)
        for file in row_files:
            file.begin()
        if not quiet:
            say(summary(replace(job.run.stats, results_out=job.results_out)))
        # A signal is how endless input is meant to end. Other input was left unfinished.
        is_unfinished = incremental or source.finite
        if stopped_by and checkpoint:
            say(f"Suspended in {checkpoint}; the same command goes on from here.")
        elif stopped_by and is_unfinished:
            say("Interrupted: these results cover only the records that were read.")
        if stopped_by and is_unfinished:
            raise typer.Exit(128 + stopped_by)


def _serve_metrics(job: Run[Any, Any], host: str, port: int, cleanup: ExitStack) -> None:
    client = require("prometheus_client", "prometheus", "--metrics-port")
    registry = client.CollectorRegistry()
    registry.register(connectors.prometheus_collector(job))
    try:
        server, _ = client.start_http_server(port, host, registry)
    except (OSError, OverflowError) as error:
        raise ConnectorError(f"cannot serve metrics on {host} port {port}: {error}") from error
    say(f"Metrics are at http://{host}:{server.server_port}/metrics")
    cleanup.callback(server.server_close)
    cleanup.callback(server.shutdown)

"""`streamcombine run`: aggregate files."""

# ruff: noqa: B008 - typer takes the description of each flag from its default value.

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, cast

import typer

from streamcombine import connectors
from streamcombine.api import stream
from streamcombine.cli import outputs
from streamcombine.cli.aggregates import NAMES, combiner_of, compares
from streamcombine.cli.inputs import MixedFiles
from streamcombine.cli.messages import reporting, say, summary
from streamcombine.cli.monitor import run_to_end
from streamcombine.cli.screen import Screen
from streamcombine.cli.set_aside import RowFile
from streamcombine.cli.timing import optional_duration, window_of
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.runtime.loops import run_sync
from streamcombine.runtime.run import Run

EXAMPLES = """\b
Examples:
  streamcombine run flights.csv --key carrier --agg count --agg mean:dep_delay --agg p99:dep_delay
  streamcombine run flights.csv --key carrier --time time_hour --window 1d --output daily.csv
  streamcombine run access.jsonl --key route --time at --window 1m --max-delay 5s --follow
"""

InputFormat = StrEnum("InputFormat", ["csv", "jsonl", "parquet"])
OutputFormat = StrEnum("OutputFormat", ["table", "jsonl", "csv"])
IfExistsChoice = StrEnum("IfExistsChoice", ["replace", "append", "error"])


def _flag(metavar: str | None, help: str, *names: str, default: object = None) -> Any:
    return typer.Option(default, *names, metavar=metavar, help=help, show_default=False)


_switch = partial(_flag, None, default=False)


def run(
    files: list[str] = typer.Argument(
        metavar="FILE", help="CSV, JSON Lines or Parquet; a glob; - for standard input."
    ),
    key: list[str] | None = _flag("COLUMN", "Group by this column. Repeat for several.", "--key", "-k"),
    agg: list[str] | None = _flag(
        "NAME:COLUMN", f"One of {NAMES}. Repeat for several. Default: count.", "--agg", "-a"
    ),
    time: str | None = _flag("COLUMN", "The column that holds each record's time."),
    time_format: str | None = _flag("FORMAT", "A strptime format, epoch or spreadsheet. Default: ISO 8601."),
    time_unit: str = _flag("s|ms|us|ns", "The unit of times that are numbers. Default: s.", default="s"),
    window: str | None = _flag("DURATION", "Windows of this size: 30s, 5m, 1h, 1d, 1w, 1mo."),
    every: str | None = _flag("DURATION", "Slide the windows by this much."),
    session: str | None = _flag("DURATION", "Sessions that end after a gap this long."),
    tz: str | None = _flag("ZONE", "Windows follow this zone's clock, such as America/New_York."),
    max_delay: str | None = _flag("DURATION", "How long to wait for stragglers. Files need none."),
    max_future: str | None = _flag("DURATION", "Reject times that are further ahead of the clock."),
    idle_timeout: str | None = _flag("DURATION", "Let windows close when an input is quiet this long."),
    follow: bool = _switch("Go on reading JSON Lines as the files grow.", "--follow", "-f"),
    input_format: InputFormat | None = _flag(None, "Default: by each file's name, or else its first line."),
    delimiter: str | None = _flag("CHARACTER", "Between CSV cells; tab for a tab. Default: the file's."),
    decimal: str | None = _flag(".|,", "The decimal mark in CSV. Default: the file's."),
    encoding: str = _flag("NAME", "The encoding of CSV, such as cp1252. Default: utf-8.", default="utf-8"),
    null: list[str] | None = _flag(
        "WORD", "Means a missing value in CSV. Repeat for several. Default: empty, NA, null and the like."
    ),
    number: list[str] | None = _flag("COLUMN", "Read this column's text as numbers. Repeat for several."),
    skip_bad_rows: Path | None = _flag("PATH", "Write bad rows to this file and go on."),
    late_rows: Path | None = _flag("PATH", "Write late rows to this file."),
    format: OutputFormat | None = _flag(None, "Default: table on a terminal, jsonl in a pipe."),
    output: Path | None = _flag("PATH", "Write a .csv, .jsonl, .parquet or .sqlite file.", "--output", "-o"),
    table: str | None = _flag("NAME", "The table of a .sqlite output. Default: results."),
    if_exists: IfExistsChoice | None = _flag(
        None, "For earlier output. Default: replace, but with --checkpoint or --follow move it aside."
    ),
    no_escape_formulas: bool = _switch(
        "Write CSV text such as =A1 with no apostrophe before it.", "--no-escape-formulas"
    ),
    quiet: bool = _switch("No progress and no closing account.", "--quiet", "-q"),
    workers: int = _flag("N", "Combine in this many processes. Default: 1.", default=1),
    memory_limit: str | None = _flag("SIZE", "Spill state to disk past this size, such as 500MB."),
    spill_dir: Path | None = _flag("DIR", "Where to spill. Default: the temporary directory."),
    checkpoint: Path | None = _flag("DIR", "Save progress here, and resume from it."),
    checkpoint_every: str | None = _flag("DURATION", "How often to save. Default: 10s."),
    metrics_port: int | None = _flag("PORT", "Serve Prometheus metrics on this port; 0 for a free one."),
    metrics_host: str = _flag(
        "ADDRESS", "Serve them on this address. Default: 127.0.0.1.", default="127.0.0.1"
    ),
) -> None:
    """Aggregate the rows of files by key, and by window if asked."""
    with reporting(), ExitStack() as cleanup:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        as_text: dict[str, Any] = {"time_format": time_format, "numbers": number or ()}
        as_csv: dict[str, Any] = {"delimiter": delimiter, "decimal": decimal, "encoding": encoding}
        readers: dict[str, Callable[[], Any]] = {
            "csv": partial(connectors.read_csv, files, nulls=null, **as_csv, **as_text),
            "jsonl": partial(connectors.read_jsonl, files, follow=follow, **as_text),
            "parquet": partial(connectors.read_parquet, files),
        }
        source = MixedFiles(files, readers, input_format, follow)
        windowing = window_of(window, every, session, tz)
        if windowing and time is None and not source.is_live:
            raise OptionError("a window over files needs --time COLUMN, to say when each row happened")
        if time_format is not None and time is None and not any(map(compares, agg or ())):
            raise OptionError("--time-format describes the column of --time; add that, or leave it out")
        combiner, keys, screen = combiner_of(agg or ["count"]), tuple(dict.fromkeys(key or ())), Screen()
        output = None if output == Path("-") else output
        source.refuse_to_overwrite(filter(None, [output, skip_bad_rows, late_rows]))
        escape_formulas = not no_escape_formulas
        if output:
            sink = outputs.file_sink(output, format, table, if_exists and if_exists.value, escape_formulas)
        elif table or if_exists:
            flag = "--table" if table else "--if-exists"
            raise OptionError(f"{flag} describes --output; add that, or leave it out")
        else:
            sink = outputs.printer(format, screen, len(keys), windowing is not None, escape_formulas)
        keeps_rows = checkpoint is not None or follow or if_exists in ("append", "error")
        rejected, late = (path and RowFile(path, keeps_rows) for path in (skip_bad_rows, late_rows))
        row_files = [cleanup.enter_context(closing(file)) for file in (rejected, late) if file]
        job = stream(
            source,
            combiner,
            key=keys[0] if len(keys) == 1 else keys,
            timestamp=time,
            timestamp_unit=cast(Any, time_unit),
            window=windowing,
            max_delay=optional_duration(max_delay),
            max_future=optional_duration(max_future),
            idle_timeout=optional_duration(idle_timeout),
            workers=workers,
            executor="inline" if workers == 1 else "process" if os.name == "posix" else "thread",
            memory_limit=int(memory_limit) if memory_limit and memory_limit.isdecimal() else memory_limit,
            spill_dir=spill_dir,
            sink=sink,
            on_error=rejected.add if rejected else None,
            on_late=late.add if late else None,
            checkpoint=checkpoint,
            checkpoint_every=optional_duration(checkpoint_every),
        )
        if metrics_port is not None:
            _serve_metrics(job, metrics_host, metrics_port, cleanup)
        live_table = sink if source.is_live and isinstance(sink, outputs.TablePrinter) else None
        stopped_by = run_sync(run_to_end(job, screen, None if quiet else source.progress, live_table))
        for file in row_files:
            file.begin()
        if not quiet:
            say(summary(job.stats))
        if stopped_by and checkpoint:
            say(f"Suspended in {checkpoint}; the same command goes on from here.")
        elif stopped_by and not follow:
            say("Interrupted: these results cover only the records that were read.")
        # A signal is how a followed log is meant to end. Other input was left unfinished.
        if stopped_by and not follow:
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

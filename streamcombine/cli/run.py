"""`streamcombine run`: aggregate files."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import typer

from streamcombine import connectors
from streamcombine.api import stream
from streamcombine.cli import flags, outputs
from streamcombine.cli.aggregates import combiner_of, compares
from streamcombine.cli.attend import Attendant, interruptions
from streamcombine.cli.inputs import Inputs
from streamcombine.cli.messages import account, reporting, say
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


def run(
    files: flags.Files,
    key: flags.Key = None,
    agg: flags.Agg = None,
    time: flags.Time = None,
    time_format: flags.TimeFormat = None,
    time_unit: flags.TimeUnit = "s",
    window: flags.Window = None,
    every: flags.Every = None,
    session: flags.Session = None,
    tz: flags.Zone = None,
    max_delay: flags.MaxDelay = None,
    max_future: flags.MaxFuture = None,
    idle_timeout: flags.IdleTimeout = None,
    follow: flags.Follow = False,
    input_format: flags.ReadAs = None,
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = "utf-8",
    null: flags.Null = None,
    number: flags.Number = None,
    skip_bad_rows: flags.SkipBadRows = None,
    late_rows: flags.LateRows = None,
    format: flags.WriteAs = None,
    output: flags.Output = None,
    table: flags.TableName = None,
    if_exists: flags.IfExists = None,
    no_escape_formulas: flags.NoEscapeFormulas = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = 1,
    memory_limit: flags.MemoryLimit = None,
    spill_dir: flags.SpillDir = None,
    checkpoint: flags.Checkpoint = None,
    checkpoint_every: flags.CheckpointEvery = None,
    metrics_port: flags.MetricsPort = None,
    metrics_host: flags.MetricsHost = "127.0.0.1",
) -> None:
    """Aggregate the rows of files by key, and by window if asked."""
    with reporting(), ExitStack() as cleanup:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        as_text: dict[str, Any] = {"time_format": time_format, "numbers": number or ()}
        as_csv: dict[str, Any] = {
            "delimiter": delimiter,
            "decimal": decimal,
            "encoding": encoding,
            "nulls": null,
        }
        readers: dict[str, Callable[[], Any]] = {
            "csv": partial(connectors.read_csv, files, **as_csv, **as_text),
            "jsonl": partial(connectors.read_jsonl, files, follow=follow, **as_text),
            "parquet": partial(connectors.read_parquet, files),
        }
        source = Inputs(files, readers, input_format, follow)
        windowing = window_of(window, every, session, tz)
        if windowing and time is None and not source.is_live:
            raise OptionError("a window over files needs --time COLUMN, to say when each row happened")
        if time_format is not None and time is None and not any(map(compares, agg or ())):
            raise OptionError("--time-format describes the column of --time; add that, or leave it out")
        combiner, keys, screen = combiner_of(agg or ["count"]), tuple(dict.fromkeys(key or ())), Screen()
        output = None if output == Path("-") else output
        source.refuse_to_overwrite(filter(None, [output, skip_bad_rows, late_rows]))
        if output:
            sink = outputs.file_sink(
                output, format, table, if_exists and if_exists.value, not no_escape_formulas
            )
        elif table or if_exists:
            raise OptionError(
                f"{'--table' if table else '--if-exists'} describes --output; add that, or leave it out"
            )
        else:
            sink = outputs.printer(format, screen, len(keys), windowing is not None, not no_escape_formulas)
        keeps_rows = checkpoint is not None or follow or if_exists in ("append", "error")
        rejected, late = (path and RowFile(path, keeps_rows) for path in (skip_bad_rows, late_rows))
        row_files = [file for file in (rejected, late) if file]
        for file in row_files:
            cleanup.callback(file.close)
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
            cleanup.enter_context(_serving_metrics(job, metrics_host, metrics_port))
        live_table = sink if source.is_live and isinstance(sink, outputs.TablePrinter) else None
        attendant = Attendant(job, screen, None if quiet else source._progress, live_table)
        stopped_by = run_sync(_see_through(job, attendant))
        for file in row_files:
            file.begin()
        if not quiet:
            say(account(job.stats))
        if stopped_by and checkpoint:
            say(f"Suspended in {checkpoint}; the same command goes on from here.")
        elif stopped_by and not follow:
            say("Interrupted: these results cover only the records that were read.")
        # A signal is how a followed log is meant to end. Other input was left unfinished.
        if stopped_by and not follow:
            raise typer.Exit(128 + stopped_by)


async def _see_through(job: Run[Any, Any], attendant: Attendant) -> int | None:
    """Gives the signal that stopped the run, if one did. Leaving the block drains or suspends."""
    with interruptions() as interruption:
        async with job:
            return None if await attendant.until_end_or(interruption) else interruption.result()


@contextmanager
def _serving_metrics(job: Run[Any, Any], host: str, port: int) -> Iterator[None]:
    client = require("prometheus_client", "prometheus", "--metrics-port")
    registry = client.CollectorRegistry()
    registry.register(connectors.prometheus_collector(job))
    try:
        server, _ = client.start_http_server(port, host, registry)
    except (OSError, OverflowError) as error:
        raise ConnectorError(f"cannot serve metrics on {host} port {port}: {error}") from error
    say(f"Metrics are at http://{host}:{server.server_port}/metrics")
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()

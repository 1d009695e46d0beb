"""`streamcombine run`: aggregate files or brokers."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import click

from streamcombine import connectors
from streamcombine.cli import outputs
from streamcombine.cli.aggregates import AggFlag, combiner_of
from streamcombine.cli.derived import DerivedColumns
from streamcombine.cli.flags import GROUPS, Flags, GroupedCommand
from streamcombine.cli.inputs import MixedFiles
from streamcombine.cli.job import CommandJob
from streamcombine.cli.messages import reporting, say, summary
from streamcombine.cli.screen import Screen
from streamcombine.cli.servers import KAFKA, POSTGRES, REDIS, Brokers, check_scheme
from streamcombine.cli.set_aside import RowFile
from streamcombine.cli.timing import optional_duration, window_of
from streamcombine.connectors.files.locations import is_url
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Sink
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
  streamcombine run kafka://broker:9092/orders -f -k shop --checkpoint state -o postgresql://db/shop --upsert
"""


@click.command(cls=GroupedCommand, params=list(chain(*GROUPS.values())), epilog=EXAMPLES)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def run(**given: Any) -> None:
    """Aggregate the rows of files by key, and by window if asked.

    A FILE is a path, a glob, a directory or a URL, of CSV, JSON, Parquet or a log; or - for standard input.
    It may also be kafka://HOST:PORT/TOPIC or redis://HOST:PORT/DB?stream=NAME.
    """
    flags, screen = Flags(**given), Screen()
    with reporting(), ExitStack() as cleanup:
        if flags.incremental and flags.checkpoint is None:
            raise OptionError("--incremental needs --checkpoint DIR, in which it remembers what was read")
        source, derived = _input(flags), DerivedColumns(flags.derive)
        aggregates, options = list(map(AggFlag.of, flags.agg or ["count"])), _options(flags, source, derived)
        if (
            flags.time_format is not None
            and flags.time is None
            and not any(each.compares for each in aggregates)
        ):
            raise OptionError("--time-format describes the column of --time; add that, or leave it out")
        combiner, sink = combiner_of(aggregates, derived.field, flags.exact), _sink(flags, source, screen)
        keeps_rows = (
            flags.checkpoint is not None or not source.finite or flags.if_exists in ("append", "error")
        )
        rejected, late = (
            path and RowFile(path, keeps_rows) for path in (flags.skip_bad_rows, flags.late_rows)
        )
        row_files = [cleanup.enter_context(closing(file)) for file in (rejected, late) if file]
        options |= Options(on_error=rejected.add if rejected else None, on_late=late.add if late else None)
        keys = {name: derived.field(name) for name in flags.key}
        job = CommandJob(source, keys, combiner, options, sink, flags.incremental)
        job.rank(flags.sort, flags.limit)
        if flags.metrics_port is not None:
            _serve_metrics(job.run, flags.metrics_host, flags.metrics_port, cleanup)
        explained = job.run.explain().splitlines() if flags.explain else []
        for line in explained:
            say(line)
        stopped_by = run_sync(job.run_to_end(screen, shows_progress=not flags.quiet))
        for line in job.run.explain().splitlines()[len(explained) :] if flags.explain else ():
            say(line)
        for file in row_files:
            file.begin()
        if not flags.quiet:
            say(summary(replace(job.run.stats, results_out=job.results_out)))
        # A signal is how endless input is meant to end. Other input was left unfinished.
        is_unfinished = flags.incremental or source.finite
        if stopped_by and flags.checkpoint:
            say(f"Suspended in {flags.checkpoint}; the same command goes on from here.")
        elif stopped_by and is_unfinished:
            say("Interrupted: these results cover only the records that were read.")
        if stopped_by and is_unfinished:
            raise SystemExit(128 + stopped_by)


def _input(flags: Flags) -> MixedFiles | Brokers:
    for address in (*flags.files, flags.output or ""):
        check_scheme(address)
    if any(name.startswith(KAFKA + REDIS) for name in flags.files):
        return Brokers(flags)
    if any(name.startswith(POSTGRES) for name in flags.files):
        raise OptionError("PostgreSQL can be written, with --output, but not read")
    if flags.start or flags.group is not None:
        raise OptionError(f"--{'start' if flags.start else 'group'} is for a broker; leave it out")
    return MixedFiles(flags)


def _options(flags: Flags, source: MixedFiles | Brokers, derived: DerivedColumns) -> Options:
    window, memory_limit = window_of(flags.window, flags.every, flags.session, flags.tz), flags.memory_limit
    if window and flags.time is None and not source.is_live:
        stored = "files" if isinstance(source, MixedFiles) else "stored messages"
        raise OptionError(f"a window over {stored} needs --time COLUMN, to say when each row happened")
    if flags.session and (flags.sort or flags.limit) and (source.is_live or flags.incremental):
        raise OptionError("--sort and --limit rank all sessions together, so they need input that ends")
    if flags.emit_every is not None and not flags.upsert:
        raise OptionError("--emit-every says how often --upsert updates its table; add that, or leave it out")
    if flags.upsert and (flags.sort or flags.limit is not None):
        raise OptionError("--upsert keeps a row for every key, so leave --sort and --limit to your query")
    shows_open_state = flags.upsert and (source.is_live or (flags.incremental and window is not None))
    return Options(
        emit_every=optional_duration(flags.emit_every or ("1s" if shows_open_state else None)),
        where=derived.condition(flags.where),
        timestamp=None if flags.time is None else derived.field(flags.time),
        timestamp_unit=cast(Any, flags.time_unit),
        window=window,
        max_delay=optional_duration(flags.max_delay),
        max_future=optional_duration(flags.max_future),
        idle_timeout=optional_duration(flags.idle_timeout),
        workers=flags.workers,
        executor="inline" if flags.workers == 1 else "process" if os.name == "posix" else "thread",
        memory_limit=int(memory_limit) if memory_limit and memory_limit.isdecimal() else memory_limit,
        spill_dir=flags.spill_dir,
        checkpoint=flags.checkpoint,
        upgrade=flags.upgrade,
        checkpoint_every=optional_duration(flags.checkpoint_every),
    )


def _sink(flags: Flags, source: MixedFiles | Brokers, screen: Screen) -> Sink:
    output = None if flags.output == "-" else flags.output
    if isinstance(source, MixedFiles):
        path = None if output is None or is_url(output) else Path(output)
        written = list(filter(None, [path, flags.skip_bad_rows, flags.late_rows]))
        source.refuse_to_overwrite(written)
        source.refuse_to_read([*written, *filter(None, [flags.checkpoint, flags.spill_dir])])
    return outputs.sink_of(output, flags, screen)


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

"""Where the command's results go: standard output, or a file."""

import shutil
import sys
from pathlib import Path
from typing import Any, cast

from streamcombine import connectors
from streamcombine.cli.flags import Flags
from streamcombine.cli.messages import printable
from streamcombine.cli.ranking import Ranking, TableRow, rows_of
from streamcombine.cli.screen import Screen
from streamcombine.cli.servers import KAFKA, POSTGRES, server_sink
from streamcombine.cli.table import TextTable
from streamcombine.connectors.files.locations import is_url
from streamcombine.connectors.sinks.blocking import BlockingSink
from streamcombine.connectors.sinks.lines import csv_header, csv_lines, json_lines, utf8
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Results, Sink

_FILE_SINKS: dict[str, Any] = {
    **dict.fromkeys([".csv", ".csv.gz"], connectors.csv_sink),
    **dict.fromkeys([".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz"], connectors.jsonl_sink),
    ".parquet": connectors.parquet_sink,
    **dict.fromkeys([".db", ".sqlite", ".sqlite3"], connectors.sqlite_sink),
}


class _Printer(BlockingSink):
    """What was printed cannot be taken back, so its position means nothing."""

    def __init__(self, screen: Screen) -> None:
        super().__init__("standard output")
        self._screen = screen

    def _print(self, data: bytes) -> None:
        with self._screen.printing():
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def commit_output(self) -> Any:
        return "printed"


class _LinePrinter(_Printer):
    def __init__(self, screen: Screen, is_csv: bool, escape_formulas: bool) -> None:
        super().__init__(screen)
        self._is_csv, self._escape_formulas = is_csv, escape_formulas
        self._header = b""  # held back, so that a run that fails at its start prints nothing

    def open_output(self, columns: list[str], position: Any) -> None:
        self._header = csv_header(columns, self._escape_formulas) if self._is_csv else b""

    def write_output(self, results: Results) -> None:
        columns = results.columns()
        self._print_lines(csv_lines(columns, self._escape_formulas) if self._is_csv else json_lines(columns))

    def _print_lines(self, data: bytes) -> None:
        data, self._header = self._header + data, b""
        if self._is_csv and sys.stdout.isatty():
            data = utf8("\n".join(map(printable, data.decode().split("\n"))))
        self._print(data)

    def commit_output(self) -> Any:
        self._print_lines(b"")
        return super().commit_output()


class TablePrinter(_Printer):
    """Gathers rows until `flush` or a commit, and prints them in the order of its `ranking`."""

    ranking: Ranking

    def open_output(self, columns: list[str], position: Any) -> None:
        self._table = TextTable(columns)
        self._rows: list[TableRow] = []
        self._header: str | None = None

    def write_output(self, results: Results) -> None:
        self._rows += rows_of(results)

    async def flush(self) -> None:
        await self.call(self.commit_output)

    def _lines(self, rows: list[TableRow]) -> list[str]:
        return self._table.lines(rows, shutil.get_terminal_size().columns if sys.stdout.isatty() else None)

    def commit_output(self) -> Any:
        rows, self._rows = self._rows, []
        if rows:
            header, *lines = self._lines(self.ranking.ranked(rows))
            if header != self._header:
                lines.insert(0, header)
            self._header = header
            self._print(utf8("\n".join(lines) + "\n"))
        return super().commit_output()

    def preview(self, rows: list[TableRow], height: int) -> list[str]:
        """Lines that show open state. The latest windows matter most, and in each the first rows."""
        windows, shown = list(self.ranking.by_window(self.ranking.ranked(rows))), list[TableRow]()
        hidden = sum(map(len, windows)) - height
        while windows and len(shown) < height:
            shown[:0] = windows.pop()[: height - len(shown)]
        return (self._lines(shown) if shown else []) + ([f"and {hidden:,} more"] if hidden > 0 else [])


def sink_of(output: str | None, flags: Flags, screen: Screen) -> Sink:
    """`output` is None for standard output."""
    if output is None:
        if flag := flags.first_given("table", "if_exists", "upsert", "partition_by"):
            raise OptionError(f"{flag} describes --output; add that, or leave it out")
        if flags.format == "table" or (flags.format is None and sys.stdout.isatty()):
            return TablePrinter(screen)
        return _LinePrinter(screen, flags.format == "csv", not flags.no_escape_formulas)
    if output.startswith(KAFKA + POSTGRES):
        return server_sink(output, flags)
    if flags.partition_by is not None:
        if flags.format or flags.table or flags.upsert:
            raise OptionError("--partition-by writes Parquet, so leave out --format, --table and --upsert")
        if_exists = cast(Any, flags.if_exists)
        return connectors.parquet_sink(output, partition_by=flags.partition_by, if_exists=if_exists)
    if is_url(output) or "password=" in output:  # neither is shown, as it may hold a password
        raise OptionError(
            "--output takes a path, postgresql://... or kafka://...; other URLs need --partition-by"
        )
    return _file_sink(Path(output), flags)


def _file_sink(path: Path, flags: Flags) -> Sink:
    format = flags.format
    by_name = next((sink for end, sink in _FILE_SINKS.items() if path.name.lower().endswith(end)), None)
    if format == "table":
        raise OptionError("--format table is for standard output; leave it out, or redirect with >")
    sink = _FILE_SINKS[f".{format}"] if format else by_name
    if sink is None:
        raise OptionError(
            f"cannot tell a format from the name {path}; add --format, or end it in {', '.join(_FILE_SINKS)}"
        )
    if by_name not in (None, sink):
        raise OptionError(f"--format {format} does not go with the name {path}; leave --format out")
    options: dict[str, Any] = {"if_exists": flags.if_exists}
    if sink is connectors.csv_sink:
        options["escape_formulas"] = not flags.no_escape_formulas
    if sink is connectors.sqlite_sink:
        options |= {"table": "results" if flags.table is None else flags.table, "upsert": flags.upsert}
    elif flags.table is not None or flags.upsert:
        what = "--upsert updates" if flags.upsert else "--table names"
        raise OptionError(f"{what} a table of a database, and {path} is none; leave it out")
    return cast(Sink, sink(path, **options))

"""The PostgreSQL sink: its connection, and how results are gathered into transactions."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter
from time import monotonic
from typing import Any
from zlib import crc32

from streamcombine.connectors.databases.live_table import LiveTable
from streamcombine.connectors.databases.logged_table import LoggedTable, checked_table
from streamcombine.connectors.databases.postgres_dialect import NAME_BYTES, PostgresDialect
from streamcombine.connectors.options import check_bool, checked_config, without_secrets
from streamcombine.connectors.sinks.storing import IfExists, StoringSink, report_move
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Results, Sink

log = logging.getLogger("streamcombine.postgres")

_OUTAGE_SECONDS = 300.0
_FIRST_NAP, _LONGEST_NAP = 0.05, 2.0
_GATHERED_ROWS = 32_768
_CONNECTION_DEFAULTS = {
    "connect_timeout": 10,
    "fallback_application_name": "streamcombine",
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
}
# A conflict, a deadlock, a lock that was not had in time, and a primary that has become a standby.
_PASSING_STATES = {"40001", "40P01", "55P03", "25006"}
_NO_RIGHT = "42501"
_LOCK_SPACE = crc32(b"streamcombine") >> 1
# The lock makes a new connection wait for the last transaction of a lost one. The idle timeout ends that.
# Settings are local, so that they hold behind a pooler too.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{wait}s';
    SET LOCAL idle_in_transaction_session_timeout = '120s';
    SET LOCAL extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock({space}, {table})
"""
_OPENING_WAIT, _WRITING_WAIT = 30, 3  # for a lock, in seconds


def postgres_sink(
    url: str,
    table: str = "results",
    *,
    upsert: bool = False,
    if_exists: IfExists | None = None,
    config: Mapping[str, Any] | None = None,
) -> Sink:
    """Copies each final result into a table, exactly once. It never deletes a row that it did not write.

    Args:
        url: The database, as in `"postgresql://user@host:5432/name"`. What it leaves out, such as the
            password, libpq takes from `PGPASSWORD`, `~/.pgpass` and the like.
        table: The table, which is created if need be. It is one name, whatever it holds.
        upsert: Keeps one row for each key and window, which provisional results update too. A further
            column, `final`, says whether it will change no more.
        if_exists: What a run that starts afresh does with earlier output: "replace", "append" or "error".
            Left out, it is replaced, but a run with a checkpoint or a live source moves it aside.
        config: libpq's own settings, such as `password` or `sslrootcert`.

    Returns:
        A sink, to pass as `sink=`. It connects when the run starts.

    Example:
        >>> postgres_sink("postgresql://ann:secret@db.example.com/shop", "sales")
        <sink to table 'sales' of PostgreSQL at db.example.com/shop>
    """
    check_bool("upsert", upsert)
    _check_length(checked_table(table))
    return _PostgresSink(_settings_of(url, checked_config(config, {})), table, upsert, if_exists)


def _library() -> Any:
    return require("psycopg", "postgres", "postgres_sink")


def _check_length(name: str) -> None:
    if len(name.encode()) > NAME_BYTES:
        raise OptionError(
            f"a name in PostgreSQL takes at most {NAME_BYTES} bytes, and {name!r:.200} is longer"
        )


def _settings_of(url: str, config: dict[str, Any]) -> dict[str, Any]:
    """No error quotes the URL: a password with a bare / or @ is cut there, and taken for other parts."""
    psycopg = _library()
    try:
        settings = psycopg.conninfo.conninfo_to_dict(url) if isinstance(url, str) and url else None
    except (psycopg.Error, ValueError):
        settings = None
    if (
        settings is None
        or "@" in settings.get("host", "")[1:] + settings.get("dbname", "")
        or settings.get("port", "").strip("0123456789,")
    ):
        raise OptionError(
            'url must name the database, as in "postgresql://user@host:5432/name", with only libpq\'s '
            "settings after a ?; in a password, write @ as %40, / as %2F and % as %25"
        )
    return {**_CONNECTION_DEFAULTS, **settings, **config, "client_encoding": "UTF8"}


class _PostgresSink(StoringSink):
    def __init__(
        self, settings: dict[str, Any], table: str, upsert: bool, if_exists: IfExists | None
    ) -> None:
        server = ":".join(str(settings[part]) for part in ("host", "port") if part in settings)
        super().__init__(f"table {table!r} of PostgreSQL at {server}/{settings.get('dbname', '')}", if_exists)
        self._settings, self._table, self.writes_finals_only = settings, table, not upsert
        self._dialect, self._connection = PostgresDialect(self.name), None

    def _reason(self, error: Exception) -> str:
        return without_secrets(" ".join(str(error).split()), self._settings)

    @contextmanager
    def _transaction(self, lock_seconds: int) -> Iterator[None]:
        """After any error the connection is dropped, which rolls back."""
        psycopg = _library()
        try:
            self._connection = self._dialect.connection = self._connection or psycopg.connect(
                **self._settings, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
            )
            table = crc32(self._table.encode()) >> 1
            self._dialect.execute(_BEGIN.format(wait=lock_seconds, space=_LOCK_SPACE, table=table))
            yield
            self._dialect.execute("COMMIT")
        except BaseException:
            self.close_output()
            raise

    def open_output(self, columns: list[str], position: Any) -> None:
        for name in columns:
            _check_length(name)
        self._gathered, self._gathered_rows = list[Results](), 0
        kind = LoggedTable if self.writes_finals_only else LiveTable
        self._logged = kind(self, self._dialect, self._table, columns)
        try:
            with self._transaction(_OPENING_WAIT):
                moved_to = self._logged.open(position)
        except _library().Error as error:
            reason = self._reason(error)
            if error.sqlstate == _NO_RIGHT:
                reason += ". The sink also keeps a log table, which needs CREATE in the schema"
            raise ConnectorError(f"cannot write to {self.name}: {reason}") from None
        if moved_to:
            report_move(self.name, f"table {moved_to!r}")
        self.host.flushers.append(self.errand(self._flush))

    async def write(self, results: Results) -> None:
        """Finals that are ready together share a transaction, which costs a sync and several round trips."""
        if self.writes_finals_only and self.host.is_writing and self._gathered_rows < _GATHERED_ROWS:
            self._gather(results)
        else:
            await super().write(results)

    def _gather(self, results: Results) -> None:
        if results.final and len(results):
            self._gathered.append(results)
            self._gathered_rows += len(results)

    def write_output(self, results: Results) -> None:
        if self.writes_finals_only:
            self._gather(results)
            self._flush()
        else:
            self._store(results.columns(), results.final)

    def _flush(self) -> None:
        if batches := self._gathered.copy():
            parts = [results.columns() for results in batches]
            self._store({name: list(chain(*map(itemgetter(name), parts))) for name in parts[0]}, True)
            del self._gathered[: len(batches)]
            self._gathered_rows = 0

    def _store(self, columns: Mapping[str, list[Any]], is_final: bool) -> None:
        psycopg, nap, failed_at = _library(), _FIRST_NAP, None
        while True:
            try:
                with self._transaction(_WRITING_WAIT):
                    number = self._logged.write(columns, is_final, is_repeat=failed_at is not None)
                return self._logged.confirm(number)
            except psycopg.Error as error:
                reason, may_pass = self._reason(error), _may_pass(error)
            if may_pass and failed_at is None:
                log.warning("cannot write to %s for now, and trying again: %s", self.name, reason)
                failed_at = monotonic()
            if not may_pass or monotonic() - (failed_at or 0) > _OUTAGE_SECONDS or self.closing.wait(nap):
                raise ConnectorError(f"cannot write to {self.name}: {reason}")
            nap = min(2 * nap, _LONGEST_NAP)

    def commit_output(self) -> Any:
        self._flush()
        return self._logged.position

    def close_output(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def _may_pass(error: Any) -> bool:
    """A lost connection has no state, or one of the classes 08 and 57P, or 25P03 if the server ended it."""
    if error.sqlstate is None:
        return isinstance(error, _library().OperationalError)
    return error.sqlstate in _PASSING_STATES or bool(error.sqlstate.startswith(("08", "57P", "25P03")))

"""Redis Streams as a source, on redis-py."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any
from urllib.parse import urlsplit

from streamcombine.connectors.brokers import arguments
from streamcombine.connectors.brokers.records import NumberFields, decoded
from streamcombine.connectors.brokers.redis_cursor import Entry, StreamCounters, StreamCursor, log, read_range
from streamcombine.connectors.options import checked_config, without_secrets
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Batch, Needs, Source, Split
from streamcombine.plan.sources import TextFields
from streamcombine.runtime.threads import on_thread

_CLIENT_DEFAULTS = {"socket_timeout": 5, "socket_connect_timeout": 5}


def redis_source(
    streams: str | Iterable[str],
    *,
    url: str,
    start: arguments.Start = "earliest",
    follow: bool = True,
    decode: Callable[[str, dict[bytes, bytes]], Any] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Source:
    """Reads Redis Streams, on Redis 7 or later.

    Args:
        streams: A name or a list of names.
        url: The server, as in `"rediss://user:password@host:6379/0"`.
        start: `"earliest"` or `"latest"`: where to begin if no checkpoint has a position.
        follow: `False` stops at the end that each stream had when the run began.
        decode: A plain function from an entry's id and its fields, as bytes, to a record. By default,
            a record is a dict of the fields.
        config: Keyword arguments for `redis.Redis.from_url`.

    Returns:
        A source that connects when the run starts.

    Example:
        >>> redis_source("orders", url="redis://host:6379/0", follow=False).finite
        True
    """
    _library()
    arguments.check_reading(start, decode)
    if not _names_a_server(url):
        raise OptionError(
            'url must name the server, as in "redis://host:6379/0" or "unix:///path/to/socket"; '
            "in a password, write / as %2F, ? as %3F and # as %23"
        )
    settings = _CLIENT_DEFAULTS | checked_config(config, {"decode_responses": "pass decode="})
    return _RedisSource(arguments.checked_names("streams", streams), url, settings, start, not follow, decode)


def _library() -> Any:
    return require("redis", "redis", "redis_source")


def _names_a_server(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix":
            return bool(parts.path)
        # A password with a bare /, ? or # is cut there, and errors would show its start as the port.
        is_cut = "@" in parts.path + parts.query.partition("=")[0] + parts.fragment
        return parts.scheme in ("redis", "rediss") and bool(parts.hostname) and parts.port != 0 and not is_cut
    except (AttributeError, TypeError, ValueError):
        return False


def _is_transient(error: Exception) -> bool:
    errors = _library().exceptions
    if isinstance(error, errors.AuthenticationError | errors.AuthorizationError):
        return False
    runs_a_script = str(error).startswith("BUSY ")
    return runs_a_script or isinstance(error, errors.ConnectionError | errors.TimeoutError)


def _reason(error: Exception, client: Any) -> str:
    return without_secrets(str(error), client.connection_pool.connection_kwargs)


@dataclass(frozen=True)
class _RedisSource(TextFields):
    streams: tuple[str, ...]
    url: str = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    start: arguments.Start
    finite: bool
    decode: Callable[[str, dict[bytes, bytes]], Any] | None

    @property
    def is_all_text(self) -> bool:
        return self.decode is None

    async def splits(self, needs: Needs) -> Sequence[Split]:
        fields = NumberFields(needs, "Redis", WarnOnce(log))
        return await on_thread(lambda: [self._split(stream, fields) for stream in self.streams])

    def connect(self) -> Any:
        try:
            return _library().Redis.from_url(self.url, **self.settings)
        except (TypeError, ValueError) as error:
            raise OptionError(f"Redis's client refuses url= or config=: {error}") from None

    def counters(self, stream: str) -> StreamCounters:
        with self.connect() as client:
            try:
                return read_range(client, stream, "+", "+")[0]
            except (_library().RedisError, TypeError) as error:  # an unknown setting shows only now
                reason = _reason(error, client)
                raise ConnectorError(f"cannot read Redis stream {stream!r}: {reason}") from None

    def _split(self, stream: str, fields: NumberFields) -> Split:
        counters = self.counters(stream)
        if not counters.exists:
            if self.finite:
                raise ConnectorError(f"there is no Redis stream {stream!r}")
            log.warning("there is no Redis stream %r yet; waiting for it", stream)
        return _RedisSplit(f"redis:{stream}", self, stream, counters, fields)


@dataclass(frozen=True)
class _RedisSplit:
    name: str
    source: _RedisSource
    stream: str
    at_start: StreamCounters
    fields: NumberFields

    def read(self, position: Any) -> Iterator[Batch]:
        with self.source.connect() as client:
            cursor = StreamCursor(client, self.stream, self.at_start, self.source.finite)
            cursor.seek(position, self.source.start)
            if cursor.at is not None:
                yield Batch([], list(cursor.at))
            connected = True
            while not cursor.at_end:
                try:
                    entries = cursor.fetch()
                except _library().RedisError as error:
                    reason = _reason(error, client)
                    if not _is_transient(error):
                        raise ConnectorError(f"cannot read {self.name}: {reason}") from None
                    if connected:
                        log.warning("lost the connection to %s, and trying again: %s", self.name, reason)
                    connected, entries = False, []
                    time.sleep(arguments.WAIT_SECONDS)
                else:
                    connected = True
                records = decoded(entries, self._record, itemgetter(1))
                self.fields.warn_of_absent(records)
                locate = partial(self._locate, [entry[0] for entry in entries])
                yield Batch(records, cursor.at and list(cursor.at), locate)

    @staticmethod
    def ends_reached(splits: Sequence["_RedisSplit"]) -> list[Callable[[Any], bool]]:
        """For each, whether a position is at or past where its stream ends now."""
        return [split.source.counters(split.stream).is_passed_by for split in splits]

    def _locate(self, ids: list[bytes], index: int) -> str:
        return f"{self.name}, entry {ids[index].decode()}"

    def _record(self, entry: Entry) -> Any:
        entry_id, fields = entry
        if self.source.decode:
            return self.source.decode(entry_id.decode(), fields)
        record: dict[str, Any] = {name.decode(): value.decode() for name, value in fields.items()}
        self.fields.convert(record)
        return record

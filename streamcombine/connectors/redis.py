"""Redis Streams as a source, on redis-py.

Redis reads on past entries that were trimmed away without a word. So a position also counts the entries
behind it, and every read is checked against the stream's own counters in the same transaction.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from streamcombine.connectors.brokers import (
    WAIT_SECONDS,
    Start,
    check_reading,
    checked_config,
    checked_names,
    decoded,
)
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require
from streamcombine.model.protocols import Batch, Needs, Source, Split

_log = logging.getLogger("streamcombine.redis")

_Entry: TypeAlias = tuple[bytes, dict[bytes, bytes]]

_BATCH_ENTRIES = 1024
_NO_ID = "0-0"
_MISSING = frozenset(["", "NA", "N/A", "null"])
_CLIENT_DEFAULTS = {"socket_timeout": 5, "socket_connect_timeout": 5}


def redis_source(
    streams: str | Iterable[str],
    *,
    url: str,
    start: Start = "earliest",
    follow: bool = True,
    decode: Callable[[str, dict[bytes, bytes]], Any] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Source:
    """Reads Redis Streams. A record is an entry's fields as a dict, or `decode(entry_id, fields)`.

    `start` applies where no checkpoint has a position. `follow=False` stops at the end that each
    stream had when the run began. `config` holds keyword arguments for `redis.Redis.from_url`.
    """
    _library()
    check_reading(start, decode)
    if not _names_a_server(url):
        raise OptionError('url must name the server, as in "redis://host:6379/0" or "unix:///path/to/socket"')
    settings = _CLIENT_DEFAULTS | checked_config(config, {"decode_responses": "pass decode="})
    return _Streams(checked_names("streams", streams), url, settings, start, not follow, decode)


def _library() -> Any:
    return require("redis", "redis", "redis_source")


def _names_a_server(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except (AttributeError, TypeError, ValueError):
        return False
    return bool(
        parts.path if parts.scheme == "unix" else parts.scheme in ("redis", "rediss") and parts.hostname
    )


def _may_pass(error: Exception) -> bool:
    errors = _library().exceptions
    refused = isinstance(error, errors.AuthenticationError | errors.AuthorizationError)
    return isinstance(error, errors.ConnectionError | errors.TimeoutError) and not refused


def _order(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))


class _Position(NamedTuple):
    last_id: str
    passed: int  # the entries that were read, skipped, or gone before reading began
    old_deletion: str  # the highest id that XDEL had taken before reading began


class _Counters(NamedTuple):
    """What XINFO says of a stream. The defaults are those of one that does not exist."""

    exists: bool = False
    added: int = 0
    length: int = 0
    first_id: str = _NO_ID
    last_id: str = _NO_ID
    deleted_id: str = _NO_ID

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "_Counters":
        if "entries-added" not in info:
            raise ConnectorError("redis_source needs Redis 7 or later, to tell when entries were trimmed")
        ids = (
            info[name] for name in ("recorded-first-entry-id", "last-generated-id", "max-deleted-entry-id")
        )
        return cls(True, info["entries-added"], info["length"], *map(bytes.decode, ids))

    def holds_all_after(self, position: _Position) -> bool:
        read_to = _order(position.last_id)
        if _order(self.last_id) < read_to:
            return False
        if self.deleted_id != position.old_deletion and _order(self.deleted_id) > read_to:
            return False
        # Trimming takes the oldest first, so it has taken nothing unread while a read entry remains.
        if self.length and _order(self.first_id) <= read_to:
            return True
        return self.added - self.length == position.passed


@dataclass(frozen=True)
class _Streams:
    streams: tuple[str, ...]
    url: str = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    start: Start
    finite: bool
    decode: Callable[[str, dict[bytes, bytes]], Any] | None

    async def splits(self, needs: Needs) -> Sequence[Split]:
        return await asyncio.to_thread(lambda: [self._split(stream, needs) for stream in self.streams])

    def connect(self) -> Any:
        try:
            return _library().Redis.from_url(self.url, **self.settings)
        except (TypeError, ValueError) as error:
            raise OptionError(f"Redis's client refuses its url or config: {error}") from error

    def _split(self, stream: str, needs: Needs) -> Split:
        with self.connect() as client:
            try:
                counters, _ = _look(client, stream, "+", "+")
            except (_library().RedisError, TypeError) as error:  # an unknown setting shows only now
                raise ConnectorError(f"cannot read Redis stream {stream!r}: {error}") from error
        if not counters.exists:
            if self.finite:
                raise ConnectorError(f"there is no Redis stream {stream!r}")
            _log.warning("there is no Redis stream %r yet; waiting for it", stream)
        if self.start == "earliest":
            first = _Position(_NO_ID, counters.added - counters.length, counters.deleted_id)
        else:
            first = _Position(counters.last_id, counters.added, counters.deleted_id)
        numeric = {*needs.numbers, *needs.ordered, *filter(None, [needs.timestamp])}
        return _Stream(self, stream, first, counters.last_id if self.finite else "+", frozenset(numeric))


def _look(client: Any, stream: str, low: str, high: str) -> tuple[_Counters, list[_Entry]]:
    """A stream's counters and a batch of its entries, as of one instant."""
    commands = client.pipeline().exists(stream).xinfo_stream(stream).xrange(stream, low, high, _BATCH_ENTRIES)
    exists, info, entries = commands.execute(raise_on_error=False)
    if not exists:
        return _Counters(), []
    for reply in (info, entries):
        if isinstance(reply, Exception):
            raise reply
    return _Counters.of(info), entries


@dataclass(frozen=True)
class _Stream:
    source: _Streams
    stream: str
    first: _Position
    end: str
    numeric: frozenset[str]

    @property
    def name(self) -> str:
        return f"redis:{self.stream}"

    def read(self, position: Any) -> Iterator[Batch]:
        at = self.first if position is None else _Position(*position)
        yield Batch([], list(at))
        connected = True
        with self.source.connect() as client:
            while at.last_id != self.end:
                try:
                    entries = self._fetch(client, at)
                except _library().RedisError as error:
                    if not _may_pass(error):
                        raise ConnectorError(f"cannot read {self.name}: {error}") from error
                    if connected:
                        _log.warning("lost the connection to %s, and trying again: %s", self.name, error)
                    connected, entries = False, []
                    time.sleep(WAIT_SECONDS)
                else:
                    connected = True
                    if not entries and self.source.finite:
                        return
                if entries:
                    at = _Position(entries[-1][0].decode(), at.passed + len(entries), at.old_deletion)
                records = decoded(entries, self._record, itemgetter(1))
                yield Batch(records, list(at), partial(self._locate, [entry[0] for entry in entries]))

    def _fetch(self, client: Any, at: _Position) -> list[_Entry]:
        if not self.source.finite:
            client.xread({self.stream: at.last_id}, count=1, block=int(WAIT_SECONDS * 1000))  # only to wait
        counters, entries = _look(client, self.stream, f"({at.last_id}", self.end)
        if not counters.holds_all_after(at):
            raise ConnectorError(
                f"{self.name} no longer has all its entries after {at.last_id}: some were trimmed or deleted "
                "before they were read, or the stream was lost; start again without the old checkpoint"
            )
        return entries

    def _locate(self, ids: list[bytes], index: int) -> str:
        return f"{self.name}, entry {ids[index].decode()}"

    def _record(self, entry: _Entry) -> Any:
        entry_id, fields = entry
        if self.source.decode:
            return self.source.decode(entry_id.decode(), fields)
        record: dict[str, Any] = {name.decode(): value.decode() for name, value in fields.items()}
        for name in self.numeric & record.keys():
            record[name] = _number(record[name])
        return record


def _number(text: str) -> Any:
    """Other text is left as it is, for a timestamp or `Min` to take, or `Sum` to refuse."""
    if text.strip() in _MISSING:
        return None
    if "_" not in text:
        with suppress(ValueError):
            return int(text) if text.strip().lstrip("+-").isdigit() else float(text)
    return text

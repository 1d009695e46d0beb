"""A place in one Redis stream, and the reading on from it.

Redis silently skips entries that were trimmed away. So a position also counts the entries
before it, and every read is checked against the stream's own counters. The counters are asked for
after the entries, so they show any loss that the read met. A transaction would need more than the right to
read, and a server that is out of memory refuses it.
"""

import logging
from typing import Any, NamedTuple, TypeAlias

from streamcombine.connectors.brokers.arguments import WAIT_SECONDS, Start
from streamcombine.connectors.brokers.records import BEGIN_AGAIN
from streamcombine.errors import ConnectorError

log = logging.getLogger("streamcombine.redis")

Entry: TypeAlias = tuple[bytes, dict[bytes, bytes]]

_BATCH_ENTRIES = 1024
_NO_ID = "0-0"


def _order(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))


class _Position(NamedTuple):
    last_id: str
    passed: int  # the entries that were read, skipped, or gone before reading began
    old_deletion: str  # the highest id that XDEL had taken before reading began


class StreamCounters(NamedTuple):
    """What XINFO says of a stream. The defaults are those of one that does not exist."""

    exists: bool = False
    added: int = 0
    length: int = 0
    first_id: str = _NO_ID
    last_id: str = _NO_ID
    deleted_id: str = _NO_ID

    @property
    def earliest(self) -> _Position:
        return _Position(_NO_ID, self.added - self.length, self.deleted_id)

    @property
    def latest(self) -> _Position:
        return _Position(self.last_id, self.added, self.deleted_id)

    def is_passed_by(self, position: Any) -> bool:
        at = _Position(*position)
        return at.passed >= self.added or _order(at.last_id) >= _order(self.last_id)

    def holds_all_after(self, position: _Position) -> bool:
        """Whether no unread entry was removed.

        It misses an XDEL below `old_deletion`, since Redis keeps only the highest deleted id.
        """
        read_to = _order(position.last_id)
        if _order(self.last_id) < read_to:
            return False
        if self.deleted_id != position.old_deletion and _order(self.deleted_id) > read_to:
            return False
        # Trimming takes the oldest first, so it has taken nothing unread while a read entry remains.
        if self.length and _order(self.first_id) <= read_to:
            return True
        return self.added - self.length == position.passed


def read_range(client: Any, stream: str, low: str, high: str) -> tuple[StreamCounters, list[Entry]]:
    """A batch of a stream's entries, and its counters just afterwards."""
    commands = client.pipeline(transaction=False).xrange(stream, low, high, _BATCH_ENTRIES)
    entries, info = commands.xinfo_stream(stream).execute(raise_on_error=False)
    if isinstance(entries, Exception):
        raise entries
    if isinstance(info, Exception):
        if "no such key" in str(info):
            return StreamCounters(), []
        raise info
    if "entries-added" not in info:
        raise ConnectorError("redis_source needs Redis 7 or later, to tell when entries were trimmed")
    ids = info["recorded-first-entry-id"], info["last-generated-id"], info["max-deleted-entry-id"]
    return StreamCounters(True, info["entries-added"], info["length"], *map(bytes.decode, ids)), entries


class StreamCursor:
    """Reads first to the goal, the stream's end when the run began, and there counts what it has passed.

    The count finds the deletions that `holds_all_after` misses, which all lie before the goal.
    """

    def __init__(self, client: Any, stream: str, at_start: StreamCounters, finite: bool) -> None:
        self._client, self._stream, self._at_start, self._finite = client, stream, at_start, finite
        self._goal: _Position | None = at_start.latest
        self._asked_from: _Position | None = None  # where `start=` pointed, until the first read
        self.at: _Position | None = None  # a capped stream's earliest entry is known only on reading it

    def seek(self, position: Any, start: Start) -> None:
        if position is not None:
            self.at = _Position(*position)
        elif start == "latest":
            self.at = self._asked_from = self._at_start.latest
        else:
            self._asked_from = self._at_start.earliest
        if self.at is not None and self.at.last_id == self._at_start.last_id:
            self._goal = None

    @property
    def at_end(self) -> bool:
        return self._finite and self._goal is None

    def fetch(self) -> list[Entry]:
        stream, at, goal = self._stream, self.at, self._goal
        if at is not None and goal is None:
            self._client.xread({stream: at.last_id}, count=1, block=int(WAIT_SECONDS * 1000))  # only to wait
        low = "-" if at is None else f"({at.last_id}"
        high = "+" if at is None or goal is None else goal.last_id
        counters, entries = read_range(self._client, stream, low, high)
        if at is None:
            if counters.length and not (entries and entries[0][0].decode() == counters.first_id):
                return []  # the stream's head moved between the two commands
            entries = entries if counters.length else []
            at, goal = counters.earliest, self._first_goal(counters)
            entries = [entry for entry in entries if _order(entry[0].decode()) <= _order(goal.last_id)]
        if not counters.holds_all_after(at):
            if at is self._asked_from and _order(counters.first_id) > _order(at.last_id):
                self.at = None  # trimming has overtaken start="latest" before the first read
                return []
            raise self._lost(f"after {at.last_id}")
        if entries:
            at = _Position(entries[-1][0].decode(), at.passed + len(entries), at.old_deletion)
        if goal is not None and (len(entries) < _BATCH_ENTRIES or at.last_id == goal.last_id):
            if at.passed < goal.passed:
                raise self._lost(f"up to {goal.last_id}")
            goal = None
        self.at, self._goal, self._asked_from = at, goal, None
        return entries

    def _first_goal(self, now: StreamCounters) -> _Position:
        then = self._at_start
        if then.exists and not now.exists:
            raise self._lost(f"up to {then.last_id}")
        if self._asked_from and (removed := now.earliest.passed - self._asked_from.passed) > 0:
            log.warning(
                "redis:%s lost %d entries to trimming or deletion while the run was starting; "
                "reading begins with the oldest that is left",
                self._stream,
                removed,
            )
        # Stopping at the old end of a stream that has turned over since would read nothing at all.
        turned_over = then.length and _order(now.first_id) > _order(then.last_id)
        return (then if self._finite and not turned_over else now).latest

    def _lost(self, where: str) -> ConnectorError:
        return ConnectorError(
            f"redis:{self._stream} no longer has all its entries {where}: some were trimmed or "
            f"deleted before they were read, or the stream was lost; {BEGIN_AGAIN}"
        )

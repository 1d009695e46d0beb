"""One Kafka consumer for all the partitions that a run reads in this process.

The hub's thread is the only one that touches the consumer. It sorts what is fetched by partition, makes
batches of it, and puts those in each partition's Lane. Others give it work through `submit`.

Backpressure: while a lane is full the hub takes nothing from the consumer, whose own queue then fills and
stops fetching. Only if that keeps another lane's reader waiting is the full one's partition paused, since
pausing throws away what was fetched ahead. Once all together hold too much, any that holds something is full.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from itertools import count, filterfalse, groupby
from time import monotonic
from typing import Any, Protocol, TypeVar

from streamcombine.connectors.brokers.arguments import WAIT_SECONDS
from streamcombine.connectors.brokers.kafka_client import KafkaConnection, library
from streamcombine.connectors.brokers.kafka_cursor import PartitionCursor, note_trouble
from streamcombine.connectors.brokers.kafka_lane import Lane
from streamcombine.connectors.brokers.kafka_topics import Partition
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Batch, Interim

T = TypeVar("T")

# Each message weighs 1, and 1 more for each so many bytes.
_BYTES_PER_WEIGHT = 256
_LANE_WEIGHT, _HUB_WEIGHT = 8192, 131_072  # at which one lane is full, and all together are
_ROUND_WEIGHT, _ROUND_SECONDS = 24_576, 0.05  # of the fetching before the lanes are given their batches
# A round goes in small steps, which keep the message objects in cache and set off no garbage collection.
_STEP_MESSAGES, _STEP_WEIGHT = 512, 2048


class Gathering(Protocol):
    """A batch in the making. It keeps what it needs of each message, but not the message."""

    def add(self, messages: list[Any]) -> None: ...

    def batch(self, position: Any) -> Batch: ...


class HubReading(Protocol):
    """What the partitions of one source share in one run."""

    token: str  # the same in every process
    topics: tuple[str, ...]
    warn: WarnOnce

    @property
    def settings(self) -> dict[str, Any]: ...

    def gatherer(self) -> Callable[[str], Gathering]:
        """Gives a function that starts a new batch, from the name of its split."""

    def check_topics(self, consumer: Any) -> None:
        """Raise if a topic has changed in a way that the run cannot follow. It is called often."""


_hubs: dict[tuple[str, int], "Hub"] = {}
_hubs_guard = threading.Lock()


class Hub:
    """It runs while it has users: lanes, and whoever only gives it work."""

    def __init__(self, reading: HubReading, key: tuple[str, int]) -> None:
        self.guard = threading.Condition()
        self._reading, self._key = reading, key
        self._users: dict[object, object] = {}  # a lane is here by its partition
        self._work: deque[tuple[Future[Any], Callable[[KafkaConnection], Any]]] = deque()
        self._closing: Future[None] = Future()
        self._closing.set_running_or_notify_cancel()
        self._failure: BaseException | None = None
        self.on_commit: Callable[[Any], object] = lambda error: None
        # These are the thread's own.
        self._lanes: dict[Partition, Lane] = {}
        self._gathered: dict[Lane, Gathering] = {}
        self._weights: Counter[Lane] = Counter()
        self._assigned: set[Partition] = set()
        self._paused: set[Partition] = set()
        self._moves: dict[Partition, int | None] = {}  # where to fetch from next; None to stop

    # For its users

    @classmethod
    def join(cls, reading: HubReading, user: object) -> "Hub":
        """A second reader of one partition gets a hub of its own."""
        place = user.partition if isinstance(user, Lane) else user
        with _hubs_guard:
            keys = ((reading.token, number) for number in count())
            key = next(key for key in keys if key not in _hubs or place not in _hubs[key]._users)
            is_new = key not in _hubs
            hub = _hubs[key] = _hubs.get(key) or cls(reading, key)
            with hub.guard:
                if isinstance(user, Lane):
                    user.hub = hub
                hub._users[place] = user
                hub.guard.notify()
        if is_new:
            # The context holds, for one, the precision of Decimal arithmetic in `decode`.
            threading.Thread(None, copy_context().run, "streamcombine", [hub._run], daemon=True).start()
        return hub

    def leave(self, user: object) -> Future[None] | None:
        with _hubs_guard, self.guard:
            del self._users[user.partition if isinstance(user, Lane) else user]
            self.guard.notify()
            if self._users:
                return None
            if _hubs.get(self._key) is self:
                del _hubs[self._key]
            return self._closing

    def submit(self, work: Callable[[KafkaConnection], T]) -> Future[T]:
        outcome: Future[T] = Future()
        with self.guard:
            if self._failure:
                outcome.set_exception(self._failure)
            else:
                self._work.append((outcome, work))
                self.guard.notify()
        return outcome

    # Its thread

    def _run(self) -> None:
        try:
            connection = KafkaConnection(
                library().Consumer, self._reading.settings | {"on_commit": self._on_commit}
            )
            try:
                self._consumer, self._begin_batch = connection.client, self._reading.gatherer()
                self._serve(connection)
            except BaseException as error:
                self._fail(error)
            finally:
                connection.client.close()
        except BaseException as error:
            self._fail(error)
        finally:
            self._closing.set_result(None)

    def _on_commit(self, error: Any, partitions: list[Any]) -> None:
        self.on_commit(error or next(filter(None, (partition.error for partition in partitions)), None))

    def _fail(self, error: BaseException) -> None:
        with _hubs_guard, self.guard:
            if _hubs.get(self._key) is self:
                del _hubs[self._key]
            self._failure = error
            lanes = [user for user in self._users.values() if isinstance(user, Lane)]
        for lane in lanes:
            lane.put(error)
        while self._work:
            if (outcome := self._work.popleft()[0]).set_running_or_notify_cancel():
                outcome.set_exception(error)

    def _serve(self, connection: KafkaConnection) -> None:
        while self._follow_users():
            self._do_work(connection)
            self._reading.check_topics(self._consumer)
            room = self._make_room()
            self._move()
            if room:
                self._fetch_round(room)
        self._do_work(connection)  # the last commit

    def _do_work(self, connection: KafkaConnection) -> None:
        while self._work:
            outcome, work = self._work.popleft()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work(connection))
                except Exception as error:
                    outcome.set_exception(error)

    def _follow_users(self) -> bool:
        """Open and drop lanes as they come and go. False once there is no user."""
        with self.guard:
            dropped = [user for user in self._users.values() if isinstance(user, Lane) and user.is_dropped]
        for lane in dropped:
            self.leave(lane)
        with self.guard:
            users = self._users.copy()
        gone = [partition for partition, lane in self._lanes.items() if users.get(partition) is not lane]
        for partition in gone:
            self._moves[partition] = None
            del self._lanes[partition]
        for user in users.values():
            if isinstance(user, Lane) and user.first_batch_due is not None:
                self._begin(user)
        return bool(users)

    def _begin(self, lane: Lane) -> None:
        """A lane's first batch waits until its cursor has found the landmark of its position. A finished job
        that is run again takes only that batch, and must still notice another topic of the same name.
        """
        if lane.partition not in self._lanes:
            self._lanes[lane.partition] = lane
            go_to = partial(self._moves.__setitem__, lane.partition)
            lane.cursor = PartitionCursor(go_to, lane.name, lane.end, self._reading.warn)
            try:
                lane.cursor.seek(lane.start, lane.low)
            except ConnectorError as error:
                return self._end(lane, error)
        if not lane.cursor.looks_back or monotonic() > (lane.first_batch_due or 0):
            self._give(lane)

    def _give(self, lane: Lane) -> None:
        if lane.first_batch_due is not None:
            lane.first_batch_due = None
            lane.put(Interim([], lane.start))
        gathering = self._gathered.pop(lane, None) or self._begin_batch(lane.name)
        lane.put(gathering.batch(lane.cursor.position), self._weights.pop(lane, 0), lane.cursor.is_behind)
        if lane.cursor.at_end:
            self._end(lane, None)

    def _end(self, lane: Lane, error: BaseException | None) -> None:
        lane.first_batch_due = self._moves[lane.partition] = None
        del self._lanes[lane.partition], self._weights[lane]
        self._gathered.pop(lane, None)
        lane.put(error)

    def _full(self) -> tuple[set[Partition], bool]:
        """The partitions whose lanes are full, and whether the hub is. A lane that has ended still counts."""
        is_full = sum(user.held for user in self._users.values() if isinstance(user, Lane)) >= _HUB_WEIGHT
        limit = 1 if is_full else _LANE_WEIGHT
        return {partition for partition, lane in self._lanes.items() if lane.held >= limit}, is_full

    def _make_room(self) -> int:
        """Wait a while for full lanes, then pause or resume partitions. Gives the weight to fetch."""

        def has_room() -> bool:
            full, is_full = self._full()
            return full <= self._paused and not (is_full and not is_any_wanted())

        def is_any_wanted() -> bool:
            return any(lane.is_wanted for lane in self._lanes.values())

        with self.guard:
            if not (self.guard.wait_for(has_room, WAIT_SECONDS) or is_any_wanted()):
                return 0
            to_pause, is_full = self._full()
        if resumed := self._paused - to_pause:
            self._consumer.resume(_listed(resumed))
        if paused := to_pause - self._paused:
            self._consumer.pause(_listed(paused))
        self._paused = to_pause
        return _STEP_WEIGHT // 8 if is_full else _ROUND_WEIGHT

    def _move(self) -> None:
        moves = self._moves.copy()
        self._moves.clear()
        if resumed := self._paused & moves.keys():  # a partition would stay paused when assigned again
            self._consumer.resume(_listed(resumed))
            self._paused -= resumed
        if dropped := self._assigned & moves.keys():
            self._consumer.incremental_unassign(_listed(dropped))
            self._assigned -= dropped
        if added := {partition: offset for partition, offset in moves.items() if offset is not None}:
            self._consumer.incremental_assign(
                [library().TopicPartition(*key, at) for key, at in added.items()]
            )
            self._assigned |= added.keys()

    def _fetch_round(self, room: int) -> None:
        # Asking for many with a timeout would make a lone message wait for all of it.
        fetched = self._consumer.consume(1, WAIT_SECONDS if self._assigned else WAIT_SECONDS / 10)
        began = monotonic()
        while fetched:
            step_began, taken = monotonic(), len(fetched)
            weight = self._share_out(fetched)
            room, now = room - weight, monotonic()
            fetched.clear()
            # The next step is cut to suit large messages, or a slow `decode`.
            by_time = _ROUND_SECONDS / 2 / max(now - step_began, 1e-9)
            step = int(taken * min(min(room, _STEP_WEIGHT) / max(weight, 1), by_time))
            if room <= 0 or self._moves or now - began > _ROUND_SECONDS:
                break
            fetched = self._consumer.consume(min(max(step, 1), _STEP_MESSAGES), 0)
        for lane in list(self._gathered):
            self._give(lane)

    def _share_out(self, fetched: list[Any]) -> int:
        """Gives their weight."""
        shares: dict[Partition, list[Any]] = {}
        for partition, run in self._runs(fetched):
            shares.setdefault(partition, []).extend(run)
        error_of = library().Message.error
        for partition, messages in shares.items():
            if events := list(filter(error_of, messages)):
                messages = list(filterfalse(error_of, messages))
            if lane := self._lanes.get(partition):
                self._pass_to(lane, messages, events)
            elif partition[1] in (None, -1):  # an error of no one partition
                for event in events:
                    note_trouble(
                        event.error(), f"Kafka topic {self._reading.topics[0]!r}", self._reading.warn
                    )
        return _weight(fetched)

    def _runs(self, fetched: list[Any]) -> Iterator[tuple[Partition, Iterator[Any]]]:
        message, topics = library().Message, self._reading.topics
        for topic, of_topic in groupby(fetched, message.topic) if len(topics) > 1 else [(topics[0], fetched)]:
            for number, run in groupby(of_topic, message.partition):
                yield (topic, number), run

    def _pass_to(self, lane: Lane, messages: list[Any], events: list[Any]) -> None:
        before = lane.cursor.position, lane.cursor.is_behind
        try:
            messages = lane.cursor.take(messages, events)
        except ConnectorError as error:
            return self._end(lane, error)
        is_waiting = lane.first_batch_due is not None and lane.cursor.looks_back
        has_news = messages or lane.cursor.at_end or (lane.cursor.position, lane.cursor.is_behind) != before
        if has_news and not is_waiting:
            self._gathered[lane] = self._gathered.get(lane) or self._begin_batch(lane.name)
            self._gathered[lane].add(messages)
            self._weights[lane] += _weight(messages)


def _weight(messages: list[Any]) -> int:
    sample = messages[::16]
    return len(messages) + sum(map(len, sample)) * len(messages) // max(len(sample), 1) // _BYTES_PER_WEIGHT


def _listed(partitions: set[Partition]) -> list[Any]:
    return [library().TopicPartition(*partition) for partition in partitions]

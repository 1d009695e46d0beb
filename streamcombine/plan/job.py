"""What the workers and merge stages of one aggregation need to know. It is pickled for other processes."""

import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streamcombine import core
from streamcombine.combiners.layout import Layout
from streamcombine.combiners.partitioners import PARTITION_SALT, HashPartitioner
from streamcombine.combiners.tree import has_map
from streamcombine.core import hashing
from streamcombine.core.crew import Crew
from streamcombine.core.interface import Ints, Keys
from streamcombine.core.pieces import Span
from streamcombine.core.records import blamed, brief
from streamcombine.core.spec import BEGIN, UNBOXED_KINDS, Kind, Role, Slot
from streamcombine.core.table import UNBOUNDED, Table
from streamcombine.model.protocols import Serializer
from streamcombine.plan.ambient import Ambient
from streamcombine.plan.options import Settings
from streamcombine.state.codec import Codec
from streamcombine.state.serializers import within_run
from streamcombine.windows.kinds import rule_of
from streamcombine.windows.rules import WindowRule

DEFAULT_MAX_KEYS = 100_000
# The rest of `memory_limit` is for what is in flight, and for tables while they grow.
_STAGE_SHARE, _WORKER_SHARE = 0.55, 0.15
_CHUNK_ITEMS, _JOINED_ITEMS = 8192, 512  # a join's results may number the square of its values
_REMOTE = ("process", "ray")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def crew_for(settings: Settings) -> Crew:
    return Crew(1 if settings.executor in _REMOTE else settings.threads or _usable_cores())


@dataclass(frozen=True, kw_only=True)
class Job:
    slots: tuple[Slot, ...]
    window: WindowRule
    crew: Crew
    workers: int
    partitions: int
    partitioner: Callable[[Any], int] | None  # None for the stable hash
    remote: bool
    fused: bool  # one table serves as both worker and merge stage
    map_side_combine: bool
    max_keys: int
    batch_size: int
    memory_limit: int | None
    spill_dir: str | None
    serializer: Serializer
    tracks_changes: bool
    keeps_order: bool  # results must come in the order in which their keys were first seen
    has_map: bool  # finishing calls a user's function
    joins: bool  # each result pairs two of the values that a row keeps
    resumed_at: int = BEGIN
    opens_at: int = BEGIN  # a view that an upgrade added has no window that starts before this
    ambient: Ambient | None = None

    @classmethod
    def of(
        cls, settings: Settings, layout: Layout, crew: Crew, memory_limit: int | None, keeps_order: bool
    ) -> "Job":
        partitioner = settings.partitioner
        partitions = (
            getattr(partitioner, "num_partitions", None) or settings.num_partitions or settings.workers
        )
        asks_for_shuffle = partitioner or settings.max_keys or not settings.map_side_combine
        return cls(
            slots=layout.slots,
            window=rule_of(settings.window),
            crew=crew,
            workers=settings.workers,
            partitions=partitions,
            partitioner=None if type(partitioner) is HashPartitioner else partitioner,
            remote=settings.executor in _REMOTE,
            fused=settings.executor == "inline"
            and settings.workers == partitions == 1
            and not asks_for_shuffle,
            map_side_combine=settings.map_side_combine,
            max_keys=settings.max_keys or DEFAULT_MAX_KEYS,
            batch_size=settings.batch_size,
            memory_limit=memory_limit,
            spill_dir=settings.spill_dir,
            serializer=settings.serializer,
            tracks_changes=settings.emit_every is not None,
            keeps_order=keeps_order,
            has_map=has_map(layout.tree),
            joins=any(role == Role.SIDED for _, role in layout.inputs),
        )

    @property
    def closed_through(self) -> int:
        """No window that ends by this time is still to be given."""
        grid = self.window.grid_spec()
        if grid is None or self.opens_at == BEGIN:
            return self.resumed_at
        return max(self.resumed_at, self.opens_at + max(self.window.overlap_size() - 1, 0))

    @property
    def stages(self) -> int:
        return 1 if self.window.counts_arrivals() else min(self.workers, self.partitions)

    @cached_property
    def stage_budget(self) -> int:
        return int(self.memory_limit * _STAGE_SHARE / self.stages) if self.memory_limit else UNBOUNDED

    @property
    def worker_budget(self) -> int:
        return int(self.memory_limit * _WORKER_SHARE / self.workers) if self.memory_limit else UNBOUNDED

    @cached_property
    def is_unboxed(self) -> bool:
        return all(slot.kernel.kind in UNBOXED_KINDS for slot in self.slots)

    @cached_property
    def is_builtin(self) -> bool:
        """Whether folding calls nothing of a user's but the methods of values, so any thread may do it."""
        return all(slot.kernel.kind != Kind.CUSTOM for slot in self.slots)

    @property
    def finishes_in_bulk(self) -> bool:
        """Whether `collect` may have results made in large pieces, on other threads."""
        return core.backend.RELEASES_GIL and self.is_builtin and not (self.has_map or self.remote)

    @property
    def reads_in_shares(self) -> bool:
        """Whether the crew reads Arrow input."""
        return core.backend.RELEASES_GIL and not (self.remote or self.window.counts_arrivals())

    @property
    def combines_in_shares(self) -> bool:
        """Whether a thread may combine the rows that it reads."""
        is_plain = self.is_builtin and not any(slot.kernel.new_states for slot in self.slots)
        return is_plain and self.map_side_combine and not self.window.is_per_key()

    @property
    def may_shard(self) -> bool:
        """Whether large blocks are sorted for a ShardedTable. Under a memory limit, none is large."""
        return self.fused and self.is_builtin and not (self.window.is_per_key() or self.memory_limit)

    @property
    def chunk_rows(self) -> int:
        """How many rows are copied or finished at a time, between turns of the event loop."""
        return 4096 if self.is_unboxed else 256

    @property
    def chunk_items(self) -> int:
        """About how many of the values that rows keep are copied or finished at a time."""
        return UNBOUNDED if self.is_unboxed else _JOINED_ITEMS if self.joins else _CHUNK_ITEMS

    @property
    def needs_records(self) -> bool:
        """Whether merging partials could group or order values otherwise than the records would."""
        order_matters = any(slot.kernel.order_matters for slot in self.slots)
        return self.window.counts_arrivals() or (
            self.window.is_per_key() and order_matters and self.workers == 1
        )

    def codec(self) -> Codec:
        return Codec(self.slots, within_run(self.serializer))

    def new_table(self, span: Span | None = None) -> Table:
        return self.window.new_table(self.slots, span)

    def partitions_of(self, keys: Keys) -> Ints:
        if self.partitioner is None:
            unknown = (
                hashing.across_processes if self.remote and self.partitions > 1 else hashing.within_process
            )
            return keys.places(self.partitions, PARTITION_SALT, unknown)
        placed = []
        for key in keys.tolist():
            try:
                placed.append(operator.index(self.partitioner(key)) % self.partitions)
            except Exception as error:
                raise blamed(error, f"the partitioner, which must give an integer, for key {brief(key)}")  # noqa: B904
        return core.backend.Ints.of(placed)

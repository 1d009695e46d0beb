"""From a run's sources to its splits, each where a checkpoint left it, and to their feeds."""

from collections.abc import Mapping
from dataclasses import replace

from streamcombine.core.records import blamed
from streamcombine.core.spec import END
from streamcombine.errors import CheckpointError, ConnectorError, OptionError, StreamCombineError
from streamcombine.model.protocols import Needs, Split
from streamcombine.plan.options import SystemClock
from streamcombine.plan.plan import Aggregation, Plan
from streamcombine.plan.queries import Query
from streamcombine.plan.reading import fields_read, needs_of
from streamcombine.plan.sources import ScanningSource, SourcePlan
from streamcombine.runtime.input.feed import Feed, FeedHost, FeedingSource, SplitPlan
from streamcombine.runtime.input.iterables import IterableFeed, close_iterator
from streamcombine.runtime.input.mapped import MappedItemsFeed, MappedSplitFeed
from streamcombine.runtime.input.splits import SplitFeed, is_local
from streamcombine.stages.messages import Progress
from streamcombine.stages.shares import LEAST_ROWS
from streamcombine.state.checkpoints import START_ANEW, Manifest

MAX_SPLITS = 1 << 19  # a record's place holds the number of its split above 44 bits of position


class SplitRegister:
    """A run's splits, by the label that checkpoints know them by. A label keeps its number for good."""

    def __init__(self, plan: Plan, aggregation: Aggregation, manifest: Manifest) -> None:
        self.by_label: dict[str, SplitPlan] = {}
        self._by_number: dict[int, SplitPlan] = {}
        self._plan, self._job, self._marks = plan, aggregation.job, manifest.sources
        self._record_plans = [
            replace(records, first_format=manifest.first_format) for records in aggregation.record_plans
        ]
        self._next_number = max((mark.split + 1 for mark in self._marks.values()), default=0)

    async def list_splits(self) -> list[SplitPlan]:
        """Those that the sources have at the start."""
        for number, source in enumerate(self._plan.input.sources):
            for split in await self._splits_of(number) if source.is_connector else [None]:
                self.add(number, split)
        if missing := sorted(self._marks.keys() - self.by_label.keys()):
            number_text, _, name = missing[0].partition(":")
            raise CheckpointError(
                f"the checkpoint in {self._plan.checkpoint} has read from {name or f'source {number_text}'}, "
                "which this run does not have: an input was removed, renamed or replaced. "
                f"Pass the same inputs, or {START_ANEW}"
            )
        return list(self.by_label.values())

    async def _splits_of(self, number: int) -> list[Split]:
        plan, job = self._plan, self._job
        # A checkpoint names its splits, and may be resumed with any number of workers.
        wants_parts = plan.checkpoint is not None or (job.remote and job.workers > 1)
        needs = needs_of(self._record_plans[number], wants_parts and not job.window.counts_arrivals())
        source = plan.input.sources[number].source
        if plan.input.sources[number].maps:
            needs = Needs(divisible=needs.divisible)
        lookups = needs.lookups._replace(
            takes_scans=isinstance(source, ScanningSource),
            sets_aside=plan.input.batching.tolerant,
            crew=job.crew,
        )
        try:
            splits = list(await source.splits(replace(needs, lookups=lookups)))
        except StreamCombineError:
            raise
        except Exception as error:
            raise blamed(error, f"source {number}")  # noqa: B904
        if job.window.counts_arrivals() and len(splits) > 1:
            raise OptionError(
                f"CountWindow takes one source, but this one has {len(splits)} files or partitions"
            )
        return splits

    def note_bytes_read(self, progress: Progress) -> None:
        """Tell our copy of a split how much of its file a worker has read."""
        if note := getattr(self._by_number[progress.split].split, "note_bytes_read", None):
            note(progress.bytes_read)

    def add(self, source: int, split: Split | None) -> SplitPlan:
        label = str(source) if split is None else f"{source}:{split.name}"
        if label in self.by_label:
            raise ConnectorError(
                f"source {source} has two splits of one name, so a checkpoint could not tell them apart"
            )
        if label in self._marks:
            start = Progress(**self._marks[label]._asdict())
        elif self._next_number < MAX_SPLITS:
            start, self._next_number = Progress(self._next_number), self._next_number + 1
        else:
            raise OptionError(f"a run reads at most {MAX_SPLITS} sources and splits")
        records, job = self._record_plans[source], self._job
        # With no watermark to hold back, files are read in their order, and one at a time.
        in_turn = (
            self._plan.input.sources[source].is_finite and records.max_delay == END and not records.arrival
        )
        needs_our_clock = records.arrival or job.window.counts_arrivals()
        needs_our_clock |= records.max_future is not None and not isinstance(self._plan.clock, SystemClock)
        planned = self._plan.input.sources[source]
        # Such a split is read here: a function may need the caller's loop, and a position may be large.
        is_whole = bool(planned.maps) or getattr(split, "takes_whole_batches", False)
        in_worker = job.remote and not (split is None or is_local(split) or needs_our_clock or is_whole)
        is_decoded = isinstance(planned.source, ScanningSource)
        can_wait = planned.is_finite and not (split is None or is_local(split))
        may_be_late = records.windowed and (
            records.max_delay < END or self._plan.input.idle_timeout is not None
        )
        may_combine = (
            job.reads_in_shares
            and job.combines_in_shares
            and self._plan.input.batching.share_rows >= LEAST_ROWS
            and not (may_be_late or records.arrival or records.numbered or planned.maps or start.skip)
        )
        self.by_label[label] = self._by_number[start.split] = SplitPlan(
            source,
            split,
            records,
            start,
            in_turn,
            in_worker,
            is_text=planned.is_text,
            is_decoded=is_decoded,
            may_combine=may_combine and is_decoded,
            takes_whole_batches=is_whole,
            can_wait=can_wait,
        )
        return self.by_label[label]


async def open_feed(planned: SourcePlan, pump: FeedHost, plan: SplitPlan) -> Feed:
    source = planned.source
    if planned.maps:
        return (MappedItemsFeed if plan.split is None else MappedSplitFeed)(pump, plan, planned)
    if plan.split is not None:
        return SplitFeed(pump, plan)
    if isinstance(source, FeedingSource):
        return await source.open_feed(pump, plan)
    if isinstance(source, Query) and not pump.batching.tolerant:  # `on_error` is given whole rows
        source = replace(source, fields=fields_read(plan.records))
    if planned.is_arrow:
        return IterableFeed(pump, plan, [source], batched=True, replays=True)
    items = source.items() if isinstance(source, Mapping) else source
    return IterableFeed(pump, plan, items, planned.batched, planned.is_stored)


async def close_source(planned: SourcePlan, cause: BaseException | None) -> None:
    if isinstance(planned.source, FeedingSource):
        await planned.source.release(cause)
    elif not planned.is_arrow:
        await close_iterator(planned.source)

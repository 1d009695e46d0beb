"""From a run's sources to its splits, each where a checkpoint left it, and to their feeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from streamcombine.core.records import blamed
from streamcombine.core.spec import END
from streamcombine.errors import CheckpointError, ConnectorError, OptionError, StreamCombineError
from streamcombine.model.protocols import Needs, Split
from streamcombine.plan.options import SystemClock
from streamcombine.plan.plan import Plan
from streamcombine.plan.queries import Query
from streamcombine.plan.reading import fields_read
from streamcombine.plan.resuming import ResumedView
from streamcombine.plan.shared_input import Reading, union_if_known
from streamcombine.plan.sources import ScanningSource, SourcePlan, Steward, StewardedSource
from streamcombine.runtime.input.feed import Feed, FeedHost, FeedingSource, SplitPlan
from streamcombine.runtime.input.iterables import IterableFeed, close_iterator
from streamcombine.runtime.input.mapped import MappedItemsFeed, MappedSplitFeed
from streamcombine.runtime.input.splits import SplitFeed, is_local
from streamcombine.stages.messages import Progress, SplitProgress
from streamcombine.stages.shares import LEAST_ROWS
from streamcombine.state.checkpoints import START_ANEW, Manifest, SourceMark

MAX_SPLITS = 1 << 19  # a record's place holds the number of its split above 44 bits of position


def marks_of_source(marks: Mapping[str, SourceMark], source: int) -> dict[str, SourceMark]:
    """From all marks by label, those of one source by the name of each split."""
    prefix = f"{source}:"
    return {label.removeprefix(prefix): mark for label, mark in marks.items() if label.startswith(prefix)}


class SplitRegister:
    """A run's splits, by the label that checkpoints know them by. A label keeps its number for good."""

    def __init__(self, plan: Plan, views: Sequence[ResumedView], manifest: Manifest) -> None:
        """`views` are those that read the input."""
        self.by_label: dict[str, SplitPlan] = {}
        self.stewards: dict[int, Steward] = {}  # by source
        self._by_number: dict[int, SplitPlan] = {}
        self._plan, self._marks, self._jobs = plan, manifest.sources, [view.aggregation.job for view in views]
        self._counts = [{mark.split: mark for mark in view.mark.splits} for view in views]
        opens_at = [job.opens_at for job in self._jobs]
        self._readings = [reading.resumed(manifest.first_format, opens_at) for reading in plan.input.readings]
        self._counts_arrivals = any(job.window.counts_arrivals() for job in self._jobs)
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
        plan, job = self._plan, self._jobs[0]
        # A checkpoint names its splits, and may be resumed with any number of workers.
        wants_parts = plan.checkpoint is not None or (job.remote and job.workers > 1)
        needs = self._readings[number].needs(wants_parts and not self._counts_arrivals)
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
        if self._counts_arrivals and len(splits) > 1:
            raise OptionError(
                f"CountWindow takes one source, but this one has {len(splits)} files or partitions"
            )
        if isinstance(source, StewardedSource):
            saved = marks_of_source(self._marks, number)
            if steward := source.steward(splits, saved if plan.checkpoint else None):
                self.stewards[number] = steward
        return splits

    def note_bytes_read(self, progress: SplitProgress) -> None:
        """Tell our copy of a split how much of its file a worker has read."""
        if note := getattr(self._by_number[progress.split].split, "note_bytes_read", None):
            note(progress.bytes_read)

    def _start_of(self, label: str) -> SplitProgress:
        if mark := self._marks.get(label):
            split, fields = mark.split, mark._asdict()
        elif self._next_number < MAX_SPLITS:
            split, fields, self._next_number = (
                self._next_number,
                {"split": self._next_number},
                self._next_number + 1,
            )
        else:
            raise OptionError(f"a run reads at most {MAX_SPLITS} sources and splits")
        had = (Progress(**own[split]._asdict()) if split in own else Progress(split) for own in self._counts)
        return SplitProgress(views=tuple(had), **fields)

    def add(self, source: int, split: Split | None) -> SplitPlan:
        label = str(source) if split is None else f"{source}:{split.name}"
        if label in self.by_label:
            raise ConnectorError(
                f"source {source} has two splits of one name, so a checkpoint could not tell them apart"
            )
        start, reading, planned = (
            self._start_of(label),
            self._readings[source],
            self._plan.input.sources[source],
        )
        if start.position is None:  # so that even the first checkpoint says where reading began
            start = start._replace(position=getattr(split, "first_position", None))
        shares_client = getattr(split, "shares_client", False)
        start = start._replace(is_behind=shares_client)  # until the client has got round to it
        is_stored = planned.is_finite and not shares_client
        # With no watermark to hold back, files are read in their order, and one at a time.
        is_stamped = any(plan.arrival for plan in reading.views)
        in_turn = is_stored and not (reading.has_delay or is_stamped)
        # Such a split is read here: a function may need the caller's loop, and a position may be large.
        is_whole = bool(planned.maps) or getattr(split, "takes_whole_batches", False)
        is_portable = not (split is None or is_local(split))
        is_decoded, may_share = isinstance(planned.source, ScanningSource), self._may_share(reading)
        self.by_label[label] = self._by_number[start.split] = SplitPlan(
            source,
            split,
            reading,
            start,
            in_turn,
            in_worker=self._jobs[0].remote and is_portable and not (is_whole or self._stays_here(reading)),
            is_text=planned.is_text,
            is_decoded=is_decoded,
            may_share=may_share,
            may_combine=may_share
            and is_decoded
            and not (planned.maps or start.skip)
            and self._may_combine(reading),
            takes_whole_batches=is_whole,
            can_wait=is_stored and is_portable,
            shares_client=shares_client,
        )
        return self.by_label[label]

    def _stays_here(self, reading: Reading) -> bool:
        """Whether reading needs the caller's clock, or its ids."""
        has_own_clock = not isinstance(self._plan.clock, SystemClock)
        looks_ahead = has_own_clock and reading.views[0].max_future is not None
        return reading.arrival or reading.has_ids or self._counts_arrivals or looks_ahead

    def _may_share(self, reading: Reading) -> bool:
        """With arrival time, the clock could end a share's window while it is being read."""
        return (
            all(job.reads_in_shares for job in self._jobs)
            and self._plan.input.batching.share_rows >= LEAST_ROWS
            and not (reading.arrival or reading.has_ids or reading.opens_at)
        )

    def _may_combine(self, reading: Reading) -> bool:
        may_idle = self._plan.input.idle_timeout is not None
        may_be_late = any(plan.windowed and (plan.max_delay < END or may_idle) for plan in reading.views)
        is_numbered = any(plan.numbered for plan in reading.views)
        return all(job.combines_in_shares for job in self._jobs) and not (may_be_late or is_numbered)


async def open_feed(planned: SourcePlan, pump: FeedHost, plan: SplitPlan) -> Feed:
    source = planned.source
    if planned.maps:
        return (MappedItemsFeed if plan.split is None else MappedSplitFeed)(pump, plan, planned)
    if plan.split is not None:
        return SplitFeed(pump, plan)
    if isinstance(source, FeedingSource):
        return await source.open_feed(pump, plan)
    if isinstance(source, Query) and not pump.batching.tolerant:  # `on_error` is given whole rows
        source = replace(source, fields=union_if_known(map(fields_read, plan.reading.plans)))
    if planned.is_arrow:
        return IterableFeed(pump, plan, [source], batched=True, replays=True)
    items = source.items() if isinstance(source, Mapping) else source
    return IterableFeed(pump, plan, items, planned.batched, planned.is_stored)


async def close_source(planned: SourcePlan, cause: BaseException | None) -> None:
    if isinstance(planned.source, FeedingSource):
        await planned.source.release(cause)
    elif not planned.is_arrow:
        await close_iterator(planned.source)

"""The counters that the parts of a run report, and their sum."""

from collections.abc import Iterable
from time import monotonic

from streamcombine.core.instants import to_datetime
from streamcombine.core.spec import BEGIN, END
from streamcombine.model.results import Stats
from streamcombine.stages.job import Job
from streamcombine.stages.messages import Progress, StageStatus


class Ledger:
    def __init__(self, job: Job) -> None:
        self.stages = [StageStatus(number) for number in range(job.stages)]
        self.worker_rows = [0] * job.workers
        self._stalled_since: float | None = None
        self._stalled_seconds = 0.0

    @property
    def is_stalled(self) -> bool:
        return any(status.stalled for status in self.stages)

    def note_backpressure(self, is_on: bool) -> None:
        self._stalled_seconds = self._backpressure_seconds()
        self._stalled_since = monotonic() if is_on else None

    def _backpressure_seconds(self) -> float:
        since = self._stalled_since
        return self._stalled_seconds + (0 if since is None else monotonic() - since)

    def stats(
        self, sources: Iterable[Progress], results_out: int, watermark: int, saved_at: int | None
    ) -> Stats:
        counts = [(0, 0, 0, 0), *((p.records, p.late, p.rejected, p.filtered) for p in sources)]
        records, late, rejected, filtered = map(sum, zip(*counts, strict=True))
        return Stats(
            records_in=records,
            combined=records - late - rejected - filtered,
            late=late,
            rejected=rejected,
            filtered=filtered,
            results_out=results_out,
            open_keys=sum(self.worker_rows) + sum(status.rows for status in self.stages),
            shuffled_records=sum(status.shuffled_records for status in self.stages),
            shuffled_bytes=sum(status.shuffled_bytes for status in self.stages),
            spilled_bytes=sum(status.spilled_bytes for status in self.stages),
            watermark=to_datetime(watermark) if BEGIN < watermark < END else None,
            backpressure_seconds=self._backpressure_seconds(),
            last_checkpoint=None if saved_at is None else to_datetime(saved_at),
        )

"""The run's watermark, from the progress of its sources and the clock. Times are in microseconds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from streamcombine.core.instants import SECOND
from streamcombine.core.spec import BEGIN, END
from streamcombine.stages.messages import Progress

STALL_WARNING = 60 * SECOND


@dataclass
class Track:
    """One source. It is busy while it has records in hand, which time under backpressure implies."""

    name: str
    progress: Progress
    quiet_since: int
    is_busy: Callable[[], bool]
    warned: bool = False


class Watermarks:
    def __init__(self, idle_timeout: int | None, watermark: int) -> None:
        self._idle_timeout = idle_timeout
        self._all_idle: tuple[int, int] | None = None  # since when, and the watermark then
        self.tracks: list[Track] = []
        self.current = watermark

    def record(self, progress: Progress, now: int) -> None:
        track = self.tracks[progress.source]
        if (progress.records, progress.watermark) != (track.progress.records, track.progress.watermark):
            track.quiet_since, track.warned = now, False
        track.progress = progress

    def excuse(self, start: int, end: int) -> None:
        """Leave this stretch of time out of how long each source has been quiet."""
        for track in self.tracks:
            track.quiet_since = min(track.quiet_since + end - start, end)

    def _quiet_for(self, track: Track, now: int) -> int:
        return 0 if track.is_busy() else now - track.quiet_since

    def proposal(self, now: int) -> int:
        """Where event time stands. It never goes back."""
        holding = open_tracks = [track for track in self.tracks if not track.progress.ended]
        if self._idle_timeout is not None:
            holding = [track for track in open_tracks if self._quiet_for(track, now) < self._idle_timeout]
        if holding or not open_tracks or self._idle_timeout is None:
            return max(self.current, min((track.progress.watermark for track in holding), default=END))
        since = max(track.quiet_since for track in open_tracks) + self._idle_timeout
        if self._all_idle is None or self._all_idle[0] != since:
            self._all_idle = since, max(self.current, *(track.progress.watermark for track in self.tracks))
        base = self._all_idle[1]
        return self.current if base == BEGIN else max(self.current, base + now - since)

    def newly_stalling(self, now: int) -> Iterator[str]:
        """The quiet sources that have long kept the watermark behind another source's."""
        if self._idle_timeout is not None:
            return
        ahead = max((END if t.progress.ended else t.progress.watermark for t in self.tracks), default=BEGIN)
        for track in self.tracks:
            behind = not track.progress.ended and track.progress.watermark <= self.current < ahead
            if behind and not track.warned and self._quiet_for(track, now) >= STALL_WARNING:
                track.warned = True
                yield track.name

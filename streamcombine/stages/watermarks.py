"""The run's watermark, from the progress of its splits and the clock. Times are in microseconds.

`busy` holds the numbers of the splits that have records in hand, which are therefore not quiet.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from streamcombine.core.instants import SECOND
from streamcombine.core.spec import BEGIN, END
from streamcombine.stages.messages import Progress

STALL_WARNING = 60 * SECOND


@dataclass(slots=True)
class Track:
    """What is known of one split."""

    name: str
    progress: Progress
    quiet_since: int
    warned: bool = False

    def quiet_for(self, now: int, busy: Container[int]) -> int:
        return 0 if self.progress.split in busy else now - self.quiet_since


class Watermarks:
    def __init__(self, idle_timeout: int | None, watermark: int) -> None:
        self._idle_timeout = idle_timeout
        self._all_idle: tuple[int, int] | None = None  # since when, and the watermark then
        self.tracks: dict[int, Track] = {}
        self._open: dict[int, Track] = {}  # those that have not ended
        self.current, self.highest = watermark, BEGIN

    def add(self, track: Track) -> None:
        self.tracks[track.progress.split] = self._open[track.progress.split] = track
        self.highest = max(self.highest, track.progress.highest)

    def record(self, progress: Progress, now: int) -> None:
        track = self.tracks[progress.split]
        if (progress.records, progress.watermark) != (track.progress.records, track.progress.watermark):
            track.quiet_since, track.warned = now, False
        track.progress, self.highest = progress, max(self.highest, progress.highest)
        if progress.ended:
            self._open.pop(progress.split, None)

    def foreseen(self, unreported: Mapping[int, int]) -> int:
        """Where event time will stand once some splits have reported these watermarks."""
        marks = (unreported.get(split, track.progress.watermark) for split, track in self._open.items())
        return max(self.current, min(marks, default=BEGIN))

    def discount(self, start: int, end: int) -> None:
        """Leave this stretch of time out of how long each split has been quiet."""
        for track in self.tracks.values():
            track.quiet_since = min(track.quiet_since + end - start, end)

    def proposal(self, now: int, busy: Container[int]) -> int:
        """Where event time stands. It never goes back. While all splits are idle, it moves with the clock."""
        tracks, open_tracks, holding = self.tracks.values(), self._open.values(), []
        for track in open_tracks:
            if self._idle_timeout is None or track.quiet_for(now, busy) < self._idle_timeout:
                if track.progress.watermark <= self.current:  # as for each of many files that wait their turn
                    return self.current
                holding.append(track.progress.watermark)
        if holding or not open_tracks or self._idle_timeout is None:
            return min(holding, default=END)
        since = max(track.quiet_since for track in open_tracks) + self._idle_timeout
        if self._all_idle is None or self._all_idle[0] != since:
            self._all_idle = since, max(self.current, *(track.progress.watermark for track in tracks))
        base = self._all_idle[1]
        return self.current if base == BEGIN else max(self.current, base + now - since)

    def newly_stalling(self, now: int, busy: Container[int]) -> Iterator[str]:
        """The names of the quiet splits that have long kept the watermark behind another split's."""
        if self._idle_timeout is not None:
            return
        tracks = self.tracks.values()
        ahead = max((END if t.progress.ended else t.progress.watermark for t in tracks), default=BEGIN)
        for track in tracks:
            behind = not track.progress.ended and track.progress.watermark <= self.current < ahead
            if behind and not track.warned and track.quiet_for(now, busy) >= STALL_WARNING:
                track.warned = True
                yield track.name

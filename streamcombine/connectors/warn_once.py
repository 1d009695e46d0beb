"""Warnings that are given once, however many records, blocks, splits and files share their cause."""

from collections.abc import Iterable
from logging import Logger
from typing import NamedTuple

from streamcombine.wording import log

_MOST_NAMED = 5


class Notice(NamedTuple):
    """A warning about one file."""

    file: str
    cause: str
    text: str


class WarnOnce:
    """The splits of a run share one. It is pickled with them, so a worker does not repeat the caller."""

    def __init__(self, logger: Logger = log) -> None:
        self._logger = logger
        self._given: dict[object, object] = {}

    def __call__(self, cause: object, message: str) -> None:
        claim = object()
        if self._given.setdefault(cause, claim) is claim:  # atomic, since several threads may warn at once
            self._logger.warning("%s", message)

    def about_files(self, notices: Iterable[Notice]) -> None:
        """Give one warning for each cause, naming the files that have it."""
        by_cause: dict[str, list[Notice]] = {}
        for notice in notices:
            by_cause.setdefault(notice.cause, []).append(notice)
        for cause, alike in by_cause.items():
            first, *others = dict.fromkeys(notice.file for notice in alike)
            likewise = f". Likewise in {listed(others, _MOST_NAMED)}" if others else ""
            self(cause, f"{first}: {alike[0].text}{likewise}")


def listed(texts: list[str], most: int) -> str:
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")

"""Warnings about a source's files, each given once however many blocks, splits and files share its cause."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

_MOST_NAMED = 5


class Notice(NamedTuple):
    file: str
    cause: str
    text: str


class Notices:
    """It is pickled with the splits, so a worker does not repeat what the caller has said."""

    def __init__(self) -> None:
        self._given: dict[str, list[Notice]] = {}

    def give(self, notices: Iterable[Notice]) -> None:
        by_cause: dict[str, list[Notice]] = {}
        for notice in notices:
            by_cause.setdefault(notice.cause, []).append(notice)
        for cause, alike in by_cause.items():
            # One step, since blocks are decoded on several threads.
            if self._given.setdefault(cause, alike) is alike:
                logging.getLogger("streamcombine").warning("%s", _message(alike))


def _message(alike: list[Notice]) -> str:
    first, *others = dict.fromkeys(notice.file for notice in alike)
    message = f"{first}: {alike[0].text}"
    if others:
        message += f". Likewise in {', '.join(others[:_MOST_NAMED])}"
    if len(others) > _MOST_NAMED:
        message += f" and {len(others) - _MOST_NAMED} more"
    return message

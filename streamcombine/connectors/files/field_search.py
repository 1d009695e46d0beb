"""Telling a field that some lines lack from one that none has, whose name is likely to be wrong."""

import math
import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import reduce
from itertools import islice
from time import monotonic
from typing import Any

from streamcombine.connectors.files.blocks import TextBlock
from streamcombine.connectors.files.names import listed_names, named_columns
from streamcombine.connectors.files.stored import label
from streamcombine.connectors.warn_once import WarnOnce
from streamcombine.core.records import ABSENT, step_into
from streamcombine.errors import RecordError
from streamcombine.model.lookups import unaliased
from streamcombine.model.protocols import Needs
from streamcombine.wording import near_names

_DESCRIBED_LINES, _DESCRIBED_DEPTH, _DESCRIBED_FIELDS = 1000, 4, 1000
_PATIENCE_SECONDS = 1.0


class UnknownFieldError(LookupError):
    """The cause of a bad row when no line has a field."""


def has_field(record: dict[str, Any], name: str) -> bool:
    return name in record or ("." in name and reduce(step_into, name.split("."), record) is not ABSENT)


def _paths(record: dict[str, Any], depth: int) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict) and value and depth > 1:
            yield from (f"{name}.{path}" for path in _paths(value, depth - 1))
        else:
            yield name


def _may_be_in(name: str, data: bytes) -> bool:
    """Only plain letters are sure to be written without escapes."""
    return all(word.encode() in data for word in re.findall(r"[A-Za-z0-9_]+", name))


def _unknown_field(name: str, lines: int, found: Iterable[str]) -> str:
    found = list(found)
    same_end = [path for path in found if path.endswith(f".{name}")]
    near = f"; did you mean {same_end[0]!r}?" if same_end else near_names(name, found)
    where = f" in any of {lines:,} lines" if lines > 1 else ""
    return f"no field {name!r}{where}; the fields are {listed_names(found)}{near}"


class FieldSearch:
    """Finite files are searched before the run begins, so that no result precedes the error.

    A pipe is searched as it is read, and judged at its end. Endless input is judged by its first lines.
    """

    def __init__(self, needs: Needs, is_finite: bool, warn: WarnOnce) -> None:
        self.unseen = list(dict.fromkeys(map(unaliased, named_columns(needs))))
        self.open_pipes = 0
        self.unknown: dict[str, str] = {}  # if the run goes on, the error for each line that it would combine
        self._is_finite, self._warn = is_finite, warn
        # A where= function may leave out every line that lacks the field, so only the run can tell.
        self._goes_on = needs.lookups.has_where_function
        self._found: dict[str, None] = {}
        self._has_begun, self._lines, self._first_line = False, 0, ""
        self._first_look = math.inf

    def begin(self, sets_aside: bool = False) -> bool:
        """Called for each file whose lines name their own fields. Whether any is still to be found.

        `sets_aside` says that a line which lacks a field goes to `on_error`.
        """
        self._has_begun, self._goes_on = True, self._goes_on or sets_aside
        return self.is_searching

    @property
    def is_searching(self) -> bool:
        return bool(self.unseen and self._has_begun)

    def look(
        self,
        block: TextBlock,
        path: str,
        objects: Callable[[TextBlock], Iterable[dict[str, Any]]],
        folders: Container[str],
        having: Callable[[TextBlock, list[str]], Iterable[dict[str, Any]]] | None = None,
    ) -> None:
        """`objects` gives a block's records. `having` is quicker, and gives those that may have a name."""
        unseen, described = [name for name in self.unseen if name not in folders], self._lines
        if described < _DESCRIBED_LINES:
            for record in islice(objects(block), _DESCRIBED_LINES if unseen else 0):
                if not (unseen := [name for name in unseen if not has_field(record, name)]):
                    break
                room, described = max(_DESCRIBED_FIELDS - len(self._found), 0), described + 1
                self._found |= dict.fromkeys(islice(_paths(record, _DESCRIBED_DEPTH), room))
        if any(_may_be_in(name, bytes(block.data)) for name in unseen):
            for record in having(block, unseen) if having else objects(block):
                if not (unseen := [name for name in unseen if not has_field(record, name)]):
                    break
        self.unseen = [name for name in self.unseen if name in unseen]  # another thread may have seen more
        if self.unseen and described:
            self._lines += block.line_ends + block.is_tail
            self._first_line = self._first_line or f"{label(path)}, line {block.line}"
            self._first_look = min(self._first_look, monotonic())
            if not self._is_finite:
                self._warn_of_unseen("where the input begins there is {}")
                self.unseen = []

    def warn_if_waiting(self) -> None:
        """A pipe may never end."""
        if self.unseen and monotonic() > self._first_look + _PATIENCE_SECONDS:
            self._warn_of_unseen("so far there is {}")

    def _warn_of_unseen(self, wording: str) -> None:
        for name in self.unseen:
            self._warn(("unknown", name), wording.format(_unknown_field(name, self._lines, self._found)))

    def end_pipe(self) -> None:
        self.open_pipes -= 1
        self.conclude()

    def conclude(self) -> None:
        if self.open_pipes or not (self._is_finite and self.unseen and self._lines):
            return
        self.unknown = {name: _unknown_field(name, self._lines, self._found) for name in self.unseen}
        if not self._goes_on:
            problem = self.unknown[self.unseen[0]]
            raise RecordError(f"{self._first_line}: {problem}", None, 0) from UnknownFieldError(problem)
        self._warn_of_unseen("there is {}")
        self.unseen = []

"""The fields of a line of a log, as text. core/native/log_syntax.pxi reads the plainest lines alike."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from streamcombine.core.scan import Syntax
from streamcombine.errors import OptionError
from streamcombine.wording import near_names

LogCells: TypeAlias = dict[str, str | None]

_QUOTED = r'"((?:[^"\\]|\\.)*+)"'
ACCESS_LINE = re.compile(
    rf"([^ ]+) [^ ]+ (.+?) \[([^][]+)\] {_QUOTED} ([0-9]{{3}}) ([0-9]+|-)(?: {_QUOTED} {_QUOTED})?(?: .*)?",
    re.DOTALL,
)
_REQUEST = re.compile(r"([^ ]+) (?:(.+) (HTTP/[^ ]*)|([^ ]+))", re.DOTALL)
_PAIR = re.compile(
    rf'[ \t]*+(?:([^ \t="]++)(?:(=)(?:{_QUOTED}|(?!")([^ \t]*+)))?(?![^ \t])|([^ \t]++))', re.DOTALL
)


class LogFormat(NamedTuple):
    cells: Callable[[str], LogCells]  # raises ValueError for a line of another format
    names: tuple[str, ...] | None  # None if each line names its own fields
    syntax: Syntax | None = None
    dashes: Mapping[str, str | None] = {}  # what a lone dash stands for in these fields
    numbers: tuple[str, ...] = ()
    times: Mapping[str, str] = {}  # fields, with their formats


_ACCESS_NAMES = ("host", "user", "time", "method", "path", "protocol", "status", "bytes", "referer", "agent")


def _access_cells(line: str) -> LogCells:
    match = ACCESS_LINE.fullmatch(line)
    if match is None:
        raise ValueError("this is not a line of the combined or common log format")
    host, user, time, request, status, size, referer, agent = (
        re.sub(r'\\(["\\])', r"\1", cell) if cell and "\\" in cell else cell for cell in match.groups()
    )
    # A server also logs what was no request, such as "-" for a client that sent nothing.
    parts = _REQUEST.fullmatch(request)
    method, path, protocol = (parts[1], parts[2] or parts[4], parts[3]) if parts else (None, None, None)
    return dict(
        zip(
            _ACCESS_NAMES,
            (host, user, time, method, path, protocol, status, size, referer, agent),
            strict=True,
        )
    )


def _unescaped(text: str) -> str:
    """Writers escape as JSON does, or nearly."""
    with suppress(ValueError):
        return str(json.loads(f'"{text}"', strict=False))
    return re.sub(r'\\(["\\])', r"\1", text)


def _logfmt_cells(line: str) -> LogCells:
    cells: LogCells = {}
    has_pair = False
    for name, equals, quoted, bare, other in _PAIR.findall(line.rstrip(" \t")):
        if '="' in other:
            raise ValueError(f"the quotes of {other.partition('=')[0]!r} are not properly closed")
        if name:
            cells[name] = (_unescaped(quoted) if "\\" in quoted else quoted or bare) if equals else "true"
            has_pair |= bool(equals)
    if not has_pair:
        raise ValueError("this is not a line of logfmt, which has name=value pairs")
    return cells


def _pattern_cells(pattern: re.Pattern[str], line: str) -> LogCells:
    match = pattern.search(line)
    if match is None:
        raise ValueError("this line does not match the pattern")
    return match.groupdict()


_BY_NAME = {
    "combined": LogFormat(
        _access_cells,
        _ACCESS_NAMES,
        Syntax.ACCESS_LOG,
        dashes={"user": None, "bytes": "0", "referer": None, "agent": None},
        numbers=("status", "bytes"),
        times={"time": "%d/%b/%Y:%H:%M:%S %z"},
    ),
    "logfmt": LogFormat(_logfmt_cells, None, Syntax.LOGFMT),
}


def log_format(format: object) -> LogFormat:
    if isinstance(format, str) and format in _BY_NAME:
        return _BY_NAME[format]
    try:
        pattern = re.compile(format) if isinstance(format, str | re.Pattern) else None
    except (re.error, RecursionError, OverflowError) as error:
        raise OptionError(f"the pattern {format!r:.80} is not a regular expression: {error}") from None
    if pattern is None or not pattern.groupindex or not isinstance(pattern.pattern, str):
        raise OptionError(
            "a log's format is 'combined', 'logfmt', or a regular expression with named groups such as "
            f"(?P<level>\\w+), not {format!r:.80}{near_names(str(format), _BY_NAME)}"
        )
    return LogFormat(partial(_pattern_cells, pattern), tuple(pattern.groupindex))

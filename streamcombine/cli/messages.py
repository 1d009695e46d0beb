"""What the command says on standard error, and the status that it exits with."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streamcombine.connectors.files.field_search import UnknownFieldError
from streamcombine.errors import OptionError, RecordError, StreamCombineError
from streamcombine.model.results import Stats
from streamcombine.wording import log

FAILED, MISUSED, PIPE_CLOSED = 1, 2, 141

# Controls, line breaks, marks that reorder text, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The options whose flag has the same name, and then those whose flag has another.
_FLAGS = {
    option: f"--{option.replace('_', '-')}"
    for options in (
        ("absent", "columns", "decimal", "delimiter", "encoding", "follow", "time_format", "watch"),
        ("emit_every", "group", "partition_by", "upsert"),
        ("every", "idle_timeout", "max_delay", "max_future", "tz", "window"),
        ("checkpoint", "checkpoint_every", "if_exists", "memory_limit", "spill_dir", "table", "workers"),
    )
    for option in options
} | {
    "gap": "--session",
    "nulls": "--null",
    "numbers": "--number",
    "on_error": "--skip-bad-rows",
    "on_late": "--late-rows",
    "size": "--window",
    "timestamp": "--time",
    "timestamp_unit": "--time-unit",
}
_PHRASES = {
    "follow=True": "follow=",
    "upsert=True": "upsert=",
    "upgrade=True": "--upgrade",
    "give the combiner another name, as in Multi(total=Sum())": "rename one, as in --agg total=sum:COLUMN",
    "max_delay=math.inf": "max_delay=inf",
    "; math.inf means": "; inf means",
    "seconds, a timedelta, or text such as": "seconds, or a duration such as",
    'only for Tumbling with tz=, such as tz="UTC"': "only for a --window that does not slide",
    "write Sliding(size, every) with every at most size": "make --every at most --window",
}
_QUOTED = r"""'[^']*'|"[^"]*\""""
_LIST_OPTION = re.compile(rf"\b(nulls|numbers)=\[((?:(?:{_QUOTED})(?:, )?)+)\]")
# Quoted text and a stored window are matched first, so that they are left as they are.
_OPTION = re.compile(
    rf"""(?<![\w=])('[^']*'|"[^"]*"|Tumbling\([^)]*\))|"""
    rf"""(?<![^\s(])({"|".join(_FLAGS)})(?:=(?=(\S?))|(?= must be ))"""
)


def printable(text: str) -> str:
    """`text` with an escape in the place of each character that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _repeated_flag(found: re.Match[str]) -> str:
    return " ".join(f"{_FLAGS[found[1]]} {item}" for item in re.findall(_QUOTED, found[2]))


def with_flags(message: str) -> str:
    """The library's message, naming flags where it names keyword arguments."""

    def flag(found: re.Match[str]) -> str:
        has_value = found[3] and found[3] not in ",;:."
        return found[1] or _FLAGS[found[2]] + (" " if has_value else "")

    for phrase, said_here in _PHRASES.items():
        message = message.replace(phrase, said_here)
    return _OPTION.sub(flag, _LIST_OPTION.sub(_repeated_flag, message))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def summary(stats: Stats) -> str:
    filtered = f", {stats.filtered:,} filtered out" if stats.filtered else ""
    return (
        f"{stats.records_in:,} records read: {stats.combined:,} combined, {stats.late:,} late, "
        f"{stats.rejected:,} rejected{filtered}; {stats.results_out:,} results"
    )


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info is None:  # a run's failure is raised as well, and reported then
            say(f"warning: {with_flags(record.getMessage())}")


@contextmanager
def reporting() -> Iterator[None]:
    """Turns the library's warnings into lines, and its errors into a line and an exit status."""
    handler = _Warnings()
    log.addHandler(handler)
    try:
        yield
        sys.stdout.flush()
    except (StreamCombineError, OSError) as error:
        if isinstance(error.__cause__ or error, BrokenPipeError):
            # The interpreter flushes once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(PIPE_CLOSED) from None
        say(f"error: {with_flags(str(error))}")
        if isinstance(error, RecordError) and not isinstance(error.__cause__, UnknownFieldError):
            say("To go on past such rows and keep them in a file, add --skip-bad-rows FILE.")
        raise SystemExit(MISUSED if isinstance(error, OptionError) else FAILED) from None
    except TypeError as error:
        if "not supported between" not in str(error) or not (notes := getattr(error, "__notes__", None)):
            raise
        say(f"error: min or max met values of different kinds, such as text and numbers: {error}, {notes[0]}")
        say("To find the rows whose text is no number, add --number COLUMN.")
        raise SystemExit(FAILED) from None
    finally:
        log.removeHandler(handler)

"""What the command says on standard error, and the status that it exits with."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from streamcombine.errors import OptionError, RecordError, StreamCombineError
from streamcombine.model.results import Stats

FAILED, MISUSED, PIPE_CLOSED = 1, 2, 141

# Controls, line breaks, marks that reorder text, and surrogates, which cannot be encoded.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FLAGS = {
    "checkpoint": "--checkpoint",
    "checkpoint_every": "--checkpoint-every",
    "decimal": "--decimal",
    "delimiter": "--delimiter",
    "encoding": "--encoding",
    "every": "--every",
    "idle_timeout": "--idle-timeout",
    "max_delay": "--max-delay",
    "max_future": "--max-future",
    "memory_limit": "--memory-limit",
    "on_error": "--skip-bad-rows",
    "on_late": "--late-rows",
    "size": "--window",
    "spill_dir": "--spill-dir",
    "time_format": "--time-format",
    "timestamp": "--time",
    "timestamp_unit": "--time-unit",
    "tz": "--tz",
    "window": "--window",
}
# Quoted text is matched first, so that the user's own data is left as it is.
_OPTION = re.compile(
    rf"""(?<![\w=])('[^']*'|"[^"]*")|(?<![^\s(])({"|".join(_FLAGS)})(?:=(?=(\S?))|(?= must be ))"""
)


def printable(text: str) -> str:
    """`text` with an escape in the place of each character that a terminal would act on."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def with_flags(message: str) -> str:
    """The library's message, naming flags where it names keyword arguments."""

    def flag(found: re.Match[str]) -> str:
        has_value = found[3] and found[3] not in ",;:."
        return found[1] or _FLAGS[found[2]] + (" " if has_value else "")

    return _OPTION.sub(flag, message)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def account(stats: Stats) -> str:
    return (
        f"{stats.records_in:,} records read: {stats.combined:,} combined, {stats.late:,} late, "
        f"{stats.rejected:,} rejected; {stats.results_out:,} results"
    )


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {with_flags(record.getMessage())}")


@contextmanager
def reporting() -> Iterator[None]:
    """Turns the library's warnings into lines, and its errors into a line and an exit status."""
    logger, handler = logging.getLogger("streamcombine"), _Warnings()
    logger.addHandler(handler)
    try:
        yield
        sys.stdout.flush()
    except (StreamCombineError, OSError) as error:
        if isinstance(error.__cause__ or error, BrokenPipeError):
            # The interpreter flushes once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(PIPE_CLOSED) from None
        say(f"error: {with_flags(str(error))}")
        if isinstance(error, RecordError):
            say("To go on past such rows and keep them in a file, add --skip-bad-rows FILE.")
        raise typer.Exit(MISUSED if isinstance(error, OptionError) else FAILED) from None
    finally:
        logger.removeHandler(handler)
